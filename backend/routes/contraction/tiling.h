// The one statement of which tensor-core schedules are legal, and of all that follows from one.
#pragma once
#include "abi/kernel_table.h"
#include "backend/routes/contraction/formulas.h"
#include "backend/routes/directives.h"

namespace sylvite::backend {

/// For each producer and each consumer, where two warpgroups of those need more than an even share.
constexpr std::pair usual_registers(40, 232), gathering_registers(72, 216);

struct Tiling : abi::ContractionTiling {
    int threads = 0, shared_bytes = 0, blocks_per_sm = 1;
    int a_scale_span = 0, b_scale_span = 0;
    int warps_m = 1, warps_n = 1, warps_k = 1;
    int adjacent_runs = 1; // That a lane of a streamed kernel takes, since they may share their scales.
    int gather_warps = 0, column_runs = 1;
    int consumers = 1, producer_registers = 0, consumer_registers = 0, gather_registers = 0;
    bool is_untested = false, is_fast = false, repacks = false, full_rate_fp8 = false;
    bool may_double_warps = false;   // The schedule left them open, and there is room for more along n.
    bool may_halve_subtiles = false; // Likewise, while its epilogue stays unrolled.
    bool saves_registers = false;    // Its epilogue is not unrolled, however light.
    bool transposes_sums = false;    // Its m narrows, and its epilogue comes after the turn in shared memory.
    int broadcasts_at_once = 4, epilogue_stages = 1;
    int subtile_width = 16, store_buffers = 1; // Outputs finished at once, and the buffers that send them.
    int store_round = 0;                       // How much of m a buffer holds, if the store transposes.

    [[nodiscard]] bool gathers() const { return gathers_a || gathers_b; }
    [[nodiscard]] int narrowest_m() const { return width_is_m() ? narrowest : tile_m; }
    [[nodiscard]] int narrowest_n() const { return width_is_m() ? tile_n : narrowest; }
};

/// Refuses an illegal directive, saying what to change.
Tiling derive_tiling(const TensorCoreDirective &directive, const Contraction &contraction, const Epilogue &epilogue,
                     const Readers &readers, abi::Architecture architecture);

/// Slower forms of a variant, each with less to hold than the one before it, to try in turn if it spills.
std::vector<Tiling> leaner_tilings(Tiling tiling);

/// Such as "128x256x64_s4_c2x1".
std::string tiling_name(const Tiling &tiling);

} // namespace sylvite::backend
