// The rules for the main loop that reads global memory directly.
#include "backend/routes/contraction/deriver.h"

namespace sylvite::backend {

void Deriver::derive_direct() {
    require(d_.cluster_m * d_.cluster_n == 1 && !d_.ping_pong && !d_.swap_operands && !d_.stages && !d_.warps &&
                d_.max_splits == 1,
            "direct() takes only a tile; remove the other directives");
    require(c_.a.bytes() == 2 && c_.b.bytes() == 2 && products_ == 1 && !t_.promotes,
            "direct() needs one sum of two 16-bit operands, with no scales along k; remove it");
    require(std::ranges::all_of(std::array{t_.tile_m, t_.tile_n, t_.tile_k},
                                [](int size) { return size == 16 || size == 32; }),
            "each side of a direct() tile must be 16 or 32");
    constexpr int warps = 4;
    t_.stages = 1;
    t_.threads = 32 * warps;
    t_.blocks_per_sm = t_.tile_m * t_.tile_n == 16 * 16 && epilogue_.is_brief ? 7 : 4;
    t_.shared_bytes = warps * broadcast_bytes();
}

} // namespace sylvite::backend
