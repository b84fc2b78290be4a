#include "backend/contraction/tiling.h"

#include <bit>
#include <climits>
#include <numeric>

namespace sylvite::backend {
namespace {

constexpr int registers_per_sm = 65536, reserved_shared_bytes = 1024, most_stages = 32, most_splits = 128;

int shared_bytes_limit(abi::Architecture architecture) {
    const int sm = architecture.sm;
    return 1024 * (sm == 80 || sm == 87 ? 163 : sm / 10 == 9 || sm / 10 == 10 ? 227 : 99);
}

int round_up(int value, int step) {
    return (value + step - 1) / step * step;
}

class Deriver {
public:
    Deriver(const TensorCoreDirective &directive, const Contraction &contraction, const Epilogue &epilogue,
            abi::Architecture architecture)
        : d_(directive), c_(contraction), epilogue_(epilogue), architecture_(architecture),
          sums_(static_cast<int>(contraction.sums())) {}

    Tiling derive() {
        if (!d_.tile) refuse("it has no tile; add .tile(m, n, k)");
        std::tie(t_.tile_m, t_.tile_n, t_.tile_k) = std::tuple_cat(*d_.tile);
        require(std::ranges::all_of(*d_.tile, [](int size) { return size >= 8 && size <= 512; }),
                "each side of the tile must be from 8 to 512");
        require(d_.max_splits >= 1 && d_.max_splits <= most_splits, "split_k(", d_.max_splits, ") must be from 1 to ",
                most_splits);
        t_.max_splits = d_.max_splits;
        const bool both_fp8 = c_.a.bytes() == 1 && c_.b.bytes() == 1;
        const bool has_scales = !c_.a.scales.empty() || !c_.b.scales.empty();
        require(!d_.fast_accumulation || both_fp8, "fast_accumulation() needs two FP8 operands; remove it");
        require(!d_.fast_accumulation || !has_scales,
                "scales along k are applied as sums are promoted; remove fast_accumulation()");
        t_.native_fp8 = both_fp8 && d_.family != Sm::Ampere;
        t_.promotes = has_scales || (t_.native_fp8 && !d_.fast_accumulation);
        t_.unrolls_epilogue = epilogue_.is_light;
        derive_widths();
        t_.a_scale_span = scale_span(c_.a, t_.tile_m);
        t_.b_scale_span = scale_span(c_.b, t_.narrowest_n < t_.tile_n ? t_.width_step : out_tile_n());
        if (d_.family == Sm::Hopper) {
            derive_wgmma();
        } else {
            derive_mma();
        }
        t_.term_bytes = term_bytes();
        return t_;
    }

private:
    [[nodiscard]] int out_tile_n() const { return t_.tile_n / sums_; }
    [[nodiscard]] int widest_bytes() const { return std::max(c_.a.bytes(), c_.b.bytes()); }
    [[nodiscard]] int out_bytes() const { return c_.value.type().bytes(); }

    static int scale_span(const Operand &operand, int rows) {
        const int span = std::gcd(operand.scale_span, rows);
        return operand.scales.empty() ? 0 : span % 8 == 0 ? span : 1;
    }

    /// The tile narrows only as far, and as finely, as the algorithm allows.
    void derive_widths() {
        std::tie(t_.narrowest_n, t_.width_step) = std::pair(t_.tile_n, d_.width_step);
        if (!d_.narrowest_n) return;
        require(d_.family == Sm::Hopper && !d_.swap_operands,
                "narrow_to() needs Sm::Hopper, and no swap_operands(); remove it");
        require(*d_.narrowest_n > 0 && *d_.narrowest_n <= t_.tile_n, "narrow_to(", *d_.narrowest_n,
                ") must be from 1 to the tile's n");
        require(d_.width_step == 8 || d_.width_step == 16 || d_.width_step == 32, "narrow_to()'s step is ",
                d_.width_step, "; it must be 8, 16 or 32");
        // Where runs of columns share a scale, a thread holds one for each step, and large tiles have no room.
        const bool has_run_scales = scale_span(c_.b, 32) > 1;
        t_.width_step = std::max({d_.width_step, 16 / out_bytes(), has_run_scales || d_.cluster_m == 4 ? 32 : 0});
        if (sums_ == 1 && t_.tile_n % t_.width_step == 0 && !(has_run_scales && t_.tile_m * t_.tile_n > 128 * 128))
            t_.narrowest_n = round_up(*d_.narrowest_n, t_.width_step);
    }

