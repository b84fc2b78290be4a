// sylvite-bench: times Sylvite against a peer, by the method in docs/performance.md.
#include "abi/text.h"
#include "tools/bench/cublaslt_peer.h"
#include "tools/bench/report.h"
#include "tools/bench/variants.h"
#include "tools/common/cells.h"
#include "tools/common/modes.h"

#include <algorithm>
#include <iostream>

namespace sylvite::bench {
namespace {

using tools::CommandLine;
using tools::Shape;

constexpr const char *suite =
#include "suite.inc"
    ;

constexpr const char *usage = R"(Usage: sylvite-bench [OPTION]... [MxNxK | RxC]...
Times each shape in each mode, and checks the result. With no shapes, it takes the built-in suite.

  --mode A,B       what to compute (bf16)
  --shapes FILE    a list of shapes
  --random N       N seeded random shapes (--seed S)
  --group A,B      only these groups of the list
  --min-m M        only shapes with at least M rows
  --layout A,B     how the operands are stored: mk or km, and nk or kn (mk,nk)
  --out TYPE       the output's type
  --type TYPE      the input's type, for rows
  --peer NAME      for products: cublaslt or sylvite, on the bare product, or none. Rows are timed against a copy
  --variant NAME   force this variant
  --batch-invariant
                   time that mode against the usual one
  --all-variants   time the likeliest variants (--candidates N; 32) against the default choice
  --host-time      time the call on the host, not the kernel
  --rounds N       how often each side is timed (8)
  --json           print JSON instead of a table

Modes:
)";

std::vector<Shape> chosen_shapes(const CommandLine &line) {
    std::vector<Shape> shapes = tools::given_shapes(line);
    std::ranges::copy(tools::random_shapes(static_cast<int>(line.number("random", 0, 1, 100000)),
                                           line.number("seed", 1, 0, INT32_MAX)),
                      std::back_inserter(shapes));
    if (shapes.empty()) shapes = tools::parse_shape_list(suite, "the suite");
    std::vector<std::string> groups = line.list("group");
    for (std::string &group : groups) {
        group = tools::plainly_spelled(group);
        if (std::ranges::count(shapes, group, &Shape::group) == 0)
            std::cerr << "sylvite-bench: --group names \"" << group << "\", but no shape is in that group\n";
    }
    const long least_m = line.number("min-m", 0, 0, INT32_MAX);
    std::erase_if(shapes, [&](const Shape &shape) {
        return shape.m < least_m || (!groups.empty() && std::ranges::count(groups, shape.group) == 0);
    });
    if (shapes.empty()) throw std::invalid_argument("--group and --min-m leave no shapes");
    return shapes;
}

oracle::Product bare_product(oracle::Product p) {
    if (p.is_gated()) p.n *= 2;
    p.operation = sylvite_type_bytes(p.b_type) == 1 ? oracle::Operation::scaled_mm : oracle::Operation::matmul;
    std::tie(p.bias_type, p.activation, p.residual) = std::tuple(0, SYLVITE_IDENTITY, false);
    return p;
}

class Benchmark {
public:
    Benchmark(const CommandLine &line, const Device &device)
        : line_(line), rounds_(static_cast<int>(line.number("rounds", 8, 1, 1000))),
          setting_{line.text("variant"), line.has("batch-invariant")},
          report_(device.name, line.has("json"), line.has("all-variants")) {}

    void run(const Shape &shape, const std::string &mode) {
        arena_.reset();
        Result result;
        result.shape = shape;
        result.mode = mode;
        if (shape.is_product()) {
            const double teraflops = 2e-12 * static_cast<double>(shape.m * shape.n) * static_cast<double>(shape.k);
            measure(Workload(tools::product_in_mode(mode, shape, line_), arena_, stream_), result, teraflops);
        } else {
            const RowWorkload workload(tools::rows_in_mode(mode, shape, line_), arena_, stream_);
            measure(workload, result, workload.bytes * 1e-9);
        }
    }

