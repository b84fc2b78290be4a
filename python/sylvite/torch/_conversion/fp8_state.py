"""An FP8 layer's saved state, `codes` and `scale_bits`: how it is made, read, and checked when loaded."""

from typing import Any

import torch
from torch import Tensor

from sylvite.torch._conversion.layer import SIXTEEN_BIT
from sylvite.torch._quantize import dequantize, quantize

PLAIN_FLOATS = (*SIXTEEN_BIT, torch.float32, torch.float64)


def encode(weight: Tensor, granularity: str, is_transposed: bool) -> tuple[Tensor, Tensor]:
    """The codes, which are always [out, in], and the bits of their scales."""
    weight = weight.detach().t() if is_transposed else weight.detach()
    values, scales = quantize(weight.float() if weight.dtype == torch.float64 else weight, granularity)
    return values.view(torch.uint8), scales.contiguous().view(torch.int32)


def decode(codes: Tensor, scale_bits: Tensor, dtype: torch.dtype) -> Tensor:
    values, scales = codes.view(torch.float8_e4m3fn), scale_bits.view(torch.float32)
    return dequantize(values, scales, dtype if dtype in SIXTEEN_BIT else torch.float32).to(dtype)


def adapt_state(state: dict[str, Any], prefix: str, shape: torch.Size, granularity: str, is_transposed: bool) -> None:
    """Quantizes a plain `weight` in `state`, and refuses what PyTorch would cast to rubbish, or load by halves."""
    weight_key, codes_key, scales_key = prefix + "weight", prefix + "codes", prefix + "scale_bits"
    if weight_key in state:
        if codes_key in state or scales_key in state:
            raise RuntimeError(f"the state has {weight_key} and also its codes or scale_bits; remove one or the other")
        _require(weight_key, state[weight_key], PLAIN_FLOATS, shape[::-1] if is_transposed else shape)
        state[codes_key], state[scales_key] = encode(state.pop(weight_key), granularity, is_transposed)
    if codes_key in state:
        _require(codes_key, state[codes_key], (torch.uint8, torch.float8_e4m3fn), shape)
        state[codes_key] = state[codes_key].view(torch.uint8)
    if scales_key in state:
        _, scales = quantize(torch.empty(shape, dtype=torch.float32, device="meta"), granularity)
        _require(scales_key, state[scales_key], (torch.int32,), scales.shape)


def _require(key: str, value: object, dtypes: tuple[torch.dtype, ...], shape: tuple[int, ...]) -> None:
    if not isinstance(value, Tensor) or value.dtype not in dtypes:
        found = value.dtype if isinstance(value, Tensor) else type(value).__name__
        wanted = " or ".join(map(str, dtypes))
        raise RuntimeError(f"{key} is {found}, but must be {wanted}; load the state as it was saved, with no cast")
    if value.shape != shape:
        cure = "load it into a model of the sizes, and the granularity, that it was saved with"
        raise RuntimeError(f"{key}.shape is {list(value.shape)}, but must be {list(shape)}; {cure}")
