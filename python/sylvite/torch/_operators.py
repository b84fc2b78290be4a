"""Completes the operators of python/binding.

Each is there as torch.ops.sylvite_kernels.NAME, which is all C++. torch.ops.sylvite.NAME calls that, and has the
derivatives. It costs several times as much, so only a call that may be differentiated takes it.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Protocol, TypeVar

import torch
from torch import Tensor
from torch._C import _any_requires_grad, _are_functorch_transforms_active, _is_tracing, _len_torch_dispatch_stack
from torch._compile import _disable_dynamo
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

import sylvite
from sylvite.torch._autograd import autograd_kernel, has_derivatives, may_be_differentiated
from sylvite.torch._checks import is_sharded, require_dense, require_shape, require_storage
from sylvite.torch._failures import named_tensors, recover, require_one_device
from sylvite.torch._invariance import batch_invariant, mode
from sylvite.torch._sharding_rules import register_sharding_rules
from sylvite.torch._tracing import assume_constant_result

_Result = TypeVar("_Result", covariant=True)

torch.ops.load_library(Path(sylvite.__file__).with_name("libsylvite_torch.so"))  # type: ignore[no-untyped-call]
kernels: Any = torch.ops.sylvite_kernels

_LIBRARY: Any = torch.library.Library("sylvite", "FRAGMENT")  # type: ignore[no-untyped-call]
_KERNELS: Any = torch.library.Library("sylvite_kernels", "FRAGMENT")  # type: ignore[no-untyped-call]


class Operator(Protocol[_Result]):
    """It takes the schema's arguments but the last, which is the batch-invariant mode."""

    def __call__(self, *arguments: Any, out: Any = None) -> _Result: ...


def define(name: str, allocate: Callable[..., _Result]) -> Operator[_Result]:
    """`allocate(*arguments)` makes tensors like the results, for tracing."""
    overloads = getattr(kernels, name)
    kernel, direct = overloads.default, overloads.default._op
    _complete(_KERNELS, kernel, allocate)
    torch.library.register_fake(overloads.out, partial(_check_devices, overloads.out), lib=_KERNELS)
    for overload in (kernel, overloads.out):
        _KERNELS.impl(overload, torch.library.fallthrough_kernel, "Autograd")

    def run(*arguments: Any) -> Any:
        try:
            return direct(*arguments)
        except (RuntimeError, ValueError) as error:
            return recover(error, kernel, arguments)

    recorded = _define_recorded(name, "(" + str(kernel._schema).partition("(")[2], allocate, run)

    def call(*arguments: Any, out: Any = None) -> Any:
        if out is not None:
            return _write(overloads.out, arguments, _checked_out(kernel, arguments, out), out)
        if is_dynamo_compiling():
            if any(map(is_sharded, arguments)):
                register_sharding_rules()
            operator = recorded if may_be_differentiated() or _is_exporting() else kernel
            return operator(*arguments, mode.is_invariant)
        try:
            return (recorded if _must_be_recorded(arguments) else direct)(*arguments, mode.is_invariant)
        except (RuntimeError, ValueError) as error:
            if any(map(is_sharded, arguments)) and register_sharding_rules():
                return call(*arguments)
            return recover(error, kernel, (*arguments, mode.is_invariant))

    return call


def define_composite(
    name: str, parameters: str, results: str, allocate: Callable[..., _Result], compute: Callable[..., None]
) -> Operator[_Result]:
    """An operator of several calls. `compute(results, *arguments)` fills what `allocate(*arguments)` made."""

    def run(*arguments: Any) -> _Result:
        with batch_invariant(arguments[-1]), torch.no_grad():
            compute(made := allocate(*arguments[:-1]), *arguments[:-1])
        return made

    recorded = _define_recorded(name, f"({parameters}, bool batch_invariant) -> {results}", allocate, run)

    def call(*arguments: Any, out: Any = None) -> Any:
        if not is_dynamo_compiling():
            for tensor_name, tensor in named_tensors(recorded, arguments):
                require_dense(tensor_name, tensor)
        if out is None:
            return recorded(*arguments, mode.is_invariant)
        _checked_out(recorded, arguments, out)
        made = recorded(*arguments, mode.is_invariant)
        require_shape("out", out, made.shape, "as the result's is")
        if (out.dtype, out.device) != (made.dtype, made.device):
            raise ValueError(f"out is {out.dtype} on {out.device}, but must be {made.dtype} on {made.device}")
        require_storage("out", out)
        return out.copy_(made)

    return call


