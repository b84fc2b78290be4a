#include "tools/bench/arena.h"

#include "tools/check/numbers.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <set>

namespace sylvite::bench {

using oracle::check_cuda;

Arena::Region Arena::make_region(sylvite_type type, int64_t capacity, Fill fill) {
    constexpr int64_t period = 1000003; // A prime, so that no two rows are alike.
    const size_t bytes = sylvite_type_bytes(type);
    Region region{type, fill, oracle::allocate_on_device(capacity * bytes), capacity, 0, {}};
    if (fill == Fill::nothing) return region;

    static std::mt19937 random; // Two regions must differ, or a sum could be one of squares.
    std::normal_distribution<double> normal;
    std::uniform_real_distribution<double> scale(0.5, 1.5);
    std::vector<char> encoded(period * bytes);
    for (int64_t i = 0; i < period; i++) {
        oracle::encode(type, fill == Fill::normal ? normal(random) : scale(random), &encoded[i * bytes]);
        region.period.push_back(oracle::decode(type, &encoded[i * bytes]));
    }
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
    auto region = std::ranges::find_if(
        regions_, [&](const Region &r) { return r.type == type && r.fill == fill && r.used + elements <= r.capacity; });
    if (region == regions_.end())
        region = regions_.insert(region, make_region(type, std::max(elements, least_capacity), fill));
    region->used += elements;
    return region->memory.get() + (region->used - elements) * sylvite_type_bytes(type);
}

void Arena::reset() {
    constexpr size_t most_regions = 32;
    if (regions_.size() > most_regions) regions_.clear();
    for (Region &region : regions_) region.used = 0;
}

std::pair<const Arena::Region &, size_t> Arena::locate(const void *element) const {
    for (const Region &region : regions_) {
        const uintptr_t index =
            (reinterpret_cast<uintptr_t>(element) - reinterpret_cast<uintptr_t>(region.memory.get())) /
            sylvite_type_bytes(region.type);
        if (index < static_cast<uintptr_t>(region.capacity)) return {region, index};
    }
    throw std::logic_error("an address lies outside the arena");
}

double Arena::value_at(const void *element) const {
    const auto [region, index] = locate(element);
    return region.period.at(index % region.period.size());
}

std::pair<double, double> Arena::totals(const void *first, int64_t count) const {
    const auto [region, index] = locate(first);
    const int64_t period = std::ssize(region.period);
    double sum = 0, amax = 0;
    for (int64_t i = 0; i < std::min(count, period); i++) {
        const double value = region.period[(index + i) % period];
        const int64_t repeats = (count - i + period - 1) / period;
        sum += value * static_cast<double>(repeats);
        amax = std::max(amax, std::abs(value));
    }
    return {sum, amax};
}

double Arena::value(const Tensor &t, int64_t row, int64_t column) const {
    const int64_t offset = (t.rank == 2 ? row * t.strides[0] : 0) + column * t.strides[t.rank - 1];
    return value_at(static_cast<const char *>(t.data) + offset * sylvite_type_bytes(t.type));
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

std::vector<int64_t> sample_indices(int64_t extent, int count) {
    std::mt19937_64 random(extent);
    std::set<int64_t> chosen = {0, extent - 1};
    while (std::ssize(chosen) < std::min<int64_t>(count, extent))
        chosen.insert(static_cast<int64_t>(random() % extent));
    return {chosen.begin(), chosen.end()};
}

} // namespace sylvite::bench
