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
    require(args.residual != nullptr || args.residual_out == nullptr, "residual_out is given, but residual is NULL");
    const auto like_x = [&](const char *name, const sylvite_tensor *given) {
        const Tensor tensor = checked_tensor(name, given);
        require_type(name, tensor, {x.type}, ", as x's is");
        require_shape(name, tensor, shape_of(x), ", as x's is");
        return as_bits(as_rows(name, tensor));
    };
    const bool has_residual = args.residual != nullptr;
    const Tensor none = absent(x_rows.type, x.memory, {0, 0}), out = like_x("out", args.out);
    const Tensor residual = has_residual ? like_x("residual", args.residual) : none;
    const Tensor residual_out = args.residual_out != nullptr ? like_x("residual_out", args.residual_out) : none;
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
                                                    has_residual ? &residual : &out,
                                                    &out,
                                                    &residual_out};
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
