// The rules for the main loop that decodes b in registers.
#include "backend/routes/contraction/deriver.h"

#include <bit>

namespace sylvite::backend {

void Deriver::derive_streamed() {
    require(d_.cluster_m * d_.cluster_n == 1 && !d_.ping_pong && !d_.swap_operands,
            "streamed() takes only a tile, stages(), warps() and split_k(); remove the other directives");
    require(!c_.a.is_fp8() && !c_.b.is_fp8(), "streamed() takes no FP8 operand; remove it");
    const auto &[a, b] = readers_;
    if (!a || !b) throw std::logic_error("a streamed kernel has no readers");
    const auto is_power = [](int size) { return std::has_single_bit(static_cast<unsigned>(size)); };
    require(t_.tile_m <= 64 && t_.tile_m % 8 == 0, "the tile's m is ", t_.tile_m,
            "; it must be a multiple of 8, at most 64");
    require(is_power(t_.tile_k) && t_.tile_k >= std::max(4 * b->run(), a->run()), "the tile's k is ", t_.tile_k,
            "; it must be a power of two, at least ", std::max(4 * b->run(), a->run()), " for these operands");
    std::tie(t_.warps_m, t_.warps_n) =
        std::tuple_cat(d_.warps.value_or(std::array{1, std::clamp(out_tile_n() / 16, 1, 8)}));
    require(is_power(t_.tile_n) && t_.warps_m == 1 && t_.warps_n >= 2 && t_.warps_n <= 16 &&
                out_tile_n() % (16 * t_.warps_n) == 0,
            "warps(", t_.warps_m, ", ", t_.warps_n,
            ") must be 1 by 2 to 16, and split the tile's n, a power of two, into multiples of 16 for each sum");
    t_.threads = 32 * t_.warps_n;
    t_.swap_operands = true;

    const int blocks = t_.tile_n / 16 / t_.warps_n, slices = t_.tile_k / (4 * b->run()),
              run_vectors = b->run() * c_.b.bytes() / 16;
    const int stage = c_.terms() * slices * run_vectors * 16 * (4 * t_.tile_m + 4);
    const int of_b = 4 * t_.threads * 2 * blocks * std::max(b->whole_words(), 1);
    const auto shared_bytes = [&] {
        return std::max(2 * stage + t_.stages * of_b, 4 * t_.tile_m * (t_.tile_n + 4)) + broadcast_bytes();
    };
    choose_stages(4, planning::portable_shared_bytes(family_), shared_bytes);
    t_.shared_bytes = shared_bytes();
    const int staged_runs = static_cast<int>(planning::divide_up(t_.tile_m * t_.tile_k / a->run(), t_.threads));
    const int held = blocks * (t_.tile_m / 2 * (t_.promotes ? 2 : 1) + 2 * b->loaded_words() +
                               4 * slices * (b->loaded_words() - b->whole_words())) +
                     staged_runs * a->loaded_words();
    require_registers(held, 176);
    choose_blocks_per_sm(held <= 88 ? 128 : round_up(held + 64, 32));
}

} // namespace sylvite::backend
