#include "abi/text.h"
#include "tools/check/folds.h"

namespace sylvite::oracle {
namespace {

constexpr std::array reduction_names = {"sum", "mean", "max", "min", "amax"};

struct Reduce : RowCall {
    sylvite_reduction reduction = SYLVITE_SUM;

    [[nodiscard]] std::string name() const override {
        return concat("reduce, ", reduction_names.at(reduction - SYLVITE_SUM), ", dim ", dim());
    }
    [[nodiscard]] bool needs_elements() const override { return reduction == SYLVITE_MAX || reduction == SYLVITE_MIN; }

    [[nodiscard]] Launch bind(Binder &t) const override {
        const char *kept = std::array{"r", "c", "1"}.at(static_cast<size_t>(along));
        const Tensor x = t.add("x", Role::input, type, "rc", layout);
        const Tensor out = t.add("out", Role::output, other, kept, out_layout);
        return [=, *this](const Options &options) { reduce(x, reduction, dim(), out, options); };
    }

    [[nodiscard]] Outputs reference(InputValues &in) const override {
        const Values &x = in["x"];
        const double sign = reduction == SYLVITE_MIN ? -1 : 1;
        const auto term = [&](int64_t i) { return reduction == SYLVITE_AMAX ? std::abs(x[i]) : sign * x[i]; };
        Expected out;
        for (const Line &line : lines()) {
            if (reduction <= SYLVITE_MEAN) {
                const double divisor = reduction == SYLVITE_MEAN ? static_cast<double>(line.count) : 1;
                const Sum total = sum(line, term);
                out.values.push_back(total.value / divisor);
                out.slack.push_back(total.slack / divisor + (reduction == SYLVITE_MEAN ? underflow : 0));
            } else {
                out.values.push_back(line.count == 0 ? 0 : sign * maximum(line, term));
            }
        }
        return {{"out", out}};
    }

    /// FP32 must hold the sum.
    [[nodiscard]] InputValues draw_inputs(Data data, Random &random) const override {
        return {{"x", draw_matrix(type, reduction <= SYLVITE_MEAN ? 0x1p100 : INFINITY, data, random)}};
    }

    Sample shrink_to_sample(const LargeInputs &inputs) override {
        if (along != Along::everything) return RowCall::shrink_to_sample(inputs);
        const double slack = 1e-3 * std::sqrt(rows * columns * sylvite_type_bytes(type));
        Sample sample = shrink_keeping_total(inputs, reduction == SYLVITE_SUM);
        for (double &each : sample.out.slack) each += slack;
        return sample;
    }
};

} // namespace

void describe_reduce(Catalog &catalog) {
    catalog.add_calls(Combinations<Reduce>()
                          .with(&Reduce::type, floats_and_fp8)
                          .with(&Reduce::other, floats)
                          .with(&Reduce::reduction, {SYLVITE_SUM, SYLVITE_MEAN, SYLVITE_MAX, SYLVITE_MIN, SYLVITE_AMAX})
                          .with(&Reduce::along, {Along::rows, Along::columns, Along::everything}));

    Reduce call;
    for (const std::string name : reduction_names) {
        catalog.add_mode(name, call);
        if (call.reduction == SYLVITE_SUM || call.reduction == SYLVITE_AMAX) {
            catalog.add_mode(name + "-columns", call).along = Along::columns;
            catalog.add_mode(name + "-all", call).along = Along::everything;
        }
        call.reduction++;
    }
}

} // namespace sylvite::oracle
