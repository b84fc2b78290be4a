// The rules for Hopper's main loop.
#include "backend/routes/contraction/deriver.h"

#include <climits>

namespace sylvite::backend {

void Deriver::derive_wgmma() {
    t_.ping_pong = d_.ping_pong;
    t_.swap_operands = d_.swap_operands;
    t_.persistent = !t_.swap_operands || d_.narrowest;
    require(!d_.warps, "warps() is not for Sm::Hopper; remove it");
    require(!t_.ping_pong || (t_.persistent && t_.max_splits == 1),
            "ping_pong() can't be combined with split_k(), or with swap_operands() unless the tile narrows");
    require(!t_.persistent || t_.max_splits <= 8, "split_k(", t_.max_splits,
            ") must be at most 8, a cluster's blocks, or swap the operands of a tile that does not narrow");
    require_tma_steps();
    const auto [rows, columns] = t_.swap_operands ? std::pair(t_.tile_n, t_.tile_m) : std::pair(t_.tile_m, t_.tile_n);
    const int row_bytes = (t_.swap_operands ? c_.b : c_.a).bytes();
    const int column_bytes = (t_.swap_operands ? c_.a : c_.b).bytes();
    require(row_bytes <= column_bytes, "only the instruction's rows can be widened from FP8; ",
            t_.swap_operands ? "remove" : "add", " swap_operands()");
    require(rows % 64 == 0 && rows <= 256, "the tile's ", t_.swap_operands ? "n" : "m", " is ", rows,
            "; it must be 64, 128, 192 or 256", t_.swap_operands ? "" : ", or add swap_operands()");
    const int step = t_.width_is_m()                           ? 16
                     : t_.persistent                           ? 16 * products_
                     : c_.sum_type.is_float() || columns <= 32 ? 8
                                                               : 16;
    require(columns % step == 0 && columns <= 256, "the tile's ", t_.swap_operands ? "m" : "n", " is ", columns,
            "; it must be a multiple of ", step, ", at most 256");
    derive_cluster();

    t_.consumers = t_.ping_pong || rows % 128 == 0 ? 2 : 1;
    const int accumulator_registers = rows * columns / (t_.ping_pong ? 128 : 128 * t_.consumers);
    if (t_.promotes && columns == 256 && !t_.narrows() && !t_.swap_operands) t_.column_runs = 2;
    const int registers =
        accumulator_registers + (t_.promotes ? columns / 2 / t_.column_runs : 0) + (row_bytes < column_bytes ? 16 : 0);
    require_registers(registers, 208);
    // The assembler must fit one instruction into an even share of the registers, which is 128 among four warpgroups.
    if (t_.gathers()) t_.gather_warps = t_.consumers == 2 && (columns > 192 || registers > 176) ? 2 : 4;
    t_.threads = 128 * (t_.consumers + (t_.gather_warps == 4 ? 2 : 1));
    if (t_.consumers == 2 && registers > 96) {
        std::tie(t_.producer_registers, t_.consumer_registers) = usual_registers;
        if (accumulator_registers > 176 || registers > 192) give_registers_to_consumers();
    }
    t_.transposes_sums = t_.width_is_m() && needs_runs_along_n();
    if (t_.transposes_sums) {
        fit_transposing_epilogue();
    } else if (t_.width_is_m()) {
        fit_transposing_store();
    } else {
        fit_warp_store(accumulator_registers, registers);
    }
    // With many scales along k, or many broadcasts beside them, it is the producers that would spill.
    const bool has_busy_producers =
        t_.b_scale_span == 1 || (t_.b_scale_span > 0 && (products_ > 1 || out_bytes() == 1));
    if (t_.producer_registers > 0 && has_busy_producers && registers <= 192)
        std::tie(t_.producer_registers, t_.consumer_registers) = std::pair(56, 224);
    if (t_.gather_warps == 2) std::tie(t_.producer_registers, t_.consumer_registers) = gathering_registers;
    if (t_.gather_warps == 4 && t_.consumers == 2)
        std::tie(t_.producer_registers, t_.gather_registers, t_.consumer_registers) =
            registers > 96 ? std::tuple(40, 56, 208) : std::tuple(56, 104, 176);
    t_.shared_bytes = wgmma_shared_bytes();
    if (t_.persistent) {
        require_room_for_splits(accumulator_registers);
    } else if (t_.producer_registers == 0) {
        choose_blocks_per_sm(registers + 48);
    }
}

void Deriver::derive_cluster() {
    t_.cluster_m = d_.cluster_m;
    t_.cluster_n = d_.cluster_n;
    t_.cluster_shrinks = d_.cluster_shrinks && t_.cluster_m * t_.cluster_n > 1;
    const auto is_side = [](int size) { return size == 1 || size == 2 || size == 4; };
    require(is_side(t_.cluster_m) && is_side(t_.cluster_n) && t_.cluster_m * t_.cluster_n <= 8, "cluster(",
            t_.cluster_m, ", ", t_.cluster_n, ") must have sides of 1, 2 or 4, and at most 8 blocks");
    require(t_.tile_m % (8 * t_.cluster_n) == 0 && t_.tile_n % (8 * std::max(t_.cluster_m, products_)) == 0,
            "each block of the cluster must load a multiple of 8 rows; use a smaller cluster");
}

int Deriver::wgmma_shared_bytes() const {
    constexpr int exchange_barriers = 64;
    const int buffer_width = t_.swap_operands ? t_.store_round : t_.chunk_n;
    int chunks = t_.persistent ? t_.consumers * 64 * t_.store_buffers * buffer_width * out_bytes() : 16;
    if (t_.transposes_sums) chunks = (t_.ping_pong ? 2 : 1) * t_.store_buffers * t_.store_round * (t_.tile_n + 4) * 4;
    return stage_area_bytes() + chunks + producer_storage_bytes() + exchange_barriers;
}

/// What the stages leave goes to the outputs. Best is that the next tile need not wait for them to be stored,
/// and then that their rows are wide.
void Deriver::fit_warp_store(int accumulator_registers, int registers) {
    const int least_epilogue_stages = t_.ping_pong ? 2 : 1;
    const int narrowest = std::min(64 / out_bytes(), 32);
    std::tie(t_.chunk_n, t_.epilogue_stages) = std::pair(narrowest, least_epilogue_stages);
    choose_stages(8, shared_limit_, [&] { return wgmma_shared_bytes(); });

    int widest = std::min(128 / out_bytes(), out_tile_n() % 128 == 0 ? 128 : 64);
    if (out_tile_n() % widest != 0 && out_tile_n() % (widest / 2) == 0 && !t_.ping_pong) widest /= 2;
    Tiling best = t_;
    int least_wait = INT_MAX;
    for (t_.chunk_n = widest; t_.persistent && t_.chunk_n >= narrowest; t_.chunk_n /= 2) {
        for (t_.epilogue_stages = 2; t_.epilogue_stages >= least_epilogue_stages; t_.epilogue_stages--) {
            const int wait = fit_chunks(accumulator_registers, registers);
            if (wait < least_wait && wgmma_shared_bytes() <= shared_limit_)
                std::tie(best, least_wait) = std::pair(t_, wait);
        }
    }
    t_ = best;
    if (t_.defers_outputs && registers > 160) give_registers_to_consumers();
    // A product that is only folded needs no registers for results.
    t_.may_halve_subtiles = accumulator_registers > 160 && c_.main_output() == nullptr;
    const bool has_room = accumulator_registers <= 160 || t_.may_halve_subtiles;
    t_.subtile_width = out_tile_n() % 32 == 0 && t_.chunk_n >= 32 && has_room ? 32 : 16;
    t_.has_window =
        t_.persistent && std::ssize(c_.batch) < abi::max_batch_dims && (t_.narrows() || out_tile_n() % t_.chunk_n != 0);
}

/// Each round costs two barriers, so rounds are long if two of them fit.
void Deriver::fit_transposing_store() {
    constexpr int short_round = 32, long_round = 64, most_buffers = 4;
    t_.chunk_n = std::min(128 / out_bytes(), 64);
    std::tie(t_.store_round, t_.store_buffers, t_.epilogue_stages) = std::tuple(short_round, 2, 2);
    choose_stages(8, shared_limit_, [&] { return wgmma_shared_bytes(); });
    t_.store_round = long_round;
    if (wgmma_shared_bytes() > shared_limit_) t_.store_round = short_round;
    for (t_.store_buffers = most_buffers; wgmma_shared_bytes() > shared_limit_;) t_.store_buffers--;
}

/// With the operands swapped, a thread's sums lie along m. Few epilogues can use them so, and an address that is no
/// matrix's would be worked out for each.
bool Deriver::needs_runs_along_n() const {
    const auto is_mapped = [](const AuxOperand &operand) { return !operand.matrix; };
    return products_ > 1 || c_.column_granule() > 1 || c_.outputs.size() > 1 ||
           std::ranges::any_of(epilogue_.aux_operands, is_mapped);
}

/// A round gives each thread about 16 sums, in runs of 8 columns.
void Deriver::fit_transposing_epilogue() {
    const int threads = t_.ping_pong ? 128 : 128 * t_.consumers;
    t_.store_round = t_.tile_n * 32 <= threads * 16 ? 32 : 16;
    const int span = 8 * threads / t_.store_round;
    require(out_tile_n() % span == 0, "the tile has ", out_tile_n(), " columns of each sum; with swap_operands() and ",
            "narrow_to(), make that a multiple of ", span);
    t_.chunk_n = std::min(128 / out_bytes(), 64);
    std::tie(t_.store_buffers, t_.epilogue_stages) = std::pair(1, 2);
    choose_stages(8, shared_limit_, [&] { return wgmma_shared_bytes(); });
    t_.store_buffers = 2;
    if (wgmma_shared_bytes() > shared_limit_) t_.store_buffers = 1;
}

/// Each block receives the others' shares of the part that it finishes, in its stages.
void Deriver::require_room_for_splits(int accumulator_registers) const {
    const int parts = t_.swap_operands ? t_.tile_m / 16 : 4 * t_.consumers;
    const int part_bytes = 4 * 128 * t_.consumers * accumulator_registers / parts;
    for (int splits = 2; splits <= t_.max_splits; splits++)
        require((splits - 1) * round_up(parts, splits) / splits * part_bytes <= t_.stages * stage_bytes(),
                "split_k() needs the stages to have room for the other blocks' sums; use more stages");
}

/// Outputs that find no buffer may stay in spare registers. Gives 1 if a tile must still wait for its stores.
int Deriver::fit_chunks(int accumulator_registers, int registers) {
    const int chunks =
        std::max(2 * accumulator_registers / t_.tile_n, 1) * round_up(out_tile_n(), t_.chunk_n) / t_.chunk_n;
    t_.store_buffers = t_.ping_pong ? 4 : chunks;
    while (wgmma_shared_bytes() > shared_limit_ && t_.store_buffers > 1) t_.store_buffers--;
    const int left = chunks - t_.store_buffers, held_registers = left * t_.chunk_n * out_bytes() / 8;
    t_.defers_outputs = !t_.ping_pong && c_.main_output() != nullptr && t_.consumers == 2 && epilogue_.is_light &&
                        left > 0 && left <= t_.store_buffers &&
                        registers + held_registers <= (t_.gathers() ? 176 : 224);
    return left <= 0 || t_.defers_outputs ? 0 : 1;
}

void Deriver::give_registers_to_consumers() {
    std::tie(t_.producer_registers, t_.consumer_registers, t_.broadcasts_at_once) = std::tuple(24, 240, 2);
}

} // namespace sylvite::backend
