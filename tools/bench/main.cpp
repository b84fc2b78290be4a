// sylvite-bench: times Sylvite against a peer, by the method in docs/performance.md.
#include "abi/text.h"
#include "tools/bench/cublaslt_peer.h"
#include "tools/bench/report.h"
#include "tools/bench/variants.h"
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
  --group A,B      only these groups of the list
  --min-m M        only shapes with at least M rows
  --layout A,B     how the operands are stored: mk or km, and nk or kn (mk,nk)
  --out TYPE       the output's type
  --type TYPE      the input's type, for rows
  --peer NAME      for products: cublaslt, sylvite (our bare product) or none. Rows are timed against a copy
  --variant NAME   force this variant
  --all-variants   time every variant, with no peer
  --host-time      time the call on the host, not the kernel
  --rounds N       how often each side is timed (8)
  --json           print JSON instead of a table

Modes:
)";

std::vector<Shape> chosen_shapes(const CommandLine &line) {
    std::vector<Shape> shapes;
    if (line.has("shapes")) shapes = tools::read_shape_list(line.text("shapes"));
    for (const std::string &operand : line.operands) shapes.push_back(tools::parse_shape(operand));
    if (shapes.empty()) shapes = tools::parse_shape_list(suite, "the suite");
    const std::vector<std::string> groups = line.list("group");
    const long least_m = line.number("min-m", 0, 0, INT32_MAX);
    std::erase_if(shapes, [&](const Shape &shape) {
        return shape.m < least_m || (!groups.empty() && std::ranges::count(groups, shape.group) == 0);
    });
    if (shapes.empty()) throw std::invalid_argument("--group and --min-m leave no shapes");
    return shapes;
}

class Benchmark {
public:
    Benchmark(const CommandLine &line, const Device &device)
        : line_(line), rounds_(static_cast<int>(line.number("rounds", 8, 1, 1000))),
          report_(device.name, line.has("json")) {}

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
            compare_with_peer(workload, result);
            add();
            return;
        }
        for (const VariantTime &time : time_variants(workload, rounds_)) {
            std::tie(result.variant, result.microseconds, result.is_right) =
                std::tuple(time.variant, time.microseconds, time.is_right);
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
        result.variant = workload.choice(line_.text("variant")).variant;
        std::tie(result.microseconds, result.error, result.is_right) =
            std::tuple(times[0], accuracy.error, accuracy.is_right);
        if (sides.size() > 1) result.peer_microseconds = times[1];
    }

    void compare_with_peer(const RowWorkload &workload, Result &result) {
        result.peer = "copy";
        time_sides(workload, workload.timer(), {workload.ours(line_.text("variant")), workload.copy()}, result);
        // In a graph, a large copy may go to a copy engine, at two thirds of the speed.
        result.peer_microseconds =
            std::min(result.peer_microseconds.value_or(0), workload.timer().eager_microseconds(workload.copy()));
    }

    static Work quickest(const std::vector<Work> &candidates, const Timer &timer) {
        const std::vector<double> times = timer.compare(candidates, 4, 1000);
        return candidates[std::ranges::min_element(times) - times.begin()];
    }

    void compare_with_peer(const Workload &workload, Result &result) {
        oracle::Product product = workload.product;
        const bool is_bare = product.operation != oracle::Operation::linear;
        if (!is_bare) product = tools::product_in_mode("bf16", result.shape, line_);
        const std::optional<Workload> own_inputs =
            is_bare ? std::nullopt : std::make_optional<Workload>(product, arena_, stream_);
        const Workload &bare = own_inputs ? *own_inputs : workload;

        const std::string peer = line_.text("peer", "cublaslt"), variant = line_.text("variant");
        const Timer timer(stream_, static_cast<int>(std::min(workload.sets.size(), bare.sets.size())));
        std::vector<Work> sides = {workload.ours(variant)};
        if (peer == "sylvite") sides.push_back(bare.ours(""));
        if (peer == "cublaslt")
            if (const std::vector<Work> candidates = cublaslt_candidates(bare); !candidates.empty())
                sides.push_back(quickest(candidates, timer));
        result.peer = peer == "none" ? "" : peer;
        time_sides(workload, timer, sides, result);
        if (sides.size() > 1) result.peer_error = bare.check(sides[1]).error;
    }

    const CommandLine &line_;
    int rounds_;
    oracle::Stream stream_;
    Arena arena_;
    Report report_;
};

int run(int argc, char **argv) {
    const CommandLine line(argc, argv,
                           {"mode", "shapes", "group", "min-m", "layout", "out", "type", "peer", "variant", "rounds"},
                           {"all-variants", "host-time", "json", "help"});
    if (line.has("help")) {
        std::cout << usage << tools::list_modes() << '\n';
        return 0;
    }
    if (const std::string peer = line.text("peer", "none"); peer != "cublaslt" && peer != "sylvite" && peer != "none")
        throw std::invalid_argument(concat("--peer is \"", peer, "\", but must be cublaslt, sylvite or none"));
    std::vector<std::pair<Shape, std::string>> runs;
    for (const std::string &mode : line.list("mode", "bf16")) {
        for (const Shape &shape : chosen_shapes(line)) {
            if (shape.is_product() == tools::is_row_mode(mode) && line.operands.empty()) continue;
            // Bad arguments are refused before anything is timed.
            tools::is_row_mode(mode) ? void(tools::rows_in_mode(mode, shape, line))
                                     : void(tools::product_in_mode(mode, shape, line));
            runs.emplace_back(shape, mode);
        }
    }
    if (runs.empty()) throw std::invalid_argument("no shape suits --mode");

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
