// The directives, the hand schedules and the FP8 conversions, for Python's generators.
#include "compiler/python/bridge.h"

#include <sylvite/fp8.h>
#include <sylvite/hand_schedules.h>

namespace sylvite::backend::python {
namespace {

/// Python can't take an Expr from here, but it can lend one to be overwritten.
Binding conversion(Expr (*convert)(const Expr &)) {
    return bound([convert](const Expr &value, Expr &result) { result = convert(value); });
}

/// Python's generators have no pipeline while they schedule, so the directives wait on this one.
Pipeline stand_in_pipeline() {
    Func nothing(own_name("nothing"));
    nothing() = 0;
    return nothing;
}

} // namespace

void bind_directives(BindingTable &bindings) {
    bindings.insert({
        {"stand_in_pipeline", bound(stand_in_pipeline)},
        {"Schedule", bound([](const Pipeline &pipeline) { return Schedule(pipeline); })},
        {"Schedule.on", bound(&Schedule::on)},
        {"FamilySchedule.tensor_cores", bound(&FamilySchedule::tensor_cores)},
        {"FamilySchedule.row_kernel", bound(&FamilySchedule::row_kernel)},
        {"FamilySchedule.chain", bound(&FamilySchedule::chain)},
        {"TensorCores.tile", bound(&TensorCores::tile)},
        {"TensorCores.narrow_to", bound(&TensorCores::narrow_to)},
        {"TensorCores.stages", bound(&TensorCores::stages)},
        {"TensorCores.warps", bound(&TensorCores::warps)},
        {"TensorCores.cluster", bound(&TensorCores::cluster)},
        {"TensorCores.cluster_up_to", bound(&TensorCores::cluster_up_to)},
        {"TensorCores.ping_pong", bound(&TensorCores::ping_pong)},
        {"TensorCores.swap_operands", bound(&TensorCores::swap_operands)},
        {"TensorCores.split_k", bound(&TensorCores::split_k)},
        {"TensorCores.fast_accumulation", bound(&TensorCores::fast_accumulation)},
        {"TensorCores.full_rate_fp8", bound(&TensorCores::full_rate_fp8)},
        {"TensorCores.direct", bound(&TensorCores::direct)},
        {"TensorCores.streamed", bound(&TensorCores::streamed)},
        {"TensorCores.repack", bound(&TensorCores::repack)},
        {"TensorCores.tf32", bound(&TensorCores::tf32)},
        {"TensorCores.when", bound(&TensorCores::when)},
        {"TensorCores.if_legal", bound(&TensorCores::if_legal)},
        {"RowKernel.vectors", bound(&RowKernel::vectors)},
        {"RowKernel.per_warp", bound(&RowKernel::per_warp)},
        {"RowKernel.per_block", bound(&RowKernel::per_block)},
        {"RowKernel.per_cluster", bound(&RowKernel::per_cluster)},
        {"RowKernel.staged", bound(&RowKernel::staged)},
        {"RowKernel.split", bound(&RowKernel::split)},
        {"RowKernel.across_rows", bound(&RowKernel::across_rows)},
        {"RowKernel.in_strips", bound(&RowKernel::in_strips)},
        {"RowKernel.transposed", bound(&RowKernel::transposed)},
        {"RowKernel.aligned", bound(&RowKernel::aligned)},
        {"RowKernel.peeled", bound(&RowKernel::peeled)},
        {"RowKernel.when", bound(&RowKernel::when)},
        {"RowKernel.if_legal", bound(&RowKernel::if_legal)},
        {"ChainKernel.tile", bound(&ChainKernel::tile)},
        {"ChainKernel.sizes", bound(&ChainKernel::sizes)},
        {"ChainKernel.any_size", bound(&ChainKernel::any_size)},
        {"ChainKernel.gather", bound(&ChainKernel::gather)},
        {"ChainKernel.paired", bound(&ChainKernel::paired)},
        {"ChainKernel.streamed", bound(&ChainKernel::streamed)},
        {"ChainKernel.when", bound(&ChainKernel::when)},
        {"ChainKernel.if_legal", bound(&ChainKernel::if_legal)},
        {"schedule_matmul", bound(schedule_matmul)},
        {"schedule_fp8_matmul", bound(schedule_fp8_matmul)},
        {"schedule_weight_only_matmul", bound(schedule_weight_only_matmul)},
        {"schedule_decoded_matmul", bound(schedule_decoded_matmul)},
        {"schedule_folded_matmul", bound(schedule_folded_matmul)},
        {"schedule_chain", bound(schedule_chain)},
        {"schedule_rows", bound(schedule_rows)},
        {"schedule_row_totals", bound(schedule_row_totals)},
        {"schedule_blocks", bound(schedule_blocks)},
        {"decode_e4m3", conversion(decode_e4m3)},
        {"decode_e5m2", conversion(decode_e5m2)},
        {"decode_e2m1", conversion(decode_e2m1)},
        {"decode_e8m0", conversion(decode_e8m0)},
        {"encode_e4m3", conversion(encode_e4m3)},
        {"encode_e5m2", conversion(encode_e5m2)},
        {"encode_e2m1", conversion(encode_e2m1)},
    });
}

} // namespace sylvite::backend::python
