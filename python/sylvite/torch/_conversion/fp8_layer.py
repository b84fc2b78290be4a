"""The FP8 layer."""

import warnings
from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from sylvite.torch._conversion.fp8_product import fp8_product
from sylvite.torch._conversion.fp8_state import adapt_state, decode
from sylvite.torch._conversion.fp8_weight import Fp8Weight, weight_of
from sylvite.torch._conversion.layer import ConvertedLayer, SixteenBitLayer, cast, change_class, misplaced

_FROZEN = (
    "FP8 weights get no gradient, so only the model's other parameters are trained. To train them too, convert to "
    "torch.bfloat16; to silence this, call model.requires_grad_(False) before convert"
)
_FP8_ATTRIBUTES = ("granularity", "weight_dtype", "was_trainable")


class Fp8Layer(ConvertedLayer):
    """It holds its codes and scales as integers, so that `model.to(dtype)` leaves them alone."""

    sixteen_bit_class: type[SixteenBitLayer]
    codes: Tensor  # [out, in]
    scale_bits: Tensor
    granularity: str
    weight_dtype: torch.dtype  # It follows the type of the model.
    was_trainable = False

    @classmethod
    def adopt(cls, layer: Any, codes: Tensor, scale_bits: Tensor, granularity: str) -> None:
        """Makes `layer` one of this class. The old weight is dropped first, to make room on its device."""
        device = layer.weight.device
        layer.granularity = granularity
        layer.weight_dtype = layer.weight.dtype
        layer.was_trainable = layer.weight.requires_grad
        del layer.weight
        layer.register_buffer("codes", codes.to(device))
        layer.register_buffer("scale_bits", scale_bits.to(device))
        layer._parameters = _ParametersWithoutWeight(layer._parameters, layer.qualified_name)
        change_class(layer, cls)

    def unquantize(self, weight: nn.Parameter, cause: str) -> None:
        """Goes back to an ordinary weight, for a use that FP8 can't serve."""
        message = f"{self.qualified_name} is no longer in FP8, because {cause}; call convert again to quantize it"
        warnings.warn(message, stacklevel=2)
        del self.codes, self.scale_bits
        for name in _FP8_ATTRIBUTES:
            vars(self).pop(name, None)
        self._parameters = {"weight": weight, **self._parameters}
        change_class(self, self.sixteen_bit_class)

    def dequantized(self) -> Tensor:
        weight = decode(self.codes, self.scale_bits, self.weight_dtype)
        return weight.t().contiguous() if self.is_transposed else weight

    @property
    def weight(self) -> Tensor:
        return weight_of(self)

    def _multiply(self, input: Tensor, autocast_dtype: torch.dtype | None) -> Tensor:
        codes, scale_bits, bias = self.codes, self.scale_bits, self.bias
        if input.device != codes.device:
            raise misplaced(input, codes, ", or give accelerate offload_buffers=True")
        if input.is_nested:
            raise ValueError("its input is a nested tensor, but must be a dense one; pad it, or pass its values")
        if torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
            raise NotImplementedError("torch.jit.trace can't record an FP8 layer; use torch.export")
        if codes.dtype != torch.uint8 or scale_bits.dtype != torch.int32:
            types = f"its codes are {codes.dtype} and its scale_bits {scale_bits.dtype}"
            raise ValueError(f"{types}, but they must stay torch.uint8 and torch.int32; cast only floating buffers")
        out_dtype = autocast_dtype or input.dtype
        rows, dtype = input.unsqueeze(0).flatten(0, -2), out_dtype
        if dtype == torch.float64:
            rows, dtype = rows.float(), torch.float32
        if bias is not None and bias.dtype == torch.float64:
            bias = bias.float()
        weight, scales = codes.view(torch.float8_e4m3fn), scale_bits.view(torch.float32)
        out = fp8_product(rows, bias, weight, scales, self.granularity, dtype, _FROZEN if self.was_trainable else "")
        return cast(out, out_dtype).view(*input.shape[:-1], codes.shape[0])

    def __setattr__(self, name: str, value: Any) -> None:
        if name != "weight":
            super().__setattr__(name, value)
        elif isinstance(value, nn.Parameter):
            self.unquantize(value, "it was given a Parameter as its weight")
        elif not (isinstance(value, Fp8Weight) and value.stored.layer is self):
            _refuse(self.qualified_name, f"can't be set to a {type(value).__name__}")

    def __delattr__(self, name: str) -> None:
        if name == "weight":
            _refuse(self.qualified_name, "can't be deleted")
        super().__delattr__(name)

    def register_parameter(self, name: str, param: nn.Parameter | None) -> None:
        if name == "weight":
            self.__setattr__(name, param)
        elif isinstance(param, Fp8Weight):
            _refuse(self.qualified_name, f"can't become the parameter {name}")
        else:
            super().register_parameter(name, param)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        """Module.type() casts integers too, so it may only move the codes and scales."""
        sample = fn(self.codes.new_empty(0, dtype=self.weight_dtype))
        if not sample.is_floating_point():
            _refuse(self.qualified_name, f"can't be cast to {sample.dtype}")

        def keeping_bits(x: Tensor) -> Tensor:
            is_bits = x is self.codes or x is self.scale_bits
            return x.to(sample.device) if is_bits and fn(x.new_empty(0)).dtype != x.dtype else fn(x)

        super()._apply(keeping_bits, recurse)  # type: ignore[no-untyped-call]
        self.weight_dtype = sample.dtype
        return self

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, metadata: Any, *rest: Any) -> None:
        weight = state.get(prefix + "weight")
        adapt_state(state, prefix, self.codes.shape, self.granularity, self.is_transposed)
        super()._load_from_state_dict(state, prefix, metadata, *rest)
        if weight is not None and metadata.get("assign_to_params_buffers"):
            self.weight_dtype = weight.dtype

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Imported here, since the adapters import this class.
        from sylvite.torch._conversion.adapters import install_adapters

        super().__setstate__(state)  # type: ignore[no-untyped-call]
        # The first release kept the type in an empty buffer.
        if (marker := self._buffers.pop("dtype_marker", None)) is not None:
            self.weight_dtype = marker.dtype
        self._parameters = _ParametersWithoutWeight(self._parameters, self.qualified_name)
        install_adapters()

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, granularity={self.granularity}"


def _refuse(name: str, what: str) -> NoReturn:
    raise TypeError(f"{name}.weight is in FP8, so it {what}; add {name!r} to convert's skip, or convert to BF16")


class _ParametersWithoutWeight(dict[str, nn.Parameter | None]):
    """parametrize, weight_norm, functional_call and accelerate look here for a weight that they mean to replace."""

    def __init__(self, parameters: dict[str, nn.Parameter | None], layer_name: str) -> None:
        super().__init__(parameters)
        self.layer_name = layer_name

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
            _refuse(self.layer_name, "is not a Parameter")
