"""Grouped matrix products. See docs/grouped_mm.md."""

from struct import Struct
from typing import Any

import torch
from torch import Tensor

from sylvite._library import functions, pointers
from sylvite.torch._checks import checked_dtype, require_rank
from sylvite.torch._launch import launch
from sylvite.torch._operators import define
from sylvite.torch._tensors import describe

_SCALED_ARGS = Struct("N6P?7x")  # sylvite_scaled_grouped_mm_args


def grouped_mm(a: Tensor, b: Tensor, offs: Tensor | None = None) -> Tensor:
    """As torch._grouped_mm, for any sizes and layouts. `offs` holds where each group ends."""
    _check_ranks(a, b, offs)
    return _grouped_mm(a, b, offs)


def scaled_grouped_mm(
    a: Tensor,
    b: Tensor,
    scale_a: Tensor | None,
    scale_b: Tensor | None,
    offs: Tensor | None = None,
    *,
    out_dtype: torch.dtype | None = None,
    use_fast_accum: bool = False,
) -> Tensor:
    """As torch._scaled_grouped_mm. Scales may also be by block, and the result is BF16 or FP16."""
    _check_ranks(a, b, offs)
    out_dtype = checked_dtype("out_dtype", out_dtype or torch.bfloat16)
    return _scaled_grouped_mm(a, b, offs, scale_a, scale_b, out_dtype, bool(use_fast_accum))


def _check_ranks(a: Tensor, b: Tensor, offs: Tensor | None) -> None:
    ranks = require_rank("a", a, 2, 3), require_rank("b", b, 2, 3)
    if offs is not None:
        require_rank("offs", offs, 1, 1)
    elif ranks != (3, 3):
        raise ValueError("offs is None, but is required unless a and b both have 3 dimensions")


def _new_product(a: Tensor, b: Tensor, offs: Tensor | None, dtype: torch.dtype | None = None) -> Tensor:
    rows, columns = a.shape[-2], b.shape[-1]
    if a.dim() == b.dim():
        return a.new_empty((a if offs is None else offs).shape[0], rows, columns, dtype=dtype)
    # The kernels are quick to write only a result whose groups are runs of lines.
    return a.new_empty_strided((rows, columns), (columns, 1) if a.dim() == 2 else (1, rows), dtype=dtype)


def _compute(out: Tensor, is_invariant: bool, a: Tensor, b: Tensor, offs: Tensor | None) -> None:
    tensors = describe("a", a), describe("b", b), describe("offs", offs), describe("out", out, True)
    launch(functions.sylvite_grouped_mm, out, is_invariant, *tensors)


def _new_scaled_product(a: Tensor, b: Tensor, offs: Tensor | None, *rest: Any) -> Tensor:
    return _new_product(a, b, offs, rest[-2])


def _compute_scaled(
    out: Tensor,
    is_invariant: bool,
    a: Tensor,
    b: Tensor,
    offs: Tensor | None,
    scale_a: Tensor | None,
    scale_b: Tensor | None,
    _dtype: torch.dtype,
    use_fast_accum: bool,
) -> None:
    tensors = (
        describe("a", a),
        describe("b", b),
        describe("out", out, True),
        describe("scale_a", scale_a),
        describe("scale_b", scale_b),
        describe("offs", offs),
    )
    args = _SCALED_ARGS.pack(_SCALED_ARGS.size, *pointers(tensors), use_fast_accum)
    launch(functions.sylvite_scaled_grouped_mm, out, is_invariant, args)


_grouped_mm = define("grouped_mm", "Tensor a, Tensor b, Tensor? offs", _new_product, _compute)
_scaled_grouped_mm = define(
    "scaled_grouped_mm",
    "Tensor a, Tensor b, Tensor? offs, Tensor? scale_a, Tensor? scale_b, ScalarType out_dtype, bool use_fast_accum",
    _new_scaled_product,
    _compute_scaled,
)