    [[nodiscard]] int most_stages_when_narrow() const {
        if (t_.narrowest_n == t_.tile_n) return t_.stages;
        const int least_rows = t_.tile_m == 64 ? 8 : t_.tile_m;
        return std::clamp(t_.stages * (t_.tile_m + t_.tile_n) / (least_rows + t_.narrowest_n), t_.stages,
                          std::max(t_.stages, 16));
    }

    [[nodiscard]] int stage_bytes() const { return t_.tile_k * (t_.tile_m * c_.a.bytes() + t_.tile_n * c_.b.bytes()); }

    [[nodiscard]] int term_bytes() const {
        const auto words = std::ssize(epilogue_.m_terms) * t_.tile_m + std::ssize(epilogue_.n_terms) * out_tile_n();
        return 4 * std::max(static_cast<int>(words), 4);
    }

    /// Kernels that work on one tile put its sums where the stages were.
    [[nodiscard]] int stage_area_bytes() const {
        const int sum_tile = t_.persistent ? 0 : 4 * t_.tile_m * (t_.tile_n + (t_.swap_operands ? 4 : 8));
        return std::max(t_.stages * stage_bytes(), sum_tile);
    }

    /// Takes the directive's stages, or as many as fit up to `preferred`.
    void choose_stages(int preferred, int budget, const std::function<int()> &shared_bytes) {
        t_.stages = d_.stages.value_or(preferred);
        require(t_.stages >= 2 && t_.stages <= most_stages, "stages(", t_.stages, ") must be from 2 to ", most_stages);
        while (!d_.stages && t_.stages > 2 && shared_bytes() > budget) t_.stages--;
        require(shared_bytes() <= shared_bytes_limit(architecture_), "with ", t_.stages, " stages it needs ",
                shared_bytes(), " bytes of shared memory, and ", architecture_, " has ",
                shared_bytes_limit(architecture_), "; use fewer stages or a smaller tile");
    }

    void choose_blocks_per_sm(int registers_per_thread) {
        const int by_memory =
            (shared_bytes_limit(architecture_) + reserved_shared_bytes) / (t_.shared_bytes + reserved_shared_bytes);
        t_.blocks_per_sm =
            std::clamp(std::min(by_memory, registers_per_sm / (t_.threads * registers_per_thread)), 1, 2);
    }

    void derive_mma() {
        t_.main_loop = abi::MainLoop::mma;
        require(d_.cluster_m == 1 && d_.cluster_n == 1 && !d_.ping_pong && !d_.swap_operands,
                "cluster(), ping_pong() and swap_operands() need Sm::Hopper; remove them");
        const int k_bytes = t_.tile_k * widest_bytes();
        require(k_bytes == 64 || k_bytes == 128, "the tile's k is ", t_.tile_k, "; it must be ", 64 / widest_bytes(),
                " or ", 128 / widest_bytes(), " for these operands");
        const auto is_side = [](int size) { return size >= 16 && std::has_single_bit(static_cast<unsigned>(size)); };
        require(is_side(t_.tile_m) && is_side(out_tile_n()),
                "the tile's m and n must be powers of two, at least 16 for "
                "each sum");
        const int widest_warp = t_.promotes ? 32 : 64, default_m = std::max(t_.tile_m / 64, 1);
        std::tie(t_.warps_m, t_.warps_n) = std::tuple_cat(d_.warps.value_or(
            std::array{default_m, std::min(std::max(t_.tile_n / widest_warp, 4 / default_m), t_.tile_n / 16)}));
        require(t_.warps_m > 0 && t_.warps_n > 0 && t_.warps_m <= 16 && t_.warps_n <= 16 &&
                    t_.tile_m % (16 * t_.warps_m) == 0 && t_.tile_n % (16 * t_.warps_n) == 0,
                "warps(", t_.warps_m, ", ", t_.warps_n, ") must split the tile into multiples of 16 x 16");
        t_.threads = 32 * t_.warps_m * t_.warps_n;
        require(t_.threads >= 64 && t_.threads <= 512, "it has ", t_.threads / 32, " warps; use 2 to 16");
        const int sum_registers = t_.tile_m * t_.tile_n / t_.threads * (t_.promotes ? 2 : 1);
        require_registers(sum_registers, t_.threads > 256 ? 64 : 128);
        t_.a_transposable = c_.a.bytes() == 2;
        t_.b_transposable = c_.b.bytes() == 2;

        const auto shared_bytes = [&] { return stage_area_bytes() + term_bytes(); };
        choose_stages(4, shared_bytes_limit({86, 0}), shared_bytes); // The default suits every 8.x device.
        t_.shared_bytes = shared_bytes();
        choose_blocks_per_sm(std::min(2 * sum_registers + 96, 256));
    }

