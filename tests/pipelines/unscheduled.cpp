// For Halide's own autoschedulers.
#include "tests/pipelines/support.h"

class UnscheduledMatmul : public Generator<UnscheduledMatmul> {
public:
    Input<Buffer<bfloat16_t, 2>> a{"a"};
    Input<Buffer<uint8_t, 2>> b{"b"};
    Output<Buffer<bfloat16_t, 2>> out{"out"};

    void generate() {
        const Var n("n"), m("m");
        const RDom k(0, 2048);
        Func product("product");
        product(n, m) += cast<float>(a(k, m)) * sylvite::decode_e4m3(b(k, n));
        out(n, m) = cast<bfloat16_t>(product(n, m));
        a.set_estimates({{0, 2048}, {0, 2048}});
        b.set_estimates({{0, 2048}, {0, 2048}});
        out.set_estimates({{0, 2048}, {0, 2048}});
    }
};

class UnscheduledSoftmax : public Generator<UnscheduledSoftmax> {
public:
    Input<Buffer<bfloat16_t, 2>> x{"x"};
    Output<Buffer<bfloat16_t, 2>> out{"out"};

    void generate() {
        const Var n("n"), m("m");
        const RDom r(0, 1024);
        Func peak("peak"), total("total");
        peak(m) = -1e38F;
        peak(m) = max(peak(m), cast<float>(x(r, m)));
        total(m) += exp(cast<float>(x(r, m)) - peak(m));
        out(n, m) = cast<bfloat16_t>(exp(cast<float>(x(n, m)) - peak(m)) / total(m));
        x.set_estimates({{0, 1024}, {0, 131072}});
        out.set_estimates({{0, 1024}, {0, 131072}});
    }
};

HALIDE_REGISTER_GENERATOR(UnscheduledMatmul, unscheduled_matmul)
HALIDE_REGISTER_GENERATOR(UnscheduledSoftmax, unscheduled_softmax)
