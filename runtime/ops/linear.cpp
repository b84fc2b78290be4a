#include <sylvite/linear.h>

#include "runtime/ops/layer.h"

#include <array>

namespace sylvite::runtime {

extern const PipelineList linear_pipelines;

extern "C" sylvite_status sylvite_linear(const sylvite_tensor *given_x, const sylvite_tensor *given_weight,
                                         const sylvite_tensor *given_bias, sylvite_activation activation,
                                         const sylvite_tensor *given_residual, const sylvite_tensor *given_out,
                                         const sylvite_options *options) {
    return guarded(__func__, [&] {
        const Tensor x = checked_tensor("x", given_x), weight = checked_tensor("weight", given_weight);
        const Tensor out = checked_tensor("out", given_out), x_rows = as_rows("x", x);
        require_type("x", x, {SYLVITE_BF16, SYLVITE_F16});
        require_type("weight", weight, {x.type}, ", as x's is");
        require_type("out", out, {x.type, SYLVITE_F32});
        check_layer(x, "weight", weight, activation, out);

        const bool has_bias = given_bias != nullptr, has_residual = given_residual != nullptr;
        const Tensor bias = checked_bias("bias", given_bias, out), residual = checked_residual(given_residual, out),
                     out_rows = as_rows("out", out);
        constexpr int residual_index = 3;
        const std::array<const void *, 8> arguments = {&x_rows,   &weight,       &bias,       &residual,
                                                       &has_bias, &has_residual, &activation, &out_rows};
        run_pipeline(
            find_pipeline(linear_pipelines, {"linear", sylvite_type_name(x.type), sylvite_type_name(out.type)}),
            arguments.data(), options, {residual_index});
    });
}

} // namespace sylvite::runtime