    void require_registers(int needed, int limit) const {
        require(needed <= limit, "a thread's sums need ", needed, " registers", t_.promotes ? " (with promotion)" : "",
                ", and at most ", limit, " fit; use a smaller tile");
    }

    void derive_wgmma() {
        t_.main_loop = abi::MainLoop::wgmma;
        t_.ping_pong = d_.ping_pong;
        t_.swap_operands = d_.swap_operands;
        t_.persistent = !t_.swap_operands;
        require(!d_.warps, "warps() is for Sm::Ampere and Sm::Ada; remove it");
        require(!t_.ping_pong || (t_.persistent && t_.max_splits == 1),
                "ping_pong() can't be combined with swap_operands() or split_k()");
        require(!t_.persistent || t_.max_splits <= 8, "split_k(", t_.max_splits,
                ") must be at most 8, a cluster's blocks, or add swap_operands()");
        require(t_.tile_k * widest_bytes() == 128, "the tile's k is ", t_.tile_k, "; it must be ", 128 / widest_bytes(),
                " for these operands");
        const auto [rows, columns] =
            t_.swap_operands ? std::pair(t_.tile_n, t_.tile_m) : std::pair(t_.tile_m, t_.tile_n);
        const int row_bytes = (t_.swap_operands ? c_.b : c_.a).bytes();
        const int column_bytes = (t_.swap_operands ? c_.a : c_.b).bytes();
        require(row_bytes <= column_bytes, "only the instruction's rows can be widened from FP8; ",
                t_.swap_operands ? "remove" : "add", " swap_operands()");
        require(rows % 64 == 0 && rows <= 256, "the tile's ", t_.swap_operands ? "n" : "m", " is ", rows,
                "; it must be 64, 128, 192 or 256", t_.swap_operands ? "" : ", or add swap_operands()");
        const int step = t_.persistent ? 16 * sums_ : 8;
        require(columns % step == 0 && columns <= 256, "the tile's ", t_.swap_operands ? "m" : "n", " is ", columns,
                "; it must be a multiple of ", step, ", at most 256");
        derive_cluster();

        t_.consumers = t_.ping_pong || rows % 128 == 0 ? 2 : 1;
        t_.threads = 128 * (t_.consumers + 1);
        const int sum_registers = rows * columns / (t_.ping_pong ? 128 : 128 * t_.consumers);
        const int registers = sum_registers + (t_.promotes ? columns / 2 : 0) + (row_bytes < column_bytes ? 16 : 0);
        require_registers(registers, 208);
        if (t_.consumers == 2 && registers > 96) {
            std::tie(t_.producer_registers, t_.consumer_registers) = std::pair(40, 232);
            if (sum_registers > 176 || registers > 192) give_registers_to_consumers();
        }
        derive_wgmma_memory(sum_registers, registers);
        for (int splits = 2; t_.persistent && splits <= t_.max_splits; splits++) {
            const int warps_sent = (splits - 1) * round_up(4 * t_.consumers, splits) / splits;
            require(warps_sent * 128 * sum_registers <= t_.stages * stage_bytes(),
                    "split_k() needs the stages to have room for the other blocks' sums; use more stages");
        }
        if (!t_.persistent) choose_blocks_per_sm(registers + 48);
    }

    void derive_cluster() {
        t_.cluster_m = d_.cluster_m;
        t_.cluster_n = d_.cluster_n;
        const auto is_side = [](int size) { return size == 1 || size == 2 || size == 4; };
        require(is_side(t_.cluster_m) && is_side(t_.cluster_n) && t_.cluster_m * t_.cluster_n <= 8, "cluster(",
                t_.cluster_m, ", ", t_.cluster_n, ") must have sides of 1, 2 or 4, and at most 8 blocks");
        require(t_.tile_m % (8 * t_.cluster_n) == 0 && t_.tile_n % (8 * std::max(t_.cluster_m, sums_)) == 0,
                "each block of the cluster must load a multiple of 8 rows; use a smaller cluster");
        t_.a_transposable = c_.a.bytes() == 2 && t_.tile_m % 64 == 0;
        t_.b_transposable = c_.b.bytes() == 2 && out_tile_n() % 64 == 0;
    }

    [[nodiscard]] int wgmma_shared_bytes() const {
        const int scales = (t_.a_scale_span > 0 ? t_.tile_m / t_.a_scale_span : 0) +
                           (t_.b_scale_span > 0 ? t_.tile_n / t_.b_scale_span : 0);
        const int chunks = t_.persistent ? t_.consumers * 64 * t_.chunks_per_warp * t_.chunk_n * out_bytes() : 16;
        const int stage_scales = scales > 0 ? most_stages_when_narrow() * round_up(4 * scales, 16) : 16;
        return stage_area_bytes() + chunks + t_.term_slots * (term_bytes() + 48) + stage_scales +
               most_stages_when_narrow() * 16 + 64;
    }

