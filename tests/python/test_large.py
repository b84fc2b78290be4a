"""Tensors whose strides need more than 32 bits."""

import pytest
import torch
import torch.nn.functional as F
from conftest import needs_gpu

import sylvite.torch as st

FP8 = torch.float8_e4m3fn


def spread(x, dim):
    """The same values, with the two slices along `dim` 2^31 elements apart. Pages between them are never touched."""
    strides = list(x.stride())
    strides[dim] = 2**31 + 2**20
    return x.new_empty_strided(x.shape, strides).copy_(x)


def rms(x):
    return F.rms_norm(x, x.shape[-1:], eps=1e-6)


def halves(product):
    return F.silu(product[..., :1]) * product[..., 1:]


def classes(x):
    return torch.ones(len(x), dtype=torch.int64, device=x.device)


def fp8(x):
    wide = [dim for dim in range(2) if x.stride(dim) > 2**31]
    return spread(x.contiguous().to(FP8), wide[0])


CALLS = {
    "sum": (lambda x: st.sum(x, 0), lambda x: x.sum(0)),
    "sum of all": (st.sum, torch.sum),
    "max": (lambda x: st.max(x, 1), lambda x: x.amax(1)),
    "log_softmax": (st.log_softmax, lambda x: x.log_softmax(-1)),
    "cross_entropy": (
        lambda x: st.cross_entropy(x, classes(x)),
        lambda x: F.cross_entropy(x, classes(x), reduction="none"),
    ),
    "rms_norm": (st.rms_norm, rms),
    "layer_norm": (st.layer_norm, lambda x: F.layer_norm(x, x.shape[-1:])),
    "linear": (lambda x: st.linear(x, x, activation="relu"), lambda x: (x @ x.T).relu()),
    "gated_linear": (lambda x: st.gated_linear(x, x[:2]), lambda x: halves(x @ x[:2].T)),
    "scaled_mm": (lambda x: st.scaled_mm(x, fp8(x).T, None, None), lambda x: x @ x.T),
    "dequantize": (lambda x: st.dequantize(fp8(x), x.new_full((1,), 3, dtype=torch.float32)), lambda x: 3 * x),
    "rms_norm_quantize": (
        lambda x: st.rms_norm_quantize(x, None, 1e-6, "row")[1],
        lambda x: rms(x).abs().amax(1, True) / 448,
    ),
    **{
        f"quantize by {by}": (lambda x, by=by: st.dequantize(*st.quantize(x, by)).round(), lambda x: x)
        for by in ("tensor", "row", "1x128", "128x128")
    },
}


@pytest.mark.parametrize("shape", [(2, 200), (200, 2)])
def test_every_operation_takes_a_wide_stride(whole, shape):
    x = whole(*shape)
    x[x == 0] = 1
    wide = spread(x, shape.index(2))
    for name, (ours, oracle) in CALLS.items():
        torch.testing.assert_close(ours(wide).double(), oracle(x.double()), rtol=2**-7, atol=1e-5, msg=name)


@needs_gpu
def test_softmax_and_sums_of_a_whole_batch_of_logits():
    row = torch.randn(151936 + 2 * 16384, dtype=torch.bfloat16, device="cuda")
    x = row.as_strided((2, 16384, 151936), (16384, 1, 1)).contiguous()
    for ours, oracle in (
        (lambda: st.softmax(x)[:, ::5461], lambda x: x.softmax(-1)),
        (lambda: st.softmax(x, 0)[:, ::5461], lambda x: x.softmax(0)),
        (lambda: st.sum(x, 0)[::5461], lambda x: x.sum(0)),
    ):
        torch.testing.assert_close(ours().double(), oracle(x[:, ::5461].double()), rtol=2**-8, atol=1e-12)


@needs_gpu
def test_the_scores_of_a_whole_batch_of_heads():
    q = torch.randint(-1, 2, (2, 32, 8192, 128), device="cuda").bfloat16()
    scores = st.matmul(q, q.mT)
    assert torch.equal(scores[:, :, ::8191].double(), q[:, :, ::8191].double() @ q.double().mT)
