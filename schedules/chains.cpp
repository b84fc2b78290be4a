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
        const bool is_narrow = both.first + both.second <= 256;
        // Warps that decode leave two warpgroups too few registers for the widest sums.
        if (!needs.decodes || both.second <= 192) variant(Sm::Hopper, 128).gather();
        const auto few_rows = [&] { return is_narrow ? variant(Sm::Hopper, 64).paired() : variant(Sm::Hopper, 64); };
        if (!needs.takes_tma) {
            // Short steps suit short sequences, and give each gathering lane one key.
            few_rows().tile(64, is_narrow ? 64 : 0).gather();
            // Three warps can't decode as fast as memory gives the codes.
            if (needs.decodes) variant(Sm::Hopper, 16).streamed();
            continue;
        }
        // A third warpgroup keeps the tensor cores busy while two weigh.
        const int many_rows = both.second <= 128 ? 192 : 128;
        few_rows();
        variant(Sm::Hopper, many_rows);
        // An unknown formula may leave three warpgroups only short steps.
        if (cases.empty() && many_rows > 128) variant(Sm::Hopper, 128);
        for (const Halide::Expr &condition : cases) {
            variant(Sm::Hopper, many_rows).when(condition);
            if (is_narrow) few_rows().when(condition);
        }
    }
}

} // namespace sylvite
