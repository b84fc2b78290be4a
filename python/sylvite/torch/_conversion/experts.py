"""What the stacked experts of a model of transformers are converted to."""

import warnings
from collections.abc import Iterator
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from sylvite.torch._autograd import may_be_differentiated
from sylvite.torch._checks import is_sharded
from sylvite.torch._conversion.classes import Mixin, is_of_parallel_plan
from sylvite.torch._conversion.fp8_experts import grouped_experts, has_many_rows
from sylvite.torch._conversion.layer import NarrowedModule, misplaced
from sylvite.torch._conversion.products import cast, sixteen_bit_dtype
from sylvite.torch._conversion.quantized_state import QuantizedModule, by_rows
from sylvite.torch._conversion.schemes import SIXTEEN_BIT, FourBit, decode
from sylvite.torch._conversion.sharding import local
from sylvite.torch._experts import experts

_FLAGS = ("has_gate", "has_bias", "is_transposed")  # transformers gives them to experts that follow its interface.
_FROZEN = "{} experts get no gradient; to train them too, convert to torch.bfloat16"


def are_experts(module: nn.Module) -> bool:
    """Whether it is converted, or holds stacked experts whose formula a kernel has."""
    if isinstance(module, ConvertedExperts):
        return True
    own = vars(module)
    if not all(flag in own for flag in _FLAGS) or not all(
        hasattr(module, name) for name in ConvertedExperts.weight_names
    ):
        return False
    return _gate_of(module) is not None


def _gate_of(module: nn.Module) -> dict[str, Any] | None:
    from sylvite.torch._transformers.experts import gate_of  # It imports transformers.

    return gate_of(module)


class ConvertedExperts(Mixin):
    weight_names: ClassVar[tuple[str, ...]] = ("gate_up_proj", "down_proj")
    bias_names: ClassVar[tuple[str, ...]] = ("gate_up_proj_bias", "down_proj_bias")
    gate_keywords: dict[str, Any]

    def note_gate(self) -> None:
        self.gate_keywords = _gate_of(self) or {}

    def _multiply(
        self, x: Tensor, ids: Tensor, weights: Tensor, dtype: torch.dtype, *stacks: Any, **narrow: Any
    ) -> Tensor:
        if x.device != stacks[0].device:
            raise misplaced(x, stacks[0])
        if self.has_bias:
            narrow["gate_up_bias"], narrow["down_bias"] = (cast(getattr(self, name), dtype) for name in self.bias_names)
        weights = weights if weights.dtype == dtype else weights.float()
        out = experts(cast(x, dtype), stacks[0], stacks[1], ids, weights, **self.gate_keywords, **narrow)
        return cast(out, x.dtype)

    def _needs_derivatives(self, *inputs: Tensor) -> bool:
        if torch.autograd.forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active():
            return True
        tensors = (*inputs, *self._parameters.values())
        return torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in tensors)


class SixteenBitExperts(ConvertedExperts, NarrowedModule):
    def forward(self, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
        gate_up, down = (by_rows(self, getattr(self, name)) for name in self.weight_names)
        if gate_up.dtype in SIXTEEN_BIT and not self._needs_derivatives(hidden_states, top_k_weights):
            return self._multiply(hidden_states, top_k_index, top_k_weights, gate_up.dtype, gate_up, down)
        out = super().forward(cast(hidden_states, gate_up.dtype), top_k_index, cast(top_k_weights, gate_up.dtype))
        return cast(out, hidden_states.dtype)


class QuantizedExperts(ConvertedExperts, QuantizedModule):
    @property
    def gate_up_proj(self) -> Tensor:
        return self._read_only_copy("gate_up_proj")

    @property
    def down_proj(self) -> Tensor:
        return self._read_only_copy("down_proj")

    def forward(self, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
        if self._needs_derivatives(hidden_states, top_k_weights):
            return self._forward_with_derivatives(hidden_states, top_k_index, top_k_weights)
        pairs = zip(self.stored("gate_up_proj"), self.stored("down_proj"), strict=True)
        stacks, scales, *zeros = [[local(first), local(second)] for first, second in pairs]
        scheme, x = self.scheme, hidden_states
        dtype = sixteen_bit_dtype(scheme, scales[0], x.dtype)
        narrow: dict[str, Any] = dict(zip(("gate_up_zeros", "down_zeros"), zeros[0], strict=True)) if zeros else {}
        if isinstance(scheme, FourBit):
            narrow["group_size"] = scheme.group_size
        else:
            stacks = [each.view(torch.float8_e4m3fn) for each in stacks]
            scales = [each.view(torch.float32) for each in scales]
            if has_many_rows(scheme, x, top_k_index, len(stacks[0])):
                return cast(grouped_experts(self, cast(x, dtype), top_k_index, top_k_weights, stacks, scales), x.dtype)
        narrow["gate_up_scales"], narrow["down_scales"] = scales
        return self._multiply(x, top_k_index, top_k_weights, dtype, *stacks, **narrow)

    def _forward_with_derivatives(self, x: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
        """Unlike the model's own loop, this decodes each stack once."""
        from transformers.integrations.moe import grouped_mm_experts_forward

        if self.was_trainable and self.training and not torch.compiler.is_compiling():
            warnings.warn(_FROZEN.format(self.scheme.title), stacklevel=2)
        out: Tensor = grouped_mm_experts_forward(self, cast(x, self.weight_dtype), ids, weights)
        return cast(out, x.dtype)

    def _read_only_copy(self, name: str) -> Tensor:
        """Of this rank's part. Writes come with gradients off, and PyTorch refuses those to an inference tensor."""
        if self.shows_only_shapes:
            return self.meta_weight(name)
        stored, columns = self.stored(name), self.weight_shapes[name][-1]
        if is_sharded(stored[0]):
            columns = columns * local(stored[0]).shape[-1] // stored[0].shape[-1]
        with torch.inference_mode(not may_be_differentiated()):
            return by_rows(self, decode(self.scheme, tuple(map(local, stored)), columns, self.weight_dtype))

    def parameters(self, recurse: bool = True) -> Iterator[Any]:
        """transformers adds up the ranks' results only if it finds a sharded one here. A model lists its own anyway."""
        yield from super().parameters(recurse)
        yield from filter(is_sharded, self.stored("down_proj")[:1])

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self.weight_names:
            self.refuse("can't be set", name)
        if name == "forward" and is_of_parallel_plan(value):
            self.refuse("can't be sharded; shard the model first, or save it and load it with the plan", "down_proj")
        super().__setattr__(name, value)
