"""Odd but valid arguments give what PyTorch's own functions give in float64, and the rest a clear error."""

import itertools

import numpy
import pytest
import torch
from test_integration import Recorder
from test_results import check
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional
from torch.testing._internal.two_tensor import TwoTensor

import sylvite.torch as st

E4M3 = torch.float8_e4m3fn
REDUCTIONS = {
    st.sum: torch.sum,
    st.mean: torch.mean,
    st.max: torch.amax,
    st.min: torch.amin,
    st.amax: lambda x, *rest: x.abs().amax(*rest),
}


def copies(call):
    with torch.autograd.profiler.profile() as profile:
        call()
    return [event.name for event in profile.function_events].count("aten::copy_")


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_every_set_of_dimensions(whole, reduction):
    base = whole(3, 4, 5, 6) * whole(3, 4, 5, 6) - 1
    views = base, base.permute(2, 0, 3, 1), base[:, ::2, 1:, :5], base[:, :1].expand(3, 7, 5, 6), base[:1, :, :1]
    every_set = [dims for count in range(5) for dims in itertools.combinations(range(4), count)]
    for x, dims, keepdim in itertools.product(views, every_set, [False, True]):
        check(reduction(x, dims, keepdim, dtype=torch.float32), REDUCTIONS[reduction](x.double(), dims, keepdim), 1e-5)


@pytest.mark.parametrize(
    "dim", [[2, 0], (-1, 0), (1,), range(2), torch.Size([1, 2]), numpy.int64(1), (numpy.int32(0), 2), torch.tensor(-1)]
)
def test_ways_to_write_dimensions(whole, dim):
    x = whole(3, 4, 5)
    plain = tuple(dim) if isinstance(dim, range) else dim
    check(st.sum(x, dim, numpy.True_), x.double().sum(plain, True), 0)
    check(st.sum(x.to(E4M3), dim), x.double().sum(plain), 0)


def test_several_dimensions_round_once(device):
    x = torch.zeros(2, 3, 257, dtype=torch.float16, device=device)
    x[0], x[1], x[0, :, 0] = 1024, -1024, 1025  # The sum of a row overflows FP16, and that of a column does not.
    assert st.sum(x, (0, 2)).tolist() == [1, 1, 1]
    x = torch.ones(3, 2, 257, dtype=torch.bfloat16, device=device)  # 257 would round to 256, and 771 rounds to 772.
    assert st.sum(x, (0, 2)).tolist() == [772, 772]


def test_several_dimensions_are_not_copied(whole):
    images = whole(3, 4, 5, 6)
    for x in (images, images.contiguous(memory_format=torch.channels_last), images.mT):
        for dims in ((2, 3), (0, 1), (0, 2, 3), (1, 2, 3)):
            assert copies(lambda: st.mean(x, dims)) == 0  # noqa: B023
    weight = whole(5, 6)
    assert copies(lambda: st.layer_norm(images[:, :1], weight, weight)) == 0
    assert copies(lambda: st.layer_norm(images.mT, normalized_shape=(6, 5))) == 1


@pytest.mark.parametrize("dim", [0, -1])
def test_no_dimensions(device, dim):
    x = torch.tensor(-3.0, device=device)
    check(st.softmax(x, dim), x.double().softmax(dim))
    check(st.log_softmax(x, dim), x.double().log_softmax(dim))
    for (ours, theirs), dims, keepdim in itertools.product(REDUCTIONS.items(), [dim, (dim,), ()], [False, True]):
        check(ours(x, dims, keepdim), theirs(x.double(), dims, keepdim), 0)
    for granularity in ("tensor", "row", "1x128", "128x128"):
        check(st.dequantize(*st.quantize(x, granularity), torch.float32), x.double(), 1e-6)


@pytest.mark.parametrize("rank", [1, 2, 3, 4])
def test_norms_over_several_dimensions(whole, rank):
    for x in (whole(2, 3, 4, 5), whole(5, 4, 3, 2).permute(3, 2, 1, 0)):
        shape, exact = x.shape[-rank:], x.double()
        weight, bias = whole(*shape), whole(*shape[::-1]).permute(*reversed(range(rank)))
        gain, shift = weight.double(), bias.double()
        check(st.rms_norm(x, weight, 0.5), functional.rms_norm(exact, shape, gain, 0.5))
        check(st.rms_norm(x, None, 0.5, normalized_shape=shape), functional.rms_norm(exact, shape, None, 0.5))
        check(st.layer_norm(x, None, bias), functional.layer_norm(exact, shape, None, shift))
        check(
            st.layer_norm(x, weight, bias, normalized_shape=list(shape)),
            functional.layer_norm(exact, shape, gain, shift),
        )
        for given, keywords in ((weight, {}), (None, {"normalized_shape": shape})):
            values, scales = st.rms_norm_quantize(x, given, 0.5, "row", **keywords)
            wanted = functional.rms_norm(exact, shape, None if given is None else gain, 0.5)
            check(st.dequantize(values, scales, torch.float32), wanted, 0.07)


