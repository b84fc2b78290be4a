"""The products of converted layers, one or several at a time. They have no derivatives."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sylvite.torch._checks import nearest_sixteen_bit
from sylvite.torch._conversion.schemes import FourBit, Scheme
from sylvite.torch._operators import define
from sylvite.torch._quantize import BY_RUN, GRANULARITIES, new_scales

Operands = tuple[Tensor, Tensor | None, Tensor | None, Tensor | None]  # A layer's values, scales, zeros and bias.


class Fp8Input(NamedTuple):
    """A layer's input that the kernel before it has quantized."""

    values: Tensor
    scales: Tensor
    dtype: torch.dtype  # What it would have had.


def multiply(scheme: Scheme | None, layer: Operands, x: Tensor | Fp8Input, residual: Tensor | None = None) -> Tensor:
    """The layer's result, in the type of `x`, plus `residual`."""
    values, scales, zeros, bias = layer
    given = x.dtype
    dtype = _product_dtype(scheme, layer, given)
    rows, x_scales, group_size, granularity = _input(scheme, x, dtype)
    is_added = residual is not None and residual.dtype == dtype and (scheme is None or group_size != 0)
    if bias is not None:
        bias = cast(bias, dtype)
    last = residual if is_added else None, None if rows.dtype == dtype else dtype
    out = cast(_layer(rows, x_scales, values, scales, zeros, bias, group_size, granularity, *last), given)
    return out if residual is None or is_added else residual + out


def multiply_joined(scheme: Scheme | None, layers: Sequence[Operands], x: Tensor | Fp8Input) -> Tensor:
    """Their results side by side. It is one product if they are joined in memory."""
    dtype = _product_dtype(scheme, layers[0], x.dtype)
    return cast(_call(_joined_layers, scheme, layers, x, dtype, 1 if scheme is None else scheme.block[0]), x.dtype)


def multiply_gated(
    scheme: Scheme | None, layers: Sequence[Operands], x: Tensor | Fp8Input, activation: int, then: str | None
) -> Tensor | Fp8Input:
    """Of the gate and the up projection, or one layer of both. `then` is how the next layer quantizes its input."""
    if then == "1x128" and scheme is not None and scheme.input_granularity and scheme.block[0] != 1:
        both = _call(_gated_layers_quantize, scheme, layers, x, torch.bfloat16, activation, torch.float8_e4m3fn)
        return Fp8Input(both[0], both[1], x.dtype)
    dtype = layers[0][0].dtype if scheme is None else sixteen_bit_dtype(scheme, layers[0][1], x.dtype)
    return cast(_call(_gated_layers, scheme, layers, x, dtype, activation), x.dtype)


def cast(x: Tensor, dtype: torch.dtype) -> Tensor:
    """Quicker than `to`, when there is nothing to do."""
    return x if x.dtype == dtype else x.to(dtype)


def sixteen_bit_dtype(scheme: Scheme, scales: Any, of_input: torch.dtype) -> torch.dtype:
    """That in which the kernels of a quantized weight take and give activations."""
    return nearest_sixteen_bit(scales.dtype if isinstance(scheme, FourBit) else of_input)


def _product_dtype(scheme: Scheme | None, layer: Operands, of_input: torch.dtype) -> torch.dtype:
    if scheme is None:
        return layer[0].dtype
    if isinstance(scheme, FourBit):
        return sixteen_bit_dtype(scheme, layer[1], of_input)
    return torch.float32 if of_input == torch.float64 else of_input


def _input(scheme: Scheme | None, x: Tensor | Fp8Input, dtype: torch.dtype) -> tuple[Tensor, Tensor | None, int, int]:
    """The operators' x, x_scales, group_size and granularity, for a result in `dtype`."""
    if isinstance(x, Fp8Input):
        return x.values, x.scales, 0, 0
    if scheme is None or isinstance(scheme, FourBit):
        return cast(x, dtype), None, 0 if scheme is None else scheme.group_size, 0
    if (granularity := scheme.input_granularity) is None:
        return cast(x, torch.bfloat16), None, 0, 0
    return x.float() if x.dtype == torch.float64 else x, None, 0, GRANULARITIES[granularity]


def _call(
    operator: Any,
    scheme: Scheme | None,
    layers: Sequence[Operands],
    x: Tensor | Fp8Input,
    dtype: torch.dtype,
    setting: int,
    out_dtype: torch.dtype | None = None,
) -> Any:
    """The biases are given `dtype`, and by default so is the result."""
    rows, x_scales, *format = _input(scheme, x, dtype)
    values, scales, zeros, biases = [[] if parts[0] is None else list(parts) for parts in zip(*layers, strict=True)]
    biases, out_dtype = [cast(bias, dtype) for bias in biases], out_dtype or dtype
    return operator(
        rows, x_scales, values, scales, zeros, biases, *format, setting, None if rows.dtype == out_dtype else out_dtype
    )


def _new_result(x: Tensor, _: object, values: Tensor, *rest: Any) -> Tensor:
    return x.new_empty(*x.shape[:-1], values.shape[0], dtype=rest[-1])


def _new_results(x: Tensor, _: object, values: list[Tensor], *rest: Any) -> Tensor:
    return x.new_empty(*x.shape[:-1], sum(each.shape[0] for each in values), dtype=rest[-1])


def _new_gated(x: Tensor, _: object, values: list[Tensor], *rest: Any) -> Tensor:
    return x.new_empty(*x.shape[:-1], sum(each.shape[0] for each in values) // 2, dtype=rest[-1])


def _new_gated_and_scales(*arguments: Any) -> tuple[Tensor, Tensor]:
    values = _new_gated(*arguments)
    return values, new_scales(values, BY_RUN)


_layer = define("layer", _new_result)
_joined_layers = define("joined_layers", _new_results)
_gated_layers = define("gated_layers", _new_gated)
_gated_layers_quantize = define("gated_layers_quantize", _new_gated_and_scales)
