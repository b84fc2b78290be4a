"""The products of converted layers, one or several at a time. They have no derivatives."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from sylvite.torch._conversion.schemes import SIXTEEN_BIT, FourBit, Scheme
from sylvite.torch._invariance import batch_invariant
from sylvite.torch._operators import define
from sylvite.torch._quantize import BY_RUN, new_scales, quantize

Operands = tuple[Tensor, Tensor | None, Tensor | None, Tensor | None]  # A layer's values, scales, zeros and bias.


class Fp8Input(NamedTuple):
    """A layer's input that the kernel before it has quantized."""

    values: Tensor
    scales: Tensor
    dtype: torch.dtype  # What it would have had.


def multiply(
    scheme: Scheme | None, layers: Sequence[Operands], x: Tensor | Fp8Input, residual: Tensor | None = None
) -> Tensor:
    """The layers' results side by side, in the type of `x`, plus `residual`. It is one product if they are joined."""
    dtype = _kernels_dtype(scheme, layers[0], x.dtype)
    if scheme is not None and not isinstance(scheme, FourBit):
        dtype = torch.float32 if x.dtype == torch.float64 else x.dtype
    is_added = residual is not None and residual.dtype == dtype and (scheme is None or isinstance(scheme, FourBit))
    rows_per_scale = 1 if scheme is None else scheme.block[0]
    out = _layers(*_arguments(scheme, layers, x, dtype), rows_per_scale, dtype, residual if is_added else None)
    return cast(out, x.dtype) if residual is None or is_added else residual + cast(out, x.dtype)


def multiply_gated(
    scheme: Scheme | None, layers: Sequence[Operands], x: Tensor | Fp8Input, activation: int, then: str | None
) -> Tensor | Fp8Input:
    """Of the gate and the up projection, or one layer of both. `then` is how the next layer quantizes its input."""
    dtype = _kernels_dtype(scheme, layers[0], x.dtype)
    if then == "1x128" and scheme is not None and scheme.input_granularity and scheme.block[0] != 1:
        arguments = _arguments(scheme, layers, x, torch.bfloat16)
        return Fp8Input(*_gated_layers_quantize(*arguments, activation, torch.float8_e4m3fn), x.dtype)
    return cast(_gated_layers(*_arguments(scheme, layers, x, dtype), activation, dtype), x.dtype)


def cast(x: Tensor, dtype: torch.dtype) -> Tensor:
    """Quicker than `to`, when there is nothing to do."""
    return x if x.dtype == dtype else x.to(dtype)


def sixteen_bit_dtype(scheme: Scheme, scales: Tensor, of_input: torch.dtype) -> torch.dtype:
    """That in which the kernels of a quantized weight take and give activations."""
    if isinstance(scheme, FourBit):
        return scales.dtype if scheme.format == "int4" else torch.bfloat16
    return of_input if of_input in SIXTEEN_BIT else torch.bfloat16


def _kernels_dtype(scheme: Scheme | None, layer: Operands, of_input: torch.dtype) -> torch.dtype:
    values, scales, *_ = layer
    return values.dtype if scheme is None or scales is None else sixteen_bit_dtype(scheme, scales, of_input)


def _arguments(
    scheme: Scheme | None, layers: Sequence[Operands], x: Tensor | Fp8Input, dtype: torch.dtype
) -> tuple[Any, ...]:
    """Those that the operators share. The biases are given `dtype`."""
    granularity, x_scales = None if scheme is None else scheme.input_granularity, None
    if isinstance(x, Fp8Input):
        x, x_scales = x.values, x.scales
    elif granularity is not None:
        x, x_scales = quantize(x.float() if x.dtype == torch.float64 else x, granularity)
    else:
        x = cast(x, dtype if scheme is None or isinstance(scheme, FourBit) else torch.bfloat16)
    values, scales, zeros, biases = [[] if parts[0] is None else list(parts) for parts in zip(*layers, strict=True)]
    return (
        x,
        x_scales,
        values,
        scales,
        zeros,
        [cast(bias, dtype) for bias in biases],
        scheme.group_size if scheme else 0,
    )


def _new_results(x: Tensor, _: object, values: list[Tensor], *rest: Any) -> Tensor:
    return x.new_empty(*x.shape[:-1], sum(each.shape[0] for each in values), dtype=rest[-2])


def _new_gated(x: Tensor, _: object, values: list[Tensor], *rest: Any) -> Tensor:
    return x.new_empty(*x.shape[:-1], sum(each.shape[0] for each in values) // 2, dtype=rest[-1])


def _new_gated_and_scales(*arguments: Any) -> tuple[Tensor, Tensor]:
    values = _new_gated(*arguments)
    return values, new_scales(values, BY_RUN)


_layers = define("layers", _new_results)
_gated_layers = define("gated_layers", _new_gated)
_gated_layers_quantize = define("gated_layers_quantize", _new_gated_and_scales)


@partial(torch.library.register_vmap, "sylvite::layers")
def _loop_over_batch(info: Any, dims: tuple[Any, ...], *arguments: Any) -> tuple[Tensor, int]:
    """PyTorch's own loop takes no lists of tensors."""

    def one(index: int) -> Tensor:
        *own, is_invariant = tree_map(lambda x, dim: x if dim is None else x.select(dim, index), arguments, dims)
        with batch_invariant(is_invariant):
            return _layers(*own)

    return torch.stack([one(index) for index in range(info.batch_size)]), 0
