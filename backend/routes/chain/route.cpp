#include "backend/routes/chain/route.h"

#include "backend/routes/chain/formulas.h"
#include "backend/routes/chain/operands.h"
#include "backend/routes/chain/tiling.h"
#include "backend/routes/contraction/source.h"

#include <iostream>

namespace sylvite::backend {
namespace {

std::string variant_source(const ChainShape &s, const std::string &formulas, const char *symbol) {
    const bool by_warpgroups = s.main_loop == abi::MainLoop::wgmma;
    Code code;
    const auto [file, kernel] = by_warpgroups     ? std::pair("wgmma", "Wgmma")
                                : s.is_streamed() ? std::pair("streamed", "Streamed")
                                                  : std::pair("mma", "Mma");
    code.line("#include \"chain/", file, "_kernel.cuh\"\n\n", formulas);
    code.open("struct Shape");
    code.constants("int", {{"rows", s.rows}, {"keys", s.keys}, {"size", s.size}, {"value_size", s.value_size}});
    code.constants("int", {{"query_stages", s.query_stages},
                           {"key_stages", s.key_stages},
                           {"value_stages", s.value_stages},
                           {"stage_bytes", s.stage_bytes},
                           {"shared_bytes", s.shared_bytes}});
    code.constants("int", {{"producer_warps", s.producer_warps},
                           {"producer_registers", s.producer_registers},
                           {"consumer_registers", s.consumer_registers}});
    code.flags({{"gathers", s.gathers}, {"takes_any_size", s.takes_any_size}});
    code.close(";");
    if (by_warpgroups)
        for (const int width : std::set{s.keys, s.value_size}) print_wgmma(code, width, Float(32));
    code.kernel(symbol, s.threads, s.blocks_per_sm, "ChainParams",
                concat(kernel, "Chain<Shape, Algorithm>::run").c_str());
    return code.text();
}

void add_chain_helpers(KernelSet &kernels, const KernelBuild &build, const Chain &chain, const ChainMask &mask,
                       const std::string &formulas) {
    for (const abi::Architecture architecture : build.architectures_for_portable_code()) {
        const auto add = [&](abi::Role role, const char *folder, const char *name, const char *params, int threads) {
            Kernel helper = kernels.named(architecture, name);
            std::tie(helper.record.role, helper.record.threads) = std::pair(role, threads);
            Code code;
            code.line("#include \"chain/totals.cuh\"\n#include \"chain/tiles.cuh\"\n#include \"", folder, "/", name,
                      ".cuh\"\n\n", formulas);
            code.kernel(helper.record.symbol, threads, 1, params, concat("run_", name, "<Algorithm>").c_str());
            helper.source = code.text();
            helper.options.may_fuse = helper.options.must_be_fast = false;
            kernels.add(helper);
        };
        add(abi::Role::merge, "chain", "merge", "ChainParams", 32 * abi::chain_helper_warps);
        if (!is_const_one(mask.pointwise))
            add(abi::Role::survey, "chain", "survey", "ChainParams", 32 * abi::chain_helper_warps);
        if (chain.group.defined())
            add(abi::Role::find_groups, "contraction", "find_groups", "FindGroupsParams", abi::find_groups_threads);
    }
}

abi::ChainTraits chain_traits(const Chain &chain, const ChainMask &mask) {
    return {static_cast<int>(chain.rows.size()), chain.terms, stored_bytes(chain.key), stored_bytes(chain.value),
            has_access(mask.begin + mask.end)};
}

abi::ChainRequestOf<Expr> chain_request(Algorithm &algorithm, const Chain &chain, const ChainMask &mask) {
    abi::ChainRequestOf<Expr> request{};
    std::tie(request.keys, request.size, request.value_size) = std::tuple(chain.keys, chain.size, chain.value_size);
    Bindings first, last;
    for (size_t d = 0; d < chain.rows.size(); d++) {
        request.extents[d] = chain.rows[d].extent;
        request.sharers[d] = chain.rows[d].sharers;
        request.mask_varies[d] = varies_along(mask.pointwise && mask.begin < mask.end, d);
        first[chain_axis::row(d)] = 0;
        last[chain_axis::row(d)] = chain.rows[d].extent - 1;
    }
    request.most_groups = chain.most_groups.defined() ? chain.most_groups : 1;
    request.has_pointwise_mask = mask.is_pointwise;
    const Expr span = clamp(mask.end, 0, chain.keys) - clamp(mask.begin, 0, chain.keys);
    request.first_span = has_access(span) ? chain.keys : algorithm.bind(span, first);
    request.last_span = has_access(span) ? chain.keys : algorithm.bind(span, last);
    if (const auto tensor = query_tensor(chain)) request.queries = tensor->request;
    if (const auto tensor = key_tensor(chain, chain.key, chain.size)) request.key_tensor = tensor->request;
    if (const auto tensor = key_tensor(chain, chain.value, chain.value_size)) request.values = tensor->request;
    return request;
}

} // namespace

Launch compile_chain(Algorithm &algorithm, const Chain &chain, const std::vector<ChainDirective> &directives,
                     KernelBuild &build) {
    if (chain.terms > 1 && !build.is_rehearsal())
        std::cerr << build.library << ": note: the weights of `" << plain_name(chain.outputs[0].func.name())
                  << "` are FP32, so its second product takes three times as long; cast them to " << chain.value.type()
                  << ", and that to float, if you can spare the bits\n";
    const ChainMask mask = solve_mask(algorithm, chain);
    // They are all printed before any is compiled, since they share one struct of arguments.
    Arguments arguments;
    const std::string general = print_chain_algorithm(algorithm, chain, mask, arguments);
    std::vector<std::string> cases = {general};
    ExprMap<size_t> case_of;
    for (const ChainDirective &directive : directives) {
        if (case_of.contains(directive.condition)) continue;
        Chain special = chain;
        ChainMask special_mask = mask;
        for (Expr *e : special.formulas()) *e = algorithm.assuming(*e, directive.condition);
        special_mask.pointwise = algorithm.assuming(mask.pointwise, directive.condition);
        const std::string functions = print_chain_algorithm(algorithm, special, special_mask, arguments);
        case_of[directive.condition] = std::ranges::find(cases, functions) - cases.begin();
        if (case_of[directive.condition] == cases.size()) cases.push_back(functions);
    }

    KernelSet kernels(build, chain.outputs[0].func.name());
    kernels.table().chain = chain_traits(chain, mask);
    kernels.add_variants(directives, [&](const ChainDirective &directive, abi::Architecture architecture) {
        const size_t which = case_of.at(directive.condition);
        Kernel kernel;
        for (ChainShape shape : chain_shapes(directive, chain, architecture)) {
            shape.is_specialised = which > 0;
            kernel = kernels.named(architecture, shape.name() + (which > 0 ? concat("_case", which) : ""));
            kernel.instruction = shape.main_loop == abi::MainLoop::wgmma ? "HGMMA" : "HMMA";
            kernel.options.may_fuse = false;
            kernel.record.chain = static_cast<const abi::ChainTiling &>(shape);
            std::tie(kernel.record.threads, kernel.record.shared_bytes) = std::pair(shape.threads, shape.shared_bytes);
            kernel.record.blocks_per_sm = shape.blocks_per_sm;
            kernel.source = variant_source(shape, arguments.declaration() + "\n" + cases[which], kernel.record.symbol);
            if (kernels.compiles_fast(kernel)) break;
        }
        return kernel;
    });
    add_chain_helpers(kernels, build, chain, mask, arguments.declaration() + "\n" + general);

    abi::ChainRequestOf<Expr> request = chain_request(algorithm, chain, mask);
    request.conditions = kernels.conditions();
    Launch launch{{}, call_runtime("sylvite_launch_chain", {kernels.embed(), pack_request(request), arguments.pack()})};
    for (const ChainOutput &output : chain.outputs) launch.outputs.push_back(output.func);
    for (const auto &[condition, rule] : chain.checks)
        launch.statement = Block::make(check_at_launch(condition, rule), launch.statement);
    return launch;
}

} // namespace sylvite::backend
