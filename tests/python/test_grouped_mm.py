"""Grouped products against float64, on inputs that break other libraries, and within PyTorch."""

import itertools
import math

import pytest
import torch
from conftest import needs_gpu
from test_attention import HALVES, normal
from test_integration import assert_same, backend_for

import sylvite.torch as st

RANKS = {"rows": (2, 3), "columns": (3, 2), "depth": (2, 2), "nothing": (3, 3)}


def ends_of(device, *ends):
    return torch.tensor(ends, dtype=torch.int32, device=device)


def draw_product(device, cut, dtype=torch.bfloat16, m=72, n=88, k=80):
    a, b = (
        normal(device, *(4, *shape)[-rank:], dtype=dtype)
        for rank, shape in zip(RANKS[cut], ((m, k), (k, n)), strict=True)
    )
    return a, b, None if cut == "nothing" else ends_of(device, 5, 5, 42, 67)


def exact(a, b, offs):
    a, b = a.double(), b.double()
    if offs is None:
        return a @ b
    cuts = [slice(*pair) for pair in itertools.pairwise([0, *offs.tolist()])]
    if a.dim() == b.dim():
        return torch.stack([a[:, cut] @ b[cut] for cut in cuts])
    if a.dim() == 3:
        return exact(b.mT, a.mT, offs).mT
    rest = a.new_zeros(len(a[cuts[-1].stop :]), b.shape[2])
    return torch.cat([*(a[cut] @ matrix for cut, matrix in zip(cuts, b, strict=True)), rest])


def assert_rounded(out, wanted, slack=1e-4):
    torch.testing.assert_close(out.double(), wanted, rtol=torch.finfo(out.dtype).eps, atol=slack)


@pytest.mark.parametrize("transposes", [False, True])
@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("cut", RANKS)
def test_it_and_its_gradients_match_float64(device, cut, dtype, transposes):
    torch.manual_seed(0)
    *operands, offs = draw_product(device, cut, dtype)
    operands = [(x.mT.contiguous().mT if transposes else x).requires_grad_() for x in operands]
    wide = [x.detach().double().requires_grad_() for x in operands]
    out, wanted = st.grouped_mm(*operands, offs), exact(*wide, offs)
    assert_rounded(out, wanted)
    upstream = torch.randn_like(out)
    pairs = zip(
        torch.autograd.grad(out, operands, upstream), torch.autograd.grad(wanted, wide, upstream.double()), strict=True
    )
    for gradient, wanted_gradient in pairs:
        assert_rounded(gradient, wanted_gradient)


def test_it_has_a_forward_derivative_and_a_second_gradient(device):
    torch.manual_seed(0)
    a, b, offs = draw_product(device, "rows")
    tangent = torch.randn_like(b)
    assert_rounded(torch.func.jvp(lambda w: st.grouped_mm(a, w, offs), (b,), (tangent,))[1], exact(a, tangent, offs))
    a.requires_grad_(), b.requires_grad_()
    upstream = normal(device, 72, 88)
    (of_b,) = torch.autograd.grad(st.grouped_mm(a, b, offs), b, upstream, create_graph=True)
    assert_rounded(torch.autograd.grad(of_b, a, tangent)[0], exact(upstream, tangent.mT, offs))


def constant_experts(device, rows, groups):
    """Group g gives 16(g + 1)."""
    weights = torch.arange(1.0, groups + 1)[:, None, None].expand(-1, 16, 16)
    return (x.to(device, torch.bfloat16).contiguous() for x in (torch.ones(rows, 16), weights))


def test_rows_past_the_last_offset_give_zeros(device):
    x, weights = constant_experts(device, 8, 2)
    x[5:] = math.nan
    out = st.grouped_mm(x.requires_grad_(), weights.requires_grad_(), ends_of(device, 2, 5))
    assert out.tolist() == [[value] * 16 for value in (16, 16, 32, 32, 32, 0, 0, 0)]
    out.backward(x.detach())
    assert x.grad.tolist() == out.tolist()
    assert weights.grad.tolist() == [[[value] * 16] * 16 for value in (2, 3)]


