"""Decides which linear layers are converted, and gives the reason for each that is left."""

import re
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property

import torch
from torch import Tensor, nn

from sylvite.torch._conversion.direct_uses import directly_used
from sylvite.torch._conversion.forms import Forms, forms_of
from sylvite.torch._conversion.fp8_layer import Fp8Layer
from sylvite.torch._conversion.fp8_state import PLAIN_FLOATS
from sylvite.torch._conversion.layer import SIXTEEN_BIT, is_class_forward

SKIPPED = "in skip"
SHARED = "shared with another module, and converting would part them"
KEPT_WIDE = "kept in FP32 by the model, since narrower types may overflow"
ADAPTER = "PEFT adapters, which stay as they are so that they can be trained and saved"
READ_DIRECTLY = "read by the model's own code, which expects their type; cast the model first"
WRITTEN_DIRECTLY = "written by the model's own forward pass"
QUANTIZED = "already quantized"
OFFLOADED = "offloaded by accelerate; convert the model before it is dispatched"
SUBCLASS = "in a subclass, or a layer with its own forward, which may compute something else"
TENSOR_SUBCLASS = "quantized or sharded by another library"
OUT_OF_RANGE = "too large for FP16; convert to BF16"


@dataclass(frozen=True)
class Format:
    dtype: torch.dtype
    granularity: str

    @property
    def is_fp8(self) -> bool:
        return self.dtype not in SIXTEEN_BIT


@dataclass(frozen=True)
class Choice:
    name: str
    layer: nn.Module
    forms: Forms
    reason_left: str | None


def choose(model: nn.Module, target: Format, skip: list[str]) -> list[Choice]:
    """One choice for each linear layer. It changes nothing."""
    survey = _Survey(model, target, skip)
    return [
        Choice(name or type(layer).__name__, layer, forms, survey.reason_left(name, layer, forms))
        for name, layer in model.named_modules()
        if (forms := forms_of(layer)) is not None
    ]


def changed_parameters(layer: nn.Module, target: Format) -> dict[str, nn.Parameter]:
    """Those that converting gives other values."""
    own = dict(layer.named_parameters(recurse=False))
    names = ["weight"] if target.is_fp8 else ["weight", "bias"]
    return {name: own[name] for name in names if name in own and own[name].dtype != target.dtype}


class _Survey:
    """What is known of the whole model, worked out when a layer first needs it."""

    def __init__(self, model: nn.Module, target: Format, skip: list[str]) -> None:
        self.model, self.target = model, target
        paths = model.named_modules(remove_duplicate=False)
        self.skipped = {module for name, module in paths if any(fnmatchcase(name, pattern) for pattern in skip)}

    def reason_left(self, name: str, layer: nn.Module, forms: Forms) -> str | None:
        reason = self._own_reason(name, layer, forms)
        if reason is None and any(map(self._would_be_parted, changed_parameters(layer, self.target).values())):
            return SHARED
        return reason

    def _own_reason(self, name: str, layer: nn.Module, forms: Forms) -> str | None:
        if layer in self.skipped:
            return SKIPPED
        if isinstance(layer, Fp8Layer):
            return None if self.target.is_fp8 and layer.granularity == self.target.granularity else QUANTIZED
        weight = layer.weight
        if isinstance(weight, Tensor) and weight.dtype not in PLAIN_FLOATS:
            return QUANTIZED
        if type(layer) not in forms or _has_own_forward(layer):
            return SUBCLASS
        if not isinstance(weight, nn.Parameter):
            raise ValueError(f"{name}.weight must be a Parameter in BF16, FP16 or FP32; add the layer to skip")
        if type(weight.detach()) is not Tensor:
            return TENSOR_SUBCLASS
        if layer in self._adapters:
            return ADAPTER
        if not changed_parameters(layer, self.target):
            return None
        if weight.dtype == torch.float32 and (self._is_mixed or layer in self._listed_as_fp32):
            return KEPT_WIDE
        if layer in self._directly_used:
            return WRITTEN_DIRECTLY if self.target.is_fp8 else READ_DIRECTLY
        if self.target.is_fp8:
            return OFFLOADED if weight.is_meta and layer in self._hooked else None
        return OUT_OF_RANGE if self.target.dtype == torch.float16 and _overflows_fp16(weight) else None

    def _would_be_parted(self, parameter: nn.Parameter) -> bool:
        holders = self._holders[_memory_of(parameter)]
        if len(holders) == 1:
            return False
        # Narrowing is done in place, so layers that are all narrowed still share.
        return self.target.is_fp8 or not all(
            held is parameter and (forms := forms_of(module)) and self._own_reason(name, module, forms) is None
            for name, module, held in holders
        )

    @cached_property
    def _holders(self) -> dict[Hashable, list[tuple[str, nn.Module, Tensor]]]:
        holders = defaultdict(list)
        for name, module in self.model.named_modules():
            for held in (*module.parameters(recurse=False), *module.buffers(recurse=False)):
                holders[_memory_of(held)].append((name, module, held))
        return holders

    @cached_property
    def _adapters(self) -> set[nn.Module]:
        found: set[nn.Module] = set()
        for owner in self.model.modules():
            names = getattr(type(owner), "adapter_layer_names", ())
            for name, child in owner.named_children():
                if name in names or (name == "prompt_encoder" and type(owner).__module__.startswith("peft.")):
                    found.update(child.modules())
        return found

    @cached_property
    def _is_mixed(self) -> bool:
        """Whether the model came with weights of 16 bits, so that those in FP32 are so on purpose."""
        return any(
            parameter.dtype in SIXTEEN_BIT and parameter.dim() > 1
            for module in self.model.modules()
            if not vars(module).get("was_narrowed")
            for parameter in module.parameters(recurse=False)
        )

    @cached_property
    def _listed_as_fp32(self) -> set[nn.Module]:
        """transformers searches the names of parameters for these patterns."""
        found: set[nn.Module] = set()
        for owner in self.model.modules():
            for attribute in ("_keep_in_fp32_modules", "_keep_in_fp32_modules_strict"):
                for glob in getattr(owner, attribute, None) or ():
                    pattern = re.compile(glob.replace("*", ".*"))
                    found.update(layer for name, layer in owner.named_modules() if pattern.search(name + ".weight"))
        return found

    @cached_property
    def _hooked(self) -> set[nn.Module]:
        return {module for owner in self.model.modules() if "_hf_hook" in vars(owner) for module in owner.modules()}

    @cached_property
    def _directly_used(self) -> set[nn.Module]:
        """An FP8 layer's weight keeps the model's type, so it may be read."""
        return directly_used(self.model, only_written=self.target.is_fp8)


def _has_own_forward(layer: nn.Module) -> bool:
    own = vars(layer)
    innermost = own.get("_old_forward", own.get("forward"))
    return innermost is not None and not is_class_forward(layer, innermost)


def _overflows_fp16(weight: Tensor) -> bool:
    return not weight.is_meta and bool((weight.detach().half().isinf() & weight.isfinite()).any())


def _memory_of(x: Tensor) -> Hashable:
    has_memory = type(x) in (Tensor, nn.Parameter) and x.layout == torch.strided and x.data_ptr() != 0
    return (x.device, x.data_ptr()) if has_memory else id(x)
