"""The kernels' activations, in PyTorch's own operators."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from sylvite.torch._autograd import may_be_differentiated

UNFUSED: dict[str | None, Callable[[Tensor], Tensor]] = {
    None: lambda x: x,
    "relu": functional.relu,
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "silu": functional.silu,
}

_OF_CLASSES = {
    "SiLUActivation": "silu",
    "SiLU": "silu",
    "GELUActivation": "gelu",
    "GELU": "gelu",
    "GELUTanh": "gelu_tanh",
    "NewGELUActivation": "gelu_tanh",
    "ReLU": "relu",
}
_HOMES = ("transformers.activations", "torch.nn.modules.activation")


def activation_of(module: object) -> str | None:
    """The name of what a module of PyTorch's or of transformers' computes, if a kernel has that."""
    kind = type(module)
    if kind.__module__ not in _HOMES or kind.__name__ not in _OF_CLASSES:
        return None
    return "gelu_tanh" if getattr(module, "approximate", None) == "tanh" else _OF_CLASSES[kind.__name__]


def times_slope(factor: Tensor, before: Tensor, activation: str | None) -> Tensor:
    """`factor` times the derivative of the activation at `before`."""
    result: Tensor
    factor = factor.expand_as(before)
    if activation is None:
        result = factor
    elif activation == "relu":
        result = torch.ops.aten.threshold_backward(factor, before, 0)
    elif activation != "silu":
        result = torch.ops.aten.gelu_backward(factor, before, approximate="none" if activation == "gelu" else "tanh")
    elif may_be_differentiated():
        # PyTorch's fused kernel has no derivative of its own.
        wide = before.float()
        sigmoid = wide.sigmoid()
        result = (factor * (sigmoid * (1 + wide * (1 - sigmoid)))).to(before.dtype)
    else:
        result = torch.ops.aten.silu_backward(factor, before)
    return result