def test_groups_need_no_alignment(device):
    x, weights = constant_experts(device, 32, 4)
    out = st.grouped_mm(x, weights.requires_grad_(), ends_of(device, 5, 12, 21, 32))
    assert out.tolist() == [[value] * 16 for value in [16] * 5 + [32] * 7 + [48] * 9 + [64] * 11]
    out.sum().backward()
    assert weights.grad.tolist() == [[[value] * 16] * 16 for value in (5, 7, 9, 11)]


@pytest.mark.parametrize("rows", [20, 300, 3000])
@pytest.mark.parametrize("ends", [(15, 3, 18, 9), (-5, 2**31 - 1, -(2**31), 7), (2**31 - 1,) * 4, (-1,) * 4])
def test_bad_offsets_read_nothing_outside(device, rows, ends):
    x, weights = constant_experts(device, rows + 2, 6)
    for array in x, weights:
        array[0] = array[-1] = math.nan
    x, offs = x[1:-1], ends_of(device, *ends)
    assert set(st.grouped_mm(x, weights[1:-1], offs).flatten().tolist()) <= {0, 32, 48, 64, 80}
    sizes = [max(min(end, rows) - max(begin, 0), 0) for begin, end in itertools.pairwise([0, *ends])]
    assert_same(st.grouped_mm(x.T, x, offs), x.new_tensor(sizes)[:, None, None].expand(-1, 16, 16))


def test_many_groups(device):
    torch.manual_seed(0)
    offs = torch.randint(0, 40001, (5000,), device=device).sort()[0].int()
    a, b = normal(device, 40000, 8), normal(device, 5000, 8, 8)
    assert_rounded(st.grouped_mm(a, b, offs), exact(a, b, offs))


@pytest.mark.parametrize("sizes", [{"m": 0}, {"n": 0}, {"k": 0}])
@pytest.mark.parametrize("cut", RANKS)
def test_empty_sides(device, cut, sizes):
    product = draw_product(device, cut, **sizes)
    assert_same(st.grouped_mm(*product).double(), exact(*product))


def as_fp8(x):
    return (4 * x).round().to(torch.float8_e4m3fn)


@pytest.mark.parametrize("use_fast_accum", [False, True])
@pytest.mark.parametrize("cut", RANKS)
def test_scales_by_row_are_shaped_as_pytorch_has_them(device, cut, use_fast_accum):
    torch.manual_seed(0)
    a, b, offs = draw_product(device, cut)
    a, b, by_group = as_fp8(a), as_fp8(b), a.dim() == b.dim()
    scale_a, scale_b = (
        torch.rand(*(4, size)[-2 if by_group or x.dim() == 3 else -1 :], device=device)
        for x, size in ((a, 72), (b, 88))
    )
    if cut == "depth":
        wanted = exact(a, b, offs) * scale_a[..., None] * scale_b[:, None]
        scale_a, scale_b = scale_a.flatten(), scale_b.flatten()
    else:
        wanted = exact(a.double() * scale_a[..., None], b.double() * scale_b[..., None, :], offs)
    assert_rounded(st.scaled_grouped_mm(a, b, scale_a, scale_b, offs, use_fast_accum=use_fast_accum), wanted)


def test_scales_by_block(device):
    torch.manual_seed(0)
    a, b, offs = draw_product(device, "rows", n=130, k=300)
    a, b, scale_a, scale_b = as_fp8(a), as_fp8(b), torch.rand(72, 3, device=device), torch.rand(4, 3, 2, device=device)
    of_b = scale_b.repeat_interleave(128, 1).repeat_interleave(128, 2)[:, :300, :130]
    wanted = exact(a.double() * scale_a.repeat_interleave(128, 1)[:, :300], b.double() * of_b, offs)
    assert_rounded(st.scaled_grouped_mm(a, b, scale_a, scale_b, offs, out_dtype=torch.float16), wanted, 1e-3)


