#include <sylvite/schedule.h>

namespace {

using namespace Halide; // NOLINT(google-build-using-namespace)

/// A bias and a soft cap, with padding classes masked. Each head has a weight of its own.
class CappedLoss : public Generator<CappedLoss> {
public:
    Input<Buffer<bfloat16_t, 3>> x{"x"}, weight{"weight"};
    Input<Buffer<float, 1>> bias{"bias"};
    Input<Buffer<int32_t, 2>> targets{"targets"};
    Input<float> cap{"cap"};
    Input<int> count{"count"};
    Output<Buffer<float, 2>> out{"out"};

    void generate() {
        const Expr classes = weight.dim(1).extent();
        const RDom k(0, x.dim(0).extent()), c(0, classes);
        product(n, m, head) += cast<float>(x(k, m, head)) * cast<float>(weight(k, n, head));
        logit(n, m, head) = select(n < count, cap * tanh((product(n, m, head) + bias(n)) / cap), Float(32).min());
        peak(m, head) = maximum(logit(c, m, head));
        out(m, head) = peak(m, head) + log(sum(exp(logit(c, m, head) - peak(m, head)))) -
                       logit(clamp(targets(m, head), 0, classes - 1), m, head);
    }

    /// One of each kind of epilogue.
    void schedule() {
        sylvite::Schedule schedule(get_pipeline());
        schedule.on(sylvite::Sm::Hopper).tensor_cores(product).tile(128, 128, 64).narrow_to(48).ping_pong();
        schedule.on(sylvite::Sm::Hopper).tensor_cores(product).tile(64, 128, 64).swap_operands().narrow_to(48, 8);
        schedule.on(sylvite::Sm::Hopper).tensor_cores(product).tile(32, 64, 64).swap_operands().split_k(8);
        schedule.on(sylvite::Sm::Ampere).tensor_cores(product).tile(64, 64, 32);
    }

private:
    Var n{"n"}, m{"m"}, head{"head"};
    Func product{"product"}, logit{"logit"}, peak{"peak"};
};

/// A temperature, label smoothing and a z-loss, with the target chosen by a select. It gives each row's entropy too.
class SmoothedLoss : public Generator<SmoothedLoss> {
public:
    Input<Buffer<bfloat16_t, 2>> x{"x"}, weight{"weight"};
    Input<Buffer<int64_t, 1>> targets{"targets"};
    Input<float> temperature{"temperature"}, smoothing{"smoothing"}, z_weight{"z_weight"};
    Output<Buffer<float, 1>> out{"out"}, entropy{"entropy"};

    void generate() {
        const Var n("n"), m("m");
        const Expr classes = weight.dim(1).extent();
        const RDom k(0, x.dim(0).extent()), c(0, classes);
        Func product("product"), peak("peak"), total("total"), lse("lse"), log_p("log_p");
        product(n, m) += cast<float>(x(k, m)) * cast<float>(weight(k, n));
        peak(m) = maximum(product(c, m));
        total(m) += exp((product(c, m) - peak(m)) / temperature);
        lse(m) = peak(m) / temperature + log(total(m));
        log_p(n, m) = product(n, m) / temperature - lse(m);
        const Expr of_target = sum(select(c == targets(m), product(c, m), 0.0F)) / temperature - lse(m);
        out(m) = (smoothing - 1) * of_target - smoothing * sum(log_p(c, m)) / classes + z_weight * lse(m) * lse(m);
        entropy(m) = -sum(exp(log_p(c, m)) * log_p(c, m));

        x.set_estimates({{0, 2048}, {0, 4096}});
        weight.set_estimates({{0, 2048}, {0, 32000}});
        targets.set_estimates({{0, 4096}});
        out.set_estimates({{0, 4096}});
        entropy.set_estimates({{0, 4096}});
    }
};

} // namespace

HALIDE_REGISTER_GENERATOR(CappedLoss, capped_loss)
HALIDE_REGISTER_GENERATOR(SmoothedLoss, smoothed_loss)
