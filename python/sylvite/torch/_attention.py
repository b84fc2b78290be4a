"""Attention over dense or paged keys. See docs/attention.md."""

import struct
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from sylvite._library import functions, pointers
from sylvite.torch._checks import checked_integer, checked_number, require_rank
from sylvite.torch._launch import launch
from sylvite.torch._operators import define
from sylvite.torch._tensors import describe, require_storage

_Results = Tensor | tuple[Tensor, Tensor]  # The output, and the lse if it is wanted.

_ARGS = struct.Struct("N7Pqff??6x")  # sylvite_attention_args
_PAGED_ARGS = struct.Struct("N11Pqff?7x")  # sylvite_paged_attention_args
_DENSE = "Tensor q, Tensor k, Tensor v, Tensor? mask, Tensor? sinks, bool causal"
_NUMBERS = ", SymInt? window, float? softcap, float? scale"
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
) -> _Results:
    """softmax(q @ k.mT * scale) @ v, on [batch, heads, length, size]. `causal` aligns the last query and key."""
    require_rank("q", q, 4, 4)
    require_rank("k", k, 4, 4)
    require_rank("v", v, 4, 4)
    operator = _attention_with_lse if return_lse else _attention
    return operator(q, k, v, mask, sinks, bool(causal), *_checked_numbers(window, softcap, scale))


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
    tensors = q, k_pages, v_pages, page_table, key_lengths, query_offsets, k_scale, v_scale, sinks
    return operator(*tensors, *_checked_numbers(window, softcap, scale))


def _checked_numbers(window: Any, softcap: Any, scale: Any) -> tuple[int | None, float | None, float | None]:
    if window is not None:
        window = checked_integer("window", window)
        if window < 1:
            raise ValueError(f"window is {window}, but must be 1 or more, or None")
        window = min(window, _LARGEST_INT32)
    return (
        window,
        None if softcap is None else checked_number("softcap", softcap),
        None if scale is None else checked_number("scale", scale),
    )


def _settings(window: int | None, softcap: float | None, scale: float | None) -> tuple[int, float, float, bool]:
    """As the structs hold them, where a cap that rounds to 0 would mean none."""
    if softcap is not None and not _FP32.tiny <= softcap <= _FP32.max:
        raise ValueError(f"softcap is {softcap}, but must be above 0 and within FP32's range, or None")
    if scale is not None and not abs(scale) <= _FP32.max:
        raise ValueError(f"scale is {scale}, but must be finite in FP32")
    return window or 0, softcap or 0.0, scale or 0.0, scale is not None


def _new_output(q: Tensor, _k: Tensor, v: Tensor, *_rest: object) -> Tensor:
    return q.new_empty(*q.shape[:-1], v.shape[-1])


def _new_output_and_lse(q: Tensor, k: Tensor, v: Tensor, *_rest: object) -> tuple[Tensor, Tensor]:
    return _new_output(q, k, v), q.new_empty(*q.shape[:-1], dtype=torch.float32)


def _compute(
    results: _Results,
    is_invariant: bool,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    sinks: Tensor | None,
    causal: bool,
    *numbers: Any,
) -> None:
    out, lse = results if isinstance(results, tuple) else (results, None)
    tensors = (
        describe("q", q),
        describe("k", k),
        describe("v", v),
        describe("out", out, True),
        describe("mask", mask),
        describe("lse", lse, True),
        describe("sinks", sinks),
    )
    args = _ARGS.pack(_ARGS.size, *pointers(tensors), *_settings(*numbers), causal)
    launch(functions.sylvite_attention, out, is_invariant, args)


def _new_output_by_token(q: Tensor, _k: Tensor, v: Tensor, *_rest: object) -> Tensor:
    return q.new_empty(q.shape[0], q.shape[2], q.shape[1], v.shape[3])


def _compute_by_token(out: Tensor, *rest: Any) -> None:
    _compute(out.transpose(1, 2), *rest)


def _narrowed(name: str, table: Tensor) -> Tensor:
    """The kernels clamp what is out of range, so such a value must not wrap into it."""
    if table.dtype != torch.int64:
        return table
    require_storage(name, table)
    return table.clamp(0, _LARGEST_INT32).int()


def _compute_paged(
    results: _Results,
    is_invariant: bool,
    q: Tensor,
    k_pages: Tensor,
    v_pages: Tensor,
    page_table: Tensor,
    key_lengths: Tensor,
    query_offsets: Tensor | None,
    k_scale: Tensor | None,
    v_scale: Tensor | None,
    sinks: Tensor | None,
    *numbers: Any,
) -> None:
    out, lse = results if isinstance(results, tuple) else (results, None)
    page_table, key_lengths = _narrowed("page_table", page_table), _narrowed("key_lengths", key_lengths)
    if query_offsets is not None:
        query_offsets = _narrowed("query_offsets", query_offsets)
    tensors = (
        describe("q", q),
        describe("k_pages", k_pages),
        describe("v_pages", v_pages),
        describe("page_table", page_table),
        describe("key_lengths", key_lengths),
        describe("out", out, True),
        describe("query_offsets", query_offsets),
        describe("k_scale", k_scale),
        describe("v_scale", v_scale),
        describe("lse", lse, True),
        describe("sinks", sinks),
    )
    args = _PAGED_ARGS.pack(_PAGED_ARGS.size, *pointers(tensors), *_settings(*numbers))
    launch(functions.sylvite_paged_attention, out, is_invariant, args)


def _define_both(name: str, parameters: str, compute: Callable[..., None]) -> tuple[Callable[..., _Results], ...]:
    """An operator without the lse and one with it, so that a call allocates only what it returns."""
    parameters += _NUMBERS
    return (
        define(name, parameters, _new_output, compute),
        define(f"{name}_with_lse", parameters, _new_output_and_lse, compute, "(Tensor, Tensor)"),
    )


_attention, _attention_with_lse = _define_both("attention", _DENSE, _compute)
# Its result is [batch, length, heads, size], as a model's next product reads it.
attention_by_token = define("attention_by_token", _DENSE + _NUMBERS, _new_output_by_token, _compute_by_token)
_paged_attention, _paged_attention_with_lse = _define_both(
    "paged_attention",
    "Tensor q, Tensor k_pages, Tensor v_pages, Tensor page_table, Tensor key_lengths, Tensor? query_offsets, "
    "Tensor? k_scale, Tensor? v_scale, Tensor? sinks",
    _compute_paged,
)
