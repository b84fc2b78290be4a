"""Marks a mask that only says "causal". Under torch.compile, transformers builds it where it would otherwise give None.

Our attention is quicker without it, and the compiler then drops it. Any other attention reads it as before.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from transformers.masking_utils import causal_mask_function


def marking_plain_masks(make_mask: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(make_mask)
    def marked_mask(*inputs: Any, **settings: Any) -> Any:
        mask = make_mask(*inputs, **settings)
        if (
            torch.compiler.is_dynamo_compiling()
            and mask is not None
            and settings.get("mask_function") is causal_mask_function
            and settings.get("attention_mask") is None
            and settings.get("allow_is_causal_skip")
            and settings.get("q_length") == settings.get("kv_length")
        ):
            mask.is_only_causal = True
        return mask

    return marked_mask


def is_only_causal(mask: torch.Tensor | None) -> bool:
    return getattr(mask, "is_only_causal", False)
