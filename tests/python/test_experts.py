"""A layer of experts against float64, on inputs that break other libraries, and within PyTorch."""

import functools
import itertools
import math

import pytest
import torch
import torch.nn.functional as F
from conftest import needs_gpu
from test_attention import HALVES, normal
from test_integration import assert_same, backend_for

import sylvite.torch as st


def draw_layer(device, tokens, experts=5, chosen=3, width=40, inner=24, dtype=torch.bfloat16):
    gate_up = normal(device, experts, 2 * inner, width, dtype=dtype) / width**0.5
    down = normal(device, experts, width, inner, dtype=dtype) / inner**0.5
    ids = torch.randint(-1, experts + 1, (tokens, chosen), device=device)
    return normal(device, tokens, width, dtype=dtype), gate_up, down, ids, torch.rand(tokens, chosen, device=device)


def exact(x, gate_up, down, ids, weights, gated=lambda gate_up: F.silu(gate_up[0]) * gate_up[1]):
    out = torch.zeros_like(x, dtype=torch.float64)
    for expert in range(len(down)):
        both = (x.double() @ gate_up[expert].double().T).chunk(2, -1)
        out += (weights * (ids == expert)).sum(-1, keepdim=True) * (gated(both) @ down[expert].double().T)
    return out


def assert_near(out, wanted):
    torch.testing.assert_close(out.double(), wanted, rtol=0.02, atol=0.02 * wanted.std().item())


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("tokens", [1, 37, 700])
def test_it_matches_float64(device, dtype, tokens):
    torch.manual_seed(tokens)
    layer = draw_layer(device, tokens, dtype=dtype)
    assert_near(st.experts(*layer), exact(*layer))
    assert_near(st.experts(*layer, "gelu"), exact(*layer, lambda both: F.gelu(both[0]) * both[1]))


def test_it_takes_gpt_oss_as_transformers_stores_it(device):
    torch.manual_seed(0)
    x, _, _, ids, weights = draw_layer(device, 50, width=64)
    gate_up, down = normal(device, 5, 64, 48) / 2, normal(device, 5, 24, 64) / 5
    gate_up_bias, down_bias = normal(device, 5, 48), normal(device, 5, 64)
    both = x.double() @ gate_up.double() + gate_up_bias[:, None]
    gate, up = both[..., ::2].clamp(max=7), both[..., 1::2].clamp(-7, 7)
    results = ((up + 1) * gate * torch.sigmoid(1.702 * gate)) @ down.double() + down_bias[:, None]
    shares = (weights * (ids == torch.arange(5, device=device)[:, None, None])).sum(-1, keepdim=True)
    biases = {"gate_up_bias": gate_up_bias, "down_bias": down_bias}
    out = st.experts(x, gate_up.mT, down.mT, ids, weights, "gpt_oss", interleaved=True, **biases)
    assert_near(out, (shares * results).sum(0))


def narrowed(name, stack, format):
    """The stored weights, their other arguments, and what they stand for."""
    if format in ("tensor", "row", "128x128"):
        parts = [st.quantize(matrix, format) for matrix in stack]
        wide = [st.dequantize(*each, dtype=torch.float32) for each in parts]
    else:
        parts = [
            st.quantize_4bit(matrix, format.removesuffix("-zeros"), zero_points="zeros" in format) for matrix in stack
        ]
        identity = torch.eye(stack.shape[2], dtype=stack.dtype, device=stack.device)
        wide = [st.linear_4bit(identity, *each).T for each in parts]
    stored, *rest = (None if each[0] is None else torch.stack(each) for each in zip(*parts, strict=True))
    return stored, dict(zip((f"{name}_scales", f"{name}_zeros"), rest, strict=False)), torch.stack(wide)


@pytest.mark.parametrize("tokens", [1, 6, 300])
@pytest.mark.parametrize("format", ["tensor", "row", "128x128", "int4", "int4-zeros", "mxfp4"])
def test_narrow_weights_match_float64(device, format, tokens):
    torch.manual_seed(tokens)
    x, gate_up, down, ids, weights = draw_layer(device, tokens, width=256, inner=128)
    (gate_up, of_gate_up, wide_gate_up), (down, of_down, wide_down) = (
        narrowed("gate_up", gate_up, format),
        narrowed("down", down, format),
    )
    ids[0, 0] = 1
    layer = functools.partial(st.experts, x, gate_up, down, ids, weights, **of_gate_up, **of_down)
    assert_near(layer(), exact(x, wide_gate_up, wide_down, ids, weights))
    halves = torch.cat((wide_gate_up[:, ::2], wide_gate_up[:, 1::2]), 1)
    assert_near(layer(interleaved=True), exact(x, halves, wide_down, ids, weights))


