"""Sums and extremes, over some dimensions or all. They are computed in FP32."""

import builtins
from collections.abc import Sequence

import torch
from torch import Tensor

from sylvite._library import ALL_DIMS, functions
from sylvite.torch._checks import checked_dim, checked_dtype, require_rank
from sylvite.torch._launch import launch
from sylvite.torch._operators import define
from sylvite.torch._tensors import describe
from sylvite.torch._views import even_lines, even_whole, has_even_lines, merge_dims, order_for_even_lines

Dims = int | Sequence[int] | None

_REDUCTIONS = {"sum": 1, "mean": 2, "max": 3, "min": 4, "amax": 5}


def sum(x: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: torch.dtype | None = None) -> Tensor:
    """`dtype` is the result's: by default that of `x`, or FP32 if that is FP8."""
    return _apply("sum", x, dim, keepdim, dtype)


def mean(x: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: torch.dtype | None = None) -> Tensor:
    """See `sum`."""
    return _apply("mean", x, dim, keepdim, dtype)


def max(x: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: torch.dtype | None = None) -> Tensor:
    """The values, with no indices."""
    return _apply("max", x, dim, keepdim, dtype)


def min(x: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: torch.dtype | None = None) -> Tensor:
    """The values, with no indices."""
    return _apply("min", x, dim, keepdim, dtype)


def amax(x: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: torch.dtype | None = None) -> Tensor:
    """The largest magnitude, as FP8 scaling uses the word. For torch.amax, use `max`."""
    return _apply("amax", x, dim, keepdim, dtype)


def _apply(reduction: str, x: Tensor, dim: Dims, keepdim: bool, dtype: torch.dtype | None) -> Tensor:
    dims = _checked_dims(x, dim)
    dtype = dtype or (torch.float32 if x.dtype.itemsize == 1 else x.dtype)
    return _reduce(x, reduction, dims, bool(keepdim), checked_dtype("dtype", dtype))


def _checked_dims(x: Tensor, dim: Dims) -> list[int] | None:
    """In order, counted from the front, or None for all. As in PyTorch, an empty sequence means all."""
    if dim is None:
        require_rank("x", x, 0)
        return None
    if isinstance(dim, int) or not isinstance(dim, Sequence):
        dims = [checked_dim(x, dim)]
        return dims if x.dim() > 0 else None
    rank = require_rank("x", x, 0)
    dims = sorted(checked_dim(x, each) for each in dim)
    if len(set(dims)) < len(dims):
        raise ValueError(f"dim is {dim!r}, but must not name a dimension twice")
    return dims if 0 < len(dims) < rank else None


def _new_totals(x: Tensor, _: str, dims: Sequence[int] | None, keepdim: bool, dtype: torch.dtype) -> Tensor:
    if dims is None:
        return x.new_empty(size=[1] * x.dim() if keepdim else [], dtype=dtype)
    sizes = [*x.shape]
    for dim in dims[::-1]:
        if keepdim:
            sizes[dim] = 1
        else:
            del sizes[dim]
    return x.new_empty(size=sizes, dtype=dtype)


def _compute(
    out: Tensor, is_invariant: bool, x: Tensor, reduction: str, dims: Sequence[int] | None, *_: object
) -> None:
    if dims is None:
        lines, along = even_whole(x), ALL_DIMS
        if lines is not x:
            out = out.view(())
    elif len(dims) > 1:
        return _compute_by_stages(out, is_invariant, x, reduction, dims)
    elif has_even_lines(x, dims[0]):
        lines, along = x, dims[0]
    elif order := order_for_even_lines(x, dims[0]):
        return _compute_permuted(out, is_invariant, x, reduction, dims[0], order)
    else:
        lines, along = even_lines(x, dims[0])
        out = _view_as_totals(out, lines, along)
    arguments = describe("x", lines), _REDUCTIONS[reduction], along, describe("out", out, True)
    launch(functions.sylvite_reduce, out, is_invariant, *arguments)


def _compute_permuted(out: Tensor, is_invariant: bool, x: Tensor, reduction: str, dim: int, order: list[int]) -> None:
    """The totals are copied, since they are fewer than the elements of `x`."""
    permuted, dims = x.permute(order), [order.index(dim)]
    totals = _new_totals(permuted, reduction, dims, True, out.dtype)
    _compute(totals, is_invariant, permuted, reduction, dims)
    _view_as_totals(out, x, dim).permute(order).copy_(totals)


def _compute_by_stages(out: Tensor, is_invariant: bool, x: Tensor, reduction: str, dims: Sequence[int]) -> None:
    """Dimensions that don't merge take a pass each. The longest goes first, and leaves the fewest totals, in FP32."""
    x, dims = merge_dims(x, dims)
    if len(dims) == 1:
        return _compute(_view_as_totals(out, x, dims[0]), is_invariant, x, reduction, dims)
    longest = [builtins.max(dims, key=x.size)]
    totals = _new_totals(x, reduction, longest, True, torch.float32)
    _compute(totals, is_invariant, x, reduction, longest)
    _compute_by_stages(out, is_invariant, totals, reduction, dims)


def _view_as_totals(out: Tensor, x: Tensor, dim: int) -> Tensor:
    return out.view(*x.shape[:dim], 1, *x.shape[dim + 1 :])


_reduce = define(
    "reduce", "Tensor x, str reduction, int[]? dims, bool keepdim, ScalarType dtype", _new_totals, _compute
)
