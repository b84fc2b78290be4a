"""Attention over dense or paged keys. See docs/attention.md."""

from typing import Any

import torch
from torch import Tensor

from sylvite.torch._checks import checked_integer, checked_number, require_rank, require_storage
from sylvite.torch._operators import define

_Results = Tensor | tuple[Tensor, Tensor]  # The output, and the lse if it is wanted.

_LARGEST_INT32 = 2**31 - 1
_FP32 = torch.finfo(torch.float32)


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    causal: bool = False,
    window: int | None = None,
    scale: float | None = None,
    softcap: float | None = None,
    sinks: Tensor | None = None,
    mask: Tensor | None = None,
    return_lse: bool = False,
    out: _Results | None = None,
) -> _Results:
    """softmax(q @ k.mT * scale) @ v, on [batch, heads, length, size]. `causal` aligns the last query and key."""
    require_rank("q", q, 4, 4)
    require_rank("k", k, 4, 4)
    require_rank("v", v, 4, 4)
    operator = _attention_with_lse if return_lse else _attention
    return operator(q, k, v, mask, sinks, bool(causal), *checked_numbers(window, softcap, scale), out=out)


def paged_attention(
    q: Tensor,
    k_pages: Tensor,
    v_pages: Tensor,
    page_table: Tensor,
    key_lengths: Tensor,
    query_offsets: Tensor | None = None,
    *,
    causal: bool = True,
    window: int | None = None,
    scale: float | None = None,
    softcap: float | None = None,
    sinks: Tensor | None = None,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
    return_lse: bool = False,
    out: _Results | None = None,
) -> _Results:
    """Causal attention of q, [tokens, heads, size], to keys and values in [page, slot, KV head, size]."""
    if not causal:
        raise ValueError(f"causal is {causal!r}, but must be True, since paged attention is always causal")
    require_rank("q", q, 3, 3)
    require_rank("k_pages", k_pages, 4, 4)
    require_rank("v_pages", v_pages, 4, 4)
    require_rank("page_table", page_table, 2, 2)
    require_rank("key_lengths", key_lengths, 1, 1)
    operator = _paged_attention_with_lse if return_lse else _paged_attention
    tables = _narrowed("page_table", page_table), _narrowed("key_lengths", key_lengths)
    tensors = q, k_pages, v_pages, *tables, _narrowed("query_offsets", query_offsets), k_scale, v_scale, sinks
    return operator(*tensors, *checked_numbers(window, softcap, scale), out=out)


def checked_numbers(window: Any, softcap: Any, scale: Any) -> tuple[int, float, float | None]:
    """As the C API takes them, where a window or a cap of 0 means none."""
    if window is not None:
        window = checked_integer("window", window)
        if window < 1:
            raise ValueError(f"window is {window}, but must be 1 or more, or None")
    if softcap is not None:
        softcap = checked_number("softcap", softcap)
        if not _FP32.tiny <= softcap <= _FP32.max:
            raise ValueError(f"softcap is {softcap}, but must be above 0 and within FP32's range, or None")
    if scale is not None:
        scale = checked_number("scale", scale)
        if not abs(scale) <= _FP32.max:
            raise ValueError(f"scale is {scale}, but must be finite in FP32")
    return 0 if window is None else min(window, _LARGEST_INT32), 0.0 if softcap is None else softcap, scale


def _new_output(q: Tensor, _k: Tensor, v: Tensor, *_rest: object) -> Tensor:
    return q.new_empty(*q.shape[:-1], v.shape[-1])


def _new_output_and_lse(q: Tensor, k: Tensor, v: Tensor, *_rest: object) -> tuple[Tensor, Tensor]:
    return _new_output(q, k, v), q.new_empty(*q.shape[:-1], dtype=torch.float32)


def _new_output_by_token(q: Tensor, _k: Tensor, v: Tensor, *_rest: object) -> Tensor:
    return q.new_empty(q.shape[0], q.shape[2], q.shape[1], v.shape[3])


def _narrowed(name: str, table: Tensor | None) -> Tensor | None:
    """The kernels clamp what is out of range, so such a value must not wrap into it."""
    if not isinstance(table, Tensor) or table.dtype != torch.int64:
        return table
    require_storage(name, table)
    return table.clamp(0, _LARGEST_INT32).int()


_attention = define("attention", _new_output)
_attention_with_lse = define("attention_with_lse", _new_output_and_lse)
attention_by_token = define("attention_by_token", _new_output_by_token)
_paged_attention = define("paged_attention", _new_output)
_paged_attention_with_lse = define("paged_attention_with_lse", _new_output_and_lse)
