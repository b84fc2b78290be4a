#include "tools/bench/workload.h"

#include "tools/check/numbers.h"
#include "tools/check/product.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

namespace sylvite::bench {
namespace {

using oracle::Role;

int64_t span_of(const Tensor &tensor) {
    int64_t span = 1;
    for (int d = 0; d < tensor.rank; d++) span += (tensor.shape[d] - 1) * tensor.strides[d];
    return span;
}

size_t bytes_spanned(const Tensor &tensor) {
    return span_of(tensor) * sylvite_type_bytes(tensor.type);
}

Fill fill_for(Role role, sylvite_type type) {
    if (role == Role::output || role == Role::indices) return Fill::nothing;
    if (role == Role::scales) return type == SYLVITE_U8 ? Fill::exponents : Fill::scales;
    return role == Role::codes ? Fill::bytes : Fill::normal;
}

std::vector<int64_t> selected_along(const oracle::Argument &argument, int d, const oracle::Selection &selection) {
    if (const auto found = selection.find(argument.axes[d]); found != selection.end()) return found->second;
    std::vector<int64_t> all(argument.tensor.shape[d]);
    std::iota(all.begin(), all.end(), 0);
    return all;
}

/// Where the selected elements of its first `rank` dimensions begin, in row-major order.
std::vector<const char *> selected_addresses(const oracle::Argument &argument, int rank,
                                             const oracle::Selection &selection) {
    const Tensor &tensor = argument.tensor;
    std::vector<const char *> addresses = {static_cast<const char *>(tensor.data)};
    for (int d = 0; d < rank; d++) {
        const std::vector<int64_t> indices = selected_along(argument, d, selection);
        const size_t stride = tensor.strides[d] * sylvite_type_bytes(tensor.type);
        for (const char *outer : std::exchange(addresses, {}))
            for (const int64_t index : indices) addresses.push_back(outer + index * stride);
    }
    return addresses;
}

/// `setting` must outlive the options. They have a workspace as large as the peer's.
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

oracle::AnyCall laid_out_for_peer(oracle::AnyCall call) {
    if (auto *product = call.as<oracle::Product>()) product->has_cublaslt_scales = true;
    return call;
}

} // namespace

Workload::Workload(const oracle::AnyCall &given, Arena &arena, const oracle::Stream &stream)
    : call(laid_out_for_peer(given)), stream(stream), arena_(arena) {
    const oracle::PlaceTensor place = [&](Role role, const auto &...description) {
        Tensor tensor = oracle::ImaginaryMemory().place(description...);
        tensor.data = arena.take(tensor.type, span_of(tensor) + 4, fill_for(role, tensor.type));
        if (role == Role::indices)
            oracle::check_cuda(cudaMemsetAsync(tensor.data, 0, bytes_spanned(tensor), stream.handle));
        return tensor;
    };
    const double cached_share_of_outputs = call.as<oracle::Product>() != nullptr ? 0.25 : 1;
    double cached_bytes = 0;
    for (const oracle::Argument &argument : sets.emplace_back(*call, place).arguments) {
        const auto size = static_cast<double>(bytes_spanned(argument.tensor));
        bytes += argument.role == Role::input_read_twice ? 2 * size : size;
        cached_bytes += argument.role == Role::output ? cached_share_of_outputs * size : size;
    }
    for (const int count = sets_to_rotate(cached_bytes); std::ssize(sets) < count;) sets.emplace_back(*call, place);
}

Work Workload::ours(const Setting &setting) const {
    return [this, setting](int set) { sets[set].launch(options_for(stream, setting)); };
}

Choice Workload::choice(const Setting &setting) const {
    static const Device device = oracle::usable_gpu().value_or(Device());
    Choice choice;
    Options options = options_for(stream, setting);
    options.dry_run = &device;
    options.choice = &choice;
    sets[0].launch(options);
    return choice;
}

const oracle::Sample &Workload::sample() const {
    const auto gather = [&](const oracle::Selection &selection) {
        oracle::InputValues inputs;
        for (const oracle::Argument &argument : sets[0].arguments) {
            if (argument.role == Role::output) continue;
            oracle::Values &values = inputs[argument.name];
            for (const char *element : selected_addresses(argument, argument.tensor.rank, selection))
                values.push_back(argument.role == Role::indices ? 0 : arena_.value_at(element));
        }
        return inputs;
    };
    const auto sum_and_amax = [&](const std::string &name) {
        const Tensor &tensor = sets[0].find(name)->tensor;
        return arena_.totals(tensor.data, span_of(tensor));
    };
    if (!sample_) sample_ = oracle::AnyCall(call)->shrink_to_sample({gather, sum_and_amax});
    return *sample_;
}

Accuracy Workload::check(const Work &work) const {
    const oracle::Argument &argument = *sets[0].find("out");
    const Tensor &out = argument.tensor;
    oracle::check_cuda(cudaMemsetAsync(out.data, 0xff, bytes_spanned(out), stream.handle));
    work(0);
    stream.wait();

    const auto &[selection, expected] = sample();
    const int last = out.rank - 1;
    const std::vector<int64_t> columns = selected_along(argument, last, selection);
    const double limit = oracle::largest(out.type);
    Accuracy accuracy;
    double squares = 0;
    size_t i = 0;
    for (const char *row : selected_addresses(argument, last, selection)) {
        for (const double actual : read_row(Tensor(row, out.type, {1, out.shape[last]}), 0, columns)) {
            const double wanted = expected.values.at(i),
                         difference = std::abs(actual - std::clamp(wanted, -limit, limit));
            accuracy.is_right &=
                difference <= oracle::spacing(out.type, wanted) + (expected.slack.empty() ? 0 : expected.slack[i]);
            accuracy.error += difference * difference;
            squares += wanted * wanted;
            i++;
        }
    }
    accuracy.error = std::sqrt(accuracy.error / squares);
    return accuracy;
}

} // namespace sylvite::bench
