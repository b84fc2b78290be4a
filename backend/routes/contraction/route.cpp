#include "backend/routes/contraction/route.h"

#include "abi/requests.h"
#include "backend/routes/contraction/source.h"

namespace sylvite::backend {
namespace {

abi::MatrixOf<Expr> matrix(const LinearAccess &access, const std::string &outer, const std::string &inner) {
    abi::MatrixOf<Expr> result{access.address, access.strides.at(outer), access.strides.at(inner), {}, {}};
    for (size_t d = 0; d < abi::max_batch_dims; d++)
        if (access.strides.contains(axis::batch(d))) result.batch_stride[d] = access.strides.at(axis::batch(d));
    return result;
}

abi::ContractionRequestOf<Expr> request_for(const Contraction &c) {
    abi::ContractionRequestOf<Expr> request{};
    request.m = c.m;
    request.n = c.n;
    request.k = max(c.k, 0);
    for (size_t d = 0; d < abi::max_batch_dims; d++) request.batch[d] = d < c.batch.size() ? c.batch[d] : 1;
    request.a = matrix(c.a.parts[0], axis::m, axis::k);
    for (size_t i = 0; i < c.products(); i++) request.b[i] = matrix(c.b.parts[i], axis::n, axis::k);
    request.out = matrix(c.out, axis::m, axis::n);
    request.a_format = c.a.format_index;
    request.b_format = c.b.format_index;
    if (c.maximum) {
        request.maximum = c.maximum->address;
        request.maximum_initial_bits = c.maximum->initial;
    }
    return request;
}

/// The SASS opcode that does the variant's multiplying.
std::string instruction_of(const Tiling &tiling) {
    return concat(tiling.main_loop == abi::MainLoop::tcgen05 ? "UTC" : "", tiling.native_fp8 ? "Q" : "H",
                  tiling.main_loop == abi::MainLoop::wgmma ? "GMMA" : "MMA");
}

void add_helpers(KernelSet &kernels, const KernelBuild &build, const std::vector<TensorCoreDirective> &directives) {
    for (const abi::Architecture architecture : build.architectures_for_portable_code()) {
        const auto add = [&](abi::Role role, const char *name, const char *params, int threads) {
            Kernel helper = kernels.named(architecture, name);
            std::tie(helper.record.role, helper.record.threads) = std::pair(role, threads);
            // With one name in every library, it is compiled once.
            std::snprintf(helper.record.symbol, sizeof(helper.record.symbol), "sylvite_%s", name);
            helper.source = helper_source(name, params, helper.record);
            kernels.add(helper);
        };
        add(abi::Role::repack, "repack", "RepackParams", abi::repack_threads);
        const auto needs_maps = [&](const TensorCoreDirective &d) {
            return d.device_maps && d.family == family_of(architecture);
        };
        if (std::ranges::any_of(directives, needs_maps))
            add(abi::Role::build_maps, "build_maps", "BuildMapsParams", 32 * abi::MapSet::size);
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
ExprMap<Specialisation> specialise(Algorithm &algorithm, const Contraction &general,
                                   const std::vector<TensorCoreDirective> &directives, Arguments &arguments) {
    ExprMap<Specialisation> all;
    int distinct = 0;
    const auto add = [&](const Expr &condition) {
        if (all.contains(condition)) return;
        Contraction c = general;
        c.value = algorithm.assuming(general.value, condition);
        const bool differs = !graph_equal(c.value, general.value);
        const Epilogue epilogue = analyse_epilogue(c);
        all[condition] = {c, epilogue, print_algorithm(algorithm, c, epilogue, arguments),
                          differs ? concat("_case", ++distinct) : ""};
    };
    add(const_true());
    for (const TensorCoreDirective &directive : directives) add(directive.condition);
    return all;
}

} // namespace

abi::ContractionTraits traits_of(const Contraction &c) {
    return {.a_bytes = c.a.bytes(),
            .b_bytes = c.b.bytes(),
            .out_bytes = c.value.type().bytes(),
            .products = static_cast<int>(c.products()),
            .batch_dims = static_cast<int>(c.batch.size()),
            .has_scales = !c.a.scales.empty() || !c.b.scales.empty()};
}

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
    const ExprMap<Specialisation> specialisations = specialise(algorithm, contraction, directives, arguments);

    KernelSet kernels(build, contraction.output.name());
    kernels.table().contraction = traits_of(contraction);
    kernels.add_variants(directives, [&](const TensorCoreDirective &directive, abi::Architecture architecture) {
        const Specialisation &special = specialisations.at(directive.condition);
        Tiling tiling = derive_tiling(directive, special.contraction, special.epilogue, architecture);
        Kernel kernel = kernels.named(architecture, tiling_name(tiling) + special.suffix);
        kernel.instruction = instruction_of(tiling);
        kernel.options.may_fuse = false;
        const auto print = [&] {
            describe_kernel(tiling, kernel.record);
            kernel.source = contraction_source(contraction, tiling, arguments.declaration() + "\n" + special.functions,
                                               kernel.record.symbol);
        };
        print();
        if (std::exchange(tiling.defers_outputs, false) && !kernels.compiles_fast(kernel)) print();
        if (tiling.producer_registers > usual_registers.first && !kernels.compiles_fast(kernel)) {
            std::tie(tiling.producer_registers, tiling.consumer_registers) = usual_registers;
            print();
        }
        return kernel;
    });
    add_helpers(kernels, build, directives);

    abi::ContractionRequestOf<Expr> request = request_for(contraction);
    request.conditions = kernels.conditions();
    request.epilogue_cost = specialisations.at(const_true()).epilogue.cost;
    Launch launch{
        {contraction.output},
        call_runtime("sylvite_launch_contraction", {kernels.embed(), pack_request(request), arguments.pack()})};
    if (contraction.maximum) {
        launch.outputs.push_back(contraction.maximum->output);
        const std::string rule = concat("`", plain_name(contraction.maximum->output.name()),
                                        "` must have at most one element, and its RDom must cover `",
                                        plain_name(contraction.output.name()), "` exactly");
        launch.statement = Block::make(check_at_launch(contraction.maximum->well_formed, rule), launch.statement);
    }
    return launch;
}

} // namespace sylvite::backend
