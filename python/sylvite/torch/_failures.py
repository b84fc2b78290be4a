"""Turns the dispatcher's errors into ones that name the argument. No call that succeeds pays for these checks."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import torch
from torch import Tensor

from sylvite.torch._checks import require_dense

# The stable ABI can't raise these types, so python/binding starts its messages with these words.
_BAD_ARGUMENT, _NOT_IMPLEMENTED, _OUT_OF_MEMORY = "Bad argument: ", "Not implemented: ", "CUDA out of memory. "


def named_tensors(operator: Any, arguments: tuple[Any, ...]) -> list[tuple[str, Tensor]]:
    """What was given for the parameters that take tensors."""
    return [
        (parameter.name, tensor)
        for parameter, value in zip(operator._schema.arguments, arguments, strict=False)
        if "Tensor" in (kind := str(parameter.type)) and (value is not None or kind == "Tensor")
        for tensor in (value if kind.startswith("List") else [value])
    ]


def require_one_device(tensors: list[tuple[str, Tensor]]) -> None:
    """One meta tensor makes the dispatcher skip the kernel, which would leave a real result unwritten."""
    (first_name, first), *others = tensors
    for name, tensor in others:
        if tensor.device != first.device:
            raise ValueError(
                f"{name} is on {tensor.device}, but must be on {first.device}, as {first_name} is"
            ) from None


def recover(error: Exception, operator: Any, arguments: tuple[Any, ...]) -> Any:
    """Raises what the caller should see, unless a second try succeeds."""
    lacks_room = type(error) is RuntimeError and str(error).startswith(_OUT_OF_MEMORY)
    if lacks_room and "Tried to allocate" not in str(error) and not torch.cuda.is_current_stream_capturing():
        # A kernel could not be loaded, and PyTorch's cache may be holding the room for it.
        torch.cuda.empty_cache()
        try:
            return operator(*arguments)
        except (RuntimeError, ValueError) as second:
            error = second
    _require_usable(named_tensors(operator, arguments))
    _raise_as_python(error)


@contextmanager
def python_errors() -> Iterator[None]:
    """For calls into the binding that take no second try."""
    try:
        yield
    except (RuntimeError, ValueError) as error:
        _raise_as_python(error)


def _raise_as_python(error: Exception) -> NoReturn:
    if str(error).startswith(_BAD_ARGUMENT):
        raise ValueError(str(error).removeprefix(_BAD_ARGUMENT)) from None
    if str(error).startswith(_OUT_OF_MEMORY):
        raise torch.OutOfMemoryError(str(error)) from None
    if str(error).startswith(_NOT_IMPLEMENTED):
        raise NotImplementedError(str(error).removeprefix(_NOT_IMPLEMENTED)) from None
    raise error


def _require_usable(tensors: list[tuple[str, Tensor]]) -> None:
    for name, tensor in tensors:
        require_dense(name, tensor)
        if tensor.device.type not in ("cpu", "cuda", "meta"):
            raise ValueError(f"{name} is on {tensor.device}, but must be on a CUDA device or the CPU") from None
        if tensor.is_complex():
            raise ValueError(f"{name}.dtype is {tensor.dtype}, which Sylvite has no kernel for") from None
    require_one_device(tensors)
