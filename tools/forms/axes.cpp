// Products that differ in their axes.
#include "tools/forms/support.h"

namespace sylvite::forms {

struct Plain : Generator<Plain> {
    Bf16Input<2> a{"a"}, b{"b"};
    Bf16Output<2> out{"out"};

    void generate() {
        const Var n("n"), m("m");
        const RDom k(0, a.dim(0).extent());
        out(n, m) = bf16(sum(wide(a(k, m)) * wide(b(k, n))));
    }
};

struct Batch : Generator<Batch> {
    Bf16Input<3> a{"a"}, b{"b"};
    Bf16Output<3> out{"out"};

    void generate() {
        const Var n("n"), m("m"), i("i");
        const RDom k(0, a.dim(0).extent());
        out(n, m, i) = bf16(sum(wide(a(k, m, i)) * wide(b(k, n, i))));
    }
};

struct ReducedAxes : Generator<ReducedAxes> {
    GeneratorParam<bool> apart{"apart", false}; // The rows lie between the two axes, as attention's heads leave them.
    Bf16Input<3> a{"a"}, b{"b"};
    Bf16Output<2> out{"out"};

    void generate() {
        const Var n("n"), m("m");
        const RDom r(0, b.dim(0).extent(), 0, b.dim(1).extent());
        const Expr left = apart ? a(r.x, m, r.y) : a(r.x, r.y, m);
        out(n, m) = bf16(sum(wide(left) * wide(b(r.x, r.y, n))));
    }
};

struct FreeAxes : Generator<FreeAxes> {
    Bf16Input<3> x{"x"};
    Bf16Input<2> weight{"weight"};
    Bf16Output<3> out{"out"};

    void generate() {
        const Var n("n"), s("s"), b("b");
        const RDom k(0, x.dim(0).extent());
        out(n, s, b) = bf16(sum(wide(x(k, s, b)) * wide(weight(k, n))));
    }
};

struct SplitHeads : Generator<SplitHeads> {
    Bf16Input<3> x{"x"}, weight{"weight"};
    Bf16Output<4> out{"out"};

    void generate() {
        const Var d("d"), s("s"), h("h"), b("b");
        const RDom k(0, x.dim(0).extent());
        out(d, s, h, b) = bf16(sum(wide(x(k, s, b)) * wide(weight(k, d, h))));
    }
};

} // namespace sylvite::forms

HALIDE_REGISTER_GENERATOR(sylvite::forms::Plain, plain)
HALIDE_REGISTER_GENERATOR(sylvite::forms::Batch, batch)
HALIDE_REGISTER_GENERATOR(sylvite::forms::ReducedAxes, reduced_axes)
HALIDE_REGISTER_GENERATOR(sylvite::forms::FreeAxes, free_axes)
HALIDE_REGISTER_GENERATOR(sylvite::forms::SplitHeads, split_heads)
