"""The layer whose weight is in FP8, int4 or MXFP4."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from sylvite.torch._checks import is_sharded
from sylvite.torch._conversion.classes import change_class
from sylvite.torch._conversion.layer import ConvertedLayer, SixteenBitLayer, misplaced
from sylvite.torch._conversion.products import Operands, cast
from sylvite.torch._conversion.quantized_product import quantized_product
from sylvite.torch._conversion.quantized_state import QuantizedModule, Tensors, keys_of, refuse
from sylvite.torch._conversion.quantized_weight import QuantizedWeight, weight_of
from sylvite.torch._conversion.schemes import Fp8, Scheme
from sylvite.torch._conversion.sharding import sharded_product

_FROZEN = (
    "{} weights get no gradient, so only the model's other parameters are trained. To train them too, convert to "
    "torch.bfloat16; to silence this, call model.requires_grad_(False) before convert"
)
_ATTRIBUTES = ("scheme", "weight_shapes", "weight_dtype", "was_trainable")


class QuantizedLayer(ConvertedLayer, QuantizedModule):
    sixteen_bit_class: type[SixteenBitLayer]
    scheme: Scheme
    codes: Tensor
    _hf_quantized_needs_local_tp = True  # transformers' tensor parallelism then gives it no DTensors.

    @classmethod
    def adopt(cls, module: Any, buffers: Tensors, scheme: Scheme) -> None:
        super().adopt(module, buffers, scheme)
        module._hide_weight()

    def unquantize(self, weight: nn.Parameter, cause: str) -> None:
        """Goes back to an ordinary weight, for a use that a quantized one can't serve."""
        now = f"{self.qualified_name} is no longer in {self.scheme.title}"
        warnings.warn(f"{now}, because {cause}; call convert again to quantize it", stacklevel=2)
        for key in keys_of("weight", self.scheme):
            delattr(self, key)
        for name in _ATTRIBUTES:
            vars(self).pop(name, None)
        self._parameters = {"weight": weight, **self._parameters}
        change_class(self, self.sixteen_bit_class)

    def dequantized(self) -> Tensor:
        return self.decoded(self.stored())

    @property
    def weight(self) -> Tensor:
        return self.meta_weight() if self.shows_only_shapes else weight_of(self)

    @property
    def granularity(self) -> str:
        if not isinstance(self.scheme, Fp8):
            raise AttributeError("granularity")
        return self.scheme.granularity

    def operands(self) -> Operands:
        held: Any = self._buffers
        return held["codes"], held[self.scheme.parts[1]], held.get("zeros"), self.bias

    def _multiply(self, input: Tensor, autocast_dtype: torch.dtype | None) -> Tensor:
        layer, scheme = self.operands(), self.scheme
        note = _FROZEN.format(scheme.title) if self.was_trainable and torch.is_grad_enabled() else ""
        x = input if autocast_dtype is None else cast(input, autocast_dtype)
        if (type(layer[0]) is not Tensor or type(x) is not Tensor) and (is_sharded(layer[0]) or is_sharded(x)):
            return sharded_product(x, layer, lambda x, layer: quantized_product(x, scheme, layer, note))
        return quantized_product(x, scheme, layer, note)

    def _fault_in(self, input: Tensor) -> str | None:
        if input.device != self.codes.device:
            return str(misplaced(input, self.codes, ", or give accelerate offload_buffers=True"))
        if input.is_nested:
            return "its input is a nested tensor, but must be a dense one; pad it, or pass its values"
        if input.shape[-1:] != (columns := self.weight_shapes["weight"][1:]) and not is_sharded(self.codes):
            return f"its input's shape is {list(input.shape)}, but the last size must be {columns[0]}"
        return None

    def __setattr__(self, name: str, value: Any) -> None:
        if name != "weight":
            super().__setattr__(name, value)
        elif isinstance(value, nn.Parameter):
            self.unquantize(value, "it was given a Parameter as its weight")
        elif not (isinstance(value, QuantizedWeight) and value.stored.layer is self):
            self.refuse(f"can't be set to a {type(value).__name__}")

    def __delattr__(self, name: str) -> None:
        if name == "weight":
            self.refuse("can't be deleted")
        super().__delattr__(name)

    def register_parameter(self, name: str, param: nn.Parameter | None) -> None:
        if name == "weight":
            self.__setattr__(name, param)
        elif isinstance(param, QuantizedWeight):
            self.refuse(f"can't become the parameter {name}")
        else:
            super().register_parameter(name, param)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Imported here, since the adapters import this class.
        from sylvite.torch._conversion.adapters import install_adapters

        super().__setstate__(state)  # type: ignore[no-untyped-call]
        # The first release kept the type in an empty buffer.
        if (marker := self._buffers.pop("dtype_marker", None)) is not None:
            self.weight_dtype = marker.dtype
        if "granularity" in state:
            self.scheme, self.weight_shapes = Fp8(vars(self).pop("granularity")), {"weight": self.codes.shape}
        self._hide_weight()
        install_adapters()

    def _hide_weight(self) -> None:
        refusal = partial(refuse, self.qualified_name, self.scheme.title, "is not a Parameter")
        self._parameters = _ParametersWithoutWeight(self._parameters, refusal)


class _ParametersWithoutWeight(dict[str, nn.Parameter | None]):
    """parametrize, weight_norm, functional_call and accelerate look here for a weight that they mean to replace."""

    def __init__(self, parameters: dict[str, nn.Parameter | None], refusal: Callable[[], NoReturn]) -> None:
        super().__init__(parameters)
        self.refusal = refusal

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)

    def __contains__(self, name: object) -> bool:
        self._check(name)
        return super().__contains__(name)

    def __delitem__(self, name: str) -> None:
        self._check(name)
        super().__delitem__(name)

    def __missing__(self, name: str) -> NoReturn:
        self._check(name)
        raise KeyError(name)

    def _check(self, name: object) -> None:
        if name == "weight":
            self.refusal()
