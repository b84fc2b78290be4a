#include "generators/formats.h"

#include <sylvite/hand_schedules.h>

#include <cfloat>

namespace sylvite::generators {

using namespace Halide; // NOLINT(google-build-using-namespace)

/// Scales of 8 bits make it MXFP4, and others int4. Every step rounds exactly, so all targets give the same codes.
class Quantize4Bit : public Generator<Quantize4Bit> {
public:
    GeneratorParam<bool> has_zeros{"has_zeros", false};

    Input<Buffer<void, 2>> x{"x"};
    Input<int> x_type{"x_type"}, scales_type{"scales_type"}, group_size{"group_size"};
    Output<Buffer<uint8_t, 2>> codes{"codes"};
    Output<Buffer<void, 2>> scales{"scales"};

    void configure() {
        if (has_zeros) zeros = add_output<Buffer<uint8_t, 2>>("zeros");
    }

    void generate() {
        const Expr last = x.dim(0).extent() - 1, size = max(group_size, 1);
        const RDom r(0, size, "r");
        value(k, n) = widen(x(min(k, last), n), x_type);
        highest(g, n) = max(maximum(value(g * size + r, n)), 0.0F);
        lowest(g, n) = min(minimum(value(g * size + r, n)), 0.0F);
        amax(g, n) = maximum(abs(value(g * size + r, n)));
        const Expr group = min(k / 2 * 2, last) / size; // A byte's two codes share it.
        if (scales.type() == UInt(8)) {
            define_mxfp4(group);
        } else {
            define_int4(group);
        }
        codes(k, n) = code(2 * k, n) | select(2 * k < last, code(2 * k + 1, n) << 4, 0);
    }

    void schedule() {
        Schedule schedule(get_pipeline());
        std::vector<Func> by_group = {scales};
        if (has_zeros) by_group.emplace_back(*zeros);
        schedule.on(Sm::Ampere).row_kernel(by_group).vectors(1).split(1);
        schedule.on(Sm::Ampere).row_kernel({codes}).vectors(1).per_block();
    }

private:
    /// The scale puts the largest magnitude between 4 and 8.
    void define_mxfp4(const Expr &group) {
        const Expr exponent = reinterpret<int32_t>(amax(g, n)) >> 23 & 255;
        scales(g, n) = cast<uint8_t>(select(exponent == 255, 255, max(exponent - 2, 0)));
        const Expr scale = scales(group, n);
        code(k, n) = select(scale == 255, 0, encode_e2m1(strict_float(value(k, n) * decode_e8m0(254 - scale))));
    }

    /// The 15 steps between the codes span the group, and 0.
    void define_int4(const Expr &group) {
        const Expr radius = has_zeros ? highest(g, n) * 0.5F - lowest(g, n) * 0.5F : amax(g, n);
        const Expr least = select(scales_type == SYLVITE_F16, 0x1p-24F, FLT_MIN);
        scales(g, n) = narrow(max(strict_float(radius / 7.5F), least), UInt(16), scales_type);
        if (has_zeros) (*zeros)(g, n) = cast<uint8_t>(min(-steps(lowest(g, n), scales(g, n)), 15));
        const Expr zero = has_zeros ? cast<int>((*zeros)(group, n)) : 8;
        code(k, n) = cast<uint8_t>(clamp(steps(value(k, n), scales(group, n)) + zero, 0, 15));
    }

    /// The nearest number of steps, or 0 if the scale is not finite.
    Expr steps(const Expr &distance, const Expr &stored_scale) {
        const Expr scale = widen(stored_scale, scales_type);
        const Expr is_finite = (reinterpret<int32_t>(scale) >> 23 & 255) != 255;
        return cast<int>(round(select(is_finite, strict_float(distance / scale), 0.0F)));
    }

    Var k{"k"}, g{"g"}, n{"n"};
    Func value{"value"}, highest{"highest"}, lowest{"lowest"}, amax{"amax"}, code{"code"};
    Output<Buffer<uint8_t, 2>> *zeros = nullptr;
};

} // namespace sylvite::generators

HALIDE_REGISTER_GENERATOR(sylvite::generators::Quantize4Bit, quantize_4bit)
