#include "backend/routes/rows/route.h"

#include "abi/requests.h"
#include "backend/algorithm/buffers.h"
#include "backend/routes/rows/source.h"
#include "backend/routes/rows/static_shapes.h"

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
    if (layout.walk == abi::Walk::staged) return abi::staged_block_threads;
    return layout.walk == abi::Walk::strips ? abi::strip_block_threads : std::max(layout.most_threads, 256);
}

/// Any number of blocks can share a row that is not reduced, so they may be smaller, and hold less, than was asked.
bool may_shrink(const abi::RowLayout &layout, const abi::RowTraits &traits) {
    return layout.walk == abi::Walk::held && traits.levels == 0;
}

/// Writes the kernel's source, for the most threads on a multiprocessor that leave enough registers.
void fit_block(Kernel &kernel, const KernelSet &kernels, const RowChain &chain, const abi::RowTraits &traits,
               const Arguments &arguments, const RowAlgorithm &printed, const abi::RowRequestOf<Expr> &request) {
    const abi::RowLayout layout = kernel.record.rows;
    kernel.record.threads = block_threads(layout);
    if (layout.walk == abi::Walk::staged || layout.walk == abi::Walk::transposed)
        kernel.record.shared_bytes = abi::most_staged_bytes;
    int least_registers = std::max(printed.held_words + (layout.alignment == abi::Alignment::any ? 48 : 32), 64);
    if (layout.walk == abi::Walk::transposed) least_registers = 40; // Its vectors stay in shared memory.
    int &blocks = kernel.record.blocks_per_sm;
    blocks = std::max(65536 / kernel.record.threads / least_registers, 1);
    for (bool saves_registers = false;; saves_registers = true) {
        // The widest rows take two such blocks as one, where the registers allow.
        if (layout.walk == abi::Walk::held && layout.most_blocks > 1)
            kernel.record.rows.most_threads = std::min(layout.most_threads * blocks, abi::most_row_threads);
        fix_plan(kernel.record, traits, request, arguments);
        kernel.source = row_source(chain, traits, kernel.record, saves_registers, arguments, printed.text);
        // Half the threads get twice the registers.
        const bool may_halve = may_shrink(layout, traits) && kernel.record.rows.most_threads == abi::most_row_threads;
        if ((blocks == 1 && !may_halve) || kernels.compiles_fast(kernel)) return;
        if (blocks == 1) {
            kernel.record.threads = kernel.record.rows.most_threads = abi::most_row_threads / 2;
        } else if (saves_registers || layout.walk != abi::Walk::held) {
            blocks--;
        }
    }
}

} // namespace

Launch compile_rows(Algorithm &algorithm, RowChain chain, const std::vector<RowDirective> &directives,
                    KernelBuild &build) {
    chain.gathers_transposes = std::ranges::none_of(directives, [](const RowDirective &d) {
        return d.spread == RowSpread::staged || d.alignment == abi::Alignment::peeled;
    });
    const RowStreams streams = analyse_streams(chain);
    // Later variants only add slots, so each kernel's struct is a prefix of the whole.
    Arguments arguments(Arguments::Variables::front_end, build.constant_fields);
    KernelSet kernels(build, chain.outputs[0].func.name());
    kernels.table().rows = streams.traits;
    abi::RowRequestOf<Expr> request = request_for(chain, streams);
    ExprMap<size_t> cases;
    kernels.add_variants(directives, [&](const RowDirective &directive, abi::Architecture architecture) {
        abi::RowLayout layout = derive_layout(directive, chain, streams, architecture);
        RowChain special = chain;
        const auto specialise = [&](Expr &e) {
            const Expr general = std::exchange(e, algorithm.assuming(e, directive.condition));
            layout.is_specialised |= !graph_equal(general, e);
        };
        for (RowReduction &reduction : special.reductions)
            for (Expr *input : reduction.inputs()) specialise(*input);
        for (const Expr &value : chain.tuple_values)
            special.tuple_values.insert(algorithm.assuming(value, directive.condition));
        for (RowOutput &output : special.outputs) specialise(output.value);
        const std::string suffix =
            layout.is_specialised ? concat("_case", cases.emplace(directive.condition, cases.size() + 1).first->second)
                                  : "";
        for (;; layout.vectors /= 2) {
            const RowAlgorithm printed = print_row_algorithm(algorithm, special, streams, layout, arguments);
            Kernel kernel = kernels.named(architecture, layout_name(layout) + suffix);
            kernel.record.rows = layout;
            fit_block(kernel, kernels, chain, streams.traits, arguments, printed, request);
            if (!may_shrink(layout, streams.traits) || layout.vectors == 1 || kernels.compiles_fast(kernel))
                return kernel;
        }
    });

    request.alignment = streams.alignment;
    request.is_dense = select(streams.is_dense, 1, 0);
    request.conditions = kernels.conditions();
    Launch launch{{}, call_runtime("sylvite_launch_rows", {kernels.embed(), pack_request(request), arguments.pack()})};
    for (const RowOutput &output : chain.outputs)
        if (!has_func(launch.outputs, output.func.name())) launch.outputs.push_back(output.func);
    for (const auto &[condition, rule] : chain.checks)
        launch.statement = Block::make(check_at_launch(condition, rule), launch.statement);
    return launch;
}

} // namespace sylvite::backend
