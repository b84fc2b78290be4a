#include "tools/bench/workload.h"

#include "tools/check/numbers.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace sylvite::bench {
namespace {

using oracle::Scale;

/// The layouts that cuBLASLt needs: 1x128 scales with their rows contiguous, and 128x128 ones padded to 4.
void lay_out_scales(Tensor &scales, Scale scale) {
    if (scale == Scale::block_1x128) std::tie(scales.strides[0], scales.strides[1]) = std::pair(1, scales.shape[0]);
    if (scale == Scale::block_128x128) scales.strides[0] = (scales.shape[1] + 3) / 4 * 4;
}

int64_t span_of(const Tensor &tensor) {
    int64_t span = 1;
    for (int d = 0; d < tensor.rank; d++) span += (tensor.shape[d] - 1) * tensor.strides[d];
    return span;
}

} // namespace

Workload::Workload(const oracle::Product &product, Arena &arena, const oracle::Stream &stream)
    : product(product), stream(stream), arena_(arena), rows_(sample_indices(product.m, 24)),
      columns_(sample_indices(product.n, product.m < 8 ? 256 : 48)) {
    oracle::Operands shapes = oracle::imaginary_operands(product);
    if (shapes.scale_a) lay_out_scales(*shapes.scale_a, product.scale_a);
    if (shapes.scale_b) lay_out_scales(*shapes.scale_b, product.scale_b);
    const auto bytes = [](const Tensor &t) { return static_cast<double>(span_of(t) * sylvite_type_bytes(t.type)); };
    sets.assign(sets_to_rotate(bytes(shapes.a) + bytes(shapes.b) + bytes(shapes.out) / 4), shapes);

    const auto place = [&](Tensor &t, Fill fill) { t.data = arena.take(t.type, span_of(t) + 4, fill); };
    for (oracle::Operands &set : sets) {
        place(set.a, Fill::normal);
        place(set.b, Fill::normal);
        place(set.out, Fill::nothing);
        for (OptionalTensor *side : {&set.bias, &set.residual})
            if (*side) place(**side, Fill::normal);
        for (OptionalTensor *scales : {&set.scale_a, &set.scale_b})
            if (*scales) place(**scales, Fill::scales);
    }
}

Options options_for(const oracle::Stream &stream, const std::string &variant) {
    Options options;
    options.stream = stream.handle;
    options.variant = variant.empty() ? nullptr : variant.c_str();
    return options;
}

Choice choice_of(const std::function<void(const Options &)> &call, Options options) {
    static const Device device = oracle::usable_gpu().value_or(Device());
    Choice choice;
    options.dry_run = &device;
    options.choice = &choice;
    call(options);
    return choice;
}

Work Workload::ours(const std::string &variant) const {
    return [this, variant](int set) { call(product, sets[set], options_for(stream, variant)); };
}

Choice Workload::choice(const std::string &variant) const {
    return choice_of([&](const Options &options) { call(product, sets[0], options); }, options_for(stream, variant));
}

std::vector<double> Workload::scaled_row(const Tensor &operand, const OptionalTensor &scales, Scale scale,
                                         int64_t row) const {
    std::vector<double> values(product.k);
    double factor = 1;
    for (int64_t k = 0; k < product.k; k++) {
        if (scales && k % 128 == 0) {
            const int64_t index = scale_index(scale, row, k, product.k);
            factor = arena_.value(*scales, index / scales->shape[1], index % scales->shape[1]);
        }
        values[k] = arena_.value(operand, row, k) * factor;
    }
    return values;
}

const std::vector<double> &Workload::reference() const {
    if (!reference_.empty()) return reference_;
    const oracle::Operands &t = sets[0];
    std::vector<std::vector<double>> b_rows;
    b_rows.reserve(columns_.size());
    for (const int64_t column : columns_) b_rows.push_back(scaled_row(t.b, t.scale_b, product.scale_b, column));
    for (const int64_t row : rows_) {
        const std::vector<double> a_row = scaled_row(t.a, t.scale_a, product.scale_a, row);
        for (size_t i = 0; i < columns_.size(); i++) {
            const double sum = std::inner_product(a_row.begin(), a_row.end(), b_rows[i].begin(), 0.0);
            reference_.push_back(
                oracle::activate(product.activation, sum + (t.bias ? arena_.value(*t.bias, 0, columns_[i]) : 0)) +
                (t.residual ? arena_.value(*t.residual, row, columns_[i]) : 0));
        }
    }
    return reference_;
}

Accuracy Workload::check(const Work &work) const {
    const Tensor &out = sets[0].out;
    oracle::check_cuda(cudaMemsetAsync(out.data, 0xff, span_of(out) * sylvite_type_bytes(out.type), stream.handle));
    work(0);
    stream.wait();

    const std::vector<double> &expected = reference();
    const double norm = std::sqrt(std::inner_product(expected.begin(), expected.end(), expected.begin(), 0.0));
    // A sum's error follows the size of its terms, not its own.
    const double looseness = product.fast_accum ? 0.2 : product.operation == oracle::Operation::scaled_mm ? 5e-3 : 1e-3;
    const double slack = looseness * norm / std::sqrt(expected.size()), limit = oracle::largest(out.type);
    Accuracy accuracy;
    auto wanted = expected.begin();
    for (const int64_t row : rows_) {
        const std::vector<double> actual = read_row(out, row);
        for (const int64_t column : columns_) {
            const double difference = std::abs(actual[column] - std::clamp(*wanted, -limit, limit));
            accuracy.is_right &= difference <= oracle::spacing(out.type, *wanted++) + slack;
            accuracy.error += difference * difference;
        }
    }
    accuracy.error = std::sqrt(accuracy.error) / norm;
    return accuracy;
}

} // namespace sylvite::bench
