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

struct Placement {
    Tensor tensor;        // With no data.
    int64_t first, bytes; // Where element 0 lies, and the size of the whole with its guards.
};

Placement lay_out(sylvite_type type, const std::vector<int64_t> &shape, sylvite_memory memory, const Layout &layout) {
    Tensor tensor = sylvite_dense(nullptr, type, memory, static_cast<int32_t>(shape.size()), shape.data());
    const auto bytes = static_cast<int64_t>(sylvite_type_bytes(type));
    const int rank = tensor.rank;
    std::vector<int> inner_first(rank);
    std::iota(inner_first.rbegin(), inner_first.rend(), 0);
    if (layout.transposed && rank >= 2) std::swap(inner_first[0], inner_first[1]);

    int64_t span = layout.step, first = guard_bytes + layout.offset * bytes;
    for (int i = 0; i < rank; i++) {
        const int d = inner_first[i];
        if (i == 1) span = (span + layout.align - 1) / layout.align * layout.align + layout.gap;
        const bool backwards = layout.reversed && i == std::min(1, rank - 1);
        tensor.strides[d] = backwards ? -span : span;
        if (backwards) first += std::max<int64_t>(shape[d] - 1, 0) * span * bytes;
        span *= shape[d];
    }
    return {tensor, first, 2 * guard_bytes + (span + layout.offset) * bytes};
}

bool is_close(sylvite_type type, double actual, double expected, double slack) {
    if (std::isnan(expected)) return std::isnan(actual);
    if (actual == expected || actual == rounded(type, expected)) return true;
    return std::isfinite(slack) && actual >= rounded(type, expected - slack) &&
           actual <= rounded(type, expected + slack);
}

} // namespace

Layout random_layout(Random &random, int64_t transposed_one_in) {
    Layout layout{.transposed = random.one_in(transposed_one_in)};
    switch (random.below(12)) {
    case 0: layout.align = 1; break;
    case 1: layout.offset = 1; break;
    case 2: layout.gap = random.one_of({1, 4, 32}); break;
    case 3: (random.coin() ? layout.step : layout.gap) = 2; break;
    case 4: layout.reversed = random.coin(); break;
    default: break;
    }
    return layout;
}

Tensor ImaginaryMemory::place(sylvite_type type, const std::vector<int64_t> &shape, const Layout &layout) {
    address_ += uintptr_t{1} << 52;
    Placement placement = lay_out(type, shape, memory_, layout);
    placement.tensor.data = reinterpret_cast<void *>(address_ + placement.first);
    return placement.tensor;
}

Array::Array(sylvite_type type, const std::vector<int64_t> &shape, sylvite_memory memory, const Layout &layout)
    : tensor_(nullptr, type, {}) {
    const Placement placement = lay_out(type, shape, memory, layout);
    tensor_ = placement.tensor;
    first_ = placement.first;
    host_.assign(placement.bytes, poison);
    if (memory == SYLVITE_DEVICE) device_ = allocate_on_device(host_.size());
    upload();
    if (size() > 0) tensor_.data = (device_ ? device_.get() : host_.data()) + first_;
}

int64_t Array::size() const {
    return std::accumulate(tensor_.shape, tensor_.shape + tensor_.rank, int64_t{1}, std::multiplies());
}

void Array::for_each_line(const std::function<void(int64_t, int64_t, int64_t, int64_t)> &visit) const {
    const auto bytes = static_cast<int64_t>(sylvite_type_bytes(tensor_.type));
    const int last = tensor_.rank - 1;
    const int64_t count = last < 0 ? 1 : tensor_.shape[last], stride = last < 0 ? 1 : tensor_.strides[last];
    for (int64_t index = 0, end = size(); index < end; index += count) {
        int64_t offset = first_, rest = index / count;
        for (int d = last - 1; d >= 0; d--) {
            offset += rest % tensor_.shape[d] * tensor_.strides[d] * bytes;
            rest /= tensor_.shape[d];
        }
        visit(offset, stride * bytes, index, count);
    }
}

void Array::upload() {
    if (!device_) return;
    check_cuda(cudaMemcpy(device_.get(), host_.data(), host_.size(), cudaMemcpyHostToDevice));
    check_cuda(cudaStreamSynchronize(nullptr));
}

Array &Array::fill(const std::function<double(int64_t)> &value_at) {
    std::vector<double> values(size());
    for (int64_t i = 0; i < std::ssize(values); i++) values[i] = value_at(i);
    return fill(values);
}

Array &Array::fill(const std::vector<double> &values) {
    if (std::ssize(values) < size()) throw std::out_of_range(concat(values.size(), " values can't fill ", size()));
    for_each_line([&](int64_t offset, int64_t stride, int64_t index, int64_t count) {
        encode_line(tensor_.type, std::span(values).subspan(index, count), &host_[offset], stride);
    });
    upload();
    return *this;
}

std::vector<double> Array::values() {
    if (device_) {
        check_cuda(cudaDeviceSynchronize());
        check_cuda(cudaMemcpy(host_.data(), device_.get(), host_.size(), cudaMemcpyDeviceToHost));
    }
    std::vector<double> all(size());
    for_each_line([&](int64_t offset, int64_t stride, int64_t index, int64_t count) {
        decode_line(tensor_.type, &host_[offset], stride, std::span(all).subspan(index, count));
    });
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
    for (int64_t i = 0; i < std::ssize(actual); i++) {
        const double room = slack.empty() ? 0 : slack[i];
        if (!is_close(tensor_.type, actual[i], expected[i], room))
            return concat(position(i), " is ", std::setprecision(9), actual[i], ", not ", expected[i],
                          room > 0 && std::isfinite(room) ? concat(" within ", std::setprecision(2), room) : "");
    }
    return write_outside();
}

std::string Array::write_outside() const {
    const auto bytes = static_cast<int64_t>(sylvite_type_bytes(tensor_.type));
    std::vector<char> outside = host_;
    for_each_line([&](int64_t offset, int64_t stride, int64_t, int64_t count) {
        if (stride == bytes) {
            std::fill_n(&outside[offset], count * bytes, poison);
        } else {
            for (int64_t i = 0; i < count; i++) std::fill_n(&outside[offset + i * stride], bytes, poison);
        }
    });
    const auto changed = std::ranges::find_if(outside, [](char byte) { return byte != poison; });
    return changed == outside.end()
               ? ""
               : concat("byte ", changed - outside.begin() - guard_bytes, ", outside it, was written");
}

} // namespace sylvite::oracle
