"""A checkpoint's `quantization_config`, as schemes, and back."""

import re
from typing import Any, NamedTuple, TypeGuard

from sylvite.torch._conversion.schemes import WHOLE_ROW, FourBit, Fp8, Scheme
from sylvite.torch._quantize import BLOCK

FP8, COMPRESSED, MXFP4 = "fp8", "compressed-tensors", "mxfp4"

_MXFP4 = FourBit("mxfp4", 32)
_OF_BLOCKS = {(BLOCK, BLOCK): "128x128", (1, BLOCK): "1x128"}
_FP8_WEIGHTS: dict[str, dict[str, Any]] = {
    "tensor": {"strategy": "tensor"},
    "row": {"strategy": "channel"},
    "1x128": {"strategy": "group", "group_size": BLOCK},
    "128x128": {"strategy": "block", "block_structure": [BLOCK, BLOCK]},
}
_FP8_INPUTS = _FP8_WEIGHTS | {"row": {"strategy": "token"}}


class NoKernelError(Exception):
    """The checkpoint may be sound, but is not one that Sylvite runs."""


class Form(NamedTuple):
    stored: Scheme
    used: Scheme  # It may have more scales, each a copy of one that is stored.


def is_published(config: object) -> TypeGuard[dict[str, Any]]:
    """Whether it is of one of these formats, as a file states it. transformers' own quantizers make objects of it."""
    return isinstance(config, dict) and config.get("quant_method") in (FP8, COMPRESSED, MXFP4)


def forms_in(config: dict[str, Any]) -> list[Form]:
    """Those that its layers may have."""
    if config["quant_method"] == MXFP4:
        return [Form(_MXFP4, _MXFP4)]
    if config["quant_method"] == FP8:
        if config.get("expert_dtype", "fp8") != "fp8":
            raise NoKernelError(f"expert_dtype is {config['expert_dtype']!r}")
        if "weight_block_size" not in config:  # transformers then assumes blocks, and other tools one scale.
            return [_fp8_form("128x128"), _fp8_form("tensor")]
        block = config["weight_block_size"]
        return [_fp8_form("tensor" if block is None else _granularity_of("weight_block_size", block))]
    if config.get("format") == "dense":
        raise NoKernelError("its format is 'dense'")
    for key in ("sparsity_config", "transform_config"):
        if config.get(key) and config[key].get("format") != "dense":
            raise NoKernelError(f"there is a {key}")
    return [_compressed_form(group) for group in (config.get("config_groups") or {}).values() if group.get("weights")]


def _granularity_of(key: str, block: Any) -> str:
    if not isinstance(block, (list, tuple)) or tuple(block) not in _OF_BLOCKS:
        raise NoKernelError(f"{key} is {block!r}, and not [128, 128] or [1, 128]")
    return _OF_BLOCKS[tuple(block)]


def _fp8_form(granularity: str, is_weight_only: bool = False) -> Form:
    """With a scale for each row, layers can be joined, and their inputs are quantized in one pass."""
    return Form(
        Fp8(granularity, is_weight_only), Fp8("row" if granularity == "tensor" else granularity, is_weight_only)
    )


def _compressed_form(group: dict[str, Any]) -> Form:
    weights, inputs = group["weights"], group.get("input_activations")
    kind, strategy, size = (
        (weights.get("type", "int"), weights.get("num_bits", 8)),
        weights.get("strategy"),
        weights.get("group_size"),
    )
    if weights.get("actorder") in ("group", "dynamic", True):
        raise NoKernelError(f"actorder is {weights['actorder']!r}")
    if kind == ("float", 8) and strategy in ("tensor", "channel", "group", "block") and weights.get("symmetric", True):
        block = weights.get("block_structure") if strategy == "block" else [1, size]
        granularity = {"tensor": "tensor", "channel": "row"}.get(strategy) or _granularity_of("a block", block)
        form = _fp8_form(granularity, inputs is None)
        return (
            Form(form.stored, form.stored)
            if inputs and inputs.get("dynamic") and inputs.get("strategy") == "tensor"
            else form
        )
    if kind == ("float", 4) and (strategy, size) == ("group", 32):
        return Form(_MXFP4, _MXFP4)
    size = WHOLE_ROW if strategy == "channel" else size if strategy == "group" else None
    if kind == ("int", 4) and isinstance(size, int) and size >= 32 and size.bit_count() == 1:
        scheme = FourBit("int4", size, not weights.get("symmetric", True))
        return Form(scheme, scheme)
    raise NoKernelError(
        f"its weights are {kind[0]}{kind[1]} by {strategy}, with a group_size of {weights.get('group_size')}"
    )


def method_for(layers: dict[str, Scheme], stacks: dict[str, Scheme], are_stacks_whole: bool) -> str:
    schemes = {*layers.values(), *stacks.values()}
    if schemes == {Fp8("128x128")}:
        return FP8
    return MXFP4 if schemes == {_MXFP4} and not layers and are_stacks_whole else COMPRESSED


def config_for(
    method: str, layers: dict[str, Scheme], stacks: dict[str, Scheme], plain_layers: list[str], plain_stacks: list[str]
) -> dict[str, Any]:
    """Each argument names modules: linear layers and stacks of experts, quantized and not."""
    if method != COMPRESSED:
        blocks = {"activation_scheme": "dynamic", "weight_block_size": [BLOCK, BLOCK]} if method == FP8 else {}
        return {"quant_method": method, "modules_to_not_convert": plain_layers + plain_stacks, **blocks}
    targets: dict[Scheme, list[str]] = {}
    for name, scheme in [*layers.items(), *((_each_expert(name), scheme) for name, scheme in stacks.items())]:
        targets.setdefault(scheme, []).append(name)
    groups = [
        _group(scheme) | {"targets": names if len(targets) > 1 else ["Linear"]} for scheme, names in targets.items()
    ]
    formats = {group["format"] for group in groups}
    return {
        "quant_method": COMPRESSED,
        "quantization_status": "compressed",
        "format": formats.pop() if len(formats) == 1 else "mixed-precision",
        "config_groups": {f"group_{index}": group for index, group in enumerate(groups)},
        "ignore": plain_layers + [_each_expert(name) for name in plain_stacks],
    }


def _each_expert(stack: str) -> str:
    return rf"re:{re.escape(stack)}\..*"


def _group(scheme: Scheme) -> dict[str, Any]:
    if isinstance(scheme, Fp8):
        common = {"num_bits": 8, "type": "float", "symmetric": True}
        by = scheme.input_granularity
        return {
            "format": "float-quantized",
            "weights": common | _FP8_WEIGHTS[scheme.granularity] | {"dynamic": False},
            "input_activations": by and common | _FP8_INPUTS[by] | {"dynamic": True},
        }
    weights: dict[str, Any] = {"num_bits": 4, "symmetric": not scheme.has_zeros, "dynamic": False}
    weights |= {"strategy": "group", "group_size": scheme.group_size} if scheme.block[1] else {"strategy": "channel"}
    if scheme.format == "int4":
        return {"format": "pack-quantized", "weights": weights | {"type": "int"}}
    return {"format": "mxfp4-pack-quantized", "weights": weights | {"type": "float", "scale_dtype": "torch.uint8"}}
