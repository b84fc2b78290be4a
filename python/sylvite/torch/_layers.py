"""Converts a model's linear layers."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import TypeVar

import torch
from torch import Tensor, nn

from sylvite.torch._checks import code_of
from sylvite.torch._products import linear, scaled_mm
from sylvite.torch._quantize import GRANULARITIES, dequantize, quantize

_Model = TypeVar("_Model", bound=nn.Module)

_BITS = {torch.bfloat16: 16, torch.float16: 16, torch.float8_e4m3fn: 8}
# The activations' scales, for each kind of the weights'.
_INPUT_GRANULARITY = {"tensor": "tensor", "row": "row", "1x128": "1x128", "128x128": "1x128"}


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        if input.dtype == self.weight.dtype:
            return linear(input, self.weight, self.bias)
        return linear(input.to(self.weight.dtype), self.weight, self.bias).to(input.dtype)


class Fp8Linear(nn.Linear):
    """It holds its codes and scales as integers, so that `model.to(dtype)` leaves them alone."""

    codes: Tensor
    scale_bits: Tensor
    dtype_marker: Tensor  # Empty. It follows the type of the model.
    granularity: str

    @property
    def weight(self) -> Tensor:  # type: ignore[override]
        """For code that reads a layer's weight itself."""
        dtype = self.dtype_marker.dtype
        return dequantize(self.codes.view(torch.float8_e4m3fn), self.scale_bits.view(torch.float32), dtype)

    def forward(self, input: Tensor) -> Tensor:
        values, scales = quantize(input.unsqueeze(0).flatten(0, -2), _INPUT_GRANULARITY[self.granularity])
        weight, weight_scales = self.codes.view(torch.float8_e4m3fn), self.scale_bits.view(torch.float32)
        out = scaled_mm(values, weight.t(), scales, weight_scales.t(), self.bias, out_dtype=input.dtype)
        return out.view(*input.shape[:-1], self.out_features)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, granularity={self.granularity}"


def convert(
    model: _Model, dtype: torch.dtype = torch.bfloat16, *, granularity: str = "row", skip: Iterable[str] = ()
) -> _Model:
    """Makes each nn.Linear of `model` use Sylvite, in place, with weights in BF16, FP16 or e4m3.

    Layers keep their hooks, and return the type that they are given. `granularity` is that of FP8 weights' scales.
    `skip` has names of layers to leave, in which * stands for anything.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model is a {type(model).__name__}, but must be a torch.nn.Module")
    is_fp8 = code_of("dtype", dtype, _BITS) == 8
    code_of("granularity", granularity, GRANULARITIES)
    patterns = [skip] if isinstance(skip, str) else list(skip)
    # A subclass may compute something else.
    layers = [
        (name, layer)
        for name, layer in model.named_modules()
        if isinstance(layer, nn.Linear)
        and type(layer) in (nn.Linear, Linear)
        and not any(fnmatchcase(name, pattern) for pattern in patterns)
    ]
    for name, layer in layers:
        if not isinstance(layer.weight, nn.Parameter) or (is_fp8 and layer.weight.dtype == torch.float64):
            raise ValueError(f"{name}.weight must be a Parameter in BF16, FP16 or FP32; add the layer to skip")
    for _, layer in layers:
        if is_fp8:
            _make_fp8(layer, granularity)
        else:
            _make_sixteen_bit(layer, dtype)
    if layers:
        _turn_off_fused_paths(model)
    return model


def _turn_off_fused_paths(model: nn.Module) -> None:
    """PyTorch's own encoder would read the layers' weights, and never call them."""
    for module in model.modules():
        if isinstance(module, nn.TransformerEncoderLayer):
            module.activation_relu_or_gelu = 0
        elif isinstance(module, nn.TransformerEncoder):
            module.use_nested_tensor = False


def _make_sixteen_bit(layer: nn.Linear, dtype: torch.dtype) -> None:
    # A new Parameter, since an embedding may share the old one.
    for name, parameter in list(layer.named_parameters()):
        if parameter.dtype != dtype:
            setattr(layer, name, nn.Parameter(parameter.detach().to(dtype), parameter.requires_grad))
    layer.__class__ = Linear


def _make_fp8(layer: nn.Linear, granularity: str) -> None:
    values, scales = quantize(layer.weight.detach(), granularity)
    layer.register_buffer("codes", values.view(torch.uint8))
    layer.register_buffer("scale_bits", scales.contiguous().view(torch.int32))
    layer.register_buffer("dtype_marker", layer.weight.detach().new_empty(0), persistent=False)
    layer.granularity = granularity  # type: ignore[assignment]
    del layer.weight
    layer.__class__ = Fp8Linear
