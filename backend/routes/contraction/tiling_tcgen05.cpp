// The rules for sm_100's main loop.
#include "backend/routes/contraction/deriver.h"

#include <bit>
#include <tuple>

namespace sylvite::backend {

void Deriver::derive_tcgen05() {
    t_.persistent = t_.is_untested = true;
    require(!d_.warps && !d_.ping_pong && !d_.swap_operands && d_.max_splits == 1,
            "warps(), ping_pong(), swap_operands() and split_k() are not for Sm::Blackwell; remove them");
    require(c_.column_granule() == 1, "Sm::Blackwell's epilogue takes no columns together; leave this to Sm::Ampere");
    require(c_.a.bytes() == c_.b.bytes() && c_.a.bytes() <= 2 && c_.sum_type.is_float(),
            "Sm::Blackwell needs two 16-bit operands, or two FP8 ones; leave this to Sm::Ampere");
    require((d_.cluster_m == 1 || d_.cluster_m == 2) && d_.cluster_n == 1, "cluster(", d_.cluster_m, ", ", d_.cluster_n,
            ") must be cluster(2, 1), a pair, or be left out");
    t_.cluster_m = d_.cluster_m;
    require(t_.tile_m == 128, "the tile's m is ", t_.tile_m, "; it must be 128, the lanes of tensor memory");
    require(std::has_single_bit(static_cast<unsigned>(t_.tile_n)) && out_tile_n() >= 32 && t_.tile_n <= 256,
            "the tile's n is ", t_.tile_n, "; it must be a power of two from ", 32 * products_, " to 256");
    if (t_.promotes) require_registers(t_.tile_n, 128);
    require_tma_steps();
    t_.b_transposable &= t_.tile_n % (64 * t_.cluster_m) == 0;

    // Registers move between whole warpgroups, so the multiplying warp has three idle ones beside it.
    t_.threads = 3 * 128;
    std::tie(t_.producer_registers, t_.consumer_registers) = std::pair(128, 240);
    t_.subtile_width = 32;
    t_.chunk_n = std::min(128 / out_bytes(), out_tile_n());
    std::tie(t_.store_buffers, t_.epilogue_stages) = std::pair(2, 2);
    const auto shared_bytes = [&] {
        constexpr int accumulator_barriers = 64;
        return stage_area_bytes() + 4 * t_.store_buffers * 16 * t_.chunk_n * out_bytes() + producer_storage_bytes() +
               accumulator_barriers;
    };
    choose_stages(10, shared_limit_, shared_bytes);
    // A second block would only wait for the first one's tensor memory.
    t_.shared_bytes = std::max(shared_bytes(), shared_limit_ / 2 + 1024);
}

} // namespace sylvite::backend