def test_ways_to_write_a_norms_numbers(whole):
    x = whole(3, 8, dtype=torch.float32) / 4096
    check(st.rms_norm(x, None, None), functional.rms_norm(x.double(), (8,), None, 2**-23))
    check(st.rms_norm(x, None, numpy.float32(2**-20)), functional.rms_norm(x.double(), (8,), None, 2**-20))
    check(st.layer_norm(x, normalized_shape=numpy.int64(8)), functional.layer_norm(x.double(), (8,)))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int16, torch.int32])
def test_narrow_targets(whole, device, dtype):
    logits, targets = whole(4, 200), torch.tensor([0, 156, 3, 7], device=device).to(dtype)
    for ignored in (-100, numpy.int64(3)):  # 156 is -100 in a byte.
        if dtype != torch.int8 or ignored == -100:
            wanted = functional.cross_entropy(logits.double(), targets.long(), ignore_index=ignored, reduction="none")
            check(st.cross_entropy(logits, targets, ignored), wanted)


@pytest.mark.parametrize("of_bias", [(), (1,), (1, 1), (1, 5)])
@pytest.mark.parametrize("of_weight", [(5, 8), (8,)])
def test_linear_broadcasts_as_pytorchs_does(whole, of_weight, of_bias):
    x, weight, bias = whole(3, 8), whole(*of_weight), whole(*of_bias)
    if len(of_weight) == 2:
        check(st.linear(x, weight, bias), functional.linear(x.double(), weight.double(), bias.double()), 0)
    else:
        bias, residual = bias.flatten()[0], whole(3)
        check(st.linear(x, weight, bias, None, residual), x.double() @ weight.double() + bias + residual, 0)


def check_everything(x, whole):
    """Every operator that takes a tensor of any rank, against float64."""
    exact, columns = x.double(), x.shape[-1]
    weight, gain, residual = whole(6, columns), whole(columns), whole(*x.shape[:-1], 6)
    sums = exact @ weight.double().T
    check(st.matmul(x, weight.T), sums, 0)
    check(st.matmul(x, x.mT), exact @ exact.mT, 0)
    check(st.linear(x, weight, residual=residual), sums + residual, 0)
    check(st.linear(x, weight[:0]), sums[..., :0], 0)
    check(st.gated_linear(x, weight), functional.silu(sums[..., :3]) * sums[..., 3:])
    check(st.rms_norm(x, gain, 0.5), exact * (exact.square().mean(-1, True) + 0.5).rsqrt() * gain)
    check(st.layer_norm(x, normalized_shape=x.shape[-2:]), functional.layer_norm(exact, x.shape[-2:]))
    for dim in (0, 1, -2, -1):
        check(st.softmax(x, dim), exact.softmax(dim))
    for dims, keepdim in itertools.product([None, 0, 1, -1, (0, -1), (0, 1)], [False, True]):
        check(st.sum(x, dims, keepdim, dtype=torch.float32), exact.sum(dims, keepdim), 0)
    for granularity in ("tensor", "row", "1x128", "128x128"):
        check(st.dequantize(*st.quantize(x, granularity)), exact, 0.07)
        normalised = st.dequantize(*st.rms_norm_quantize(x, None, 0.5, granularity))
        check(normalised, exact * (exact.square().mean(-1, True) + 0.5).rsqrt(), 0.07)
    if columns > 0:
        targets = whole(*x.shape[:-1], dtype=torch.int64).abs()
        check(st.cross_entropy(x, targets), -exact.log_softmax(-1).gather(-1, targets[..., None]).squeeze(-1))


@pytest.mark.parametrize("shape", [(0, 5), (3, 0), (0, 3, 5), (2, 0, 5), (2, 3, 0), (2, 0, 1, 3, 1, 1, 1, 1, 2, 5)])
def test_empty_tensors(whole, shape):
    check_everything(whole(*shape), whole)


