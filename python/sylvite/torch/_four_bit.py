"""Linear layers with 4-bit weights, and the conversion to those. See docs/four_bit.md."""

from struct import Struct

import torch
from torch import Tensor

from sylvite._library import functions, pointers
from sylvite.torch._checks import checked_integer, code_of, require_rank, require_shape
from sylvite.torch._launch import launch
from sylvite.torch._operators import define
from sylvite.torch._products import ACTIVATIONS, describe_epilogue, new_gated_output, new_layer_output
from sylvite.torch._tensors import describe, describe_halves
from sylvite.torch._views import even_rows

_USUAL_GROUP_SIZES = {"int4": 128, "mxfp4": 32}
_LEAST_GROUP_SIZE = 32
_WEIGHT = Struct("N3Pq")  # sylvite_4bit_weight

_Weight = tuple[Tensor, Tensor, Tensor]


def quantize_4bit(
    x: Tensor, format: str = "int4", *, group_size: int | None = None, zero_points: bool = False
) -> tuple[Tensor, Tensor, Tensor | None]:
    """The codes, scales and zeros of a weight, in "int4" or "mxfp4". By default, int4's groups are of 128.

    int4's scales have the type of `x`, or are BF16 if that is FP32. There are zeros only with `zero_points`.
    """
    require_rank("x", x, 2, 2)
    usual = code_of("format", format, _USUAL_GROUP_SIZES)
    size = usual if group_size is None else checked_group_size(group_size)
    codes, scales, zeros = _quantize_4bit(x, format, size, bool(zero_points))
    return codes, scales, zeros if zero_points else None


def linear_4bit(
    x: Tensor,
    codes: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    *,
    group_size: int | None = None,
    bias: Tensor | None = None,
    activation: str | None = None,
    residual: Tensor | None = None,
) -> Tensor:
    """`linear`, with a weight as `quantize_4bit` gives it. int4 needs `group_size` if a row's last group is partial."""
    return _linear_4bit(x, codes, scales, zeros, _check_layer(x, codes, scales, group_size), bias, activation, residual)


def gated_linear_4bit(
    x: Tensor,
    codes: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    *,
    group_size: int | None = None,
    activation: str | None = "silu",
) -> Tensor:
    """`gated_linear`, with a weight as in `linear_4bit`. It holds the gate's rows, then the up projection's."""
    return _gated_linear_4bit(x, codes, scales, zeros, _check_layer(x, codes, scales, group_size), activation)


def checked_group_size(group_size: int) -> int:
    size = checked_integer("group_size", group_size)
    if not 0 < size < 2**63:
        raise ValueError(f"group_size is {size}, but must be a power of two from 32, or cover a whole row")
    return size


def _check_layer(x: Tensor, codes: Tensor, scales: Tensor, group_size: int | None) -> int | None:
    """Gives `group_size` as the operators take it."""
    require_rank("x", x, 1)
    require_rank("codes", codes, 2, 2)
    require_rank("scales", scales, 2, 2)
    return None if group_size is None else checked_group_size(group_size)


def whole_group_size(x: Tensor, scales: Tensor, name: str = "scales") -> int:
    """A partial group is never guessed at: 192 columns in two groups may be 128 and 64, or 96 twice."""
    columns, groups = x.shape[-1], scales.shape[-1]
    if scales.itemsize == 1 or not groups:
        return _LEAST_GROUP_SIZE
    size, rest = divmod(columns, groups)
    if groups > 1 and (rest or size < _LEAST_GROUP_SIZE or size.bit_count() != 1):
        raise ValueError(
            f"{name}.shape is {list(scales.shape)} and x has {columns} columns, which make no whole groups of a power "
            "of two from 32; give group_size"
        )
    return size


def stored_scales(scales: Tensor) -> Tensor:
    return scales.view(torch.uint8) if scales.dtype == torch.float8_e8m0fnu else scales


def _pack(tensors: tuple[bytes | None, ...], group_size: int) -> bytes:
    """The caller keeps `tensors` alive until the launch."""
    return _WEIGHT.pack(_WEIGHT.size, *pointers(tensors), group_size)


def _compute_linear(
    out: Tensor,
    is_invariant: bool,
    x: Tensor,
    codes: Tensor,
    scales: Tensor,
    zeros: Tensor | None,
    group_size: int | None,
    bias: Tensor | None,
    activation: str | None,
    residual: Tensor | None,
) -> None:
    tensors = describe("codes", codes), describe("scales", stored_scales(scales)), describe("zeros", zeros)
    weight = _pack(tensors, group_size or whole_group_size(x, scales))
    x = even_rows("x", x)
    epilogue, _copies = describe_epilogue(bias, activation, residual, out)
    launch(functions.sylvite_linear_4bit, out, is_invariant, describe("x", x), weight, *epilogue)


def _new_gated_output(x: Tensor, codes: Tensor, *_: object) -> Tensor:
    return new_gated_output(x, "codes", codes, x.dtype)


def _compute_gated_linear(
    out: Tensor,
    is_invariant: bool,
    x: Tensor,
    codes: Tensor,
    scales: Tensor,
    zeros: Tensor | None,
    group_size: int | None,
    activation: str | None,
) -> None:
    # The C API sees only each half, and half of a wrong shape may look like a right one.
    require_shape("scales", scales, (codes.shape[0], scales.shape[1]), "with a row for each of the codes'")
    if zeros is not None:
        require_shape("zeros", zeros, scales.shape, "as the scales' is")
    halves = (
        describe_halves("codes", codes),
        describe_halves("scales", stored_scales(scales)),
        describe_halves("zeros", zeros),
    )
    size = group_size or whole_group_size(x, scales)
    gate, up = (_pack(tensors, size) for tensors in zip(*halves, strict=True))
    x, out = even_rows("x", x), even_rows("out", out)
    rest = None, None, code_of("activation", activation, ACTIVATIONS), describe("out", out, True)
    launch(functions.sylvite_gated_linear_4bit, out, is_invariant, describe("x", x), gate, up, *rest)


def _new_weight(x: Tensor, format: str, group_size: int, zero_points: bool) -> _Weight:
    rows, columns = x.shape
    groups = (columns - 1) // group_size + 1
    of_int4 = torch.float16 if x.dtype == torch.float16 else torch.bfloat16
    return (
        x.new_empty(rows, (columns + 1) // 2, dtype=torch.uint8),
        x.new_empty(rows, groups, dtype=of_int4 if format == "int4" else torch.uint8),
        x.new_empty(rows, groups if zero_points else 0, dtype=torch.uint8),
    )


def _compute_weight(out: _Weight, is_invariant: bool, x: Tensor, _: str, group_size: int, zero_points: bool) -> None:
    zeros = out[2] if zero_points else None
    tensors = describe("codes", out[0], True), describe("scales", out[1], True), describe("zeros", zeros, True)
    launch(functions.sylvite_quantize_4bit, x, is_invariant, describe("x", x), _pack(tensors, group_size))


_LAYER = "Tensor x, Tensor codes, Tensor scales, Tensor? zeros, int? group_size"
_linear_4bit = define(
    "linear_4bit", _LAYER + ", Tensor? bias, str? activation, Tensor? residual", new_layer_output, _compute_linear
)
_gated_linear_4bit = define("gated_linear_4bit", _LAYER + ", str? activation", _new_gated_output, _compute_gated_linear)
_quantize_4bit = define(
    "quantize_4bit",
    "Tensor x, str format, int group_size, bool zero_points",
    _new_weight,
    _compute_weight,
    results="(Tensor, Tensor, Tensor)",
)
