"""What all converted layers share, and the BF16 or FP16 layer."""

from types import MethodType
from typing import Any, NoReturn

import torch
from torch import Tensor, nn
from torch.nn import functional

from sylvite.torch._products import linear

SIXTEEN_BIT = (torch.bfloat16, torch.float16)
# A layer's own `forward` hides its class's. accelerate sets one, and keeps the one before under the second name.
BOUND_FORWARDS = ("forward", "_old_forward")


class ConvertedLayer(nn.Module):
    """Mixed into the class of the original layer, so that code which looks for that class still finds it."""

    bias: Any
    is_transposed = False  # Whether `weight` is [in, out].
    was_narrowed = False  # Whether convert changed the type of its parameters.
    qualified_name = "layer"  # For messages.

    def forward(self, input: Tensor) -> Tensor:
        if isinstance(input, torch.fx.Proxy):
            self._refuse_tool("torch.fx.symbolic_trace")
        device_type = "cuda" if input.is_cuda else "cpu"
        is_autocast = torch.is_autocast_enabled(device_type) and input.dtype != torch.float64
        try:
            return self._multiply(input, torch.get_autocast_dtype(device_type) if is_autocast else None)
        except (ValueError, NotImplementedError) as error:
            raise type(error)(f"{self.qualified_name}: {error}") from None

    def _multiply(self, input: Tensor, autocast_dtype: torch.dtype | None) -> Tensor:
        raise NotImplementedError

    def __prepare_scriptable__(self) -> NoReturn:
        self._refuse_tool("torch.jit.script")

    def _refuse_tool(self, tool: str) -> NoReturn:
        raise NotImplementedError(f"{tool} can't read {self.qualified_name}, which is converted; use torch.export")


class SixteenBitLayer(ConvertedLayer):
    weight: Tensor

    def _multiply(self, input: Tensor, autocast_dtype: torch.dtype | None) -> Tensor:
        weight, bias = self.weight.t() if self.is_transposed else self.weight, self.bias
        if input.device != weight.device:
            raise misplaced(input, weight)
        dtype = autocast_dtype or weight.dtype
        # After model.float() it is an ordinary layer, since Sylvite has no FP32 product.
        multiply = linear if dtype in SIXTEEN_BIT else functional.linear
        out = multiply(cast(input, dtype), cast(weight, dtype), None if bias is None else cast(bias, dtype))
        return cast(out, autocast_dtype or input.dtype)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, metadata: Any, *rest: Any) -> None:
        """With assign=True, the unconverted model's state would widen the layer again."""
        if self.was_narrowed and metadata.get("assign_to_params_buffers"):
            for name, parameter in self.named_parameters(recurse=False):
                if isinstance(value := state.get(prefix + name), Tensor):
                    state[prefix + name] = value.to(parameter.dtype)
        super()._load_from_state_dict(state, prefix, metadata, *rest)


def cast(x: Tensor, dtype: torch.dtype) -> Tensor:
    """Quicker than `to`, when there is nothing to do."""
    return x if x.dtype == dtype else x.to(dtype)


def misplaced(input: Tensor, weight: Tensor, otherwise: str = "") -> ValueError:
    cure = "load its state with assign=True" if weight.is_meta else "move one to the other"
    return ValueError(f"its input is on {input.device}, but its weight is on {weight.device}; {cure}{otherwise}")


def is_class_forward(layer: nn.Module, function: object) -> bool:
    return function == MethodType(type(layer).forward, layer)


def change_class(layer: nn.Module, new_class: type[nn.Module]) -> None:
    """The layer stays the same object, so it keeps its hooks and its places in the model."""
    stale = [name for name in BOUND_FORWARDS if is_class_forward(layer, vars(layer).get(name))]
    object.__setattr__(layer, "__class__", new_class)
    vars(layer).update(dict.fromkeys(stale, MethodType(new_class.forward, layer)))
