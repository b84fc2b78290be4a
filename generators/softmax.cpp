#include "generators/formats.h"

#include <sylvite/hand_schedules.h>

namespace sylvite::generators {

using namespace Halide; // NOLINT(google-build-using-namespace)

/// What softmax and cross-entropy both start from.
struct Exponentials {
    Var c{"c"}, i{"i"}, j{"j"};
    Func shifted{"shifted"}, peak{"peak"}, total{"total"};

    template <class Input>
    void define(Input &x, const Expr &type) {
        const RDom r(0, x.dim(0).extent(), "r");
        peak(i, j) = maximum(widen(x(r, i, j), type), "peak");
        shifted(c, i, j) = widen(x(c, i, j), type) - peak(i, j);
        total(i, j) = sum(exp(shifted(r, i, j)), "total");
    }
};

/// There may be only a few classes, and rows that short are mostly ends unless they are staged.
void schedule_classes(Schedule schedule, const Func &out, const std::vector<Expr> &cases, Rows rows) {
    schedule_rows(schedule, {out}, cases, rows);
    for (const Expr &condition : cases) schedule.on(Sm::Hopper).row_kernel({out}).when(condition).staged();
    for (const Sm family : {Sm::Hopper, Sm::Ampere}) schedule.on(family).row_kernel({out}).staged();
}

class Softmax : public Generator<Softmax>, Exponentials {
public:
    Input<Buffer<void, 3>> x{"x"};
    Input<int> type{"type"};
    Input<bool> logarithm{"logarithm"};
    Output<Buffer<void, 3>> out{"out"};

    void generate() {
        define(x, type);
        out(c, i, j) =
            narrow(select(logarithm, shifted(c, i, j) - log(total(i, j)), exp(shifted(c, i, j)) / total(i, j)),
                   out.type(), type);
    }

    void schedule() { schedule_classes(Schedule(get_pipeline()), out, cases(), Rows::AnyStride); }

private:
    std::vector<Expr> cases() {
        std::vector<Expr> all = usual_cases(x.type(), type, !logarithm);
        if (!all.empty()) all.push_back(type == SYLVITE_BF16 && logarithm);
        return all;
    }
};

class CrossEntropy : public Generator<CrossEntropy>, Exponentials {
public:
    Input<Buffer<void, 3>> logits{"logits"};
    Input<Buffer<int64_t, 2>> targets{"targets"};
    Input<int> type{"type"};
    Input<int64_t> ignore_index{"ignore_index"};
    Output<Buffer<float, 2>> out{"out"};

    void generate() {
        define(logits, type);
        const Expr target = targets(i, j), classes = logits.dim(0).extent();
        const Expr loss = log(total(i, j)) - shifted(clamp(cast<int>(target), 0, classes - 1), i, j);
        out(i, j) = select(target == ignore_index, 0.0F, target >= 0 && target < classes, loss,
                           reinterpret<float>(Expr(0x7fc00000)));
    }

    void schedule() {
        schedule_classes(Schedule(get_pipeline()), out, usual_cases(logits.type(), type), Rows::Contiguous);
    }
};

} // namespace sylvite::generators

HALIDE_REGISTER_GENERATOR(sylvite::generators::Softmax, softmax)
HALIDE_REGISTER_GENERATOR(sylvite::generators::CrossEntropy, cross_entropy)
