"""Joins operators to autograd, in reverse and forward mode. One with no derivatives raises when they are needed.

torch.library.register_autograd drops tangents in silence, and fails under torch.func. A plain autograd.Function is
lost when a graph is traced. So, as PyTorch's own operators do, these record themselves from within the dispatcher,
once for each level of torch.func.
"""

from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad
from torch.autograd.function import _SingleLevelFunction

from sylvite.torch._invariance import batch_invariant

Tensors = tuple[Tensor | None, ...]

_DEVICES = (torch._C.DispatchKey.CPU, torch._C.DispatchKey.CUDA)
_NO_DERIVATIVE = (
    "sylvite.torch.{} has no {}; only matmul, grouped_mm, linear, gated_linear, the norms, softmax and its kin have, "
    "and linear_cross_entropy has a first gradient. Detach its inputs, or use PyTorch's own"
)


class Derivatives:
    """One call's derivatives. A subclass gives those of the operator that it names; this class refuses.

    Tuples have a place for each argument. Formulas must be made of operators that have derivatives themselves.
    """

    of_operator: ClassVar[dict[str, type["Derivatives"]]] = {}

    def __init_subclass__(cls, operator: str) -> None:
        Derivatives.of_operator[operator] = cls

    def __init__(self, name: str, arguments: tuple[Any, ...], is_needed: tuple[bool, ...]) -> None:
        self.name, self.is_needed = name, is_needed
        self.shapes: list[Any] = [value.shape if isinstance(value, Tensor) else None for value in arguments]
        self.dtypes: list[Any] = [value.dtype if isinstance(value, Tensor) else None for value in arguments]

    def to_save(self, *arguments: Any) -> Tensors:
        """What `gradients` is given. A saved tensor stays in memory, and may not be written to."""
        return ()

    def results_to_save(self, results: Any) -> Tensors:
        """What `gradients` is given after those."""
        return ()

    def gradients_of_all(self, of_results: Tensors, *saved: Any) -> Tensors:
        """From those of the results, some of which may be None."""
        return self.gradients(next(gradient for gradient in of_results if gradient is not None), *saved)

    def gradients(self, gradient: Tensor, *saved: Any) -> Tensors:
        if may_be_differentiated():  # A compiler would drop a deferred refusal if only its derivative were used.
            raise NotImplementedError(_NO_DERIVATIVE.format(self.name, "gradient"))
        return tuple(
            _refuse_gradient(gradient, shape, dtype, self.name) if is_needed else None
            for shape, dtype, is_needed in zip(self.shapes, self.dtypes, self.is_needed, strict=True)
        )

    def tangent(self, primals: tuple[Any, ...], tangents: Tensors) -> Any:
        raise NotImplementedError(_NO_DERIVATIVE.format(self.name, "forward-mode derivative"))


def may_be_differentiated() -> bool:
    """Whether a derivative that is computed now may have its own taken."""
    return torch.is_grad_enabled() or forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active()


def autograd_kernel(name: str, operator: Any, run: Callable[..., Any]) -> Callable[..., Any]:
    """What the dispatcher calls for `operator`, which `run` computes. Its last parameter is the invariant mode."""
    title = "Sylvite" + name.title().replace("_", "")  # It shows in a result's grad_fn.
    function: Any = type(title, (_Recorded, torch.autograd.Function), {})
    record = super(torch.autograd.Function, function).apply  # This skips what Function adds for torch.func.
    # A Function would send the call through every level of torch.func again.
    at_one_level: Any = type(title, (_Recorded,), {})

    def kernel(keys: torch.DispatchKeySet, *arguments: Any) -> Any:
        below = keys & torch._C._after_autograd_keyset

        def redispatch() -> Any:
            with torch._C._AutoDispatchBelowAutograd():
                return operator.redispatch(below, *arguments)

        if torch._C._are_functorch_transforms_active():
            with enable_single_level_autograd_function():
                return at_one_level.apply(*arguments, name, _in_present_modes(redispatch))
        # Recording is always right, but would slow each call that a compiled graph makes.
        if below.highestPriorityTypeId() in _DEVICES and not has_derivatives(arguments):
            return run(*arguments)
        return record(*arguments, name, redispatch)

    return kernel


def has_derivatives(arguments: tuple[Any, ...]) -> bool:
    if torch.is_grad_enabled() and torch._C._any_requires_grad(*arguments):
        return True
    # A graph can enter forward mode without telling torch.autograd.forward_ad, so only the tensors know.
    tensors = (x for x in arguments if isinstance(x, Tensor) and not x.is_inference())
    return any(torch._unpack_dual(x, 0)[1] is not None for x in tensors)


def _in_present_modes(run: Callable[[], Any]) -> Callable[[], Any]:
    """A Function's `forward` turns both modes of autograd off, which would hide the call from the outer levels."""
    is_reverse_on, is_forward_on = torch.is_grad_enabled(), torch._C._is_fwd_grad_enabled()

    def restored() -> Any:
        with torch.set_grad_enabled(is_reverse_on), forward_ad._set_fwd_grad_enabled(is_forward_on):
            return run()

    return restored


class _Recorded(_SingleLevelFunction):
    """Its inputs are the operator's arguments, the batch-invariant mode, the operator's name, and the call itself."""

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Any:
        arguments, (ctx.is_invariant, name, run) = inputs[:-3], inputs[-3:]
        kind = Derivatives.of_operator.get(name, Derivatives)
        ctx.derivatives = kind(name, arguments, ctx.needs_input_grad[:-3])
        results = run()
        ctx.save_for_backward(*ctx.derivatives.to_save(*arguments), *ctx.derivatives.results_to_save(results))
        ctx.save_for_forward(*(value if isinstance(value, Tensor) else None for value in arguments))
        ctx.set_materialize_grads(False)
        return results

    @staticmethod
    def backward(ctx: Any, *of_results: Tensor | None) -> Tensors:
        if all(gradient is None for gradient in of_results):
            return (None,) * len(ctx.needs_input_grad)
        with batch_invariant(ctx.is_invariant):
            return *ctx.derivatives.gradients_of_all(of_results, *ctx.saved_tensors), None, None, None

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> Any:
        # Forward mode is off here too. The primals leave this level's tangents behind, and keep the outer levels'.
        with forward_ad._set_fwd_grad_enabled(True), batch_invariant(ctx.is_invariant):
            pairs = zip(ctx.saved_tensors, tangents[:-3], strict=True)
            primals = tuple(x if tangent is None else torch._unpack_dual(x, 0)[0] for x, tangent in pairs)
            return ctx.derivatives.tangent(primals, tangents[:-3])


# An operator, since torch.compile traces a backward pass that may never run.
@torch.library.custom_op("sylvite::refuse_gradient", mutates_args=())
def _refuse_gradient(gradient: Tensor, shape: list[int], dtype: torch.dtype, name: str) -> Tensor:
    raise NotImplementedError(_NO_DERIVATIVE.format(name, "gradient"))


_refuse_gradient.register_fake(lambda gradient, shape, dtype, name: gradient.new_empty(shape, dtype=dtype))
