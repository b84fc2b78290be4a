#include "backend/routes/contraction/misses.h"

#include "backend/routes/contraction/factors.h"
#include "backend/routes/contraction/match.h"

#include <iostream>

namespace sylvite::backend {

void report_missed_products(Algorithm &algorithm, const Names &computed, const KernelBuild &build) {
    for (const Function &f : algorithm.funcs()) {
        if (computed.contains(f.name()) || !is_like_a_product(algorithm, f)) continue;
        std::string reason = "no tensor_cores() line names it; add one, or use AUTOSCHEDULER Sylvite::TensorCores";
        try {
            match_contraction(algorithm, f);
        } catch (const BuildError &error) {
            reason = error.what();
        }
        std::ranges::replace(reason, '\n', ' ');
        const std::string line = concat("the product `", plain_name(f.name()), "` misses the tensor cores: ", reason);
        require(!build.requires_tensor_cores, line);
        std::cerr << build.library << ": " << line << '\n';
    }
}

} // namespace sylvite::backend
