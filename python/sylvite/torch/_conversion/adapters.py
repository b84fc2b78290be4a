"""Makes transformers and PEFT work with converted layers, where they have no hook for it.

Each adapter is installed once in a process, and does nothing to a model that has no converted layer.
"""

import sys
from collections.abc import Callable
from functools import cache, wraps
from typing import Any

from torch import nn

from sylvite.torch._checkpoints.writing import saving_published_formats
from sylvite.torch._conversion.layer import ConvertedLayer
from sylvite.torch._conversion.quantized_layer import QuantizedLayer
from sylvite.torch._conversion.replacement import replace
from sylvite.torch._conversion.selection import choose


def install_adapters() -> None:
    _watch_peft()
    # The class is adapted, since convert may be given only a part of the model.
    if (library := sys.modules.get("transformers.modeling_utils")) is not None:
        _adapt_transformers(library)


@cache
def _adapt_transformers(library: Any) -> None:
    # It imports transformers.
    from sylvite.torch._transformers.registration import is_supported, serve_converted_models

    base = library.PreTrainedModel
    base.save_pretrained = saving_published_formats(base.save_pretrained)
    base.resize_token_embeddings = _converting_the_new_head(base.resize_token_embeddings)
    if is_supported():
        serve_converted_models()


def _converting_the_new_head(resize: Callable[..., Any]) -> Callable[..., Any]:
    """transformers makes a plain nn.Linear of the old head's type, which may not be the type of the model."""

    @wraps(resize)
    def resize_token_embeddings(self: Any, *args: Any, **kwargs: Any) -> Any:
        old = self.get_output_embeddings()
        embeddings = resize(self, *args, **kwargs)
        new = self.get_output_embeddings()
        if isinstance(old, ConvertedLayer) and new is not old:
            target = old.scheme or new.weight.dtype
            replace([each for each in choose(self, target, []) if each.layer is new and not each.reason_left], target)
            new.was_narrowed = getattr(old, "was_narrowed", False)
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
        if isinstance(layer, QuantizedLayer):
            layer.unquantize(nn.Parameter(layer.dequantized(), layer in trained), "it is in PEFT's modules_to_save")
