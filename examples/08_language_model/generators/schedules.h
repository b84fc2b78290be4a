#pragma once
#include "formulas.h"

inline void schedule_product(sylvite::Schedule s, const Func &sum, Format format) {
    const auto hopper = [&] { return s.on(sylvite::Sm::Hopper).tensor_cores(sum).if_legal(); };
    const auto ampere = [&] { return s.on(sylvite::Sm::Ampere).tensor_cores(sum).if_legal(); };
    const auto swapped = [&](int m, int n, int stages) { return hopper().tile(m, n, 64).stages(stages).swap_operands().split_k(8); };
    if (format == Format::int4) {
        hopper().tile(128, 128, 64).swap_operands().narrow_to(96, 32);
        hopper().tile(8, 128, 256).streamed().split_k(8);
    } else if (format == Format::bf16) {
        hopper().tile(128, 256, 64).cluster(2, 1).swap_operands().narrow_to(96, 32);
        hopper().tile(128, 128, 64).cluster(2, 1).swap_operands().narrow_to(96, 32).ping_pong();
        swapped(32, 64, 8);
        swapped(32, 128, 5);
        swapped(8, 64, 12);
        swapped(8, 128, 6);
        swapped(8, 128, 12);
        hopper().tile(8, 64, 256).streamed(4).split_k(8);
    } else if (format == Format::fp8_blocks) {
        swapped(128, 128, 6);
        swapped(8, 128, 7);
        hopper().tile(8, 128, 256).streamed().split_k(8);
    } else {
        swapped(128, 128, 6);
        swapped(32, 128, 8);
        swapped(8, 64, 16);
        swapped(8, 64, 10);
        swapped(8, 128, 10);
        hopper().tile(8, 64, 256).streamed(2).split_k(8);
        hopper().tile(8, 64, 512).streamed(4).split_k(8);
        hopper().tile(8, 64, 1024).streamed(4).split_k(8);
        hopper().tile(8, 128, 256).streamed().split_k(8);
        hopper().tile(8, 128, 512).streamed(2).split_k(8);
    }
    ampere().tile(64, 128, 64).stages(3).warps(2, 4);
    ampere().tile(16, 128, 64).stages(4).warps(1, 4).split_k(16);
}

inline void schedule_grouped_product(sylvite::Schedule s, const Func &sum, Format format) {
    const auto hopper = [&] { return s.on(sylvite::Sm::Hopper).tensor_cores(sum).if_legal(); };
    const auto ampere = [&] { return s.on(sylvite::Sm::Ampere).tensor_cores(sum).if_legal(); };
    const auto fitted = [&](int m, int n) { return hopper().tile(m, n, 64).swap_operands().narrow_to(16, 16); };
    if (format == Format::int4) {
        hopper().tile(128, 256, 64);
        hopper().tile(64, 256, 128).streamed().warps(1, 16);
    } else {
        fitted(format == Format::fp8_blocks ? 96 : 160, 256);
        fitted(64, 128);
        fitted(32, 64).stages(16);
    }
    hopper().tile(8, 32, 512).streamed(4).warps(1, 2);
    hopper().tile(8, 64, 256).streamed(2);
    if (format == Format::fp8) {
        hopper().tile(8, 32, 1024).streamed(4).warps(1, 2);
        hopper().tile(8, 64, 1024).streamed(4);
        hopper().tile(8, 64, 512).streamed(2);
        hopper().tile(8, 128, 256).streamed();
        hopper().tile(8, 128, 512).streamed(2);
    }
    hopper().tile(16, 128, 128).streamed();
    ampere().tile(128, 64, 64).stages(3).warps(4, 2);
    ampere().tile(16, 128, 128).streamed();
}
