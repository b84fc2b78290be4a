"""An FP8 layer's product, and its derivatives. They pass straight through the rounding of the input."""

import warnings
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.compiler import is_compiling

from sylvite.torch._products import linear, matmul, scaled_mm
from sylvite.torch._quantize import dequantize, quantize

# The activations' scales, for each kind of the weights'.
_INPUT_GRANULARITY = {"tensor": "tensor", "row": "row", "1x128": "1x128", "128x128": "1x128"}


def fp8_product(
    rows: Tensor, bias: Tensor | None, weight: Tensor, scales: Tensor, granularity: str, dtype: torch.dtype, note: str
) -> Tensor:
    """rows @ weight.T + bias, in `dtype`. A backward pass gives `note` as a warning, unless it is empty."""
    arguments = rows, bias, weight, scales, granularity, dtype, note
    needs_gradient = torch.is_grad_enabled() and (rows.requires_grad or (bias is not None and bias.requires_grad))
    if not needs_gradient and forward_ad._current_level < 0:
        return _Product.forward(*arguments)
    # torch.compile can't trace a Function that has a jvp.
    function: Any = _Product if is_compiling() else _ProductWithTangent
    out: Tensor = function.apply(*arguments)
    return out


def _sixteen_bit(derivative: Tensor, weight: Tensor, scales: Tensor) -> tuple[Tensor, Tensor]:
    dtype = torch.float16 if derivative.dtype == torch.float16 else torch.bfloat16
    return derivative.to(dtype), dequantize(weight, scales, dtype)


class _Product(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(
        rows: Tensor, bias: Tensor | None, weight: Tensor, scales: Tensor, granularity: str, dtype: torch.dtype, _: str
    ) -> Tensor:
        values, row_scales = quantize(rows, _INPUT_GRANULARITY[granularity])
        return scaled_mm(values, weight.t(), row_scales, scales.t(), bias, out_dtype=dtype)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        _, _, weight, scales, _, ctx.dtype, ctx.note = inputs
        ctx.save_for_backward(weight, scales)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        if ctx.note and not is_compiling():
            warnings.warn(ctx.note, stacklevel=1)
        of_rows = matmul(*_sixteen_bit(gradient, *ctx.saved_tensors)) if ctx.needs_input_grad[0] else None
        of_bias = gradient.sum(0) if ctx.needs_input_grad[1] else None
        return of_rows, of_bias, None, None, None, None, None


class _ProductWithTangent(_Product):
    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        _Product.setup_context(ctx, inputs, output)
        ctx.save_for_forward(*inputs[2:4])

    @staticmethod
    def jvp(ctx: Any, of_rows: Tensor, of_bias: Tensor | None, *_: object) -> Tensor:
        tangent = linear(*_sixteen_bit(of_rows, *ctx.saved_tensors)).to(ctx.dtype)
        return tangent if of_bias is None else tangent + of_bias.to(ctx.dtype)
