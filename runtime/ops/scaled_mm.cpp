#include <sylvite/scaled_mm.h>

#include "planning/families.h"
#include "runtime/ops/fp8_scales.h"
#include "runtime/variants.h"

#include <array>

namespace sylvite::runtime {

extern const PipelineList scaled_mm_pipelines;

namespace {

Tensor one_float(const char *name, const sylvite_tensor *given) {
    const Tensor tensor = checked_tensor(name, given);
    require_type(name, tensor, {SYLVITE_F32});
    require(element_count(tensor) == 1, name, ".shape is ", Shape{shape_of(tensor)}, ", but it must have one element");
    return {tensor.data, SYLVITE_F32, {1}, tensor.memory};
}

/// The pipelines have an input for each type of bias.
struct Bias {
    static constexpr std::array<sylvite_type, 3> types = {SYLVITE_BF16, SYLVITE_F16, SYLVITE_F32};
    std::array<Tensor, 3> inputs;
    int32_t type = 0;

    Bias(const sylvite_tensor *given, int64_t n, sylvite_memory memory)
        : inputs{absent(types[0], memory, {n}), absent(types[1], memory, {n}), absent(types[2], memory, {n})} {
        if (given == nullptr) return;
        const Tensor bias = checked_tensor("bias", given);
        require_type("bias", bias, {types[0], types[1], types[2]});
        require_shape("bias", bias, {n}, ", one for each column of b");
        type = bias.type;
        for (Tensor &input : inputs)
            if (input.type == type) input = bias;
    }
};

void scaled_mm(const sylvite_scaled_mm_args &args, const sylvite_options *options) {
    const Tensor a = checked_tensor("a", args.a), b = checked_tensor("b", args.b),
                 out = checked_tensor("out", args.out);
    require_type("a", a, {SYLVITE_E4M3, SYLVITE_E5M2, SYLVITE_BF16});
    require_type("b", b, {SYLVITE_E4M3, SYLVITE_E5M2});
    require_type("out", out, {SYLVITE_BF16, SYLVITE_F16, SYLVITE_F32, SYLVITE_E4M3, SYLVITE_E5M2});
    require_rank("a", a, 2, 2);
    require_rank("b", b, 2, 2);
    const int64_t m = a.shape[0], k = a.shape[1], n = b.shape[1];
    require_shape("b", b, {k, n}, ", one row for each column of a");
    require_shape("out", out, {m, n}, ", the shape of the product");

    const size_t out_bytes = sylvite_type_bytes(out.type);
    require(args.scale_result == nullptr || out_bytes == 1, "scale_result is given, but out.type is ",
            TypeName{out.type}, "; a result scale needs an FP8 output");
    const bool has_scale_result = args.scale_result != nullptr;
    const Tensor scale_result =
        has_scale_result ? one_float("scale_result", args.scale_result) : absent(SYLVITE_F32, a.memory, {1});
    const Tensor amax = args.amax != nullptr ? one_float("amax", args.amax) : absent(SYLVITE_F32, a.memory, {0});
    const Bias bias(args.bias, n, a.memory);

    const Scales scale_a = checked_scales("scale_a", args.scale_a, m, k, false, a.memory);
    const Scales scale_b = checked_scales("scale_b", args.scale_b, n, k, true, a.memory);
    const bool weight_only = a.type == SYLVITE_BF16;
    const char *scaling = scaling_name(scale_a, scale_b, weight_only);
    const sylvite_pipeline &pipeline =
        find_pipeline(scaled_mm_pipelines, {"scaled_mm", weight_only ? "bf16" : "fp8", scaling, width_name(out.type)});

    const Tensor b_rows = b.transposed(), out_bits = as_bits(out);
    const std::array<const void *, 18> arguments = {&a,
                                                    &b_rows,
                                                    &scale_a.values,
                                                    &scale_b.values,
                                                    &bias.inputs[0],
                                                    &bias.inputs[1],
                                                    &bias.inputs[2],
                                                    &scale_result,
                                                    &a.type,
                                                    &b.type,
                                                    &out.type,
                                                    &bias.type,
                                                    &scale_a.rows,
                                                    &scale_b.rows,
                                                    &has_scale_result,
                                                    &args.fast_accum,
                                                    &out_bits,
                                                    &amax};
    run_pipeline(pipeline, arguments.data(), options);
}

} // namespace

extern "C" sylvite_status sylvite_scaled_mm(const sylvite_scaled_mm_args *args, const sylvite_options *options) {
    return guarded(__func__, [&] { scaled_mm(checked_struct("args", args), options); });
}

extern "C" sylvite_status sylvite_get_fp8_support(const sylvite_device *device, sylvite_fp8_support *support) {
    return guarded(__func__, [&] {
        const int sm = checked_struct("device", device).sm;
        checked_struct("support", support) = Sized<sylvite_fp8_support>();
        for (const auto *entry = scaled_mm_pipelines; *entry != nullptr; entry++) {
            for (const abi::VariantInfo &variant : std::span((*entry)()->variants, (*entry)()->variant_count)) {
                if (!abi::Architecture{variant.sm, variant.suffix}.runs_on(sm) ||
                    (variant.is_untested && !allows_untested()))
                    continue;
                const bool is_emulated =
                    std::string_view(variant.instruction) == "QMMA" && planning::family_of(sm).emulates_fp8_mma;
                support->supported = true;
                support->native_matmul |= std::strchr(variant.instruction, 'Q') != nullptr && !is_emulated;
                support->native_conversions |= planning::family_of(variant.sm).has_fp8;
            }
        }
    });
}

} // namespace sylvite::runtime
