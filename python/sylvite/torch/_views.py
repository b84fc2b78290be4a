"""Finds views of a tensor that a reduction can read without a copy."""

import itertools
from collections.abc import Iterable, Sequence

from torch import Tensor

_MAX_RANK = 8
_LARGEST_SIZE = 2**31 - 65536  # Of one dimension.


def _count_runs(x: Tensor, dims: Iterable[int]) -> int:
    """How many evenly spaced dimensions `dims` merge into."""
    runs, outer_stride = 0, None
    shape, strides = x.shape, x.stride()
    for dim in dims:
        if shape[dim] > 1:
            runs += outer_stride != shape[dim] * strides[dim]
            outer_stride = strides[dim]
    return runs


def in_memory_order(x: Tensor) -> list[int]:
    return sorted(range(x.dim()), key=x.stride, reverse=True)


def has_even_lines(x: Tensor, dim: int) -> bool:
    """Whether the C API takes its rank, and the dimensions other than `dim` merge into two."""
    rank = x.dim()
    if not 0 < rank <= _MAX_RANK:
        return False
    return x.is_contiguous() or _count_runs(x, range(dim)) + _count_runs(x, range(dim + 1, rank)) <= 2


def merge_dims(x: Tensor, dims: Sequence[int]) -> tuple[Tensor, list[int]]:
    """A view in which `dims`, whose elements may come in any order, are as few as can be; and where those are.

    None merge across another dimension, lest a row's order of summation depend on how many rows there are.
    """
    sizes: list[int] = []
    strides: list[int] = []
    merged: list[int] = []
    for is_given, neighbours in itertools.groupby(range(x.dim()), key=lambda dim: dim in dims):
        steps = [(x.stride(dim), x.size(dim)) for dim in neighbours]
        if is_given:
            steps = _merge_steps(steps)
            merged += range(len(sizes), len(sizes) + len(steps))
        strides += [stride for stride, _ in steps]
        sizes += [size for _, size in steps]
    if not merged:  # Each had one element.
        return x, [dims[0]]
    return x.as_strided(sizes, strides), merged


def _merge_steps(steps: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """The fewest pairs of a stride and a size that reach the same elements, outermost first."""
    runs: list[tuple[int, int]] = []
    for stride, size in sorted(step for step in steps if step[1] != 1):
        inner_stride, inner_size = runs[-1] if runs else (-1, 1)
        if stride == inner_stride * inner_size and size * inner_size <= _LARGEST_SIZE:
            runs[-1] = inner_stride, size * inner_size
        else:
            runs.append((stride, size))
    return runs[::-1]
