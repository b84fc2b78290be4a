"""Sums and extremes, over some dimensions or all. They are computed in FP32."""

import builtins
from collections.abc import Sequence

import torch
from torch import Tensor

from sylvite.torch._checks import checked_dim, require_rank, require_storage, result_dtype
from sylvite.torch._operators import define, define_composite
from sylvite.torch._views import has_even_lines, in_memory_order, merge_dims

Dims = int | Sequence[int] | None

_REDUCTIONS = {"sum": 1, "mean": 2, "max": 3, "min": 4, "amax": 5}


def sum(
    x: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: torch.dtype | None = None, out: Tensor | None = None
) -> Tensor:
    """`dtype` is the result's: by default that of `x`, or FP32 if that is FP8."""
    return _apply("sum", x, dim, keepdim, dtype, out)


def mean(
    x: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: torch.dtype | None = None, out: Tensor | None = None
) -> Tensor:
    """See `sum`."""
    return _apply("mean", x, dim, keepdim, dtype, out)


def max(
    x: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: torch.dtype | None = None, out: Tensor | None = None
) -> Tensor:
    """The values, with no indices."""
    return _apply("max", x, dim, keepdim, dtype, out)


def min(
    x: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: torch.dtype | None = None, out: Tensor | None = None
) -> Tensor:
    """The values, with no indices."""
    return _apply("min", x, dim, keepdim, dtype, out)


def amax(
    x: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: torch.dtype | None = None, out: Tensor | None = None
) -> Tensor:
    """The largest magnitude, as FP8 scaling uses the word. For torch.amax, use `max`."""
    return _apply("amax", x, dim, keepdim, dtype, out)


def _apply(
    reduction: str, x: Tensor, dim: Dims, keepdim: bool, dtype: torch.dtype | None, out: Tensor | None
) -> Tensor:
    dims, code = _checked_dims(x, dim), _REDUCTIONS[reduction]
    if dtype is not None or out is not None or x.itemsize == 1:  # Otherwise it is None, which is quicker to pass.
        dtype = result_dtype("dtype", dtype, out, torch.float32 if x.itemsize == 1 else x.dtype)
    if dims is None:
        return _reduce(x, code, None, bool(keepdim), dtype, out=out)
    if len(dims) == 1 and (x.dim() <= 2 or (x.layout == torch.strided and x.is_contiguous())):
        return _reduce(x, code, dims[0], bool(keepdim), dtype, out=out)
    return _reduce_view(x, code, dims, bool(keepdim), dtype, out=out)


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


def _new_totals(x: Tensor, _: int, dims: Dims, keepdim: bool, dtype: torch.dtype | None) -> Tensor:
    reduced = range(x.dim()) if dims is None else [dims] if isinstance(dims, int) else dims
    sizes = [1 if dim in reduced else size for dim, size in enumerate(x.shape) if keepdim or dim not in reduced]
    return x.new_empty(sizes, dtype=dtype)


def _compute_in_place(out: Tensor, x: Tensor, reduction: int, dims: Sequence[int], *_: object) -> None:
    """Reads `x` where it lies, if any order of its dimensions allows that."""
    require_storage("x", x)
    if len(dims) > 1:
        x, dims = merge_dims(x, dims)
    if len(dims) > 1:
        # Dimensions that don't merge take a pass each. The longest goes first, and leaves the fewest totals, in FP32.
        longest = [builtins.max(dims, key=x.size)]
        totals = _new_totals(x, reduction, longest, True, torch.float32)
        _compute_in_place(totals, x, reduction, longest)
        return _compute_in_place(out, totals, reduction, dims)
    dim, order = dims[0], in_memory_order(x)
    out = out.view(*x.shape[:dim], 1, *x.shape[dim + 1 :])
    if has_even_lines(x, dim) or not has_even_lines(x.permute(order), order.index(dim)):
        _reduce(x, reduction, dim, True, out.dtype, out=out)
    else:  # The totals are copied, since they are fewer than the elements of `x`.
        out.permute(order).copy_(_reduce(x.permute(order), reduction, order.index(dim), True, out.dtype))


_reduce = define("reduce", _new_totals)
_reduce_view = define_composite(
    "reduce_view",
    "Tensor x, int reduction, int[] dims, bool keepdim, ScalarType? dtype",
    "Tensor",
    _new_totals,
    _compute_in_place,
)
