#include "tools/bench/row_workload.h"

#include "tools/check/numbers.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace sylvite::bench {
namespace {

using oracle::Along;
using oracle::RowOperation;

int64_t count_of(const std::vector<int64_t> &shape) {
    return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

/// A part of the input that has the same results as it does within the whole.
struct Window {
    int64_t first_row = 0, first_column = 0;
    oracle::RowCase part;

    explicit Window(const oracle::RowCase &whole) : part(whole) {
        if (whole.along == Along::columns) {
            first_column = std::max<int64_t>(whole.columns - 4, 0);
        } else {
            first_row = whole.granularity == SYLVITE_BY_128X128 ? (whole.rows - 1) / 128 * 128
                                                                : std::max<int64_t>(whole.rows - 4, 0);
        }
        part.rows -= first_row;
        part.columns -= first_column;
    }
};

} // namespace

RowWorkload::RowWorkload(const oracle::RowCase &row_case, Arena &arena, const oracle::Stream &stream)
    : case_(row_case), stream_(stream), arena_(arena) {
    const auto add_set = [&] {
        bytes = 0;
        sets_.push_back(make_tensors(case_, [&](oracle::Role role, sylvite_type type, std::vector<int64_t> shape,
                                                const oracle::Layout &layout) {
            const size_t size = count_of(shape) * sylvite_type_bytes(type);
            void *data = arena.take(type, count_of(shape), role == oracle::Role::input ? Fill::normal : Fill::nothing);
            if (role == oracle::Role::targets) oracle::check_cuda(cudaMemsetAsync(data, 0, size, stream.handle));
            bytes += static_cast<double>(size);
            if (layout.transposed) std::ranges::reverse(shape);
            const Tensor dense =
                sylvite_dense(data, type, SYLVITE_DEVICE, static_cast<int32_t>(shape.size()), shape.data());
            return layout.transposed ? dense.transposed() : dense;
        }));
    };
    add_set();
    for (const int sets = sets_to_rotate(bytes); std::ssize(sets_) < sets;) add_set();
    if (case_.operation == RowOperation::quantize && case_.granularity == SYLVITE_BY_TENSOR)
        bytes += static_cast<double>(case_.rows * case_.columns * sylvite_type_bytes(case_.type));
    const auto half = static_cast<int64_t>(bytes / 2);
    for (size_t i = 0; i < sets_.size(); i++)
        copies_.emplace_back(arena.take(SYLVITE_E4M3, half, Fill::normal),
                             arena.take(SYLVITE_E4M3, half, Fill::nothing));
}

Work RowWorkload::ours(const Setting &setting) const {
    return [this, setting](int set) { call(case_, sets_[set], options_for(stream_, setting)); };
}

Work RowWorkload::copy() const {
    return [this](int set) {
        oracle::check_cuda(cudaMemcpyAsync(copies_[set].second, copies_[set].first, static_cast<size_t>(bytes / 2),
                                           cudaMemcpyDeviceToDevice, stream_.handle));
    };
}

Choice RowWorkload::choice(const Setting &setting) const {
    return choice_of([&](const Options &options) { call(case_, sets_[0], options); }, options_for(stream_, setting));
}

Accuracy RowWorkload::check(const Work &work) const {
    const oracle::RowTensors &t = sets_[0];
    const Tensor out = t.out.rank == 2 ? t.out : Tensor(t.out.data, t.out.type, {1, t.out.shape[0]});
    oracle::check_cuda(
        cudaMemsetAsync(out.data, 0xff, out.shape[0] * out.shape[1] * sylvite_type_bytes(out.type), stream_.handle));
    work(0);
    stream_.wait();

    Window window(case_);
    const auto gather = [&](const OptionalTensor &tensor, int64_t first_row, int64_t rows, int64_t first_column,
                            int64_t columns) {
        std::vector<double> values;
        for (int64_t i = 0; tensor && i < rows * columns; i++)
            values.push_back(arena_.value(*tensor, first_row + i / columns, first_column + i % columns));
        return values;
    };
    oracle::RowValues v;
    v.x = gather(t.x, window.first_row, window.part.rows, window.first_column, window.part.columns);
    v.residual = gather(t.residual, window.first_row, window.part.rows, 0, case_.columns);
    v.weight = gather(t.weight, 0, 1, 0, case_.columns);
    v.bias = gather(t.bias, 0, 1, 0, case_.columns);
    v.targets.resize(window.part.rows);
    if (case_.operation == RowOperation::dequantize && t.scales)
        v.scales = gather(t.scales, window.first_row, window.part.rows, 0, t.scales->shape[1]);
    const size_t checked = v.x.size();
    if (case_.along == Along::everything || case_.granularity == SYLVITE_BY_TENSOR) {
        // These depend on every element, so the window gets one more row, with the whole's sum or largest magnitude.
        const auto [sum, amax] = arena_.totals(t.x.data, case_.rows * case_.columns);
        v.x.resize(checked + case_.columns);
        v.x.back() = case_.operation == RowOperation::reduce && case_.reduction == SYLVITE_SUM
                         ? sum - std::accumulate(v.x.begin(), v.x.end(), 0.0)
                         : amax;
        window.part.rows++;
    }
    compute_reference(window.part, v);

    std::vector<double> actual;
    for (int64_t row = t.out.rank == 2 ? window.first_row : 0; row < out.shape[0]; row++) {
        const std::vector<double> line = read_row(out, row);
        const int64_t first = t.out.rank == 2 ? window.first_column : std::ssize(line) - std::ssize(v.out);
        actual.insert(actual.end(), line.begin() + first, line.end());
    }
    Accuracy accuracy;
    double norm = 0;
    for (size_t i = 0; i < actual.size(); i++) {
        const double slack = v.slack[i] + (case_.along == Along::everything ? 1e-3 * std::sqrt(bytes) : 0);
        accuracy.is_right &= std::abs(actual[i] - v.out[i]) <= slack + oracle::spacing(out.type, v.out[i]);
        accuracy.error += (actual[i] - v.out[i]) * (actual[i] - v.out[i]);
        norm += v.out[i] * v.out[i];
    }
    accuracy.error = std::sqrt(accuracy.error / norm);
    return accuracy;
}

} // namespace sylvite::bench
