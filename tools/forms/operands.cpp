// Products whose operands are not 16-bit floats.
#include "tools/forms/support.h"

namespace sylvite::forms {

struct Int4 : Generator<Int4> {
    Bf16Input<2> x{"x"};
    Input<Buffer<uint8_t, 2>> q{"q"};
    Bf16Input<2> scale{"scale"};
    Input<int> zero{"zero"};
    Bf16Output<2> out{"out"};

    void generate() {
        const Var n("n"), m("m");
        const RDom k(0, x.dim(0).extent());
        const Expr weight = cast<bfloat16_t>(((q(k / 2, n) >> (k % 2 * 4) & 15) - zero) * scale(k / 128, n));
        out(n, m) = bf16(sum(wide(x(k, m)) * wide(weight)));
    }
};

struct Int8 : Generator<Int8> {
    Input<Buffer<int8_t, 2>> a{"a"}, b{"b"};
    Output<Buffer<int, 2>> out{"out"};

    void generate() {
        const Var n("n"), m("m");
        const RDom k(0, a.dim(0).extent());
        out(n, m) = sum(cast<int>(a(k, m)) * cast<int>(b(k, n)));
    }
};

struct Fp32 : Generator<Fp32> {
    GeneratorParam<bool> n_major{"n_major", false};
    Input<Buffer<float, 2>> a{"a"}, b{"b"};
    Output<Buffer<float, 2>> out{"out"};

    void generate() {
        const Var n("n"), m("m");
        const RDom k(0, a.dim(0).extent());
        out(n, m) = sum(a(k, m) * (n_major ? b(n, k) : b(k, n)));
    }
};

} // namespace sylvite::forms

HALIDE_REGISTER_GENERATOR(sylvite::forms::Int4, int4)
HALIDE_REGISTER_GENERATOR(sylvite::forms::Int8, int8)
HALIDE_REGISTER_GENERATOR(sylvite::forms::Fp32, fp32)
