"""The derivatives of the products."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from sylvite.torch._activations import UNFUSED, times_slope
from sylvite.torch._autograd import Derivatives, Tensors
from sylvite.torch._grouped import grouped_mm
from sylvite.torch._products import ACTIVATION_NAMES, linear, matmul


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
        self.activation = ACTIVATION_NAMES[arguments[3]]

    def to_save(self, *arguments: Any) -> Tensors:
        x, weight, bias, *_ = arguments
        needs_x, needs_weight, needs_bias, *_ = self.is_needed
        if self.activation is not None and (needs_x or needs_weight or needs_bias):
            return x, weight, bias
        return x if needs_weight else None, weight if needs_x else None, None

    def gradients(self, gradient: Tensor, *saved: Any) -> Tensors:
        x, weight, bias = saved
        of_sums = gradient
        if self.activation is not None and x is not None:
            of_sums = times_slope(gradient, linear(x, weight, bias), self.activation)
        return *_layer_gradients(self, of_sums, x, weight), None, gradient if self.is_needed[4] else None

    def tangent(self, primals: tuple[Any, ...], tangents: Tensors) -> Tensor:
        x, weight, bias, *_ = primals
        _, _, of_bias, _, of_residual = tangents
        terms = _layer_tangents(x, weight, tangents)
        if terms and self.activation is not None:
            terms = [times_slope(functools.reduce(torch.add, terms), linear(x, weight, bias), self.activation)]
        if of_residual is not None:
            terms.append(of_residual)
        total = functools.reduce(torch.add, terms)
        if total is of_bias or total is of_residual:  # A write to the result must not reach an argument's tangent.
            return total.expand(*x.shape[:-1], weight.shape[0]).clone(memory_format=torch.contiguous_format)
        return total


class _GatedLinear(Derivatives, operator="gated_linear"):
    """Its two products are computed again too. FP8 operands have no derivatives."""

    def __init__(self, name: str, arguments: tuple[Any, ...], is_needed: tuple[bool, ...]) -> None:
        self.is_fp8 = arguments[1].itemsize == 1
        super().__init__(f"{name} in FP8" if self.is_fp8 else name, arguments, is_needed)
        self.activation = ACTIVATION_NAMES[arguments[3]]

    def to_save(self, *arguments: Any) -> Tensors:
        return () if self.is_fp8 else arguments[:3]

    def gradients(self, gradient: Tensor, *saved: Any) -> Tensors:
        if self.is_fp8:
            return super().gradients(gradient)
        x, weight, bias = saved
        gate, up = _halves(linear(x, weight, bias))
        of_halves = times_slope(gradient * up, gate, self.activation), gradient * UNFUSED[self.activation](gate)
        return *_layer_gradients(self, torch.cat(of_halves, -1), x, weight), None, None, None, None, None

    def tangent(self, primals: tuple[Any, ...], tangents: Tensors) -> Any:
        if self.is_fp8:
            return super().tangent(primals, tangents)
        x, weight, bias, *_ = primals
        gate, up = _halves(linear(x, weight, bias))
        of_gate, of_up = _halves(functools.reduce(torch.add, _layer_tangents(x, weight, tangents)))
        return times_slope(of_gate, gate, self.activation) * up + UNFUSED[self.activation](gate) * of_up


def _layer_gradients(call: Derivatives, of_sums: Tensor, x: Tensor, weight: Tensor) -> Tensors:
    """Those of x, the weight and the bias, which are the call's first arguments."""
    needs_x, needs_weight, needs_bias, *_ = call.is_needed
    return (
        matmul(of_sums, weight) if needs_x else None,
        matmul(_as_matrix(of_sums).mT, _as_matrix(x)) if needs_weight else None,
        of_sums.sum_to_size(call.shapes[2]) if needs_bias else None,
    )


def _layer_tangents(x: Tensor, weight: Tensor, tangents: Tensors) -> list[Tensor]:
    """The terms of the tangent of x @ weight.T + bias."""
    of_x, of_weight, of_bias, *_ = tangents
    terms = _product_rule(x, weight.mT, of_x, None if of_weight is None else of_weight.mT)
    return terms if of_bias is None else [*terms, of_bias]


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


def _halves(x: Tensor) -> tuple[Tensor, Tensor]:
    half = x.shape[-1] // 2
    return x[..., :half], x[..., half:]
