"""Decides which linear layers and experts are converted, and gives the reason for each that is left."""

import re
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property

import torch
from torch import Tensor, nn

from sylvite.torch._checks import is_sharded
from sylvite.torch._conversion.classes import has_own_forward
from sylvite.torch._conversion.direct_uses import directly_used
from sylvite.torch._conversion.experts import ConvertedExperts
from sylvite.torch._conversion.forms import Forms, forms_of
from sylvite.torch._conversion.quantized_state import QuantizedModule
from sylvite.torch._conversion.schemes import PLAIN_FLOATS, SIXTEEN_BIT, Scheme
from sylvite.torch._conversion.sharding import local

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


Format = torch.dtype | Scheme  # The type has 16 bits.


@dataclass(frozen=True)
class Choice:
    name: str
    layer: nn.Module
    forms: Forms
    reason_left: str | None


def choose(model: nn.Module, target: Format, skip: list[str]) -> list[Choice]:
    """One choice for each linear layer, and each stack of experts. It changes nothing."""
    survey = _Survey(model, target, skip)
    return [
        Choice(name or type(layer).__name__, layer, forms, survey.reason_left(name, layer, forms))
        for name, layer in model.named_modules()
        if (forms := forms_of(layer)) is not None
    ]


def changed_parameters(layer: nn.Module, target: Format) -> dict[str, nn.Parameter]:
    """Those that converting gives other values."""
    own = dict(layer.named_parameters(recurse=False))
    names: tuple[str, ...] = ("weight", *ConvertedExperts.weight_names)
    if isinstance(target, torch.dtype):
        names += ("bias", *ConvertedExperts.bias_names)
    return {name: own[name] for name in names if name in own and own[name].dtype != target}


def skipped_modules(model: nn.Module, skip: list[str]) -> set[nn.Module]:
    paths = model.named_modules(remove_duplicate=False)
    return {module for name, module in paths if any(fnmatchcase(name, pattern) for pattern in skip)}


class _Survey:
    """What is known of the whole model, worked out when a layer first needs it."""

    def __init__(self, model: nn.Module, target: Format, skip: list[str]) -> None:
        self.model, self.target = model, target
        self.quantizes = not isinstance(target, torch.dtype)
        self.skipped = skipped_modules(model, skip)

    def reason_left(self, name: str, layer: nn.Module, forms: Forms) -> str | None:
        reason = self._own_reason(name, layer, forms)
        if reason is None and any(map(self._would_be_parted, changed_parameters(layer, self.target).values())):
            return SHARED
        return reason

    def _own_reason(self, name: str, layer: nn.Module, forms: Forms) -> str | None:
        if layer in self.skipped:
            return SKIPPED
        if isinstance(layer, QuantizedModule):
            return None if layer.scheme == self.target else QUANTIZED
        weight = getattr(layer, forms.sixteen_bit.weight_names[0])
        if isinstance(weight, Tensor) and weight.dtype not in PLAIN_FLOATS:
            return QUANTIZED
        if type(layer) not in forms or has_own_forward(layer):
            return SUBCLASS
        if not isinstance(weight, nn.Parameter):
            raise ValueError(f"{name}.weight must be a Parameter in BF16, FP16 or FP32; add the layer to skip")
        if type(weight.detach()) is not Tensor and not (is_sharded(weight) and self._is_tensor_parallel(layer)):
            return TENSOR_SUBCLASS
        if layer in self._adapters:
            return ADAPTER
        if not changed_parameters(layer, self.target):
            return None
        if weight.dtype == torch.float32 and (self._is_mixed or layer in self._listed_as_fp32):
            return KEPT_WIDE
        if layer in self._directly_used:
            return WRITTEN_DIRECTLY if self.quantizes else READ_DIRECTLY
        if self.quantizes:
            return OFFLOADED if weight.is_meta and layer in self._hooked else None
        return OUT_OF_RANGE if self.target == torch.float16 and _overflows_fp16(local(weight)) else None

    def _is_tensor_parallel(self, layer: nn.Module) -> bool:
        """FSDP's parameters are DTensors too, but it keeps its own hold on them."""
        return not self._has_fsdp and bool("forward" in vars(layer) or layer._forward_pre_hooks)

    @cached_property
    def _has_fsdp(self) -> bool:
        return any(each.__name__ == "FSDPModule" for module in self.model.modules() for each in type(module).__mro__)

    def _would_be_parted(self, parameter: nn.Parameter) -> bool:
        holders = self._holders[memory_of(parameter)]
        if len(holders) == 1:
            return False
        # Narrowing is done in place, so layers that are all narrowed still share.
        return self.quantizes or not all(
            held is parameter and (forms := forms_of(module)) and self._own_reason(name, module, forms) is None
            for name, module, held in holders
        )

    @cached_property
    def _holders(self) -> dict[Hashable, list[tuple[str, nn.Module, Tensor]]]:
        holders = defaultdict(list)
        for name, module in self.model.named_modules():
            for held in (*module.parameters(recurse=False), *module.buffers(recurse=False)):
                holders[memory_of(held)].append((name, module, held))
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
        """A quantized layer's weight keeps the model's type, so it may be read."""
        return directly_used(self.model, only_written=self.quantizes)


def _overflows_fp16(weight: Tensor) -> bool:
    return not weight.is_meta and bool((weight.detach().half().isinf() & weight.isfinite()).any())


def memory_of(x: Tensor) -> Hashable:
    has_memory = type(x) in (Tensor, nn.Parameter) and x.layout == torch.strided and x.data_ptr() != 0
    return (x.device, x.data_ptr()) if has_memory else id(x)
