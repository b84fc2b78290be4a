"""Gives the C API the ranks and strides that it takes, with a copy only where no view has them."""

import itertools
import math
from collections.abc import Iterable, Sequence

from torch import Tensor

from sylvite._library import MAX_RANK
from sylvite.torch._tensors import require_storage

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


def _in_memory_order(x: Tensor) -> list[int]:
    return sorted(range(x.dim()), key=x.stride, reverse=True)


def packed(name: str, x: Tensor) -> Tensor:
    """x.contiguous(), but safe if its storage was freed."""
    if x.is_contiguous():
        return x
    require_storage(name, x)
    return x.contiguous()


def reshaped(name: str, x: Tensor, *shape: int) -> Tensor:
    """x.reshape(shape), but safe if its storage was freed."""
    require_storage(name, x)
    return x.reshape(shape)


def is_transposed(x: Tensor) -> bool:
    """Whether it is contiguous along another dimension than its last of more than one element."""
    if x.is_contiguous():
        return False
    strides = [stride for size, stride in zip(x.shape, x.stride(), strict=True) if size > 1]
    return 1 in strides[:-1] and strides[-1] != 1


def as_matrix(name: str, x: Tensor, row_rank: int = 1) -> Tensor:
    """The last `row_rank` dimensions make a row."""
    return reshaped(name, x, math.prod(x.shape[:-row_rank]), math.prod(x.shape[-row_rank:]))


def even_rows(name: str, x: Tensor) -> Tensor:
    """Its leading dimensions merge into one. They stay apart, for the sake of messages, unless there are too many."""
    rank = x.dim()
    if not 0 < rank <= MAX_RANK:
        return as_matrix(name, x)
    return x if rank <= 2 or x.is_contiguous() or _count_runs(x, range(rank - 1)) <= 1 else packed(name, x)


def has_even_lines(x: Tensor, dim: int) -> bool:
    """Whether the C API takes its rank, and the dimensions other than `dim` merge into two."""
    rank = x.dim()
    if not 0 < rank <= MAX_RANK:
        return False
    return x.is_contiguous() or _count_runs(x, range(dim)) + _count_runs(x, range(dim + 1, rank)) <= 2


def even_lines(x: Tensor, dim: int) -> tuple[Tensor, int]:
    """It then has even lines. If the rank changes, it is to 3, and `dim` is then 1."""
    if has_even_lines(x, dim):
        return x, dim
    if 0 < x.dim() <= MAX_RANK:
        return packed("x", x), dim
    before, length, after = (math.prod(sizes) for sizes in (x.shape[:dim], x.shape[dim : dim + 1], x.shape[dim + 1 :]))
    return reshaped("x", x, before, length, after), 1


def order_for_even_lines(x: Tensor, dim: int) -> list[int] | None:
    """The order of its dimensions in memory, if it has even lines in that order."""
    require_storage("x", x)
    order = _in_memory_order(x)
    return order if has_even_lines(x.permute(order), order.index(dim)) else None


def even_whole(x: Tensor) -> Tensor:
    """Its dimensions, in some order, merge into two."""
    rank = x.dim()
    if rank > MAX_RANK:
        return as_matrix("x", x)
    if x.is_contiguous() or _count_runs(x, _in_memory_order(x)) <= 2:
        return x
    return packed("x", x)


def merge_dims(x: Tensor, dims: Sequence[int]) -> tuple[Tensor, list[int]]:
    """A view in which `dims`, whose elements may come in any order, are as few as can be; and where those are.

    None merge across another dimension, lest a row's order of summation depend on how many rows there are.
    """
    require_storage("x", x)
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
