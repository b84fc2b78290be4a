// Chains. Only Hopper has kernels of its own.
#include "backend/routes/chain/match.h"
#include "backend/routes/chain/tiling.h"
#include "planning/arithmetic.h"

#include <sylvite/hand_schedules.h>

namespace sylvite {
namespace {

struct ChainNeeds {
    bool takes_tma = true, decodes = false;
    std::vector<std::pair<int, int>> sizes = {{64, 64}, {128, 128}, {256, 256}};
};

ChainNeeds needs_of(const std::vector<Halide::Func> &outputs) {
    using namespace backend; // NOLINT(google-build-using-namespace)
    std::vector<Function> functions(outputs.size());
    std::ranges::transform(outputs, functions.begin(), &Func::function);
    ChainNeeds needs;
    try {
        Algorithm algorithm(Pipeline(outputs), true);
        const Chain chain = match_chain(algorithm, functions);
        needs.takes_tma = is_made_of_tensors(chain);
        needs.decodes = as_access(chain.key) == nullptr || as_access(chain.value) == nullptr;
        const auto rounded = [&](const Expr &size, int otherwise) {
            return planning::round_up(std::max(fixed_size(size, chain).value_or(otherwise), 1), 64);
        };
        for (auto &[size, value_size] : needs.sizes)
            std::tie(size, value_size) = std::pair(rounded(chain.size, size), rounded(chain.value_size, value_size));
        needs.sizes.erase(std::ranges::unique(needs.sizes).begin(), needs.sizes.end());
    } catch (const BuildError &) { // NOLINT(bugprone-empty-catch): the route gives the reason.
    }
    return needs;
}

} // namespace

void schedule_chain(Schedule schedule, const std::vector<Halide::Func> &outputs, const std::vector<int> &sizes,
                    const std::vector<Halide::Expr> &cases) {
    ChainNeeds needs = needs_of(outputs);
    if (!sizes.empty()) needs.sizes.clear();
    for (const int size : sizes) needs.sizes.emplace_back(size, size);
    for (const std::pair<int, int> &both : needs.sizes) {
        const auto variant = [&](Sm family, int rows) {
            return schedule.on(family).chain(outputs).tile(rows).sizes(both.first, both.second).if_legal();
        };
        variant(Sm::Ampere, both.first + both.second <= 256 ? 128 : 64);
        // Warps that decode leave two warpgroups too few registers for the widest sums.
        if (!needs.decodes || both.second <= 192) variant(Sm::Hopper, 128).gather();
        ChainKernel few_rows = variant(Sm::Hopper, 64);
        if (!needs.takes_tma) {
            few_rows.gather();
            continue;
        }
        variant(Sm::Hopper, 128);
        for (const Halide::Expr &condition : cases) variant(Sm::Hopper, 128).when(condition);
        if (both.second > 64) continue;
        // The exponentials take as long as the products, so a third warpgroup pays.
        if (cases.empty()) variant(Sm::Hopper, 192);
        for (const Halide::Expr &condition : cases) variant(Sm::Hopper, 192).when(condition);
    }
}

} // namespace sylvite
