"""Gives the C API the strides that it takes, with a copy only where no view has them."""

from collections.abc import Iterable

from torch import Tensor


def _count_runs(x: Tensor, dims: Iterable[int]) -> int:
    """How many evenly spaced dimensions `dims` merge into."""
    runs, outer_stride = 0, None
    for dim in dims:
        if x.size(dim) > 1:
            runs += outer_stride != x.size(dim) * x.stride(dim)
            outer_stride = x.stride(dim)
    return runs


def even_rows(x: Tensor) -> Tensor:
    """Its leading dimensions merge into one."""
    return x if x.dim() <= 2 or x.is_contiguous() or _count_runs(x, range(x.dim() - 1)) <= 1 else x.contiguous()


def even_lines(x: Tensor, dim: int | None) -> Tensor:
    """The dimensions other than `dim` merge into two."""
    if x.is_contiguous():
        return x
    if dim is None:
        runs = _count_runs(x, sorted(range(x.dim()), key=x.stride, reverse=True))
    else:
        runs = _count_runs(x, range(dim)) + _count_runs(x, range(dim + 1, x.dim()))
    return x if runs <= 2 else x.contiguous()
