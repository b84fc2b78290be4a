"""The ways in which a weight is quantized. Pickled models name these classes, so they can't move."""

from typing import NamedTuple

import torch
from torch import Tensor

from sylvite.torch._four_bit import quantize_4bit
from sylvite.torch._quantize import BLOCK, dequantize, quantize

SIXTEEN_BIT = (torch.bfloat16, torch.float16)
PLAIN_FLOATS = (*SIXTEEN_BIT, torch.float32, torch.float64)
WHOLE_ROW = 2**31  # A group size that covers any row.

Stored = tuple[Tensor, ...]  # A weight's codes [..., N, K or K / 2], its scales, and perhaps its zeros.

_E2M1 = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)
# What one scale covers, in rows and columns. 0 stands for all.
_FP8_BLOCKS = {"tensor": (0, 0), "row": (1, 0), "1x128": (1, BLOCK), "128x128": (BLOCK, BLOCK)}


class Fp8(NamedTuple):
    """The codes and scales are held as integers, so that no cast changes them."""

    granularity: str
    is_weight_only: bool = False

    @property
    def title(self) -> str:
        return "FP8"

    @property
    def parts(self) -> tuple[str, ...]:
        return "codes", "scale_bits"

    @property
    def block(self) -> tuple[int, int]:
        return _FP8_BLOCKS[self.granularity]

    @property
    def input_granularity(self) -> str | None:
        if self.is_weight_only:
            return None
        return "1x128" if self.granularity == "128x128" else self.granularity

    def encode(self, weight: Tensor) -> Stored:
        values, scales = quantize(weight, self.granularity)
        return values.view(torch.uint8), scales.contiguous().view(torch.int32)

    def decode(self, stored: Stored, _columns: int, dtype: torch.dtype) -> Tensor:
        values, scales = stored[0].view(torch.float8_e4m3fn), stored[1].view(torch.float32)
        return dequantize(values, scales, dtype if dtype in SIXTEEN_BIT else torch.float32).to(dtype)

    def __str__(self) -> str:
        return f"granularity={self.granularity}" + ", weight_only=True" * self.is_weight_only


class FourBit(NamedTuple):
    format: str
    group_size: int
    has_zeros: bool = False

    @property
    def title(self) -> str:
        return "int4" if self.format == "int4" else "MXFP4"

    @property
    def parts(self) -> tuple[str, ...]:
        return ("codes", "scales", "zeros") if self.has_zeros else ("codes", "scales")

    @property
    def block(self) -> tuple[int, int]:
        return 1, 0 if self.group_size >= WHOLE_ROW else self.group_size

    @property
    def input_granularity(self) -> str | None:
        return None

    def encode(self, weight: Tensor) -> Stored:
        stored = quantize_4bit(weight, self.format, group_size=self.group_size, zero_points=self.has_zeros)
        return tuple(part for part in stored if part is not None)

    def decode(self, stored: Stored, columns: int, dtype: torch.dtype) -> Tensor:
        codes = torch.stack([stored[0] & 15, stored[0] >> 4], -1).flatten(1)[:, :columns].int()
        groups = torch.arange(columns, device=codes.device) // self.group_size
        scales = stored[1][:, groups]
        if self.format == "int4":
            zeros = stored[2][:, groups] & 15 if self.has_zeros else 8
            return ((codes - zeros) * scales).to(dtype)
        values = torch.tensor([*_E2M1, *(-value for value in _E2M1)], device=codes.device)
        return (values[codes] * scales.view(torch.float8_e8m0fnu).float()).to(dtype)

    def __str__(self) -> str:
        return f"format={self.format}, group_size={self.group_size}" + ", zero_points=True" * self.has_zeros


Scheme = Fp8 | FourBit


def encode(scheme: Scheme, weight: Tensor) -> Stored:
    """Of a matrix [N, K], or of each in a stack."""
    weight = weight.detach().float() if weight.dtype == torch.float64 else weight.detach()
    if weight.dim() == 2:
        return scheme.encode(weight)
    if weight.is_meta:
        return tuple(part.new_empty(len(weight), *part.shape) for part in scheme.encode(weight[0]))
    return tuple(torch.stack(parts) for parts in zip(*map(scheme.encode, weight), strict=True))


def decode(scheme: Scheme, stored: Stored, columns: int, dtype: torch.dtype) -> Tensor:
    if stored[0].dim() == 2:
        return scheme.decode(stored, columns, dtype)
    return torch.stack([scheme.decode(each, columns, dtype) for each in zip(*stored, strict=True)])


def layout(scheme: Scheme, shape: tuple[int, ...], dtype: torch.dtype) -> Stored:
    """Meta tensors like those that a weight of this shape and type is stored in."""
    return encode(scheme, torch.empty(shape, dtype=dtype, device="meta"))
