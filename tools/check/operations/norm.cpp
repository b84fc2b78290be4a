#include "tools/check/operations/norm.h"

#include "tools/check/folds.h"

namespace sylvite::oracle {
namespace {

/// The mean, and its error. In FP32 the kernels measure that error and remove it, which leaves the measurement's.
Sum mean_of(const Line &line, const Values &x, sylvite_type type) {
    const auto count = static_cast<double>(line.count);
    const double mean = sum(line, [&](int64_t i) { return x[i]; }).value / count;
    const Sum centred = sum(line, [&](int64_t i) { return x[i] - mean; });
    // 16-bit values far from 0 have few bits, so their running totals are exact, and only the tree above them rounds.
    const double from_offset = type == SYLVITE_F32 ? 0 : 4 * rounding * std::abs(mean);
    return {mean, centred.slack / count + from_offset + underflow};
}

} // namespace

NormExtras Norm::add_extras(Binder &t) const {
    return {t.add_if(has_weight, "weight", Role::input, fp32_weight ? SYLVITE_F32 : type, "c", layout),
            t.add_if(has_bias, "bias", Role::input, fp32_bias ? SYLVITE_F32 : type, "c", {}),
            t.add_if(has_residual, "residual", Role::input, type, "rc", layout),
            t.add_if(has_residual, "residual_out", Role::output, type, "rc", out_layout)};
}

Launch Norm::bind(Binder &t) const {
    const Tensor x = t.add("x", Role::input, type, "rc", layout);
    const Tensor out = t.add("out", Role::output, type, "rc", out_layout);
    const NormExtras extras = add_extras(t);
    return [=, *this](const Options &options) { (is_centred ? layer_norm : rms_norm)(x, eps, out, extras, options); };
}

Outputs Norm::reference(InputValues &in) const {
    const Values &weights = in["weight"], &biases = in["bias"], &residual = in["residual"];
    Values x = in["x"], out(x.size()), slack(x.size());
    for (size_t i = 0; i < residual.size(); i++) x[i] = rounded(type, rounded(SYLVITE_F32, x[i] + residual[i]));
    const auto count = static_cast<double>(columns);
    for (const Line &line : lines()) {
        const Sum mean = is_centred ? mean_of(line, x, type) : Sum();
        const Sum squares = sum(line, [&](int64_t i) { return (x[i] - mean.value) * (x[i] - mean.value); });
        const double variance = squares.value / count + eps, deviation = std::sqrt(variance);
        // Relative. The root halves the error of what is under it: the sum, the squares, the division and eps.
        const double variance_error = (squares.slack / count + mean.slack * mean.slack) / variance + 2 * approximation;
        const double error = variance_error / 2 + 2 * approximation + 3 * rounding;
        for (int64_t n = 0; n < columns; n++) {
            const int64_t i = line.at(n);
            const double weight = has_weight ? weights[n] : 1, weighted = (x[i] - mean.value) / deviation * weight;
            out[i] = weighted + (has_bias ? biases[n] : 0);
            slack[i] = error * std::abs(weighted) + std::abs(weight) * (mean.slack / deviation + underflow) +
                       rounding * std::abs(out[i]) + underflow * (1 + 1 / deviation);
        }
    }
    return {{"out", {out, slack}}, {"residual_out", {x}}};
}

InputValues Norm::draw_inputs(Data data, Random &random) const {
    constexpr double limit = 0x1p50; // The sum of the squares must be finite.
    const auto draw_vector = [&](bool is_fp32) {
        // An infinity or a NaN here would leave no row to check.
        const Data kind = data == Data::mixed || data == Data::negative ? data : Data::ordinary;
        return draw_lines(kind, is_fp32 ? SYLVITE_F32 : type, 1, columns, 0x1p20, random);
    };
    InputValues in = {{"x", draw_matrix(type, limit, data, random)}};
    if (has_residual) in["residual"] = draw_matrix(type, limit, data, random);
    if (has_weight) in["weight"] = draw_vector(fp32_weight);
    if (has_bias) in["bias"] = draw_vector(fp32_bias);
    return in;
}

void Norm::draw_extras(Random &random) {
    has_weight = !random.one_in(4);
    has_bias = takes_bias() && random.coin();
    fp32_weight = has_weight && random.one_in(3);
    fp32_bias = has_bias && random.one_in(3);
}

void Norm::take_all_extras() {
    has_weight = true;
    has_bias = takes_bias();
}

void describe_norm(Catalog &catalog) {
    catalog.add_calls(Combinations<Norm>()
                          .with(&Norm::is_centred, {false, true})
                          .with(&Norm::type, floats)
                          .with(&Norm::has_residual, {false, true}));

    Norm call;
    call.has_weight = true;
    catalog.add_mode("rms-norm", call);
    catalog.add_mode("rms-norm-residual", call).has_residual = true;
    call.is_centred = call.has_bias = true;
    catalog.add_mode("layer-norm", call);
    catalog.add_mode("layer-norm-residual", call).has_residual = true;
}

} // namespace sylvite::oracle
