#include "backend/routes/rows/route.h"

#include "abi/requests.h"
#include "backend/algorithm/buffers.h"
#include "backend/routes/rows/source.h"

namespace sylvite::backend {
namespace {

abi::RowRequestOf<Expr> request_for(const RowChain &chain, const RowStreams &streams) {
    abi::RowRequestOf<Expr> request{};
    request.columns = max(chain.columns, 0);
    for (size_t d = 0; d < abi::max_row_dims; d++) request.rows[d] = d < chain.rows.size() ? chain.rows[d] : 1;
    if (const auto first = streams.first.defined() ? as_linear_access(streams.first, chain.axes()) : std::nullopt) {
        request.first_data = first->address;
        request.column_stride = first->strides.at(axis::column);
        for (size_t d = 0; d < chain.rows.size(); d++) request.row_stride[d] = first->strides.at(axis::row(d));
    }
    return request;
}

int block_threads(const abi::RowLayout &layout) {
    if (layout.walk == abi::Walk::across) return 32 * abi::across_warps;
    return layout.walk == abi::Walk::strips ? abi::strip_block_threads : std::max(layout.most_threads, 256);
}

} // namespace

Launch compile_rows(Algorithm &algorithm, const RowChain &chain, const std::vector<RowDirective> &directives,
                    KernelBuild &build) {
    const RowStreams streams = analyse_streams(chain);
    Arguments arguments; // Later variants only add slots, so each kernel's struct is a prefix of the whole.
    KernelSet kernels(build, chain.outputs[0].func.name());
    kernels.table().rows = streams.traits;
    ExprMap<size_t> cases;
    kernels.add_variants(directives, [&](const RowDirective &directive, abi::Architecture architecture) {
        abi::RowLayout layout = derive_layout(directive, chain, streams, architecture);
        RowChain special = chain;
        const auto specialise = [&](Expr &e) {
            const Expr general = std::exchange(e, algorithm.assuming(e, directive.condition));
            layout.is_specialised |= !graph_equal(general, e);
        };
        for (RowReduction &reduction : special.reductions) {
            specialise(reduction.term);
            specialise(reduction.mask);
        }
        for (const Expr &value : chain.tuple_values)
            special.tuple_values.insert(algorithm.assuming(value, directive.condition));
        for (RowOutput &output : special.outputs) specialise(output.value);
        const RowAlgorithm printed = print_row_algorithm(algorithm, special, streams, layout, arguments);
        const std::string suffix =
            layout.is_specialised ? concat("_case", cases.emplace(directive.condition, cases.size() + 1).first->second)
                                  : "";
        Kernel kernel = kernels.named(architecture, layout_name(layout) + suffix);
        kernel.record.rows = layout;
        kernel.record.threads = block_threads(layout);
        // Takes the most blocks on a multiprocessor that leave enough registers.
        const int least_registers =
            std::max(printed.held_words + (layout.alignment == abi::Alignment::any ? 48 : 32), 64);
        int &blocks = kernel.record.blocks_per_sm;
        blocks = std::max(65536 / kernel.record.threads / least_registers, 1);
        for (bool saves_registers = false;; saves_registers = true) {
            // The widest rows take two such blocks as one, where the registers allow.
            if (layout.walk == abi::Walk::held && layout.most_blocks > 1)
                kernel.record.rows.most_threads = std::min(layout.most_threads * blocks, abi::most_row_threads);
            kernel.source = row_source(chain, streams.traits, kernel.record, saves_registers, arguments.declaration(),
                                       printed.text);
            // Any number of blocks can share a row that is not reduced, and half the threads get twice the registers.
            const bool may_shrink = layout.walk == abi::Walk::held && streams.traits.levels == 0 &&
                                    kernel.record.rows.most_threads == abi::most_row_threads;
            if ((blocks == 1 && !may_shrink) || kernels.compiles_fast(kernel)) break;
            if (blocks == 1) {
                kernel.record.threads = kernel.record.rows.most_threads = abi::most_row_threads / 2;
            } else if (saves_registers || layout.walk != abi::Walk::held) {
                blocks--;
            }
        }
        return kernel;
    });

    abi::RowRequestOf<Expr> request = request_for(chain, streams);
    request.alignment = streams.alignment;
    request.conditions = kernels.conditions();
    Launch launch{{}, call_runtime("sylvite_launch_rows", {kernels.embed(), pack_request(request), arguments.pack()})};
    for (const RowOutput &output : chain.outputs)
        if (!has_func(launch.outputs, output.func.name())) launch.outputs.push_back(output.func);
    for (const auto &[condition, rule] : chain.checks)
        launch.statement = Block::make(check_at_launch(condition, rule), launch.statement);
    return launch;
}

} // namespace sylvite::backend
