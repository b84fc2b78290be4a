"""Conversion to and from scaled FP8. The leading dimensions of a tensor are its rows."""

import math
from ctypes import c_float

import torch
from torch import Tensor

from sylvite._library import functions
from sylvite.torch._checks import checked_eps, code_of, require_rank
from sylvite.torch._launch import launch
from sylvite.torch._norms import rms_norm
from sylvite.torch._operators import define
from sylvite.torch._tensors import describe
from sylvite.torch._views import even_rows

GRANULARITIES = {"tensor": 1, "row": 2, "1x128": 3, "128x128": 4}
_BLOCK = 128

Quantized = tuple[Tensor, Tensor]


def quantize(x: Tensor, granularity: str, dtype: torch.dtype = torch.float8_e4m3fn) -> Quantized:
    """The values, and a matrix of their scales, laid out as scaled_mm reads it fastest."""
    require_rank("x", x, 1)
    code_of("granularity", granularity, GRANULARITIES)
    return _quantize(x, granularity, dtype)


def rms_norm_quantize(
    x: Tensor, weight: Tensor | None, eps: float, granularity: str, dtype: torch.dtype = torch.float8_e4m3fn
) -> Quantized:
    """Quantizes the RMSNorm of `x`. By "row" or "1x128" it is one kernel, which does not round in between."""
    require_rank("x", x, 1)
    code_of("granularity", granularity, GRANULARITIES)
    if granularity in ("tensor", "128x128"):
        return _quantize(rms_norm(x, weight, eps), granularity, dtype)
    return _rms_norm_quantize(x, granularity, dtype, weight, checked_eps(eps))


def dequantize(values: Tensor, scales: Tensor, dtype: torch.dtype = torch.bfloat16) -> Tensor:
    """The shape of `scales` says what each covers."""
    require_rank("values", values, 1)
    return _dequantize(values, scales, dtype)


def _new_quantized(x: Tensor, granularity: str, dtype: torch.dtype, *_: object) -> Quantized:
    *leading, columns = x.shape
    rows, blocks = math.prod(leading), (columns + _BLOCK - 1) // _BLOCK
    if granularity == "1x128":
        scales = x.new_empty_strided((rows, blocks), (1, rows), dtype=torch.float32)
    elif granularity == "128x128":
        scales = x.new_empty((rows + _BLOCK - 1) // _BLOCK, blocks, dtype=torch.float32)
    else:
        scales = x.new_empty(rows if granularity == "row" else 1, 1, dtype=torch.float32)
    return x.new_empty(*leading, columns, dtype=dtype), scales


def _describe_results(out: Quantized, granularity: str) -> tuple[object, ...]:
    return code_of("granularity", granularity, GRANULARITIES), describe("values", out[0]), describe("scales", out[1])


def _compute(out: Quantized, is_invariant: bool, x: Tensor, granularity: str, _: torch.dtype) -> None:
    x = even_rows(x)
    launch(functions.sylvite_quantize, x, is_invariant, describe("x", x), *_describe_results(out, granularity))


def _compute_normalised(
    out: Quantized, is_invariant: bool, x: Tensor, granularity: str, _: torch.dtype, weight: Tensor | None, eps: float
) -> None:
    x = even_rows(x)
    inputs = describe("x", x), describe("weight", weight), c_float(eps)
    launch(functions.sylvite_rms_norm_quantize, x, is_invariant, *inputs, *_describe_results(out, granularity))


def _new_widened(values: Tensor, _: Tensor, dtype: torch.dtype) -> Tensor:
    return values.new_empty(*values.shape, dtype=dtype)


def _compute_widened(out: Tensor, is_invariant: bool, values: Tensor, scales: Tensor, _: torch.dtype) -> None:
    values = even_rows(values)
    tensors = describe("values", values), describe("scales", scales), describe("out", out)
    launch(functions.sylvite_dequantize, out, is_invariant, *tensors)


_PARAMETERS, _PAIR = "Tensor x, str granularity, ScalarType dtype", "(Tensor, Tensor)"
_quantize = define("quantize", _PARAMETERS, _new_quantized, _compute, results=_PAIR)
_rms_norm_quantize = define(
    "rms_norm_quantize", _PARAMETERS + ", Tensor? weight, float eps", _new_quantized, _compute_normalised, results=_PAIR
)
_dequantize = define("dequantize", "Tensor values, Tensor scales, ScalarType dtype", _new_widened, _compute_widened)
