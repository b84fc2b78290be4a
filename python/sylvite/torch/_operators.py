"""Registers custom operators, and lets plain eager calls pass the dispatcher by."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch._C import _are_functorch_transforms_active, _is_tracing, _len_torch_dispatch_stack
from torch.compiler import is_compiling

from sylvite.torch._invariance import mode

_Result = TypeVar("_Result")
Backward = Callable[[Any, Tensor], tuple[Tensor | None, ...]]

_PLAIN_TYPES = {Tensor, torch.nn.Parameter}
_OTHER_TYPES = {type(None), bool, int, float, str, torch.dtype}  # Quicker to rule out than by isinstance.


def define(
    name: str,
    parameters: str,
    allocate: Callable[..., _Result],
    compute: Callable[..., None],
    backward: Backward | None = None,
    results: str = "Tensor",
) -> Callable[..., _Result]:
    """Makes torch.ops.sylvite.`name`, whose last parameter is the batch-invariant mode, and a function that calls it.

    `allocate(*arguments)` makes the results, and `compute(results, is_invariant, *arguments)` fills them.
    PyTorch takes sizes a microsecond sooner one by one than as a tuple, so `allocate` gives them that way.
    `backward` finds the arguments in `context.saved_tensors` and `context.arguments`.
    """

    def run(*arguments: Any) -> _Result:
        out = allocate(*arguments[:-1])
        compute(out, arguments[-1], *arguments[:-1])
        return out

    schema = f"({parameters}, bool batch_invariant) -> {results}"
    operator = torch.library.custom_op(f"sylvite::{name}", run, mutates_args=(), schema=schema)
    operator.register_fake(lambda *arguments: allocate(*arguments[:-1]))
    if backward is not None:
        operator.register_autograd(backward, setup_context=_save_arguments)
    else:
        operator.register_autograd(_refusal(name), setup_context=_save_shapes)
    dispatch: Callable[..., _Result] = getattr(torch.ops.sylvite, name).default

    def call(*arguments: Any) -> _Result:
        if is_compiling() or _needs_dispatcher(arguments):
            return dispatch(*arguments, mode.is_invariant)
        out = allocate(*arguments)
        compute(out, mode.is_invariant, *arguments)
        return out

    return call


def new_like(x: Tensor, *_: object) -> Tensor:
    """The `allocate` of an operator whose result is like its first argument."""
    return torch.empty_like(x, memory_format=torch.contiguous_format)


def _needs_dispatcher(arguments: tuple[Any, ...]) -> bool:
    """Whether autograd, a subclass, a mode or a transform must see the call."""
    for argument in arguments:
        kind = type(argument)
        if kind in _PLAIN_TYPES:
            if (argument.requires_grad and torch.is_grad_enabled()) or argument.is_meta or argument.is_neg():
                return True
        elif kind not in _OTHER_TYPES and isinstance(argument, Tensor):
            return True
    return bool(_len_torch_dispatch_stack() or _are_functorch_transforms_active() or _is_tracing())


def _save_arguments(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    ctx.save_for_backward(*(value if isinstance(value, Tensor) else None for value in inputs))
    ctx.arguments = [None if isinstance(value, Tensor) else value for value in inputs]


def _save_shapes(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    ctx.shapes = [(value.shape, value.dtype) if isinstance(value, Tensor) else None for value in inputs]


def _refusal(name: str) -> Callable[..., tuple[Tensor | None, ...]]:
    def backward(context: Any, gradient: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        return tuple(
            _refuse_gradient(gradient, *shape, name) if is_needed else None
            for shape, is_needed in zip(context.shapes, context.needs_input_grad, strict=True)
        )

    return backward


# An operator, since torch.compile traces a backward pass that may never run.
@torch.library.custom_op("sylvite::refuse_gradient", mutates_args=())
def _refuse_gradient(gradient: Tensor, shape: list[int], dtype: torch.dtype, name: str) -> Tensor:
    raise NotImplementedError(f"sylvite.torch.{name} has no gradient; only matmul and linear have")


_refuse_gradient.register_fake(lambda gradient, shape, dtype, name: gradient.new_empty(shape, dtype=dtype))
