"""Conversion to and from scaled FP8. The leading dimensions of a tensor are its rows."""

import math
from ctypes import c_float

import torch
from torch import Tensor

from sylvite._library import functions
from sylvite.torch._checks import checked_dtype, code_of, require_rank
from sylvite.torch._launch import launch
from sylvite.torch._norms import Shape, checked_row_rank, rms_eps, rms_norm
from sylvite.torch._operators import define
from sylvite.torch._tensors import describe
from sylvite.torch._views import even_rows

GRANULARITIES = {"tensor": 1, "row": 2, "1x128": 3, "128x128": 4}
BLOCK = 128

Quantized = tuple[Tensor, Tensor]


def quantize(x: Tensor, granularity: str, dtype: torch.dtype = torch.float8_e4m3fn) -> Quantized:
    """The values, and a matrix of their scales, laid out as scaled_mm reads it fastest."""
    require_rank("x", x, 0)
    code_of("granularity", granularity, GRANULARITIES)
    return _quantize(x, granularity, checked_dtype("dtype", dtype))


def rms_norm_quantize(
    x: Tensor,
    weight: Tensor | None,
    eps: float | None,
    granularity: str,
    dtype: torch.dtype = torch.float8_e4m3fn,
    *,
    normalized_shape: Shape | None = None,
) -> Quantized:
    """quantize(rms_norm(x)). Over one dimension, by "row" or "1x128", it is one kernel, which rounds only once."""
    row_rank = checked_row_rank(x, weight, None, normalized_shape)
    code_of("granularity", granularity, GRANULARITIES)
    if row_rank > 1 or granularity in ("tensor", "128x128"):
        return quantize(rms_norm(x, weight, eps, normalized_shape=normalized_shape), granularity, dtype)
    return _rms_norm_quantize(x, granularity, checked_dtype("dtype", dtype), weight, rms_eps(eps))


def dequantize(values: Tensor, scales: Tensor, dtype: torch.dtype = torch.bfloat16) -> Tensor:
    """The shape of `scales` says what each covers."""
    require_rank("values", values, 0)
    return _dequantize(values, scales, checked_dtype("dtype", dtype))


def _new_values(x: Tensor, shape: torch.Size, dtype: torch.dtype) -> Tensor:
    return x.new_empty(*shape, dtype=dtype) if shape else x.new_empty((), dtype=dtype)


def new_scales(x: Tensor, granularity: str) -> Tensor:
    *leading, columns = x.shape or (1,)
    rows, blocks = math.prod(leading), (columns + BLOCK - 1) // BLOCK
    if granularity == "1x128":
        return x.new_empty_strided((rows, blocks), (1, rows), dtype=torch.float32)
    if granularity == "128x128":
        return x.new_empty((rows + BLOCK - 1) // BLOCK, blocks, dtype=torch.float32)
    return x.new_empty(rows if granularity == "row" else 1, 1, dtype=torch.float32)


def _new_quantized(x: Tensor, granularity: str, dtype: torch.dtype, *_: object) -> Quantized:
    return _new_values(x, x.shape, dtype), new_scales(x, granularity)


def _describe_results(out: Quantized, granularity: str) -> tuple[object, ...]:
    values, scales = describe("values", even_rows("values", out[0]), True), describe("scales", out[1], True)
    return GRANULARITIES[granularity], values, scales


def _compute(out: Quantized, is_invariant: bool, x: Tensor, granularity: str, _: torch.dtype) -> None:
    x = even_rows("x", x)
    launch(functions.sylvite_quantize, x, is_invariant, describe("x", x), *_describe_results(out, granularity))


def _compute_normalised(
    out: Quantized, is_invariant: bool, x: Tensor, granularity: str, _: torch.dtype, weight: Tensor | None, eps: float
) -> None:
    x = even_rows("x", x)
    inputs = describe("x", x), describe("weight", weight), c_float(eps)
    launch(functions.sylvite_rms_norm_quantize, x, is_invariant, *inputs, *_describe_results(out, granularity))


def _new_widened(values: Tensor, _: Tensor, dtype: torch.dtype) -> Tensor:
    return _new_values(values, values.shape, dtype)


def _compute_widened(out: Tensor, is_invariant: bool, values: Tensor, scales: Tensor, _: torch.dtype) -> None:
    values, out = even_rows("values", values), even_rows("out", out)
    tensors = describe("values", values), describe("scales", scales), describe("out", out, True)
    launch(functions.sylvite_dequantize, out, is_invariant, *tensors)


_PARAMETERS, _PAIR = "Tensor x, str granularity, ScalarType dtype", "(Tensor, Tensor)"
_quantize = define("quantize", _PARAMETERS, _new_quantized, _compute, results=_PAIR)
_rms_norm_quantize = define(
    "rms_norm_quantize", _PARAMETERS + ", Tensor? weight, float eps", _new_quantized, _compute_normalised, results=_PAIR
)
_dequantize = define("dequantize", "Tensor values, Tensor scales, ScalarType dtype", _new_widened, _compute_widened)
