#include "backend/routes/contraction/deriver.h"

#include "backend/routes/contraction/neighbours.h"

#include <numeric>

namespace sylvite::backend {

namespace {

constexpr int registers_per_sm = 65536, most_stages = 32, most_splits = 128;

} // namespace

Tiling Deriver::derive() {
    if (!d_.tile) refuse("it has no tile; add .tile(m, n, k)");
    std::tie(t_.tile_m, t_.tile_n, t_.tile_k) = std::tuple_cat(*d_.tile);
    const int longest = d_.streamed ? 4096 : 512;
    require(std::ranges::all_of(*d_.tile, [&](int size) { return size >= 8 && size <= longest; }),
            "each side of the tile must be from 8 to ", longest);
    require(d_.max_splits >= 1 && d_.max_splits <= most_splits, "split_k(", d_.max_splits, ") must be from 1 to ",
            most_splits);
    t_.max_splits = d_.max_splits;
    const bool both_fp8 = c_.a.is_fp8() && c_.b.is_fp8();
    const bool has_scales = !c_.a.scales.empty() || !c_.b.scales.empty();
    require(!d_.fast_accumulation || both_fp8, "fast_accumulation() needs two FP8 operands; remove it");
    require(!d_.fast_accumulation || !has_scales,
            "scales along k are applied as sums are promoted; remove fast_accumulation()");
    const bool is_float = c_.sum_type.is_float();
    t_.native_fp8 = (both_fp8 && family_.has_fp8) || !is_float; // Integers run at the same rate.
    // Tensor cores round their sums towards zero, which would undo what the terms of an FP32 operand keep.
    t_.promotes = is_float && (has_scales || c_.terms() > 1 || (t_.native_fp8 && !d_.fast_accumulation));
    t_.is_fast = is_float && t_.native_fp8 && !t_.promotes;
    t_.unrolls_epilogue = epilogue_.is_light;
    t_.has_aux_operands = !epilogue_.aux_operands.empty();
    require(!d_.direct || !d_.streamed, "direct() and streamed() are different kernels; remove either");
    t_.main_loop = d_.direct ? abi::MainLoop::direct : d_.streamed ? abi::MainLoop::streamed : family_.main_loop;
    const bool can_gather = t_.main_loop == abi::MainLoop::mma || t_.main_loop == abi::MainLoop::wgmma;
    t_.repacks = d_.repack && (c_.a.is_gathered || c_.b.is_gathered);
    t_.gathers_a = can_gather && c_.a.is_gathered && !d_.device_maps && !d_.repack;
    t_.gathers_b = can_gather && c_.b.is_gathered && !d_.device_maps && !d_.repack;
    t_.splits_in_cluster = !t_.multiplies_by_warp() || (d_.streamed && family_.has_clusters);
    require(!c_.is_ragged() || (d_.max_splits == 1 && (can_gather || d_.streamed)),
            "where(), or a weight that each row chooses, needs Sm::Hopper, Sm::Ada or Sm::Ampere, and no split_k() or "
            "direct()");
    require(!c_.is_grouped() || !d_.swap_operands || d_.narrowest,
            "a weight that each row chooses takes swap_operands() only with narrow_to()");
    require(!c_.summed.bounds_k() || !d_.streamed, "streamed() takes no where() that bounds k; remove either");
    require(!d_.cluster_shrinks || t_.main_loop == abi::MainLoop::wgmma, "cluster_up_to() needs Sm::Hopper; remove it");
    derive_widths();
    derive_scale_spans();
    switch (t_.main_loop) {
    case abi::MainLoop::mma:
    case abi::MainLoop::tma_mma: derive_mma(); break;
    case abi::MainLoop::wgmma: derive_wgmma(); break;
    case abi::MainLoop::tcgen05: derive_tcgen05(); break;
    case abi::MainLoop::direct: derive_direct(); break;
    case abi::MainLoop::streamed: derive_streamed(); break;
    }
    derive_layouts();
    require_whole_granules();
    require(!d_.device_maps || t_.uses_tma(), "device_maps() needs a family with TMA; remove it");
    require(!d_.full_rate_fp8 || (family_.has_scaled_fp8_mma && both_fp8),
            "full_rate_fp8() needs Sm::BlackwellRtx and two FP8 operands; remove it");
    std::tie(t_.device_maps, t_.full_rate_fp8) = std::pair(d_.device_maps, d_.full_rate_fp8);
    t_.is_untested |= t_.full_rate_fp8;
    t_.most_stages = most_stages_when_narrow();
    t_.broadcast_bytes = broadcast_bytes();
    return t_;
}

/// Only the usual loaders read transposed tiles, and only from aligned rows.
void Deriver::derive_layouts() {
    t_.a_has_lines = c_.a.has_lines && t_.uses_tma() && !t_.gathers_a && !d_.device_maps;
    t_.b_has_lines = c_.b.has_lines && t_.uses_tma() && !t_.gathers_b && !d_.device_maps;
    t_.a_transposable &= c_.a.parts[0].matrix && !t_.gathers_a && !c_.is_grouped() && !t_.a_has_lines;
    t_.b_transposable &= c_.b.parts[0].matrix && !t_.gathers_b && !t_.b_has_lines;
}

/// The columns that a fold or a neighbour takes together must lie in one tile, and in reach of one thread or warp.
void Deriver::require_whole_granules() const {
    const int granule = std::lcm(c_.column_granule(), t_.folds_whole_tiles() ? 1 : std::max(c_.fold_columns(), 1));
    require(out_tile_n() % granule == 0, "the tile has ", out_tile_n(), " columns of each sum, but the epilogue takes ",
            granule, " together; make it a multiple of that");
    const bool finishes_in_registers = (t_.persistent && !t_.transposes_sums) || t_.is_direct();
    require(!finishes_in_registers || std::ranges::all_of(c_.neighbours, lies_in_same_lane),
            "a neighbouring column is held by another thread; it must be the other of a pair, or a multiple of 8 away, "
            "or add swap_operands()");
}

int Deriver::scale_span(const Operand &operand, int rows) {
    const int span = std::gcd(operand.scale_span, rows);
    return operand.scales.empty() ? 0 : span % 8 == 0 ? span : 1;
}

/// The tile narrows only as far, and as finely, as the algorithm allows.
void Deriver::derive_widths() {
    const int widest = d_.swap_operands && d_.narrowest ? t_.tile_m : t_.tile_n;
    std::tie(t_.narrowest, t_.width_step) = std::pair(widest, d_.width_step);
    if (!d_.narrowest) return;
    require(t_.main_loop == abi::MainLoop::wgmma, "narrow_to() needs Sm::Hopper; remove it");
    require(*d_.narrowest > 0 && *d_.narrowest <= widest, "narrow_to(", *d_.narrowest,
            ") must be from 1 to the tile's ", d_.swap_operands ? "m" : "n");
    // The integer instruction has no width between 32 and 48, and so on.
    if (!c_.sum_type.is_float()) t_.width_step = std::max(d_.width_step, 16);
    require(d_.width_step == 8 || d_.width_step == 16 || d_.width_step == 32, "narrow_to()'s step is ", d_.width_step,
            "; it must be 8, 16 or 32");
    if (d_.swap_operands) {
        require(widest % t_.width_step == 0, "the tile's m is ", widest,
                "; it must be a multiple of narrow_to()'s step");
        t_.narrowest = round_up(*d_.narrowest, t_.width_step);
        return;
    }
    // Where runs of columns share a scale, a thread holds one for each step, and large tiles have no room.
    const bool has_run_scales = scale_span(c_.b, 32) > 1;
    const int granule = c_.column_granule();
    t_.width_step = std::max({t_.width_step, 16 / out_bytes(), has_run_scales || d_.cluster_m == 4 ? 32 : 0,
                              32 % granule == 0 ? granule : 0});
    if (products_ == 1 && t_.width_step % granule == 0 && widest % t_.width_step == 0 &&
        (!has_run_scales || t_.tile_m * t_.tile_n <= 128 * 128))
        t_.narrowest = round_up(*d_.narrowest, t_.width_step);
}

void Deriver::derive_scale_spans() {
    const bool narrows_m = d_.swap_operands && d_.narrowest;
    t_.a_scale_span = scale_span(c_.a, narrows_m ? 1 : t_.tile_m);
    t_.b_scale_span = scale_span(c_.b, !narrows_m && t_.narrowest < t_.tile_n ? t_.width_step : out_tile_n());
}

int Deriver::most_stages_when_narrow() const {
    if (!t_.narrows()) return t_.stages;
    const int least_rows = t_.tile_m == 64 ? 8 : t_.narrowest_m();
    return std::clamp(t_.stages * (t_.tile_m + t_.tile_n) / (least_rows + t_.narrowest_n()), t_.stages,
                      std::max(t_.stages, 16));
}

int Deriver::stage_bytes() const {
    return t_.tile_k * (t_.tile_m * c_.a.bytes() + t_.tile_n * c_.b.bytes() / (t_.pairs() ? 2 : 1));
}

int Deriver::broadcast_bytes() const {
    const auto words =
        std::ssize(epilogue_.m_broadcasts) * t_.tile_m + std::ssize(epilogue_.n_broadcasts) * out_tile_n();
    return 4 * std::max(static_cast<int>(words), 4);
}

/// Kernels that work on one tile put its accumulator where the stages were.
int Deriver::stage_area_bytes() const {
    const int accumulator = t_.persistent ? 0 : 4 * t_.tile_m * (t_.tile_n + (t_.swap_operands ? 4 : 8));
    return std::max(t_.stages * stage_bytes(), accumulator);
}

/// What producers share with consumers, apart from the stages.
int Deriver::producer_storage_bytes() const {
    const int scales = (t_.a_scale_span > 0 ? t_.tile_m / t_.a_scale_span : 0) +
                       (t_.b_scale_span > 0 ? t_.tile_n / t_.b_scale_span : 0);
    const int stage_scales =
        scales > 0 && !t_.multiplies_by_warp() ? most_stages_when_narrow() * round_up(4 * scales, 16) : 16;
    return t_.epilogue_stages * (broadcast_bytes() + 48) + stage_scales + most_stages_when_narrow() * 16;
}

void Deriver::require_tma_steps() {
    require(t_.tile_k * widest_bytes() == 128, "the tile's k is ", t_.tile_k, "; it must be ", 128 / widest_bytes(),
            " for these operands");
    t_.a_transposable = c_.a.bytes() == 2 && t_.tile_m % 64 == 0;
    t_.b_transposable = c_.b.bytes() == 2 && out_tile_n() % 64 == 0;
}

/// Takes the directive's stages, or as many as fit up to `preferred`.
void Deriver::choose_stages(int preferred, int budget, const std::function<int()> &shared_bytes) {
    t_.stages = d_.stages.value_or(preferred);
    require(t_.stages >= 2 && t_.stages <= most_stages, "stages(", t_.stages, ") must be from 2 to ", most_stages);
    while (!d_.stages && t_.stages > 2 && shared_bytes() > budget) t_.stages--;
    require(shared_bytes() <= shared_limit_, "with ", t_.stages, " stages it needs ", shared_bytes(),
            " bytes of shared memory, and ", architecture_, " has ", shared_limit_,
            "; use fewer stages or a smaller tile");
}

void Deriver::choose_blocks_per_sm(int registers_per_thread) {
    using planning::reserved_shared_bytes;
    const int by_memory = (shared_limit_ + reserved_shared_bytes) / (t_.shared_bytes + reserved_shared_bytes);
    t_.blocks_per_sm = std::clamp(std::min(by_memory, registers_per_sm / (t_.threads * registers_per_thread)), 1,
                                  t_.is_streamed()                       ? 8
                                  : t_.main_loop == abi::MainLoop::wgmma ? 3
                                                                         : 2);
}

void Deriver::require_registers(int needed, int limit) const {
    require(needed <= limit, "a thread's sums need ", needed, " registers", t_.promotes ? " (with promotion)" : "",
            ", and at most ", limit, " fit; use a smaller tile");
}

Tiling derive_tiling(const TensorCoreDirective &directive, const Contraction &contraction, const Epilogue &epilogue,
                     const Readers &readers, abi::Architecture architecture) {
    return Deriver(directive, contraction, epilogue, readers, architecture).derive();
}

std::vector<Tiling> leaner_tilings(Tiling t) {
    std::vector<Tiling> all;
    if (std::exchange(t.defers_outputs, false)) all.push_back(t);
    if (t.producer_registers > usual_registers.first && t.main_loop == abi::MainLoop::wgmma && !t.gathers()) {
        std::tie(t.producer_registers, t.consumer_registers) = usual_registers;
        all.push_back(t);
    }
    while (t.blocks_per_sm > 1 && !t.persistent) {
        t.blocks_per_sm = t.blocks_per_sm * 3 / 4;
        all.push_back(t);
    }
    if (t.may_halve_subtiles && std::exchange(t.subtile_width, 16) > 16) all.push_back(t);
    if (t.may_double_warps) {
        std::tie(t.warps_n, t.threads) = std::pair(2 * t.warps_n, 2 * t.threads);
        all.push_back(t);
    }
    if (t.persistent && t.main_loop == abi::MainLoop::wgmma && (t.unrolls_epilogue || t.subtile_width > 16)) {
        std::tie(t.saves_registers, t.unrolls_epilogue, t.subtile_width, t.broadcasts_at_once) =
            std::tuple(true, false, 16, 1);
        all.push_back(t);
    }
    // A small tile's warpgroups share the registers evenly, which a long epilogue may find too few.
    if (t.persistent && t.main_loop == abi::MainLoop::wgmma && t.consumers == 2 && t.producer_registers == 0) {
        std::tie(t.producer_registers, t.consumer_registers) = usual_registers;
        all.push_back(t);
    }
    return all;
}

std::string tiling_name(const Tiling &t) {
    std::string name = concat(t.tile_m, "x", t.tile_n, "x", t.tile_k);
    if (t.is_direct()) return name + "_direct";
    name += t.is_streamed() ? "_streamed" : concat("_s", t.stages);
    if (t.multiplies_by_warp()) name += concat("_w", t.warps_m, "x", t.warps_n);
    if (t.warps_k > 1) name += concat("x", t.warps_k);
    if (t.main_loop == abi::MainLoop::tma_mma) name += "_tma";
    if (t.narrows()) name += concat(t.width_is_m() ? "_m" : "_n", t.narrowest, "by", t.width_step);
    if (t.cluster_m * t.cluster_n > 1)
        name += concat(t.cluster_shrinks ? "_upto" : "_c", t.cluster_m, "x", t.cluster_n);
    if (t.ping_pong) name += "_pingpong";
    if (t.swap_operands && !t.is_streamed()) name += "_swap";
    if (t.max_splits > 1) name += concat("_split", t.max_splits);
    if (t.repacks) name += "_repack";
    if (t.device_maps) name += "_devicemaps";
    if (t.full_rate_fp8) name += "_fullrate";
    if (t.is_fast) name += "_fast";
    return name;
}

} // namespace sylvite::backend
