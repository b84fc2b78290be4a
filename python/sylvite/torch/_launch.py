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
