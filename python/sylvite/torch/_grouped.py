"""Grouped matrix products. See docs/grouped_mm.md."""

from typing import Any

import torch
from torch import Tensor

from sylvite.torch._checks import require_rank, result_dtype
from sylvite.torch._operators import define


def grouped_mm(a: Tensor, b: Tensor, offs: Tensor | None = None, *, out: Tensor | None = None) -> Tensor:
    """As torch._grouped_mm, for any sizes and layouts. `offs` holds where each group ends."""
    _check_ranks(a, b, offs)
    return _grouped_mm(a, b, offs, out=out)


def scaled_grouped_mm(
    a: Tensor,
    b: Tensor,
    scale_a: Tensor | None,
    scale_b: Tensor | None,
    offs: Tensor | None = None,
    *,
    out_dtype: torch.dtype | None = None,
    use_fast_accum: bool = False,
    out: Tensor | None = None,
) -> Tensor:
    """As torch._scaled_grouped_mm. Scales may also be by block, and the result is BF16 or FP16."""
    _check_ranks(a, b, offs)
    out_dtype = result_dtype("out_dtype", out_dtype, out, torch.bfloat16)
    return _scaled_grouped_mm(a, b, offs, scale_a, scale_b, out_dtype, bool(use_fast_accum), out=out)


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
    return a.new_empty_strided((rows, columns), (columns, 1) if a.dim() == 2 else (1, rows), dtype=dtype)


def _new_scaled_product(a: Tensor, b: Tensor, offs: Tensor | None, *rest: Any) -> Tensor:
    return _new_product(a, b, offs, rest[-2])


_grouped_mm = define("grouped_mm", _new_product)
_scaled_grouped_mm = define("scaled_grouped_mm", _new_scaled_product)
