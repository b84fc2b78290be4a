"""Matrix products."""

from typing import Any

import torch
from torch import Tensor

from sylvite.torch._checks import checked_dtype, code_of, require_dense, require_rank, result_dtype
from sylvite.torch._operators import define
from sylvite.torch._quantize import BY_RUN, Quantized, new_scales

ACTIVATIONS = {None: 0, "relu": 1, "gelu": 2, "gelu_tanh": 3, "silu": 4}
ACTIVATION_NAMES = list(ACTIVATIONS)


def matmul(a: Tensor, b: Tensor, *, out: Tensor | None = None) -> Tensor:
    """As torch.matmul, for BF16 or FP16."""
    a_rank, b_rank = require_rank("a", a, 1), require_rank("b", b, 1)
    if b_rank == 1:
        return _squeezed(matmul(a, b.view(-1, 1), out=_unsqueezed("out", out, -1)), -1, out)
    if a_rank == 1:
        return _squeezed(_matmul(a.view(1, -1), b, out=_unsqueezed("out", out, -2)), -2, out)
    return _matmul(a, b, out=out)


def linear(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    activation: str | None = None,
    residual: Tensor | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """activation(x @ weight.T + bias) + residual, in one kernel. The activations are relu, gelu, gelu_tanh and silu."""
    require_rank("x", x, 1)
    code = code_of("activation", activation, ACTIVATIONS)
    if require_rank("weight", weight, 1, 2) == 2:
        return _linear(x, weight, bias, code, residual, out=out)
    residual = _unsqueezed("residual", residual, -1)
    return _squeezed(_linear(x, weight.view(1, -1), bias, code, residual, out=_unsqueezed("out", out, -1)), -1, out)


def gated_linear(
    x: Tensor,
    weight: Tensor,
    activation: str | None = "silu",
    *,
    bias: Tensor | None = None,
    scale_x: Tensor | None = None,
    scale_weight: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    use_fast_accum: bool = False,
    out: Tensor | None = None,
) -> Tensor:
    """activation(x @ gate.T) * (x @ up.T), where `weight` and `bias` hold the gate's rows, then the up projection's.

    FP8 operands take the scales that `quantize` gave them, and the result is then BF16 by default.
    """
    require_rank("x", x, 1)
    require_rank("weight", weight, 2, 2)
    code = code_of("activation", activation, ACTIVATIONS)
    dtype = result_dtype("out_dtype", out_dtype, out, torch.bfloat16 if x.itemsize == 1 else x.dtype)
    return _gated_linear(x, weight, bias, code, scale_x, scale_weight, bool(use_fast_accum), dtype, out=out)


def gated_linear_quantize(
    x: Tensor,
    weight: Tensor,
    activation: str | None = "silu",
    dtype: torch.dtype = torch.float8_e4m3fn,
    *,
    bias: Tensor | None = None,
    scale_x: Tensor | None = None,
    scale_weight: Tensor | None = None,
    out: Quantized | None = None,
) -> Quantized:
    """quantize(gated_linear(x, weight), "1x128"), in one kernel, which rounds only once.

    The operands are both BF16 or both FP8. The weight's scales are by tensor or by 128x128 block.
    """
    require_rank("x", x, 1)
    require_rank("weight", weight, 2, 2)
    code, dtype = code_of("activation", activation, ACTIVATIONS), checked_dtype("dtype", dtype)
    return _gated_linear_quantize(x, weight, bias, code, scale_x, scale_weight, False, dtype, out=out)


def scaled_mm(
    a: Tensor,
    b: Tensor,
    scale_a: Tensor | None,
    scale_b: Tensor | None,
    bias: Tensor | None = None,
    scale_result: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    use_fast_accum: bool = False,
    *,
    return_amax: bool = False,
    out: Tensor | tuple[Tensor, Tensor] | None = None,
) -> Any:
    """As torch._scaled_mm, for any sizes and layouts. A BF16 `a` makes it weight-only FP8.

    With `return_amax` it also gives the result's largest magnitude, before `scale_result`.
    """
    require_rank("a", a, 2, 2)
    require_rank("b", b, 2, 2)
    dtype = result_dtype("out_dtype", out_dtype, out, a.dtype)
    operator = _scaled_mm_with_amax if return_amax else _scaled_mm
    return operator(a, b, scale_a, scale_b, bias, scale_result, dtype, bool(use_fast_accum), out=out)


def _unsqueezed(name: str, x: Tensor | None, dim: int) -> Tensor | None:
    if x is None:
        return None
    require_dense(name, x)
    return x.view(*x.shape[: x.dim() + 1 + dim], 1, *x.shape[x.dim() + 1 + dim :])


def _squeezed(result: Tensor, dim: int, out: Tensor | None) -> Tensor:
    return result.squeeze(dim) if out is None else out


def _new_product(a: Tensor, b: Tensor) -> Tensor:
    batches = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])  # type: ignore[no-untyped-call]
    return a.new_empty(*batches, a.shape[-2], b.shape[-1])


def new_layer_output(x: Tensor, weight: Tensor, *_rest: object) -> Tensor:
    return x.new_empty(*x.shape[:-1], weight.shape[0])


def new_gated_output(x: Tensor, weight: Tensor, *rest: Any) -> Tensor:
    dtype = rest[-1] if isinstance(rest[-1], torch.dtype) else x.dtype
    return x.new_empty(*x.shape[:-1], weight.shape[0] // 2, dtype=dtype)


def _new_quantized_output(*arguments: Any) -> Quantized:
    values = new_gated_output(*arguments)
    return values, new_scales(values, BY_RUN)


def _new_scaled_product(a: Tensor, b: Tensor, *rest: Any) -> Tensor:
    return a.new_empty(a.shape[0], b.shape[1], dtype=rest[-2])


def _new_scaled_product_and_amax(a: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    return _new_scaled_product(a, *rest), a.new_empty((), dtype=torch.float32)


_matmul = define("matmul", _new_product)
_linear = define("linear", new_layer_output)
_gated_linear = define("gated_linear", new_gated_output)
_gated_linear_quantize = define("gated_linear_quantize", _new_quantized_output)
_scaled_mm = define("scaled_mm", _new_scaled_product)
_scaled_mm_with_amax = define("scaled_mm_with_amax", _new_scaled_product_and_amax)
