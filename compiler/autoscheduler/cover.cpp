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
planning::Layout likely_layout(const Contraction &c, const Operand &operand) {
    const std::optional<LinearAccess> &matrix = operand.parts[0].matrix;
    if (!matrix || operand.is_gathered) return planning::Layout::computed;
    const bool k_is_innermost = contains(matrix->strides.at(c.k.part(0)), [](const Expr &e) {
        return e.as<Variable>() != nullptr && e.as<Variable>()->name.ends_with(".stride.0");
    });
    return k_is_innermost ? planning::Layout::k_major : planning::Layout::transposed;
}

/// Whether the most useful tiles leave many sizes with idle multiprocessors. Those that gather rows can't narrow m.
bool fits_poorly(const Contraction &c) {
    return keeps_width(c) || (c.a.is_gathered && !c.a.has_lines && !c.k.is_nested());
}

/// A third of the weight goes to the estimates, a third to other numbers of rows, and a third to other layers too.
std::vector<Sample> likely_problems(const Contraction &c, const Epilogue &epilogue, const Estimates &estimates) {
    constexpr long long usual_side = 4096;
    planning::Problem estimated{.m = estimates.value_of(c.m.size()).value_or(usual_side),
                                .n = estimates.value_of(c.n.size()).value_or(usual_side),
                                .k = estimates.value_of(c.k.size()).value_or(usual_side),
                                .batches = 1,
                                .a = likely_layout(c, c.a),
                                .b = likely_layout(c, c.b),
                                .a_gathers = c.a.is_gathered,
                                .b_gathers = c.b.is_gathered,
                                .a_in_lines = c.a.has_lines,
                                .b_in_lines = c.b.has_lines,
                                .a_takes_runs = true,
                                .b_takes_runs = true,
                                .streams = true};
    for (const AxisList &dimension : c.batch)
        estimated.batches *= std::max<int64_t>(estimates.value_of(dimension.size()).value_or(1), 1);
    for (long long *side : {&estimated.m, &estimated.n, &estimated.k}) *side = std::max(*side, 1LL);
    estimated.epilogue_cost = static_cast<int>(estimates.value_of(epilogue.cost).value_or(8));

    std::vector rows = {1, 16, 32, 64, 128, 192, 256, 512, 1024, 2048, 4096, 8192};
    std::vector<std::array<int, 2>> layers = {{1024, 1024},  {2304, 768},   {4096, 4096}, {6144, 4096},
                                              {4096, 14336}, {28672, 4096}, {256, 16384}};
    // A window that slides over several axes makes tall products of few columns.
    if (c.a.is_gathered && !c.a.has_lines && c.m.is_nested() && c.k.is_nested()) {
        rows = {800, 3000, 6000, 12000, 25000, 50000, 200000, 800000};
        layers = {{32, 288}, {64, 576}, {96, 864}, {128, 1152}, {256, 64}, {256, 2304}, {320, 2880}, {512, 4608}};
    }
    // Weights are decoded to spare memory, which matters most with few rows and large layers.
    if (may_stream(c) && c.terms() == 1 && !c.is_grouped()) {
        rows = {1, 2, 4, 8, 12, 16, 32, 64, 128, 256, 1024, 4096};
        layers = {{2304, 768}, {6144, 4096}, {4096, 14336}, {28672, 4096}, {5120, 27648}, {40960, 7168}};
    } else if (fits_poorly(c)) {
        // Powers of two would hide what the tiles that fit other sizes gain.
        rows.insert(rows.end(), {48, 96, 160, 320, 700, 1400, 3000});
        layers.insert(layers.end(), {{3072, 3072}, {5120, 5120}, {3584, 18944}, {11008, 4096}, {18944, 3584}});
    }
    const auto row_counts = static_cast<double>(rows.size()), layer_count = static_cast<double>(layers.size());
    std::vector<Sample> samples = {{estimated, 1.0 / 3}};
    for (const int m : rows) {
        planning::Problem problem = estimated;
        problem.m = m;
        samples.push_back({problem, 1.0 / 3 / row_counts});
        for (const auto &[n, k] : layers) {
            std::tie(problem.n, problem.k) = std::pair(n, as_const_int(simplify(c.k.size())).value_or(k));
            samples.push_back({problem, 1.0 / 3 / row_counts / layer_count});
        }
    }
    for (Sample &sample : samples) sample.problem.k *= c.terms();
    return samples;
}

struct Candidate {
    TensorCoreDirective directive;
    std::vector<double> times; // Their logarithms, for each sample.
};

std::vector<Candidate> legal_candidates(const Contraction &c, const Epilogue &epilogue, const Readers &readers,
                                        abi::Architecture architecture, Sm family, const CoverOptions &options,
                                        const std::vector<Sample> &samples) {
    const abi::ContractionTraits traits = traits_of(c, readers);
    const Device device = planning::typical_device(architecture.sm);
    const bool may_be_fast = c.a.is_fp8() && c.b.is_fp8() && c.a.scales.empty() && c.b.scales.empty();
    std::vector<Candidate> candidates;
    for (TensorCoreDirective directive : search_space(c, readers, family)) {
        directive.tf32 = options.tf32;
        directive.fast_accumulation = options.fast_accumulation && may_be_fast;
        abi::KernelRecord record;
        try {
            describe_kernel(derive_tiling(directive, c, epilogue, readers, architecture), record);
        } catch (const BuildError &) {
            continue;
        }
        if (record.shared_bytes > planning::portable_shared_bytes(descriptor_of(family))) continue;
        Candidate &candidate = candidates.emplace_back(Candidate{directive, {}});
        for (const Sample &sample : samples)
            candidate.times.push_back(
                std::log(quickest(plans_for(record, traits, sample.problem, device)).microseconds));
    }
    return candidates;
}

} // namespace

std::vector<TensorCoreDirective> cover_shapes(Algorithm &algorithm, const Contraction &contraction,
                                              const Estimates &estimates, abi::Architecture architecture, Sm family,
                                              const CoverOptions &options, const CompilesFast &compiles_fast) {
    constexpr double never = 100;
    const Epilogue epilogue = analyse_epilogue(algorithm, contraction);
    const Readers readers = readers_of(algorithm, contraction, may_stream(contraction));
    const std::vector<Sample> samples = likely_problems(contraction, epilogue, estimates);
    std::vector<Candidate> candidates =
        legal_candidates(contraction, epilogue, readers, architecture, family, options, samples);
    std::vector<double> best(samples.size(), never);
    std::vector<TensorCoreDirective> chosen;
    const auto gain = [&](const Candidate &candidate) {
        if (chosen.empty() && candidate.directive.streamed)
            return 0.0; // The first must take operands of any alignment.
        double total = 0;
        for (size_t i = 0; i < samples.size(); i++)
            total += samples[i].weight * std::max(best[i] - candidate.times[i], 0.0);
        return total;
    };

    while (chosen.size() < options.most_variants && !candidates.empty()) {
        const auto next = std::ranges::max_element(candidates, {}, gain);
        if (gain(*next) < (fits_poorly(contraction) ? least_gain / 4 : least_gain)) break;
        if (compiles_fast(next->directive)) {
            chosen.push_back(next->directive);
            std::ranges::transform(best, next->times, best.begin(), std::ranges::min);
        }
        candidates.erase(next);
    }
    return chosen;
}

} // namespace sylvite::backend
