"""The cross-entropy of a linear layer, whose logits are never all in memory."""

import math
from ctypes import c_int64
from typing import Any

import torch
from torch import Tensor

from sylvite._library import functions
from sylvite.torch._autograd import Derivatives, Tensors
from sylvite.torch._checks import checked_integer, require_rank, require_shape
from sylvite.torch._launch import launch
from sylvite.torch._operators import define
from sylvite.torch._softmax import widened_targets
from sylvite.torch._tensors import describe, require_storage
from sylvite.torch._views import as_matrix, even_rows, packed, reshaped

# The backward pass holds the gradients of this many logits, in 256 MB. Its sums' order must not follow the row count.
_ROWS, _CLASSES = 16384, 8192
_LINE = 64  # Elements in a line of the cache.


def linear_cross_entropy(x: Tensor, weight: Tensor, targets: Tensor, ignore_index: int = -100) -> Tensor:
    """cross_entropy(x @ weight.T, targets): each row's loss, in FP32. The logits are neither stored nor rounded."""
    require_rank("x", x, 1)
    require_rank("weight", weight, 2, 2)
    require_shape("targets", targets, x.shape[:-1], "one for each row of x")
    ignore_index = checked_integer("ignore_index", ignore_index)
    if not -(2**63) <= ignore_index < 2**63:
        raise ValueError(f"ignore_index is {ignore_index}, but must fit in 64 bits")
    return _losses(x, weight, targets, ignore_index)[0]


def _new_losses(x: Tensor, *_rest: object) -> tuple[Tensor, Tensor]:
    *leading, _ = x.shape
    return x.new_empty(size=leading, dtype=torch.float32), x.new_empty(size=leading, dtype=torch.float32)


def _compute_losses(
    results: tuple[Tensor, Tensor], is_invariant: bool, x: Tensor, weight: Tensor, targets: Tensor, ignore_index: int
) -> None:
    x = even_rows("x", x)
    out, lse = (result.view(x.shape[:-1]) for result in results)
    targets = packed("targets", widened_targets(targets)).view(out.shape)
    inputs = describe("x", x), describe("weight", weight), describe("targets", targets), c_int64(ignore_index)
    outputs = describe("out", out, True), describe("lse", lse, True)
    launch(functions.sylvite_linear_cross_entropy, out, is_invariant, *inputs, *outputs)


class _LinearCrossEntropy(Derivatives, operator="linear_cross_entropy"):
    def __init__(self, name: str, arguments: tuple[Any, ...], is_needed: tuple[bool, ...]) -> None:
        super().__init__(name, arguments, is_needed)
        self.ignore_index: int = arguments[3]

    def to_save(self, *arguments: Any) -> Tensors:
        return arguments[:3]

    def results_to_save(self, results: Any) -> Tensors:
        return (results[1],)

    def gradients(self, gradient: Tensor, *saved: Any) -> Tensors:
        needs_x, needs_weight, *_ = self.is_needed
        of_x, of_weight = _gradients(*saved, gradient, self.ignore_index, needs_x, needs_weight)
        return of_x if needs_x else None, of_weight if needs_weight else None, None, None


def _new_gradients(x: Tensor, weight: Tensor, *rest: object) -> tuple[Tensor, Tensor]:
    needs_x, needs_weight = rest[-2:]
    return x.new_empty(x.shape if needs_x else 0), weight.new_empty(weight.shape if needs_weight else 0)


def _compute_gradients(
    results: tuple[Tensor, Tensor],
    is_invariant: bool,
    x: Tensor,
    weight: Tensor,
    targets: Tensor,
    lse: Tensor,
    upstream: Tensor,
    ignore_index: int,
    needs_x: bool,
    needs_weight: bool,
) -> None:
    """A block of classes at a time, so that only that much of the weight's gradient is in FP32."""
    of_x, of_weight = results
    require_storage("weight", weight)
    x = as_matrix("x", x)
    (rows, width), classes = x.shape, weight.shape[0]
    if x.numel() == 0:
        of_weight.zero_()
        return
    targets, lse = reshaped("targets", widened_targets(targets), rows), lse.reshape(rows)
    upstream = upstream.reshape(rows).where((targets >= 0) & (targets < classes), math.nan)
    upstream = upstream.where(targets != ignore_index, 0)
    unit: Tensor | float = 1.0
    if x.dtype == torch.float16 and not is_invariant:
        unit = _unit_for_fp16(upstream)
        upstream = upstream / unit

    block = x.new_empty(min(rows, _ROWS), min(-(-classes // _LINE) * _LINE, _CLASSES))
    x_sums = x.new_empty(rows if needs_x else 0, width, dtype=torch.float32)
    weight_sums = x.new_empty(min(classes, _CLASSES) if needs_weight else 0, width, dtype=torch.float32)
    for first_class in range(0, classes, _CLASSES):
        part, own_targets = weight[first_class : first_class + _CLASSES], targets - first_class
        for first_row in range(0, rows, _ROWS):
            own = slice(first_row, first_row + _ROWS)
            of_logits = block[: rows - first_row, : len(part)]
            tensors = {"x": x[own], "weight": part, "targets": own_targets[own], "lse": lse[own]}
            tensors |= {"upstream": upstream[own], "out": of_logits}
            launch(functions.sylvite_logit_gradients, block, is_invariant, *map(describe, tensors, tensors.values()))
            if needs_x:
                _add_product(x_sums[own], first_class > 0, is_invariant, of_logits, part)
            if needs_weight:
                _add_product(weight_sums[: len(part)], first_row > 0, is_invariant, of_logits.T, x[own])
        if needs_weight:
            torch.mul(weight_sums[: len(part)], unit, out=of_weight[first_class : first_class + _CLASSES])
    if needs_x:
        torch.mul(x_sums, unit, out=of_x.view(rows, width))


def _unit_for_fp16(upstream: Tensor) -> Tensor:
    """A power of two that brings the largest near FP16's limit. A small probability's gradient would underflow."""
    _, exponent = torch.frexp(upstream.nan_to_num(0, 0, 0).abs().amax())
    return torch.exp2((exponent - 15).clamp(min=-126).float())


def _add_product(sums: Tensor, has_begun: bool, is_invariant: bool, a: Tensor, b: Tensor) -> None:
    out = describe("out", sums, True)
    operands = describe("x", a), describe("weight", b.T)
    launch(functions.sylvite_linear, sums, is_invariant, *operands, None, 0, out if has_begun else None, out)


_INPUTS = "Tensor x, Tensor weight, Tensor targets"
_losses = define(
    "linear_cross_entropy", f"{_INPUTS}, int ignore_index", _new_losses, _compute_losses, "(Tensor, Tensor)"
)
_gradients = define(
    "linear_cross_entropy_backward",
    f"{_INPUTS}, Tensor lse, Tensor upstream, int ignore_index, bool needs_x, bool needs_weight",
    _new_gradients,
    _compute_gradients,
    "(Tensor, Tensor)",
)
