"""Looks at each optimizer before its first step after a conversion, since it may have been made before."""

from functools import cache
from typing import Any
from weakref import WeakSet

import torch
from torch import Tensor, nn
from torch.optim.optimizer import Optimizer, register_optimizer_step_pre_hook

# Marks on parameters. A weak reference to one would stop PyTorch from swapping it.
_QUANTIZED_AS, _NARROWED = "_sylvite_quantized_as", "_sylvite_narrowed"
_checked: WeakSet[Optimizer] = WeakSet()


def note_quantized(old_weight: nn.Parameter, name: str, title: str) -> None:
    setattr(old_weight, _QUANTIZED_AS, (name, title))
    _watch()


def note_narrowed(parameter: nn.Parameter) -> None:
    setattr(parameter, _NARROWED, True)
    _watch()


def _watch() -> None:
    _checked.clear()
    _register_hook()


@cache
def _register_hook() -> None:
    register_optimizer_step_pre_hook(_before_step)


def _before_step(optimizer: Optimizer, *_: object) -> None:
    if torch.compiler.is_compiling() or optimizer in _checked:
        return
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            if (mark := getattr(parameter, _QUANTIZED_AS, None)) and parameter.requires_grad:
                raise RuntimeError(
                    f"this optimizer holds {mark[0]}, which convert has since quantized, and {mark[1]} weights "
                    "can't be trained; convert to torch.bfloat16, or make the optimizer after convert to train the rest"
                )
            if hasattr(parameter, _NARROWED) and type(optimizer).__module__.startswith("torch."):
                _cast_state(optimizer.state.get(parameter, {}), parameter)
    _checked.add(optimizer)


def _cast_state(state: dict[str, Any], parameter: Tensor) -> None:
    """PyTorch's optimizers need moments of their parameter's type. Others may keep wider ones on purpose."""
    for key, value in state.items():
        if isinstance(value, Tensor) and value.is_floating_point() and value.shape == parameter.shape:
            state[key] = value.to(parameter.dtype)
