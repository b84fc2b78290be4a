"""Describes tensors to the C API."""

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
}
_TENSOR_BYTES = TENSORS[0].size


def describe(name: str, tensor: Tensor | None) -> bytes | None:
    """A sylvite_tensor. The caller keeps `tensor` alive until the launch."""
    if tensor is None:
        return None
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} is a {type(tensor).__name__}, but must be a tensor")
    memory = _library.DEVICE if tensor.is_cuda else _library.HOST
    if memory == _library.HOST and not tensor.is_cpu:
        raise ValueError(f"{name} is on {tensor.device}, but must be on a CUDA device or the CPU")
    shape = tensor.shape
    rank = len(shape)
    try:
        layout, code = TENSORS[rank], _TYPES[tensor.dtype]
    except IndexError:
        raise ValueError(f"{name} has {rank} dimensions, but the limit is {_library.MAX_RANK}") from None
    except KeyError:
        raise ValueError(f"{name}.dtype is {tensor.dtype}, which Sylvite has no kernel for") from None
    return layout.pack(_TENSOR_BYTES, tensor.data_ptr(), code, memory, rank, *shape, *tensor.stride())
