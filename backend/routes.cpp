#include "backend/routes.h"

#include "backend/contraction/route.h"

namespace sylvite::backend {

const Directives &take_directives(Pipeline &pipeline) {
    Directives &attached = Directives::of(pipeline);
    attached.taken = true;
    return attached;
}

void apply_routes(Pipeline &pipeline, const Directives &directives, KernelBuild &build, bool zero_based) {
    Algorithm algorithm(pipeline, zero_based);
    std::vector<Launch> launches;
    std::vector<std::pair<Contraction, std::vector<TensorCoreDirective>>> contractions;
    for (const TensorCoreDirective &directive : directives.tensor_cores) {
        try {
            const Function output = contraction_output(algorithm, directive.func);
            auto known = std::ranges::find_if(contractions, [&](const auto &c) { return c.first.output.same_as(output); });
            if (known == contractions.end()) known = contractions.insert(known, {match_contraction(algorithm, output), {}});
            known->second.push_back(directive);
        } catch (const BuildError &error) {
            refuse("tensor_cores(", plain_name(directive.func.name()), ") found no contraction: ", error.what());
        }
    }
    launches.reserve(contractions.size());
    for (const auto &[contraction, variants] : contractions)
        launches.push_back(compile_contraction(algorithm, contraction, variants, build));

    offload(pipeline, launches, [](const For *loop) -> Stmt {
        refuse("`", plain_name(loop->name.substr(0, loop->name.find('.'))),
               "` has a stock GPU schedule, which Sylvite does not compile; schedule it with tensor_cores()");
    });
}

} // namespace sylvite::backend
