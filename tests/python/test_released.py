"""What programs and saved models rely on. Add to these lists, but never change an entry."""

import inspect
import re

import pytest
import torch

import sylvite.torch as st

SIGNATURES = [
    "amax(x, dim=None, keepdim=False, *, dtype=None)",
    "batch_invariant(enabled=True)",
    "convert(model, dtype=torch.bfloat16, *, granularity='row', skip=())",
    "cross_entropy(logits, targets, ignore_index=-100)",
    "dequantize(values, scales, dtype=torch.bfloat16)",
    "gated_linear(x, weight, activation='silu', *, scale_x=None, scale_weight=None, out_dtype=None)",
    "layer_norm(x, weight=None, bias=None, eps=1e-05)",
    "linear(x, weight, bias=None, activation=None, residual=None)",
    "log_softmax(x, dim=-1)",
    "matmul(a, b)",
    "max(x, dim=None, keepdim=False, *, dtype=None)",
    "mean(x, dim=None, keepdim=False, *, dtype=None)",
    "min(x, dim=None, keepdim=False, *, dtype=None)",
    "quantize(x, granularity, dtype=torch.float8_e4m3fn)",
    "rms_norm(x, weight=None, eps=1e-06)",
    "rms_norm_quantize(x, weight, eps, granularity, dtype=torch.float8_e4m3fn)",
    "scaled_mm(a, b, scale_a, scale_b, bias=None, scale_result=None, out_dtype=None, use_fast_accum=False)",
    "softmax(x, dim=-1)",
    "sum(x, dim=None, keepdim=False, *, dtype=None)",
    "layer_norm(x, weight=None, bias=None, eps=1e-05, *, normalized_shape=None)",
    "rms_norm(x, weight=None, eps=1e-06, *, normalized_shape=None)",
    "rms_norm_quantize(x, weight, eps, granularity, dtype=torch.float8_e4m3fn, *, normalized_shape=None)",
    "gated_linear_4bit(x, codes, scales, zeros=None, *, group_size=None, activation='silu')",
    "gated_linear_quantize(x, weight, activation='silu', dtype=torch.float8_e4m3fn, *, scale_x=None, "
    "scale_weight=None)",
    "linear_4bit(x, codes, scales, zeros=None, *, group_size=None, bias=None, activation=None, residual=None)",
    "quantize_4bit(x, format='int4', *, group_size=None, zero_points=False)",
    "attention(q, k, v, *, causal=False, window=None, scale=None, softcap=None, sinks=None, mask=None, "
    "return_lse=False)",
    "paged_attention(q, k_pages, v_pages, page_table, key_lengths, query_offsets=None, *, causal=True, window=None, "
    "scale=None, softcap=None, sinks=None, k_scale=None, v_scale=None, return_lse=False)",
    "linear_cross_entropy(x, weight, targets, ignore_index=-100)",
    "experts(x, gate_up, down, ids, weights, activation='silu', *, gate_up_bias=None, down_bias=None, "
    "interleaved=False, limit=None)",
    "experts(x, gate_up, down, ids, weights, activation='silu', *, gate_up_scales=None, down_scales=None, "
    "gate_up_zeros=None, down_zeros=None, group_size=None)",
    "grouped_mm(a, b, offs=None)",
    "scaled_grouped_mm(a, b, scale_a, scale_b, offs=None, *, out_dtype=None, use_fast_accum=False)",
    "route(logits, k, *, scoring='softmax', renormalize=True)",
    "convert(model, dtype=torch.bfloat16, *, group_size=None, zero_points=False, fuse=True)",
    "explain(function, /, *arguments, **keywords)",
    "load_tuning(path)",
    "set_tuning(text)",
    "matmul(a, b, *, out=None)",
    "gated_linear(x, weight, activation='silu', *, bias=None, use_fast_accum=False, out=None)",
    "rms_norm(x, weight=None, eps=1e-06, *, residual=None, out=None)",
    "layer_norm(x, weight=None, bias=None, eps=1e-05, *, residual=None, out=None)",
    "rms_norm_quantize(x, weight, eps, granularity, dtype=torch.float8_e4m3fn, *, residual=None, out=None)",
    "scaled_mm(a, b, scale_a, scale_b, bias=None, scale_result=None, out_dtype=None, use_fast_accum=False, *, "
    "return_amax=False, out=None)",
    "load_kernel(path)",
]


def as_released(module, released):
    """The signature, without the optional keywords that came later."""
    name, *words = re.findall(r"\w+", released)
    kept = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(getattr(module, name)).parameters.values()
        if parameter.name in words or parameter.kind != parameter.KEYWORD_ONLY or parameter.default is parameter.empty
    ]
    return name + str(inspect.Signature(kept))


@pytest.mark.parametrize("released", SIGNATURES)
def test_a_signature_gains_only_optional_keywords(released):
    assert as_released(st, released) == released


def test_every_public_name_is_listed():
    assert {released.partition("(")[0] for released in SIGNATURES} == set(st.__all__)


COMPILER_SIGNATURES = [
    "Library(archive, header, saved_kernel)",
    "Schedule()",
    "build(generator, directory, *, name=None, sms=None, params=None, autoscheduler=None, require_tensor_cores=False)",
    "enable_inductor(*, sms=None)",
    *(f"decode_{name}(code)" for name in ("e2m1", "e4m3", "e5m2", "e8m0")),
    *(f"encode_{name}(value)" for name in ("e2m1", "e4m3", "e5m2")),
    "schedule_matmul(schedule, sum, *, few=False, cases=())",
    "schedule_fp8_matmul(schedule, sum, *, few=False, fast_accumulation=None, cases=())",
    *(f"schedule_{name}_matmul(schedule, sum)" for name in ("weight_only", "decoded", "folded")),
    "schedule_chain(schedule, outputs, *, sizes=(), cases=())",
    *(f"schedule_{name}(schedule, outputs, *, cases=(), any_stride=False)" for name in ("rows", "row_totals")),
    "schedule_blocks(schedule, outputs, *, cases=())",
]


def test_the_compilers_names_and_signatures():
    pytest.importorskip("halide")
    import sylvite.compiler as sc

    for released in COMPILER_SIGNATURES:
        assert as_released(sc, released) == released
    assert {*(released.partition("(")[0] for released in COMPILER_SIGNATURES), "BuildError", "Sm"} == set(sc.__all__)
    assert [family.name for family in sc.Sm][:5] == ["Ampere", "Ada", "Hopper", "Blackwell", "BlackwellRtx"]


def test_an_fp8_layers_saved_state_loads():
    layer = st.convert(torch.nn.Linear(2, 1), torch.float8_e4m3fn)
    two_and_minus_one, half = torch.tensor([[0x40, 0xB8]], dtype=torch.uint8), torch.tensor([[0x3F000000]]).int()
    layer.load_state_dict({"codes": two_and_minus_one, "scale_bits": half, "bias": torch.ones(1)})
    assert layer.weight.tolist() == [[1, -0.5]]
