"""The derivatives of matmul, grouped_mm and linear."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from sylvite.torch._autograd import Derivatives, Tensors, may_be_differentiated
from sylvite.torch._grouped import grouped_mm
from sylvite.torch._products import linear, matmul


class _Matmul(Derivatives, operator="matmul"):
    def to_save(self, *arguments: Any) -> Tensors:
        (a, b), (needs_a, needs_b) = arguments, self.is_needed
        return a if needs_b else None, b if needs_a else None

    def gradients(self, gradient: Tensor, *saved: Any) -> Tensors:
        (a, b), (a_shape, b_shape), (needs_a, needs_b) = saved, self.shapes, self.is_needed
        of_a = matmul(gradient, b.mT).sum_to_size(a_shape) if needs_a else None
        if not needs_b:
            return of_a, None
        if len(b_shape) == 2:
            a, gradient = _as_matrix(a), _as_matrix(gradient)
        return of_a, matmul(a.mT, gradient).sum_to_size(b_shape)

    def tangent(self, primals: tuple[Any, ...], tangents: Tensors) -> Tensor:
        (a, b), (of_a, of_b) = primals, tangents
        return functools.reduce(torch.add, _product_rule(a, b, of_a, of_b))


class _GroupedMm(Derivatives, operator="grouped_mm"):
    def __init__(self, name: str, arguments: tuple[Any, ...], is_needed: tuple[bool, ...]) -> None:
        super().__init__(name, arguments, is_needed)
        # Autograd would copy a gradient that is not laid out as its tensor is.
        self.are_transposed = [x.dim() == 3 and x.stride(1) == 1 for x in arguments[:2]]

    def to_save(self, *arguments: Any) -> Tensors:
        (a, b, offs), (needs_a, needs_b, _) = arguments, self.is_needed
        return a if needs_b else None, b if needs_a else None, offs

    def gradients(self, gradient: Tensor, *saved: Any) -> Tensors:
        (a, b, offs), (needs_a, needs_b, _) = saved, self.is_needed

        def product(left: Tensor, right: Tensor, is_transposed: bool) -> Tensor:
            return grouped_mm(right.mT, left.mT, offs).mT if is_transposed else grouped_mm(left, right, offs)

        of_a = product(gradient, b.mT, self.are_transposed[0]) if needs_a else None
        return of_a, product(a.mT, gradient, self.are_transposed[1]) if needs_b else None, None

    def tangent(self, primals: tuple[Any, ...], tangents: Tensors) -> Tensor:
        (a, b, offs), (of_a, of_b, _) = primals, tangents
        return functools.reduce(torch.add, _product_rule(a, b, of_a, of_b, functools.partial(grouped_mm, offs=offs)))


class _Linear(Derivatives, operator="linear"):
    """The forward pass never stores the activation's input, so that is computed again."""

    def __init__(self, name: str, arguments: tuple[Any, ...], is_needed: tuple[bool, ...]) -> None:
        super().__init__(name, arguments, is_needed)
        self.activation: str | None = arguments[3]

    def to_save(self, *arguments: Any) -> Tensors:
        x, weight, bias, *_ = arguments
        needs_x, needs_weight, needs_bias, *_ = self.is_needed
        if self.activation is not None and (needs_x or needs_weight or needs_bias):
            return x, weight, bias
        return x if needs_weight else None, weight if needs_x else None, None

    def gradients(self, gradient: Tensor, *saved: Any) -> Tensors:
        x, weight, bias = saved
        needs_x, needs_weight, needs_bias, _, needs_residual = self.is_needed
        of_sums = gradient
        if self.activation is not None and x is not None:
            of_sums = _times_slope(gradient, linear(x, weight, bias), self.activation)
        return (
            matmul(of_sums, weight) if needs_x else None,
            matmul(_as_matrix(of_sums).mT, _as_matrix(x)) if needs_weight else None,
            of_sums.sum_to_size(self.shapes[2]) if needs_bias else None,
            None,
            gradient if needs_residual else None,
        )

    def tangent(self, primals: tuple[Any, ...], tangents: Tensors) -> Tensor:
        x, weight, bias, *_ = primals
        of_x, of_weight, of_bias, _, of_residual = tangents
        terms = _product_rule(x, weight.mT, of_x, None if of_weight is None else of_weight.mT)
        if of_bias is not None:
            terms.append(of_bias)
        if terms and self.activation is not None:
            terms = [_times_slope(functools.reduce(torch.add, terms), linear(x, weight, bias), self.activation)]
        if of_residual is not None:
            terms.append(of_residual)
        total = functools.reduce(torch.add, terms)
        if total is of_bias or total is of_residual:  # A write to the result must not reach an argument's tangent.
            return total.expand(*x.shape[:-1], weight.shape[0]).clone(memory_format=torch.contiguous_format)
        return total


def _product_rule(
    a: Tensor,
    b: Tensor,
    of_a: Tensor | None,
    of_b: Tensor | None,
    multiply: Callable[[Tensor, Tensor], Tensor] = matmul,
) -> list[Tensor]:
    return [multiply(left, right) for left, right in ((of_a, b), (a, of_b)) if left is not None and right is not None]


def _as_matrix(x: Tensor) -> Tensor:
    return x.reshape(math.prod(x.shape[:-1]), x.shape[-1]) if x.dim() != 2 else x


def _times_slope(factor: Tensor, before: Tensor, activation: str) -> Tensor:
    """`factor` times the derivative of the activation at `before`."""
    result: Tensor
    factor = factor.expand_as(before)
    if activation == "relu":
        result = torch.ops.aten.threshold_backward(factor, before, 0)
    elif activation != "silu":
        result = torch.ops.aten.gelu_backward(factor, before, approximate="none" if activation == "gelu" else "tanh")
    elif may_be_differentiated():
        # PyTorch's fused kernel has no derivative of its own.
        wide = before.float()
        sigmoid = wide.sigmoid()
        result = (factor * (sigmoid * (1 + wide * (1 - sigmoid)))).to(before.dtype)
    else:
        result = torch.ops.aten.silu_backward(factor, before)
    return result
