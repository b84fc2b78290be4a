"""Tells what was converted and fused, what share of a model's weights was left, and why."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from fnmatch import fnmatchcase

from torch import Tensor, nn

from sylvite.torch._conversion.forms import forms_of
from sylvite.torch._conversion.quantized_state import QuantizedModule
from sylvite.torch._conversion.schemes import PLAIN_FLOATS
from sylvite.torch._conversion.selection import QUANTIZED, SHARED, SKIPPED, Choice

_CONVERTED = ""
_NOT_PRODUCTS = "embeddings and convolutions"
_EXPERTS = "stacked experts whose formula no kernel has"
_NOT_IN_LAYERS = "not in a linear layer"
_EXPECTED = {_CONVERTED, _NOT_PRODUCTS, SKIPPED}
_MOST_NAMES = 3

_log = logging.getLogger("sylvite")


def report(model: nn.Module, choices: list[Choice], fused: dict[str, list[str]], skip: list[str]) -> list[str]:
    """Logs the shares, and returns the warnings: what a user who has read only convert's name would not expect."""
    groups = _group_weights(model, choices)
    total = sum(sum(sizes.values()) for sizes in groups.values()) or 1
    shares = {reason: sum(sizes.values()) / total for reason, sizes in groups.items() if reason != _CONVERTED}
    took = f"{_count_taken(choices, are_experts=False)} linear layers"
    if any(choice.forms.is_experts for choice in choices):
        took += f" and {_count_taken(choices, are_experts=True)} stacks of experts"
    lines = [f"convert took {took}, and left {sum(shares.values()):.1%} of the weights"]
    for reason in sorted(shares, key=shares.__getitem__, reverse=True):
        lines.append(f"  {shares[reason]:.1%} are {reason} ({_some_of(list(groups[reason]))})")
    lines += [f"  fused {what} in {len(names)} ({_some_of(names)})" for what, names in fused.items()]
    summary = "\n".join(lines)
    _log.info(summary)
    warnings = [warning for pattern in skip if (warning := _check_pattern(model, pattern))]
    return warnings if choices and groups.keys() <= _EXPECTED else [*warnings, summary]


def _count_taken(choices: list[Choice], *, are_experts: bool) -> str:
    own = [choice for choice in choices if choice.forms.is_experts == are_experts]
    return f"{sum(choice.reason_left is None for choice in own)} of {len(own)}"


def _group_weights(model: nn.Module, choices: list[Choice]) -> dict[str, dict[str, int]]:
    """The size of each module's weights, by the reason that they were left. A shared weight counts once."""
    reasons = {module: choice.reason_left or _CONVERTED for choice in choices for module in choice.layer.modules()}
    groups: dict[str, dict[str, int]] = defaultdict(lambda: defaultdict(int))
    seen = set()
    # Linear layers first, so that a head which is tied to an embedding is counted as the head.
    for name, module in sorted(model.named_modules(), key=lambda pair: pair[1] not in reasons):
        for weight in _weights_of(module, is_in_layer=module in reasons):
            is_new = id(weight) not in seen
            seen.add(id(weight))
            reason = reasons[module] if module in reasons else _kind_of(name, module, weight)
            if is_new or reason == SHARED:
                groups[reason][name or type(module).__name__] += weight.numel() * is_new
    return groups


def _weights_of(module: nn.Module, is_in_layer: bool) -> Iterator[Tensor]:
    if isinstance(module, QuantizedModule):
        yield from (module.stored(name)[0] for name in module.weight_names)
    for name, held in (*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)):
        # Other libraries keep quantized weights in buffers.
        is_weight = isinstance(held, nn.Parameter) or "weight" in name
        if is_weight and not nn.parameter.is_lazy(held):
            if sum(size > 1 for size in held.shape) > 1 or (is_in_layer and held.dim() == 2):
                yield held


def _kind_of(name: str, module: nn.Module, weight: Tensor) -> str:
    if weight.dtype not in PLAIN_FLOATS:
        return QUANTIZED
    if isinstance(module, (nn.Embedding, nn.EmbeddingBag, nn.modules.conv._ConvNd)):
        return _NOT_PRODUCTS
    is_experts = weight.dim() == 3 and "expert" in f"{name} {type(module).__name__}".lower()
    return _EXPERTS if is_experts else _NOT_IN_LAYERS


def _check_pattern(model: nn.Module, pattern: str) -> str | None:
    names = [name for name, module in model.named_modules(remove_duplicate=False) if forms_of(module) is not None]
    if any(fnmatchcase(name, pattern) for name in names):
        return None
    wider = [f"*.{pattern}", f"{pattern}.*", f"*.{pattern}.*"]
    hint = next((each for each in wider if any(fnmatchcase(name, each) for name in names)), None)
    cure = f"{hint!r} would" if hint else f"their names are {_some_of(names)}"
    return f"skip has {pattern!r}, which matches no linear layer's whole name; {cure}"


def _some_of(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
    return ", ".join(names[:_MOST_NAMES]) + more
