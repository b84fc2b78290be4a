// Times argmax and Welford's variance against a device copy, at drawn widths. Usage: time_folds [SEED]
#include "row_argmax_bfloat16.h"
#include "row_argmax_float32.h"
#include "row_variance_bfloat16.h"
#include "row_variance_float32.h"
#include "tools/bench/timer.h"
#include "tools/check/array.h"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <numeric>

namespace sylvite::oracle {
namespace {

constexpr int64_t set_bytes = 256 << 20, drawn_elements = 1 << 21;
constexpr int sets = 2, widths_in_band = 10;
constexpr std::array<std::array<int, 2>, 4> bands = {{{32, 256}, {257, 2048}, {2049, 16384}, {16385, 262144}}};

struct TimedFold {
    const char *name;
    decltype(&row_argmax_float32) run;
    sylvite_type type;
    bool is_argmax;
};

class FoldTimer {
public:
    /// Each set repeats the same normal values.
    FoldTimer(const TimedFold &fold, Random &random) : fold_(fold) {
        Array drawn(fold.type, {drawn_elements}, SYLVITE_DEVICE);
        values_ = drawn.fill([&](int64_t) { return random.bell(); }).values();
        const int64_t bytes = drawn_elements * element_bytes_;
        for (int64_t at = 0; at < sets * set_bytes; at += bytes)
            check_cuda(cudaMemcpy(input_.get() + at, drawn.tensor().data, bytes, cudaMemcpyDeviceToDevice));
        check_cuda(cudaDeviceSynchronize());
    }

    /// The bytes that it reads and writes in a second, over those of a copy.
    [[nodiscard]] double share_of_copy(int64_t columns) const {
        const int64_t rows = set_bytes / element_bytes_ / columns;
        Array first(fold_.is_argmax ? SYLVITE_I32 : SYLVITE_F32, {rows}, SYLVITE_DEVICE);
        const Array second(fold_.is_argmax ? fold_.type : SYLVITE_F32, {rows}, SYLVITE_DEVICE);
        Options options;
        options.stream = stream_.handle;
        const bench::Work ours = [&](int set) {
            const Tensor x(input_.get() + set * set_bytes, fold_.type, {rows, columns});
            check(fold_.run(&x, &first.tensor(), &second.tensor(), &options));
        };
        const bench::Work copy = [&](int set) {
            check_cuda(cudaMemcpyAsync(copied_.get(), input_.get() + set * set_bytes, set_bytes,
                                       cudaMemcpyDeviceToDevice, stream_.handle));
        };
        const bench::Timer timer(stream_, sets);
        const std::vector<double> times = timer.compare({ours, copy}, 5, 1000);
        // In a graph, a large copy may go to a copy engine, at two thirds of the speed.
        const double copy_time = std::min(times[1], timer.eager_microseconds(copy));

        const auto begin = values_.begin(), end = begin + columns;
        const double wanted = fold_.is_argmax ? static_cast<double>(std::max_element(begin, end) - begin)
                                              : std::accumulate(begin, end, 0.0) / static_cast<double>(columns);
        if (!(std::abs(first.values()[0] - wanted) < 1e-5)) throw std::runtime_error("the first row's result is wrong");
        const int64_t bytes = rows * (columns * element_bytes_ + 4 + (fold_.is_argmax ? element_bytes_ : 4));
        return static_cast<double>(bytes) / times[0] / (2 * set_bytes / copy_time);
    }

private:
    const TimedFold &fold_;
    const int64_t element_bytes_ = static_cast<int64_t>(sylvite_type_bytes(fold_.type));
    const DeviceMemory input_ = allocate_on_device(sets * set_bytes), copied_ = allocate_on_device(set_bytes);
    const Stream stream_;
    std::vector<double> values_;
};

void time_fold(const TimedFold &fold, uint64_t seed) {
    Random random(seed);
    const FoldTimer timer(fold, random);
    std::printf("| %s |", fold.name);
    for (const auto &[low, high] : bands) {
        double logarithms = 0, least = INFINITY;
        for (int i = 0; i < widths_in_band; i++) {
            const int drawn = random.between(low, high), columns = i % 2 == 0 ? drawn | 1 : drawn / 8 * 8;
            const double share = timer.share_of_copy(columns);
            logarithms += std::log(share);
            least = std::min(least, share);
        }
        std::printf(" %.0f (%.0f) |", 100 * std::exp(logarithms / widths_in_band), 100 * least);
    }
    std::printf(" %.0f |\n", 100 * timer.share_of_copy(262144));
}

} // namespace
} // namespace sylvite::oracle

int main(int argc, char **argv) try {
    const std::optional<sylvite::Device> gpu = sylvite::oracle::usable_gpu();
    if (!gpu) throw std::runtime_error("there is no GPU");
    const uint64_t seed = argc > 1 ? std::stoull(argv[1]) : std::random_device()();
    std::printf("%s, seed %s. Percent of a copy's bandwidth: geometric mean (least)\n", gpu->name,
                std::to_string(seed).c_str());
    std::puts("| Fold | 32 to 256 | 257 to 2048 | 2049 to 16384 | 16385 to 262144 | 262144 |");
    sylvite::oracle::time_fold({"argmax, BF16", row_argmax_bfloat16, SYLVITE_BF16, true}, seed);
    sylvite::oracle::time_fold({"argmax, FP32", row_argmax_float32, SYLVITE_F32, true}, seed);
    sylvite::oracle::time_fold({"Welford, BF16", row_variance_bfloat16, SYLVITE_BF16, false}, seed);
    sylvite::oracle::time_fold({"Welford, FP32", row_variance_float32, SYLVITE_F32, false}, seed);
} catch (const std::exception &error) {
    std::fprintf(stderr, "time_folds: %s\n", error.what());
    return 1;
}
