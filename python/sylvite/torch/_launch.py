"""Describes tensors to the C API, and calls it on PyTorch's current stream."""

import ctypes
from collections.abc import Callable

import torch
from torch import Tensor

from sylvite import _library
from sylvite._library import OPTIONS, TENSORS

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
_ERRORS: dict[int, type[Exception]] = {
    _library.INVALID_ARGUMENT: ValueError,
    _library.UNSUPPORTED: NotImplementedError,
    _library.OUT_OF_MEMORY: torch.OutOfMemoryError,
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


def launch(function: Callable[..., int], out: Tensor, is_invariant: bool, *arguments: object) -> None:
    """Calls `function` on the device of `out`. Its options follow `arguments`."""
    ordinal, stream = out.get_device(), 0
    if ordinal >= 0:
        # The public forms of these two take longer than the launch.
        if ordinal != torch._C._cuda_getDevice():
            with torch.cuda.device(ordinal):
                return launch(function, out, is_invariant, *arguments)
        stream = torch._C._cuda_getCurrentRawStream(ordinal)

    is_captured = stream != 0 and torch.cuda.is_current_stream_capturing()
    status = 0
    if not is_captured:
        status = function(*arguments, OPTIONS.pack(OPTIONS.size, stream, 0, 0, 0, 0, 0, is_invariant))
    # Memory nodes would slow a graph. And when the GPU is full, PyTorch's cache may still have room.
    if is_captured or (status == _library.OUT_OF_MEMORY and ordinal >= 0):
        size = _scratch_bytes(function, ordinal, is_invariant, arguments)
        workspace = out.new_empty(size, dtype=torch.uint8)
        options = OPTIONS.pack(OPTIONS.size, stream, 0, 0, 0, workspace.data_ptr(), size, is_invariant)
        status = function(*arguments, options)
    if status:
        raise _ERRORS.get(status, RuntimeError)(_library.last_error())


def _scratch_bytes(
    function: Callable[..., int], ordinal: int, is_invariant: bool, arguments: tuple[object, ...]
) -> int:
    """0 if the arguments are bad, which the real call then reports."""
    choice = _library.Choice(ctypes.sizeof(_library.Choice))
    dry_run = ctypes.addressof(_library.device(ordinal))
    function(*arguments, OPTIONS.pack(OPTIONS.size, 0, 0, ctypes.addressof(choice), dry_run, 0, 0, is_invariant))
    return int(choice.scratch_bytes)