ODD_TENSORS = {
    "rank 10": lambda whole: whole(2, 3, 1, 2, 1, 1, 2, 1, 3, 5),
    "rank 10, permuted": lambda whole: whole(2, 3, 5, 2, 2, 2, 2, 2, 3, 2).transpose(2, 9),
    "expanded": lambda whole: whole(3, 1, 1).expand(3, 4, 5),
    "overlapping": lambda whole: whole(3, 8).unfold(1, 5, 1),
    "negated": lambda whole: whole(3, 4, 5)._neg_view(),
    "lazy zeros": lambda whole: torch._efficientzerotensor((3, 4, 5), dtype=torch.bfloat16, device=whole(1).device),
    "parameter": lambda whole: torch.nn.Parameter(whole(3, 4, 5)),
    "inference": lambda whole: torch.inference_mode()(whole)(3, 4, 5),
}


@pytest.mark.parametrize("kind", ODD_TENSORS)
def test_odd_tensors(whole, kind):
    check_everything(ODD_TENSORS[kind](whole), whole)


def test_the_imaginary_part_of_a_conjugate(whole):
    x = torch.complex(whole(3, 8, dtype=torch.float32), whole(3, 8, dtype=torch.float32)).conj().imag
    check(st.softmax(x), x.double().softmax(-1))


def test_subclasses_see_the_call(whole):
    class Tagged(torch.Tensor):
        pass

    x, other, weight = whole(3, 8), whole(3, 8), whole(5, 8)
    tagged, pair = st.linear(x.as_subclass(Tagged), weight), st.linear(TwoTensor(x, other), weight)
    assert type(tagged) is Tagged
    for got, given in ((tagged.as_subclass(torch.Tensor), x), (pair.a, x), (pair.b, other)):
        check(got, given.double() @ weight.double().T, 0)


@pytest.mark.parametrize("pre_dispatch", [False, True])
def test_a_trace_holds_the_call(whole, pre_dispatch):
    graph, x = make_fx(lambda x: st.sum(x, (0, 2)), pre_dispatch=pre_dispatch)(whole(3, 4, 5)), whole(3, 4, 5)
    with Recorder() as recorder:
        check(graph(x), x.double().sum((0, 2)), 0)
    assert len(recorder.calls) == 1


def test_the_new_forms_compile_with_any_sizes(whole):
    def function(x, weight, targets):
        y = st.layer_norm(st.rms_norm(x, weight, None), normalized_shape=x.shape[1:])
        return st.softmax(st.mean(y)), st.sum(y, (-1, 0)), st.cross_entropy(y, targets)

    torch._dynamo.reset()
    compiled = torch.compile(function, fullgraph=True, dynamic=True, backend="aot_eager")
    for stance, (a, b, c) in (("default", (3, 4, 5)), ("fail_on_recompile", (6, 7, 8))):
        inputs = whole(a, b, c), whole(b, c), whole(a, b, dtype=torch.int32).abs()
        with torch.compiler.set_stance(stance):
            torch.testing.assert_close(compiled(*inputs), function(*inputs), rtol=0, atol=0)


CALLS = {
    "a": lambda odd, x: st.matmul(odd, x),
    "b": lambda odd, x: st.matmul(x, odd),
    "weight": lambda odd, x: st.gated_linear(x, odd),
    "residual": lambda odd, x: st.linear(x, x, residual=odd),
    "bias": lambda odd, x: st.layer_norm(x, None, odd),
    "x": lambda odd, x: st.sum(odd, 0),
    "logits": lambda odd, x: st.cross_entropy(odd, x[0].long()),
    "scales": lambda odd, x: st.dequantize(x.to(E4M3), odd),
}
NOT_DENSE = {
    "coo": (lambda x: x.to_sparse(), ".layout is torch.sparse_coo"),
    "csr": (lambda x: x.to_sparse_csr(), ".layout is torch.sparse_csr"),
    "nested": (lambda x: torch.nested.as_nested_tensor([x[0], x[1, :2]]), " is a nested tensor"),
    "jagged": (lambda x: torch.nested.as_nested_tensor([x[0], x[1, :2]], layout=torch.jagged), " is a nested tensor"),
}


@pytest.mark.filterwarnings("ignore:.*(in beta state|in prototype stage)")
@pytest.mark.parametrize("needs_gradient", [False, True])
@pytest.mark.parametrize("kind", NOT_DENSE)
def test_tensors_that_are_not_dense_are_refused(whole, kind, needs_gradient):
    (make, text), x = NOT_DENSE[kind], whole(4, 4).requires_grad_(needs_gradient)
    for name, call in CALLS.items():
        with pytest.raises(ValueError, match=f"^{name}{text}"):
            call(make(x), x)


@pytest.mark.parametrize("name", ["a", "b", "weight", "residual", "bias", "logits", "scales"])
def test_one_meta_tensor_among_real_ones_is_refused(whole, name):
    x = whole(4, 4)
    with pytest.raises(ValueError, match=r"is on .*, but must be on .*, as \w+ is"):
        CALLS[name](x.to("meta"), x)


