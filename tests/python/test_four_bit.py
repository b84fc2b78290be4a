"""4-bit weights, against float64 and as checkpoints store them."""

import pytest
import torch
from test_results import ACTIVATIONS, check

import sylvite.torch as st

BF16, F16 = torch.bfloat16, torch.float16
E2M1 = [0, 0.5, 1, 1.5, 2, 3, 4, 6]
FORMATS = [
    (BF16, {"format": "mxfp4", "group_size": 32}),
    (BF16, {"group_size": 128}),
    (BF16, {"group_size": 32, "zero_points": True}),
    (F16, {"group_size": 64, "zero_points": True}),
    (F16, {"group_size": 10**6}),
]


def by_column(by_group, columns, group_size):
    return by_group.double()[:, torch.arange(columns, device=by_group.device) // group_size]


def decoded(codes, scales, zeros, columns, group_size):
    """In float64, before any rounding."""
    nibbles = torch.stack([codes % 16, codes // 16], -1).flatten(1)[:, :columns].long()
    factors = by_column(scales, columns, group_size)
    if scales.dtype == torch.uint8:
        return factors.new_tensor(E2M1 + [-value for value in E2M1])[nibbles] * (factors - 127).exp2()
    return (nibbles - (8 if zeros is None else by_column(zeros, columns, group_size))) * factors


@pytest.mark.parametrize(("dtype", "options"), FORMATS)
@pytest.mark.parametrize(
    ("rows", "columns"), [((1,), 512), ((2, 7), 352), ((130,), 256), ((), 77), ((3,), 0), ((0,), 64)]
)
def test_layers(device, dtype, options, rows, columns):
    x, bias, residual = (torch.randn(shape, device=device).to(dtype) for shape in ((*rows, columns), 144, (*rows, 144)))
    weight, size = (
        st.quantize_4bit(torch.randn(144, columns, device=device).to(dtype) / 16, **options),
        options["group_size"],
    )
    sums = x.double() @ decoded(*weight, columns, size).to(dtype).double().T
    check(st.linear_4bit(x, *weight, group_size=size), sums)
    for name, activate in ACTIVATIONS.items():
        got = st.linear_4bit(x, *weight, group_size=size, bias=bias, activation=name, residual=residual)
        check(got, activate(sums + bias.double()) + residual.double())
        gate, up = sums.chunk(2, -1)
        check(st.gated_linear_4bit(x, *weight, group_size=size, activation=name), activate(gate) * up)


@pytest.mark.parametrize(("dtype", "options"), [*FORMATS, (torch.float32, {"group_size": 64})])
def test_the_quantizer_loses_about_half_a_step(device, dtype, options):
    x = ((torch.randn(301, 40, device=device) + 0.5) * torch.logspace(-2, 2, 40, device=device)).to(dtype).T
    codes, scales, zeros = st.quantize_4bit(x, **options)
    assert (zeros is None) != options.get("zero_points", False)
    step = by_column(scales, 301, options["group_size"])
    # MXFP4's worst is from just under 8 to 6. An int4 scale's own rounding adds up, over 15 steps.
    limit = 2 * (step - 127).exp2() if scales.dtype == torch.uint8 else (0.5 + 15 * 2**-8) * step
    error = (decoded(codes, scales, zeros, 301, options["group_size"]) - x.double()).abs()
    assert (error <= limit).all()
    assert error.norm() < 0.15 * x.double().norm()


@pytest.mark.parametrize("options", [{"group_size": 32}, {"group_size": 32, "zero_points": True}, {"format": "mxfp4"}])
def test_special_values_keep_to_their_rows(device, options):
    weight = torch.zeros(4, 64, device=device, dtype=BF16)
    weight[:3, 40] = torch.tensor([torch.nan, torch.inf, -torch.inf])
    out = st.linear_4bit(torch.ones_like(weight[0]), *st.quantize_4bit(weight, **options))
    assert out[:3].isnan().all()
    assert out[3] == 0


def test_compressed_tensors_layout(whole, device):
    """Words of eight values plus 8. Zero points are packed likewise, but down the rows."""
    values, points = torch.randint(-8, 8, (16, 256), device=device), torch.randint(-8, 8, (16, 2), device=device)
    x, scales = whole(3, 256), 2 ** whole(16, 2)
    shifts = torch.arange(0, 32, 4, device=device)
    weight_packed = ((values.view(16, -1, 8) + 8) << shifts).sum(-1).int()
    weight_zero_point = ((points.view(-1, 8, 2) + 8) << shifts[:, None]).sum(1).int()

    zeros = (weight_zero_point[:, None] >> shifts[:, None] & 15).flatten(0, 1).to(torch.uint8)
    for given, offsets in (None, 0), (zeros, by_column(points, 256, 128)):
        wanted = x.double() @ ((values - offsets) * by_column(scales, 256, 128)).T
        assert torch.equal(st.linear_4bit(x, weight_packed.view(torch.uint8), scales, given), wanted.to(BF16))


def test_gpt_oss_layout(whole, device):
    blocks = torch.randint(0, 256, (2, 24, 90, 16), device=device, dtype=torch.uint8)
    x, scales = whole(5, 2880), torch.randint(125, 129, (2, 24, 90), device=device, dtype=torch.uint8)
    wanted = (x.double() @ decoded(blocks[1].flatten(1), scales[1], None, 2880, 32).T).to(BF16)
    for given in scales[1], scales[1].view(torch.float8_e8m0fnu):
        assert torch.equal(st.linear_4bit(x, blocks[1].flatten(1), given), wanted)


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda x, c, s: st.linear_4bit(x, c, s), ValueError, "no whole groups of a power of two from 32; give"),
        (lambda x, c, s: st.linear_4bit(x, c, s, group_size=96), ValueError, "group_size is 96, but must be a power"),
        (lambda x, c, s: st.linear_4bit(x, c, s, group_size=0), ValueError, "group_size is 0"),
        (lambda x, c, s: st.linear_4bit(x, c, s, group_size=1.5), TypeError, "group_size is 1.5"),
        (lambda x, c, s: st.linear_4bit(x, c.view(torch.int32), s, group_size=128), ValueError, "codes.type is i32"),
        (lambda x, c, s: st.linear_4bit(x.half(), c, s, group_size=128), ValueError, "x.type is f16, but must be bf16"),
        (lambda x, c, s: st.linear_4bit(x, c, None), TypeError, "scales is a NoneType"),
        (lambda x, c, s: st.gated_linear_4bit(x, c[:3], s[:3]), ValueError, "as many up rows"),
        (lambda x, c, s: st.gated_linear_4bit(x, c[:2], s[:3]), ValueError, r"scales.shape is \[3, 2\]"),
        (lambda x, c, s: st.gated_linear_4bit(x, c[:2], s[:2], c[:3, :2]), ValueError, r"zeros.shape is \[3, 2\]"),
        (lambda x, c, s: st.quantize_4bit(x, "nf4"), ValueError, "format is 'nf4', but must be one of"),
        (lambda x, c, s: st.quantize_4bit(x, "mxfp4", zero_points=True), ValueError, "MXFP4 has none"),
        (lambda x, c, s: st.quantize_4bit(x, "mxfp4", group_size=64), ValueError, "must be 32 for MXFP4"),
        (lambda x, c, s: st.quantize_4bit(x[0]), ValueError, "its rank must be 2"),
    ],
)
def test_errors(whole, call, error, text):
    x = whole(4, 192)
    codes, scales, _ = st.quantize_4bit(x)
    with pytest.raises(error, match=text):
        call(x, codes, scales)
