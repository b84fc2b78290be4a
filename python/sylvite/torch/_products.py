"""Matrix products."""

from struct import Struct
from typing import Any

import torch
from torch import Tensor

from sylvite._library import MAX_RANK, functions, pointers
from sylvite.torch._checks import checked_dtype, code_of, require_dense, require_rank, require_shape
from sylvite.torch._launch import launch
from sylvite.torch._operators import define
from sylvite.torch._quantize import BLOCK, Quantized, new_scales
from sylvite.torch._tensors import describe, describe_halves, require_storage
from sylvite.torch._views import even_rows, reshaped

ACTIVATIONS = {None: 0, "relu": 1, "gelu": 2, "gelu_tanh": 3, "silu": 4}
_MOST_BATCH_DIMS = 2
_GATED_ARGS = Struct("N4Pi20x3P")  # sylvite_gated_linear_args, with no fast_accum or biases.
_SCALED_ARGS = Struct("N7P8x?7x")  # sylvite_scaled_mm_args, with no amax.


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """As torch.matmul, for BF16 or FP16."""
    a_rank, b_rank = require_rank("a", a, 1), require_rank("b", b, 1)
    if b_rank == 1:
        return matmul(a, b.view(-1, 1)).squeeze(-1)
    return _matmul(a.view(1, -1), b).squeeze(-2) if a_rank == 1 else _matmul(a, b)


def linear(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, activation: str | None = None, residual: Tensor | None = None
) -> Tensor:
    """activation(x @ weight.T + bias) + residual, in one kernel. The activations are relu, gelu, gelu_tanh and silu."""
    require_rank("x", x, 1)
    if require_rank("weight", weight, 1, 2) == 2:
        return _linear(x, weight, bias, activation, residual)
    if residual is not None:
        require_dense("residual", residual)
        residual = residual.view(*residual.shape, 1)
    return _linear(x, weight.view(1, -1), bias, activation, residual).squeeze(-1)


