"""Sums and extremes, along one dimension or over all. They are computed in FP32."""

import torch
from torch import Tensor

from sylvite._library import ALL_DIMS, functions
from sylvite.torch._checks import checked_dim, code_of, require_rank
from sylvite.torch._launch import launch
from sylvite.torch._operators import define
from sylvite.torch._tensors import describe
from sylvite.torch._views import even_lines

_REDUCTIONS = {"sum": 1, "mean": 2, "max": 3, "min": 4, "amax": 5}


def sum(x: Tensor, dim: int | None = None, keepdim: bool = False, *, dtype: torch.dtype | None = None) -> Tensor:
    """`dtype` is the result's: by default that of `x`, or FP32 if that is FP8."""
    return _apply("sum", x, dim, keepdim, dtype)


def mean(x: Tensor, dim: int | None = None, keepdim: bool = False, *, dtype: torch.dtype | None = None) -> Tensor:
    """See `sum`."""
    return _apply("mean", x, dim, keepdim, dtype)


def max(x: Tensor, dim: int | None = None, keepdim: bool = False, *, dtype: torch.dtype | None = None) -> Tensor:
    """The values, with no indices."""
    return _apply("max", x, dim, keepdim, dtype)


def min(x: Tensor, dim: int | None = None, keepdim: bool = False, *, dtype: torch.dtype | None = None) -> Tensor:
    """The values, with no indices."""
    return _apply("min", x, dim, keepdim, dtype)


def amax(x: Tensor, dim: int | None = None, keepdim: bool = False, *, dtype: torch.dtype | None = None) -> Tensor:
    """The largest magnitude, as FP8 scaling uses the word. For torch.amax, use `max`."""
    return _apply("amax", x, dim, keepdim, dtype)


def _apply(reduction: str, x: Tensor, dim: int | None, keepdim: bool, dtype: torch.dtype | None) -> Tensor:
    require_rank("x", x, 0)
    dtype = dtype or (torch.float32 if x.dtype.itemsize == 1 else x.dtype)
    return _reduce(x, reduction, None if dim is None else checked_dim(x, dim), keepdim, dtype)


def _new_totals(x: Tensor, _: str, dim: int | None, keepdim: bool, dtype: torch.dtype) -> Tensor:
    sizes = [*x.shape]
    first, end = (0, len(sizes)) if dim is None else (dim, dim + 1)
    sizes[first:end] = [1] * (end - first) if keepdim else []
    return x.new_empty(size=sizes, dtype=dtype)


def _compute(out: Tensor, is_invariant: bool, x: Tensor, reduction: str, dim: int | None, *_: object) -> None:
    x, code = even_lines(x, dim), code_of("reduction", reduction, _REDUCTIONS)
    along = ALL_DIMS if dim is None else dim
    launch(functions.sylvite_reduce, out, is_invariant, describe("x", x), code, along, describe("out", out))


_reduce = define("reduce", "Tensor x, str reduction, int? dim, bool keepdim, ScalarType dtype", _new_totals, _compute)
