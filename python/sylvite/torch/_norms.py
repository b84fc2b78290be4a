"""Normalisation over the last dimensions."""

from collections.abc import Callable, Sequence
from functools import partial
from struct import Struct

import torch
from torch import Tensor

from sylvite._library import functions, pointers
from sylvite.torch._checks import checked_integer, checked_number, require_dense, require_rank, require_shape
from sylvite.torch._launch import launch
from sylvite.torch._operators import define, new_like
from sylvite.torch._tensors import describe
from sylvite.torch._views import as_matrix, even_rows, reshaped

Shape = int | Sequence[int]

_FP32_EPS = torch.finfo(torch.float32).eps
_NORM_ARGS = Struct("N4P16xf4x")  # sylvite_norm_args, with no residual.


def rms_norm(
    x: Tensor, weight: Tensor | None = None, eps: float | None = 1e-6, *, normalized_shape: Shape | None = None
) -> Tensor:
    """x / sqrt(mean(x**2) + eps) * weight

    The mean is over the last dimensions: those of `normalized_shape`, or else those of `weight`, or else one.
    """
    return _rms_norm(x, weight, None, rms_eps(eps), checked_row_rank(x, weight, None, normalized_shape))


def layer_norm(
    x: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    *,
    normalized_shape: Shape | None = None,
) -> Tensor:
    """(x - mean(x)) / sqrt(variance(x) + eps) * weight + bias, over dimensions as in `rms_norm`."""
    return _layer_norm(x, weight, bias, checked_number("eps", eps), checked_row_rank(x, weight, bias, normalized_shape))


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


def _compute(
    function: Callable[..., int],
    out: Tensor,
    is_invariant: bool,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
    row_rank: int,
) -> None:
    if row_rank > 1:
        x = as_matrix("x", x, row_rank)
        weight = None if weight is None else reshaped("weight", weight, weight.numel())
        bias = None if bias is None else reshaped("bias", bias, bias.numel())
        out = out.view(x.shape)
    rows = even_rows("x", x)
    if rows is not x:
        out = out.view(rows.shape)
    tensors = describe("x", rows), describe("out", out, True), describe("weight", weight), describe("bias", bias)
    launch(function, out, is_invariant, _NORM_ARGS.pack(_NORM_ARGS.size, *pointers(tensors), eps))


_PARAMETERS = "Tensor x, Tensor? weight, Tensor? bias, float eps, int row_rank"
_rms_norm = define("rms_norm", _PARAMETERS, new_like, partial(_compute, functions.sylvite_rms_norm))
_layer_norm = define("layer_norm", _PARAMETERS, new_like, partial(_compute, functions.sylvite_layer_norm))
