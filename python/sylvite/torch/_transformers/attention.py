"""What a model calls under attn_implementation="sylvite". Its masks are those of "sdpa"."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from sylvite.torch._attention import attention_by_token, checked_numbers
from sylvite.torch._autograd import may_be_differentiated
from sylvite.torch._fusion.fuse import TAKES_OUR_ATTENTION
from sylvite.torch._transformers.fallback import autocast, common_obstacle, warn_once
from sylvite.torch._transformers.masks import is_only_causal

_HEAD_SIZES = range(8, 257, 8)
# A model passes these only to a kernel that it expects to obey them, so no fallback would be right.
_REFUSED = ("indices", "block_indices", "sinks", "cache")


def attention_forward(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    **settings: Any,
) -> tuple[Tensor, Tensor | None]:
    for name in _REFUSED:
        if settings.get(name) is not None:
            raise NotImplementedError(
                f'{type(module).__name__} gives its attention `{name}`, which attn_implementation="sylvite" does not '
                "take; use another implementation for this model"
            )
    settings |= {"dropout": dropout, "scaling": scaling}
    causal = _is_causal(module, attention_mask, is_causal)
    q, k, v = autocast(query), autocast(key), autocast(value)
    if (reason := _obstacle(module, q, k, v, attention_mask, settings)) is not None:
        warn_once("attention", reason)
        return _fall_back(module, query, key, value, attention_mask, causal, settings)
    return _attend(q, k, v, attention_mask, causal, settings)


def in_place_of(sdpa: Callable[..., Any]) -> Callable[..., Any]:
    """A converted model did not ask for our attention, so where that can't serve it keeps "sdpa", with no warning."""

    @functools.wraps(sdpa)
    def sdpa_or_ours(module: Any, *inputs: Any, **settings: Any) -> Any:
        if not getattr(module, TAKES_OUR_ATTENTION, False) or len(inputs) != 4 or not inputs[0].is_cuda:
            return sdpa(module, *inputs, **settings)
        q, k, v, mask = inputs
        is_plain = type(q) is Tensor and not may_be_differentiated() and not torch.is_autocast_enabled("cuda")
        if (
            not is_plain
            or any(settings.get(name) is not None for name in _REFUSED)
            or _obstacle(module, q, k, v, mask, settings)
        ):
            return sdpa(module, *inputs, **settings)
        return _attend(q, k, v, mask, _is_causal(module, mask, settings.get("is_causal")), settings)

    return sdpa_or_ours


def _is_causal(module: torch.nn.Module, mask: Tensor | None, stated: bool | None) -> bool:
    return mask is None and bool(getattr(module, "is_causal", True) if stated is None else stated)


def _attend(
    q: Tensor, k: Tensor, v: Tensor, attention_mask: Tensor | None, causal: bool, settings: dict[str, Any]
) -> tuple[Tensor, None]:
    queries, keys = q.shape[2], k.shape[2]
    if is_only_causal(attention_mask) and queries == keys:
        attention_mask, causal = None, True
    sinks, bias = settings.get("s_aux"), settings.get("position_bias")
    # With no mask, the keys past a prompt's own are the slots that a static cache has not yet filled.
    if causal and 1 < queries < keys:
        keys = queries
        k, v = k[:, :, :keys], v[:, :, :keys]
    mask = _joined(attention_mask, bias, keys, q.dtype)
    if sinks is not None and sinks.dtype != q.dtype:
        sinks = sinks.float()
    numbers = checked_numbers(None, settings.get("softcap") or None, settings.get("scaling"))
    return attention_by_token(q, k, v, mask, sinks, causal, *numbers), None


def _wants_weights(module: torch.nn.Module, settings: dict[str, Any]) -> bool:
    return bool(settings.get("output_attentions", getattr(getattr(module, "config", None), "output_attentions", False)))


def _obstacle(
    module: torch.nn.Module, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, settings: dict[str, Any]
) -> str | None:
    if reason := common_obstacle([q, k, v], [mask, settings.get("s_aux"), settings.get("position_bias")]):
        return reason
    if settings.get("dropout"):
        return "it has dropout; call model.eval() if none is needed"
    if _wants_weights(module, settings):
        return "output_attentions asks for weights that are never stored"
    if int(q.shape[3]) not in _HEAD_SIZES or int(v.shape[3]) not in _HEAD_SIZES:
        return "its head size is not a multiple of 8 up to 256"
    return None


def _joined(mask: Tensor | None, bias: Tensor | None, keys: int, dtype: torch.dtype) -> Tensor | None:
    """The two as one mask of `keys` columns, in a type that the kernel takes beside `dtype`."""
    if mask is not None:
        mask = mask[..., :keys]
    if bias is not None:
        bias = bias[..., :keys]
        if mask is None:
            mask = bias
        else:
            mask = torch.where(mask, bias, -torch.inf) if mask.dtype == torch.bool else bias + mask
    return mask if mask is None or mask.dtype in (torch.bool, dtype) else mask.float()


def _fall_back(
    module: torch.nn.Module,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    causal: bool,
    settings: dict[str, Any],
) -> tuple[Tensor, Tensor | None]:
    results: tuple[Tensor, Tensor | None]
    if settings.get("softcap") is None and settings.get("s_aux") is None and not _wants_weights(module, settings):
        results = sdpa_attention_forward(module, q, k, v, mask, is_causal=causal, **settings)
        return results
    if causal and q.shape[2] > 1:
        mask = torch.ones(1, 1, q.shape[2], k.shape[2], dtype=torch.bool, device=q.device).tril()
    if mask is not None and mask.dtype == torch.bool:
        mask = torch.where(mask, q.new_zeros(()), torch.finfo(q.dtype).min)
    results = sys.modules[type(module).forward.__module__].eager_attention_forward(module, q, k, v, mask, **settings)
    return results
