"""Softmax and its kin."""

import torch
from torch import Tensor

from sylvite.torch._checks import checked_dim, checked_integer, require_rank
from sylvite.torch._operators import define, new_like


def softmax(x: Tensor, dim: int = -1, *, out: Tensor | None = None) -> Tensor:
    """As torch.softmax."""
    return _softmax(x, checked_dim(x, dim), out=out)


def log_softmax(x: Tensor, dim: int = -1, *, out: Tensor | None = None) -> Tensor:
    """As torch.log_softmax."""
    return _log_softmax(x, checked_dim(x, dim), out=out)


def cross_entropy(logits: Tensor, targets: Tensor, ignore_index: int = -100, *, out: Tensor | None = None) -> Tensor:
    """Each row's loss, in FP32. The classes lie along the last dimension."""
    require_rank("logits", logits, 1)
    return _cross_entropy(logits, targets, checked_ignore_index(ignore_index), out=out)


def checked_ignore_index(ignore_index: int) -> int:
    ignore_index = checked_integer("ignore_index", ignore_index)
    if not -(2**63) <= ignore_index < 2**63:
        raise ValueError(f"ignore_index is {ignore_index}, but must fit in 64 bits")
    return ignore_index


def new_losses(logits: Tensor, *_rest: object) -> Tensor:
    return logits.new_empty(logits.shape[:-1], dtype=torch.float32)


_softmax = define("softmax", new_like)
_log_softmax = define("log_softmax", new_like)
_cross_entropy = define("cross_entropy", new_losses)
