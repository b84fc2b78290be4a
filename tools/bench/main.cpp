// sylvite-bench: times Sylvite against a peer, by the method in docs/performance.md.
#include "abi/text.h"
#include "tools/bench/cublaslt_peer.h"
#include "tools/bench/drawing.h"
#include "tools/bench/json_report.h"
#include "tools/bench/row_workload.h"
#include "tools/bench/selection.h"
#include "tools/bench/text_report.h"
#include "tools/bench/variants.h"

#include <algorithm>
#include <chrono>
#include <iomanip>
#include <iostream>

namespace sylvite::bench {
namespace {

using tools::CommandLine;
using tools::Shape;

constexpr const char *usage = R"(Usage: sylvite-bench [OPTION]... [MxNxK | RxC]...
Times each shape in each mode, and checks the result. With no shapes, it takes the built-in suite.

  --mode A,B       what to compute (bf16)
  --shapes FILE    a list of shapes
  --random N       N seeded random shapes (--seed S)
  --draw N         N shapes in each of four bands: open models' layers at any token count, or rows of any width.
                   The seed is fresh, and is printed, unless --seed gives it
  --tokens m|k     which size is the token count (m). With k, MxN is the weight, as in its gradient
  --sweep NxK,NxK  M from 1 to 2048 for each weight, and where fewer rows take longer than more
  --step S         draw multiples of S (1; 8 if tokens are contiguous), or sweep those and each next count (16)
  --group A,B      only these groups of the list, or these bands
  --min-m M        only shapes with at least M rows
  --max-gflop G    only shapes with at most this much arithmetic
  --list           print the shapes, and time nothing
  --layout A,B     how the operands are stored: mk or km, and nk or kn (mk,nk)
  --out TYPE       the output's type
  --type TYPE      the input's type, for rows
  --peer NAME      for products: cublaslt or sylvite, on the bare product, or none. Rows are timed against a copy
  --variant NAME   force this variant
  --batch-invariant
                   time that mode against the usual one
  --all-variants   time the likeliest variants (--candidates N; 32) against the default choice, and with
                   --peer cublaslt that too
  --host-time      time the call on the host, not the kernel
  --rounds N       how often each side is timed (8)
  --replay-time US how long each of those lasts, in microseconds (4000; 1000 for rows; 500 with --all-variants)
  --time-limit S   start no shape after S seconds
  --json           print JSON instead of a table

Modes:
)";

/// How long and how often things are timed.
struct Pace {
    explicit Pace(const CommandLine &line)
        : rounds(static_cast<int>(line.number("rounds", 8, 1, 1000))),
          candidates(line.number("candidates", 32, 1, 10000)),
          time_limit(line.number("time-limit", INT32_MAX, 1, INT32_MAX)),
          given_replay_(line.number("replay-time", 0, 1, 1000000)) {}

    [[nodiscard]] double replay_or(double microseconds) const {
        return given_replay_ > 0 ? static_cast<double>(given_replay_) : microseconds;
    }

    int rounds;
    size_t candidates;
    std::chrono::seconds time_limit;

private:
    long given_replay_;
};

class Benchmark {
public:
    Benchmark(const CommandLine &line, const Pace &pace, Report &report)
        : line_(line), pace_(pace), setting_{line.text("variant"), line.has("batch-invariant")}, report_(report) {}

    void run(const Shape &shape, const std::string &mode) {
        arena_.reset();
        Result result;
        result.shape = shape;
        result.mode = mode;
        if (shape.is_product()) {
            measure(product_workload(shape, mode), result, 1e-3 * gigaflops(shape));
        } else {
            const RowWorkload workload(tools::call_in_mode(mode, shape, line_), arena_, stream_);
            measure(workload, result, workload.bytes * 1e-9);
        }
    }

    /// The card's clock drifts during a sweep, so only this shows that an inversion is real.
    void time_again(Inversion &inversion) {
        arena_.reset();
        const Workload fewer = product_workload(inversion.fewer, inversion.mode);
        const Workload more = product_workload(inversion.more, inversion.mode);
        const std::vector<double> times =
            timer_for(fewer, more).compare({fewer.ours(setting_), more.ours(setting_)}, 8, 2000);
        inversion.ratio_again = times[0] / times[1];
    }

