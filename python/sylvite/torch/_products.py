"""Matrix products."""

from typing import Any

import torch
from torch import Tensor

from sylvite._library import functions
from sylvite.torch._checks import code_of, require_rank
from sylvite.torch._launch import launch
from sylvite.torch._operators import define
from sylvite.torch._tensors import describe
from sylvite.torch._views import even_rows

_ACTIVATIONS = {None: 0, "relu": 1, "gelu": 2, "gelu_tanh": 3, "silu": 4}
_MOST_BATCH_DIMS = 2


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """As torch.matmul, for BF16 or FP16."""
    a_rank, b_rank = require_rank("a", a, 1), require_rank("b", b, 1)
    if b_rank == 1:
        return matmul(a, b.unsqueeze(-1)).squeeze(-1)
    return _matmul(a.unsqueeze(0), b).squeeze(-2) if a_rank == 1 else _matmul(a, b)


def linear(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, activation: str | None = None, residual: Tensor | None = None
) -> Tensor:
    """activation(x @ weight.T + bias) + residual, in one kernel. The activations are relu, gelu, gelu_tanh and silu."""
    require_rank("x", x, 1)
    require_rank("weight", weight, 2, 2)
    return _linear(x, weight, bias, activation, residual)


def gated_linear(
    x: Tensor,
    weight: Tensor,
    activation: str | None = "silu",
    *,
    scale_x: Tensor | None = None,
    scale_weight: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> Tensor:
    """activation(x @ gate.T) * (x @ up.T), where `weight` holds the gate's rows, then the up projection's.

    FP8 operands take the scales that `quantize` gave them, and the result is then BF16 by default.
    """
    require_rank("x", x, 1)
    require_rank("weight", weight, 2, 2)
    rows = weight.shape[0]
    if rows % 2 != 0:
        raise ValueError(f"weight.shape is {list(weight.shape)}, but it must have as many up rows as gate rows")
    if scale_weight is not None and _straddles_halves(scale_weight, rows):
        shapes = f"scale_weight.shape is {list(scale_weight.shape)} and weight.shape is {list(weight.shape)}"
        raise ValueError(f"{shapes}, but no scale may cover rows of both the gate and the up projection")
    out_dtype = out_dtype or (torch.bfloat16 if x.dtype.itemsize == 1 else x.dtype)
    return _gated_linear(x, weight, activation, scale_x, scale_weight, out_dtype)


def _straddles_halves(scales: Tensor, rows: int) -> bool:
    require_rank("scale_weight", scales, 0)
    return scales.numel() > 1 and scales.shape[0] != rows and rows % 256 != 0


def scaled_mm(
    a: Tensor,
    b: Tensor,
    scale_a: Tensor | None,
    scale_b: Tensor | None,
    bias: Tensor | None = None,
    scale_result: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    use_fast_accum: bool = False,
) -> Tensor:
    """As torch._scaled_mm, for any sizes and layouts. A BF16 `a` makes it weight-only FP8."""
    require_rank("a", a, 2, 2)
    require_rank("b", b, 2, 2)
    return _scaled_mm(a, b, scale_a, scale_b, bias, scale_result, out_dtype or a.dtype, use_fast_accum)


def _new_product(a: Tensor, b: Tensor) -> Tensor:
    a_shape, b_shape = a.shape, b.shape
    if len(b_shape) == 2:
        return a.new_empty(*a_shape[:-1], b_shape[1])
    batches = a_shape[:-2]
    try:
        if batches != b_shape[:-2]:
            batches = torch.broadcast_shapes(batches, b_shape[:-2])  # type: ignore[no-untyped-call]
    except RuntimeError:
        shapes = f"a.shape is {list(a_shape)} and b.shape is {list(b_shape)}"
        raise ValueError(f"{shapes}, but their batch dimensions must be equal, or 1") from None
    return a.new_empty(*batches, a_shape[-2], b_shape[-1])


def _compute_matmul(out: Tensor, is_invariant: bool, a: Tensor, b: Tensor) -> None:
    if out.dim() > 2 + _MOST_BATCH_DIMS:
        a, b, out = (x.expand(*out.shape[:-2], -1, -1).flatten(0, -4) for x in (a, b, out))
    launch(functions.sylvite_matmul, out, is_invariant, describe("a", a), describe("b", b), describe("out", out))


def _matmul_backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    a, b, _ = context.saved_tensors
    of_a = matmul(gradient, b.mT).sum_to_size(a.shape) if context.needs_input_grad[0] else None
    if not context.needs_input_grad[1]:
        return of_a, None, None
    if b.dim() == 2:
        a, gradient = a.flatten(0, -2), gradient.flatten(0, -2)
    return of_a, matmul(a.mT, gradient).sum_to_size(b.shape), None


def _new_layer_output(x: Tensor, weight: Tensor, *_: object) -> Tensor:
    return x.new_empty(*x.shape[:-1], weight.shape[0])


def _compute_linear(
    out: Tensor,
    is_invariant: bool,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    activation: str | None,
    residual: Tensor | None,
) -> None:
    x, residual = even_rows(x), None if residual is None else even_rows(residual)
    inputs = describe("x", x), describe("weight", weight), describe("bias", bias)
    code = code_of("activation", activation, _ACTIVATIONS)
    launch(
        functions.sylvite_linear, out, is_invariant, *inputs, code, describe("residual", residual), describe("out", out)
    )


def _activation_backward(gradient: Tensor, before: Tensor, activation: str) -> Tensor:
    result: Tensor
    if activation == "relu":
        result = torch.ops.aten.threshold_backward(gradient, before, 0)
    elif activation == "silu":
        result = torch.ops.aten.silu_backward(gradient, before)
    else:
        result = torch.ops.aten.gelu_backward(gradient, before, approximate="none" if activation == "gelu" else "tanh")
    return result


def _linear_backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    x, weight, bias, *_ = context.saved_tensors
    activation, is_needed = context.arguments[3], context.needs_input_grad
    # The forward pass never stored the activation's input.
    of_sums = gradient if activation is None else _activation_backward(gradient, linear(x, weight, bias), activation)
    rows = of_sums.unsqueeze(0).flatten(0, -2)
    return (
        matmul(of_sums, weight) if is_needed[0] else None,
        matmul(rows.mT, x.unsqueeze(0).flatten(0, -2)) if is_needed[1] else None,
        rows.sum(0) if is_needed[2] else None,
        None,
        gradient if is_needed[4] else None,
        None,
    )


def _new_gated_output(x: Tensor, weight: Tensor, *rest: Any) -> Tensor:
    return x.new_empty(*x.shape[:-1], weight.shape[0] // 2, dtype=rest[-1])


def _compute_gated_linear(
    out: Tensor,
    is_invariant: bool,
    x: Tensor,
    weight: Tensor,
    activation: str | None,
    scale_x: Tensor | None,
    scale_weight: Tensor | None,
    _: torch.dtype,
) -> None:
    x = even_rows(x)
    tensors = describe("x", x), describe("weight", weight), describe("out", out)
    scales = describe("scale_x", scale_x), describe("scale_weight", scale_weight)
    code = code_of("activation", activation, _ACTIVATIONS)
    launch(functions.sylvite_flat_gated_linear, out, is_invariant, *tensors, code, *scales)


def _new_scaled_product(a: Tensor, b: Tensor, *rest: Any) -> Tensor:
    return a.new_empty(a.shape[0], b.shape[1], dtype=rest[-2])


def _compute_scaled_mm(
    out: Tensor,
    is_invariant: bool,
    a: Tensor,
    b: Tensor,
    scale_a: Tensor | None,
    scale_b: Tensor | None,
    bias: Tensor | None,
    scale_result: Tensor | None,
    out_dtype: torch.dtype,
    use_fast_accum: bool,
) -> None:
    # torch._scaled_mm takes a bias of any shape, and a result's scale with any type of result.
    bias = bias if bias is None or bias.dim() == 1 else bias.flatten()
    launch(
        functions.sylvite_flat_scaled_mm,
        out,
        is_invariant,
        describe("a", a),
        describe("b", b),
        describe("out", out),
        describe("scale_a", scale_a),
        describe("scale_b", scale_b),
        describe("bias", bias),
        describe("scale_result", scale_result if out_dtype.itemsize == 1 else None),
        bool(use_fast_accum),
    )


_matmul = define("matmul", "Tensor a, Tensor b", _new_product, _compute_matmul, _matmul_backward)
_linear = define(
    "linear",
    "Tensor x, Tensor weight, Tensor? bias, str? activation, Tensor? residual",
    _new_layer_output,
    _compute_linear,
    _linear_backward,
)
_gated_linear = define(
    "gated_linear",
    "Tensor x, Tensor weight, str? activation, Tensor? scale_x, Tensor? scale_weight, ScalarType out_dtype",
    _new_gated_output,
    _compute_gated_linear,
)
_scaled_mm = define(
    "scaled_mm",
    "Tensor a, Tensor b, Tensor? scale_a, Tensor? scale_b, Tensor? bias, Tensor? scale_result, "
    "ScalarType out_dtype, bool use_fast_accum",
    _new_scaled_product,
    _compute_scaled_mm,
)
