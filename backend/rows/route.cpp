#include "backend/rows/route.h"

#include "abi/requests.h"
#include "backend/buffers.h"
#include "backend/rows/source.h"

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

} // namespace

Launch compile_rows(const Algorithm &algorithm, const RowChain &chain, const std::vector<RowDirective> &directives, KernelBuild &build) {
    const RowStreams streams = analyse_streams(chain);
    Arguments arguments; // Later variants only add slots, so each kernel's struct is a prefix of the whole.
    KernelSet kernels(build, chain.outputs[0].func.name());
    kernels.table().rows = streams.traits;
    kernels.add_variants(directives, [&](const RowDirective &directive, abi::Architecture architecture) {
        const abi::RowLayout layout = derive_layout(directive, chain, streams.traits, architecture);
        const RowAlgorithm printed = print_row_algorithm(algorithm, chain, streams, layout, arguments);
        Kernel kernel = kernels.named(architecture, layout_name(layout));
        kernel.record.rows = layout;
        kernel.record.threads = layout.walk == abi::Walk::across ? 32 * abi::across_warps : abi::most_row_threads;
        // Two blocks leave each thread 64 registers, of which addresses and temporaries take about half.
        kernel.record.blocks_per_sm = printed.held_words <= (layout.aligned ? 32 : 16) ? 2 : 1;
        kernel.source = row_source(chain, streams.traits, kernel.record, arguments.declaration(), printed.text);
        if (kernel.record.blocks_per_sm == 2 && !kernels.compiles_fast(kernel)) {
            kernel.record.blocks_per_sm = 1;
            kernel.source = row_source(chain, streams.traits, kernel.record, arguments.declaration(), printed.text);
        }
        return kernel;
    });

    abi::RowRequestOf<Expr> request = request_for(chain, streams);
    request.are_aligned = streams.are_aligned;
    request.conditions = kernels.conditions();
    Launch launch{{}, call_runtime("sylvite_launch_rows", {kernels.embed(), pack_request(request), arguments.pack()})};
    for (const RowOutput &output : chain.outputs) launch.outputs.push_back(output.func);
    for (const auto &[condition, rule] : chain.checks) launch.statement = Block::make(check_at_launch(condition, rule), launch.statement);
    return launch;
}

} // namespace sylvite::backend
