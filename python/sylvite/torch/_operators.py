"""Registers custom operators, and lets plain eager calls pass the dispatcher by."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch._C import _are_functorch_transforms_active, _is_tracing, _len_torch_dispatch_stack
from torch._compile import _disable_dynamo
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

from sylvite.torch._autograd import autograd_kernel
from sylvite.torch._checks import require_dense
from sylvite.torch._invariance import mode
from sylvite.torch._tensors import is_symbolic, require_storage

_Result = TypeVar("_Result")
_Places = list[tuple[int, str]]  # The index and name of each parameter that takes a tensor.

_LIBRARY: Any = torch.library.Library("sylvite", "FRAGMENT")  # type: ignore[no-untyped-call]
_PLAIN_TYPES = {Tensor, torch.nn.Parameter}


def define(
    name: str,
    parameters: str,
    allocate: Callable[..., _Result],
    compute: Callable[..., None],
    results: str = "Tensor",
) -> Callable[..., _Result]:
    """Makes torch.ops.sylvite.`name`, whose last parameter is the batch-invariant mode, and a function that calls it.

    `allocate(*arguments)` makes the results, and `compute(results, is_invariant, *arguments)` fills them.
    PyTorch takes sizes a microsecond sooner one by one than as a tuple, so `allocate` gives them that way.
    """
    qualified = f"sylvite::{name}"
    schema = f"({parameters}, bool batch_invariant) -> {results}"
    torch.library.define(qualified, schema, lib=_LIBRARY, tags=[torch.Tag.pt2_compliant_tag])
    dispatch = getattr(torch.ops.sylvite, name).default
    places = [(i, each.name) for i, each in enumerate(dispatch._schema.arguments) if "Tensor" in str(each.type)]

    def run(*arguments: Any) -> _Result:
        out = allocate(*arguments[:-1])
        compute(out, arguments[-1], *arguments[:-1])
        return out

    def run_fake(*arguments: Any) -> _Result:
        _require_one_device(_tensors(places, arguments))
        return allocate(*arguments[:-1])

    # PyTorch's compiler would otherwise trace into a kernel that runs beside a graph break.
    _LIBRARY.impl(name, _disable_dynamo(run), "CompositeExplicitAutograd")
    _LIBRARY.impl(name, _disable_dynamo(autograd_kernel(name, dispatch, run)), "Autograd", with_keyset=True)
    torch.library.register_fake(qualified, run_fake, lib=_LIBRARY)

    def call(*arguments: Any) -> _Result:
        out: _Result
        if is_dynamo_compiling():
            out = dispatch(*arguments, mode.is_invariant)
            return out
        if not _needs_dispatcher(places, arguments):
            try:
                out = allocate(*arguments)
                compute(out, mode.is_invariant, *arguments)
                return out
            except (RuntimeError, ValueError):
                # Rare kinds of tensor are looked for only now, since each test would slow every call.
                if not any(map(is_symbolic, _checked_tensors(places, arguments))):
                    raise
        _checked_tensors(places, arguments)
        out = dispatch(*arguments, mode.is_invariant)
        return out

    return call


def new_like(x: Tensor, *_: object) -> Tensor:
    """The `allocate` of an operator whose result is like its first argument."""
    return torch.empty_like(x, memory_format=torch.contiguous_format)


def _needs_dispatcher(places: _Places, arguments: tuple[Any, ...]) -> bool:
    """Whether autograd, a subclass, a mode or a transform must see the call."""
    for index, _ in places:
        tensor = arguments[index]
        if tensor is not None and (
            type(tensor) not in _PLAIN_TYPES or (tensor.requires_grad and torch.is_grad_enabled()) or tensor.is_neg()
        ):
            return True
    return bool(
        forward_ad._current_level >= 0
        or _len_torch_dispatch_stack()
        or is_in_torch_dispatch_mode()  # Modes that trace before autograd are not on that stack.
        or _are_functorch_transforms_active()
        or _is_tracing()
    )


def _tensors(places: _Places, arguments: tuple[Any, ...]) -> dict[str, Tensor]:
    return {name: arguments[index] for index, name in places if arguments[index] is not None}


def _checked_tensors(places: _Places, arguments: tuple[Any, ...]) -> list[Tensor]:
    """Refuses what the dispatcher would refuse obscurely, or would copy unchecked."""
    tensors = _tensors(places, arguments)
    for name, tensor in tensors.items():
        require_dense(name, tensor)
        if (tensor.is_neg() or tensor.is_conj()) and type(tensor) in _PLAIN_TYPES and not is_symbolic(tensor):
            require_storage(name, tensor)
    return list(tensors.values())


def _require_one_device(tensors: dict[str, Tensor]) -> None:
    """One meta tensor makes the dispatcher skip the kernel, which would leave a real result unwritten."""
    (first_name, first), *others = tensors.items()
    for name, tensor in others:
        if tensor.device != first.device:
            raise ValueError(f"{name} is on {tensor.device}, but must be on {first.device}, as {first_name} is")
