"""Results written where the caller says, and the second results: a norm's sum, and a product's amax."""

import inspect

import pytest
import torch
from test_integration import assert_same, backend_for
from test_results import check
from torch.nn import functional

import sylvite.torch as st

E4M3, FP32 = torch.float8_e4m3fn, torch.float32


def calls(whole):
    x, weight, stack, heads = whole(2, 3, 64), whole(64, 64), whole(2, 64, 64), whole(2, 3, 4, 8)
    rows, targets, ends = x.flatten(0, 1), whole(2, 3, dtype=torch.int64).abs(), whole(2).new_tensor([2, 6]).int()
    codes, pages, narrow = weight.to(E4M3), torch.zeros_like(ends), st.quantize_4bit(weight)
    return [
        *((function, (x, 1), {}) for function in (st.sum, st.mean, st.max, st.min, st.amax, st.softmax)),
        (st.sum, (x,), {"keepdim": True}),
        (st.sum, (x, (0, 2)), {}),
        (st.sum, (heads, 2, True), {}),
        (st.log_softmax, (heads.mT, 1), {}),
        (st.matmul, (x, weight), {}),
        (st.matmul, (x, weight[0]), {}),
        (st.matmul, (weight[0], stack), {}),
        (st.matmul, (x[:, None, None], stack), {}),
        (st.linear, (x, weight, weight[0], "relu", x), {}),
        (st.linear, (x, weight[0]), {}),
        (st.gated_linear, (x, weight), {"bias": weight[0]}),
        (st.gated_linear_quantize, (x, weight), {}),
        (st.linear_4bit, (x, *narrow), {}),
        (st.gated_linear_4bit, (x, *narrow), {}),
        (st.quantize_4bit, (weight,), {}),
        (st.quantize_4bit, (weight,), {"zero_points": True}),
        (st.scaled_mm, (rows, codes.T, None, None), {}),
        (st.scaled_mm, (rows, codes.T, None, None), {"return_amax": True}),
        (st.grouped_mm, (rows, stack, ends), {}),
        (st.scaled_grouped_mm, (rows.to(E4M3), stack.to(E4M3), None, None, ends), {}),
        (st.attention, (heads, heads, heads), {"return_lse": True}),
        (st.paged_attention, (heads[:, 0], heads, heads, pages[:, None], pages + 2), {}),
        (st.experts, (rows, stack, stack[..., :32], *st.route(rows[:, :2], 1)), {}),
        (st.route, (rows, 2), {}),
        (st.cross_entropy, (x, targets), {}),
        (st.linear_cross_entropy, (x, weight, targets), {}),
        (st.rms_norm, (x,), {}),
        (st.rms_norm, (x,), {"residual": x}),
        (st.layer_norm, (x, x[0]), {"residual": x}),
        (st.quantize, (x, "1x128"), {}),
        (st.rms_norm_quantize, (x, None, 0.5, "tensor"), {}),
        (st.rms_norm_quantize, (x, None, 0.5, "row"), {"residual": x}),
        (st.dequantize, st.quantize(x, "row"), {}),
    ]


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def guarded(like, layout):
    """A place for a result, and the array that holds it, which is all 7."""
    margin = layout != "packed"
    shape = like.shape[::-1] if layout == "transposed" else like.shape
    array = torch.full([size + margin for size in shape], 7, device=like.device).to(like.dtype)
    window = array[(slice(int(margin), None),) * like.dim()]
    return window.permute(*reversed(range(like.dim()))) if layout == "transposed" and like.dim() else window, array


def test_every_operation_is_tried(whole):
    takes_out = {name for name in st.__all__ if "out" in inspect.signature(getattr(st, name)).parameters}
    assert takes_out == {function.__name__ for function, _, _ in calls(whole)}
    assert set(st.__all__) - takes_out == {
        "batch_invariant",
        "convert",
        "explain",
        "load_kernel",
        "load_tuning",
        "set_tuning",
    }


@pytest.mark.parametrize("layout", ["packed", "window", "transposed"])
def test_out_gets_the_result_and_nothing_else_is_written(whole, layout):
    for function, arguments, keywords in calls(whole):
        wanted = as_tuple(function(*arguments, **keywords))
        places = [(None, None) if each is None else guarded(each, layout) for each in wanted]
        outs = tuple(window for window, _ in places)
        got = function(*arguments, **keywords, out=outs if len(outs) > 1 else outs[0])
        assert all(a is b for a, b in zip(as_tuple(got), outs, strict=True))
        for (window, array), each in zip(places, wanted, strict=True):
            if each is not None:
                check(window, each.double())
                window.copy_(torch.tensor(7))
                assert (array.double() == 7).all(), function


