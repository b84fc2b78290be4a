"""Attention against float64 and cuDNN, and within PyTorch."""

import math

import pytest
import torch
import torch.nn.functional as F
from conftest import needs_gpu
from test_integration import Recorder, assert_same, backend_for
from test_large import spread
from torch.nn.attention import SDPBackend, sdpa_kernel

import sylvite.torch as st

HALVES = [torch.bfloat16, torch.float16]


def normal(device, *shape, dtype=torch.bfloat16):
    return torch.randn(shape, device=device).to(dtype)


def exact(q, k, v, causal=False, window=None, scale=None, softcap=None, sinks=None, mask=None):
    k, v = (x.double().repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    logits = q.double() @ k.mT * (q.shape[-1] ** -0.5 if scale is None else scale)
    if softcap is not None:
        logits = softcap * torch.tanh(logits / softcap)
    if mask is not None:
        logits = logits.where(mask, -math.inf) if mask.dtype == torch.bool else logits + mask
    queries, keys = logits.shape[-2:]
    ahead = (torch.arange(keys) - torch.arange(keys - queries, keys)[:, None]).to(q.device)
    logits = logits.masked_fill(((ahead > 0) & causal) | (ahead.abs() >= (window or 2**40)), -math.inf)
    lse = logits.logsumexp(-1)
    if sinks is not None:
        lse = lse.logaddexp(sinks.double()[:, None])
    return (logits - lse[..., None]).exp().nan_to_num(0) @ v, lse


def assert_near(results, wanted):
    """For values that are about normal, whose weights round to the type."""
    out, lse = results
    eps = torch.finfo(out.dtype).eps
    torch.testing.assert_close(out.double(), wanted[0], rtol=eps, atol=2 * eps)
    torch.testing.assert_close(lse.double(), wanted[1], rtol=1e-5, atol=1e-4)


SETTINGS = {
    "plain": lambda q: {},
    "causal": lambda q: {"causal": True, "scale": 0.2},
    "window": lambda q: {"window": 20, "softcap": 3.0},
    "sinks": lambda q: {"causal": True, "window": 9, "sinks": normal(q.device, 6, dtype=q.dtype)},
    "fp32 sinks": lambda q: {"sinks": 3 + normal(q.device, 6, dtype=torch.float32)},
    "padding": lambda q: {"mask": normal(q.device, 2, 1, 1, 150) > 0},
    "bias": lambda q: {"mask": normal(q.device, 6, 37, 150, dtype=q.dtype), "softcap": 3.0},
    "fp32 bias": lambda q: {"mask": normal(q.device, 150, 37, dtype=torch.float32).T, "causal": True},
}


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("name", SETTINGS)
def test_dense(device, dtype, name):
    q = normal(device, 2, 37, 6, 72, dtype=dtype).transpose(1, 2)
    k, v = normal(device, 2, 2, 150, 72, dtype=dtype), normal(device, 2, 2, 150, 40, dtype=dtype)
    settings = SETTINGS[name](q)
    results = st.attention(q, k, v, return_lse=True, **settings)
    assert_near(results, exact(q, k, v, **settings))
    assert_same(st.attention(q, k, v, **settings), results[0])
    assert results[0].is_contiguous()


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("scale_shape", [None, (), (2,)])
@pytest.mark.parametrize("counts", [None, [5, 0, 40]])
def test_paged(device, dtype, scale_shape, counts):
    stored = dtype if scale_shape is None else torch.float8_e4m3fn
    k, v = normal(device, 60, 7, 2, 64, dtype=stored), normal(device, 60, 7, 2, 128, dtype=stored)
    table, lengths = torch.randperm(60, device=device).view(3, 20), [3, 77, 140]
    offsets = torch.tensor([0, *(counts or [1, 1, 1])]).cumsum(0)
    q = normal(device, int(offsets[-1]), 6, 64, dtype=dtype)
    settings = {"window": 100, "softcap": 5.0, "sinks": normal(device, 6, dtype=dtype)}
    scales = {}
    if scale_shape is not None:
        scales = {name: 0.5 + torch.rand(scale_shape, device=device) / 2 for name in ("k_scale", "v_scale")}
    tables = table, torch.tensor(lengths, device=device), offsets.to(device) if counts else None
    out, lse = st.paged_attention(q, k, v, *tables, return_lse=True, **settings, **scales)

    if scales:
        k, v = k.double() * scales["k_scale"][..., None], v.double() * scales["v_scale"][..., None]
    for pages, length, first, end in zip(table, lengths, offsets[:-1].tolist(), offsets[1:].tolist(), strict=True):
        own = q[first:end], k[pages].flatten(0, 1)[:length], v[pages].flatten(0, 1)[:length]
        wanted = exact(*(x.transpose(0, 1)[None] for x in own), causal=True, **settings)
        assert_near((out[first:end], lse[first:end]), [x[0].transpose(0, 1) for x in wanted])


@needs_gpu
@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("size", [64, 128, 256])
@pytest.mark.parametrize(("queries", "causal"), [(1024, False), (1024, True), (1, False)])
@pytest.mark.parametrize("deviation", [1, 4])
def test_the_error_is_at_most_twice_cudnns(dtype, size, queries, causal, deviation):
    if size > 128 and torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("cuDNN takes this head size only on Hopper")
    torch.manual_seed(0)
    q = normal("cuda", 4, 8, queries, size, dtype=dtype) * deviation
    k, v = normal("cuda", 2, 4, 2, 1024, size, dtype=dtype)
    wanted, _ = exact(q, k, v, causal)
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        theirs = F.scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=True).double() - wanted
    results = [st.attention(q, k, v, causal=causal)]
    if causal or queries == 1:
        pages = (x.transpose(1, 2).reshape(256, 16, 2, size) for x in (k, v))
        table, lengths = torch.arange(256, device="cuda").view(4, 64), torch.full((4,), 1024, device="cuda")
        offsets = torch.arange(5, device="cuda") * queries
        out = st.paged_attention(q.transpose(1, 2).flatten(0, 1), *pages, table, lengths, offsets)
        results.append(out.view(4, queries, 8, size).transpose(1, 2))
    for out in results:
        ours = out.double() - wanted
        assert ours.norm() <= 2 * theirs.norm()
        assert ours.abs().max() <= 2 * theirs.abs().max()


