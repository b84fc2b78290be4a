"""The checks that must come before an operator is called. It and the C API make the rest."""

import operator
import os
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

_Key = TypeVar("_Key")


def is_sharded(x: object) -> bool:
    """Without importing torch.distributed.tensor, which takes a second."""
    return type(x).__name__ == "DTensor"


def require_dense(name: str, x: object) -> None:
    if not isinstance(x, Tensor):
        raise TypeError(f"{name} is a {type(x).__name__}, but must be a tensor") from None
    if x.is_nested:
        raise ValueError(f"{name} is a nested tensor, but must be a dense one; pad it, or pass its values") from None
    if x.layout != torch.strided:
        raise ValueError(f"{name}.layout is {x.layout}, but must be torch.strided; use to_dense()") from None
    if x.is_quantized:
        raise ValueError(f"{name}.dtype is {x.dtype}, which Sylvite has no kernel for") from None


def require_rank(name: str, x: Tensor, least: int, most: int | None = None) -> int:
    if not isinstance(x, Tensor):
        require_dense(name, x)
    rank = x.dim()
    if rank < least or (most is not None and rank > most):
        require_dense(name, x)
        wanted = f"at least {least}" if most is None else " or ".join(map(str, range(least, most + 1)))
        raise ValueError(f"{name}.shape is {list(x.shape)}, but its rank must be {wanted}")
    return rank


def require_shape(name: str, x: Tensor, shape: Sequence[int], reason: str) -> None:
    require_dense(name, x)
    if x.shape != tuple(shape):
        raise ValueError(f"{name}.shape is {list(x.shape)}, but must be {list(shape)}, {reason}")


def checked_integer(name: str, value: Any) -> int:
    if isinstance(value, (int, torch.SymInt)):
        return value  # type: ignore[return-value]
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"{name} is {value!r}, but must be an integer") from None


def checked_dim(x: Tensor, dim: int) -> int:
    """Counted from the front. As in PyTorch, a 0-D tensor counts as having one dimension."""
    rank = require_rank("x", x, 0) or 1
    if type(dim) is not int:
        dim = checked_integer("dim", dim)
    if not -rank <= dim < rank:
        require_dense("x", x)
        raise IndexError(f"dim is {dim}, but must be from {-rank} to {rank - 1}, since x.shape is {list(x.shape)}")
    return dim % rank


def checked_number(name: str, value: float) -> float:
    # A tensor's derivative would be lost.
    if type(value) is not float and (isinstance(value, Tensor) or not hasattr(value, "__float__")):
        raise TypeError(f"{name} is {value!r}, but must be a number")
    return float(value)


def checked_path(name: str, path: str | os.PathLike[str]) -> bytes:
    if b"\0" in (encoded := os.fsencode(path)):
        raise ValueError(f"{name} is {path!r}, but must not hold a null character")
    return encoded


def checked_dtype(name: str, dtype: torch.dtype) -> torch.dtype:
    if not isinstance(dtype, torch.dtype):
        raise TypeError(f"{name} is {dtype!r}, but must be a torch.dtype")
    return dtype


def result_dtype(name: str, given: torch.dtype | None, out: object, default: torch.dtype) -> torch.dtype:
    """Where it is not given, it is that of `out`, if there is one."""
    if given is not None:
        return checked_dtype(name, given)
    if out is None:
        return default
    first = out[0] if isinstance(out, (tuple, list)) and out else out
    return first.dtype if isinstance(first, Tensor) else default


def nearest_sixteen_bit(dtype: torch.dtype) -> torch.dtype:
    """Only FP16 stays FP16, since BF16 has the range of the wider types."""
    return torch.float16 if dtype == torch.float16 else torch.bfloat16


def code_of(name: str, value: _Key, codes: Mapping[_Key, int]) -> int:
    if value not in codes:
        raise ValueError(f"{name} is {value!r}, but must be one of {', '.join(repr(key) for key in codes)}")
    return codes[value]


def require_storage(name: str, x: Tensor) -> None:
    """For a tensor that PyTorch is about to read or write: it would go past the end of a storage."""
    if torch.compiler.is_compiling() or not torch._C._has_storage(x) or x.numel() == 0:
        return
    last = sum((size - 1) * stride for size, stride in zip(x.shape, x.stride(), strict=True))
    needed, held = (x.storage_offset() + last + 1) * x.itemsize, x.untyped_storage().nbytes()
    if needed > held:
        raise ValueError(
            f"{name}'s storage has {held} bytes, but its elements need {needed}; it was freed or shrunk, as FSDP does "
            "to a parameter between uses"
        )
