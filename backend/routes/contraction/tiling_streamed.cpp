// The rules for the main loop that decodes b in registers.
#include "backend/routes/contraction/deriver.h"

#include <bit>

namespace sylvite::backend {

void Deriver::derive_streamed() {
    require(d_.cluster_m * d_.cluster_n == 1 && !d_.ping_pong && !d_.swap_operands && !d_.stages,
            "streamed() takes only a tile, warps() and split_k(); remove the other directives");
    const auto &[a, b] = readers_;
    if (!a || !b) throw std::logic_error("a streamed kernel has no readers");
    require(!a->operand.is_fp8() && !b->operand.is_fp8(),
            "streamed() takes FP8 only as a stored matrix along n, beside 16 bits; remove it");
    const auto is_power = [](int size) { return std::has_single_bit(static_cast<unsigned>(size)); };
    require(t_.tile_m <= 128 && t_.tile_m % 8 == 0, "the tile's m is ", t_.tile_m,
            "; it must be a multiple of 8, at most 128");
    t_.warps_k = d_.warps_k;
    require(is_power(t_.warps_k) && t_.warps_k <= 8, "streamed(", t_.warps_k, ") must be 1, 2, 4 or 8");
    const int shortest = t_.warps_k * std::max(4 * b->run(), a->run());
    require(is_power(t_.tile_k) && t_.tile_k >= shortest, "the tile's k is ", t_.tile_k,
            "; it must be a power of two, at least ", shortest, " for these operands");
    const int most_warps = 16 / t_.warps_k;
    std::tie(t_.warps_m, t_.warps_n) =
        std::tuple_cat(d_.warps.value_or(std::array{1, std::clamp(t_.tile_n / 16, 1, std::min(most_warps, 8))}));
    require(is_power(t_.tile_n) && t_.warps_m == 1 && t_.warps_n >= 2 && t_.warps_n <= most_warps &&
                t_.tile_n % (16 * t_.warps_n) == 0,
            "warps(", t_.warps_m, ", ", t_.warps_n, ") must be 1 by 2 to ", most_warps,
            ", and split the tile's n, a power of two, into multiples of 16");
    t_.threads = 32 * t_.warps_n * t_.warps_k;
    std::tie(t_.swap_operands, t_.stages) = std::pair(true, 2);

    const int lane_rows = t_.tile_n / 8 / t_.warps_n, runs = t_.tile_k / t_.warps_k / (4 * b->run());
    const int short_elements = b->loaded_words() - b->whole_words();
    // Scales of sums need each instruction to lie within one of their blocks.
    const bool has_scales = !c_.a.scales.empty() || !c_.b.scales.empty();
    if (short_elements > 0 && !has_scales && !is_const_zero(b->sharing_shift())) t_.adjacent_runs = std::min(runs, 2);

    const int planes = c_.terms() * runs * b->run() * b->operand.bytes() / 16;
    // With few rows, wgmma's fences cost as much as it saves.
    t_.streams_by_warpgroups = family_.main_loop == abi::MainLoop::wgmma && c_.a.bytes() == 2 && !t_.promotes &&
                               t_.warps_n % 4 == 0 && planes % 4 == 0 && t_.tile_m > 16;
    const int of_a = t_.warps_k * planes * 64 * (t_.tile_m + (t_.streams_by_warpgroups ? 0 : 1));
    const int results = 4 * t_.tile_m * (t_.warps_k * t_.tile_n + 4) + 16;
    const int alignment = t_.streams_by_warpgroups ? 1024 : 16;
    t_.shared_bytes = round_up(std::max(2 * of_a, results), alignment) + round_up(broadcast_bytes(), alignment);
    require(t_.shared_bytes <= shared_limit_, "it needs ", t_.shared_bytes, " bytes of shared memory, and ",
            architecture_, " has ", shared_limit_, "; use a smaller tile");
    const int staged_runs = static_cast<int>(planning::divide_up(t_.tile_m * t_.tile_k / a->run(), t_.threads));
    const int held = lane_rows * (t_.tile_m / 4 * (t_.promotes ? 2 : 1) + 2 * runs * b->loaded_words()) +
                     staged_runs * a->loaded_words();
    require_registers(held, 176);
    choose_blocks_per_sm(held <= 96 ? 128 : round_up(held + 64, 32));
}

} // namespace sylvite::backend
