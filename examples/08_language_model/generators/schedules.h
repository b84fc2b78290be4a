// Few variants of each product, which keeps the program small. The runtime picks among them by the number of rows.
// Later GPUs than Hopper run Ampere's.
#pragma once
#include "formulas.h"

/// What follows a product's sums, from the cheapest on.
enum class Epilogue { pointwise, residual, rotary, normalised_rotary };

inline void schedule_product(sylvite::Schedule s, const Func &sum, Format format, Epilogue epilogue, const Expr &rows) {
    const auto hopper = [&](int m, int n, int k = 64) {
        return s.on(sylvite::Sm::Hopper).tensor_cores(sum).tile(m, n, k);
    };
    const auto one_tile = [&](int m, int n, int stages) {
        return hopper(m, n).stages(stages).swap_operands().split_k(8);
    };
    const auto many_tiles = [&](int m, int n) { return hopper(m, n).swap_operands().narrow_to(m - 32, 32); };
    const bool is_fp8 = format == Format::fp8 || format == Format::fp8_blocks;
    const bool may_be_narrow = epilogue != Epilogue::normalised_rotary; // That takes a head's 128 columns together.

    one_tile(128, 128, 6);
    if (format == Format::fp8 && epilogue < Epilogue::rotary) many_tiles(256, 128);
    if (!is_fp8 && epilogue == Epilogue::pointwise) hopper(128, 256).cluster(2, 1);
    if (!is_fp8) many_tiles(128, 128).cluster(2, 1).ping_pong();
    if (format == Format::bf16) {
        // With over half the shared memory, blocks that start early can't crowd onto the multiprocessors that are free.
        if (may_be_narrow) one_tile(8, 64, 13);
        if (may_be_narrow) one_tile(32, 64, 10);
        one_tile(8, 128, 6);
        one_tile(32, 128, 5);
    } else {
        if (may_be_narrow) hopper(8, 64, 512).streamed(4).split_k(8);
        hopper(8, 128, 256).streamed().split_k(8);
        if (is_fp8) one_tile(32, 128, 8).when(rows > 8);
        if (!is_fp8) hopper(32, 256, 128).streamed().warps(1, 16).split_k(8);
    }
    s.on(sylvite::Sm::Ampere).tensor_cores(sum).tile(64, 128, 64).stages(3).warps(2, 4);
    s.on(sylvite::Sm::Ampere).tensor_cores(sum).tile(16, 128, 256).streamed().split_k(16);
}

/// For a product whose rows each choose their weight.
inline void schedule_grouped_product(sylvite::Schedule s, const Func &sum, Format format) {
    const auto hopper = [&](int m, int n, int k = 64) {
        return s.on(sylvite::Sm::Hopper).tensor_cores(sum).tile(m, n, k);
    };
    if (format == Format::int4) {
        hopper(128, 256);
        hopper(32, 256, 128).streamed().warps(1, 16);
    } else {
        hopper(format == Format::fp8_blocks ? 96 : 160, 256).swap_operands().narrow_to(32, 32);
        hopper(64, 128).swap_operands().narrow_to(16, 16);
    }
    hopper(8, 32, 256).streamed(2).warps(1, 2);
    hopper(8, 128, 256).streamed();
    s.on(sylvite::Sm::Ampere).tensor_cores(sum).tile(128, 64, 64).stages(3).warps(4, 2);
    s.on(sylvite::Sm::Ampere).tensor_cores(sum).tile(16, 128, 128).streamed();
}
