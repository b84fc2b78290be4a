#include "tools/bench/arena.h"

#include "tools/check/numbers.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace sylvite::bench {

using oracle::check_cuda;

namespace {

constexpr int64_t period = 1000003; // A prime, so that no two rows are alike.

} // namespace

const Arena::Sequence &Arena::sequence_of(sylvite_type type, Fill fill) {
    Sequence &sequence = sequences_[{type, fill}];
    if (!sequence.values.empty()) return sequence;
    std::normal_distribution<double> normal;
    std::uniform_real_distribution<double> scale(0.5, 1.5);
    const auto draw = [&]() -> double {
        switch (fill) {
        case Fill::scales: return scale(random_);
        case Fill::bytes: return std::uniform_int_distribution(0, 255)(random_);
        case Fill::exponents: return std::uniform_int_distribution(125, 127)(random_); // In e8m0, 1/4 to 1.
        default: return normal(random_);
        }
    };
    const size_t bytes = sylvite_type_bytes(type);
    sequence.encoded.resize(period * bytes);
    for (int64_t i = 0; i < period; i++) {
        oracle::encode(type, draw(), &sequence.encoded[i * bytes]);
        sequence.values.push_back(oracle::decode(type, &sequence.encoded[i * bytes]));
    }
    return sequence;
}

Arena::Region Arena::make_region(sylvite_type type, int64_t capacity, Fill fill) {
    const size_t bytes = sylvite_type_bytes(type);
    Region region{type, fill, oracle::allocate_on_device(capacity * bytes), capacity, 0, bytes, nullptr, 0};
    if (fill == Fill::nothing) return region;

    region.sequence = &sequence_of(type, fill);
    region.phase =
        static_cast<int64_t>(random_() % period); // Two regions must differ, or a sum could be one of squares.
    std::vector<char> encoded = region.sequence->encoded;
    std::ranges::rotate(encoded, encoded.begin() + region.phase * static_cast<int64_t>(bytes));
    char *start = region.memory.get();
    check_cuda(cudaMemcpy(start, encoded.data(), encoded.size(), cudaMemcpyHostToDevice));
    for (int64_t done = period; done < capacity; done *= 2)
        check_cuda(
            cudaMemcpy(start + done * bytes, start, std::min(done, capacity - done) * bytes, cudaMemcpyDeviceToDevice));
    check_cuda(cudaDeviceSynchronize());
    return region;
}

void *Arena::take(sylvite_type type, int64_t elements, Fill fill) {
    constexpr int64_t alignment = 512, least_capacity = int64_t{1} << 28;
    elements = (elements + alignment - 1) / alignment * alignment;
    const auto is_alike = [&](const Region &r) { return r.type == type && r.fill == fill; };
    auto region =
        std::ranges::find_if(regions_, [&](const Region &r) { return is_alike(r) && r.used + elements <= r.capacity; });
    if (region == regions_.end()) {
        // The new one serves in place of those that are too small, so memory does not pile up.
        std::erase_if(regions_, [&](const Region &r) { return is_alike(r) && r.used == 0; });
        region = regions_.insert(regions_.end(), make_region(type, std::max(elements, least_capacity), fill));
    }
    region->used += elements;
    return region->memory.get() + (region->used - elements) * region->bytes;
}

void Arena::reset() {
    for (Region &region : regions_) region.used = 0;
}

// A check reads a million elements through this, so it divides only by constants.
std::pair<const Arena::Sequence &, int64_t> Arena::locate(const void *element) const {
    for (const Region &region : regions_) {
        const uintptr_t offset =
            reinterpret_cast<uintptr_t>(element) - reinterpret_cast<uintptr_t>(region.memory.get());
        if (offset >= region.capacity * region.bytes || region.sequence == nullptr) continue;
        const auto index = static_cast<int64_t>(offset >> std::countr_zero(region.bytes));
        return {*region.sequence, (region.phase + index) % period};
    }
    throw std::logic_error("an address lies outside the arena's inputs");
}

double Arena::value_at(const void *element) const {
    const auto [sequence, place] = locate(element);
    return sequence.values[place];
}

std::pair<double, double> Arena::totals(const void *first, int64_t count) const {
    const auto [sequence, place] = locate(first);
    double sum = 0, amax = 0;
    for (int64_t i = 0; i < std::min(count, period); i++) {
        const double value = sequence.values[(place + i) % period];
        const int64_t repeats = (count - i + period - 1) / period;
        sum += value * static_cast<double>(repeats);
        amax = std::max(amax, std::abs(value));
    }
    return {sum, amax};
}

int sets_to_rotate(double bytes) {
    constexpr double most_sets = 256;
    int l2_bytes = 0;
    check_cuda(cudaDeviceGetAttribute(&l2_bytes, cudaDevAttrL2CacheSize, 0));
    return static_cast<int>(std::clamp(std::ceil(4.0 * l2_bytes / bytes), 2.0, most_sets));
}

std::vector<double> read_row(const Tensor &matrix, int64_t row, const std::vector<int64_t> &columns) {
    const size_t bytes = sylvite_type_bytes(matrix.type);
    std::vector<double> values(columns.empty() ? matrix.shape[1] : columns.size());
    std::vector<char> encoded(matrix.shape[1] * bytes);
    check_cuda(cudaMemcpy(encoded.data(), static_cast<const char *>(matrix.data) + row * matrix.strides[0] * bytes,
                          encoded.size(), cudaMemcpyDeviceToHost));
    for (size_t i = 0; i < values.size(); i++)
        values[i] = oracle::decode(matrix.type, &encoded[(columns.empty() ? i : columns[i]) * bytes]);
    return values;
}

} // namespace sylvite::bench
