"""The checks that must come before an output can be allocated. The C API makes the rest."""

from collections.abc import Mapping
from typing import TypeVar

from torch import Tensor

_Key = TypeVar("_Key")


def require_rank(name: str, x: Tensor, least: int, most: int | None = None) -> int:
    if not isinstance(x, Tensor):
        raise TypeError(f"{name} is a {type(x).__name__}, but must be a tensor")
    rank = x.dim()
    if rank < least or (most is not None and rank > most):
        wanted = least if least == most else f"at least {least}"
        raise ValueError(f"{name}.shape is {list(x.shape)}, but its rank must be {wanted}")
    return rank


def checked_dim(x: Tensor, dim: int) -> int:
    """Counted from the front."""
    rank = require_rank("x", x, 1)
    if not isinstance(dim, int):
        raise TypeError(f"dim is {dim!r}, but must be one integer")
    if not -rank <= dim < rank:
        raise IndexError(f"dim is {dim}, but must be from {-rank} to {rank - 1}, since x.shape is {list(x.shape)}")
    return dim % rank


def checked_eps(eps: float) -> float:
    if not isinstance(eps, (int, float)):
        raise TypeError(f"eps is {eps!r}, but must be a number")
    return float(eps)


def code_of(name: str, value: _Key, codes: Mapping[_Key, int]) -> int:
    if value not in codes:
        raise ValueError(f"{name} is {value!r}, but must be one of {', '.join(repr(key) for key in codes)}")
    return codes[value]