    std::vector<Result> results;

private:
    Workload product_workload(const Shape &shape, const std::string &mode) {
        return {tools::call_in_mode(mode, shape, line_), arena_, stream_};
    }

    [[nodiscard]] Timer timer_for(const Workload &first, const Workload &second) const {
        return {stream_, static_cast<int>(std::min(first.sets.size(), second.sets.size()))};
    }

    template <class AnyWorkload>
    void measure(const AnyWorkload &workload, Result result, double work_done) {
        const auto add = [&] {
            result.rate = line_.has("host-time") ? 0 : 1e6 * work_done / result.microseconds;
            report_.add(results.emplace_back(result));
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
        // The cost model learns from slow plans too, so only the very slow are left out.
        Survey survey =
            survey_variants(workload, {pace_.rounds, pace_.candidates, pace_.replay_or(500), 3}, survey_peer(workload));
        result.peer = "default";
        result.peer_microseconds = survey.variants[0].microseconds;
        result.cublaslt_microseconds = survey.peer_microseconds;
        std::ranges::sort(survey.variants, {}, &VariantTime::microseconds);
        const auto best = std::ranges::find_if(survey.variants, &VariantTime::is_right);
        for (auto time = survey.variants.begin(); time != survey.variants.end(); ++time) {
            result.variant = std::isinf(time->microseconds) ? time->variant : workload.choice({time->variant}).variant;
            result.microseconds = time->microseconds;
            result.is_right = time->is_right;
            result.is_runner_up = time != best;
            add();
        }
    }

    [[nodiscard]] static Work survey_peer(const RowWorkload &) { return nullptr; }

    [[nodiscard]] Work survey_peer(const Workload &workload) const {
        const bool is_wanted = line_.text("peer") == "cublaslt" && !bare_product(workload.call);
        return is_wanted ? quickest_cublaslt(workload, workload.timer()) : nullptr;
    }

    /// Ours is the first side.
    void time_sides(const Workload &workload, const Timer &timer, const std::vector<Work> &sides, Result &result) {
        std::vector<double> times(sides.size());
        if (line_.has("host-time")) {
            std::ranges::transform(sides, times.begin(),
                                   [&](const Work &work) { return timer.host_microseconds(work); });
        } else {
            times = timer.compare(sides, pace_.rounds, pace_.replay_or(result.shape.is_product() ? 4000 : 1000));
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

    /// Null if cuBLASLt refuses the product.
    [[nodiscard]] Work quickest_cublaslt(const Workload &workload, const Timer &timer) const {
        constexpr double replay_microseconds = 1000;
        const std::vector<Work> candidates = cublaslt_candidates(workload);
        if (candidates.empty()) return nullptr;
        const bool is_long = timer.rough_microseconds(candidates[0]) > replay_microseconds;
        const std::vector<double> times =
            timer.compare(candidates, std::clamp(pace_.rounds, 2, is_long ? 2 : 4),
                          std::min(pace_.replay_or(replay_microseconds), replay_microseconds));
        return candidates[std::ranges::min_element(times) - times.begin()];
    }

    void compare_with_peer(const Workload &workload, Result &result) {
        std::optional<Workload> own_inputs;
        if (const std::optional<oracle::AnyCall> product = bare_product(workload.call))
            own_inputs.emplace(*product, arena_, stream_);
        const Workload &bare = own_inputs ? *own_inputs : workload;

        const std::string peer = line_.text("peer", "cublaslt");
        const Timer timer = timer_for(workload, bare);
        std::vector<Work> sides = {workload.ours(setting_)};
        if (peer == "sylvite") sides.push_back(bare.ours({}));
        if (peer == "cublaslt")
            if (const Work work = quickest_cublaslt(bare, timer)) sides.push_back(work);
        result.peer = peer == "none" ? "" : peer;
        time_sides(workload, timer, sides, result);
        if (sides.size() > 1) result.peer_error = bare.check(sides[1]).error;
    }

    const CommandLine &line_;
    Pace pace_;
    Setting setting_;
    oracle::Stream stream_;
    Arena arena_;
    Report &report_;
};

/// Returns false if a shape failed. The rest are still timed, if the GPU can go on.
bool run_all(Benchmark &benchmark, const std::vector<tools::Run> &runs,
             std::chrono::steady_clock::time_point deadline) {
    bool all_ran = true;
    for (size_t done = 0; done < runs.size(); done++) {
        if (std::chrono::steady_clock::now() > deadline) {
            std::cerr << "sylvite-bench: --time-limit ended the run after " << done << " of " << runs.size() << '\n';
            break;
        }
        const tools::Run &run = runs[done];
        try {
            benchmark.run(run.shape, run.mode);
        } catch (const std::exception &failure) {
            if (is_refusal(failure)) throw;
            std::cerr << "sylvite-bench: " << run.mode << ' ' << run.shape.text() << ": " << failure.what() << '\n';
            if (!gpu_still_works()) return false;
            all_ran = false;
        }
    }
    return all_ran;
}

/// As --shapes reads them.
void list_shapes(const std::vector<tools::Run> &runs) {
    std::map<bool, std::string> first_modes; // Every mode of a kind has the same shapes.
    std::cout << "group,m,n,k\n";
    for (const auto &[shape, mode] : runs)
        if (first_modes.emplace(shape.is_product(), mode).first->second == mode)
            std::cout << std::quoted(shape.group, '"', '"') << ',' << shape.m << ',' << shape.n << ','
                      << (shape.is_product() ? concat(shape.k) : "") << '\n';
}

int run(int argc, char **argv) {
    const auto start = std::chrono::steady_clock::now();
    const CommandLine line(argc, argv, {"mode", "shapes", "group",   "min-m",  "max-gflop",   "layout",     "out",
                                        "type", "peer",   "variant", "rounds", "replay-time", "time-limit", "random",
                                        "draw", "tokens", "sweep",   "step",   "seed",        "candidates"},
                           {"all-variants", "batch-invariant", "host-time", "json", "list", "help"});
    if (line.has("help")) {
        std::cout << usage << tools::list_modes() << '\n';
        return 0;
    }
    if (const std::string peer = line.text("peer", "none"); peer != "cublaslt" && peer != "sylvite" && peer != "none")
        throw std::invalid_argument(concat("--peer is \"", peer, "\", but must be cublaslt, sylvite or none"));
    const Pace pace(line);
    const Selection selection = select_runs(line);
    if (selection.seed) std::cerr << "sylvite-bench: drawing with --seed " << *selection.seed << '\n';
    if (line.has("list")) {
        list_shapes(selection.runs);
        return 0;
    }

    Conditions conditions{{}, line.text("layout", "mk,nk"), line.text("out"), selection.seed};
    check(sylvite_get_device(0, &conditions.device));
    std::unique_ptr<Report> report;
    if (line.has("json")) {
        report = std::make_unique<JsonReport>(std::cout, conditions);
    } else {
        report = std::make_unique<TextReport>(std::cout, conditions);
    }
    Benchmark benchmark(line, pace, *report);
    const bool all_ran = run_all(benchmark, selection.runs, start + pace.time_limit);

    const std::vector<GroupSummary> groups = summarise(benchmark.results);
    std::vector<Inversion> inversions = worst_inversions(benchmark.results, 5);
    if (all_ran && !line.has("all-variants") && !line.has("host-time"))
        for (Inversion &inversion : inversions) benchmark.time_again(inversion);
    report->finish(groups, inversions);
    if (line.has("json") && (line.has("draw") || line.has("sweep")))
        print_summary(std::cerr, groups, inversions, selection.seed);
    if (!all_ran) return 2;
    return std::ranges::all_of(benchmark.results, &Result::is_right) ? 0 : 1;
}

} // namespace
} // namespace sylvite::bench

int main(int argc, char **argv) {
    return sylvite::tools::run_tool("sylvite-bench", sylvite::bench::run, argc, argv);
}
