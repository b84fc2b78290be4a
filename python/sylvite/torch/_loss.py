"""The cross-entropy of a linear layer, whose logits are never all in memory."""

import math
from typing import Any

import torch
from torch import Tensor

from sylvite.torch._autograd import Derivatives, Tensors
from sylvite.torch._checks import require_rank, require_storage
from sylvite.torch._invariance import mode
from sylvite.torch._operators import define, define_composite
from sylvite.torch._products import linear, new_layer_output
from sylvite.torch._softmax import checked_ignore_index, new_losses

# The backward pass holds the gradients of this many logits, in 256 MB. Its sums' order must not follow the row count.
_ROWS, _CLASSES = 16384, 8192
_LINE = 64  # Elements in a line of the cache.


def linear_cross_entropy(
    x: Tensor, weight: Tensor, targets: Tensor, ignore_index: int = -100, *, out: Tensor | None = None
) -> Tensor:
    """cross_entropy(x @ weight.T, targets): each row's loss, in FP32. The logits are neither stored nor rounded."""
    require_rank("x", x, 1)
    require_rank("weight", weight, 2, 2)
    both = None if out is None else (out, new_losses(x))
    return _losses(x, weight, targets, checked_ignore_index(ignore_index), out=both)[0]


def _new_losses_and_lse(x: Tensor, *_rest: object) -> tuple[Tensor, Tensor]:
    return new_losses(x), new_losses(x)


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
    for name, tensor in (("x", x), ("weight", weight), ("targets", targets)):
        require_storage(name, tensor)
    x = x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
    (rows, width), classes = x.shape, weight.shape[0]
    if x.numel() == 0:
        of_weight.zero_()
        return
    targets, lse = targets.reshape(rows).long(), lse.reshape(rows)
    upstream = upstream.reshape(rows).where((targets >= 0) & (targets < classes), math.nan)
    upstream = upstream.where(targets != ignore_index, 0)
    unit: Tensor | float = 1.0
    if x.dtype == torch.float16 and not mode.is_invariant:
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
            _logit_gradients(x[own], part, own_targets[own], lse[own], upstream[own], out=of_logits)
            if needs_x:
                _add_product(x_sums[own], first_class > 0, of_logits, part)
            if needs_weight:
                _add_product(weight_sums[: len(part)], first_row > 0, of_logits.T, x[own])
        if needs_weight:
            torch.mul(weight_sums[: len(part)], unit, out=of_weight[first_class : first_class + _CLASSES])
    if needs_x:
        torch.mul(x_sums, unit, out=of_x.view(rows, width))


def _unit_for_fp16(upstream: Tensor) -> Tensor:
    """A power of two that brings the largest near FP16's limit. A small probability's gradient would underflow."""
    _, exponent = torch.frexp(upstream.nan_to_num(0, 0, 0).abs().amax())
    return torch.exp2((exponent - 15).clamp(min=-126).float())


def _add_product(sums: Tensor, has_begun: bool, a: Tensor, b: Tensor) -> None:
    linear(a, b.T, residual=sums if has_begun else None, out=sums)


_losses = define("linear_cross_entropy", _new_losses_and_lse)
_logit_gradients = define("logit_gradients", new_layer_output)
_gradients = define_composite(
    "linear_cross_entropy_backward",
    "Tensor x, Tensor weight, Tensor targets, Tensor lse, Tensor upstream, int ignore_index, bool needs_x, "
    "bool needs_weight",
    "(Tensor, Tensor)",
    _new_gradients,
    _compute_gradients,
)
