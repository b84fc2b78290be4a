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
    for (OptionalTensor *scales : {&shapes.scale_b, &shapes.scale_up})
        if (*scales) lay_out_scales(**scales, product.scale_b);
    const auto bytes = [](const Tensor &t) { return static_cast<double>(span_of(t) * sylvite_type_bytes(t.type)); };
    sets.assign(
        sets_to_rotate(bytes(shapes.a) + bytes(shapes.b) * (product.is_gated() ? 2 : 1) + bytes(shapes.out) / 4),
        shapes);

    const auto place = [&](Tensor &t, Fill fill) { t.data = arena.take(t.type, span_of(t) + 4, fill); };
    for (oracle::Operands &set : sets) {
        place(set.a, Fill::normal);
        place(set.b, Fill::normal);
        place(set.out, Fill::nothing);
        for (OptionalTensor *side : {&set.bias, &set.residual, &set.up, &set.up_bias})
            if (*side) place(**side, Fill::normal);
        for (OptionalTensor *scales : {&set.scale_a, &set.scale_b, &set.scale_up})
            if (*scales) place(**scales, Fill::scales);
    }
}

Options options_for(const oracle::Stream &stream, const Setting &setting) {
    static const oracle::DeviceMemory workspace = oracle::allocate_on_device(workspace_bytes);
    Options options;
    options.stream = stream.handle;
    options.variant = setting.variant.empty() ? nullptr : setting.variant.c_str();
    options.batch_invariant = setting.batch_invariant;
    options.workspace = workspace.get();
    options.workspace_bytes = workspace_bytes;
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

Work Workload::ours(const Setting &setting) const {
    return [this, setting](int set) { call(product, sets[set], options_for(stream, setting)); };
}

Choice Workload::choice(const Setting &setting) const {
    return choice_of([&](const Options &options) { call(product, sets[0], options); }, options_for(stream, setting));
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

std::vector<double> Workload::sums(const Tensor &b, const OptionalTensor &scales, const OptionalTensor &bias) const {
    std::vector<std::vector<double>> b_rows;
    b_rows.reserve(columns_.size());
    for (const int64_t column : columns_) b_rows.push_back(scaled_row(b, scales, product.scale_b, column));
    std::vector<double> sampled;
    for (const int64_t row : rows_) {
        const std::vector<double> a_row = scaled_row(sets[0].a, sets[0].scale_a, product.scale_a, row);
        for (size_t i = 0; i < columns_.size(); i++)
            sampled.push_back(std::transform_reduce(a_row.begin(), a_row.end(), b_rows[i].begin(),
                                                    bias ? arena_.value(*bias, 0, columns_[i]) : 0));
    }
    return sampled;
}

const std::vector<double> &Workload::reference() const {
    if (!reference_.empty()) return reference_;
    const oracle::Operands &t = sets[0];
    reference_ = sums(t.b, t.scale_b, t.bias);
    const std::vector<double> up = t.up ? sums(*t.up, t.scale_up, t.up_bias) : std::vector(reference_.size(), 1.0);
    for (size_t i = 0; i < reference_.size(); i++)
        reference_[i] =
            oracle::activate(product.activation, reference_[i]) * up[i] +
            (t.residual ? arena_.value(*t.residual, rows_[i / columns_.size()], columns_[i % columns_.size()]) : 0);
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
    const double looseness = product.fast_accum ? 0.2 : sylvite_type_bytes(product.a_type) == 1 ? 5e-3 : 1e-3;
    const double slack = looseness * (product.is_gated() ? 4 : 1) * norm / std::sqrt(expected.size()),
                 limit = oracle::largest(out.type);
    Accuracy accuracy;
    auto wanted = expected.begin();
    for (const int64_t row : rows_) {
        for (const double actual : read_row(out, row, columns_)) {
            const double difference = std::abs(actual - std::clamp(*wanted, -limit, limit));
            accuracy.is_right &= difference <= oracle::spacing(out.type, *wanted++) + slack;
            accuracy.error += difference * difference;
        }
    }
    accuracy.error = std::sqrt(accuracy.error) / norm;
    return accuracy;
}

} // namespace sylvite::bench
