"""Each operation against float64."""

import itertools

import pytest
import torch
from conftest import needs_hopper
from torch.nn import functional

import sylvite.torch as st

E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2
ACTIVATIONS = {
    None: lambda x: x,
    "relu": functional.relu,
    "gelu": functional.gelu,
    "gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
    "silu": functional.silu,
}


def check(got, wanted, tolerance=2**-7):
    torch.testing.assert_close(got.double(), wanted, rtol=tolerance, atol=tolerance / 8)


def spread(scales, rows, columns):
    """One scale for each element."""
    for dim, size in enumerate((rows, columns)):
        if scales.size(dim) not in (1, size):
            scales = scales.repeat_interleave(128, dim).narrow(dim, 0, size)
    return scales.double()


@pytest.mark.parametrize(
    ("of_a", "of_b"),
    [
        ((33, 17), (17, 5)),
        ((17,), (17,)),
        ((17,), (3, 17, 5)),
        ((2, 3, 17), (17,)),
        ((2, 3, 4, 17), (17, 5)),
        ((2, 1, 4, 17), (3, 17, 5)),
        ((2, 1, 3, 4, 17), (2, 1, 17, 5)),
        ((0, 17), (17, 5)),
        ((2, 4, 0), (0, 5)),
    ],
)
def test_matmul_and_its_gradients(whole, of_a, of_b):
    inputs = [whole(*of_a).requires_grad_(), whole(*of_b).requires_grad_()]
    exact = [x.detach().double().requires_grad_() for x in inputs]
    got, wanted = st.matmul(*inputs), torch.matmul(*exact)
    check(got, wanted, 0)
    gradient = whole(*got.shape)
    gradients = torch.autograd.grad(got, inputs, gradient), torch.autograd.grad(wanted, exact, gradient.double())
    for pair in zip(*gradients, strict=True):
        check(*pair)


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("leading", [(), (3, 5)])
def test_linear_and_its_gradients(whole, activation, leading):
    shapes = (*leading, 24), (9, 24), (9,), (*leading, 9)
    inputs = [whole(*shape, dtype=torch.float16).requires_grad_() for shape in shapes]
    x, weight, bias, residual = exact = [x.detach().double().requires_grad_() for x in inputs]
    got = st.linear(*inputs[:3], activation, inputs[3])
    wanted = ACTIVATIONS[activation](x @ weight.T + bias) + residual
    check(got, wanted)
    for pair in zip(torch.autograd.grad(got.sum(), inputs), torch.autograd.grad(wanted.sum(), exact), strict=True):
        check(*pair, 2**-4)


@pytest.mark.parametrize("activation", ["silu", "gelu"])
def test_gated_linear(whole, activation):
    x, weight = whole(2, 7, 40), whole(18, 40)
    gate, up = (x.double() @ weight.double().T).chunk(2, -1)
    check(st.gated_linear(x, weight, activation), ACTIVATIONS[activation](gate) * up)


@pytest.mark.parametrize("of_weight", [(1, 1), (256, 1), (256, 2), (2, 2)])
def test_gated_linear_in_fp8(whole, of_weight):
    x, weight = whole(7, 200, dtype=E4M3), whole(256, 200, dtype=E4M3)
    scale_x, scale_weight = (whole(*shape, dtype=torch.float32).exp2() for shape in ((7, 1), of_weight))
    gate, up = (x.double() * scale_x @ (weight.double() * spread(scale_weight, 256, 200)).T).chunk(2, -1)
    check(st.gated_linear(x, weight, scale_x=scale_x, scale_weight=scale_weight), functional.silu(gate) * up)


@pytest.mark.parametrize(("dtype", "largest", "precision"), [(E4M3, 448, 2**-4), (E5M2, 57344, 2**-3)])
@pytest.mark.parametrize(("columns", "of_weight"), [(200, None), (200, (1, 1)), (256, (4, 2))])
def test_gated_linear_quantize(whole, dtype, largest, precision, columns, of_weight):
    operands = E4M3 if of_weight else torch.bfloat16
    x, weight, given = whole(2, 7, 208, dtype=operands), whole(2 * columns, 208, dtype=operands), {}
    exact_x, exact_weight = x.double().flatten(0, 1), weight.double()
    if of_weight:
        scale_x, scale_weight = (whole(*shape, dtype=torch.float32).exp2() for shape in ((14, 2), of_weight))
        exact_x *= spread(scale_x, 14, 208)
        exact_weight *= spread(scale_weight, 2 * columns, 208)
        given = {"scale_x": scale_x, "scale_weight": scale_weight}
    gate, up = (exact_x @ exact_weight.T).chunk(2, -1)
    exact = functional.silu(gate) * up

    values, scales = st.gated_linear_quantize(x, weight, "silu", dtype, **given)
    assert (values.shape, values.dtype, scales.stride()) == ((2, 7, columns), dtype, (1, 14))
    check(scales, torch.stack([block.abs().amax(1) for block in exact.split(128, 1)], 1) / largest, 1e-5)
    wanted = exact / spread(scales, 14, columns)
    torch.testing.assert_close(values.double().flatten(0, 1), wanted, rtol=precision, atol=2**-9)