@pytest.mark.parametrize("shape", [(0, 2, 3, 5), (2, 0, 3, 5), (2, 2, 0, 5), (2, 2, 3, 0), (0, 0, 0, 0)])
def test_empty_sizes(device, shape):
    batch, heads, queries, keys = shape
    q, k = normal(device, batch, heads, queries, 8), normal(device, batch, heads, keys, 8)
    for mask in (None, normal(device, queries, keys)):
        out, lse = st.attention(q, k, k, causal=True, mask=mask, return_lse=True)
        assert_same(out, torch.zeros_like(q))
        assert_same(lse, torch.full(q.shape[:-1], -math.inf, device=device))


@pytest.mark.parametrize("has_offsets", [False, True])
@pytest.mark.parametrize("empty", ["tokens", "heads", "pages", "slots", "sequences", "width"])
def test_empty_sizes_with_pages(device, empty, has_offsets):
    sizes = {"tokens": 2, "heads": 2, "pages": 3, "slots": 4, "sequences": 2, "width": 3, empty: 0}
    tokens, heads, pages, slots, sequences, width = sizes.values()
    if not has_offsets:
        tokens = sequences = min(tokens, sequences)
    q, k = normal(device, tokens, heads, 8), normal(device, pages, slots, heads, 8)
    table = torch.ones(sequences, width, dtype=torch.int32, device=device)
    offsets = torch.arange(sequences + 1, device=device) if has_offsets else None
    out, lse = st.paged_attention(q, k, k, table, table.new_full((sequences,), 5), offsets, return_lse=True)
    assert_same(out, torch.zeros_like(q))
    assert_same(lse, torch.full(q.shape[:-1], -math.inf, device=device))


@pytest.mark.parametrize("dim", range(3))
@pytest.mark.parametrize("wide", ["q", "k", "v", "mask"])
def test_wide_strides(device, wide, dim):
    tensors = {name: normal(device, 2, 2, 2, 64) for name in "qkv"} | {"mask": normal(device, 2, 2, 2, 2)}
    wanted = exact(**tensors)
    tensors[wide] = spread(tensors[wide], dim)
    assert_near(st.attention(**tensors, return_lse=True), wanted)


@pytest.mark.parametrize("dim", range(3))
def test_wide_strides_of_pages(device, dim):
    q, k = normal(device, 1, 2, 64), normal(device, 2, 2, 2, 64)
    table, lengths = torch.tensor([[1, 0]], device=device), torch.tensor([4], device=device)
    wide = spread(k, dim)
    assert_same(st.paged_attention(q, wide, wide, table, lengths), st.paged_attention(q, k, k, table, lengths))


def both_kinds(q, k, sinks, mask, table, lengths, offsets):
    dense, lse = st.attention(q, k, k, causal=True, window=5, softcap=4.0, sinks=sinks, mask=mask, return_lse=True)
    tokens, pages = st.attention(dense, k, k, scale=0.1)[0].transpose(0, 1), k.transpose(1, 2)
    with st.batch_invariant():
        paged = st.paged_attention(tokens, pages, pages, table, lengths, offsets, window=k.shape[2], sinks=sinks)
    return lse, *st.paged_attention(paged, pages, pages, table, lengths, offsets, return_lse=True)


