"""Normalisation over the last dimensions."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from sylvite.torch._checks import checked_integer, checked_number, require_dense, require_rank, require_shape
from sylvite.torch._operators import define, new_like

Shape = int | Sequence[int]

_FP32_EPS = torch.finfo(torch.float32).eps


def rms_norm(
    x: Tensor,
    weight: Tensor | None = None,
    eps: float | None = 1e-6,
    *,
    normalized_shape: Shape | None = None,
    residual: Tensor | None = None,
    out: Tensor | tuple[Tensor, Tensor] | None = None,
) -> Any:
    """x / sqrt(mean(x**2) + eps) * weight

    The mean is over the last dimensions: those of `normalized_shape`, or else those of `weight`, or else one.
    With `residual` it gives the norm of x + residual, and that sum.
    """
    eps, row_rank = rms_eps(eps), checked_row_rank(x, weight, None, normalized_shape)
    if residual is None:
        return _rms_norm(x, weight, None, eps, row_rank, out=out)
    return _add_rms_norm(x, weight, None, eps, row_rank, residual, out=out)


def layer_norm(
    x: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    *,
    normalized_shape: Shape | None = None,
    residual: Tensor | None = None,
    out: Tensor | tuple[Tensor, Tensor] | None = None,
) -> Any:
    """(x - mean(x)) / sqrt(variance(x) + eps) * weight + bias, with dimensions and `residual` as in `rms_norm`."""
    eps, row_rank = checked_number("eps", eps), checked_row_rank(x, weight, bias, normalized_shape)
    if residual is None:
        return _layer_norm(x, weight, bias, eps, row_rank, out=out)
    return _add_layer_norm(x, weight, bias, eps, row_rank, residual, out=out)


def rms_eps(eps: float | None) -> float:
    """None, which is nn.RMSNorm's default, means what it does there."""
    return _FP32_EPS if eps is None else checked_number("eps", eps)


def checked_row_rank(x: Tensor, weight: Tensor | None, bias: Tensor | None, normalized_shape: Shape | None) -> int:
    """How many dimensions a norm is over."""
    require_rank("x", x, 1)
    if normalized_shape is None:
        name, first = ("bias", bias) if weight is None else ("weight", weight)
        if first is None or require_rank(name, first, 1) == 1:
            return 1  # The C API checks the rest.
        require_dense(name, first)
        name, shape = f"{name}.shape", list(first.shape)
    else:
        sizes = normalized_shape if isinstance(normalized_shape, Sequence) else [normalized_shape]
        name, shape = "normalized_shape", [checked_integer("a size in normalized_shape", size) for size in sizes]

    require_dense("x", x)
    if not shape or list(x.shape[-len(shape) :]) != shape:
        raise ValueError(f"{name} is {shape}, but must be the last one or more sizes of x.shape, {list(x.shape)}")
    for other_name, other in (("weight", weight), ("bias", bias)):
        if other is not None:
            require_shape(other_name, other, shape, f"as {name} is")
    return len(shape)


def _new_norm_and_sum(x: Tensor, *_: object) -> tuple[Tensor, Tensor]:
    return new_like(x), new_like(x)


_rms_norm = define("rms_norm", new_like)
_layer_norm = define("layer_norm", new_like)
_add_rms_norm = define("add_rms_norm", _new_norm_and_sum)
_add_layer_norm = define("add_layer_norm", _new_norm_and_sum)
