#include "tests/pipelines/support.h"

/// sum() through wrappers, over part of k, with coordinates, a scalar and a gather in the epilogue.
class ShiftedProduct : public Generator<ShiftedProduct> {
public:
    Input<Buffer<float16_t, 3>> a{"a"};
    Input<Buffer<float16_t, 2>> b{"b"};
    Input<Buffer<float, 1>> table{"table"};
    Input<int> step{"step"};
    Output<Buffer<int32_t, 3>> out{"out"};

    void generate() {
        const Var n("n"), m("m"), i("i");
        const RDom k(8, a.dim(0).extent() - 8);
        Func wide;
        wide(n, m) = cast<float>(b(m, n + 1));
        const Expr product = sum(wide(n, k) * cast<float>(a(k, m, i)) * -2.0F);
        out(n, m, i) = cast<int>(select((n + m) % 3 == 0, abs(product), product + table((n * m + i) % 5))) + step * n;
    }

    void schedule() {
        sylvite::Schedule s(get_pipeline());
        s.on(Sm::Hopper).tensor_cores(out).tile(128, 64, 64).cluster(2, 2);
        s.on(Sm::Hopper).tensor_cores(out).tile(64, 64, 64).stages(3).cluster(1, 2).split_k(4);
        s.on(Sm::Ampere).tensor_cores(out).tile(64, 64, 32);
    }
};

/// Two sums that share an operand.
class GatedProduct : public Generator<GatedProduct> {
public:
    Input<Buffer<bfloat16_t, 2>> x{"x"}, gate{"gate"}, up{"up"};
    Output<Buffer<float, 2>> out{"out"};

    void generate() {
        const Var n("n"), m("m");
        const RDom k(0, x.dim(0).extent());
        out(n, m) = max(sum(cast<float>(x(k, m)) * cast<float>(gate(k, n))), 0) *
                    sum(cast<float>(up(k, n)) * cast<float>(x(k, m)));
    }

    void schedule() {
        sylvite::Schedule s(get_pipeline());
        s.on(Sm::Hopper).tensor_cores(out).tile(128, 128, 64).cluster(2, 1).ping_pong();
        s.on(Sm::Hopper).tensor_cores(out).tile(16, 128, 64).stages(4).swap_operands().split_k(4);
        s.on(Sm::Ampere).tensor_cores(out).tile(64, 64, 32);
    }
};

/// A batch of two sums, whose reduced axes have the rows between them in every operand.
class ProductOfLines : public Generator<ProductOfLines> {
public:
    Input<Buffer<bfloat16_t, 4>> x{"x"}, first{"first"}, second{"second"};
    Output<Buffer<float, 3>> out{"out"};

    void generate() {
        const Var n("n"), m("m"), i("i");
        const RDom r(0, x.dim(0).extent(), 0, x.dim(2).extent());
        const Expr left = cast<float>(x(r.x, m, r.y, i));
        out(n, m, i) =
            max(sum(left * cast<float>(first(r.x, n, r.y, i))), 0) - sum(left * cast<float>(second(r.x, n, r.y, i)));
    }

    void schedule() {
        sylvite::Schedule s(get_pipeline());
        s.on(Sm::Hopper).tensor_cores(out).tile(128, 128, 64).cluster(2, 1).repack();
        s.on(Sm::Hopper).tensor_cores(out).tile(16, 128, 64).stages(4).swap_operands().split_k(4).repack();
        s.on(Sm::Ampere).tensor_cores(out).tile(64, 64, 32);
    }
};

HALIDE_REGISTER_GENERATOR(ProductOfLines, product_of_lines)
HALIDE_REGISTER_GENERATOR(ShiftedProduct, shifted_product)
HALIDE_REGISTER_GENERATOR(GatedProduct, gated_product)
