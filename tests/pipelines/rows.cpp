#include "tests/pipelines/support.h"

/// Maps each row onto 0 to 1, and gives its range too.
class MinMaxScale : public Generator<MinMaxScale> {
public:
    Input<Buffer<bfloat16_t, 2>> x{"x"};
    Output<Buffer<bfloat16_t, 2>> out{"out"};
    Output<Buffer<float, 1>> range{"range"};

    void generate() {
        const Var n("n"), m("m");
        const RDom r(0, x.dim(0).extent());
        Func low("low");
        low(m) = minimum(cast<float>(x(r, m)));
        range(m) = maximum(cast<float>(x(r, m))) - low(m);
        out(n, m) = cast<bfloat16_t>((cast<float>(x(n, m)) - low(m)) / range(m));
    }

    void schedule() { schedule_rows(sylvite::Schedule(get_pipeline()), {out, range}); }
};

HALIDE_REGISTER_GENERATOR(MinMaxScale, min_max_scale)
