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

/// Each batch sums a window of k, whose ends need no load. The windows stop where `a` does.
class WindowedProduct : public Generator<WindowedProduct> {
public:
    Input<Buffer<bfloat16_t, 2>> a{"a"}, b{"b"};
    Output<Buffer<float, 3>> out{"out"};

    void generate() {
        const Var n("n"), m("m"), i("i");
        RDom k(0, b.dim(0).extent());
        k.where(k >= 37 * i && k <= 37 * i + 100 && k < a.dim(0).extent());
        out(n, m, i) += cast<float>(a(k, m)) * cast<float>(b(k, n));
    }

    void schedule() {
        sylvite::Schedule s(get_pipeline());
        s.on(Sm::Hopper).tensor_cores(out).tile(128, 128, 64).cluster(2, 1).narrow_to(64);
        s.on(Sm::Hopper).tensor_cores(out).tile(16, 64, 64).swap_operands();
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
        s.on(Sm::Hopper).tensor_cores(out).tile(80, 128, 64).swap_operands().narrow_to(64).split_k(2);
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

/// Each output takes the column `shift` further on, round its run of `period`. Each row is summed too.
class RolledProduct : public Generator<RolledProduct> {
public:
    GeneratorParam<int> period{"period", 2}, shift{"shift", 1};
    Input<Buffer<bfloat16_t, 2>> x{"x"}, weight{"weight"};
    Input<Buffer<float, 2>> gain{"gain"};
    Output<Buffer<float, 2>> out{"out"};
    Output<Buffer<float, 1>> totals{"totals"};

    void generate() {
        const Var n("n"), m("m");
        const RDom k(0, x.dim(0).extent()), j(0, weight.dim(1).extent());
        const int run = period, by = shift;
        product(n, m) += cast<float>(x(k, m)) * cast<float>(weight(k, n));
        out(n, m) = product(n / run * run + (n + by) % run, m) * gain(n, m) + product(n, m);
        totals(m) = sum(product(j, m));
    }

    void schedule() {
        sylvite::Schedule s(get_pipeline());
        const auto hopper = [&] { return s.on(Sm::Hopper).tensor_cores(product); };
        hopper().tile(80, 128, 64).swap_operands().narrow_to(64).split_k(4);
        hopper().tile(48, 128, 64).swap_operands().narrow_to(48).ping_pong();
        hopper().tile(16, 128, 64).swap_operands().split_k(4);
        if (period == 2) hopper().tile(128, 64, 64).narrow_to(48);
        s.on(Sm::Ampere).tensor_cores(product).tile(32, 128, 32);
    }

private:
    Func product{"product"};
};

HALIDE_REGISTER_GENERATOR(ProductOfLines, product_of_lines)
HALIDE_REGISTER_GENERATOR(ShiftedProduct, shifted_product)
HALIDE_REGISTER_GENERATOR(WindowedProduct, windowed_product)
HALIDE_REGISTER_GENERATOR(GatedProduct, gated_product)
HALIDE_REGISTER_GENERATOR(RolledProduct, rolled_product)
