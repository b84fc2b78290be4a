"""Softmax and its kin."""

from collections.abc import Callable
from ctypes import c_int64
from functools import partial

import torch
from torch import Tensor

from sylvite._library import functions
from sylvite.torch._checks import checked_dim, require_rank
from sylvite.torch._launch import launch
from sylvite.torch._operators import define, new_like
from sylvite.torch._tensors import describe
from sylvite.torch._views import even_lines, even_rows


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
    return _cross_entropy(logits, targets, ignore_index)


def _compute(function: Callable[..., int], out: Tensor, is_invariant: bool, x: Tensor, dim: int) -> None:
    x = even_lines(x, dim)
    launch(function, out, is_invariant, describe("x", x), dim, describe("out", out))


def _new_losses(logits: Tensor, *_: object) -> Tensor:
    return logits.new_empty(logits.shape[:-1], dtype=torch.float32)


def _compute_losses(out: Tensor, is_invariant: bool, logits: Tensor, targets: Tensor, ignore_index: int) -> None:
    logits, targets = even_rows(logits), targets.contiguous()
    inputs = describe("logits", logits), describe("targets", targets), c_int64(ignore_index)
    launch(functions.sylvite_cross_entropy, out, is_invariant, *inputs, describe("out", out))


_softmax = define("softmax", "Tensor x, int dim", new_like, partial(_compute, functions.sylvite_softmax))
_log_softmax = define("log_softmax", "Tensor x, int dim", new_like, partial(_compute, functions.sylvite_log_softmax))
_cross_entropy = define(
    "cross_entropy", "Tensor logits, Tensor targets, int ignore_index", _new_losses, _compute_losses
)
