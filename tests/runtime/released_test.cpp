// What compiled programs rely on. Add to these lists, but never change an entry.
#include <sylvite/sylvite.h>

#include <catch2/catch_test_macros.hpp>

#include <numeric>
#include <vector>

namespace {

using Numbers = std::vector<int>;
using Offsets = std::vector<size_t>;

bool count_from(int first, const Numbers &values) {
    Numbers expected(values.size());
    std::iota(expected.begin(), expected.end(), first);
    return values == expected;
}

TEST_CASE("released constants keep their values") {
    CHECK(count_from(0, {SYLVITE_OK, SYLVITE_INVALID_ARGUMENT, SYLVITE_UNSUPPORTED, SYLVITE_NO_DEVICE,
                         SYLVITE_DRIVER_ERROR, SYLVITE_OUT_OF_MEMORY, SYLVITE_INTERNAL_ERROR}));
    CHECK(count_from(1, {SYLVITE_BF16, SYLVITE_F16, SYLVITE_F32, SYLVITE_F64, SYLVITE_E4M3, SYLVITE_E5M2, SYLVITE_I8,
                         SYLVITE_I16, SYLVITE_I32, SYLVITE_I64, SYLVITE_U8, SYLVITE_U16, SYLVITE_U32, SYLVITE_U64,
                         SYLVITE_BOOL}));
    CHECK(count_from(1, {SYLVITE_DEVICE, SYLVITE_HOST}));
    CHECK(count_from(0, {SYLVITE_IDENTITY, SYLVITE_RELU, SYLVITE_GELU, SYLVITE_GELU_TANH, SYLVITE_SILU}));
    CHECK(count_from(1, {SYLVITE_BY_TENSOR, SYLVITE_BY_ROW, SYLVITE_BY_1X128, SYLVITE_BY_128X128}));
    CHECK(count_from(1, {SYLVITE_SUM, SYLVITE_MEAN, SYLVITE_MAX, SYLVITE_MIN, SYLVITE_AMAX}));
    CHECK(count_from(1, {SYLVITE_ROLE_SCALAR, SYLVITE_ROLE_INPUT, SYLVITE_ROLE_OUTPUT}));
    CHECK(Numbers{SYLVITE_MAX_RANK, SYLVITE_ALL_DIMS} == Numbers{8, INT32_MIN});
}

using S = sylvite_status;
using T = const sylvite_tensor *;
using O = const sylvite_options *;
using P = const sylvite_pipeline *;

template <class Signature>
constexpr bool is(Signature *) {
    return true;
}

static_assert(is<S(const sylvite_attention_args *, O)>(sylvite_attention));
static_assert(is<S(const sylvite_paged_attention_args *, O)>(sylvite_paged_attention));
static_assert(is<S(const sylvite_experts_args *, O)>(sylvite_experts));
static_assert(is<S(const sylvite_route_args *, O)>(sylvite_route));
static_assert(is<S(T, const sylvite_4bit_weight *, T, sylvite_activation, T, T, O)>(sylvite_linear_4bit));
static_assert(is<S(T, const sylvite_4bit_weight *, const sylvite_4bit_weight *, T, T, sylvite_activation, T, O)>(
    sylvite_gated_linear_4bit));
static_assert(is<S(T, const sylvite_4bit_weight *, O)>(sylvite_quantize_4bit));
static_assert(is<S(const sylvite_gated_linear_args *, O)>(sylvite_gated_linear));
static_assert(is<S(const sylvite_gated_linear_args *, T, O)>(sylvite_gated_linear_quantize));
static_assert(is<S(T, T, T, T, O)>(sylvite_grouped_mm));
static_assert(is<S(const sylvite_scaled_grouped_mm_args *, O)>(sylvite_scaled_grouped_mm));
static_assert(is<S(T, T, T, sylvite_activation, T, T, O)>(sylvite_linear));
static_assert(is<S(T, T, T, int64_t, T, T, O)>(sylvite_linear_cross_entropy));
static_assert(is<S(T, T, T, T, T, T, O)>(sylvite_logit_gradients));
static_assert(is<S(T, T, T, O)>(sylvite_matmul));
static_assert(is<S(int64_t, T, T, T, O)>(sylvite_matmul_pointers));
static_assert(is<S(const sylvite_norm_args *, O)>(sylvite_rms_norm));
static_assert(is<S(const sylvite_norm_args *, O)>(sylvite_layer_norm));
static_assert(is<S(const char *, P *)>(sylvite_load_kernel));
static_assert(is<int32_t(P)>(sylvite_parameter_count));
static_assert(is<S(P, int32_t, sylvite_parameter *)>(sylvite_get_parameter));
static_assert(is<S(P, const T *, int32_t, int32_t, sylvite_tensor *)>(sylvite_describe_output));
static_assert(is<S(P, const T *, int32_t, O)>(sylvite_run));
static_assert(is<sylvite_tensor(void *, int64_t, int64_t, sylvite_granularity, sylvite_memory)>(sylvite_scales_for));
static_assert(is<S(T, sylvite_granularity, T, T, O)>(sylvite_quantize));
static_assert(is<S(T, T, float, sylvite_granularity, T, T, O)>(sylvite_rms_norm_quantize));
static_assert(is<S(const sylvite_norm_args *, sylvite_granularity, T, O)>(sylvite_add_rms_norm_quantize));
static_assert(is<S(T, T, T, O)>(sylvite_dequantize));
static_assert(is<S(T, sylvite_reduction, int32_t, T, O)>(sylvite_reduce));
static_assert(is<const char *()>(sylvite_last_error));
static_assert(is<const char *()>(sylvite_version));
static_assert(is<const char *(sylvite_type)>(sylvite_type_name));
static_assert(is<size_t(sylvite_type)>(sylvite_type_bytes));
static_assert(is<sylvite_tensor(const void *, sylvite_type, sylvite_memory, int32_t, const int64_t *)>(sylvite_dense));
static_assert(is<sylvite_tensor(T)>(sylvite_transposed));
static_assert(is<S(int32_t, sylvite_device *)>(sylvite_get_device));
static_assert(is<void(void (*)(const char *, void *), void *)>(sylvite_set_log));
static_assert(is<const char *(P)>(sylvite_pipeline_name));
static_assert(is<int32_t(P)>(sylvite_variant_count));
static_assert(is<S(P, int32_t, sylvite_variant *)>(sylvite_get_variant));
static_assert(is<S(const sylvite_scaled_mm_args *, O)>(sylvite_scaled_mm));
static_assert(is<S(const sylvite_device *, sylvite_fp8_support *)>(sylvite_get_fp8_support));
static_assert(is<S(T, int32_t, T, O)>(sylvite_softmax));
static_assert(is<S(T, int32_t, T, O)>(sylvite_log_softmax));
static_assert(is<S(T, T, int64_t, T, O)>(sylvite_cross_entropy));
static_assert(is<const sylvite_pipeline *(int32_t)>(sylvite_shipped_pipeline));
static_assert(is<S(const char *)>(sylvite_load_tuning));
static_assert(is<S(const char *, size_t)>(sylvite_set_tuning));

#define AT(member) offsetof(Struct, member)

TEST_CASE("released structs keep their members' places") {
    {
        using Struct = sylvite_tensor;
        CHECK(Offsets{AT(data), AT(type), AT(memory), AT(rank), AT(shape), AT(strides)} ==
              Offsets{8, 16, 20, 24, 32, 96});
    }
    {
        using Struct = sylvite_device;
        CHECK(Offsets{AT(sm), AT(multiprocessors), AT(shared_bytes), AT(name)} == Offsets{8, 12, 16, 20});
    }
    {
        using Struct = sylvite_choice;
        CHECK(Offsets{AT(pipeline), AT(scratch_bytes), AT(variant), AT(reason)} == Offsets{8, 16, 24, 280});
    }
    {
        using Struct = sylvite_options;
        CHECK(Offsets{AT(stream), AT(variant), AT(choice), AT(dry_run), AT(workspace), AT(workspace_bytes),
                      AT(batch_invariant)} == Offsets{8, 16, 24, 32, 40, 48, 56});
        CHECK(Offsets{AT(allocate), AT(allocate_data)} == Offsets{64, 72});
    }
    {
        using Struct = sylvite_variant;
        CHECK(Offsets{AT(name), AT(func), AT(architecture), AT(instruction), AT(threads), AT(shared_bytes),
                      AT(code_bytes), AT(is_untested)} == Offsets{8, 16, 24, 32, 40, 44, 48, 52});
    }
    {
        using Struct = sylvite_parameter;
        CHECK(Offsets{AT(name), AT(role), AT(type), AT(rank)} == Offsets{8, 16, 20, 24});
    }
    {
        using Struct = sylvite_gated_linear_args;
        CHECK(Offsets{AT(x), AT(gate), AT(up), AT(out), AT(activation), AT(fast_accum), AT(gate_bias), AT(up_bias),
                      AT(scale_x), AT(scale_gate), AT(scale_up)} == Offsets{8, 16, 24, 32, 40, 44, 48, 56, 64, 72, 80});
    }
    {
        using Struct = sylvite_norm_args;
        CHECK(Offsets{AT(x), AT(out), AT(weight), AT(bias), AT(residual), AT(residual_out), AT(eps)} ==
              Offsets{8, 16, 24, 32, 40, 48, 56});
    }
    {
        using Struct = sylvite_scaled_mm_args;
        CHECK(Offsets{AT(a), AT(b), AT(out), AT(scale_a), AT(scale_b), AT(bias), AT(scale_result), AT(amax),
                      AT(fast_accum)} == Offsets{8, 16, 24, 32, 40, 48, 56, 64, 72});
    }
    {
        using Struct = sylvite_attention_args;
        CHECK(Offsets{AT(q), AT(k), AT(v), AT(out), AT(mask), AT(lse), AT(sinks), AT(window), AT(softcap), AT(scale),
                      AT(has_scale), AT(causal)} == Offsets{8, 16, 24, 32, 40, 48, 56, 64, 72, 76, 80, 81});
    }
    {
        using Struct = sylvite_paged_attention_args;
        CHECK(Offsets{AT(q), AT(k_pages), AT(v_pages), AT(page_table), AT(key_lengths), AT(out), AT(query_offsets),
                      AT(k_scale), AT(v_scale)} == Offsets{8, 16, 24, 32, 40, 48, 56, 64, 72});
        CHECK(Offsets{AT(lse), AT(sinks), AT(window), AT(softcap), AT(scale), AT(has_scale)} ==
              Offsets{80, 88, 96, 104, 108, 112});
    }
    {
        using Struct = sylvite_experts_args;
        CHECK(Offsets{AT(x), AT(gate_up), AT(down), AT(ids), AT(weights), AT(out), AT(gate_up_bias), AT(down_bias),
                      AT(activation), AT(limit), AT(interleaved),
                      AT(gpt_oss_gate)} == Offsets{8, 16, 24, 32, 40, 48, 56, 64, 72, 76, 80, 81});
        CHECK(Offsets{AT(gate_up_scales), AT(down_scales), AT(gate_up_zeros), AT(down_zeros), AT(group_size)} ==
              Offsets{88, 96, 104, 112, 120});
    }
    {
        using Struct = sylvite_scaled_grouped_mm_args;
        CHECK(Offsets{AT(a), AT(b), AT(out), AT(scale_a), AT(scale_b), AT(offs), AT(fast_accum)} ==
              Offsets{8, 16, 24, 32, 40, 48, 56});
    }
    {
        using Struct = sylvite_route_args;
        CHECK(Offsets{AT(logits), AT(ids), AT(weights), AT(sigmoid), AT(renormalize)} == Offsets{8, 16, 24, 32, 33});
    }
    {
        using Struct = sylvite_fp8_support;
        CHECK(Offsets{AT(supported), AT(native_matmul), AT(native_conversions)} == Offsets{8, 9, 10});
    }
    {
        using Struct = sylvite_4bit_weight;
        CHECK(Offsets{AT(codes), AT(scales), AT(zeros), AT(group_size)} == Offsets{8, 16, 24, 32});
    }
}

} // namespace
