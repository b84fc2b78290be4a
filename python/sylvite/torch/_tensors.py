"""Describes tensors to the C API, which takes it on trust that their memory is there."""

import functools
import struct

import torch
from torch import Tensor

from sylvite import _library
from sylvite._library import TENSORS

_TYPES = {
    torch.bfloat16: 1,
    torch.float16: 2,
    torch.float32: 3,
    torch.float64: 4,
    torch.float8_e4m3fn: 5,
    torch.float8_e5m2: 6,
    torch.int8: 7,
    torch.int16: 8,
    torch.int32: 9,
    torch.int64: 10,
    torch.uint8: 11,
    torch.bool: 15,
}
_TENSOR_BYTES = TENSORS[0].size
_HEAD = struct.Struct("NP")  # A sylvite_tensor's size and pointer. The rest is the same from call to call.


def describe(name: str, tensor: Tensor | None, is_new: bool = False) -> bytes | None:
    """A sylvite_tensor. The caller keeps `tensor` alive until the launch. A new tensor's storage needs no check."""
    if tensor is None:
        return None
    memory = _library.DEVICE if tensor.is_cuda else _library.HOST
    if memory == _library.HOST and not tensor.is_cpu:
        raise ValueError(f"{name} is on {tensor.device}, but must be on a CUDA device or the CPU")
    try:
        tail, span = _pack_tail(tensor.dtype, memory, tensor.shape, tensor.stride())
    except IndexError:
        raise ValueError(f"{name} has {tensor.dim()} dimensions, but the limit is {_library.MAX_RANK}") from None
    except KeyError:
        raise ValueError(f"{name}.dtype is {tensor.dtype}, which Sylvite has no kernel for") from None
    pointer = tensor.data_ptr()
    if span and not is_new:
        storage = tensor.untyped_storage()
        start = storage.data_ptr()
        if not start or pointer + span > start + storage.nbytes():
            raise _storage_error(name, tensor)
    return _HEAD.pack(_TENSOR_BYTES, pointer) + tail


@functools.lru_cache(maxsize=4096)
def _pack_tail(dtype: torch.dtype, memory: int, shape: torch.Size, strides: tuple[int, ...]) -> tuple[bytes, int]:
    """What follows a sylvite_tensor's pointer, and the bytes that the tensor spans."""
    rank, code, span = len(shape), _TYPES[dtype], _span(shape, strides) * dtype.itemsize
    return TENSORS[rank].pack(0, 0, code, memory, rank, *shape, *strides)[_HEAD.size :], span


def describe_halves(name: str, tensor: Tensor | None) -> tuple[bytes | None, bytes | None]:
    """The first and the second half of an even number of rows. One element serves as both."""
    whole = describe(name, tensor)
    if whole is None:
        return None, None
    tail, offset = _halve(whole[_HEAD.size :])
    _, pointer = _HEAD.unpack_from(whole)
    return _HEAD.pack(_TENSOR_BYTES, pointer) + tail, _HEAD.pack(_TENSOR_BYTES, pointer and pointer + offset) + tail


@functools.lru_cache(maxsize=4096)
def _halve(tail: bytes) -> tuple[bytes, int]:
    """What follows the pointer of each half, and the bytes from the first half to the second."""
    _, _, code, memory, rank, *sizes = TENSORS[-1].unpack(bytes(_HEAD.size) + tail)
    if sizes[:rank].count(1) == rank:
        return tail, 0
    sizes[0] //= 2
    offset = sizes[0] * sizes[_library.MAX_RANK] * _library.functions.sylvite_type_bytes(code)
    return TENSORS[-1].pack(0, 0, code, memory, rank, *sizes)[_HEAD.size :], offset


def _span(shape: torch.Size, strides: tuple[int, ...]) -> int:
    """The elements from a tensor's first to its last."""
    if 0 in shape:
        return 0
    return 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))


def _bytes_needed(tensor: Tensor) -> int:
    span = _span(tensor.shape, tensor.stride())
    return (int(tensor.storage_offset()) + span) * tensor.itemsize if span else 0


def require_storage(name: str, tensor: Tensor) -> None:
    """For a tensor that is about to be copied: PyTorch itself would read past the end of its storage."""
    if _bytes_needed(tensor) > tensor.untyped_storage().nbytes():
        raise _storage_error(name, tensor)


def _storage_error(name: str, tensor: Tensor) -> ValueError:
    return ValueError(
        f"{name}'s storage has {tensor.untyped_storage().nbytes()} bytes, but its elements need "
        f"{_bytes_needed(tensor)}; it was freed or shrunk, as FSDP does to a parameter between uses"
    )


def is_symbolic(tensor: Tensor) -> bool:
    """Whether it stands for values that are not in its own memory: it is meta, lazy zeros, or a transform's wrapper."""
    return (
        tensor.is_meta
        or tensor._is_zerotensor()
        or not torch._C._has_storage(tensor)
        or torch._is_functional_tensor(tensor)
    )
