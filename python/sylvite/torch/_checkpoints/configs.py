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
    stored = Fp8(granularity, is_weight_only)
    return Form(stored, Fp8("row", is_weight_only) if granularity == "tensor" else stored)


def _compressed_form(group: dict[str, Any]) -> Form:
    weights = group["weights"]
    kind = f"{weights.get('type', 'int')}{weights.get('num_bits', 8)}"
    strategy, is_symmetric = weights.get("strategy"), weights.get("symmetric", True)
    size = {"channel": WHOLE_ROW, "group": weights.get("group_size")}.get(strategy)
    if weights.get("actorder") in ("group", "dynamic", True):
        raise NoKernelError(f"actorder is {weights['actorder']!r}")
    if kind == "float8" and is_symmetric and strategy in ("tensor", "channel", "group", "block"):
        return _compressed_fp8_form(weights, group.get("input_activations"))
    if kind == "float4" and size == _MXFP4.group_size:
        return Form(_MXFP4, _MXFP4)
    if kind == "int4" and isinstance(size, int) and size >= 32 and size.bit_count() == 1:
        scheme = FourBit("int4", size, not is_symmetric)
        return Form(scheme, scheme)
    raise NoKernelError(f"its weights are {kind} by {strategy}, with a group_size of {weights.get('group_size')}")


def _compressed_fp8_form(weights: dict[str, Any], inputs: dict[str, Any] | None) -> Form:
    strategy = weights["strategy"]
    if strategy == "block":
        granularity = _granularity_of("block_structure", weights.get("block_structure"))
    elif strategy == "group":
        granularity = _granularity_of("a group", [1, weights.get("group_size")])
    else:
        granularity = "row" if strategy == "channel" else "tensor"
    if granularity == "tensor" and inputs and inputs.get("dynamic") and inputs.get("strategy") == "tensor":
        return Form(Fp8("tensor"), Fp8("tensor"))
    return _fp8_form(granularity, inputs is None)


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
