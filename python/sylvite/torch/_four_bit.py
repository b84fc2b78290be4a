"""Linear layers with 4-bit weights, and the conversion to those. See docs/four_bit.md."""

from typing import Any

import torch
from torch import Tensor

from sylvite.torch._checks import checked_integer, code_of, nearest_sixteen_bit, require_rank
from sylvite.torch._operators import define
from sylvite.torch._products import ACTIVATIONS, new_gated_output, new_layer_output

USUAL_GROUP_SIZES = {"int4": 128, "mxfp4": 32}


def quantize_4bit(
    x: Tensor,
    format: str = "int4",
    *,
    group_size: int | None = None,
    zero_points: bool = False,
    out: tuple[Tensor, Tensor, Tensor | None] | None = None,
) -> tuple[Tensor, Tensor, Tensor | None]:
    """The codes, scales and zeros of a weight, in "int4" or "mxfp4". By default, int4's groups are of 128.

    int4's scales have the type of `x`, or are BF16 if that is FP32. There are zeros only with `zero_points`.
    """
    require_rank("x", x, 2, 2)
    usual = code_of("format", format, USUAL_GROUP_SIZES)
    scales_dtype = torch.uint8 if format == "mxfp4" else nearest_sixteen_bit(x.dtype)
    arguments = x, usual if group_size is None else checked_group_size(group_size), scales_dtype
    if zero_points:
        codes, scales, zeros = _quantize_4bit_with_zeros(*arguments, out=out)
        return codes, scales, zeros
    pair: Any = out[:2] if isinstance(out, (tuple, list)) and out[-1:] in ((None,), [None]) else out
    codes, scales = _quantize_4bit(*arguments, out=pair)
    return codes, scales, None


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
    out: Tensor | None = None,
) -> Tensor:
    """`linear`, with a weight as `quantize_4bit` gives it. int4 needs `group_size` if a row's last group is partial."""
    size, code = _check_layer(x, codes, scales, group_size), code_of("activation", activation, ACTIVATIONS)
    return _linear_4bit(x, codes, scales, zeros, size, bias, code, residual, out=out)


def gated_linear_4bit(
    x: Tensor,
    codes: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    *,
    group_size: int | None = None,
    bias: Tensor | None = None,
    activation: str | None = "silu",
    out: Tensor | None = None,
) -> Tensor:
    """`gated_linear`, with a weight as in `linear_4bit`. It holds the gate's rows, then the up projection's."""
    size, code = _check_layer(x, codes, scales, group_size), code_of("activation", activation, ACTIVATIONS)
    return _gated_linear_4bit(x, codes, scales, zeros, size, bias, code, out=out)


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


def _new_weight(x: Tensor, group_size: int, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    rows, columns = x.shape
    codes = x.new_empty(rows, (columns + 1) // 2, dtype=torch.uint8)
    return codes, x.new_empty(rows, (columns - 1) // group_size + 1, dtype=dtype)


def _new_weight_with_zeros(*arguments: Any) -> tuple[Tensor, Tensor, Tensor]:
    codes, scales = _new_weight(*arguments)
    return codes, scales, codes.new_empty(scales.shape)


_linear_4bit = define("linear_4bit", new_layer_output)
_gated_linear_4bit = define("gated_linear_4bit", new_gated_output)
_quantize_4bit = define("quantize_4bit", _new_weight)
_quantize_4bit_with_zeros = define("quantize_4bit_with_zeros", _new_weight_with_zeros)
