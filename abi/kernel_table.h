// The kernels of one launch site, as the back end embeds them and the runtime reads them.
#pragma once
#include "abi/row_params.h"

#include <cstdint>
#include <span>

namespace sylvite::abi {

/// A compilation target, such as sm_90a.
struct Architecture {
    int sm = 0;      // 90
    char suffix = 0; // 'a': that SM alone. 'f': that SM and later ones of its family. 0: those, and later SMs by PTX.

    bool operator==(const Architecture &) const = default;
    [[nodiscard]] bool runs_natively_on(int device_sm) const {
        return suffix == 'a' ? device_sm == sm : device_sm / 10 == sm / 10 && device_sm >= sm;
    }
    [[nodiscard]] bool runs_on(int device_sm) const {
        return runs_natively_on(device_sm) || (suffix == 0 && device_sm > sm);
    }
};

enum class MainLoop : int {
    mma,     // cp.async and mma.sync
    tma_mma, // TMA and mma.sync
    wgmma,
    tcgen05,
    direct,  // Plain loads and mma.sync, with a tile for each warp.
    streamed // b is decoded in registers, and multiplied there.
};

/// What the runtime needs to rank and launch a contraction kernel.
struct ContractionTiling {
    MainLoop main_loop = MainLoop::mma;
    int tile_m = 0, tile_n = 0, tile_k = 0, stages = 0;
    int cluster_m = 1, cluster_n = 1, max_splits = 1;
    bool cluster_shrinks = false;      // A launch may take a smaller cluster.
    int narrowest = 0, width_step = 0; // A launch may take `widest()`, less some steps.
    int chunk_n = 0;                   // The width of a box of outputs, if it is persistent.
    int most_stages = 0;               // However small a launch makes them.
    int broadcast_bytes = 0;           // All the shared memory that the pass which adds partial sums needs.
    bool has_window = false;           // Its output's maps have a dimension more.
    bool defers_outputs = false;       // Half of a tile's outputs are sent during the next tile's main loop.
    bool persistent = false, ping_pong = false, swap_operands = false, promotes = false, native_fp8 = false;
    bool a_transposable = false, b_transposable = false, unrolls_epilogue = false;
    bool device_maps = false, has_aux_operands = false;
    bool a_has_lines = false, b_has_lines = false; // Its maps have a dimension more, for a k in lines that lie apart.
    bool streams_by_warpgroups = false;            // With wgmma.
    bool gathers_a = false, gathers_b = false, splits_in_cluster = false;

    /// Whether the width that a launch chooses is the tile's m, and not its n.
    [[nodiscard]] bool width_is_m() const { return swap_operands && persistent; }
    [[nodiscard]] int widest() const { return width_is_m() ? tile_m : tile_n; }
    [[nodiscard]] bool narrows() const { return narrowest < widest(); }
    [[nodiscard]] bool uses_tma() const { return main_loop != MainLoop::mma && !is_direct() && !is_streamed(); }
    [[nodiscard]] bool is_direct() const { return main_loop == MainLoop::direct; }
    [[nodiscard]] bool is_streamed() const { return main_loop == MainLoop::streamed; }
    [[nodiscard]] bool multiplies_by_warp() const {
        return main_loop != MainLoop::wgmma && main_loop != MainLoop::tcgen05;
    }
    /// Whether a tile leaves one partial total of a row's fold, and not one for each `fold_run_columns`.
    [[nodiscard]] bool folds_whole_tiles() const { return main_loop == MainLoop::wgmma && persistent; }
    /// Each block of a pair holds half of b's tile, and one instruction reads both halves.
    [[nodiscard]] bool pairs() const { return main_loop == MainLoop::tcgen05 && cluster_m == 2; }
};

/// The same for every variant of a contraction.
struct ContractionTraits {
    int a_bytes = 0, b_bytes = 0, out_bytes = 0, products = 1, batch_dims = 0;
    bool has_scales = false;
    bool has_output = true, is_grouped = false;
    bool bounds_k = false;    // Each batch sums only an interval of it.
    int terms = 1;            // Products that make one, of operands that are wider than the tensor cores take.
    int a_run = 0, b_run = 0; // How many elements its formula gives at once.
    int b_stored_bits = 0;    // For each element.
    int row_folds = 0, column_granule = 1;
    bool sums_columns = false; // A fold adds floats along n, in an order that follows the tile.
};

constexpr long long largest_grid_yz = 65535;                // In blocks.
constexpr long long most_groups_in_layer = largest_grid_yz; // Of rows, along a grid's y.

struct RowLayout {
    Walk walk = Walk::held;
    int vectors = 0;                       // That a thread has at once.
    int most_threads = 0, most_blocks = 1; // For one row.
    Alignment alignment = Alignment::any;
    bool is_specialised = false;             // To the values of some scalar inputs.
    int fixed_threads = 0, fixed_splits = 0; // If not 0, the only ones that it was compiled for.

