"""What all converted layers share, and the BF16 or FP16 layer."""

from typing import Any, ClassVar, NamedTuple, NoReturn

import torch
from torch import Tensor, nn
from torch.nn import functional

from sylvite.torch._conversion.products import Operands, cast
from sylvite.torch._conversion.schemes import SIXTEEN_BIT, Scheme
from sylvite.torch._products import linear


class Projections(NamedTuple):
    """Stands for an input whose products with some layers are made already. Each of those layers returns its own."""

    layers: tuple[nn.Module, ...]
    results: tuple[Tensor, ...]
    shape: torch.Size
    dtype: torch.dtype
    device: torch.device

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]


class ConvertedLayer(nn.Module):
    """Mixed into the class of the original layer, so that code which looks for that class still finds it."""

    weight_names: ClassVar[tuple[str, ...]] = ("weight",)
    scheme: Scheme | None
    bias: Any
    is_transposed = False  # Whether `weight` is [in, out].
    qualified_name = "layer"  # For messages.

    def forward(self, input: Tensor) -> Tensor:
        if type(input) is not Tensor:
            if isinstance(input, Projections):
                return next(out for layer, out in zip(input.layers, input.results, strict=True) if layer is self)
            if isinstance(input, torch.fx.Proxy):
                self._refuse_tool("torch.fx.symbolic_trace")
        device_type = "cuda" if input.is_cuda else "cpu"
        is_autocast = torch.is_autocast_enabled(device_type) and input.dtype != torch.float64
        try:
            return self._multiply(input, torch.get_autocast_dtype(device_type) if is_autocast else None)
        except (ValueError, NotImplementedError) as error:
            raise type(error)(f"{self.qualified_name}: {self._fault_in(input) or error}") from None

    def _fault_in(self, input: Tensor) -> str | None:
        """Why a call failed, where the operator's own message would not help."""
        return None

    def operands(self) -> Operands:
        raise NotImplementedError

    def _multiply(self, input: Tensor, autocast_dtype: torch.dtype | None) -> Tensor:
        raise NotImplementedError

    def __prepare_scriptable__(self) -> NoReturn:
        self._refuse_tool("torch.jit.script")

    def _refuse_tool(self, tool: str) -> NoReturn:
        raise NotImplementedError(f"{tool} can't read {self.qualified_name}, which is converted; use torch.export")


class NarrowedModule(nn.Module):
    was_narrowed = False  # Whether convert changed the type of its parameters.

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, metadata: Any, *rest: Any) -> None:
        """With assign=True, the unconverted model's state would widen it again."""
        if self.was_narrowed and metadata.get("assign_to_params_buffers"):
            for name, parameter in self.named_parameters(recurse=False):
                if isinstance(value := state.get(prefix + name), Tensor):
                    state[prefix + name] = value.to(parameter.dtype)
        super()._load_from_state_dict(state, prefix, metadata, *rest)


class SixteenBitLayer(ConvertedLayer, NarrowedModule):
    scheme = None
    weight: Tensor

    def operands(self) -> Operands:
        held: Any = self._parameters  # Five times as quick as by attribute.
        return held["weight"], None, None, held["bias"]

    def _multiply(self, input: Tensor, autocast_dtype: torch.dtype | None) -> Tensor:
        weight, bias = self.weight.t() if self.is_transposed else self.weight, self.bias
        if input.device != weight.device:
            raise misplaced(input, weight)
        dtype = autocast_dtype or weight.dtype
        # After model.float() it is an ordinary layer, since Sylvite has no FP32 product.
        multiply = linear if dtype in SIXTEEN_BIT else functional.linear
        out = multiply(cast(input, dtype), cast(weight, dtype), None if bias is None else cast(bias, dtype))
        return cast(out, autocast_dtype or input.dtype)


def misplaced(input: Tensor, weight: Tensor, otherwise: str = "") -> ValueError:
    cure = "load its state with assign=True" if weight.is_meta else "move one to the other"
    return ValueError(f"its input is on {input.device}, but its weight is on {weight.device}; {cure}{otherwise}")
