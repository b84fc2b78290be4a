"""Makes save_pretrained write a quantized model in a published format."""

import inspect
import re
import sys
import warnings
from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any

from torch import Tensor, nn

from sylvite.torch._checkpoints.configs import config_for, is_published, method_for
from sylvite.torch._checkpoints.tensors import parted_at, publish, respread
from sylvite.torch._conversion.quantized_state import QuantizedModule, Tensors, keys_of
from sylvite.torch._conversion.schemes import Scheme, Stored
from sylvite.torch._conversion.sharding import gathered

_EACH_EXPERT = re.compile(r"\*\\?\.(\w+)\\?\.weight")


def saving_published_formats(save: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(save)
    def save_pretrained(self: Any, *args: Any, **kwargs: Any) -> Any:
        if getattr(self, "_hf_peft_config_loaded", False) or hasattr(self, "hf_quantizer"):
            return save(self, *args, **kwargs)
        call, config = inspect.signature(save).bind(self, *args, **kwargs), None
        if quantized := [module for module in self.modules() if isinstance(module, QuantizedModule)]:
            given = call.arguments.get("state_dict")
            call.arguments["state_dict"] = dict(self.state_dict() if given is None else given)
            config = _publish(self, call.arguments["state_dict"])
        # It stays in the config, which may be given to from_pretrained. An earlier one may no longer be true.
        for each in (self.config, getattr(self.config, "text_config", self.config)):
            if is_published(getattr(each, "quantization_config", None)):
                del each.quantization_config
        if config is not None:
            self.config.quantization_config = config
        try:
            for module in quantized:
                module.shows_only_shapes = True
            return save(*call.args, **call.kwargs)
        finally:
            for module in quantized:
                del module.shows_only_shapes

    return save_pretrained


class _Saved:
    """A quantized module's part of the state."""

    def __init__(self, name: str, module: QuantizedModule, state: Tensors, converters: list[Any]) -> None:
        self.name, self.module, self.is_stack = name, module, len(module.weight_names) > 1
        self.stored = {
            weight: tuple(gathered(state.pop(f"{name}.{key}")) for key in keys_of(weight, module.scheme))
            for weight in module.weight_names
        }
        if any(stored[0].is_meta for stored in self.stored.values()):
            raise RuntimeError(
                f"{name}'s quantized weight is offloaded or not loaded; save the model before offloading it"
            )
        # The weights of the original checkpoint that transformers makes each of the module's from.
        sources = {weight: _sources_of(f"{name}.{weight}", converters) for weight in module.weight_names}
        self.expert_layers = {weight: _EACH_EXPERT.findall(" ".join(each)) for weight, each in sources.items()}
        self.is_by_expert = [len(each) for each in self.expert_layers.values()] == [2, 1]
        is_known = self.is_stack or isinstance(module, nn.Linear)
        self.has_format = is_known and (self.is_by_expert or not any(sources.values()))
        self.scheme: Scheme = module.scheme
        if self.is_by_expert and self.scheme.block[0] > 1:
            self.scheme = parted_at(self.scheme, module.weight_shapes["gate_up_proj"][1] // 2)

    def published(self, method: str) -> Iterator[tuple[str, Tensor]]:
        for weight, stored in self.stored.items():
            for name, piece in self._pieces(weight, respread(stored, self.module.scheme, self.scheme)):
                for suffix, tensor in publish(
                    method, self.scheme, piece, self.module.weight_shapes[weight][-1]
                ).items():
                    yield f"{self.name}.{name}{suffix}", tensor.contiguous().to("cpu", copy=True)

    def _pieces(self, weight: str, stored: Stored) -> Iterator[tuple[str, Stored]]:
        if not self.is_by_expert:
            yield weight, stored
            return
        layers = self.expert_layers[weight]
        for expert, parts in enumerate(zip(*stored, strict=True)):
            for index, layer in enumerate(layers):
                yield (
                    f"{expert}.{layer}.weight",
                    tuple(x if len(x) == 1 else x.chunk(len(layers))[index] for x in parts),
                )


def _publish(model: Any, state: Tensors) -> dict[str, Any] | None:
    """Rewrites `state`, and gives the quantization_config that says how, if it needs one."""
    converters = _converters_of(model)
    saved = [
        _Saved(name, module, state, converters)
        for name, module in model.named_modules(remove_duplicate=False)
        if isinstance(module, QuantizedModule)
        and f"{name}.{keys_of(module.weight_names[0], module.scheme)[0]}" in state
    ]
    _widen([each for each in saved if not each.has_format], state)
    saved = [each for each in saved if each.has_format]
    if not saved:
        return None
    layers, stacks = ({each.name: each.scheme for each in saved if each.is_stack == kind} for kind in (False, True))
    method = method_for(layers, stacks, not any(each.is_by_expert for each in saved))
    plain = [
        (key.rpartition(".")[0], x.dim())
        for key, x in state.items()
        if isinstance(x, Tensor) and not key.endswith("bias")
    ]
    plain_layers, plain_stacks = (list(dict.fromkeys(name for name, rank in plain if rank == each)) for each in (2, 3))
    for each in saved:
        state.update(each.published(method))
    return config_for(method, layers, stacks, plain_layers, plain_stacks)


def _widen(saved: list[_Saved], state: Tensors) -> None:
    weights: dict[tuple[nn.Module, str], Tensor] = {}  # A layer that is in two places must be saved as tied.
    for each in saved:
        for name, stored in each.stored.items():
            if (each.module, name) not in weights:
                weights[each.module, name] = each.module.decoded(stored, name).cpu()
            state[f"{each.name}.{name}"] = weights[each.module, name]
    if saved:
        what = f"{saved[0].name} and {len(saved) - 1} more" if len(saved) > 1 else saved[0].name
        warnings.warn(f"no published format has a place for {what}, so the weights are saved dequantized", stacklevel=4)


def _converters_of(model: Any) -> list[Any]:
    """What transformers does to a checkpoint's weights, other than renaming them. Before version 5 it did nothing."""
    if (library := sys.modules.get("transformers.conversion_mapping")) is None:
        return []
    return [each for each in library.get_model_conversion_mapping(model) if hasattr(each, "operations")]


def _sources_of(weight: str, converters: list[Any]) -> list[str]:
    matching = (each for each in converters if each.reverse_transform().rename_source_key(weight)[1] is not None)
    return [pattern for each in matching for pattern in each.source_patterns]
