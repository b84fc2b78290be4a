#include <sylvite/loss.h>

#include "planning/families.h"
#include "runtime/ops/operation.h"
#include "runtime/options.h"

#include <algorithm>
#include <array>

namespace sylvite::runtime {

extern const PipelineList loss_pipelines;

namespace {

/// The CPU variant holds the logits of all the rows that it is given.
constexpr int64_t most_logits_on_host = int64_t{1} << 24;

void check_operands(const Tensor &x, const Tensor &weight) {
    require_type("x", x, {SYLVITE_BF16, SYLVITE_F16});
    require_type("weight", weight, {x.type}, ", as x's is");
    require_rank("x", x, 1, SYLVITE_MAX_RANK);
    require_rank("weight", weight, 2, 2);
    require_shape("weight", weight, {weight.shape[0], from_end(x, 1)}, ", to match x's last dimension");
}

/// A tensor with an element for each row of `x`, as a vector.
Tensor checked_per_row(const char *name, const sylvite_tensor *given, sylvite_type type, const Tensor &x) {
    Tensor tensor = checked_tensor(name, given);
    require_type(name, tensor, {type});
    require_shape(name, tensor, shape_of(x).first(x.rank - 1), ", one for each row of x");
    tensor.shape[tensor.rank] = tensor.strides[tensor.rank] = 1;
    tensor.rank++;
    Tensor vector = as_rows(name, tensor);
    vector.rank = 1;
    return vector;
}

} // namespace

extern "C" sylvite_status sylvite_linear_cross_entropy(const sylvite_tensor *given_x,
                                                       const sylvite_tensor *given_weight,
                                                       const sylvite_tensor *given_targets, int64_t ignore_index,
                                                       const sylvite_tensor *given_out, const sylvite_tensor *given_lse,
                                                       const sylvite_options *given_options) {
    return guarded(__func__, [&] {
        const Tensor x = checked_tensor("x", given_x), weight = checked_tensor("weight", given_weight);
        check_operands(x, weight);
        require(weight.shape[0] > 0, "weight.shape is ", Shape{shape_of(weight)},
                ", but there must be at least one class");
        const Tensor x_rows = as_rows("x", x), targets = checked_per_row("targets", given_targets, SYLVITE_I64, x);
        const Tensor out = checked_per_row("out", given_out, SYLVITE_F32, x);
        const Tensor lse = given_lse != nullptr ? checked_per_row("lse", given_lse, SYLVITE_F32, x)
                                                : absent(SYLVITE_F32, x.memory, {0});
        const sylvite_pipeline &pipeline =
            find_pipeline(loss_pipelines, {"linear_cross_entropy", sylvite_type_name(x.type)});
        const auto run = [&](int64_t first, int64_t count, const Options &options) {
            const std::array<Tensor, 4> parts = {some_rows(x_rows, first, count), some_rows(targets, first, count),
                                                 some_rows(out, first, count), some_rows(lse, first, count)};
            const auto &[own_x, own_targets, own_out, own_lse] = parts;
            const std::array<const void *, 6> arguments = {&own_x,        &weight,  &own_targets,
                                                           &ignore_index, &own_out, &own_lse};
            run_pipeline(pipeline, arguments.data(), &options);
        };

        const Options options = checked_options(given_options);
        const int64_t rows = out.shape[0], at_once = std::max<int64_t>(most_logits_on_host / weight.shape[0], 1);
        if (x.memory != SYLVITE_HOST || options.dry_run != nullptr || rows <= at_once) return run(0, rows, options);
        // A dry run checks all the rows together, before any is written.
        const sylvite_device any_device = planning::typical_device(planning::oldest_sm());
        Options dry = options;
        dry.dry_run = &any_device;
        run(0, rows, dry);
        for (int64_t first = 0; first < rows; first += at_once) run(first, at_once, options);
    });
}

extern "C" sylvite_status sylvite_logit_gradients(const sylvite_tensor *given_x, const sylvite_tensor *given_weight,
                                                  const sylvite_tensor *given_targets, const sylvite_tensor *given_lse,
                                                  const sylvite_tensor *given_upstream, const sylvite_tensor *given_out,
                                                  const sylvite_options *options) {
    return guarded(__func__, [&] {
        const Tensor x = checked_tensor("x", given_x), weight = checked_tensor("weight", given_weight);
        check_operands(x, weight);
        const Tensor x_rows = as_rows("x", x), targets = checked_per_row("targets", given_targets, SYLVITE_I64, x);
        const Tensor lse = checked_per_row("lse", given_lse, SYLVITE_F32, x);
        const Tensor upstream = checked_per_row("upstream", given_upstream, SYLVITE_F32, x);
        const Tensor out = checked_tensor("out", given_out);
        require_type("out", out, {x.type}, ", as x's is");
        Tensor logits = x;
        logits.shape[x.rank - 1] = weight.shape[0];
        require_shape("out", out, shape_of(logits), ": x's shape, with one column for each row of weight");
        const Tensor out_rows = as_rows("out", out);
        const std::array<const void *, 6> arguments = {&x_rows, &weight, &targets, &lse, &upstream, &out_rows};
        run_pipeline(find_pipeline(loss_pipelines, {"logit_gradients", sylvite_type_name(x.type)}), arguments.data(),
                     options);
    });
}

} // namespace sylvite::runtime
