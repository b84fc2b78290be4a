#include "compiler/autoscheduler/cover.h"

#include "backend/routes/contraction/route.h"
#include "backend/routes/contraction/tiling.h"
#include "compiler/autoscheduler/search_space.h"
#include "planning/families.h"
#include "planning/plans.h"

#include <cmath>

namespace sylvite::backend {
namespace {

constexpr double least_gain = 0.002; // In the weighted mean of the times' logarithms.

struct Sample {
    planning::Problem problem;
    double weight;
};

/// An operand is taken to be contiguous along its buffer's first dimension.
planning::Layout likely_layout(const Operand &operand) {
    const bool k_is_innermost = contains(operand.parts[0].strides.at(axis::k), [](const Expr &e) {
        return e.as<Variable>() != nullptr && e.as<Variable>()->name.ends_with(".stride.0");
    });
    return k_is_innermost ? planning::Layout::k_major : planning::Layout::transposed;
}

/// A third of the weight goes to the estimates, a third to other numbers of rows, and a third to other layers too.
std::vector<Sample> likely_problems(const Contraction &c, const Estimates &estimates) {
    constexpr long long usual_side = 4096;
    planning::Problem estimated{.m = estimates.value_of(c.m).value_or(usual_side),
                                .n = estimates.value_of(c.n).value_or(usual_side),
                                .k = estimates.value_of(c.k).value_or(usual_side),
                                .batches = 1,
                                .a = likely_layout(c.a),
                                .b = likely_layout(c.b)};
    for (const Expr &extent : c.batch)
        estimated.batches *= std::max<int64_t>(estimates.value_of(extent).value_or(1), 1);
    for (long long *side : {&estimated.m, &estimated.n, &estimated.k}) *side = std::max(*side, 1LL);
    estimated.epilogue_cost = static_cast<int>(estimates.value_of(analyse_epilogue(c).cost).value_or(8));

    constexpr std::array rows = {1, 16, 32, 64, 128, 192, 256, 512, 1024, 2048, 4096, 8192};
    constexpr std::array<std::array<int, 2>, 7> layers = {
        {{1024, 1024}, {2304, 768}, {4096, 4096}, {6144, 4096}, {4096, 14336}, {28672, 4096}, {256, 16384}}};
    std::vector<Sample> samples = {{estimated, 1.0 / 3}};
    for (const int m : rows) {
        planning::Problem problem = estimated;
        problem.m = m;
        samples.push_back({problem, 1.0 / 3 / rows.size()});
        for (const auto &[n, k] : layers) {
            std::tie(problem.n, problem.k) = std::pair(n, as_const_int(c.k).value_or(k));
            samples.push_back({problem, 1.0 / 3 / rows.size() / layers.size()});
        }
    }
    return samples;
}

struct Candidate {
    TensorCoreDirective directive;
    std::vector<double> times; // Their logarithms, for each sample.
};

std::vector<Candidate> legal_candidates(const Contraction &c, abi::Architecture architecture,
                                        const CoverOptions &options, const std::vector<Sample> &samples) {
    const Epilogue epilogue = analyse_epilogue(c);
    const Device device = planning::typical_device(architecture.sm);
    const bool may_be_fast = c.a.bytes() + c.b.bytes() == 2 && c.a.scales.empty() && c.b.scales.empty();
    std::vector<Candidate> candidates;
    for (TensorCoreDirective directive : search_space(c, family_of(architecture))) {
        directive.fast_accumulation = options.fast_accumulation && may_be_fast;
        abi::KernelRecord record;
        try {
            describe_kernel(derive_tiling(directive, c, epilogue, architecture), record);
        } catch (const BuildError &) {
            continue;
        }
        if (record.shared_bytes > planning::portable_shared_bytes(planning::family_of(architecture.sm))) continue;
        Candidate &candidate = candidates.emplace_back(Candidate{directive, {}});
        for (const Sample &sample : samples)
            candidate.times.push_back(
                std::log(quickest(plans_for(record, traits_of(c), sample.problem, device)).microseconds));
    }
    return candidates;
}

} // namespace

std::vector<TensorCoreDirective> cover_shapes(const Contraction &contraction, const Estimates &estimates,
                                              abi::Architecture architecture, const CoverOptions &options,
                                              const CompilesFast &compiles_fast) {
    constexpr double never = 100;
    const std::vector<Sample> samples = likely_problems(contraction, estimates);
    std::vector<Candidate> candidates = legal_candidates(contraction, architecture, options, samples);
    std::vector<double> best(samples.size(), never);
    const auto gain = [&](const Candidate &candidate) {
        double total = 0;
        for (size_t i = 0; i < samples.size(); i++)
            total += samples[i].weight * std::max(best[i] - candidate.times[i], 0.0);
        return total;
    };

    std::vector<TensorCoreDirective> chosen;
    while (chosen.size() < options.most_variants && !candidates.empty()) {
        const auto next = std::ranges::max_element(candidates, {}, gain);
        if (gain(*next) < least_gain) break;
        if (compiles_fast(next->directive)) {
            chosen.push_back(next->directive);
            std::ranges::transform(best, next->times, best.begin(), std::ranges::min);
        }
        candidates.erase(next);
    }
    return chosen;
}

} // namespace sylvite::backend