def test_one_row_of_block_scales_is_refused_for_two_halves(whole):
    x, weight = whole(7, 200, dtype=E4M3), whole(256, 200, dtype=E4M3)
    with pytest.raises(ValueError, match="scale_"):
        st.gated_linear(x, weight, scale_weight=whole(1, 2, dtype=torch.float32))


def test_any_view_is_right(whole):
    base, weight = whole(4, 6, 8, 10), whole(7, 8)
    for x in (base[..., 1:9], base[:, :3, ::2, 2:], base.transpose(2, 3), base[:1, ..., :8].expand(5, -1, -1, -1)):
        exact = x.double()
        check(st.matmul(x, weight.T), exact @ weight.double().T, 0)
        check(st.linear(x, weight), exact @ weight.double().T, 0)
        check(st.rms_norm(x, None, 1.0), functional.rms_norm(exact, (8,), None, 1.0))
        check(st.sum(x, dtype=torch.float32), exact.sum(), 0)
        for dim in range(4):
            check(st.softmax(x, dim), exact.softmax(dim))
            check(st.sum(x, dim), exact.sum(dim), 0)


def test_ordinary_views_are_not_copied(whole):
    x, weight = whole(4, 6, 48)[..., 16:32], whole(16, 32).T
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        st.linear(x, weight), st.matmul(x.transpose(0, 1), weight.T), st.softmax(x, 1), st.quantize(x, "row")
    names = {event.name for event in profile.events()}
    assert "sylvite_kernels::linear" in names
    assert "aten::copy_" not in names


@pytest.mark.parametrize("order", list(itertools.permutations(range(4)))[1::4])
def test_a_permuted_tensor_is_reduced_where_it_lies(whole, order):
    x = whole(3, 4, 5, 6).permute(order)
    for dim, keepdim in itertools.product(range(4), (False, True)):
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], record_shapes=True) as profile:
            totals = st.sum(x, dim, keepdim)
        assert all(event.input_shapes[0] != [*x.shape] for event in profile.events() if event.name == "aten::copy_")
        assert totals.is_contiguous()
        check(totals, x.double().sum(dim, keepdim), 0)


@pytest.mark.parametrize(
    ("of_a", "of_b"),
    [((1, 1), (1, 1)), ((130, 1), (1, 150)), ((130, 3), (3, 2)), ((130, 3), (3, 150)), ((2, 3), (3, 150))],
)
def test_scaled_mm(whole, of_a, of_b):
    a, b, bias = whole(130, 300, dtype=E4M3), whole(150, 300, dtype=E5M2).T, whole(1, 150)
    scale_a, scale_b = (whole(*shape, dtype=torch.float32).exp2() for shape in (of_a, of_b))
    wanted = (a.double() * spread(scale_a, 130, 300)) @ (b.double() * spread(scale_b, 300, 150)) + bias.double()
    check(st.scaled_mm(a, b, scale_a, scale_b, bias, out_dtype=torch.float32), wanted, 0)


def test_the_result_scale_counts_only_for_fp8(device):
    ones, one = torch.ones(16, 16, device=device).to(E4M3), torch.ones((), device=device)
    out = st.scaled_mm(ones, ones.T, one, one, scale_result=one / 2)
    assert out.dtype == E4M3 and out.float().eq(8).all()
    assert st.scaled_mm(ones, ones.T, one, one, scale_result=one / 2, out_dtype=torch.bfloat16).eq(16).all()


