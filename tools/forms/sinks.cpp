// Plain products that differ in what becomes of the sums.
#include "tools/forms/support.h"

#include <sylvite/fp8.h>

namespace sylvite::forms {
namespace {

Func product_of(const Bf16Input<2> &x, const Bf16Input<2> &weight) {
    const Var n("n"), m("m");
    const RDom k(0, x.dim(0).extent());
    Func product("product");
    product(n, m) += wide(x(k, m)) * wide(weight(k, n));
    return product;
}

Expr silu(const Expr &value) {
    return value / (1 + exp(-value));
}

} // namespace

struct TwoOutputs : Generator<TwoOutputs> {
    Bf16Input<2> x{"x"}, weight{"weight"};
    Bf16Output<2> activated{"activated"}, before{"before"};

    void generate() {
        const Var n("n"), m("m");
        const Func product = product_of(x, weight);
        activated(n, m) = bf16(silu(product(n, m)));
        before(n, m) = bf16(product(n, m));
    }
};

struct SquaresBeside : Generator<SquaresBeside> {
    Bf16Input<2> x{"x"}, weight{"weight"};
    Bf16Output<2> out{"out"};
    Output<Buffer<float, 1>> squares{"squares"};

    void generate() {
        const Var n("n"), m("m");
        const RDom j(0, weight.dim(1).extent());
        const Func product = product_of(x, weight);
        out(n, m) = bf16(product(n, m));
        squares(m) = sum(product(j, m) * product(j, m));
    }
};

struct SquaresAlone : Generator<SquaresAlone> {
    Bf16Input<2> x{"x"}, weight{"weight"};
    Output<Buffer<float, 1>> squares{"squares"};

    void generate() {
        const Var m("m");
        const RDom j(0, weight.dim(1).extent());
        const Func product = product_of(x, weight);
        squares(m) = sum(product(j, m) * product(j, m));
    }
};

struct Rotary : Generator<Rotary> {
    GeneratorParam<bool> by_halves{"by_halves", false};
    Bf16Input<2> x{"x"}, weight{"weight"};
    Input<Buffer<float, 2>> cosines{"cosines"}, sines{"sines"};
    Bf16Output<2> out{"out"};

    void generate() {
        constexpr int head = 128, half = head / 2;
        const Var n("n"), m("m");
        const Func product = product_of(x, weight);
        const Expr angle = by_halves ? n % half : n % head / 2;
        const Expr first = by_halves ? n / head * head + n % half : n / 2 * 2;
        const Expr is_first = by_halves ? n % head < half : n % 2 == 0;
        const Expr real = product(first, m), imaginary = product(first + (by_halves ? half : 1), m);
        const Expr c = cosines(angle, m), s = sines(angle, m);
        out(n, m) = bf16(select(is_first, real * c - imaginary * s, real * s + imaginary * c));
    }
};

struct InterleavedGate : Generator<InterleavedGate> {
    Bf16Input<2> x{"x"}, weight{"weight"};
    Bf16Output<2> out{"out"};

    void generate() {
        const Var n("n"), m("m");
        const Func product = product_of(x, weight);
        out(n, m) = bf16(silu(product(2 * n, m)) * product(2 * n + 1, m));
    }
};

struct Fp8Blocks : Generator<Fp8Blocks> {
    Bf16Input<2> x{"x"}, weight{"weight"};
    Output<Buffer<uint8_t, 2>> codes{"codes"};
    Output<Buffer<float, 2>> scales{"scales"};

    void generate() {
        const Var n("n"), m("m"), block("block");
        const RDom j(0, 128);
        const Func product = product_of(x, weight);
        scales(block, m) = max(maximum(abs(product(block * 128 + j, m))), 1e-30F) / 448;
        codes(n, m) = encode_e4m3(product(n, m) / scales(n / 128, m));
    }
};

} // namespace sylvite::forms

HALIDE_REGISTER_GENERATOR(sylvite::forms::TwoOutputs, two_outputs)
HALIDE_REGISTER_GENERATOR(sylvite::forms::SquaresBeside, squares_beside)
HALIDE_REGISTER_GENERATOR(sylvite::forms::SquaresAlone, squares_alone)
HALIDE_REGISTER_GENERATOR(sylvite::forms::Rotary, rotary)
HALIDE_REGISTER_GENERATOR(sylvite::forms::InterleavedGate, interleaved_gate)
HALIDE_REGISTER_GENERATOR(sylvite::forms::Fp8Blocks, fp8_blocks)