def gated_linear(
    x: Tensor,
    weight: Tensor,
    activation: str | None = "silu",
    *,
    scale_x: Tensor | None = None,
    scale_weight: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> Tensor:
    """activation(x @ gate.T) * (x @ up.T), where `weight` holds the gate's rows, then the up projection's.

    FP8 operands take the scales that `quantize` gave them, and the result is then BF16 by default.
    """
    require_rank("x", x, 1)
    require_rank("weight", weight, 2, 2)
    out_dtype = out_dtype or (torch.bfloat16 if x.dtype.itemsize == 1 else x.dtype)
    return _gated_linear(x, weight, activation, scale_x, scale_weight, checked_dtype("out_dtype", out_dtype))


def gated_linear_quantize(
    x: Tensor,
    weight: Tensor,
    activation: str | None = "silu",
    dtype: torch.dtype = torch.float8_e4m3fn,
    *,
    scale_x: Tensor | None = None,
    scale_weight: Tensor | None = None,
) -> Quantized:
    """quantize(gated_linear(x, weight), "1x128"), in one kernel, which rounds only once.

    The operands are both BF16 or both FP8. The weight's scales are by tensor or by 128x128 block.
    """
    require_rank("x", x, 1)
    require_rank("weight", weight, 2, 2)
    return _gated_linear_quantize(x, weight, activation, scale_x, scale_weight, checked_dtype("dtype", dtype))


def scaled_mm(
    a: Tensor,
    b: Tensor,
    scale_a: Tensor | None,
    scale_b: Tensor | None,
    bias: Tensor | None = None,
    scale_result: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    use_fast_accum: bool = False,
) -> Tensor:
    """As torch._scaled_mm, for any sizes and layouts. A BF16 `a` makes it weight-only FP8."""
    require_rank("a", a, 2, 2)
    require_rank("b", b, 2, 2)
    out_dtype = checked_dtype("out_dtype", out_dtype or a.dtype)
    return _scaled_mm(a, b, scale_a, scale_b, bias, scale_result, out_dtype, bool(use_fast_accum))


def _new_product(a: Tensor, b: Tensor) -> Tensor:
    (*batches, m, _), (*b_batches, _, n) = a.shape, b.shape
    try:
        if b_batches and batches != b_batches:
            batches = torch.broadcast_shapes(batches, b_batches)  # type: ignore[no-untyped-call]
    except RuntimeError:
        shapes = f"a.shape is {list(a.shape)} and b.shape is {list(b.shape)}"
        raise ValueError(f"{shapes}, but their batch dimensions must be equal, or 1") from None
    return a.new_empty(*batches, m, n)


def _compute_matmul(out: Tensor, is_invariant: bool, a: Tensor, b: Tensor) -> None:
    if out.dim() > 2 + _MOST_BATCH_DIMS:
        require_storage("a", a)
        require_storage("b", b)
        a, b, out = (x.expand(*out.shape[:-2], -1, -1).flatten(0, -4) for x in (a, b, out))
    tensors = describe("a", a), describe("b", b), describe("out", out, True)
    launch(functions.sylvite_matmul, out, is_invariant, *tensors)


def new_layer_output(x: Tensor, weight: Tensor, *_rest: object) -> Tensor:
    *leading, _ = x.shape
    return x.new_empty(*leading, weight.shape[0])


def _compute_linear(
    out: Tensor,
    is_invariant: bool,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    activation: str | None,
    residual: Tensor | None,
) -> None:
    x = even_rows("x", x)
    inputs = describe("x", x), describe("weight", weight)
    epilogue, _copies = describe_epilogue(bias, activation, residual, out)
    launch(functions.sylvite_linear, out, is_invariant, *inputs, *epilogue)


def describe_epilogue(
    bias: Tensor | None, activation: str | None, residual: Tensor | None, out: Tensor
) -> tuple[tuple[object, ...], object]:
    """A linear layer's last four arguments, and the tensors that the caller must keep alive until the launch."""
    if bias is not None and (bias.dim() != 1 or bias.numel() == 1):
        bias = _bias_by_column(bias, out)
    if residual is not None:
        if residual.dim() > MAX_RANK:  # The C API will see only its rows.
            require_shape("residual", residual, out.shape, "as the result's is")
        residual = even_rows("residual", residual)
    code = code_of("activation", activation, ACTIVATIONS)
    last = describe("out", even_rows("out", out), True)
    return (describe("bias", bias), code, describe("residual", residual), last), (bias, residual)


def _bias_by_column(bias: Tensor, out: Tensor) -> Tensor:
    """One that broadcasts along the rows becomes a vector. Any other is left for the C API to refuse."""
    count, columns = bias.numel(), out.shape[-1]
    if bias.dim() <= out.dim() and (count == 1 or count == columns == bias.shape[-1]):
        return reshaped("bias", bias, count).expand(columns)
    return bias


def new_gated_output(x: Tensor, name: str, weight: Tensor, dtype: torch.dtype) -> Tensor:
    (*leading, _), (rows, _) = x.shape, weight.shape
    if rows % 2 != 0:
        raise ValueError(f"{name}.shape is {list(weight.shape)}, but it must have as many up rows as gate rows")
    return x.new_empty(*leading, rows // 2, dtype=dtype)


def _new_gated_output(x: Tensor, weight: Tensor, *rest: Any) -> Tensor:
    return new_gated_output(x, "weight", weight, rest[-1])


def _new_quantized_output(x: Tensor, weight: Tensor, *rest: Any) -> Quantized:
    values = new_gated_output(x, "weight", weight, rest[-1])
    return values, new_scales(values, "1x128")


def _check_halves(scales: Tensor, weight: Tensor) -> None:
    """The C API sees only each half of the scales, and half of a wrong shape may look like a right one."""
    shape, (rows, columns) = scales.shape, weight.shape
    blocks = (columns + BLOCK - 1) // BLOCK
    if shape in ((rows, 1), (rows,), (rows, blocks)) or scales.numel() == 1:
        return
    is_split_between_blocks = rows % (2 * BLOCK) == 0
    if is_split_between_blocks and shape in ((rows // BLOCK, blocks), (2, 1)):
        return
    by_block = f"or [{rows // BLOCK}, {blocks}] by 128x128 block"
    if not is_split_between_blocks:
        by_block = "since a 128x128 block would cover rows of both the gate and the up projection"
    raise ValueError(
        f"scale_weight.shape is {list(shape)} and weight.shape is {list(weight.shape)}, but the scales must be one "
        f"element, [{rows}] or [{rows}, 1] by row, [{rows}, {blocks}] by 1x128 block, {by_block}"
    )


def _compute_gated_linear(
    results: Tensor | Quantized,
    is_invariant: bool,
    x: Tensor,
    weight: Tensor,
    activation: str | None,
    scale_x: Tensor | None,
    scale_weight: Tensor | None,
    _: torch.dtype,
) -> None:
    out, out_scales = results if isinstance(results, tuple) else (results, None)
    if scale_weight is not None:
        _check_halves(scale_weight, weight)
    x, out = even_rows("x", x), even_rows("out", out)
    tensors = describe("x", x), *describe_halves("weight", weight), describe("out", out, True)
    scales = describe("scale_x", scale_x), *describe_halves("scale_weight", scale_weight)
    code = code_of("activation", activation, ACTIVATIONS)
    args = _GATED_ARGS.pack(_GATED_ARGS.size, *pointers(tensors), code, *pointers(scales))
    if out_scales is None:
        launch(functions.sylvite_gated_linear, out, is_invariant, args)
    else:
        launch(functions.sylvite_gated_linear_quantize, out, is_invariant, args, describe("scales", out_scales, True))


def _new_scaled_product(a: Tensor, b: Tensor, *rest: Any) -> Tensor:
    return a.new_empty(a.shape[0], b.shape[1], dtype=rest[-2])


def _compute_scaled_mm(
    out: Tensor,
    is_invariant: bool,
    a: Tensor,
    b: Tensor,
    scale_a: Tensor | None,
    scale_b: Tensor | None,
    bias: Tensor | None,
    scale_result: Tensor | None,
    out_dtype: torch.dtype,
    use_fast_accum: bool,
) -> None:
    # torch._scaled_mm takes a bias of any shape, and a result's scale with any type of result.
    bias = bias if bias is None or bias.dim() == 1 else reshaped("bias", bias, bias.numel())
    tensors = (
        describe("a", a),
        describe("b", b),
        describe("out", out, True),
        describe("scale_a", scale_a),
        describe("scale_b", scale_b),
        describe("bias", bias),
        describe("scale_result", scale_result if out_dtype.itemsize == 1 else None),
    )
    args = _SCALED_ARGS.pack(_SCALED_ARGS.size, *pointers(tensors), use_fast_accum)
    launch(functions.sylvite_scaled_mm, out, is_invariant, args)


_matmul = define("matmul", "Tensor a, Tensor b", _new_product, _compute_matmul)
_linear = define(
    "linear",
    "Tensor x, Tensor weight, Tensor? bias, str? activation, Tensor? residual",
    new_layer_output,
    _compute_linear,
)
_gated_linear = define(
    "gated_linear",
    "Tensor x, Tensor weight, str? activation, Tensor? scale_x, Tensor? scale_weight, ScalarType out_dtype",
    _new_gated_output,
    _compute_gated_linear,
)
_gated_linear_quantize = define(
    "gated_linear_quantize",
    "Tensor x, Tensor weight, str? activation, Tensor? scale_x, Tensor? scale_weight, ScalarType dtype",
    _new_quantized_output,
    _compute_gated_linear,
    results="(Tensor, Tensor)",
)
_scaled_mm = define(
    "scaled_mm",
    "Tensor a, Tensor b, Tensor? scale_a, Tensor? scale_b, Tensor? bias, Tensor? scale_result, "
    "ScalarType out_dtype, bool use_fast_accum",
    _new_scaled_product,
    _compute_scaled_mm,
)