@needs_hopper
def test_scaled_mm_takes_whatever_pytorchs_own_takes():
    torch.manual_seed(0)
    m, n, k = 256, 384, 512

    def whole(*shape):
        return torch.randint(-2, 3, shape, device="cuda").float()

    # Powers of two keep every sum exact, so the sides can differ only in their last rounding.
    scales = [
        (scale_a.exp2(), scale_b.exp2())
        for scale_a, scale_b in [
            (whole(), whole()),
            (whole(1), whole(1, 1)),
            (whole(m, 1), whole(1, n)),
            (whole(4, m).T, whole(4, n)),
            (whole(4, m).T, whole(3, 4).T),
            (whole(2, 4), whole(4, n)),
        ]
    ]
    formats = [(E4M3, E4M3), (E4M3, E5M2), (E5M2, E4M3)]
    biases = [None, torch.bfloat16, torch.float16, torch.float32]
    outputs = [None, torch.bfloat16, torch.float16, torch.float32, E4M3]
    taken = 0
    for pair, (of_a, of_b), bias, out, is_fast in itertools.product(scales, formats, biases, outputs, [False, True]):
        a, b = (whole(m, k) / 4).to(of_a), (whole(n, k) / 4).to(of_b).T
        arguments = a, b, *pair, bias and whole(n).to(bias), None, out, is_fast
        try:
            wanted = torch._scaled_mm(*arguments)
        except (RuntimeError, ValueError):
            continue
        got = st.scaled_mm(*arguments)
        assert got.dtype == wanted.dtype
        check(got, wanted.double(), 2**-3 if got.itemsize == 1 else 2**-7)
        taken += 1
    assert taken > 100


@needs_hopper
@pytest.mark.parametrize(
    "granularities", [("tensor", "tensor"), ("row", "row"), ("1x128", "1x128"), ("1x128", "128x128")]
)
def test_quantize_feeds_pytorchs_own_scaled_mm(granularities):
    (a, scale_a), (b, scale_b) = (st.quantize(torch.randn(256, 512, device="cuda"), by) for by in granularities)
    arguments = a, b.T, scale_a, scale_b.T, None, None, torch.bfloat16
    torch.testing.assert_close(st.scaled_mm(*arguments), torch._scaled_mm(*arguments), rtol=2**-6, atol=0.05)


@pytest.mark.parametrize("dim", [None, 0, -1])
@pytest.mark.parametrize("keepdim", [False, True])
def test_reductions(whole, dim, keepdim):
    x = whole(5, 3, 21) * whole(5, 3, 21) - 1
    exact, dims = x.double(), (0, 1, 2) if dim is None else dim
    check(st.sum(x, dim, keepdim), exact.sum(dims, keepdim))
    check(st.mean(x, dim, keepdim), exact.mean(dims, keepdim))
    check(st.max(x, dim, keepdim), exact.amax(dims, keepdim), 0)
    check(st.min(x.to(E4M3), dim, keepdim), exact.amin(dims, keepdim), 0)
    check(st.amax(x, dim, keepdim), exact.abs().amax(dims, keepdim), 0)


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
@pytest.mark.parametrize("dim", range(3))
def test_dimensions_may_lie_in_any_order(whole, order, dim):
    x = whole(5, 40, 21).permute(order)
    check(st.sum(x, dim), x.double().sum(dim))
    check(st.min(x, dim), x.double().amin(dim), 0)
    check(st.log_softmax(x, dim), x.double().log_softmax(dim))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
def test_rows(whole, device, dtype):
    x, weight, bias = whole(3, 4, 77, dtype=dtype), whole(77, dtype=dtype), whole(77, dtype=dtype)
    exact, targets = x.double(), torch.randint(0, 5, (3, 4), device=device)
    check(st.log_softmax(x, 1), exact.log_softmax(1))
    check(st.rms_norm(x, weight, 0.5), functional.rms_norm(exact, (77,), weight.double(), 0.5))
    check(st.layer_norm(x, weight, bias, 0.5), functional.layer_norm(exact, (77,), weight.double(), bias.double(), 0.5))
    check(
        st.cross_entropy(x, targets, 2), functional.cross_entropy(exact.mT, targets, ignore_index=2, reduction="none")
    )


@pytest.mark.parametrize(
    ("granularity", "shape"), [("tensor", (1, 1)), ("row", (140, 1)), ("1x128", (140, 3)), ("128x128", (2, 3))]
)
def test_quantize(whole, granularity, shape):
    x, weight = whole(2, 70, 300) * 0.3, whole(300)
    normalised = functional.rms_norm(x.double(), (300,), weight.double(), 0.5)
    for (values, scales), wanted in (
        (st.quantize(x, granularity), x.double()),
        (st.rms_norm_quantize(x, weight, 0.5, granularity), normalised),
    ):
        assert (values.dtype, scales.shape, values.float().max()) == (E4M3, shape, 448)
        widened = (values.double().view(140, 300) * spread(scales, 140, 300)).view(x.shape)
        check(widened, wanted, 0.07)
        check(st.dequantize(values, scales, torch.float32), widened, 1e-6)


def test_batch_invariance(device):
    x, weight = (torch.randn(rows, 2048, device=device).bfloat16() for rows in (257, 64))
    with st.batch_invariant():
        rows = [st.rms_norm(st.linear(x[:m], weight))[0] for m in (1, 17, 257)]
    assert all(torch.equal(row, rows[0]) for row in rows)
