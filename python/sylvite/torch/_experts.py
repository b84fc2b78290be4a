"""A mixture-of-experts layer. See docs/experts.md."""

import struct

import torch
from torch import Tensor

from sylvite._library import functions, pointers
from sylvite.torch._checks import checked_integer, checked_number, code_of, require_rank
from sylvite.torch._four_bit import checked_group_size, stored_scales, whole_group_size
from sylvite.torch._launch import launch
from sylvite.torch._operators import define, new_like
from sylvite.torch._products import ACTIVATIONS
from sylvite.torch._tensors import describe

_ARGS = struct.Struct("N8Pif??6x4Pq")  # sylvite_experts_args
_ROUTE_ARGS = struct.Struct("N3P??6x")  # sylvite_route_args
_IS_SIGMOID = {"softmax": 0, "sigmoid": 1}
_GATES = {**ACTIVATIONS, "gpt_oss": ACTIVATIONS["silu"]}
_GPT_OSS_LIMIT = 7.0
_WHOLE_ROW = 2**31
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
) -> Tensor:
    """Each token's weighted sum of its experts' gated layers. `gate_up` is [E, 2I, H], and `down` [E, H, I].

    With scales, those two are FP8, or codes as `quantize_4bit` gives them.
    """
    require_rank("x", x, 2, 2)
    code, is_gpt_oss = code_of("activation", activation, _GATES), activation == "gpt_oss"
    if limit is not None:
        limit = checked_number("limit", limit)
    elif is_gpt_oss:
        limit = _GPT_OSS_LIMIT
    size = None if group_size is None else checked_group_size(group_size)
    narrow = gate_up_scales, down_scales, gate_up_zeros, down_zeros, size
    flags = bool(interleaved), is_gpt_oss
    return _experts(x, gate_up, down, ids, weights, gate_up_bias, down_bias, *narrow, code, limit, *flags)


def route(logits: Tensor, k: int, *, scoring: str = "softmax", renormalize: bool = True) -> tuple[Tensor, Tensor]:
    """The ids of each token's `k` best experts, best first, and their FP32 weights."""
    require_rank("logits", logits, 2, 2)
    k = checked_integer("k", k)
    if not 1 <= k <= logits.shape[1]:
        raise ValueError(f"k is {k}, but must be from 1 to the {logits.shape[1]} experts that logits has")
    return _route(logits, k, bool(code_of("scoring", scoring, _IS_SIGMOID)), bool(renormalize))


def _new_choice(logits: Tensor, k: int, *_flags: bool) -> tuple[Tensor, Tensor]:
    tokens = logits.shape[0]
    return logits.new_empty(tokens, k, dtype=torch.int32), logits.new_empty(tokens, k, dtype=torch.float32)


def _compute_choice(results: tuple[Tensor, Tensor], is_invariant: bool, logits: Tensor, _k: int, *flags: bool) -> None:
    ids, weights = results
    tensors = describe("logits", logits), describe("ids", ids, True), describe("weights", weights, True)
    launch(functions.sylvite_route, ids, is_invariant, _ROUTE_ARGS.pack(_ROUTE_ARGS.size, *pointers(tensors), *flags))


def _describe_scales(name: str, scales: Tensor | None) -> bytes | None:
    return None if scales is None else describe(name, stored_scales(scales))


def _implied_group_size(x: Tensor, gate_up_scales: Tensor | None, down_scales: Tensor | None) -> int:
    """Where the scales are missing or malformed, the C API says so."""
    if gate_up_scales is None or down_scales is None or gate_up_scales.dim() != 3 or down_scales.dim() != 3:
        return 0
    has_whole_rows = gate_up_scales.itemsize > 1 and gate_up_scales.shape[2] == down_scales.shape[2] == 1
    return _WHOLE_ROW if has_whole_rows else whole_group_size(x, gate_up_scales, "gate_up_scales")


def _compute(
    out: Tensor,
    is_invariant: bool,
    x: Tensor,
    gate_up: Tensor,
    down: Tensor,
    ids: Tensor,
    weights: Tensor,
    gate_up_bias: Tensor | None,
    down_bias: Tensor | None,
    gate_up_scales: Tensor | None,
    down_scales: Tensor | None,
    gate_up_zeros: Tensor | None,
    down_zeros: Tensor | None,
    group_size: int | None,
    activation: int,
    limit: float | None,
    *flags: bool,
) -> None:
    # In the struct, one that rounds to 0 would mean none.
    if limit is not None and not _FP32.tiny <= limit:
        raise ValueError(f"limit is {limit}, but must be above 0 in FP32, or None")
    tensors = (
        describe("x", x),
        describe("gate_up", gate_up),
        describe("down", down),
        describe("ids", ids),
        describe("weights", weights),
        describe("out", out, True),
        describe("gate_up_bias", gate_up_bias),
        describe("down_bias", down_bias),
    )
    narrow = (
        _describe_scales("gate_up_scales", gate_up_scales),
        _describe_scales("down_scales", down_scales),
        describe("gate_up_zeros", gate_up_zeros),
        describe("down_zeros", down_zeros),
    )
    if group_size is None and gate_up.dtype == torch.uint8:
        group_size = _implied_group_size(x, gate_up_scales, down_scales)
    bound = 0.0 if limit is None or limit > _FP32.max else limit
    args = _ARGS.pack(_ARGS.size, *pointers(tensors), activation, bound, *flags, *pointers(narrow), group_size or 0)
    launch(functions.sylvite_experts, out, is_invariant, args)


_experts = define(
    "experts",
    "Tensor x, Tensor gate_up, Tensor down, Tensor ids, Tensor weights, Tensor? gate_up_bias, Tensor? down_bias, "
    "Tensor? gate_up_scales, Tensor? down_scales, Tensor? gate_up_zeros, Tensor? down_zeros, int? group_size, "
    "int activation, float? limit, bool interleaved, bool gpt_oss_gate",
    new_like,
    _compute,
)
_route = define(
    "route", "Tensor logits, SymInt k, bool sigmoid, bool renormalize", _new_choice, _compute_choice, "(Tensor, Tensor)"
)
