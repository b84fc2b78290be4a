// The shipped kernels in C++17. Each function is the C one of the same name, and throws sylvite::Error.
#pragma once
#include <sylvite/runtime.hpp>
#include <sylvite/sylvite.h>

namespace sylvite {

namespace detail { // Not for use outside this header.
inline const sylvite_tensor *pointer_to(const OptionalTensor &tensor) {
    return tensor ? &*tensor : nullptr;
}
} // namespace detail

inline void matmul(const Tensor &a, const Tensor &b, const Tensor &out, const Options &options = {}) {
    check(sylvite_matmul(&a, &b, &out, &options));
}

inline void matmul_pointers(int64_t count, const Tensor &a, const Tensor &b, const Tensor &out,
                            const Options &options = {}) {
    check(sylvite_matmul_pointers(count, &a, &b, &out, &options));
}

inline void linear(const Tensor &x, const Tensor &weight, const OptionalTensor &bias, sylvite_activation activation,
                   const OptionalTensor &residual, const Tensor &out, const Options &options = {}) {
    check(sylvite_linear(&x, &weight, detail::pointer_to(bias), activation, detail::pointer_to(residual), &out,
                         &options));
}

struct GatedLinearExtras {
    OptionalTensor gate_bias, up_bias, scale_x, scale_gate, scale_up;
    bool fast_accum = false;
};

namespace detail {
inline sylvite_gated_linear_args gated_args(const Tensor &x, const Tensor &gate, const Tensor &up,
                                            sylvite_activation activation, const Tensor &out,
                                            const GatedLinearExtras &extras) {
    return {sizeof(sylvite_gated_linear_args),
            &x,
            &gate,
            &up,
            &out,
            activation,
            extras.fast_accum,
            pointer_to(extras.gate_bias),
            pointer_to(extras.up_bias),
            pointer_to(extras.scale_x),
            pointer_to(extras.scale_gate),
            pointer_to(extras.scale_up)};
}
} // namespace detail

inline void gated_linear(const Tensor &x, const Tensor &gate, const Tensor &up, sylvite_activation activation,
                         const Tensor &out, const GatedLinearExtras &extras = {}, const Options &options = {}) {
    const sylvite_gated_linear_args args = detail::gated_args(x, gate, up, activation, out, extras);
    check(sylvite_gated_linear(&args, &options));
}

inline void gated_linear_quantize(const Tensor &x, const Tensor &gate, const Tensor &up, sylvite_activation activation,
                                  const Tensor &values, const Tensor &scales, const GatedLinearExtras &extras = {},
                                  const Options &options = {}) {
    const sylvite_gated_linear_args args = detail::gated_args(x, gate, up, activation, values, extras);
    check(sylvite_gated_linear_quantize(&args, &scales, &options));
}

struct FourBitWeight {
    Tensor codes, scales;
    OptionalTensor zeros;
    int64_t group_size;
};

namespace detail {
inline sylvite_4bit_weight c_weight(const FourBitWeight &weight) {
    return {sizeof(sylvite_4bit_weight), &weight.codes, &weight.scales, pointer_to(weight.zeros), weight.group_size};
}
} // namespace detail

inline void linear_4bit(const Tensor &x, const FourBitWeight &weight, const OptionalTensor &bias,
                        sylvite_activation activation, const OptionalTensor &residual, const Tensor &out,
                        const Options &options = {}) {
    const sylvite_4bit_weight c_weight = detail::c_weight(weight);
    check(sylvite_linear_4bit(&x, &c_weight, detail::pointer_to(bias), activation, detail::pointer_to(residual), &out,
                              &options));
}

inline void gated_linear_4bit(const Tensor &x, const FourBitWeight &gate, const FourBitWeight &up,
                              const OptionalTensor &gate_bias, const OptionalTensor &up_bias,
                              sylvite_activation activation, const Tensor &out, const Options &options = {}) {
    const sylvite_4bit_weight c_gate = detail::c_weight(gate), c_up = detail::c_weight(up);
    check(sylvite_gated_linear_4bit(&x, &c_gate, &c_up, detail::pointer_to(gate_bias), detail::pointer_to(up_bias),
                                    activation, &out, &options));
}

inline void quantize_4bit(const Tensor &x, const FourBitWeight &out, const Options &options = {}) {
    const sylvite_4bit_weight c_out = detail::c_weight(out);
    check(sylvite_quantize_4bit(&x, &c_out, &options));
}

struct ScaledMmExtras {
    OptionalTensor bias, scale_result, amax;
    bool fast_accum = false;
};

inline void scaled_mm(const Tensor &a, const Tensor &b, const OptionalTensor &scale_a, const OptionalTensor &scale_b,
                      const Tensor &out, const ScaledMmExtras &extras = {}, const Options &options = {}) {
    Sized<sylvite_scaled_mm_args> args;
    args.a = &a;
    args.b = &b;
    args.out = &out;
    args.scale_a = detail::pointer_to(scale_a);
    args.scale_b = detail::pointer_to(scale_b);
    args.bias = detail::pointer_to(extras.bias);
    args.scale_result = detail::pointer_to(extras.scale_result);
    args.amax = detail::pointer_to(extras.amax);
    args.fast_accum = extras.fast_accum;
    check(sylvite_scaled_mm(&args, &options));
}

inline void reduce(const Tensor &x, sylvite_reduction reduction, int32_t dim, const Tensor &out,
                   const Options &options = {}) {
    check(sylvite_reduce(&x, reduction, dim, &out, &options));
}

inline void softmax(const Tensor &x, int32_t dim, const Tensor &out, const Options &options = {}) {
    check(sylvite_softmax(&x, dim, &out, &options));
}

inline void log_softmax(const Tensor &x, int32_t dim, const Tensor &out, const Options &options = {}) {
    check(sylvite_log_softmax(&x, dim, &out, &options));
}

inline void cross_entropy(const Tensor &logits, const Tensor &targets, int64_t ignore_index, const Tensor &out,
                          const Options &options = {}) {
    check(sylvite_cross_entropy(&logits, &targets, ignore_index, &out, &options));
}

inline void linear_cross_entropy(const Tensor &x, const Tensor &weight, const Tensor &targets, int64_t ignore_index,
                                 const Tensor &out, const OptionalTensor &lse = {}, const Options &options = {}) {
    check(sylvite_linear_cross_entropy(&x, &weight, &targets, ignore_index, &out, detail::pointer_to(lse), &options));
}

inline void logit_gradients(const Tensor &x, const Tensor &weight, const Tensor &targets, const Tensor &lse,
                            const Tensor &upstream, const Tensor &out, const Options &options = {}) {
    check(sylvite_logit_gradients(&x, &weight, &targets, &lse, &upstream, &out, &options));
}

/// What both kinds of attention take. A window or a cap of 0 is none.
struct AttentionSettings {
    OptionalTensor lse, sinks;
    std::optional<float> scale;
    int64_t window = 0;
    float softcap = 0;
};

struct AttentionExtras : AttentionSettings {
    OptionalTensor mask;
    bool causal = false;
};

struct PagedAttentionExtras : AttentionSettings {
    OptionalTensor query_offsets, k_scale, v_scale;
};

namespace detail {
template <class Args>
Sized<Args> attention_args(const Tensor &q, const Tensor &out, const AttentionSettings &settings) {
    Sized<Args> args;
    args.q = &q;
    args.out = &out;
    args.lse = pointer_to(settings.lse);
    args.sinks = pointer_to(settings.sinks);
    args.window = settings.window;
    args.softcap = settings.softcap;
    args.scale = settings.scale.value_or(0.0F);
    args.has_scale = settings.scale.has_value();
    return args;
}
} // namespace detail

inline void attention(const Tensor &q, const Tensor &k, const Tensor &v, const Tensor &out,
                      const AttentionExtras &extras = {}, const Options &options = {}) {
    auto args = detail::attention_args<sylvite_attention_args>(q, out, extras);
    args.k = &k;
    args.v = &v;
    args.mask = detail::pointer_to(extras.mask);
    args.causal = extras.causal;
    check(sylvite_attention(&args, &options));
}

inline void paged_attention(const Tensor &q, const Tensor &k_pages, const Tensor &v_pages, const Tensor &page_table,
                            const Tensor &key_lengths, const Tensor &out, const PagedAttentionExtras &extras = {},
                            const Options &options = {}) {
    auto args = detail::attention_args<sylvite_paged_attention_args>(q, out, extras);
    args.k_pages = &k_pages;
    args.v_pages = &v_pages;
    args.page_table = &page_table;
    args.key_lengths = &key_lengths;
    args.query_offsets = detail::pointer_to(extras.query_offsets);
    args.k_scale = detail::pointer_to(extras.k_scale);
    args.v_scale = detail::pointer_to(extras.v_scale);
    check(sylvite_paged_attention(&args, &options));
}

inline void grouped_mm(const Tensor &a, const Tensor &b, const OptionalTensor &offs, const Tensor &out,
                       const Options &options = {}) {
    check(sylvite_grouped_mm(&a, &b, detail::pointer_to(offs), &out, &options));
}

struct ScaledGroupedMmExtras {
    bool fast_accum = false;
};

inline void scaled_grouped_mm(const Tensor &a, const Tensor &b, const OptionalTensor &scale_a,
                              const OptionalTensor &scale_b, const OptionalTensor &offs, const Tensor &out,
                              const ScaledGroupedMmExtras &extras = {}, const Options &options = {}) {
    const sylvite_scaled_grouped_mm_args args = {sizeof(sylvite_scaled_grouped_mm_args),
                                                 &a,
                                                 &b,
                                                 &out,
                                                 detail::pointer_to(scale_a),
                                                 detail::pointer_to(scale_b),
                                                 detail::pointer_to(offs),
                                                 extras.fast_accum};
    check(sylvite_scaled_grouped_mm(&args, &options));
}

/// A limit of 0 is none.
struct ExpertsExtras {
    OptionalTensor gate_up_bias, down_bias;
    float limit = 0;
    bool interleaved = false, gpt_oss_gate = false;
    OptionalTensor gate_up_scales = {}, down_scales = {}, gate_up_zeros = {}, down_zeros = {};
    int64_t group_size = 0;
};

inline void experts(const Tensor &x, const Tensor &gate_up, const Tensor &down, const Tensor &ids,
                    const Tensor &weights, sylvite_activation activation, const Tensor &out,
                    const ExpertsExtras &extras = {}, const Options &options = {}) {
    const sylvite_experts_args args = {sizeof(sylvite_experts_args),
                                       &x,
                                       &gate_up,
                                       &down,
                                       &ids,
                                       &weights,
                                       &out,
                                       detail::pointer_to(extras.gate_up_bias),
                                       detail::pointer_to(extras.down_bias),
                                       activation,
                                       extras.limit,
                                       extras.interleaved,
                                       extras.gpt_oss_gate,
                                       detail::pointer_to(extras.gate_up_scales),
                                       detail::pointer_to(extras.down_scales),
                                       detail::pointer_to(extras.gate_up_zeros),
                                       detail::pointer_to(extras.down_zeros),
                                       extras.group_size};
    check(sylvite_experts(&args, &options));
}

struct RouteSettings {
    bool sigmoid = false, renormalize = true;
};

inline void route(const Tensor &logits, const Tensor &ids, const Tensor &weights, const RouteSettings &settings = {},
                  const Options &options = {}) {
    const sylvite_route_args args = {sizeof(sylvite_route_args), &logits, &ids, &weights, settings.sigmoid,
                                     settings.renormalize};
    check(sylvite_route(&args, &options));
}

struct NormExtras {
    OptionalTensor weight, bias, residual, residual_out;
};

namespace detail {
inline sylvite_norm_args norm_args(const Tensor &x, float eps, const Tensor &out, const NormExtras &extras) {
    return {sizeof(sylvite_norm_args),
            &x,
            &out,
            pointer_to(extras.weight),
            pointer_to(extras.bias),
            pointer_to(extras.residual),
            pointer_to(extras.residual_out),
            eps};
}
} // namespace detail

inline void rms_norm(const Tensor &x, float eps, const Tensor &out, const NormExtras &extras = {},
                     const Options &options = {}) {
    const sylvite_norm_args args = detail::norm_args(x, eps, out, extras);
    check(sylvite_rms_norm(&args, &options));
}

inline void layer_norm(const Tensor &x, float eps, const Tensor &out, const NormExtras &extras = {},
                       const Options &options = {}) {
    const sylvite_norm_args args = detail::norm_args(x, eps, out, extras);
    check(sylvite_layer_norm(&args, &options));
}

inline Tensor scales_for(void *data, int64_t rows, int64_t columns, sylvite_granularity granularity,
                         sylvite_memory memory = SYLVITE_DEVICE) {
    return sylvite_scales_for(data, rows, columns, granularity, memory);
}

inline void quantize(const Tensor &x, sylvite_granularity granularity, const Tensor &values, const Tensor &scales,
                     const Options &options = {}) {
    check(sylvite_quantize(&x, granularity, &values, &scales, &options));
}

inline void rms_norm_quantize(const Tensor &x, const OptionalTensor &weight, float eps, sylvite_granularity granularity,
                              const Tensor &values, const Tensor &scales, const Options &options = {}) {
    check(sylvite_rms_norm_quantize(&x, detail::pointer_to(weight), eps, granularity, &values, &scales, &options));
}

inline void add_rms_norm_quantize(const Tensor &x, float eps, sylvite_granularity granularity, const Tensor &values,
                                  const Tensor &scales, const NormExtras &extras, const Options &options = {}) {
    const sylvite_norm_args args = detail::norm_args(x, eps, values, extras);
    check(sylvite_add_rms_norm_quantize(&args, granularity, &scales, &options));
}

inline void dequantize(const Tensor &values, const Tensor &scales, const Tensor &out, const Options &options = {}) {
    check(sylvite_dequantize(&values, &scales, &out, &options));
}

} // namespace sylvite