@pytest.mark.parametrize(
    ("rows", "columns", "of_scales"),
    [(256, 16, (2,)), (512, 16, (4,)), (512, 300, (2,)), (384, 16, (3, 1)), (200, 16, (2, 1)), (256, 300, (1, 3))],
)
def test_doubtful_scales_of_a_gated_weight_are_refused(whole, rows, columns, of_scales):
    x, weight = whole(3, columns, dtype=E4M3), whole(rows, columns, dtype=E4M3)
    with pytest.raises(
        ValueError, match=rf"scale_weight.shape is \[{of_scales[0]}.* \[{rows}\] or \[{rows}, 1\] by row"
    ):
        st.gated_linear(x, weight, scale_weight=whole(*of_scales, dtype=torch.float32))


@pytest.mark.parametrize(("rows", "of_scales"), [(6, ()), (6, (1,)), (6, (6,)), (2, (2,)), (512, (2, 1))])
def test_plain_scales_of_a_gated_weight(whole, rows, of_scales):
    x, weight = whole(3, 200, dtype=E4M3), whole(rows, 200, dtype=E4M3)
    scales = whole(*of_scales, dtype=torch.float32).exp2()
    by_row = scales.double().flatten().repeat_interleave(rows // scales.numel())
    gate, up = (x.double() @ weight.double().T * by_row).chunk(2, -1)
    check(st.gated_linear(x, weight, scale_weight=scales), functional.silu(gate) * up)


HIGH = (1,) * 7


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda x: st.sum(x, (1, -1)), ValueError, r"dim is \(1, -1\), but must not name a dimension twice"),
        (lambda x: st.sum(x, (0, 2)), IndexError, "dim is 2, but must be from -2 to 1"),
        (lambda x: st.sum(x, 1.0), TypeError, "dim is 1.0, but must be an integer"),
        (lambda x: st.sum(x, dtype="float32"), TypeError, "dtype is 'float32', but must be a torch.dtype"),
        (lambda x: st.max(x[:0, None], (0, 2)), ValueError, "needs at least one element"),
        (lambda x: st.softmax(x, (0, 1)), TypeError, r"dim is \(0, 1\), but must be an integer"),
        (lambda x: st.softmax(x[0, 0], 1), IndexError, "dim is 1, but must be from -1 to 0"),
        (lambda x: st.softmax(x.to(torch.complex64).conj()), ValueError, "x.dtype is torch.complex64"),
        (lambda x: st.rms_norm(x, x.T), ValueError, r"weight.shape is \[8, 3\], but must be the last one or more"),
        (lambda x: st.rms_norm(x, x[:1]), ValueError, r"weight.shape is \[1, 8\], but must be the last one or more"),
        (lambda x: st.rms_norm(x, normalized_shape=()), ValueError, r"normalized_shape is \[\]"),
        (lambda x: st.rms_norm(x, normalized_shape=(1, 3, 8)), ValueError, r"normalized_shape is \[1, 3, 8\]"),
        (lambda x: st.rms_norm(x, x[0], normalized_shape=(3, 8)), ValueError, r"weight.shape is \[8\], but must be"),
        (lambda x: st.rms_norm(x, (8,)), TypeError, "weight is a tuple, but must be a tensor"),
        (lambda x: st.rms_norm(x, None, x[0, 0]), TypeError, "eps is tensor"),
        (lambda x: st.layer_norm(x, x, x.T), ValueError, r"bias.shape is \[8, 3\], but must be \[3, 8\]"),
        (lambda x: st.layer_norm(x, x[0], x), ValueError, r"bias.shape is \[3, 8\]"),
        (lambda x: st.linear(x, x, x[:, :1]), ValueError, r"bias.shape is \[3, 1\]"),
        (lambda x: st.linear(x.requires_grad_(), x, 1.0), TypeError, "bias is a float"),
        (
            lambda x: st.linear(x.view(3, *HIGH, 8), x, None, None, x[:, :3].view(*HIGH, 3, 3)),
            ValueError,
            "residual.shape",
        ),
        (lambda x: st.cross_entropy(x.view(3, *HIGH, 8), x[:, 0].long().view(*HIGH, 3)), ValueError, "targets.shape"),
        (lambda x: st.cross_entropy(x, x[:, 0]), ValueError, "targets.type is bf16"),
        (lambda x: st.cross_entropy(x, x[:, 0].long(), 2**64), ValueError, "ignore_index is 18446744073709551616"),
    ],
)
def test_errors(whole, call, error, text):
    with pytest.raises(error, match=text):
        call(whole(3, 8))