def test_a_row_is_alike_in_any_batch_in_the_invariant_mode(device):
    rows = 3000 if device == "cuda" else 100
    a, b, _ = draw_product(device, "rows", m=rows, n=256, k=512)
    with st.batch_invariant():
        whole = st.grouped_mm(a, b, ends_of(device, 10, 20, 30, rows))
        for count in (1, 7, 50):
            assert_same(st.grouped_mm(a[-count:], b, ends_of(device, 0, 0, 0, count)), whole[-count:])


@pytest.mark.parametrize("cut", RANKS)
def test_it_compiles_whole(device, cut):
    a, b, offs = draw_product(device, cut)
    operands = a.requires_grad_(), b.requires_grad_()
    outs = [
        f(a, b, offs)
        for f in (st.grouped_mm, torch.compile(st.grouped_mm, fullgraph=True, backend=backend_for(device)))
    ]
    for pair in zip(*((out, *torch.autograd.grad(out.sum(), operands)) for out in outs), strict=True):
        assert_same(*pair)
    scaled = as_fp8(a.detach()), as_fp8(b.detach()), None, torch.full((), 0.5, device=device), offs
    assert_same(
        torch.compile(st.scaled_grouped_mm, fullgraph=True, backend=backend_for(device))(*scaled),
        st.scaled_grouped_mm(*scaled),
    )


@needs_gpu
@pytest.mark.parametrize("cut", ["rows", "columns", "depth"])
def test_a_graph_serves_any_offsets(cut):
    a, b, offs = draw_product("cuda", cut)
    st.grouped_mm(a, b, offs)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = st.grouped_mm(a, b, offs)
    for ends in (0, 0, 0, 0), (72, 72, 72, 72), (1, 2, 3, 70):
        offs.copy_(ends_of("cuda", *ends))
        graph.replay()
        assert_rounded(out, exact(a, b, offs))


@pytest.mark.parametrize(
    ("place", "change", "message"),
    [
        (0, lambda x: x.float(), "a.type is f32, but must be bf16 or f16"),
        (0, lambda x: x[0], r"a.shape is \[80\], but its rank must be 2 or 3"),
        (0, lambda x: x.expand(4, -1, -1), "offs is given, but a and b both have 3 dimensions"),
        (1, lambda x: x.half(), "b.type is f16, but must be bf16"),
        (1, lambda x: x[1:], r"b.shape is \[3, 80, 88\], but must be \[4, 80, 88\]"),
        (1, lambda x: x[:, 1:], r"b.shape is \[4, 79, 88\], but must be \[4, 80, 88\]"),
        (2, lambda x: x.long(), "offs.type is i64, but must be i32"),
        (2, lambda x: x[:0], "at least one group"),
        (2, lambda x: None, "offs is None, but is required"),
    ],
)
def test_a_bad_tensor_is_named(place, change, message):
    product = list(draw_product("cpu", "rows"))
    product[place] = change(product[place])
    with pytest.raises(ValueError, match=message):
        st.grouped_mm(*product)


@pytest.mark.parametrize(
    ("cut", "shapes", "error", "message"),
    [
        (
            "rows",
            ((72,), (88,)),
            ValueError,
            r"scale_b.shape is \[88\], but must be one element, \[4\] by matrix, \[4, 88\]",
        ),
        ("rows", ((4, 72), (4, 88)), ValueError, r"scale_a.shape is \[4, 72\]"),
        ("rows", ((72, 3), (4, 88)), NotImplementedError, "it must be by matrix or by 128x128 block"),
        ("depth", ((72,), (4 * 88,)), ValueError, r"scale_a.shape is \[72\]"),
        ("nothing", ((4, 72, 3), (4, 3, 1)), NotImplementedError, "scales along K need one operand of 2 dimensions"),
    ],
)
def test_bad_scales_are_named(cut, shapes, error, message):
    a, b, offs = draw_product("cpu", cut, k=300)
    with pytest.raises(error, match=message):
        st.scaled_grouped_mm(as_fp8(a), as_fp8(b), *map(torch.ones, shapes), offs)
