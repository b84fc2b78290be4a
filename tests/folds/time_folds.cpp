// Times autoscheduled folds over tuples against a device copy, at drawn widths. Usage: time_folds [SEED]
#include "abi/pipeline.h"
#include "normalise_bfloat16.h"
#include "row_argmax_bfloat16.h"
#include "row_argmax_float32.h"
#include "row_argmax_int8.h"
#include "row_exponentials_bfloat16.h"
#include "row_variance_bfloat16.h"
#include "row_variance_float32.h"
#include "strided_argmax_bfloat16.h"
#include "strided_variance_bfloat16.h"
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

using Values = std::vector<double>;

double index_of_greatest(const Values &row) {
    return static_cast<double>(std::ranges::max_element(row) - row.begin());
}

double greatest(const Values &row) {
    return std::ranges::max(row);
}

double mean(const Values &row) {
    return std::accumulate(row.begin(), row.end(), 0.0) / static_cast<double>(row.size());
}

double first_normalised(const Values &row) {
    const double centre = mean(row);
    double squares = 0;
    for (const double value : row) squares += (value - centre) * (value - centre);
    return (row[0] - centre) / std::sqrt(squares / static_cast<double>(row.size()));
}

enum class Form { contiguous, strided, writes_elements };

struct TimedFold {
    const char *name;
    const sylvite_pipeline *pipeline;
    sylvite_type input;
    std::vector<sylvite_type> outputs;
    double (*first_result)(const Values &first_row);
    Form form = Form::contiguous;
};

std::vector<TimedFold> timed_folds() {
    constexpr sylvite_type bf16 = SYLVITE_BF16, f32 = SYLVITE_F32, i32 = SYLVITE_I32;
    return {{"argmax, BF16", row_argmax_bfloat16_pipeline(), bf16, {i32, bf16}, index_of_greatest},
            {"argmax, FP32", row_argmax_float32_pipeline(), f32, {i32, f32}, index_of_greatest},
            {"argmax, int8", row_argmax_int8_pipeline(), SYLVITE_I8, {i32, SYLVITE_I8}, index_of_greatest},
            {"Welford, BF16", row_variance_bfloat16_pipeline(), bf16, {f32, f32}, mean},
            {"Welford, FP32", row_variance_float32_pipeline(), f32, {f32, f32}, mean},
            {"Online softmax, BF16", row_exponentials_bfloat16_pipeline(), bf16, {f32, f32}, greatest},
            {"Strided argmax, BF16",
             strided_argmax_bfloat16_pipeline(),
             bf16,
             {i32, bf16},
             index_of_greatest,
             Form::strided},
            {"Strided Welford, BF16", strided_variance_bfloat16_pipeline(), bf16, {f32, f32}, mean, Form::strided},
            {"Welford, then normalise, BF16",
             normalise_bfloat16_pipeline(),
             bf16,
             {bf16},
             first_normalised,
             Form::writes_elements}};
}

int64_t bytes_of(sylvite_type type) {
    return static_cast<int64_t>(sylvite_type_bytes(type));
}

class FoldTimer {
public:
    /// Each set repeats the same normal values.
    FoldTimer(const TimedFold &fold, Random &random) : fold_(fold) {
        Array drawn(fold.input, {drawn_elements}, SYLVITE_DEVICE);
        const bool is_integer = fold.input == SYLVITE_I8;
        values_ =
            drawn.fill([&](int64_t) { return is_integer ? std::round(40 * random.bell()) : random.bell(); }).values();
        const int64_t bytes = drawn_elements * bytes_of(fold.input);
        for (int64_t at = 0; at < sets * set_bytes; at += bytes)
            check_cuda(cudaMemcpy(input_.get() + at, drawn.tensor().data, bytes, cudaMemcpyDeviceToDevice));
        check_cuda(cudaDeviceSynchronize());
    }

    /// The bytes that it reads and writes in a second, over those of a copy.
    [[nodiscard]] double share_of_copy(int64_t columns) const {
        const bench::Work ours = [&](int set) { run(columns, set); };
        const bench::Work copy = [&](int set) {
            check_cuda(cudaMemcpyAsync(output_.get(), input_.get() + set * set_bytes, set_bytes,
                                       cudaMemcpyDeviceToDevice, stream_.handle));
        };
        const bench::Timer timer(stream_, sets);
        const std::vector<double> times = timer.compare({ours, copy}, 3, 600);
        // In a graph, a large copy may go to a copy engine, at two thirds of the speed.
        const double copy_time = std::min(times[1], timer.eager_microseconds(copy));
        check_first_result(columns);
        return static_cast<double>(bytes_moved(columns)) / times[0] / (2 * set_bytes / copy_time);
    }

private:
    /// Strided rows of an odd width come in an odd number, so that their lines too are unaligned.
    [[nodiscard]] int64_t rows_of(int64_t columns) const {
        const int64_t rows = set_bytes / bytes_of(fold_.input) / columns;
        return fold_.form == Form::strided ? rows / 8 * 8 - columns % 2 : rows;
    }

    [[nodiscard]] int64_t bytes_moved(int64_t columns) const {
        int64_t bytes = columns * bytes_of(fold_.input);
        for (const sylvite_type type : fold_.outputs)
            bytes += bytes_of(type) * (fold_.form == Form::writes_elements ? columns : 1);
        return rows_of(columns) * bytes;
    }

    void run(int64_t columns, int set) const {
        const int64_t rows = rows_of(columns);
        const char *input = input_.get() + set * set_bytes;
        std::vector tensors = {fold_.form == Form::strided ? Tensor(input, fold_.input, {columns, rows})
                                                           : Tensor(input, fold_.input, {rows, columns})};
        const char *output = output_.get();
        for (const sylvite_type type : fold_.outputs) {
            tensors.push_back(fold_.form == Form::writes_elements ? Tensor(output, type, {rows, columns})
                                                                  : Tensor(output, type, {rows}));
            output += set_bytes / 2;
        }
        std::vector<const void *> arguments;
        arguments.reserve(tensors.size());
        for (const sylvite_tensor &tensor : tensors) arguments.push_back(&tensor);
        Options options;
        options.stream = stream_.handle;
        check(sylvite_run_pipeline(fold_.pipeline, arguments.data(), &options));
    }

    void check_first_result(int64_t columns) const {
        run(columns, 0);
        stream_.wait();
        Array first(fold_.outputs[0], {1}, SYLVITE_DEVICE);
        check_cuda(
            cudaMemcpy(first.tensor().data, output_.get(), bytes_of(fold_.outputs[0]), cudaMemcpyDeviceToDevice));
        const int64_t stride = fold_.form == Form::strided ? rows_of(columns) : 1;
        Values row(columns);
        for (int64_t i = 0; i < columns; i++) row[i] = values_[i * stride % drawn_elements];
        const std::string mismatch = first.mismatch({fold_.first_result(row)}, {1e-4});
        if (!mismatch.empty()) throw std::runtime_error("the first row's result is wrong: " + mismatch);
    }

    const TimedFold &fold_;
    const DeviceMemory input_ = allocate_on_device(sets * set_bytes), output_ = allocate_on_device(set_bytes);
    const Stream stream_;
    Values values_;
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
    for (const auto &fold : sylvite::oracle::timed_folds()) sylvite::oracle::time_fold(fold, seed);
} catch (const std::exception &error) {
    std::fprintf(stderr, "time_folds: %s\n", error.what());
    return 1;
}
