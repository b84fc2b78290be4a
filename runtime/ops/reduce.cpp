#include <sylvite/reduce.h>

#include "runtime/ops/lines.h"

#include <array>

namespace sylvite::runtime {

extern const PipelineList reduce_pipelines;

namespace {

/// All of `x`, as one line if it can be, and otherwise as the rows of a matrix.
Tensor as_one_matrix(Tensor x) {
    if (x.rank == 0 || element_count(x) == 0) return {x.data, x.type, {1, 1, element_count(x)}, x.memory};
    // The order of the elements does not matter, so the dimensions go in the order of their strides.
    for (int sorted = 1; sorted < x.rank; sorted++) {
        for (int d = sorted;
             d > 0 && (x.shape[d] == 1 || (x.shape[d - 1] > 1 && std::abs(x.strides[d]) > std::abs(x.strides[d - 1])));
             d--) {
            std::swap(x.shape[d], x.shape[d - 1]);
            std::swap(x.strides[d], x.strides[d - 1]);
        }
    }
    while (x.rank > 1 && x.strides[x.rank - 2] == from_end(x, 1) * x.strides[x.rank - 1] &&
           from_end(x, 1) * from_end(x, 2) <= largest_extent) {
        x.shape[x.rank - 2] *= from_end(x, 1);
        x.strides[x.rank - 2] = x.strides[x.rank - 1];
        x.rank--;
    }
    const Tensor rows = as_rows("x", x);
    return broadcast(rows, {1, rows.shape[0], rows.shape[1]});
}

void reduce(Tensor x, sylvite_reduction reduction, int32_t dim, Tensor out, const sylvite_options *options) {
    require_type("x", x, {SYLVITE_BF16, SYLVITE_F16, SYLVITE_F32, SYLVITE_E4M3, SYLVITE_E5M2});
    require_type("out", out, {SYLVITE_BF16, SYLVITE_F16, SYLVITE_F32});
    require(reduction >= SYLVITE_SUM && reduction <= SYLVITE_AMAX, "reduction is ", reduction,
            ", which is no sylvite_reduction");
    const Tensor given = x;
    int64_t count = element_count(x);
    if (dim == SYLVITE_ALL_DIMS) {
        require(element_count(out) == 1, "out.shape is ", Shape{shape_of(out)}, ", but it must have one element");
        x = as_one_matrix(x);
        out = Tensor(out.data, out.type, {1, 1}, out.memory);
    } else {
        dim = checked_dim("x", x, dim);
        count = x.shape[dim];
        out = with_dim_kept("out", out, x, dim, "x");
        as_lines({{"x", &x}, {"out", &out}}, dim);
        out = one_for_each_line(out);
        // Far more is read than written, so the lines go in the order that x has them in memory.
        if (x.shape[0] > 1 && x.strides[0] != 0 && std::abs(x.strides[0]) < std::abs(x.strides[1])) {
            for (Tensor *tensor : {&x, &out}) {
                std::swap(tensor->shape[0], tensor->shape[1]);
                std::swap(tensor->strides[0], tensor->strides[1]);
            }
        }
    }
    require(count > 0 || (reduction != SYLVITE_MAX && reduction != SYLVITE_MIN), "x.shape is ", Shape{shape_of(given)},
            ", but a maximum or a minimum needs at least one element");

    // The pipelines have an output for each width, by row and for everything. One is given, and the others are empty.
    const int32_t rows_to_join = dim == SYLVITE_ALL_DIMS && x.shape[1] > 1 ? static_cast<int32_t>(x.shape[1]) : 0;
    std::array<Tensor, 4> outputs = {absent(SYLVITE_F32, out.memory, {0, 0}), absent(SYLVITE_U16, out.memory, {0, 0}),
                                     absent(SYLVITE_F32, out.memory, {0}), absent(SYLVITE_U16, out.memory, {0})};
    Tensor &wanted = outputs.at((rows_to_join > 0 ? 2 : 0) + (out.type == SYLVITE_F32 ? 0 : 1));
    const int32_t rank = wanted.rank;
    wanted = as_bits(out);
    wanted.rank = rank;

    const Tensor x_bits = as_bits(x);
    const auto divisor = static_cast<float>(count);
    const std::array<const void *, 10> arguments = {&x_bits,  &x.type,     &out.type,   &reduction,  &rows_to_join,
                                                    &divisor, &outputs[0], &outputs[1], &outputs[2], &outputs[3]};
    run_pipeline(
        find_pipeline(reduce_pipelines, {"reduce", reduction <= SYLVITE_MEAN ? "sum" : "max", width_name(x.type)}),
        arguments.data(), options);
}

} // namespace

extern "C" sylvite_status sylvite_reduce(const sylvite_tensor *x, sylvite_reduction reduction, int32_t dim,
                                         const sylvite_tensor *out, const sylvite_options *options) {
    return guarded(__func__,
                   [&] { reduce(checked_tensor("x", x), reduction, dim, checked_tensor("out", out), options); });
}

} // namespace sylvite::runtime
