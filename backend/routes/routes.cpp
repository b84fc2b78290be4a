#include "backend/routes/routes.h"

#include "backend/routes/contraction/route.h"
#include "backend/routes/loops/route.h"
#include "backend/routes/rows/route.h"

namespace sylvite::backend {

const Directives &take_directives(Pipeline &pipeline) {
    Directives &attached = Directives::of(pipeline);
    attached.taken = true;
    return attached;
}

namespace {

std::vector<Launch> route_contractions(Algorithm &algorithm, const Directives &directives, KernelBuild &build) {
    std::vector<std::pair<Contraction, std::vector<TensorCoreDirective>>> groups;
    for (const TensorCoreDirective &directive : directives.tensor_cores) {
        try {
            const Function output = contraction_output(algorithm, directive.func);
            auto known =
                std::ranges::find_if(groups, [&](const auto &group) { return group.first.output.same_as(output); });
            if (known == groups.end()) known = groups.insert(known, {match_contraction(algorithm, output), {}});
            known->second.push_back(directive);
        } catch (const BuildError &error) {
            refuse("tensor_cores(", plain_name(directive.func.name()), ") found no contraction: ", error.what());
        }
    }
    std::vector<Launch> launches;
    launches.reserve(groups.size());
    for (const auto &[contraction, variants] : groups)
        launches.push_back(compile_contraction(algorithm, contraction, variants, build));
    return launches;
}

std::vector<Launch> route_rows(Algorithm &algorithm, const Directives &directives, KernelBuild &build) {
    std::vector<std::vector<RowDirective>> groups;
    for (const RowDirective &directive : directives.row_kernels) {
        auto known = std::ranges::find_if(groups, [&](const std::vector<RowDirective> &group) {
            return std::ranges::is_permutation(group[0].outputs, directive.outputs, {}, &Function::name,
                                               &Function::name);
        });
        (known == groups.end() ? groups.emplace_back() : *known).push_back(directive);
    }
    std::vector<Launch> launches;
    for (const std::vector<RowDirective> &variants : groups) {
        RowChain chain;
        try {
            chain = match_rows(algorithm, variants[0].outputs);
        } catch (const BuildError &error) {
            refuse("row_kernel(", names_of(variants[0].outputs), ") found no chain of row reductions: ", error.what());
        }
        launches.push_back(compile_rows(algorithm, chain, variants, build));
    }
    return launches;
}

} // namespace

Routing apply_routes(Pipeline &pipeline, const Directives &directives, KernelBuild &build, bool zero_based) {
    for (const RowDirective &directive : directives.row_kernels)
        for (const Function &output : directive.outputs) Func(output).compute_root();
    Algorithm algorithm(pipeline, zero_based);
    std::vector<Launch> launches = route_contractions(algorithm, directives, build);
    std::ranges::move(route_rows(algorithm, directives, build), std::back_inserter(launches));

    Names written;
    for (const Launch &launch : launches)
        for (const Function &output : launch.outputs)
            require(written.insert(output.name()).second, "two kernels write `", plain_name(output.name()),
                    "`; name it in one tensor_cores(), or in row_kernel()s that all list the same Funcs");
    require(directives.has_schedule || has_gpu_loops(algorithm),
            "the pipeline has no GPU schedule; give it a sylvite::Schedule, "
            "Halide's own GPU directives, or an AUTOSCHEDULER");
    const Routing routing{prepare_loop_nests(algorithm, written), uses_gpu_lanes(algorithm)};
    offload(pipeline, launches, [&build](const For *loop) { return compile_loop_nest(loop, build); });
    return routing;
}

} // namespace sylvite::backend