@pytest.mark.parametrize("format", ["128x128", "int4"])
def test_narrow_weights_compile_whole_and_keep_the_invariant_mode(device, format):
    x, gate_up, down, ids, weights = draw_layer(device, 900 if device == "cuda" else 20, width=256, inner=128)
    (gate_up, of_gate_up, _), (down, of_down, _) = narrowed("gate_up", gate_up, format), narrowed("down", down, format)

    def layer(x, ids, weights):
        return st.experts(x, gate_up, down, ids, weights, **of_gate_up, **of_down)

    assert_same(
        torch.compile(layer, fullgraph=True, backend=backend_for(device))(x, ids, weights), layer(x, ids, weights)
    )
    with st.batch_invariant():
        whole = layer(x, ids, weights)
        for count in (1, 7):
            assert_same(layer(x[-count:], ids[-count:], weights[-count:]), whole[-count:])


@pytest.mark.parametrize(
    ("format", "change", "message"),
    [
        ("row", {"down_scales": None}, "down_scales is NULL, but is required for FP8 weights"),
        (
            "row",
            {"gate_up_scales": torch.ones(256)},
            r"gate_up_scales.shape is \[256\], but must be one element, \[5\]",
        ),
        ("row", {"group_size": 128}, "group_size is given, but gate_up.type is e4m3"),
        ("int4", {"gate_up_scales": None}, "gate_up_scales is NULL"),
        ("int4", {"group_size": 64}, r"gate_up_scales.shape is \[5, 256, 2\], but must be \[5, 256, 4\]"),
        ("int4", {"down_scales": torch.ones(5, 256, 1).half()}, "x.type is bf16, but must be f16, as the scales' is"),
        ("int4-zeros", {"down_zeros": None}, "down_zeros is NULL, but is required, since gate_up_zeros is given"),
    ],
)
def test_bad_scales_are_named(format, change, message):
    x, gate_up, down, ids, weights = draw_layer("cpu", 4, width=256, inner=128)
    (gate_up, of_gate_up, _), (down, of_down, _) = narrowed("gate_up", gate_up, format), narrowed("down", down, format)
    with pytest.raises(ValueError, match=message):
        st.experts(x, gate_up, down, ids, weights, **(of_gate_up | of_down | change))


def with_constant_experts(device, results, ids, weights, **more):
    """Expert e gives results[e] in every column."""
    x, gate_up = torch.ones(len(ids), 16), torch.full((len(results), 32, 16), 1 / 16)
    down = torch.tensor(results)[:, None, None].expand(-1, 16, 16) / 16
    halves = (each.to(device, torch.bfloat16) for each in (x, gate_up, down))
    out = st.experts(*halves, torch.tensor(ids, device=device), torch.tensor(weights, device=device), "relu", **more)
    assert (out == out[:, :1]).all()
    return out[:, 0].tolist()


def test_ids_out_of_range_add_nothing(device):
    ids = [(1, -1), (-1, -1), (1, 1000), (2**32, 1 - 2**32)]
    assert with_constant_experts(device, [16, 32, 48, math.nan], ids, [(0.5, 0.5)] * 4) == [16, 0, 16, 0]


def test_an_expert_may_be_named_twice(device):
    assert with_constant_experts(device, [16, 32, 48, 64], [(2, 2)], [(0.25, 0.75)]) == [48]


def test_experts_are_summed_in_fp32(device):
    ids = list(itertools.permutations(range(5)))
    assert with_constant_experts(device, [256, 1, 1, 1, 1], ids, [(1.0,) * 5] * 120) == [260] * 120


def test_a_bias_is_weighted(device):
    bias = torch.ones(2, 16, dtype=torch.bfloat16, device=device)
    assert with_constant_experts(device, [0, 0], [(0, 1)], [(0.25, 0.75)], down_bias=bias) == [1]


def test_many_tokens_go_in_pieces(device):
    torch.manual_seed(0)
    layer = draw_layer(device, 70001, chosen=1, width=8, inner=8)
    torch.testing.assert_close(st.experts(*layer).double(), exact(*layer), rtol=0.03, atol=0.05)


def test_no_tokens(device):
    assert st.experts(*draw_layer(device, 0)).shape == (0, 40)


def test_a_token_is_alike_in_any_batch_in_the_invariant_mode(device):
    x, gate_up, down, ids, weights = draw_layer(device, 3000 if device == "cuda" else 60, width=256, inner=320)
    with st.batch_invariant():
        whole = st.experts(x, gate_up, down, ids, weights)
        for count in (1, 7, 50):
            assert_same(st.experts(x[-count:], gate_up, down, ids[-count:], weights[-count:]), whole[-count:])