    [[nodiscard]] bool lies_across_rows() const { return walk == Walk::across || walk == Walk::strips; }
    /// Peeling takes one more, since the vectors at a row's ends overhang it.
    [[nodiscard]] int vectors_with_ends() const { return alignment == Alignment::peeled ? vectors + 1 : vectors; }
};

/// The same for every variant of a row kernel.
struct RowTraits {
    int vector_size = 0, first_bytes = 0;
    int column_bytes = 0;                  // That a row reads and writes by vectors, for each column.
    int reductions = 0, levels = 0;        // Of those over whole rows or tiles.
    int block_columns = 0, block_rows = 1; // Of its reductions by blocks, if any.
    bool writes_elements = false;
};

struct ChainTiling {
    MainLoop main_loop = MainLoop::mma;
    int rows = 0, keys = 0;
    int size = 0, value_size = 0; // The most that it takes.
    bool takes_any_size = false;  // In pieces of those.
    bool gathers = true;          // Otherwise it reads by TMA.
    bool is_specialised = false;  // To the values of some scalar inputs.

    [[nodiscard]] bool is_streamed() const { return main_loop == MainLoop::streamed; }
};

/// The same for every variant of a chain.
struct ChainTraits {
    int dims = 0, terms = 1;
    int key_bytes = 2, value_bytes = 2; // As stored.
    bool loads_bounds = false;          // Which keys a row sees depends on what lies in memory.
};

/// As a kernel's `shared_bytes`: each launch says how many.
constexpr int any_shared_bytes = -1;

enum class Role : int { variant, repack, build_maps, pack, find_groups, finish_folds, survey, merge, mark_groups };

struct KernelRecord {
    char name[80] = {};
    char symbol[160] = {};
    Architecture architecture;
    Role role = Role::variant;
    bool is_untested = false; // It holds instructions that have never been run, so it is chosen only on request.
    int threads = 0, shared_bytes = 0, blocks_per_sm = 1;
    int condition = 0;             // The bit of a request's `conditions` that must be set.
    char condition_text[96] = {};  // As one word, for tuning tables and messages.
    std::uint32_t code_offset = 0; // Of a fat binary, from this record.
    ContractionTiling contraction;
    RowLayout rows;
    ChainTiling chain;

    [[nodiscard]] const void *code() const { return reinterpret_cast<const char *>(this) + code_offset; }
};

/// The records follow this header, and their code follows them.
struct alignas(16) KernelTable {
    char func[64] = {}; // The Func that the kernels compute.
    ContractionTraits contraction;
    RowTraits rows;
    ChainTraits chain;
    long long sizeless_conditions = 1; // The bits of the conditions that read no buffer's size.
    std::uint32_t count = 0;

    [[nodiscard]] std::span<const KernelRecord> kernels() const {
        return {reinterpret_cast<const KernelRecord *>(this + 1), count};
    }
};

} // namespace sylvite::abi
