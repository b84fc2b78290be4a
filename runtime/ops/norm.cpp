#include <sylvite/norm.h>

#include "runtime/ops/operation.h"

#include <array>

namespace sylvite::runtime {

extern const PipelineList norm_pipelines;

namespace {

void normalise(const char *kind, const sylvite_norm_args &args, const sylvite_options *options) {
    const Tensor x = checked_tensor("x", args.x), x_rows = as_bits(as_rows("x", x));
    require_type("x", x, {SYLVITE_BF16, SYLVITE_F16, SYLVITE_F32});
    require_eps(args.eps);
    const Residual residual(args.residual, args.residual_out, x);
    const bool has_residual = residual.is_given;
    const Tensor out = rows_like("out", args.out, x);
    const ColumnVector weight("weight", args.weight, x), bias("bias", args.bias, x);
    const sylvite_type shared_type = weight.is_f32 || bias.is_f32 ? 0 : x.type;

    // Without a residual, the output takes its place.
    constexpr int x_index = 0, residual_index = 12;
    const std::array<const void *, 15> arguments = {&x_rows,
                                                    &weight.like_rows,
                                                    &bias.like_rows,
                                                    &weight.f32,
                                                    &bias.f32,
                                                    &shared_type,
                                                    &x.type,
                                                    &weight.is_given,
                                                    &bias.is_given,
                                                    &weight.is_f32,
                                                    &bias.is_f32,
                                                    &args.eps,
                                                    has_residual ? &residual.in : &out,
                                                    &out,
                                                    &residual.out};
    run_pipeline(find_pipeline(norm_pipelines, {kind, has_residual ? "residual" : "plain", width_name(x.type)}),
                 arguments.data(), options, {x_index, has_residual ? residual_index : x_index});
}

} // namespace

extern "C" sylvite_status sylvite_rms_norm(const sylvite_norm_args *args, const sylvite_options *options) {
    return guarded(__func__, [&] { normalise("rms_norm", checked_struct("args", args), options); });
}

extern "C" sylvite_status sylvite_layer_norm(const sylvite_norm_args *args, const sylvite_options *options) {
    return guarded(__func__, [&] { normalise("layer_norm", checked_struct("args", args), options); });
}

} // namespace sylvite::runtime
