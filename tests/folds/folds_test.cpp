// Each pipeline of generators.cpp against its serial loop in float64, with every variant forced.
#include "abi/pipeline.h"
#include "attend.h"
#include "best_channel.h"
#include "least_places_float16.h"
#include "least_places_uint8.h"
#include "nan_selections_bfloat16.h"
#include "nan_selections_float32.h"
#include "normalise_bfloat16.h"
#include "planning/families.h"
#include "row_argmax_bfloat16.h"
#include "row_argmax_float32.h"
#include "row_argmax_float64.h"
#include "row_argmax_int8.h"
#include "row_exponentials_bfloat16.h"
#include "row_statistics.h"
#include "row_trend.h"
#include "row_variance_bfloat16.h"
#include "row_variance_float32.h"
#include "standardise.h"
#include "strided_argmax_bfloat16.h"
#include "strided_variance_bfloat16.h"
#include "tests/runtime/support.h"
#include "tied_selections.h"
#include "total_variation.h"
#include "wide_stencil.h"

#include <map>

namespace sylvite::oracle {
namespace {

using Row = std::span<const double>;
constexpr double infinity = INFINITY;

/// One output's elements, with the error that each may have.
struct Wanted {
    Values values, slack;

    void add(double value, double error = 0) {
        values.push_back(value);
        slack.push_back(error);
    }
};

struct FoldCase {
    const sylvite_pipeline *pipeline;
    sylvite_type input;
    std::vector<sylvite_type> outputs;
    std::function<void(Row, std::vector<Wanted> &)> serial_loop; // Adds one row's results to each output.
    std::vector<Data> data = {Data::ordinary, Data::peaks,    Data::mixed, Data::infinities,
                              Data::offset,   Data::negative, Data::nans,  Data::zeros};
    double limit = 1e30;
    bool writes_elements = false;
    bool is_strided = false; // The pipeline folds along its input's outer dimension.
};

/// Every third row is rounded to whole numbers, so that it has ties.
Values draw_rows(const FoldCase &c, Data data, int64_t rows, int64_t columns, Random &random) {
    const bool is_integer = sylvite_type_bytes(c.input) == 1;
    const sylvite_type drawn_as = sylvite_type_bytes(c.input) == 2 ? c.input : SYLVITE_F32;
    Values x = columns > 0 ? draw_lines(data, drawn_as, rows, columns, c.limit, random) : Values();
    for (int64_t i = 0; i < std::ssize(x); i++) {
        if (is_integer) x[i] = std::clamp(x[i] * 40, -128.0, 127.0) + (c.input == SYLVITE_U8 ? 128 : 0);
        if (is_integer || i / columns % 3 == 1) x[i] = std::round(x[i]);
        if (c.input == SYLVITE_F64 && i / columns % 3 == 2) x[i] *= 1 + 1e-12 * random.fraction();
    }
    return x;
}

void need_variants(const sylvite_pipeline *pipeline, sylvite_memory memory) {
    if (variants_for(pipeline, memory).empty()) SKIP("it was not compiled for this GPU");
}

/// Returns false if the variant can't take these tensors.
bool check_variant(const FoldCase &c, const Array &x, const Layout &layout, const std::vector<Wanted> &wanted,
                   const std::string &variant) {
    Tensor input = x.tensor();
    std::vector<int64_t> shape = {input.shape[0]};
    if (c.writes_elements) shape.push_back(input.shape[1]);
    if (c.is_strided) {
        std::swap(input.shape[0], input.shape[1]);
        std::swap(input.strides[0], input.strides[1]);
    }
    std::vector<Array> outputs;
    outputs.reserve(c.outputs.size());
    std::vector<const void *> arguments = {static_cast<const sylvite_tensor *>(&input)};
    for (const sylvite_type type : c.outputs) {
        const Array &out = outputs.emplace_back(type, shape, input.memory, c.writes_elements ? layout : Layout{});
        arguments.push_back(static_cast<const sylvite_tensor *>(&out.tensor()));
    }
    Options options = forcing(variant);
    if (variant.empty()) options.variant = nullptr;
    const sylvite_status status = sylvite_run_pipeline(c.pipeline, arguments.data(), &options);
    if (status != SYLVITE_OK && std::string(sylvite_last_error()).find("can't take these rows") != std::string::npos)
        return false;
    check(status);
    for (size_t i = 0; i < outputs.size(); i++) {
        CAPTURE(variant, i);
        REQUIRE_THAT(outputs[i].mismatch(wanted[i].values, wanted[i].slack), Catch::Matchers::Equals(""));
    }
    return true;
}

void check_fold(const FoldCase &c, sylvite_memory memory) {
    using Shape = std::array<int64_t, 2>;
    const std::array shapes = {Shape{3, 0},     Shape{70, 1},   Shape{300, 7},   Shape{67, 40},
                               Shape{260, 255}, Shape{272, 75}, Shape{530, 128}, Shape{33, 1024},
                               Shape{40, 1031}, Shape{5, 9000}, Shape{3, 40003}, Shape{2, 262144}};
    const std::array layouts = {Layout{}, Layout{.align = 1, .offset = 3}, Layout{.transposed = true, .align = 1}};
    need_variants(c.pipeline, memory);
    std::map<std::string, int> runs;
    for (const std::string &variant : variants_for(c.pipeline, memory)) runs[variant] = 0;
    if (memory == SYLVITE_DEVICE) runs[""] = 0; // The runtime's own choice.
    Random random(1);
    size_t turn = 0;
    for (const auto &[rows, columns] : shapes) {
        for (const Data data : c.data) {
            const size_t which_layout = turn++ % layouts.size();
            if (columns > 10000 && memory == SYLVITE_HOST && data != Data::ordinary) continue;
            const Layout &layout = layouts.at(which_layout);
            CAPTURE(sylvite_pipeline_name(c.pipeline), rows, columns, name_of(data), which_layout);
            Array x(c.input, {rows, columns}, memory, layout);
            const Values values = x.fill(draw_rows(c, data, rows, columns, random)).values();
            std::vector<Wanted> wanted(c.outputs.size());
            for (int64_t row = 0; row < rows; row++) c.serial_loop(Row(values).subspan(row * columns, columns), wanted);
            for (auto &[variant, count] : runs) count += check_variant(c, x, layout, wanted, variant) ? 1 : 0;
        }
    }
    for (const auto &[variant, count] : runs) {
        CAPTURE(variant);
        CHECK(count >= 3);
    }
}

struct Best {
    double key, index;
};

/// Runs `step(best, term)` along the row.
template <class Step>
Best fold_best(Row x, Best best, const Step &step) {
    for (size_t i = 0; i < x.size(); i++) best = step(best, Best{x[i], static_cast<double>(i)});
    return best;
}

double greater_or_nan(double a, double b) {
    return std::isnan(a) || a > b ? a : b;
}

Best stopping_at_nan(Row x, double first_index) {
    return fold_best(x, {-infinity, first_index}, [](Best best, Best term) {
        return Best{greater_or_nan(best.key, term.key), term.key > best.key ? term.index : best.index};
    });
}

/// Of some samples, and `count` earlier ones with the given mean and squared deviations.
struct Spread {
    double count = 0, mean = 0, squares = 0;
    double mean_error = 0, squares_error = 0;

