#include "compiler/inductor/inductor.h"

#include "backend/host/standalone.h"
#include "backend/routes/routes.h"
#include "backend/routes/rows/layout.h"
#include "compiler/autoscheduler/fuse_rows.h"
#include "compiler/autoscheduler/row_variants.h"
#include "compiler/inductor/buffers.h"
#include "compiler/inductor/entry.h"
#include "compiler/inductor/folds.h"
#include "compiler/inductor/leftovers.h"
#include "compiler/inductor/spelling.h"

namespace sylvite::backend {
namespace {

using Kernels = std::vector<std::vector<Function>>;

/// Inductor's outputs share their variables, so those that have the same ones have the same sizes.
bool are_one_kernel(Algorithm &algorithm, const Estimates &estimates, const std::vector<Function> &outputs) {
    if (std::ranges::any_of(outputs, &Function::has_update_definition)) return false;
    try {
        const RowChain chain = match_rows(algorithm, outputs);
        derive_layout({}, chain, analyse_streams(chain), {80, 0});
        const RowOutput &anchor = chain.outputs[0];
        Bindings axes;
        for (size_t d = 0; d < anchor.func.args().size(); d++)
            axes[anchor.func.args()[d]] = anchor.access.as<Call>()->args[d];
        for (const RowOutput &output : chain.outputs)
            for (size_t d = 0; d < output.func.args().size(); d++)
                if (const auto axis = axes.find(output.func.args()[d]);
                    axis == axes.end() || !equal(axis->second, output.access.as<Call>()->args[d]))
                    return false;
        return std::ranges::all_of(chain.reductions, [&](const RowReduction &r) {
            return estimates.value_of(r.extent) == estimates.value_of(chain.columns);
        });
    } catch (const BuildError &) {
        return false;
    }
}

/// Outputs with no fold in common are still best written together, since they read the same inputs.
Kernels join_neighbours(Algorithm &algorithm, const Estimates &estimates, const Kernels &kernels,
                        const Reasons &reasons) {
    Kernels joined;
    for (const std::vector<Function> &kernel : kernels) {
        std::vector<Function> both = joined.empty() ? std::vector<Function>() : joined.back();
        both.insert(both.end(), kernel.begin(), kernel.end());
        const auto place = [&](const Function &f) {
            return std::ranges::find(algorithm.funcs(), f.name(), &Function::name);
        };
        const bool is_adjacent = std::none_of(place(both.front()), place(both.back()),
                                              [&](const Function &f) { return reasons.contains(f.name()); });
        const bool are_outputs = std::ranges::all_of(both, [&](const Function &f) { return algorithm.is_output(f); });
        if (!joined.empty() && is_adjacent && are_outputs && are_one_kernel(algorithm, estimates, both)) {
            joined.back() = both;
        } else {
            joined.push_back(kernel);
        }
    }
    return joined;
}

/// A row of a fixed length needs few of the variants, and each takes a second to compile. One that takes any row stays.
void drop_needless_variants(Algorithm &algorithm, const std::vector<Function> &outputs,
                            std::deque<RowDirective> &directives) {
    const RowChain chain = match_rows(algorithm, outputs);
    const std::optional<int64_t> columns =
        chain.reductions.empty() ? std::nullopt : as_const_int(chain.reductions[0].extent);
    const abi::RowTraits traits = analyse_streams(chain).traits;
    const int vector_size = traits.vector_size;
    std::erase_if(directives, [&](const RowDirective &d) {
        if (!columns || !d.outputs[0].same_as(outputs[0])) return false;
        const int64_t vectors = *columns / vector_size;
        // With its length built in, a row that is not mostly ends is written sooner from registers.
        if (d.spread == RowSpread::staged) return traits.writes_elements && vectors >= 16;
        if (d.alignment == abi::Alignment::any || d.spread == RowSpread::split) return false;
        const int64_t threads = d.spread == RowSpread::warp ? 32 : abi::most_row_threads;
        const bool is_lean_enough = (d.alignment == abi::Alignment::aligned) == (*columns % vector_size == 0);
        const bool is_large_enough = d.spread == RowSpread::cluster || vectors <= d.vectors * threads;
        return !is_lean_enough || !is_large_enough || (d.spread == RowSpread::cluster && vectors < 32);
    });
}

} // namespace

std::string compile_for_inductor(Pipeline &pipeline, KernelBuild &build) {
    respell(pipeline);
    reshape_folds(pipeline);
    Algorithm algorithm(pipeline, true);
    const Estimates estimates(algorithm);

    Reasons reasons;
    Kernels kernels(1);
    std::ranges::copy_if(algorithm.funcs(), std::back_inserter(kernels[0]),
                         [&](const Function &f) { return algorithm.is_stored(f); });
    if (!are_one_kernel(algorithm, estimates, kernels[0]))
        kernels = join_neighbours(algorithm, estimates, fuse_rows(algorithm, estimates, {}, {}, reasons), reasons);

    std::string comments;
    const Schedule schedule(pipeline);
    for (const std::vector<Function> &outputs : kernels) {
        schedule_row_kernel(algorithm, estimates, schedule, outputs);
        drop_needless_variants(algorithm, outputs, Directives::of(pipeline).row_kernels);
        comments += concat("// A row kernel writes ", names_of(outputs), ".\n");
    }
    for (const Function &f : algorithm.funcs()) {
        if (!reasons.contains(f.name())) continue;
        schedule_leftover(f, estimates);
        std::string reason = reasons.at(f.name());
        std::ranges::replace_if(reason, [](char c) { return c == '\n' || c == '\\'; }, ' ');
        comments += concat("// A loop nest writes ", identifier(f.name()), ": ", reason, "\n");
    }
    const bool is_elementwise =
        kernels.size() + reasons.size() == 1 && std::ranges::none_of(algorithm.funcs(), [&](const Function &f) {
            return !algorithm.is_output(f) && f.has_update_definition();
        });

    build.reports_missed_products = false;
    build.constant_fields = constant_fields(pipeline);
    apply_routes(pipeline, take_directives(pipeline), build, true);
    add_standalone_pass(pipeline, {});
    add_inductor_entry_pass(pipeline, build.library, is_elementwise);
    return comments;
}

} // namespace sylvite::backend