    bool finish() { return report_.finish(); }

private:
    template <class AnyWorkload>
    void measure(const AnyWorkload &workload, Result result, double work_done) {
        const auto add = [&] {
            result.rate = line_.has("host-time") ? 0 : 1e6 * work_done / result.microseconds;
            report_.add(result);
        };
        if (!line_.has("all-variants")) {
            if (setting_.batch_invariant) {
                result.peer = "default";
                time_sides(workload, workload.timer(), {workload.ours(setting_), workload.ours({})}, result);
            } else {
                compare_with_peer(workload, result);
            }
            add();
            return;
        }
        std::vector<VariantTime> times =
            time_variants(workload, {rounds_, static_cast<size_t>(line_.number("candidates", 32, 1, 10000))});
        std::tie(result.peer, result.peer_microseconds) = std::pair("default", times[0].microseconds);
        std::ranges::sort(times, {}, &VariantTime::microseconds);
        for (const VariantTime &time : times) {
            std::tie(result.variant, result.microseconds, result.is_right) =
                std::tuple(std::string(workload.choice({time.variant}).variant), time.microseconds, time.is_right);
            add();
        }
    }

    /// Ours is the first side.
    template <class AnyWorkload>
    void time_sides(const AnyWorkload &workload, const Timer &timer, const std::vector<Work> &sides, Result &result) {
        std::vector<double> times(sides.size());
        if (line_.has("host-time")) {
            std::ranges::transform(sides, times.begin(),
                                   [&](const Work &work) { return timer.host_microseconds(work); });
        } else {
            times = timer.compare(sides, rounds_, result.shape.is_product() ? 4000 : 1000);
        }
        const Accuracy accuracy = workload.check(sides[0]);
        result.variant = workload.choice(setting_).variant;
        std::tie(result.microseconds, result.error, result.is_right) =
            std::tuple(times[0], accuracy.error, accuracy.is_right);
        if (sides.size() > 1) result.peer_microseconds = times[1];
    }

    void compare_with_peer(const RowWorkload &workload, Result &result) {
        result.peer = "copy";
        time_sides(workload, workload.timer(), {workload.ours(setting_), workload.copy()}, result);
        // In a graph, a large copy may go to a copy engine, at two thirds of the speed.
        result.peer_microseconds =
            std::min(result.peer_microseconds.value_or(0), workload.timer().eager_microseconds(workload.copy()));
    }

    static Work quickest(const std::vector<Work> &candidates, const Timer &timer) {
        const std::vector<double> times = timer.compare(candidates, 4, 1000);
        return candidates[std::ranges::min_element(times) - times.begin()];
    }

    void compare_with_peer(const Workload &workload, Result &result) {
        const oracle::Product product = bare_product(workload.product);
        const bool is_bare = product.operation == workload.product.operation;
        const std::optional<Workload> own_inputs =
            is_bare ? std::nullopt : std::make_optional<Workload>(product, arena_, stream_);
        const Workload &bare = own_inputs ? *own_inputs : workload;

        const std::string peer = line_.text("peer", "cublaslt");
        const Timer timer(stream_, static_cast<int>(std::min(workload.sets.size(), bare.sets.size())));
        std::vector<Work> sides = {workload.ours(setting_)};
        if (peer == "sylvite") sides.push_back(bare.ours({}));
        if (peer == "cublaslt")
            if (const std::vector<Work> candidates = cublaslt_candidates(bare); !candidates.empty())
                sides.push_back(quickest(candidates, timer));
        result.peer = peer == "none" ? "" : peer;
        time_sides(workload, timer, sides, result);
        if (sides.size() > 1) result.peer_error = bare.check(sides[1]).error;
    }

    const CommandLine &line_;
    int rounds_;
    Setting setting_;
    oracle::Stream stream_;
    Arena arena_;
    Report report_;
};

int run(int argc, char **argv) {
    const CommandLine line(argc, argv,
                           {"mode", "shapes", "group", "min-m", "layout", "out", "type", "peer", "variant", "rounds",
                            "random", "seed", "candidates"},
                           {"all-variants", "batch-invariant", "host-time", "json", "help"});
    if (line.has("help")) {
        std::cout << usage << tools::list_modes() << '\n';
        return 0;
    }
    if (const std::string peer = line.text("peer", "none"); peer != "cublaslt" && peer != "sylvite" && peer != "none")
        throw std::invalid_argument(concat("--peer is \"", peer, "\", but must be cublaslt, sylvite or none"));
    const std::vector<tools::Run> runs = tools::runs_for(chosen_shapes(line), line);

    Device device;
    check(sylvite_get_device(0, &device));
    Benchmark benchmark(line, device);
    for (const auto &[shape, mode] : runs) benchmark.run(shape, mode);
    return benchmark.finish() ? 0 : 1;
}

} // namespace
} // namespace sylvite::bench

int main(int argc, char **argv) {
    return sylvite::tools::run_tool("sylvite-bench", sylvite::bench::run, argc, argv);
}
