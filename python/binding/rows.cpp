// Operations along a dimension: reductions, softmax, losses and norms.
#include "python/binding/operators.h"

#include <sylvite/loss.h>
#include <sylvite/norm.h>
#include <sylvite/reduce.h>
#include <sylvite/softmax.h>

namespace sylvite::binding {
namespace {

void reduce(Call &call, const Tensor &x, int64_t reduction, std::optional<int64_t> dim, bool keeps_dim,
            std::optional<ScalarType> type) {
    Sizes sizes;
    for (int64_t d = 0; d < x.dim(); d++) {
        const bool is_reduced = d == dim.value_or(d);
        if (keeps_dim || !is_reduced) sizes.push_back(is_reduced ? 1 : x.size(d));
    }
    const Tensor out = call.result(x, sizes, type ? type : x.scalar_type());
    const auto code = static_cast<sylvite_reduction>(reduction);
    if (!dim) {
        View total = vector_of("out", out);
        total.rank = 0;
        return call.launch(sylvite_reduce, whole_of("x", x), code, SYLVITE_ALL_DIMS, total);
    }
    const auto [lines, along] = lines_of("x", x, *dim);
    const bool is_as_given = lines.rank == x.dim();
    if (is_as_given && out.is_contiguous()) return call.launch(sylvite_reduce, lines, code, along, view_of("out", out));
    const View totals = call.written(out, merged("out", out, {*dim}));
    call.launch(sylvite_reduce, is_as_given ? merged("x", lines.copy.value_or(x), {*dim, *dim + 1}) : lines, code, 1,
                totals);
}

/// Whether it is contiguous along another dimension than its last of more than one element.
bool is_transposed(const Tensor &x) {
    bool has_unit_stride = false, is_last = false;
    for (int64_t d = 0; d < x.dim(); d++) {
        if (x.size(d) <= 1) continue;
        is_last = x.stride(d) == 1;
        has_unit_stride |= is_last;
    }
    return has_unit_stride && !is_last;
}

template <auto function>
void softmax(Call &call, const Tensor &x, int64_t dim) {
    const Tensor out = call.result(x, sizes_of(x));
    // The kernel would scatter its stores, which is slower than a copy.
    const bool is_copied = !x.is_contiguous() && is_transposed(x) && !is_transposed(out);
    const Tensor input = is_copied ? packed_copy("x", x, x.scalar_type()) : x;
    if (!out.is_contiguous() && x.dim() > 2) {
        const View written = call.written(out, merged("out", out, {dim, dim + 1}));
        return call.launch(function, merged("x", input, {dim, dim + 1}), 1, written);
    }
    const auto [lines, along] = lines_of("x", input, dim);
    call.launch(function, lines, along, lines_of("out", out, dim).first);
}

/// One for each row, in int64 if they are narrower integers. The C API refuses any other type.
View targets_for(const Tensor &targets, std::span<const int64_t> rows, const char *why) {
    require_shape("targets", targets, rows, why);
    const ScalarType type = targets.scalar_type();
    if (type != ScalarType::Byte && type != ScalarType::Char && type != ScalarType::Short && type != ScalarType::Int)
        return vector_of("targets", targets);
    const Tensor wide = packed_copy("targets", targets, ScalarType::Long);
    View view = vector_of("targets", wide);
    view.copy = wide;
    return view;
}

std::span<const int64_t> leading_sizes(const Tensor &x) {
    return sizes_of(x).first(x.dim() - 1);
}

View result_by_row(Call &call, const char *name, const Tensor &x) {
    const Tensor result = call.result(x, leading_sizes(x), ScalarType::Float);
    return call.written(result, vector_of(name, result));
}

void cross_entropy(Call &call, const Tensor &logits, const Tensor &targets, int64_t ignore_index) {
    const View out = result_by_row(call, "out", logits);
    call.launch(sylvite_cross_entropy, merged("logits", logits, {logits.dim() - 1}),
                targets_for(targets, leading_sizes(logits), "one for each row of logits"), ignore_index, out);
}

void linear_cross_entropy(Call &call, const Tensor &x, const Tensor &weight, const Tensor &targets,
                          int64_t ignore_index) {
    const View out = result_by_row(call, "out", x), lse = result_by_row(call, "lse", x);
    call.launch(sylvite_linear_cross_entropy, merged("x", x, {x.dim() - 1}), view_of("weight", weight),
                targets_for(targets, leading_sizes(x), "one for each row of x"), ignore_index, out, lse);
}

void logit_gradients(Call &call, const Tensor &x, const Tensor &weight, const Tensor &targets, const Tensor &lse,
                     const Tensor &upstream) {
    const Tensor out = call.result(x, with_columns(x, weight.size(0)));
    call.launch(sylvite_logit_gradients, view_of("x", x), view_of("weight", weight), view_of("targets", targets),
                view_of("lse", lse), view_of("upstream", upstream), view_of("out", out));
}

template <auto function>
void normalise(Call &call, const Tensor &x, const OptionalTensor &weight, const OptionalTensor &bias, double eps,
               int64_t row_rank, const OptionalTensor &residual) {
    const auto rows = [&](const char *name, const Tensor &tensor) {
        return row_rank == 1 ? rows_of(name, tensor) : merged(name, tensor, {tensor.dim() - row_rank});
    };
    const auto vector = [&](const char *name, const OptionalTensor &tensor) {
        return row_rank == 1 ? view_of(name, tensor) : vector_of(name, tensor);
    };
    const auto result = [&](const char *name) {
        const Tensor tensor = call.result(x, sizes_of(x));
        return call.written(tensor, rows(name, tensor));
    };
    if (residual) require_shape("residual", *residual, sizes_of(x), "as x's is");
    const View in = rows("x", x), out = result("out"), gain = vector("weight", weight), shift = vector("bias", bias),
               added = residual ? rows("residual", *residual) : View(),
               sum = residual ? result("residual_out") : View();
    const sylvite_norm_args args = {sizeof(args), in, out, gain, shift, added, sum, static_cast<float>(eps)};
    call.launch(function, &args);
}

template <auto function>
void plain_norm(Call &call, const Tensor &x, const OptionalTensor &weight, const OptionalTensor &bias, double eps,
                int64_t row_rank) {
    normalise<function>(call, x, weight, bias, eps, row_rank, {});
}

template <auto function>
void residual_norm(Call &call, const Tensor &x, const OptionalTensor &weight, const OptionalTensor &bias, double eps,
                   int64_t row_rank, const Tensor &residual) {
    normalise<function>(call, x, weight, bias, eps, row_rank, residual);
}

} // namespace

void define_rows() {
    define<reduce>("reduce", "Tensor x, int reduction, int? dim, bool keepdim, ScalarType? dtype");
    define<softmax<sylvite_softmax>>("softmax", "Tensor x, int dim");
    define<softmax<sylvite_log_softmax>>("log_softmax", "Tensor x, int dim");
    define<cross_entropy>("cross_entropy", "Tensor logits, Tensor targets, int ignore_index");

    const std::string layer = "Tensor x, Tensor weight, Tensor targets";
    define<linear_cross_entropy, 2>("linear_cross_entropy", layer + ", int ignore_index");
    define<logit_gradients>("logit_gradients", layer + ", Tensor lse, Tensor upstream");

    const std::string plain = "Tensor x, Tensor? weight, Tensor? bias, float eps, int row_rank";
    define<plain_norm<sylvite_rms_norm>>("rms_norm", plain);
    define<plain_norm<sylvite_layer_norm>>("layer_norm", plain);
    define<residual_norm<sylvite_rms_norm>, 2>("add_rms_norm", plain + ", Tensor residual");
    define<residual_norm<sylvite_layer_norm>, 2>("add_layer_norm", plain + ", Tensor residual");
}

} // namespace sylvite::binding
