"""Converts the chosen layers, all or none: every new tensor is made before any layer is changed."""

import gc
import warnings
from functools import partial
from typing import Any

import torch
from torch import nn

from sylvite.torch._checks import is_sharded
from sylvite.torch._conversion import optimizers
from sylvite.torch._conversion.classes import change_class
from sylvite.torch._conversion.experts import ConvertedExperts
from sylvite.torch._conversion.quantized_state import QuantizedModule, Tensors, check_fp8_state
from sylvite.torch._conversion.schemes import Fp8, Scheme
from sylvite.torch._conversion.selection import Choice, Format, changed_parameters
from sylvite.torch._layers import Fp8Linear


def replace(choices: list[Choice], target: Format) -> None:
    choices = [choice for choice in choices if not isinstance(choice.layer, QuantizedModule)]
    prepared = _prepare_all(choices, target)
    is_narrowing = isinstance(target, torch.dtype) and any(prepared)
    held_outside = _held_outside({id(choice.layer) for choice in choices}) if is_narrowing else set()
    for choice in choices:
        if any(id(parameter) in held_outside for parameter in changed_parameters(choice.layer, target).values()):
            cure = "convert the whole model to keep them tied"
            warnings.warn(f"{choice.name} is parted from a module outside `model`; {cure}", stacklevel=3)
    for choice, tensors in zip(choices, prepared, strict=True):
        vars(choice.layer)["qualified_name"] = choice.name
        if isinstance(target, torch.dtype):
            _make_sixteen_bit(choice, tensors, held_outside)
        else:
            _make_quantized(choice, tensors, target)
        if isinstance(choice.layer, ConvertedExperts):
            choice.layer.note_gate()
        tensors.clear()


def _prepare_all(choices: list[Choice], target: Format) -> list[Tensors]:
    try:
        return [_prepare(choice, target) for choice in choices]
    except torch.OutOfMemoryError:
        if any(is_sharded(parameter) for choice in choices for parameter in choice.layer.parameters()):
            raise  # The other ranks would wait for this one.
    # Leaving that block freed what was made. The GPU has no room for both forms, so the new one waits on the host.
    return [{name: x.cpu() for name, x in _prepare(choice, target).items()} for choice in choices]


def _prepare(choice: Choice, target: Format) -> Tensors:
    if isinstance(target, torch.dtype):
        return {name: x.detach().to(target) for name, x in changed_parameters(choice.layer, target).items()}
    try:
        return choice.forms.quantized(target).quantize(choice.layer, target)
    except (ValueError, RuntimeError) as error:
        message = f"{choice.name} can't be quantized, so no layer was converted; add it to skip. The cause: {error}"
        raise type(error)(message) from error


def _make_quantized(choice: Choice, tensors: Tensors, scheme: Scheme) -> None:
    for name, parameter in changed_parameters(choice.layer, scheme).items():
        optimizers.note_quantized(parameter, f"{choice.name}.{name}", scheme.title)
    del parameter
    choice.forms.quantized(scheme).adopt(choice.layer, tensors, scheme)


def _make_sixteen_bit(choice: Choice, tensors: Tensors, held_outside: set[int]) -> None:
    for name, narrowed in tensors.items():
        parameter = choice.layer.get_parameter(name)
        narrowed = narrowed.to(parameter.device)
        if id(parameter) in held_outside or is_sharded(parameter):
            setattr(choice.layer, name, nn.Parameter(narrowed, parameter.requires_grad))
            continue
        # In place, as Module.to() does it, so that optimizers and other layers still hold the same Parameter.
        parameter.data = narrowed
        if parameter.grad is not None:
            parameter.grad = parameter.grad.to(narrowed.dtype)
        optimizers.note_narrowed(parameter)
    if tensors:
        vars(choice.layer)["was_narrowed"] = True
    change_class(choice.layer, choice.forms.sixteen_bit)


def _held_outside(layers: set[int]) -> set[int]:
    """The parameters of all other modules. `convert(model.head)` must not narrow the embedding that it is tied to."""
    modules = (each for each in gc.get_objects() if issubclass(type(each), nn.Module) and id(each) not in layers)
    return {id(parameter) for module in modules for parameter in vars(module).get("_parameters", {}).values()}


def accept_fp8_state(choice: Choice, scheme: Fp8) -> None:
    """The first release quantized layers that are now left. Such a layer follows the state that is loaded into it."""
    layer = choice.layer
    if "qualified_name" not in vars(layer):
        vars(layer)["qualified_name"] = choice.name
        layer.register_load_state_dict_pre_hook(partial(_follow_state, scheme))  # type: ignore[no-untyped-call]


def _follow_state(scheme: Fp8, layer: Any, state: Tensors, prefix: str, *_: object) -> None:
    if isinstance(layer, QuantizedModule) or not (prefix + "codes" in state or prefix + "scale_bits" in state):
        return
    check_fp8_state(state, prefix, scheme, layer.weight)
    Fp8Linear.adopt(layer, Fp8Linear.quantize(layer, scheme), scheme)
