#include "backend/routes/routes.h"

#include "backend/routes/chain/route.h"
#include "backend/routes/contraction/match.h"
#include "backend/routes/contraction/misses.h"
#include "backend/routes/contraction/route.h"
#include "backend/routes/contraction/summed_part.h"
#include "backend/routes/loops/route.h"
#include "backend/routes/rows/route.h"

#include <iostream>

namespace sylvite::backend {

const Directives &take_directives(Pipeline &pipeline) {
    Directives &attached = Directives::of(pipeline);
    attached.taken = true;
    return attached;
}

namespace {

/// A contraction's output, and its variants.
using Scheduled = std::pair<Function, std::vector<TensorCoreDirective>>;

template <class Match>
auto naming_directive(const TensorCoreDirective &directive, const Match &match) {
    try {
        return match();
    } catch (const BuildError &error) {
        refuse("tensor_cores(", plain_name(directive.func.name()), ") found no contraction: ", error.what());
    }
}

std::vector<Scheduled> group_by_output(Algorithm &algorithm, const Directives &directives) {
    std::vector<Scheduled> groups;
    std::map<std::string, Function> outputs;
    for (const TensorCoreDirective &directive : directives.tensor_cores) {
        if (!outputs.contains(directive.func.name()))
            outputs[directive.func.name()] =
                naming_directive(directive, [&] { return contraction_output(algorithm, directive.func); });
        const Function &output = outputs.at(directive.func.name());
        auto known = std::ranges::find_if(groups, [&](const Scheduled &group) { return group.first.same_as(output); });
        if (known == groups.end()) known = groups.insert(known, {output, {}});
        known->second.push_back(directive);
        require(directive.tf32 == known->second[0].tf32, "some variants of `", plain_name(directive.func.name()),
                "` have tf32() and some don't; give it to all, or to none");
    }
    return groups;
}

std::vector<Launch> route_contractions(Algorithm &algorithm, const Directives &directives, KernelBuild &build,
                                       Names &computed) {
    const std::vector<Scheduled> groups = group_by_output(algorithm, directives);
    const auto has_no_schedule = [&](const Function &f) {
        const auto lists_it = [&](const auto &directive) { return has_func(directive.outputs, f.name()); };
        return (algorithm.is_output(f) || is_computed_at_root(f)) && !has_loop_schedule(f) &&
               std::ranges::none_of(directives.row_kernels, lists_it) &&
               std::ranges::none_of(directives.chains, lists_it) &&
               std::ranges::none_of(groups, [&](const Scheduled &group) { return group.first.same_as(f); });
    };
    std::vector<Launch> launches;
    for (const auto &[output, variants] : groups) {
        const Precision precision = variants[0].tf32 ? Precision::tf32 : Precision::exact;
        const Contraction alone =
            naming_directive(variants[0], [&] { return match_contraction(algorithm, output, {precision, {}}); });
        Contraction contraction = match_contraction(algorithm, output, {precision, has_no_schedule});
        // A schedule that has no room for the Funcs that follow leaves them to kernels of their own.
        try {
            KernelBuild trial = build;
            if (contraction.written.size() > alone.written.size())
                compile_contraction(algorithm, contraction, variants, trial);
        } catch (const BuildError &error) {
            std::cerr << build.library << ": note: `" << plain_name(contraction.written.back().name())
                      << "` gets a kernel of its own, since with it " << error.what() << '\n';
            contraction = alone;
        }
        launches.push_back(build.on_all_threads(
            [&](KernelBuild &into) { return compile_contraction(algorithm, contraction, variants, into); }));
        computed.merge(contraction.inlined);
    }
    return launches;
}

/// The variants of each kernel.
template <class Variant>
std::vector<std::vector<Variant>> group_by_outputs(const std::deque<Variant> &directives) {
    std::vector<std::vector<Variant>> groups;
    for (const Variant &directive : directives) {
        auto known = std::ranges::find_if(groups, [&](const std::vector<Variant> &group) {
            return std::ranges::is_permutation(group[0].outputs, directive.outputs, {}, &Function::name,
                                               &Function::name);
        });
        (known == groups.end() ? groups.emplace_back() : *known).push_back(directive);
    }
    return groups;
}

std::vector<Launch> route_chains(Algorithm &algorithm, const Directives &directives, KernelBuild &build,
                                 Names &computed) {
    std::vector<Launch> launches;
    for (const std::vector<ChainDirective> &variants : group_by_outputs(directives.chains)) {
        Chain chain;
        try {
            chain = match_chain(algorithm, variants[0].outputs);
        } catch (const BuildError &error) {
            refuse("chain(", names_of(variants[0].outputs), ") found no chain: ", error.what());
        }
        launches.push_back(
            build.on_all_threads([&](KernelBuild &into) { return compile_chain(algorithm, chain, variants, into); }));
        computed.merge(chain.inlined);
    }
    return launches;
}

std::vector<Launch> route_rows(Algorithm &algorithm, const Directives &directives, KernelBuild &build) {
    std::vector<Launch> launches;
    for (const std::vector<RowDirective> &variants : group_by_outputs(directives.row_kernels)) {
        RowChain chain;
        try {
            chain = match_rows(algorithm, variants[0].outputs);
        } catch (const BuildError &error) {
            refuse("row_kernel(", names_of(variants[0].outputs), ") found no chain of row reductions: ", error.what());
        }
        launches.push_back(
            build.on_all_threads([&](KernelBuild &into) { return compile_rows(algorithm, chain, variants, into); }));
    }
    return launches;
}

} // namespace

Routing apply_routes(Pipeline &pipeline, const Directives &directives, KernelBuild &build, bool zero_based) {
    for (const RowDirective &directive : directives.row_kernels)
        for (const Function &output : directive.outputs) Func(output).compute_root();
    for (const ChainDirective &directive : directives.chains)
        for (const Function &output : directive.outputs) Func(output).compute_root();
    Algorithm algorithm(pipeline, zero_based);
    Names computed;
    std::vector<Launch> launches = route_contractions(algorithm, directives, build, computed);
    const Names in_contractions = computed;
    std::ranges::move(route_chains(algorithm, directives, build, computed), std::back_inserter(launches));
    if (build.reports_missed_products) report_missed_products(algorithm, computed, build);
    std::ranges::move(route_rows(algorithm, directives, build), std::back_inserter(launches));
    for (const Function &f : algorithm.funcs())
        if (in_contractions.contains(f.name())) require_whole_domain(f);

    Names written;
    for (const Launch &launch : launches)
        for (const Function &output : launch.outputs)
            require(written.insert(output.name()).second, "two kernels write `", plain_name(output.name()),
                    "`; name it in one tensor_cores(), or in row_kernel()s or chain()s that all list the same Funcs");
    require(directives.has_schedule || has_gpu_loops(algorithm),
            "the pipeline has no GPU schedule; give it a sylvite::Schedule, "
            "Halide's own GPU directives, or an AUTOSCHEDULER");
    const Routing routing{prepare_loop_nests(algorithm, written), uses_gpu_lanes(algorithm)};
    offload(pipeline, launches, [&build](const For *loop) { return compile_loop_nest(loop, build); });
    return routing;
}

} // namespace sylvite::backend
