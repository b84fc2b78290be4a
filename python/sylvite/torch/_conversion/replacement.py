"""Converts the chosen layers, all or none: every new tensor is made before any layer is changed."""

import gc
import warnings
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from sylvite.torch._conversion import optimizers
from sylvite.torch._conversion.fp8_layer import Fp8Layer
from sylvite.torch._conversion.fp8_state import adapt_state, encode
from sylvite.torch._conversion.layer import change_class
from sylvite.torch._conversion.selection import Choice, Format, changed_parameters

Tensors = dict[str, Tensor]


def replace(choices: list[Choice], target: Format) -> None:
    choices = [choice for choice in choices if not isinstance(choice.layer, Fp8Layer)]
    prepared = _prepare_all(choices, target)
    is_narrowing = not target.is_fp8 and any(prepared)
    held_outside = _held_outside({id(choice.layer) for choice in choices}) if is_narrowing else set()
    for choice in choices:
        if any(id(parameter) in held_outside for parameter in changed_parameters(choice.layer, target).values()):
            cure = "convert the whole model to keep them tied"
            warnings.warn(f"{choice.name} is parted from a module outside `model`; {cure}", stacklevel=3)
    for choice, tensors in zip(choices, prepared, strict=True):
        vars(choice.layer)["qualified_name"] = choice.name
        if target.is_fp8:
            _make_fp8(choice, tensors, target.granularity)
        else:
            _make_sixteen_bit(choice, tensors, held_outside)
        tensors.clear()


def _prepare_all(choices: list[Choice], target: Format) -> list[Tensors]:
    try:
        return [_prepare(choice, target) for choice in choices]
    except torch.OutOfMemoryError:
        pass  # Leaving this block frees what was made.
    # The GPU has no room for both forms of the model, so the new one waits on the host.
    return [{name: x.cpu() for name, x in _prepare(choice, target).items()} for choice in choices]


def _prepare(choice: Choice, target: Format) -> Tensors:
    parameters = changed_parameters(choice.layer, target)
    if not target.is_fp8:
        return {name: parameter.detach().to(target.dtype) for name, parameter in parameters.items()}
    try:
        codes, scale_bits = encode(parameters["weight"], target.granularity, choice.forms.fp8.is_transposed)
    except (ValueError, RuntimeError) as error:
        message = f"{choice.name} can't be quantized, so no layer was converted; add it to skip. The cause: {error}"
        raise type(error)(message) from error
    return {"codes": codes, "scale_bits": scale_bits}


def _make_fp8(choice: Choice, tensors: Tensors, granularity: str) -> None:
    optimizers.note_quantized(choice.layer.get_parameter("weight"), f"{choice.name}.weight")
    choice.forms.fp8.adopt(choice.layer, tensors["codes"], tensors["scale_bits"], granularity)


def _make_sixteen_bit(choice: Choice, tensors: Tensors, held_outside: set[int]) -> None:
    for name, narrowed in tensors.items():
        parameter = choice.layer.get_parameter(name)
        narrowed = narrowed.to(parameter.device)
        if id(parameter) in held_outside:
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


def accept_fp8_state(choice: Choice, granularity: str) -> None:
    """The first release quantized layers that are now left. Such a layer follows the state that is loaded into it."""
    layer = choice.layer
    if "qualified_name" not in vars(layer):
        vars(layer)["qualified_name"] = choice.name
        layer.register_load_state_dict_pre_hook(partial(_follow_state, choice.forms.fp8, granularity))  # type: ignore[no-untyped-call]


def _follow_state(fp8: type[Fp8Layer], granularity: str, layer: Any, state: Tensors, prefix: str, *_: object) -> None:
    if isinstance(layer, Fp8Layer) or not (prefix + "codes" in state or prefix + "scale_bits" in state):
        return
    adapt_state(state, prefix, layer.weight.shape, granularity, is_transposed=False)
    fp8.adopt(layer, *encode(layer.weight, granularity, is_transposed=False), granularity)
