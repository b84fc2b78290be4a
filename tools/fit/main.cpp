// sylvite-fit: fits the cost model's constants to measured times. It needs no GPU.
#include "abi/text.h"
#include "runtime/tuning/survey.h"
#include "runtime/typical_devices.h"
#include "tools/common/modes.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <fstream>
#include <iomanip>
#include <iostream>
#include <regex>

namespace sylvite::fit {
namespace {

using runtime::Costs;
using Constants = std::array<double, sizeof(Costs) / sizeof(double)>;

constexpr const char *usage = R"(Usage: sylvite-fit [--sweeps N] [--header FILE] RESULTS...
RESULTS are from `sylvite-bench --all-variants --json`, on a Hopper GPU with 132 multiprocessors.

  --sweeps N      how often to adjust each constant (40); with 0 it only scores the present ones
  --header FILE   rewrite the constants in this copy of runtime/contraction/cost_model.h
)";

struct Timing {
    runtime::Alternative plan;
    double microseconds;
};
using Problem = std::vector<Timing>;

std::vector<Problem> read_results(const std::string &path, const tools::CommandLine &line) {
    static const std::regex result(
        R"re("m": (\d+), "n": (\d+), "k": ([1-9]\d*), "mode": "([^"]+)", "variant": "([^"]+)", "microseconds": ([^,]+))re");
    const Device device = runtime::typical_device(90);
    Options options;
    options.dry_run = &device;
    std::ifstream file(path);
    if (!file) throw std::invalid_argument("can't read " + path);

    std::vector<Problem> problems;
    tools::Run last;
    std::vector<runtime::Alternative> plans;
    std::smatch found;
    for (std::string text; std::getline(file, text);) {
        if (!std::regex_search(text, found, result)) continue;
        const tools::Run run{{"", std::stoll(found[1]), std::stoll(found[2]), std::stoll(found[3])}, found[4]};
        if (run.shape != last.shape || run.mode != last.mode) {
            plans =
                runtime::survey([&] { tools::call_on_imaginary_data(last = run, line, options); }).at(0).alternatives;
            problems.emplace_back();
        }
        const auto plan = std::ranges::find(plans, found[5].str(), &runtime::Alternative::variant);
        if (plan != plans.end()) problems.back().push_back({*plan, std::stod(found[6])});
    }
    std::erase_if(problems, [](const Problem &problem) { return problem.empty(); });
    return problems;
}

/// Each is a mean of logarithms.
struct Score {
    double regret = 0; // The chosen plan's time, over the best one's.
    double loss = 0;   // A smooth stand-in for that, with the errors of the plans that are nearly best.
};

/// The card's clock differs from one problem to the next, so an error that all its plans share counts for little.
Score score_of(const Problem &problem, const Costs &costs) {
    constexpr double sharpness = 60;
    const double best = std::ranges::min(problem, {}, &Timing::microseconds).microseconds;
    std::vector<double> estimates;
    estimates.reserve(problem.size());
    for (const Timing &timing : problem) estimates.push_back(timing.plan.estimate(costs));
    const auto chosen = std::ranges::min_element(estimates);

    double weights = 0, errors = 0, squares = 0, chances = 0, soft_regret = 0;
    for (size_t i = 0; i < problem.size(); i++) {
        const double slower = std::log(problem[i].microseconds / best),
                     error = std::log(estimates[i] / problem[i].microseconds);
        const double weight = std::exp(-4 * slower), chance = std::pow(*chosen / estimates[i], sharpness);
        weights += weight, errors += weight * error, squares += weight * error * error;
        chances += chance, soft_regret += chance * slower;
    }
    const double bias = errors / weights;
    return {std::log(problem[chosen - estimates.begin()].microseconds / best),
            soft_regret / chances + 4 * (squares / weights - 0.8 * bias * bias)};
}

Score score_of(const std::vector<Problem> &problems, const Constants &constants) {
    Score mean;
    for (const Problem &problem : problems) {
        const Score score = score_of(problem, std::bit_cast<Costs>(constants));
        mean.regret += score.regret / static_cast<double>(problems.size());
        mean.loss += score.loss / static_cast<double>(problems.size());
    }
    return mean;
}

/// Scales one constant at a time. Its step grows while that helps, and turns round and shrinks when it does not.
Constants descend(const std::vector<Problem> &problems, Constants constants, long sweeps) {
    constexpr double least_gain = 1e-6; // So that a constant which the results don't bear on stays as it is.
    Constants steps;
    steps.fill(0.1);
    double loss = score_of(problems, constants).loss;
    for (long sweep = 0; sweep < sweeps; sweep++) {
        for (size_t i = 0; i < constants.size(); i++) {
            Constants trial = constants;
            trial[i] *= std::exp(steps[i]);
            const double trial_loss = score_of(problems, trial).loss;
            const bool helps = trial_loss < loss - least_gain;
            if (helps) std::tie(constants, loss) = std::pair(trial, trial_loss);
            steps[i] = std::copysign(std::clamp(std::abs(steps[i]) * (helps ? 1.5 : 0.7), 0.01, 0.4),
                                     helps ? steps[i] : -steps[i]);
        }
    }
    return constants;
}

void rewrite_header(const std::string &path, const Constants &constants) {
    static const std::regex constant(R"((double \w+ = )[^;]+;)");
    std::string rest = concat(std::ifstream(path).rdbuf()), text;
    size_t count = 0;
    for (std::smatch found; count < constants.size() && std::regex_search(rest, found, constant); rest = found.suffix())
        text += concat(found.prefix(), found[1], std::setprecision(3), constants.at(count++), ";");
    if (count < constants.size())
        throw std::invalid_argument(concat(path, " has ", count, " constants, but the model has ", constants.size()));
    std::ofstream(path) << text << rest;
}

int run(int argc, char **argv) {
    const tools::CommandLine line(argc, argv, {"sweeps", "header"}, {"help"});
    if (line.has("help") || line.operands.empty()) {
        std::cout << usage;
        return line.has("help") ? 0 : 2;
    }
    std::vector<Problem> problems;
    for (const std::string &path : line.operands)
        std::ranges::move(read_results(path, line), std::back_inserter(problems));
    if (problems.empty()) throw std::invalid_argument("the results hold no times of this build's variants");

    const auto present = std::bit_cast<Constants>(Costs());
    const Constants fitted = descend(problems, present, line.number("sweeps", 40, 0, 100000));
    std::cout << "Over " << problems.size() << " problems, the choice takes " << std::setprecision(4)
              << std::exp(score_of(problems, present).regret) << " times as long as the best; fitted, "
              << std::exp(score_of(problems, fitted).regret) << '\n';
    if (line.has("header")) rewrite_header(line.text("header"), fitted);
    return 0;
}

} // namespace
} // namespace sylvite::fit

int main(int argc, char **argv) {
    return sylvite::tools::run_tool("sylvite-fit", sylvite::fit::run, argc, argv);
}