    /// The errors are those of a serial loop in FP32, which rounds the mean at each step.
    Spread &add(Row x) {
        double largest = std::abs(mean);
        for (const double sample : x) {
            const double delta = sample - mean;
            mean += delta / ++count;
            squares += delta * (sample - mean);
            largest = std::max(largest, std::abs(sample));
        }
        const double roundings = (4 + 2 * std::sqrt(count)) * fp32_rounding;
        mean_error = roundings * largest + 1e-40;
        squares_error = 4 * roundings * squares + 2 * mean_error * std::sqrt(squares * count) + 1e-36;
        return *this;
    }
};

/// The online softmax's peak and sum.
std::pair<double, double> fold_exponentials(Row x) {
    double peak = -infinity, sum = 0;
    for (const double key : x) {
        const double grown = greater_or_nan(peak, key);
        sum = sum * std::exp(peak - grown) + std::exp(key - grown);
        peak = grown;
    }
    return {peak, sum};
}

double roundings_in_sum(Row x) {
    return (16 + static_cast<double>(x.size()) / 4) * fp32_rounding;
}

const std::vector<Data> for_integers = {Data::ordinary, Data::peaks, Data::negative, Data::infinities};
const std::vector<Data> finite_or_nan = {Data::ordinary, Data::peaks, Data::mixed, Data::offset,
                                         Data::negative, Data::nans,  Data::zeros};

TEST_ON_BOTH(inline_argmax, "argmax() finds the first of the greatest, in any type") {
    for (const auto &[pipeline, type] : {std::pair(row_argmax_bfloat16_pipeline(), SYLVITE_BF16),
                                         {strided_argmax_bfloat16_pipeline(), SYLVITE_BF16},
                                         {row_argmax_float32_pipeline(), SYLVITE_F32},
                                         {row_argmax_float64_pipeline(), SYLVITE_F64},
                                         {row_argmax_int8_pipeline(), SYLVITE_I8}}) {
        const double lowest = type == SYLVITE_I8 ? -128 : -infinity;
        FoldCase c{pipeline, type, {SYLVITE_I32, type}, [&](Row x, std::vector<Wanted> &out) {
                       const Best found = fold_best(
                           x, {lowest, 0}, [](Best best, Best term) { return term.key > best.key ? term : best; });
                       out[0].add(found.index);
                       out[1].add(found.key);
                   }};
        if (type == SYLVITE_I8) c.data = for_integers;
        c.is_strided = pipeline == strided_argmax_bfloat16_pipeline();
        check_fold(c, memory);
    }
}

TEST_ON_BOTH(ties, "ties, masks and initial values go as the serial loop says") {
    const auto serial_loop = [](Row x, std::vector<Wanted> &out) {
        const Best last_least = fold_best(x, {1, -1}, [](Best b, Best t) { return t.key <= b.key ? t : b; });
        const Best widest = fold_best(x, {0, -1}, [](Best b, Best t) {
            return std::fmod(t.index, 3) != 1 && std::abs(b.key) < std::abs(t.key) ? t : b;
        });
        const Best by_index = fold_best(x, {-infinity, 5}, [](Best b, Best t) {
            return t.key > b.key || (t.key == b.key && t.index < b.index) ? t : b;
        });
        const Best from_first =
            fold_best(x, {0, -1}, [](Best b, Best t) { return t.index == 0 || t.key > b.key ? t : b; });
        out[0].add(last_least.index);
        out[1].add(last_least.index < 0 ? 7 : x[x.size() - 1 - static_cast<size_t>(last_least.index)]);
        out[2].add(widest.key);
        out[3].add(widest.index);
        out[4].add(by_index.index);
        out[5].add(from_first.index);
    };
    check_fold({tied_selections_pipeline(), SYLVITE_BF16, std::vector<sylvite_type>(6, SYLVITE_F32), serial_loop},
               memory);
}

TEST_ON_BOTH(nans, "NaN goes as the serial loop says") {
    const auto serial_loop = [](Row x, std::vector<Wanted> &out) {
        const Best start = {-infinity, -1}, stops = stopping_at_nan(x, -1);
        const Best first_nan = fold_best(x, start, [](Best b, Best t) {
            return t.key > b.key || (std::isnan(t.key) && !std::isnan(b.key)) ? t : b;
        });
        const Best restarts = fold_best(x, start, [](Best b, Best t) { return b.key >= t.key ? b : t; });
        const Best runs_on = fold_best(x, start, [](Best b, Best t) {
            return Best{greater_or_nan(b.key, t.key), b.key > t.key ? b.index : t.index};
        });
        size_t i = 0;
        for (const double value :
             {first_nan.index, stops.key, stops.index, restarts.key, restarts.index, runs_on.index})
            out[i++].add(value);
    };
    for (const auto &[pipeline, type] : {std::pair(nan_selections_float32_pipeline(), SYLVITE_F32),
                                         {nan_selections_bfloat16_pipeline(), SYLVITE_BF16}}) {
        FoldCase c{pipeline, type, std::vector<sylvite_type>(6, SYLVITE_F32), serial_loop};
        c.data.insert(c.data.end(), {Data::nans, Data::nans}); // For each layout.
        check_fold(c, memory);
    }
}

TEST_ON_BOTH(narrow_keys, "the least of 8-bit and 16-bit keys is found, whichever tie wins") {
    for (const auto &[pipeline, type] :
         {std::pair(least_places_float16_pipeline(), SYLVITE_F16), {least_places_uint8_pipeline(), SYLVITE_U8}}) {
        const Best start = {type == SYLVITE_U8 ? 255 : infinity, -1};
        FoldCase c{pipeline, type, std::vector<sylvite_type>(3, SYLVITE_I32), [&](Row x, std::vector<Wanted> &out) {
                       out[0].add(fold_best(x, start, [](Best b, Best t) { return t.key <= b.key ? t : b; }).index);
                       out[1].add(fold_best(x, start, [](Best b, Best t) { return t.key < b.key ? t : b; }).index);
                       out[2].add(fold_best(x, start, [](Best b, Best t) {
                                      return t.key < b.key || std::isnan(t.key) ? t : b;
                                  }).index);
                   }};
        c.data.insert(c.data.end(), {Data::subnormal, Data::nans});
        if (type == SYLVITE_U8) c.data = for_integers;
        check_fold(c, memory);
    }
}

TEST_ON_BOTH(welford, "Welford's method keeps its accuracy") {
    const auto serial_loop = [](Row x, std::vector<Wanted> &out) {
        const Spread spread = Spread().add(x);
        out[0].add(spread.mean, spread.mean_error);
        out[1].add(spread.squares / spread.count, spread.squares_error / spread.count);
    };
    for (const auto &[pipeline, type] : {std::pair(row_variance_bfloat16_pipeline(), SYLVITE_BF16),
                                         {row_variance_float32_pipeline(), SYLVITE_F32},
                                         {strided_variance_bfloat16_pipeline(), SYLVITE_BF16}}) {
        FoldCase c{pipeline, type, {SYLVITE_F32, SYLVITE_F32}, serial_loop, finite_or_nan, 1e15};
        c.is_strided = pipeline == strided_variance_bfloat16_pipeline();
        check_fold(c, memory);
    }
}

TEST_ON_BOTH(online_softmax, "the online softmax keeps its peak and its sum") {
    const auto serial_loop = [](Row x, std::vector<Wanted> &out) {
        const auto [peak, sum] = fold_exponentials(x);
        out[0].add(peak);
        out[1].add(sum, 4 * roundings_in_sum(x) * sum);
    };
    check_fold({row_exponentials_bfloat16_pipeline(), SYLVITE_BF16, {SYLVITE_F32, SYLVITE_F32}, serial_loop}, memory);
}

TEST_ON_BOTH(weighted_softmax, "a softmax with weights and a bias takes lines of any size, in any rows") {
    need_variants(attend_pipeline(), memory);
    constexpr int64_t batches = 3, rows = 47;
    Random random(2);
    for (const int64_t columns : {1, 2, 37, 64, 301}) {
        for (const Data data : {Data::ordinary, Data::peaks, Data::offset, Data::nans}) {
            const Layout dense{.align = 1, .offset = data == Data::ordinary ? 0 : 3};
            Array x(SYLVITE_BF16, {batches, rows, columns}, memory, dense),
                bias(SYLVITE_F32, {batches, columns}, memory);
            Array values = integers(SYLVITE_I8, {batches, rows, columns}, memory, -128, 127, dense);
            Values keys = x.fill(draw_lines(data, SYLVITE_BF16, batches * rows, columns, 1e4, random)).values();
            const Values biases = bias.fill([&](int64_t) { return random.between(-3, 3); }).values(),
                         weights = values.values();
            Wanted shares, means;
            for (int64_t row = 0; row < batches * rows; row++) {
                const std::span<double> own = std::span(keys).subspan(row * columns, columns);
                for (int64_t i = 0; i < columns; i++)
                    own[i] = static_cast<float>(own[i] + biases[row / rows * columns + i]);
                const auto [peak, sum] = fold_exponentials(own);
                double mean = 0;
                for (int64_t i = 0; i < columns; i++) {
                    const double share = std::exp(own[i] - peak) / sum;
                    shares.add(share,
                               (4 * roundings_in_sum(own) + 2 * (peak - own[i]) * fp32_rounding) * share + 1e-37);
                    mean += share * weights[row * columns + i];
                }
                means.add(mean, 4 * roundings_in_sum(own) * 128);
            }
            for (const std::string &variant : variants_for(attend_pipeline(), memory)) {
                CAPTURE(columns, name_of(data), variant);
                Array out(SYLVITE_F32, {batches, rows, columns}, memory, dense),
                    mean(SYLVITE_F32, {batches, rows}, memory);
                const Options options = forcing(variant);
                check(attend(&x.tensor(), &values.tensor(), &bias.tensor(), &out.tensor(), &mean.tensor(), &options));
                REQUIRE_THAT(out.mismatch(shares.values, shares.slack), Catch::Matchers::Equals(""));
                REQUIRE_THAT(mean.mismatch(means.values, means.slack), Catch::Matchers::Equals(""));
            }
        }
    }
}

TEST_ON_BOTH(middle_dimension, "argmax() along a middle dimension takes lines of any size and alignment") {
    need_variants(best_channel_pipeline(), memory);
    using Shape = std::array<int64_t, 3>;
    for (const auto &[batches, channels, width] :
         {Shape{5, 3, 7}, Shape{3, 37, 256}, Shape{2, 70, 1001}, Shape{2, 4099, 40}}) {
        CAPTURE(batches, channels, width);
        Array x = integers(SYLVITE_F32, {batches, channels, width}, memory, -99, 99, {.align = 1, .offset = 1});
        Array y = integers(SYLVITE_I8, {batches, channels, width}, memory, -128, 127, {.align = 1, .gap = 2});
        Array bias = integers(SYLVITE_F32, {channels}, memory, -9, 9), found(SYLVITE_I32, {batches, width}, memory);
        const Values xs = x.values(), ys = y.values(), biases = bias.values();
        Values wanted, keys(channels);
        for (int64_t row = 0; row < batches * width; row++) {
            const int64_t first = row / width * channels * width + row % width;
            for (int64_t i = 0; i < channels; i++) keys[i] = xs[first + i * width] + ys[first + i * width] + biases[i];
            wanted.push_back(static_cast<double>(std::ranges::max_element(keys) - keys.begin()));
        }
        check(best_channel(&x.tensor(), &y.tensor(), &bias.tensor(), &found.tensor(), nullptr));
        CHECK_THAT(found.mismatch(wanted), Catch::Matchers::Equals(""));
    }
}

TEST_ON_BOTH(hazards, "a loop nest's Tuple reads its old components, even inside calls") {
    need_variants(total_variation_pipeline(), memory);
    constexpr int64_t rows = 70, columns = 37;
    Array x = integers(SYLVITE_F32, {rows, columns}, memory, -99, 99);
    Array last(SYLVITE_F32, {rows}, memory), variation(SYLVITE_F32, {rows}, memory);
    const Values values = x.values();
    Values previous(rows), total(rows);
    for (int64_t i = 0; i < rows * columns; i++) {
        total[i / columns] += std::abs(values[i] - previous[i / columns]);
        previous[i / columns] = values[i];
    }
    check(total_variation(&x.tensor(), &last.tensor(), &variation.tensor(), nullptr));
    CHECK_THAT(last.mismatch(previous), Catch::Matchers::Equals(""));
    CHECK_THAT(variation.mismatch(total), Catch::Matchers::Equals(""));
}

TEST_ON_BOTH(statistics, "plain folds, the online softmax and a masked Welford share a kernel") {
    const auto serial_loop = [](Row x, std::vector<Wanted> &out) {
        double sum = 0, sizes = 0, squares = 1, least = infinity, most = 0.5;
        Values positive;
        for (const double sample : x) {
            sum += sample;
            sizes += std::abs(sample);
            squares += sample * sample;
            least = -greater_or_nan(-least, -sample);
            most = greater_or_nan(most, sample);
            if (sample > 0) positive.push_back(sample);
        }
        const double roundings = roundings_in_sum(x), exponentials = fold_exponentials(x).second;
        const Spread spread = Spread{3, 2, 0.75}.add(positive);
        out[0].add(sum, roundings * sizes);
        out[1].add(squares, roundings * squares);
        out[2].add(least);
        out[3].add(most);
        out[4].add(exponentials, 4 * roundings * exponentials);
        out[5].add(spread.count);
        out[6].add(spread.mean, 4 * spread.mean_error);
        out[7].add(spread.squares / spread.count, 4 * spread.squares_error / spread.count);
    };
    check_fold({row_statistics_pipeline(), SYLVITE_F32, std::vector<sylvite_type>(8, SYLVITE_F32), serial_loop,
                finite_or_nan, 1e15},
               memory);
}

TEST_ON_BOTH(masked_online, "the online softmax skips minus infinity, unless its row starts with that") {
    need_variants(row_statistics_pipeline(), memory);
    Array x(SYLVITE_F32, {3, 3}, memory);
    x.fill({2, -infinity, 2, -infinity, 2, 2, -infinity, -infinity, -infinity});
    std::vector<Array> all;
    for (int i = 0; i < 8; i++) all.emplace_back(SYLVITE_F32, std::vector<int64_t>{3}, memory);
    const auto out = [&](int i) { return &all[i].tensor(); };
    check(row_statistics(&x.tensor(), out(0), out(1), out(2), out(3), out(4), out(5), out(6), out(7), nullptr));
    CHECK_THAT(all[4].mismatch({2, NAN, NAN}, {1e-6, 0, 0}), Catch::Matchers::Equals(""));
}

TEST_ON_BOTH(stored_tuples, "stored Tuples hold a covariance and an argmin") {
    const auto serial_loop = [](Row x, std::vector<Wanted> &out) {
        Values parities(x.size());
        for (size_t i = 0; i < x.size(); i++) parities[i] = static_cast<double>(i % 2);
        const Spread a = Spread().add(x), b = Spread().add(parities);
        double comoment = 0;
        for (size_t i = 0; i < x.size(); i++) comoment += (x[i] - a.mean) * (parities[i] - b.mean);
        out[0].add(a.mean, a.mean_error);
        out[1].add(b.mean, b.mean_error);
        out[2].add(comoment, 4 * a.mean_error * a.count);
        const Best least = fold_best(x, {infinity, 0}, [](Best best, Best t) { return t.key < best.key ? t : best; });
        out[3].add(fold_best(x, {0, -1}, [](Best best, Best t) { return t.key > 0 ? t : best; }).index - least.index);
    };
    check_fold({row_trend_pipeline(),
                SYLVITE_F32,
                {SYLVITE_F32, SYLVITE_F32, SYLVITE_F32, SYLVITE_I32},
                serial_loop,
                finite_or_nan,
                1e15},
               memory);
}

TEST_ON_BOTH(pointwise_after, "the results of folds over tuples serve pointwise work along the row") {
    bool clears_peak = true;
    const auto serial_loop = [&](Row x, std::vector<Wanted> &out) {
        const Spread spread = Spread().add(x);
        const double variance = spread.squares / spread.count + 1e-5F,
                     peak = clears_peak ? stopping_at_nan(x, 0).index : -1;
        for (size_t i = 0; i < x.size(); i++) {
            const double value = (x[i] - spread.mean) / std::sqrt(variance);
            const double error = spread.mean_error / std::sqrt(variance) +
                                 std::abs(value) * spread.squares_error / spread.count / variance;
            static_cast<double>(i) == peak ? out[0].add(0) : out[0].add(value, error);
        }
    };
    check_fold({standardise_pipeline(), SYLVITE_BF16, {SYLVITE_BF16}, serial_loop, finite_or_nan, 1e15, true}, memory);
    clears_peak = false;
    check_fold({normalise_bfloat16_pipeline(), SYLVITE_BF16, {SYLVITE_BF16}, serial_loop, finite_or_nan, 1e15, true},
               memory);
}

TEST_CASE("many short or strided rows go through shared memory, where that pays") {
    if (std::ranges::count(variant_names(normalise_bfloat16_pipeline()), "sm_90a.staged") == 0)
        SKIP("it was not compiled for Hopper");
    const Device device = planning::typical_device(90);
    ImaginaryMemory memory;
    const auto chosen = [&](const sylvite_pipeline *pipeline, const std::vector<Tensor> &tensors) {
        std::vector<const void *> arguments;
        arguments.reserve(tensors.size());
        for (const sylvite_tensor &tensor : tensors) arguments.push_back(&tensor);
        Choice choice;
        Options options;
        options.dry_run = &device;
        options.choice = &choice;
        check(sylvite_run_pipeline(pipeline, arguments.data(), &options));
        return std::string(choice.variant);
    };
    const auto totals = [&](int64_t rows) { return memory.place(SYLVITE_F32, {rows}, {}); };
    const auto variance = [&](int64_t rows, int64_t columns, int gap = 0) {
        return chosen(
            row_variance_bfloat16_pipeline(),
            {memory.place(SYLVITE_BF16, {rows, columns}, {.align = 1, .gap = gap}), totals(rows), totals(rows)});
    };
    CHECK(variance(1 << 20, 57) == "sm_90a.staged/1x1");
    CHECK(variance(1 << 20, 64) == "sm_90a.staged/2x1"); // One lane each would ask the same banks.
    CHECK(variance(100000, 57) == "sm_90a.staged/2x1");  // Or would leave the GPU short of threads.
    CHECK_THAT(variance(1 << 20, 57, 1), ContainsSubstring("peeled"));
    CHECK_THAT(variance(100, 57), ContainsSubstring("split"));
    CHECK_THAT(variance(10000, 9001), ContainsSubstring("peeled"));

    const auto normalised = [&](int64_t columns) {
        const Tensor x = memory.place(SYLVITE_BF16, {1 << 20, columns}, {.align = 1});
        return chosen(normalise_bfloat16_pipeline(), {x, memory.place(SYLVITE_BF16, {1 << 20, columns}, {.align = 1})});
    };
    CHECK_THAT(normalised(104), ContainsSubstring("staged"));
    CHECK_THAT(normalised(128), ContainsSubstring("block"));

    const auto strided = [&](int64_t rows, int64_t columns) {
        return chosen(strided_variance_bfloat16_pipeline(),
                      {memory.place(SYLVITE_BF16, {columns, rows}, {.align = 1}), totals(rows), totals(rows)});
    };
    CHECK_THAT(strided(32767, 4096), ContainsSubstring("transposed"));
    CHECK_THAT(strided(32768, 4096), ContainsSubstring("across"));
    CHECK_THAT(strided(1 << 20, 4), ContainsSubstring("strips"));
}

TEST_ON_BOTH(many_lines, "a pointwise kernel of many lines shrinks until it does not spill") {
    need_variants(wide_stencil_pipeline(), memory);
    CHECK(wide_stencil_pipeline()->slow_variants->name == nullptr);
    constexpr int64_t rows = 5, taps = 16, columns = 5000;
    Array x = integers(SYLVITE_F32, {rows + taps - 1, columns}, memory, -99, 99);
    const Values values = x.values();
    Values wanted(rows * columns);
    for (int64_t i = 0; i < rows * columns; i++)
        for (int64_t tap = 0; tap < taps; tap++) wanted[i] += values[i + tap * columns] * static_cast<double>(tap + 1);
    for (const std::string &variant : variants_for(wide_stencil_pipeline(), memory)) {
        CAPTURE(variant);
        Array out(SYLVITE_F32, {rows, columns}, memory);
        const Options options = forcing(variant);
        check(wide_stencil(&x.tensor(), &out.tensor(), &options));
        CHECK_THAT(out.mismatch(wanted), Catch::Matchers::Equals(""));
    }
}

} // namespace
} // namespace sylvite::oracle