def inputs_of_both(device, queries, keys):
    tables = [[1, 0, 2], [2, 2, 1]], [keys + 3, 9], [0, 2, queries]
    floats = normal(device, 3, 4, queries, 16), normal(device, 3, 2, keys, 16), normal(device, 4)
    return *floats, normal(device, queries, keys) > -1, *(torch.tensor(each, device=device) for each in tables)


def test_opcheck(device):
    with Recorder() as recorder:
        both_kinds(*inputs_of_both(device, 5, 7))
    assert len({operator for operator, _ in recorder.calls}) == 4
    for operator, arguments in recorder.calls:
        torch.library.opcheck(operator, arguments)


def test_compile_with_any_lengths(device):
    torch._dynamo.reset()
    compiled = torch.compile(both_kinds, fullgraph=True, dynamic=True, backend=backend_for(device))
    inputs = inputs_of_both(device, 5, 7)
    assert_same(compiled(*inputs), both_kinds(*inputs))
    with torch.compiler.set_stance("fail_on_recompile"):
        inputs = inputs_of_both(device, 9, 11)
        assert_same(compiled(*inputs), both_kinds(*inputs))


@needs_gpu
def test_a_graph_reads_its_inputs_anew():
    inputs, graph = inputs_of_both("cuda", 70, 900), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = both_kinds(*inputs)
    for length, offset in ((2500, 69), (1, 0)):
        q, _, _, mask, _, lengths, offsets = inputs
        q.normal_()
        mask[:, :300] = length == 1
        lengths[1], offsets[1] = length, offset
        graph.replay()
        assert_same(results, both_kinds(*inputs))


@pytest.mark.parametrize("result", [0, 1])
def test_there_is_no_gradient(device, result):
    q, k, _, _, table, lengths, _ = inputs_of_both(device, 2, 7)
    q.requires_grad_()
    pages = k.transpose(1, 2)
    with pytest.raises(NotImplementedError, match="attention has no gradient"):
        st.attention(q, k, k).sum().backward()
    with pytest.raises(NotImplementedError, match="paged_attention.* has no gradient"):
        st.paged_attention(q[0].transpose(0, 1), pages, pages, table, lengths, return_lse=True)[result].sum().backward()


@pytest.mark.parametrize(
    ("settings", "error", "text"),
    [
        ({"window": 0}, ValueError, "window is 0, but must be 1 or more"),
        ({"window": 1.5}, TypeError, "window is 1.5, but must be an integer"),
        ({"scale": math.nan}, ValueError, "scale is nan, but must be finite"),
        ({"scale": 1e39}, ValueError, r"scale is 1e\+39, but must be finite"),
        ({"scale": torch.ones(())}, TypeError, "scale is tensor.*, but must be a number"),
        ({"softcap": 0}, ValueError, "softcap is 0.0, but must be above 0"),
        ({"softcap": 1e-60}, ValueError, "softcap is 1e-60, but must be above 0 and within"),
        ({"softcap": math.inf}, ValueError, "softcap is inf"),
        ({"sinks": [0.0] * 4}, TypeError, "sinks is a list"),
        ({"sinks": torch.ones(2)}, ValueError, r"sinks.shape is \[2\], but must be \[4\]"),
    ],
)
def test_bad_settings(settings, error, text):
    q, k, _, _, table, lengths, _ = inputs_of_both("cpu", 2, 7)
    with pytest.raises(error, match=text):
        st.attention(q, k, k, **settings)
    with pytest.raises(error, match=text):
        st.paged_attention(q[0].transpose(0, 1), k.transpose(1, 2), k.transpose(1, 2), table, lengths, **settings)


def test_bad_tensors():
    q, k, _, mask, table, lengths, _ = inputs_of_both("cpu", 2, 7)
    with pytest.raises(ValueError, match=r"q.shape is \[4, 2, 16\], but its rank must be 4"):
        st.attention(q[0], k, k)
    with pytest.raises(ValueError, match="mask.type is i64, but must be bool or bf16 or f32"):
        st.attention(q, k, k, mask=mask.long())
    paged = q[0].transpose(0, 1), k.transpose(1, 2), k.transpose(1, 2), table
    with pytest.raises(ValueError, match="key_lengths.type is f32, but must be i32"):
        st.paged_attention(*paged, lengths.float())
    with pytest.raises(TypeError, match="query_offsets is a list"):
        st.paged_attention(*paged, lengths, [0, 1, 2])
    with pytest.raises(ValueError, match="causal is False, but must be True"):
        st.paged_attention(*paged, lengths, causal=False)
