// The rules for main loops of mma.sync: with cp.async, or on sm_120 with TMA.
#include "backend/routes/contraction/deriver.h"

#include <bit>

namespace sylvite::backend {

void Deriver::derive_mma() {
    require(d_.cluster_m == 1 && d_.cluster_n == 1 && !d_.ping_pong && !d_.swap_operands,
            "cluster(), ping_pong() and swap_operands() need Sm::Hopper; remove them");
    const int k_bytes = t_.tile_k * widest_bytes();
    require(k_bytes == 64 || k_bytes == 128, "the tile's k is ", t_.tile_k, "; it must be ", 64 / widest_bytes(),
            " or ", 128 / widest_bytes(), " for these operands");
    const auto is_side = [](int size) { return size >= 16 && std::has_single_bit(static_cast<unsigned>(size)); };
    require(is_side(t_.tile_m) && is_side(out_tile_n()), "the tile's m and n must be powers of two, at least 16 for "
                                                         "each sum");
    const int widest_warp = t_.promotes || (t_.tile_m <= 64 && (t_.gathers() || c_.is_grouped())) ? 32 : 64,
              default_m = std::max(t_.tile_m / 64, 1);
    std::tie(t_.warps_m, t_.warps_n) = std::tuple_cat(d_.warps.value_or(
        std::array{default_m, std::min(std::max(t_.tile_n / widest_warp, 4 / default_m), t_.tile_n / 16)}));
    require(t_.warps_m > 0 && t_.warps_n > 0 && t_.warps_m <= 16 && t_.warps_n <= 16 &&
                t_.tile_m % (16 * t_.warps_m) == 0 && t_.tile_n % (16 * t_.warps_n) == 0,
            "warps(", t_.warps_m, ", ", t_.warps_n, ") must split the tile into multiples of 16 x 16");
    t_.threads = 32 * t_.warps_m * t_.warps_n;
    require(t_.threads >= 64 && t_.threads <= 512, "it has ", t_.threads / 32, " warps; use 2 to 16");
    const int accumulator_registers = t_.tile_m * t_.tile_n / t_.threads * (t_.promotes ? 2 : 1);
    require_registers(accumulator_registers, t_.threads > 256 ? 64 : 128);
    t_.may_double_warps = !d_.warps && !t_.uses_tma() && t_.threads <= 128 && t_.tile_n % (32 * t_.warps_n) == 0;
    t_.a_transposable = c_.a.bytes() == 2;
    t_.b_transposable = c_.b.bytes() == 2;
    if (t_.uses_tma()) {
        require(t_.threads <= 256, "it has ", t_.threads / 32, " warps; use 2 to 8");
        require_tma_steps();
        t_.threads += 128;
    }

    const auto shared_bytes = [&] {
        return stage_area_bytes() + (t_.uses_tma() ? producer_storage_bytes() : broadcast_bytes());
    };
    choose_stages(4, planning::portable_shared_bytes(family_), shared_bytes);
    t_.shared_bytes = shared_bytes();
    choose_blocks_per_sm(std::min(2 * accumulator_registers + (t_.gathers() ? 128 : 96), 256));
}

} // namespace sylvite::backend
