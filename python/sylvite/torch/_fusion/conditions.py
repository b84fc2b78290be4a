"""When a fused kernel may stand in for the modules that it covers. Each call asks, since a model may be changed."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules import module as module_hooks

from sylvite.torch._autograd import may_be_differentiated
from sylvite.torch._conversion.products import Fp8Input, Operands
from sylvite.torch._conversion.schemes import SIXTEEN_BIT
from sylvite.torch._layers import FourBitLinear, Fp8Linear, Linear

KERNEL_FLOATS = (*SIXTEEN_BIT, torch.float32)
_LAYERS = (Linear, Fp8Linear, FourBitLinear)
_PLAIN_TENSORS = (Tensor, nn.Parameter)


def is_plain_inference(x: Any) -> bool:
    """Whether nothing needs the steps apart: no derivative, autocast, tracer or hook on all modules."""
    return (
        type(x) is Tensor
        and x.dtype in KERNEL_FLOATS
        and not x.is_nested
        and not may_be_differentiated()
        and not torch.is_autocast_enabled(x.device.type if x.is_cuda else "cpu")
        and not (module_hooks._global_forward_hooks or module_hooks._global_forward_pre_hooks)
        and not torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]
    )


def is_unobserved(module: Any) -> bool:
    """Whether nothing would notice if it were not called."""
    if module._forward_hooks or module._forward_pre_hooks:
        return False
    # transformers gives a module its class's own `forward` when it finds no kernel for it.
    return "forward" not in module.__dict__ or getattr(module.forward, "__func__", None) is type(module).forward


def operands_of(layers: list[Any], x: Tensor | Fp8Input) -> list[Operands] | None:
    """None unless they are converted alike, and take `x`. Where a call is wrong, the layer itself says why."""
    x = x.values if isinstance(x, Fp8Input) else x
    found: list[Operands] = []
    for layer in layers:
        if type(layer) not in _LAYERS or not is_unobserved(layer) or layer.scheme != layers[0].scheme:
            return None
        if layer.scheme is None and "weight" not in layer._parameters:  # It is pruned, or the like.
            return None
        found.append(layer.operands())
        values, bias = found[-1][0], found[-1][3]
        if type(values) not in _PLAIN_TENSORS or values.device != x.device or (bias is None) != (found[0][3] is None):
            return None
        if layer.scheme is None and (values.dtype not in SIXTEEN_BIT or values.dtype != found[0][0].dtype):
            return None
    return found


def input_granularity(layer: Any) -> str | None:
    """How a converted layer quantizes its input, if it does."""
    granularity: str | None = None if layer.scheme is None else layer.scheme.input_granularity
    return granularity