def test_it_compiles_whole(device):
    layer = draw_layer(device, 9)
    assert_same(torch.compile(st.experts, fullgraph=True, backend=backend_for(device))(*layer), st.experts(*layer))


@needs_gpu
def test_a_graph_serves_any_routing():
    x, gate_up, down, ids, weights = layer = draw_layer("cuda", 300)
    st.experts(*layer)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = st.experts(*layer)
    for other in (torch.randint_like(ids, 5), torch.full_like(ids, 4), torch.full_like(ids, -1)):
        ids.copy_(other)
        graph.replay()
        assert_same(out, st.experts(x, gate_up, down, other, weights))


@needs_gpu
def test_pieces_share_their_scratch_memory():
    layer = draw_layer("cuda", 8 * 2**15, chosen=8, width=64, inner=64)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    out = st.experts(*layer)
    one_piece = 2**15 * 8 * (64 + 64) * 2
    assert torch.cuda.max_memory_allocated() - before - out.nbytes < 1.5 * one_piece
    torch.testing.assert_close(out.double(), exact(*layer), rtol=0.03, atol=0.1)


@pytest.mark.parametrize(
    ("place", "change", "message"),
    [
        (0, lambda x: x.float(), r"x.type is f32, but must be bf16 or f16"),
        (0, lambda x: x[None], r"x.shape is \[1, 4, 40\]"),
        (1, lambda x: x[:, 1:], r"gate_up.shape is \[5, 47, 40\], but must be \[5, 48, 40\]"),
        (2, lambda x: x.mT, r"down.shape is \[5, 24, 40\], but must be \[5, 40, 40\]"),
        (3, lambda x: x.float(), r"ids.type is f32, but must be i32 or i64"),
        (3, lambda x: x[1:], r"ids.shape is \[3, 3\], but must be \[4, 3\]"),
        (4, lambda x: x[:, 1:], r"weights.shape is \[4, 2\], but must be \[4, 3\]"),
        (4, lambda x: x.half(), r"weights.type is f16, but must be bf16 or f32"),
    ],
)
def test_a_bad_tensor_is_named(place, change, message):
    layer = list(draw_layer("cpu", 4))
    layer[place] = change(layer[place])
    with pytest.raises(ValueError, match=message):
        st.experts(*layer)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"activation": "swish"}, "activation is 'swish'"),
        ({"limit": 0}, "limit is 0.0, but must be above 0"),
        ({"down_scales": torch.ones(5)}, "down_scales is given, but gate_up.type is bf16"),
        ({"limit": math.nan}, "limit is nan"),
        ({"down_bias": torch.zeros(40).bfloat16()}, r"down_bias.shape is \[40\], but must be \[5, 40\]"),
    ],
)
def test_a_bad_setting_is_named(settings, message):
    with pytest.raises(ValueError, match=message):
        st.experts(*draw_layer("cpu", 4), **settings)


@pytest.mark.parametrize("renormalize", [False, True])
@pytest.mark.parametrize("scoring", ["softmax", "sigmoid"])
def test_route_matches_pytorch(device, scoring, renormalize):
    torch.manual_seed(0)
    logits = 3 * torch.randn(70, 60, device=device)
    scores = logits.double().softmax(-1) if scoring == "softmax" else logits.double().sigmoid()
    best = scores.topk(6)
    compiled = torch.compile(st.route, fullgraph=True, backend=backend_for(device))
    for route in (st.route, compiled):
        ids, weights = route(logits, 6, scoring=scoring, renormalize=renormalize)
        assert_same(ids, best.indices.int())
        torch.testing.assert_close(weights, (F.normalize(best.values, 1) if renormalize else best.values).float())


def test_route_orders_ties_and_special_values(device):
    logits = torch.tensor([[0.0, -0.0, 1, 0], [-math.inf, math.inf, -math.nan, 5], [-200, -201, -math.inf, -300]])
    ids, weights = st.route(logits.to(device), 3, scoring="sigmoid")
    assert ids.tolist() == [[2, 0, 1], [2, 1, 3], [0, 1, 3]]
    assert weights[2].tolist() == pytest.approx([1 / (1 + 1 / math.e), 1 / (1 + math.e), 0])


def test_route_names_a_bad_argument():
    with pytest.raises(ValueError, match="k is 5, but must be from 1 to the 4 experts"):
        st.route(torch.zeros(2, 4), 5)
    with pytest.raises(ValueError, match="scoring is 'tanh'"):
        st.route(torch.zeros(2, 4), 1, scoring="tanh")
    with pytest.raises(NotImplementedError, match="the limit is 1024 experts"):
        st.route(torch.zeros(2, 1025), 1)
