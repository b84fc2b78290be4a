#include "tools/check/array.h"

#include "abi/text.h"
#include "tools/check/numbers.h"

#include <algorithm>
#include <cmath>
#include <iomanip>
#include <numeric>

namespace sylvite::oracle {
namespace {

constexpr int64_t guard_bytes = 1024;
constexpr char poison = '\xff';

} // namespace

std::string describe(const Layout &l) {
    return concat(l.transposed ? "T" : "N", "/", l.align, "+", l.gap, "@", l.offset, "*", l.step,
                  l.reversed ? "R" : "");
}

Tensor ImaginaryMemory::place(sylvite_type type, std::vector<int64_t> shape, const Layout &layout) {
    address_ += uintptr_t{1} << 52;
    const bool transposed = layout.transposed && shape.size() >= 2;
    if (transposed) std::swap(shape[shape.size() - 1], shape[shape.size() - 2]);
    const auto *data = reinterpret_cast<const void *>(address_ + layout.offset * sylvite_type_bytes(type));
    const Tensor dense = sylvite_dense(data, type, SYLVITE_DEVICE, static_cast<int32_t>(shape.size()), shape.data());
    return transposed ? dense.transposed() : dense;
}

Array::Array(sylvite_type type, const std::vector<int64_t> &shape, sylvite_memory memory, const Layout &layout)
    : tensor_(sylvite_dense(nullptr, type, memory, static_cast<int32_t>(shape.size()), shape.data())) {
    const auto bytes = static_cast<int64_t>(sylvite_type_bytes(type));
    const int rank = tensor_.rank;
    std::vector<int> inner_first(rank);
    std::iota(inner_first.rbegin(), inner_first.rend(), 0);
    if (layout.transposed && rank >= 2) std::swap(inner_first[0], inner_first[1]);

    int64_t span = layout.step, first = guard_bytes + layout.offset * bytes;
    for (int i = 0; i < rank; i++) {
        const int d = inner_first[i];
        if (i == 1) span = (span + layout.align - 1) / layout.align * layout.align + layout.gap;
        const bool backwards = layout.reversed && i == std::min(1, rank - 1);
        tensor_.strides[d] = backwards ? -span : span;
        if (backwards) first += std::max<int64_t>(shape[d] - 1, 0) * span * bytes;
        span *= shape[d];
    }
    offsets_ = {first};
    for (int d = 0; d < rank; d++) {
        std::vector<int64_t> finer;
        finer.reserve(offsets_.size() * shape[d]);
        for (const int64_t outer : offsets_)
            for (int64_t i = 0; i < shape[d]; i++) finer.push_back(outer + i * tensor_.strides[d] * bytes);
        offsets_ = std::move(finer);
    }

    host_.assign(2 * guard_bytes + (span + layout.offset) * bytes, poison);
    if (memory == SYLVITE_DEVICE) {
        device_ = allocate_on_device(host_.size());
        check_cuda(cudaMemcpy(device_.get(), host_.data(), host_.size(), cudaMemcpyHostToDevice));
        check_cuda(cudaStreamSynchronize(nullptr));
    }
    if (size() > 0) tensor_.data = (device_ ? device_.get() : host_.data()) + first;
}

Array &Array::fill(const std::function<double(int64_t)> &value_at) {
    for (int64_t i = 0; i < size(); i++) encode(tensor_.type, value_at(i), &host_[offsets_[i]]);
    if (device_) {
        check_cuda(cudaMemcpy(device_.get(), host_.data(), host_.size(), cudaMemcpyHostToDevice));
        check_cuda(cudaStreamSynchronize(nullptr));
    }
    return *this;
}

Array &Array::fill(const std::vector<double> &values) {
    return fill([&](int64_t i) { return values.at(i); });
}

std::vector<double> Array::values() {
    if (device_) {
        check_cuda(cudaDeviceSynchronize());
        check_cuda(cudaMemcpy(host_.data(), device_.get(), host_.size(), cudaMemcpyDeviceToHost));
    }
    std::vector<double> all(size());
    for (int64_t i = 0; i < size(); i++) all[i] = decode(tensor_.type, &host_[offsets_[i]]);
    return all;
}

std::string Array::position(int64_t index) const {
    std::vector<int64_t> coordinates(tensor_.rank);
    for (int d = tensor_.rank - 1; d >= 0; d--) {
        coordinates[d] = index % tensor_.shape[d];
        index /= tensor_.shape[d];
    }
    return concat("[", join(coordinates), "]");
}

std::string Array::mismatch(const std::vector<double> &expected, const std::vector<double> &slack) {
    const std::vector<double> actual = values();
    if (actual.size() != expected.size()) return concat("it has ", actual.size(), " elements, not ", expected.size());
    for (int64_t i = 0; i < size(); i++) {
        const double room = slack.empty() ? 0 : slack[i];
        const double low = rounded(tensor_.type, expected[i] - room), high = rounded(tensor_.type, expected[i] + room);
        const bool same = actual[i] == expected[i] || (actual[i] >= low && actual[i] <= high);
        if (std::isnan(expected[i]) ? !std::isnan(actual[i]) : !same)
            return concat(position(i), " is ", std::setprecision(9), actual[i], ", not ", expected[i]);
    }
    std::vector<char> outside = host_;
    for (const int64_t offset : offsets_) std::fill_n(&outside[offset], sylvite_type_bytes(tensor_.type), poison);
    const auto changed = std::ranges::find_if(outside, [](char byte) { return byte != poison; });
    return changed == outside.end()
               ? ""
               : concat("byte ", changed - outside.begin() - guard_bytes, ", outside it, was written");
}

} // namespace sylvite::oracle
