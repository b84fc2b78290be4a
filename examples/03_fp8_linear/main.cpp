// One linear layer in BF16, and then in FP8 with each kind of scale. Errors are against the unquantized layer.
#include "support.h"

#include <sylvite/sylvite.hpp>

namespace {

/// A matrix in FP8, with its scales.
struct Quantized {
    example::Array values, scale_memory;
    sylvite::Tensor scales;

    Quantized(const example::Machine &machine, const sylvite::Tensor &matrix, sylvite_granularity granularity)
        : values(machine, SYLVITE_E4M3, {matrix.shape[0], matrix.shape[1]}),
          scale_memory(machine, SYLVITE_F32, {matrix.shape[0], (matrix.shape[1] + 127) / 128}),
          scales(
              sylvite::scales_for(scale_memory.data, matrix.shape[0], matrix.shape[1], granularity, machine.memory)) {
        sylvite::quantize(matrix, granularity, values, scales);
    }
};

bool compare(const example::Machine &machine) {
    const int64_t size = machine.has_gpu ? 4096 : 384;
    example::Array x(machine, SYLVITE_BF16, {size, size}), weight(machine, SYLVITE_BF16, {size, size});
    example::Array bias(machine, SYLVITE_BF16, {size});
    const example::Array out(machine, SYLVITE_BF16, {size, size});
    const std::vector<float> x_values = x.randomise(), weight_values = weight.randomise(0.02F),
                             bias_values = bias.randomise();

    bool is_right = true;
    const auto measure = [&](const char *what, double limit,
                             const std::function<void(const sylvite::Options &)> &layer) {
        sylvite::Choice choice;
        sylvite::Options options;
        options.choice = &choice;
        layer(options);
        const double seconds = machine.seconds_per_call([&] { layer({}); });
        const double error = example::worst_error(out, [&](int64_t m, int64_t n) {
            return example::dot(x_values, m, weight_values, n, size) + bias_values[n];
        });
        is_right &= example::report(what, choice, 2 * std::pow(size, 3), seconds, error, limit);
    };
    measure("bf16", 4e-3, [&](const sylvite::Options &options) {
        sylvite::linear(x, weight, bias, SYLVITE_IDENTITY, {}, out, options);
    });

    const auto measure_fp8 = [&](const char *what, sylvite_granularity of_x, sylvite_granularity of_weight,
                                 bool fast_accum) {
        const Quantized a(machine, x, of_x), b(machine, weight, of_weight);
        measure(what, 6e-2, [&](const sylvite::Options &options) {
            sylvite::scaled_mm(a.values, b.values.transposed(), a.scales, b.scales.transposed(), out,
                               {bias, {}, {}, fast_accum}, options);
        });
    };
    measure_fp8("tensor", SYLVITE_BY_TENSOR, SYLVITE_BY_TENSOR, false);
    measure_fp8("tensor, fast", SYLVITE_BY_TENSOR, SYLVITE_BY_TENSOR, true);
    measure_fp8("row", SYLVITE_BY_ROW, SYLVITE_BY_ROW, false);
    measure_fp8("128x128", SYLVITE_BY_1X128, SYLVITE_BY_128X128, false);
    measure_fp8("1x128", SYLVITE_BY_1X128, SYLVITE_BY_1X128, false);

    const Quantized b(machine, weight, SYLVITE_BY_ROW);
    measure("weights only", 6e-2, [&](const sylvite::Options &options) {
        sylvite::scaled_mm(x, b.values.transposed(), {}, b.scales.transposed(), out, {bias, {}, {}, false}, options);
    });
    return is_right;
}

} // namespace

int main() {
    return example::run(compare);
}
