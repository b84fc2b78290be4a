#include <sylvite/hand_schedules.h>

namespace sylvite::generators {

using namespace Halide; // NOLINT(google-build-using-namespace)

class LinearCrossEntropy : public Generator<LinearCrossEntropy> {
public:
    Input<Buffer<void, 2>> x{"x"}, weight{"weight"};
    Input<Buffer<int64_t, 1>> targets{"targets"};
    Input<int64_t> ignore_index{"ignore_index"};
    Output<Buffer<float, 1>> out{"out"}, lse{"lse"};

    void generate() {
        const Expr target = targets(m), classes = weight.dim(1).extent();
        const RDom k(0, x.dim(0).extent(), "k"), c(0, classes, "c");
        logit(n, m) += cast<float>(x(k, m)) * cast<float>(weight(k, n));
        peak(m) = maximum(logit(c, m), "peak");
        total(m) = sum(exp(logit(c, m) - peak(m)), "total");
        const Expr loss = log(total(m)) - (logit(clamp(cast<int>(target), 0, classes - 1), m) - peak(m));
        out(m) = select(target == ignore_index, 0.0F, target >= 0 && target < classes, loss,
                        reinterpret<float>(Expr(0x7fc00000)));
        lse(m) = peak(m) + log(total(m));
    }

    void schedule() { schedule_folded_matmul(Schedule(get_pipeline()), logit); }

private:
    Var n{"n"}, m{"m"};
    Func logit{"logit"}, peak{"peak"}, total{"total"};
};

/// The gradient of those losses with respect to the logits.
class LogitGradients : public Generator<LogitGradients> {
public:
    Input<Buffer<void, 2>> x{"x"}, weight{"weight"};
    Input<Buffer<int64_t, 1>> targets{"targets"};
    Input<Buffer<float, 1>> lse{"lse"}, upstream{"upstream"};
    Output<Buffer<void, 2>> out{"out"};

    void generate() {
        const RDom k(0, x.dim(0).extent(), "k");
        logit(n, m) += cast<float>(x(k, m)) * cast<float>(weight(k, n));
        // A huge logit may be rounded otherwise than it was for `lse`, and must not pass it.
        const Expr probability = exp(min(logit(n, m) - lse(m), 0.0F));
        const Expr is_target = n == cast<int>(clamp(targets(m), -1, INT32_MAX));
        const Expr gradient = select(is_target, probability - 1.0F, probability) * upstream(m);
        out(n, m) = cast(out.type(), select(upstream(m) == 0.0F, 0.0F, gradient));
    }

    void schedule() { schedule_matmul(Schedule(get_pipeline()), logit, Variants::Few); }

private:
    Var n{"n"}, m{"m"};
    Func logit{"logit"};
};

} // namespace sylvite::generators

HALIDE_REGISTER_GENERATOR(sylvite::generators::LinearCrossEntropy, linear_cross_entropy)
HALIDE_REGISTER_GENERATOR(sylvite::generators::LogitGradients, logit_gradients)
