"""Softmax and its kin."""

from collections.abc import Callable
from ctypes import c_int64
from functools import partial

import torch
from torch import Tensor

from sylvite._library import MAX_RANK, functions
from sylvite.torch._checks import checked_dim, checked_integer, require_rank, require_shape
from sylvite.torch._launch import launch
from sylvite.torch._operators import define, new_like
from sylvite.torch._tensors import describe, require_storage
from sylvite.torch._views import even_lines, even_rows, is_transposed, packed, reshaped

_NARROW_INTEGERS = {torch.uint8, torch.int8, torch.int16, torch.int32}


def softmax(x: Tensor, dim: int = -1) -> Tensor:
    """As torch.softmax."""
    return _softmax(x, checked_dim(x, dim))


def log_softmax(x: Tensor, dim: int = -1) -> Tensor:
    """As torch.log_softmax."""
    return _log_softmax(x, checked_dim(x, dim))


def cross_entropy(logits: Tensor, targets: Tensor, ignore_index: int = -100) -> Tensor:
    """Each row's loss, in FP32. The classes lie along the last dimension."""
    require_rank("logits", logits, 1)
    require_rank("targets", targets, 0)
    ignore_index = checked_integer("ignore_index", ignore_index)
    if not -(2**63) <= ignore_index < 2**63:
        raise ValueError(f"ignore_index is {ignore_index}, but must fit in 64 bits")
    return _cross_entropy(logits, targets, ignore_index)


def widened_targets(targets: Tensor) -> Tensor:
    """As int64, if they are narrower integers. The C API refuses any other type."""
    if targets.dtype not in _NARROW_INTEGERS:
        return targets
    require_storage("targets", targets)
    return targets.long()


def _compute(function: Callable[..., int], out: Tensor, is_invariant: bool, x: Tensor, dim: int) -> None:
    if is_transposed(x):  # The result is not, so the kernel would scatter its stores, which is slower than a copy.
        x = packed("x", x)
    lines, dim = even_lines(x, dim)
    if lines is not x:
        out = out.view(lines.shape)
    launch(function, out, is_invariant, describe("x", lines), dim, describe("out", out, True))


def _new_losses(logits: Tensor, *_rest: object) -> Tensor:
    *leading, _ = logits.shape
    return logits.new_empty(size=leading, dtype=torch.float32)


def _compute_losses(out: Tensor, is_invariant: bool, logits: Tensor, targets: Tensor, ignore_index: int) -> None:
    if logits.dim() > MAX_RANK:  # The C API will see only its rows.
        require_shape("targets", targets, out.shape, "one for each row of logits")
        targets, out = reshaped("targets", targets, out.numel()), out.flatten()
    logits, targets = even_rows("logits", logits), packed("targets", widened_targets(targets))
    inputs = describe("logits", logits), describe("targets", targets), c_int64(ignore_index)
    launch(functions.sylvite_cross_entropy, out, is_invariant, *inputs, describe("out", out, True))


_softmax = define("softmax", "Tensor x, int dim", new_like, partial(_compute, functions.sylvite_softmax))
_log_softmax = define("log_softmax", "Tensor x, int dim", new_like, partial(_compute, functions.sylvite_log_softmax))
_cross_entropy = define(
    "cross_entropy", "Tensor logits, Tensor targets, int ignore_index", _new_losses, _compute_losses
)