    /// What the stages leave goes to the outputs. Best is that the next tile need not wait for them to be stored,
    /// and then that their rows are wide.
    void derive_wgmma_memory(int sum_registers, int registers) {
        const int limit = shared_bytes_limit(architecture_), least_slots = t_.ping_pong ? 2 : 1;
        const int narrowest = std::min(64 / out_bytes(), 32);
        std::tie(t_.chunk_n, t_.term_slots) = std::pair(narrowest, least_slots);
        choose_stages(8, limit, [&] { return wgmma_shared_bytes(); });

        int widest = std::min(128 / out_bytes(), out_tile_n() % 128 == 0 ? 128 : 64);
        if (out_tile_n() % widest != 0 && out_tile_n() % (widest / 2) == 0 && !t_.ping_pong) widest /= 2;
        Tiling best = t_;
        int least_wait = INT_MAX;
        for (t_.chunk_n = widest; t_.persistent && t_.chunk_n >= narrowest; t_.chunk_n /= 2) {
            for (t_.term_slots = 2; t_.term_slots >= least_slots; t_.term_slots--) {
                const int wait = fit_chunks(sum_registers, registers, limit);
                if (wait < least_wait && wgmma_shared_bytes() <= limit)
                    std::tie(best, least_wait) = std::pair(t_, wait);
            }
        }
        t_ = best;
        if (t_.defers_outputs && registers > 160) give_registers_to_consumers();
        t_.patch_n = out_tile_n() % 32 == 0 && t_.chunk_n >= 32 && sum_registers <= 160 ? 32 : 16;
        t_.has_window = t_.persistent && std::ssize(c_.batch) < abi::max_batch_dims &&
                        (t_.narrowest_n < t_.tile_n || out_tile_n() % t_.chunk_n != 0);
        t_.most_stages = most_stages_when_narrow();
        t_.shared_bytes = wgmma_shared_bytes();
    }

    /// Outputs that find no buffer may stay in spare registers. Gives 1 if a tile must still wait for its stores.
    int fit_chunks(int sum_registers, int registers, int limit) {
        const int chunks = std::max(2 * sum_registers / t_.tile_n, 1) * round_up(out_tile_n(), t_.chunk_n) / t_.chunk_n;
        t_.chunks_per_warp = t_.ping_pong ? 4 : chunks;
        while (wgmma_shared_bytes() > limit && t_.chunks_per_warp > 1) t_.chunks_per_warp--;
        const int left = chunks - t_.chunks_per_warp, held_registers = left * t_.chunk_n * out_bytes() / 8;
        t_.defers_outputs = !t_.ping_pong && t_.consumers == 2 && epilogue_.is_light && left > 0 &&
                            left <= t_.chunks_per_warp && registers + held_registers <= 224;
        return left <= 0 || t_.defers_outputs ? 0 : 1;
    }

    void give_registers_to_consumers() {
        std::tie(t_.producer_registers, t_.consumer_registers, t_.terms_at_once) = std::tuple(24, 240, 2);
    }

    const TensorCoreDirective &d_;
    const Contraction &c_;
    const Epilogue &epilogue_;
    abi::Architecture architecture_;
    int sums_;
    Tiling t_;
};

} // namespace

Tiling derive_tiling(const TensorCoreDirective &directive, const Contraction &contraction, const Epilogue &epilogue,
                     abi::Architecture architecture) {
    return Deriver(directive, contraction, epilogue, architecture).derive();
}

std::string tiling_name(const Tiling &t) {
    std::string name = concat(t.tile_m, "x", t.tile_n, "x", t.tile_k, "_s", t.stages);
    if (t.main_loop == abi::MainLoop::mma) name += concat("_w", t.warps_m, "x", t.warps_n);
    if (t.narrowest_n < t.tile_n) name += concat("_n", t.narrowest_n, "by", t.width_step);
    if (t.cluster_m * t.cluster_n > 1) name += concat("_c", t.cluster_m, "x", t.cluster_n);
    if (t.ping_pong) name += "_pingpong";
    if (t.swap_operands) name += "_swap";
    if (t.max_splits > 1) name += concat("_split", t.max_splits);
    if (t.native_fp8 && !t.promotes) name += "_fast";
    return name;
}

} // namespace sylvite::backend
