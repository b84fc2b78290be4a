"""A quantized layer's product, and its derivatives. They pass straight through the rounding of the input."""

import warnings
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.compiler import is_compiling

from sylvite.torch._checks import nearest_sixteen_bit
from sylvite.torch._conversion.products import Operands, multiply
from sylvite.torch._conversion.schemes import Scheme, decode
from sylvite.torch._products import linear, matmul


def quantized_product(x: Tensor, scheme: Scheme, layer: Operands, note: str) -> Tensor:
    """x @ weight.T + bias. A backward pass gives `note` as a warning, unless it is empty."""
    bias = layer[3]
    needs_gradient = torch.is_grad_enabled() and (x.requires_grad or (bias is not None and bias.requires_grad))
    if not needs_gradient and forward_ad._current_level < 0:
        return multiply(scheme, layer, x)
    out: Tensor
    if is_compiling():  # It can't trace a Function that has a jvp.
        out = _Product.apply(x, *layer, scheme, note)  # type: ignore[no-untyped-call]
    else:  # A weight that was quantized in inference mode could not be saved for the backward pass.
        savable = [part.clone() if part is not None and part.is_inference() else part for part in layer]
        out = _ProductWithTangent.apply(x, *savable, scheme, note)  # type: ignore[no-untyped-call]
    return out


def _sixteen_bit(ctx: Any, derivative: Tensor) -> tuple[Tensor, Tensor]:
    dtype = nearest_sixteen_bit(derivative.dtype)
    return derivative.to(dtype), decode(ctx.scheme, ctx.saved_tensors, ctx.columns, dtype)


class _Product(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(
        x: Tensor, codes: Tensor, scales: Tensor, zeros: Tensor | None, bias: Tensor | None, scheme: Scheme, _: str
    ) -> Tensor:
        return multiply(scheme, (codes, scales, zeros, bias), x)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        x, *_, ctx.scheme, ctx.note = inputs
        ctx.columns, ctx.dtype = x.shape[-1], x.dtype
        ctx.save_for_backward(*inputs[1 : 1 + len(ctx.scheme.parts)])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        if ctx.note and not is_compiling():
            warnings.warn(ctx.note, stacklevel=1)
        of_x = matmul(*_sixteen_bit(ctx, gradient)) if ctx.needs_input_grad[0] else None
        of_bias = gradient.sum_to_size(gradient.shape[-1]) if ctx.needs_input_grad[4] else None
        return of_x, None, None, None, of_bias, None, None


class _ProductWithTangent(_Product):
    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        _Product.setup_context(ctx, inputs, output)
        ctx.save_for_forward(*inputs[1 : 1 + len(ctx.scheme.parts)])

    @staticmethod
    def jvp(ctx: Any, of_x: Tensor, *others: Any) -> Tensor:
        tangent, of_bias = linear(*_sixteen_bit(ctx, of_x)).to(ctx.dtype), others[3]
        return tangent if of_bias is None else tangent + of_bias.to(ctx.dtype)
