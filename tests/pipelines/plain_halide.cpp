// Generators with no Sylvite code in them, for the TensorCores autoscheduler.
#include <Halide.h>
#ifdef PASTED_SCHEDULE
#include "auto_float_product.schedule.h"
#include "auto_smoothed.schedule.h"
#endif

using namespace Halide; // NOLINT(google-build-using-namespace)

/// A row kernel, two products and another row kernel, with an intermediate between each.
class PlainClassifier : public Generator<PlainClassifier> {
public:
    Input<Buffer<bfloat16_t, 2>> x{"x"}, first{"first"}, second{"second"};
    Input<Buffer<float, 1>> bias{"bias"};
    Output<Buffer<float, 2>> out{"out"};

    void generate() {
        const Var n("n"), m("m");
        const RDom d(0, x.dim(0).extent()), h(0, first.dim(1).extent()), c(0, second.dim(1).extent());
        Func lowered("lowered"), hidden("hidden"), logits("logits"), peak("peak");
        lowered(n, m) = cast<bfloat16_t>(cast<float>(x(n, m)) - maximum(cast<float>(x(d, m))));
        hidden(n, m) =
            cast<bfloat16_t>(clamp(sum(cast<float>(lowered(d, m)) * cast<float>(first(d, n))) + bias(n), 0, 6));
        logits(n, m) += cast<float>(hidden(h, m)) * cast<float>(second(h, n));
        peak(m) = maximum(logits(c, m));
        out(n, m) = logits(n, m) - peak(m);

        for (auto *matrix : {&x, &first, &second}) matrix->set_estimates({{0, 1024}, {0, 1024}});
        bias.set_estimates({{0, 1024}});
        out.set_estimates({{0, 1024}, {0, 1024}});
    }
};

/// A product, and then a stencil, which fits neither form.
class PlainSmoothed : public Generator<PlainSmoothed> {
public:
    Input<Buffer<float16_t, 2>> a{"a"}, b{"b"};
    Output<Buffer<float, 2>> out{"out"};

    void generate() {
        const Var n("n"), m("m");
        const RDom k(0, a.dim(0).extent());
        Func product("product"), across("across");
        product(n, m) += cast<float>(a(k, m)) * cast<float>(b(k, n));
        across(n, m) = product(n, m) + product(n + 1, m) + product(n + 2, m);
        out(n, m) = across(n, m) + across(n, m + 1) + across(n, m + 2);

        for (auto *matrix : {&a, &b}) matrix->set_estimates({{0, 512}, {0, 514}});
        out.set_estimates({{0, 512}, {0, 512}});
    }

#ifdef PASTED_SCHEDULE
    void schedule() { apply_schedule_auto_smoothed(get_pipeline(), get_target()); }
#endif
};

/// An FP32 product, which fits neither form. Its Vars have names that a back end might pick for its own loops.
class PlainFloatProduct : public Generator<PlainFloatProduct> {
public:
    GeneratorParam<bool> estimated{"estimated", true};
    Input<Buffer<float, 2>> a{"a"}, b{"b"};
    Output<Buffer<float, 2>> out{"out"};

    void generate() {
        const Var lane("lane"), block("block");
        const RDom k(0, a.dim(0).extent());
        Func product("product");
        product(lane, block) += a(k, block) * b(k, lane);
        out(lane, block) = max(product(lane, block), 0);

        if (!estimated) return;
        for (auto *matrix : {&a, &b}) matrix->set_estimates({{0, 1024}, {0, 1024}});
        out.set_estimates({{0, 1024}, {0, 1024}});
    }

#ifdef PASTED_SCHEDULE
    void schedule() { apply_schedule_auto_float_product(get_pipeline(), get_target()); }
#endif
};

/// A total over two dimensions, which Li2018 splits among Funcs of its own, and a pointwise kernel after it.
class PlainCentred : public Generator<PlainCentred> {
public:
    Input<Buffer<float, 2>> x{"x"};
    Output<Buffer<float, 2>> out{"out"};

    void generate() {
        const Var n("n"), m("m");
        const RDom all(x);
        out(n, m) = x(n, m) - sum(x(all.x, all.y));

        x.set_estimates({{0, 1024}, {0, 1024}});
        out.set_estimates({{0, 1024}, {0, 1024}});
    }
};

/// The algorithm of the shipped `linear`, with a bias and SiLU.
class PlainLinear : public Generator<PlainLinear> {
public:
    Input<Buffer<bfloat16_t, 2>> x{"x"}, weight{"weight"};
    Input<Buffer<bfloat16_t, 1>> bias{"bias"};
    Output<Buffer<bfloat16_t, 2>> out{"out"};

    void generate() {
        const Var n("n"), m("m");
        const RDom k(0, x.dim(0).extent());
        const Expr value = sum(cast<float>(x(k, m)) * cast<float>(weight(k, n))) + cast<float>(bias(n));
        out(n, m) = cast<bfloat16_t>(value / (1 + exp(-value)));

        for (auto *matrix : {&x, &weight}) matrix->set_estimates({{0, 4096}, {0, 4096}});
        bias.set_estimates({{0, 4096}});
        out.set_estimates({{0, 4096}, {0, 4096}});
    }
};

HALIDE_REGISTER_GENERATOR(PlainClassifier, plain_classifier)
HALIDE_REGISTER_GENERATOR(PlainSmoothed, plain_smoothed)
HALIDE_REGISTER_GENERATOR(PlainFloatProduct, plain_float_product)
HALIDE_REGISTER_GENERATOR(PlainCentred, plain_centred)
HALIDE_REGISTER_GENERATOR(PlainLinear, plain_linear)
