"""Conversion to and from scaled FP8. The leading dimensions of a tensor are its rows."""

import math
from typing import Any

import torch
from torch import Tensor

from sylvite.torch._checks import checked_dtype, code_of, require_rank
from sylvite.torch._norms import Shape, checked_row_rank, rms_eps, rms_norm
from sylvite.torch._operators import define, new_like

BY_TENSOR, BY_ROW, BY_RUN, BY_TILE = range(1, 5)
GRANULARITIES = {"tensor": BY_TENSOR, "row": BY_ROW, "1x128": BY_RUN, "128x128": BY_TILE}
BLOCK = 128

Quantized = tuple[Tensor, Tensor]


def quantize(
    x: Tensor, granularity: str, dtype: torch.dtype = torch.float8_e4m3fn, *, out: Quantized | None = None
) -> Quantized:
    """The values, and a matrix of their scales, laid out as scaled_mm reads it fastest."""
    require_rank("x", x, 0)
    return _quantize(x, code_of("granularity", granularity, GRANULARITIES), checked_dtype("dtype", dtype), out=out)


def rms_norm_quantize(
    x: Tensor,
    weight: Tensor | None,
    eps: float | None,
    granularity: str,
    dtype: torch.dtype = torch.float8_e4m3fn,
    *,
    normalized_shape: Shape | None = None,
    residual: Tensor | None = None,
    out: tuple[Tensor, ...] | None = None,
) -> Any:
    """quantize(rms_norm(x)). Over one dimension, by "row" or "1x128", it is one kernel, which rounds only once.

    With `residual` it gives the values, the scales and the sum, as in `rms_norm`.
    """
    row_rank = checked_row_rank(x, weight, None, normalized_shape)
    code, dtype = code_of("granularity", granularity, GRANULARITIES), checked_dtype("dtype", dtype)
    if row_rank == 1 and code in (BY_ROW, BY_RUN):
        if residual is None:
            return _rms_norm_quantize(x, code, dtype, weight, rms_eps(eps), out=out)
        return _add_rms_norm_quantize(x, code, dtype, weight, rms_eps(eps), residual, out=out)
    if residual is None:
        return _quantize(rms_norm(x, weight, eps, normalized_shape=normalized_shape), code, dtype, out=out)
    if out is not None:
        raise ValueError('out and residual are both given, which needs one dimension, and "row" or "1x128"')
    normalised, total = rms_norm(x, weight, eps, normalized_shape=normalized_shape, residual=residual)
    return *_quantize(normalised, code, dtype), total


def dequantize(
    values: Tensor, scales: Tensor, dtype: torch.dtype = torch.bfloat16, *, out: Tensor | None = None
) -> Tensor:
    """The shape of `scales` says what each covers."""
    require_rank("values", values, 0)
    return _dequantize(values, scales, checked_dtype("dtype", dtype), out=out)


def new_scales(x: Tensor, granularity: int) -> Tensor:
    *leading, columns = x.shape or (1,)
    rows, blocks = math.prod(leading), (columns + BLOCK - 1) // BLOCK
    if granularity == BY_RUN:
        return x.new_empty_strided((rows, blocks), (1, rows), dtype=torch.float32)
    if granularity == BY_TILE:
        return x.new_empty((rows + BLOCK - 1) // BLOCK, blocks, dtype=torch.float32)
    return x.new_empty(rows if granularity == BY_ROW else 1, 1, dtype=torch.float32)


def _new_quantized(x: Tensor, granularity: int, dtype: torch.dtype, *_: object) -> Quantized:
    return x.new_empty(x.shape, dtype=dtype), new_scales(x, granularity)


def _new_quantized_and_sum(x: Tensor, *rest: Any) -> tuple[Tensor, Tensor, Tensor]:
    return *_new_quantized(x, *rest), new_like(x)


def _new_widened(values: Tensor, _: Tensor, dtype: torch.dtype) -> Tensor:
    return values.new_empty(values.shape, dtype=dtype)


_quantize = define("quantize", _new_quantized)
_rms_norm_quantize = define("rms_norm_quantize", _new_quantized)
_add_rms_norm_quantize = define("add_rms_norm_quantize", _new_quantized_and_sum)
_dequantize = define("dequantize", _new_widened)