def new_like(x: Tensor, *_: object) -> Tensor:
    """The `allocate` of an operator whose result is like its first argument."""
    return torch.empty_like(x, memory_format=torch.contiguous_format)


def _define_recorded(name: str, schema: str, allocate: Callable[..., Any], run: Callable[..., Any]) -> Any:
    torch.library.define(f"sylvite::{name}", schema, lib=_LIBRARY, tags=[torch.Tag.pt2_compliant_tag])
    operator = getattr(torch.ops.sylvite, name).default
    # PyTorch's compiler would otherwise trace into a kernel that runs beside a graph break.
    _LIBRARY.impl(name, _disable_dynamo(run), "CompositeExplicitAutograd")
    _LIBRARY.impl(name, _disable_dynamo(autograd_kernel(name, operator, run)), "Autograd", with_keyset=True)
    _complete(_LIBRARY, operator, allocate)
    return operator


def _complete(library: Any, operator: Any, allocate: Callable[..., Any]) -> None:
    def run_fake(*arguments: Any) -> Any:
        _check_devices(operator, *arguments)
        return allocate(*arguments[:-1])

    def resolve_signs(*arguments: Any) -> Any:
        """As PyTorch would, but it would copy a tensor whose storage was freed."""
        for name, tensor in named_tensors(operator, arguments):
            require_storage(name, tensor)
        return operator(*torch.utils._pytree.tree_map_only(Tensor, Tensor.resolve_neg, arguments))

    torch.library.register_fake(operator, run_fake, lib=library)
    library.impl(operator, _disable_dynamo(resolve_signs), "Negative")


def _check_devices(operator: Any, *arguments: Any) -> None:
    require_one_device(named_tensors(operator, arguments))


@assume_constant_result
def _is_exporting() -> bool:
    """So marked, it is run. If it is traced, PyTorch 2.11 takes it to be true."""
    return torch.compiler.is_exporting()


def _must_be_recorded(arguments: tuple[Any, ...]) -> bool:
    """Whether autograd may need the call, now or when a trace of it is run."""
    return bool(
        (torch.is_grad_enabled() and _any_requires_grad(*arguments))
        or forward_ad._current_level >= 0
        or _len_torch_dispatch_stack()
        or is_in_torch_dispatch_mode()  # Modes that trace before autograd are not on that stack.
        or _are_functorch_transforms_active()
        or _is_tracing()
    )


def _checked_out(operator: Any, arguments: tuple[Any, ...], out: Any) -> list[Tensor]:
    count = _result_count(operator)
    if count > 1 and not (isinstance(out, (tuple, list)) and len(out) == count):
        raise TypeError(f"out is a {type(out).__name__}, but must be a tuple of {count} tensors, one for each result")
    tensors = list(out) if count > 1 else [out]
    for tensor in tensors:
        require_dense("out", tensor)
    given = [x for x in (*arguments, *tensors) if isinstance(x, Tensor)]
    needs_gradient = torch.is_grad_enabled() and any(x.requires_grad for x in given)
    if needs_gradient or (forward_ad._current_level >= 0 and has_derivatives(tuple(given))):
        raise RuntimeError("out is given, but a call with out has no derivatives; leave it out, or use torch.no_grad()")
    return tensors


@assume_constant_result
def _result_count(operator: Any) -> int:
    return len(operator._schema.returns)


def _write(operator: Any, arguments: tuple[Any, ...], tensors: list[Tensor], out: Any) -> Any:
    arguments = *arguments, mode.is_invariant, tensors
    if is_dynamo_compiling():
        operator(*arguments)
    else:
        try:
            operator(*arguments)
        except (RuntimeError, ValueError) as error:
            recover(error, operator, arguments)
        torch.autograd.graph.increment_version(tensors)
    return out if len(tensors) == 1 else tuple(tensors)
