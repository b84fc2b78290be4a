// Decodes 4-bit weights.
#pragma once
#include <sylvite/fp8.h>

namespace sylvite::generators {

/// How a call's 4-bit weights are grouped. Each group has 32 << `shift` elements.
struct Grouping {
    Halide::Expr shift, has_zeros;

    /// A weight's element as a float. Scales of 8 bits make it MXFP4, and others int4.
    template <class Codes, class Scales, class Zeros, class... Row>
    Halide::Expr decode(Codes &codes, Scales &scales, Zeros &zeros, const Halide::Expr &k, const Row &...row) const {
        using namespace Halide; // NOLINT(google-build-using-namespace)
        const Expr nibble = (codes(k / 2, row...) >> cast<uint8_t>(k % 2 * 4)) & 15;
        if (scales.type() == UInt(8))
            return cast<float>(cast<bfloat16_t>(decode_e2m1(nibble) * decode_e8m0(scales(k / 32, row...))));
        // Halide finds no bounds for a shift by a variable.
        const Expr group = clamp((k / 32) >> shift, 0, scales.dim(0).extent() - 1);
        const Expr zero = cast<float>(select(has_zeros, zeros(group, row...) & 15, 8));
        return cast<float>(cast(scales.type(), (cast<float>(nibble) - zero) * cast<float>(scales(group, row...))));
    }
};

} // namespace sylvite::generators
