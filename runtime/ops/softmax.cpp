#include <sylvite/softmax.h>

#include "runtime/ops/lines.h"

#include <array>

namespace sylvite::runtime {

extern const PipelineList softmax_pipelines;

namespace {

void softmax(Tensor x, int32_t dim, Tensor out, bool logarithm, const sylvite_options *options) {
    const sylvite_type type = x.type;
    require_type("x", x, {SYLVITE_BF16, SYLVITE_F16, SYLVITE_F32});
    require_type("out", out, {type}, ", as x's is");
    require_shape("out", out, shape_of(x), ", as x's is");
    as_lines({{"x", &x}, {"out", &out}}, checked_dim("x", x, dim));
    x = as_bits(x);
    out = as_bits(out);
    const std::array<const void *, 4> arguments = {&x, &type, &logarithm, &out};
    run_pipeline(find_pipeline(softmax_pipelines, {"softmax", width_name(type)}), arguments.data(), options, {0});
}

void cross_entropy(Tensor logits, Tensor targets, int64_t ignore_index, Tensor out, const sylvite_options *options) {
    const sylvite_type type = logits.type;
    require_type("logits", logits, {SYLVITE_BF16, SYLVITE_F16, SYLVITE_F32});
    require_type("targets", targets, {SYLVITE_I64});
    require_type("out", out, {SYLVITE_F32});
    const int dim = checked_dim("logits", logits, -1);
    require(logits.shape[dim] > 0, "logits.shape is ", Shape{shape_of(logits)},
            ", but there must be at least one class");
    targets = with_dim_kept("targets", targets, logits, dim, "logits");
    out = with_dim_kept("out", out, logits, dim, "logits");
    as_lines({{"logits", &logits}, {"targets", &targets}, {"out", &out}}, dim);
    logits = as_bits(logits);
    targets = one_for_each_line(targets);
    out = one_for_each_line(out);
    const std::array<const void *, 5> arguments = {&logits, &targets, &type, &ignore_index, &out};
    run_pipeline(find_pipeline(softmax_pipelines, {"cross_entropy", width_name(type)}), arguments.data(), options);
}

} // namespace

extern "C" sylvite_status sylvite_softmax(const sylvite_tensor *x, int32_t dim, const sylvite_tensor *out,
                                          const sylvite_options *options) {
    return guarded(__func__, [&] { softmax(checked_tensor("x", x), dim, checked_tensor("out", out), false, options); });
}

extern "C" sylvite_status sylvite_log_softmax(const sylvite_tensor *x, int32_t dim, const sylvite_tensor *out,
                                              const sylvite_options *options) {
    return guarded(__func__, [&] { softmax(checked_tensor("x", x), dim, checked_tensor("out", out), true, options); });
}

extern "C" sylvite_status sylvite_cross_entropy(const sylvite_tensor *logits, const sylvite_tensor *targets,
                                                int64_t ignore_index, const sylvite_tensor *out,
                                                const sylvite_options *options) {
    return guarded(__func__, [&] {
        cross_entropy(checked_tensor("logits", logits), checked_tensor("targets", targets), ignore_index,
                      checked_tensor("out", out), options);
    });
}

} // namespace sylvite::runtime
