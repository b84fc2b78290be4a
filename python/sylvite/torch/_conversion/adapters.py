"""Makes transformers and PEFT work with converted layers, where they have no hook for it.

Each adapter is installed once in a process, and does nothing to a model that has no converted layer.
"""

import inspect
import sys
from collections.abc import Callable
from functools import cache, wraps
from typing import Any

import torch
from torch import Tensor, nn

from sylvite.torch._conversion.fp8_layer import Fp8Layer
from sylvite.torch._conversion.fp8_state import decode
from sylvite.torch._conversion.layer import ConvertedLayer
from sylvite.torch._conversion.replacement import replace
from sylvite.torch._conversion.selection import Format, choose


def install_adapters() -> None:
    _watch_peft()
    # The class is adapted, since convert may be given only a part of the model.
    if (library := sys.modules.get("transformers.modeling_utils")) is not None:
        _adapt_transformers(library.PreTrainedModel)


@cache
def _adapt_transformers(base: Any) -> None:
    base.save_pretrained = _saving_plain_weights(base.save_pretrained)
    base.resize_token_embeddings = _converting_the_new_head(base.resize_token_embeddings)


def _saving_plain_weights(save: Callable[..., Any]) -> Callable[..., Any]:
    """from_pretrained knows nothing of codes, and would give their layers random weights."""

    @wraps(save)
    def save_pretrained(self: nn.Module, *args: Any, **kwargs: Any) -> Any:
        if not any(isinstance(module, Fp8Layer) for module in self.modules()):
            return save(self, *args, **kwargs)
        call = inspect.signature(save).bind(self, *args, **kwargs)
        state = call.arguments.get("state_dict")
        call.arguments["state_dict"] = _with_plain_weights(self, self.state_dict() if state is None else state)
        return save(*call.args, **call.kwargs)

    return save_pretrained


def _with_plain_weights(model: nn.Module, state: dict[str, Tensor]) -> dict[str, Tensor]:
    state = dict(state)
    weights: dict[nn.Module, Tensor] = {}  # A layer that is in two places must be saved as tied.
    for name, layer in model.named_modules(remove_duplicate=False):
        if not isinstance(layer, Fp8Layer) or f"{name}.codes" not in state:
            continue
        codes, scale_bits = state.pop(f"{name}.codes"), state.pop(f"{name}.scale_bits")
        if codes.is_meta:
            raise RuntimeError(f"{name}'s FP8 weight is offloaded or not loaded; save the model before offloading it")
        if layer not in weights:
            weight = decode(codes, scale_bits, layer.weight_dtype).cpu()
            weights[layer] = weight.t().contiguous() if layer.is_transposed else weight
        state[f"{name}.weight"] = weights[layer]
    return state


def _converting_the_new_head(resize: Callable[..., Any]) -> Callable[..., Any]:
    """transformers makes a plain nn.Linear of the old head's type, which may not be the type of the model."""

    @wraps(resize)
    def resize_token_embeddings(self: Any, *args: Any, **kwargs: Any) -> Any:
        old = self.get_output_embeddings()
        embeddings = resize(self, *args, **kwargs)
        new = self.get_output_embeddings()
        if isinstance(old, ConvertedLayer) and new is not old:
            if isinstance(old, Fp8Layer):
                target = Format(torch.float8_e4m3fn, old.granularity)
            else:
                target = Format(new.weight.dtype, "row")
            replace([each for each in choose(self, target, []) if each.layer is new and not each.reason_left], target)
            new.was_narrowed = old.was_narrowed
        return embeddings

    return resize_token_embeddings


@cache
def _watch_peft() -> None:
    nn.modules.module.register_module_module_registration_hook(_unquantize_modules_to_save)


def _unquantize_modules_to_save(parent: nn.Module, name: str, wrapper: Any) -> None:
    """PEFT trains copies of the layers in `modules_to_save`, such as a classifier, so they need Parameters."""
    if not any(each.__name__ == "ModulesToSaveWrapper" for each in type(wrapper).__mro__):
        return
    trained = {
        module
        for adapter, copy in wrapper.modules_to_save.items()
        if adapter in wrapper.active_adapters
        for module in copy.modules()
    }
    for layer in wrapper.modules():
        if isinstance(layer, Fp8Layer):
            layer.unquantize(nn.Parameter(layer.dequantized(), layer in trained), "it is in PEFT's modules_to_save")
