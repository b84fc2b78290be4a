"""A mixture-of-experts layer. See docs/experts.md."""

import torch
from torch import Tensor

from sylvite.torch._checks import checked_integer, checked_number, code_of, require_rank
from sylvite.torch._four_bit import checked_group_size
from sylvite.torch._operators import define, new_like
from sylvite.torch._products import ACTIVATIONS

_IS_SIGMOID = {"softmax": 0, "sigmoid": 1}
_GATES = {**ACTIVATIONS, "gpt_oss": ACTIVATIONS["silu"]}
_GPT_OSS_LIMIT = 7.0
_FP32 = torch.finfo(torch.float32)


def experts(
    x: Tensor,
    gate_up: Tensor,
    down: Tensor,
    ids: Tensor,
    weights: Tensor,
    activation: str | None = "silu",
    *,
    gate_up_bias: Tensor | None = None,
    down_bias: Tensor | None = None,
    interleaved: bool = False,
    limit: float | None = None,
    gate_up_scales: Tensor | None = None,
    down_scales: Tensor | None = None,
    gate_up_zeros: Tensor | None = None,
    down_zeros: Tensor | None = None,
    group_size: int | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """Each token's weighted sum of its experts' gated layers. `gate_up` is [E, 2I, H], and `down` [E, H, I].

    With scales, those two are FP8, or codes as `quantize_4bit` gives them.
    """
    require_rank("x", x, 2, 2)
    code, is_gpt_oss = code_of("activation", activation, _GATES), activation == "gpt_oss"
    bound = _checked_limit(_GPT_OSS_LIMIT if limit is None and is_gpt_oss else limit)
    size = None if group_size is None else checked_group_size(group_size)
    narrow = gate_up_scales, down_scales, gate_up_zeros, down_zeros, size
    flags = bool(interleaved), is_gpt_oss
    return _experts(x, gate_up, down, ids, weights, gate_up_bias, down_bias, *narrow, code, bound, *flags, out=out)


def route(
    logits: Tensor,
    k: int,
    *,
    scoring: str = "softmax",
    renormalize: bool = True,
    out: tuple[Tensor, Tensor] | None = None,
) -> tuple[Tensor, Tensor]:
    """The ids of each token's `k` best experts, best first, and their FP32 weights."""
    require_rank("logits", logits, 2, 2)
    k = checked_integer("k", k)
    if not 1 <= k <= logits.shape[1]:
        raise ValueError(f"k is {k}, but must be from 1 to the {logits.shape[1]} experts that logits has")
    return _route(logits, k, bool(code_of("scoring", scoring, _IS_SIGMOID)), bool(renormalize), out=out)


def _checked_limit(limit: float | None) -> float:
    """As the C API takes it, where 0 means none."""
    if limit is None:
        return 0.0
    limit = checked_number("limit", limit)
    if not _FP32.tiny <= limit:
        raise ValueError(f"limit is {limit}, but must be above 0 in FP32, or None")
    return 0.0 if limit > _FP32.max else limit


def _new_choice(logits: Tensor, k: int, *_flags: bool) -> tuple[Tensor, Tensor]:
    tokens = logits.shape[0]
    return logits.new_empty(tokens, k, dtype=torch.int32), logits.new_empty(tokens, k, dtype=torch.float32)


_experts = define("experts", new_like)
_route = define("route", _new_choice)
