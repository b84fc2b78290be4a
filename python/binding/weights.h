// What the operators of linear layers share, whatever their weights' format.
#pragma once
#include "python/binding/call.h"

#include <sylvite/four_bit.h>
#include <sylvite/gated_linear.h>

namespace sylvite::binding {

constexpr int64_t scale_block = 128;

inline int64_t blocks_in(int64_t size, int64_t block = scale_block) {
    return (size + block - 1) / block;
}

/// A matrix [N, K], with whichever of the rest its format has.
struct Weight {
    View values, scales, zeros, bias;
    int64_t group_size = 0; // Only with 4 bits.

    [[nodiscard]] Weight half(int which) const {
        return {values.half(which), scales.half(which), zeros.half(which), bias.half(which), group_size};
    }

    [[nodiscard]] sylvite_4bit_weight four_bit() const {
        return {sizeof(sylvite_4bit_weight), values, scales, zeros, group_size};
    }
};

/// The next result: the scales of the matrix `values`, laid out as they are read fastest.
Tensor result_scales(Call &call, const Tensor &values, int64_t granularity);

/// With 16 bits or 4.
void launch_linear(Call &call, const View &x, const Weight &weight, int64_t activation, const View &residual,
                   const View &out);

/// With `out_scales`, the result is FP8.
void launch_gated(Call &call, const View &x, const View &x_scales, const Weight &gate, const Weight &up,
                  int64_t activation, bool fast_accum, const View &out, const View &out_scales = {});

/// Of int4 or MXFP4. A partial group is never guessed at: 192 columns in two groups may be 128 and 64, or 96 twice.
int64_t whole_group_size(const Tensor &x, const char *name, const Tensor &scales);

} // namespace sylvite::binding
