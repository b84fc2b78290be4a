// The figures in the docs that need pipelines of their own. They run only when asked for: runtime_tests "[figures]".
#include "abi/text.h"
#include "auto_linear.h"
#include "auto_softmax.h"
#include "min_max_scale.h"
#include "tests/runtime/stock_schedules.h"
#include "tests/runtime/support.h"
#include "tools/bench/arena.h"
#include "tools/bench/timer.h"

#include <chrono>

namespace sylvite::oracle {
namespace {

struct Bench {
    Bench() { options.stream = stream.handle; }

    /// Two of each, since calls alternate between them.
    std::array<Tensor, 2> take(sylvite_type type, std::initializer_list<int64_t> shape, bench::Fill fill) {
        int64_t count = 1;
        for (const int64_t size : shape) count *= size;
        return {Tensor(arena.take(type, count, fill), type, shape), Tensor(arena.take(type, count, fill), type, shape)};
    }

    [[nodiscard]] Values time(const std::vector<bench::Work> &sides) const {
        return bench::Timer(stream, 2).compare(sides, 4, 1000);
    }

    Stream stream;
    Options options;
    bench::Arena arena;
};

TEST_CASE("a row pipeline that is not shipped is as fast as softmax", "[.][figures]") {
    need_gpu();
    Bench b;
    double product = 1;
    for (const auto &[rows, columns] : {std::pair(524288, 256),
                                        {131072, 1024},
                                        {32768, 4096},
                                        {16384, 7168},
                                        {4096, 32768},
                                        {2048, 50257},
                                        {1024, 131072}}) {
        b.arena.reset();
        const auto x = b.take(SYLVITE_BF16, {rows, columns}, bench::Fill::normal),
                   out = b.take(SYLVITE_BF16, {rows, columns}, bench::Fill::nothing);
        const auto range = b.take(SYLVITE_F32, {rows}, bench::Fill::nothing);
        const Values times =
            b.time({[&](int i) { check(min_max_scale(&x.at(i), &out.at(i), &range.at(i), &b.options)); },
                    [&](int i) { softmax(x.at(i), -1, out.at(i), b.options); }});
        std::printf("%dx%d: min_max_scale %.1f us, softmax %.1f us\n", rows, columns, times[0], times[1]);
        product *= times[1] / times[0];
    }
    CHECK(std::pow(product, 1.0 / 7) > 0.95);
}

TEST_CASE("autoscheduled pipelines are as fast as hand-scheduled ones", "[.][figures]") {
    need_gpu();
    Bench b;
    Values ratios;
    const auto compare = [&](const std::string &name, const bench::Work &automatic, const bench::Work &by_hand) {
        const Values times = b.time({automatic, by_hand});
        std::printf("%s: autoscheduled %.1f us, by hand %.1f us\n", name.c_str(), times[0], times[1]);
        ratios.push_back(times[0] / times[1]);
    };
    for (const int m : {1, 16, 64, 128, 512, 2048, 4096}) {
        for (const auto &[n, k] : {std::pair(4096, 4096), {28672, 4096}, {5120, 13824}, {3072, 768}}) {
            b.arena.reset();
            const auto x = b.take(SYLVITE_BF16, {m, k}, bench::Fill::normal),
                       w = b.take(SYLVITE_BF16, {n, k}, bench::Fill::normal);
            const auto bias = b.take(SYLVITE_BF16, {n}, bench::Fill::normal),
                       out = b.take(SYLVITE_BF16, {m, n}, bench::Fill::nothing);
            compare(
                concat("linear ", m, "x", n, "x", k),
                [&](int i) { check(auto_linear(&x.at(i), &w.at(i), &bias.at(i), &out.at(i), &b.options)); },
                [&](int i) { linear(x.at(i), w.at(i), bias.at(i), SYLVITE_SILU, {}, out.at(i), b.options); });
        }
    }
    const auto x = b.take(SYLVITE_BF16, {131072, 1024}, bench::Fill::normal),
               shares = b.take(SYLVITE_BF16, {131072, 1024}, bench::Fill::nothing);
    compare(
        "softmax", [&](int i) { check(auto_softmax(&x.at(i), &shares.at(i), &b.options)); },
        [&](int i) { softmax(x.at(i), -1, shares.at(i), b.options); });

    double mean = 1;
    for (const double ratio : ratios) mean *= std::pow(ratio, 1.0 / static_cast<double>(ratios.size()));
    std::printf("Autoscheduled over hand-scheduled time: geometric mean %.3f, most %.3f\n", mean,
                std::ranges::max(ratios));
    CHECK(mean < 1.03);
}

TEST_CASE("the first call is quick once a context exists", "[.][figures]") {
    need_gpu();
    Bench b;
    const auto x = b.take(SYLVITE_BF16, {4096, 4096}, bench::Fill::normal),
               out = b.take(SYLVITE_BF16, {4096, 4096}, bench::Fill::nothing);
    const auto start = std::chrono::steady_clock::now();
    matmul(x[0], x[1].transposed(), out[0], b.options);
    b.stream.wait();
    const std::chrono::duration<double, std::milli> taken = std::chrono::steady_clock::now() - start;
    std::printf("The first call: %.1f ms\n", taken.count());
    CHECK(taken.count() < 20);
}

TEST_CASE("our schedules beat those of Halide's autoschedulers", "[.][figures]") {
    need_gpu();
    Bench b;
    const auto a = b.take(SYLVITE_BF16, {2048, 2048}, bench::Fill::normal),
               weight = b.take(SYLVITE_E4M3, {2048, 2048}, bench::Fill::normal);
    const auto product = b.take(SYLVITE_BF16, {2048, 2048}, bench::Fill::nothing);
    const auto x = b.take(SYLVITE_BF16, {131072, 1024}, bench::Fill::normal),
               shares = b.take(SYLVITE_BF16, {131072, 1024}, bench::Fill::nothing);
    const Values ours =
        b.time({[&](int i) { scaled_mm(a.at(i), weight.at(i).transposed(), {}, {}, product.at(i), {}, b.options); },
                [&](int i) { softmax(x.at(i), -1, shares.at(i), b.options); }});
    std::printf("Sylvite: matmul %.1f us, softmax %.1f us\n", ours[0], ours[1]);
    for (const StockSchedule &schedule : stock_schedules) {
        const Values theirs =
            b.time({[&](int i) { check(schedule.matmul(&a.at(i), &weight.at(i), &product.at(i), &b.options)); },
                    [&](int i) { check(schedule.softmax(&x.at(i), &shares.at(i), &b.options)); }});
        std::printf("%s: matmul %.1f us, softmax %.1f us\n", schedule.autoscheduler, theirs[0], theirs[1]);
        CHECK((ours[0] < theirs[0] && ours[1] < theirs[1]));
    }
}

} // namespace
} // namespace sylvite::oracle