def test_a_wrong_out_is_refused_and_left_as_it_was(whole):
    for function, arguments, keywords in calls(whole):
        first, *others = as_tuple(function(*arguments, **keywords))
        for wrong in (first.new_zeros(2, *first.shape), torch.zeros_like(first, dtype=torch.int16)):
            with pytest.raises(ValueError, match="out|values"):
                function(*arguments, **keywords, out=(wrong, *others) if others else wrong)
            assert not wrong.float().any()
        with pytest.raises(TypeError, match="out is a float"):
            function(*arguments, **keywords, out=1.0)


def test_out_may_be_wider_and_may_be_an_input(whole):
    x, weight, stream = whole(3, 700) + 2, whole(8, 700) + 2, whole(3, 8, dtype=FP32)
    wanted = x.double() @ weight.double().T + stream
    check(st.linear(x, weight, residual=stream, out=stream), wanted, 0)
    check(st.matmul(x, weight.T, out=stream), x.double() @ weight.double().T, 0)
    check(st.sum(x, 1, out=stream[:, 0]), x.double().sum(1), 0)
    wanted = x.double().softmax(-1)
    check(st.softmax(x, out=x), wanted)
    with pytest.raises(ValueError, match="overlaps"):
        st.matmul(weight[:, :8], weight[:, 8:16], out=weight[:, :8])
    with pytest.raises(ValueError, match="must be distinct"):
        st.linear(whole(2, 3, 700), weight, out=whole(3, 8).expand(2, 3, 8))


def test_out_and_autograd(whole):
    x, out = whole(3, 8).requires_grad_(), whole(3, 8)
    with pytest.raises(RuntimeError, match="a call with out has no derivatives"):
        st.softmax(x, out=out)
    loss = (x * out).sum()
    with torch.no_grad():
        st.softmax(x, out=out)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_out_compiles(whole, device):
    def function(x, weight, stream):
        st.linear(x, weight, residual=stream, out=stream)
        st.rms_norm(x, residual=stream, out=(x, stream))
        return st.sum(x, 0, out=stream[0])

    inputs = whole(3, 8), whole(8, 8), whole(3, 8)
    copies = [each.clone() for each in inputs]
    torch._dynamo.reset()
    assert_same(torch.compile(function, fullgraph=True, backend=backend_for(device))(*copies), function(*inputs))
    assert_same(copies, inputs)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, FP32])
def test_norms_add_a_residual(whole, dtype):
    x, residual, gain = whole(2, 3, 300, dtype=dtype), whole(3, 2, 300, dtype=dtype).transpose(0, 1), whole(300).float()
    total = x.double() + residual
    wanted = functional.rms_norm(total, (300,), gain.double(), 0.5)
    assert_same(st.rms_norm(x, gain, 0.5, residual=residual)[1].double(), total)
    check(st.rms_norm(x, gain, 0.5, residual=residual)[0], wanted)
    check(st.layer_norm(x, residual=residual)[0], functional.layer_norm(total, (300,)))
    for granularity in ("tensor", "row", "1x128", "128x128"):
        values, scales, got = st.rms_norm_quantize(x, gain, 0.5, granularity, residual=residual)
        check(st.dequantize(values, scales, FP32), wanted, 0.07)
        assert_same(got.double(), total)
    with pytest.raises(ValueError, match=r"residual.shape is \[3, 300\], but must be \[2, 3, 300\]"):
        st.rms_norm(x, residual=residual[0])


def test_gated_layers_take_a_bias(whole):
    x, weight, bias = whole(3, 64), whole(10, 64), whole(10)
    gate, up = (x.double() @ weight.double().T + bias).chunk(2, -1)
    wanted = functional.silu(gate) * up
    check(st.gated_linear(x, weight, bias=bias), wanted)
    check(st.gated_linear(x.to(E4M3), weight.to(E4M3), bias=bias, use_fast_accum=True), wanted)
    check(st.gated_linear_4bit(x, *st.quantize_4bit(weight, "mxfp4"), bias=bias), wanted)
    check(st.dequantize(*st.gated_linear_quantize(x, weight, bias=bias), FP32), wanted, 0.07)
    with pytest.raises(ValueError, match=r"bias.shape is \[5\], but must be \[10\]"):
        st.gated_linear(x, weight, bias=bias[:5])


def test_amax_is_of_the_result_before_its_scale(whole):
    a, b = whole(3, 64, dtype=E4M3), whole(5, 64, dtype=E4M3).T
    _, amax = st.scaled_mm(a, b, None, None, scale_result=whole(1).new_full((), 0.25, dtype=FP32), return_amax=True)
    check(amax, (a.double() @ b.double()).abs().max(), 0)
