"""Calls the C API on PyTorch's current stream."""

import ctypes
from collections.abc import Callable

import torch
from torch import Tensor

from sylvite import _library
from sylvite._library import OPTIONS

_ERRORS: dict[int, type[Exception]] = {
    _library.INVALID_ARGUMENT: ValueError,
    _library.UNSUPPORTED: NotImplementedError,
    _library.OUT_OF_MEMORY: torch.OutOfMemoryError,
}

_Scratch = list[Tensor | BaseException]


@ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t, ctypes.py_object)  # type: ignore[untyped-decorator]
def _allocate(size: int, scratch: _Scratch) -> int:
    """Scratch memory is PyTorch's, so that its cache, its limits and its graphs all count it."""
    try:
        block = torch.empty(size, dtype=torch.uint8, device="cuda")
    except BaseException as error:  # It can't pass through C, so `launch` raises it.
        scratch.append(error)
        return 0
    scratch.append(block)
    return block.data_ptr()


_ALLOCATE = ctypes.cast(_allocate, ctypes.c_void_p).value


def launch(function: Callable[..., int], out: Tensor, is_invariant: bool, *arguments: object) -> None:
    """Calls `function` on the device of `out`. Its options follow `arguments`."""
    ordinal, stream = out.get_device(), 0
    if ordinal >= 0:
        # The public forms of these two take longer than the launch.
        if ordinal != torch._C._cuda_getDevice():
            with torch.cuda.device(ordinal):
                return launch(function, out, is_invariant, *arguments)
        stream = torch._C._cuda_getCurrentRawStream(ordinal)

    scratch: _Scratch = []
    options = OPTIONS.pack(OPTIONS.size, stream, is_invariant, _ALLOCATE, id(scratch))
    status = function(*arguments, options)
    if not status:
        return
    if scratch and isinstance(scratch[-1], BaseException):
        raise scratch.pop()  # type: ignore[misc]
    if status == _library.OUT_OF_MEMORY and ordinal >= 0 and not torch.cuda.is_current_stream_capturing():
        # A kernel could not be loaded, and PyTorch's cache may be holding the room for it.
        torch.cuda.empty_cache()
        status = function(*arguments, options)
    if status:
        raise _ERRORS.get(status, RuntimeError)(_library.last_error())
