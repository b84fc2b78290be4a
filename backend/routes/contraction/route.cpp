#include "backend/routes/contraction/route.h"

#include "backend/routes/contraction/source.h"

namespace sylvite::backend {
namespace {

/// The SASS opcode that does the variant's multiplying.
std::string instruction_of(const Contraction &c, const Tiling &tiling) {
    return concat(tiling.main_loop == abi::MainLoop::tcgen05 ? "UTC" : "",
                  !c.sum_type.is_float() ? "I"
                  : tiling.native_fp8    ? "Q"
                                         : "H",
                  tiling.main_loop == abi::MainLoop::wgmma || tiling.streams_by_warpgroups ? "GMMA" : "MMA");
}

/// The small kernels that run before a variant, or after it.
void add_helpers(KernelSet &kernels, const KernelBuild &build, const Contraction &c, const std::string &algorithm,
                 const std::vector<TensorCoreDirective> &directives) {
    for (const abi::Architecture architecture : build.architectures_for_portable_code()) {
        const auto add = [&](abi::Role role, const char *name, const char *params, int threads,
                             const std::string &formulas) {
            Kernel helper = kernels.named(architecture, name);
            std::tie(helper.record.role, helper.record.threads) = std::pair(role, threads);
            // With one name in every library, it is compiled once.
            if (formulas.empty()) std::snprintf(helper.record.symbol, sizeof(helper.record.symbol), "sylvite_%s", name);
            if (role == abi::Role::pack) helper.record.shared_bytes = abi::any_shared_bytes;
            helper.source = helper_source(name, params, helper.record, formulas);
            helper.options.may_fuse = helper.options.must_be_fast = formulas.empty();
            kernels.add(helper);
        };
        if (c.a.parts[0].matrix || c.b.parts[0].matrix)
            add(abi::Role::repack, "repack", "RepackParams", abi::repack_threads, "");
        if (!c.a.is_matrix || !c.b.is_matrix)
            add(abi::Role::pack, "pack", "RepackParams", abi::repack_threads, algorithm);
        if (c.is_grouped())
            add(abi::Role::mark_groups, "mark_groups", "FindGroupsParams", abi::mark_groups_threads, algorithm);
        if (c.row_folds() > 0)
            add(abi::Role::finish_folds, "finish_folds", "FinishFoldsParams", abi::finish_folds_threads, algorithm);
        const auto needs_maps = [&](const TensorCoreDirective &d) {
            return d.device_maps && d.family == family_of(architecture);
        };
        if (std::ranges::any_of(directives, needs_maps))
            add(abi::Role::build_maps, "build_maps", "BuildMapsParams", 32 * abi::MapSet::size, "");
    }
}

/// The contraction under one of the schedule's conditions.
struct Specialisation {
    Contraction contraction;
    Epilogue epilogue;
    std::string functions;
    std::string suffix; // Tells its variants from those of other epilogues.
};

/// By condition. They are all printed before any is compiled, since they share one struct of arguments.
ExprMap<Specialisation> specialise(Algorithm &algorithm, const Contraction &general, const Readers &readers,
                                   const std::vector<TensorCoreDirective> &directives, Arguments &arguments) {
    ExprMap<Specialisation> all;
    int distinct = 0;
    const auto add = [&](const Expr &condition) {
        if (all.contains(condition)) return;
        Contraction c = general;
        bool differs = false;
        const auto assume = [&](Expr &e) {
            const Expr before = std::exchange(e, algorithm.assuming(e, condition));
            differs |= !graph_equal(before, e);
        };
        for (ContractionOutput &output : c.outputs) assume(output.value);
        for (ProductFold &fold : c.folds) assume(fold.term);
        const Epilogue epilogue = analyse_epilogue(algorithm, c);
        all[condition] = {c, epilogue, print_algorithm(algorithm, c, epilogue, readers, arguments),
                          differs ? concat("_case", ++distinct) : ""};
    };
    add(const_true());
    for (const TensorCoreDirective &directive : directives) add(directive.condition);
    return all;
}

} // namespace

void describe_kernel(const Tiling &tiling, abi::KernelRecord &record) {
    record.is_untested = tiling.is_untested;
    record.threads = tiling.threads;
    record.shared_bytes = tiling.shared_bytes;
    record.blocks_per_sm = tiling.blocks_per_sm;
    record.contraction = static_cast<const abi::ContractionTiling &>(tiling);
}

Launch compile_contraction(Algorithm &algorithm, const Contraction &contraction,
                           const std::vector<TensorCoreDirective> &directives, KernelBuild &build) {
    Arguments arguments;
    const Readers readers =
        readers_of(algorithm, contraction, std::ranges::any_of(directives, &TensorCoreDirective::streamed));
    const ExprMap<Specialisation> specialisations = specialise(algorithm, contraction, readers, directives, arguments);

    KernelSet kernels(build, contraction.output.name());
    kernels.table().contraction = traits_of(contraction, readers);
    kernels.add_variants(directives, [&](const TensorCoreDirective &directive, abi::Architecture architecture) {
        const Specialisation &special = specialisations.at(directive.condition);
        Tiling tiling = derive_tiling(directive, special.contraction, special.epilogue, readers, architecture);
        const auto print = [&] {
            Kernel kernel = kernels.named(architecture, tiling_name(tiling) + special.suffix);
            kernel.instruction = instruction_of(contraction, tiling);
            kernel.options.may_fuse = false;
            describe_kernel(tiling, kernel.record);
            kernel.source = contraction_source(contraction, tiling, arguments.declaration() + "\n" + special.functions,
                                               kernel.record.symbol);
            return kernel;
        };
        Kernel kernel = print();
        for (const Tiling &leaner : leaner_tilings(tiling)) {
            if (kernels.compiles_fast(kernel)) break;
            tiling = leaner;
            kernel = print();
        }
        return kernel;
    });
    const Specialisation &general = specialisations.at(const_true());
    add_helpers(kernels, build, contraction, arguments.declaration() + "\n" + general.functions, directives);

    abi::ContractionRequestOf<Expr> request = request_for(algorithm, contraction, readers);
    request.conditions = kernels.conditions();
    request.epilogue_cost = general.epilogue.cost;
    Launch launch{contraction.written, call_runtime("sylvite_launch_contraction",
                                                    {kernels.embed(), pack_request(request), arguments.pack()})};
    for (const auto &[condition, rule] : contraction.checks)
        launch.statement = Block::make(check_at_launch(condition, rule), launch.statement);
    return launch;
}

} // namespace sylvite::backend
