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
    CHECK(Numbers{SYLVITE_MAX_RANK, SYLVITE_ALL_DIMS} == Numbers{8, INT32_MIN});
}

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
