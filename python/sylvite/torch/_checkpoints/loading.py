"""Makes from_pretrained give a converted model, if the checkpoint is in a format that our kernels read."""

import re
import warnings
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import torch
from torch import nn
from transformers import modeling_utils
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import WeightConverter, WeightRenaming, rename_source_key
from transformers.quantizers import HfQuantizer
from transformers.utils.quantization_config import QuantizationConfigMixin

from sylvite.torch._checkpoints.configs import NoKernelError, forms_in, is_published
from sylvite.torch._checkpoints.reading import Checkpoint, Source, pieces_of
from sylvite.torch._checkpoints.tensors import stem_of
from sylvite.torch._checks import is_sharded
from sylvite.torch._conversion.convert import convert_the_rest
from sylvite.torch._conversion.experts import ConvertedExperts
from sylvite.torch._conversion.forms import forms_of
from sylvite.torch._conversion.quantized_state import keys_of
from sylvite.torch._conversion.schemes import layout
from sylvite.torch._conversion.sharding import sharded_like


def take_over_loading() -> None:
    """transformers refuses a second quantizer of one name, so the function that looks for one is wrapped."""
    find = modeling_utils.get_hf_quantizer

    @wraps(find)
    def get_hf_quantizer(config: Any, asked_for: Any, device_map: Any, *rest: Any, **keywords: Any) -> Any:
        stated = getattr(config, "quantization_config", None)
        stated = stated or getattr(config.get_text_config(decoder=True), "quantization_config", None)
        is_ours = is_published(stated) and not stated.get("dequantize")
        if asked_for is not None or keywords.get("gguf_file") or not is_ours:
            return find(config, asked_for, device_map, *rest, **keywords)
        ours = _Quantizer(stated, lambda config: find(config, None, device_map, *rest, **keywords)[0])
        return ours, config, device_map

    modeling_utils.get_hf_quantizer = get_hf_quantizer
    if hasattr(base := modeling_utils.PreTrainedModel, "maybe_distribute_model"):
        base.maybe_distribute_model = classmethod(_then_adopting(base.maybe_distribute_model.__func__))


def _then_adopting(distribute: Callable[..., Any]) -> Callable[..., Any]:
    """A parallel plan shards parameters, so the layers keep theirs until it has been applied."""

    @wraps(distribute)
    def maybe_distribute_model(*arguments: Any, **keywords: Any) -> Any:
        model = distribute(*arguments, **keywords)
        if isinstance(quantizer := getattr(model, "hf_quantizer", None), _Quantizer):
            quantizer.adopt_layers(model)
        return model

    return maybe_distribute_model


class _Quantizer(HfQuantizer):  # type: ignore[misc]
    """It reads the quantized weights itself, and hides them from transformers, which reads the rest."""

    is_trainable = False

    def __init__(self, stated: Any, find_theirs: Callable[[Any], Any]) -> None:
        # With pre_quantized, transformers would not cast the rest to the model's type.
        super().__init__(QuantizationConfigMixin(stated["quant_method"]), pre_quantized=False)
        self.stated, self.find_theirs = stated, find_theirs
        self.sources: dict[str, Source] = {}
        self.plain_weights: dict[str, list[torch.Tensor]] = {}  # Meta tensors, which say how each is sharded.

    def is_serializable(self) -> bool:
        return True

    def preprocess_model(self, model: Any, dtype: Any = None, **keywords: Any) -> None:
        try:
            self.sources = self._find_sources(model, keywords.get("checkpoint_files"), dtype)
        except NoKernelError as reason:
            warnings.warn(f"Sylvite leaves this checkpoint to transformers, since {reason}", stacklevel=2)
            theirs = self.find_theirs(model.config)
            self.__class__, self.__dict__ = type(theirs), vars(theirs)  # from_pretrained holds this object.
            return self.preprocess_model(model, dtype, **keywords)
        if getattr(model.config, "distributed_config", None) is None:
            self.adopt_layers(model)
        else:
            model.hf_quantizer = self

    def _find_sources(self, model: Any, paths: list[str] | None, dtype: torch.dtype) -> dict[str, Source]:
        if not paths or not all(str(path).endswith(".safetensors") for path in paths):
            raise NoKernelError("it is not in safetensors files")
        if (getattr(getattr(model.config, "distributed_config", None), "fsdp_size", None) or 1) > 1:
            raise NoKernelError("it is for FSDP")
        conversions, state = get_model_conversion_mapping(model), model.state_dict()
        renamings = [each for each in conversions if isinstance(each, WeightRenaming)]
        converters = [each for each in conversions if isinstance(each, WeightConverter)]
        checkpoint = Checkpoint(paths, partial(_names_in_model, model, renamings))
        quantized = checkpoint.quantized_weights()
        try:
            forms = forms_in(self.stated)
        except NoKernelError as reason:
            raise NoKernelError(f"no kernel reads {next(iter(quantized), 'it')}: {reason}") from None

        sources = {}
        for name, module in model.named_modules():
            kinds = forms_of(module)
            if kinds and type(module) is kinds.original and (pieces := pieces_of(checkpoint, name, module, kinds)):
                for weight_name in kinds.fp8.weight_names:
                    if rename_source_key(weight := f"{name}.{weight_name}", [], converters)[1] is not None:
                        raise NoKernelError(f"{weight} is quantized, and transformers rearranges it as it loads")
                for own, _ in module.named_parameters(name, recurse=False):
                    if own.endswith("bias") and own not in checkpoint.keys:
                        raise ValueError(f"{own} is not in the checkpoint, but the model has it")
                sources[name] = Source(checkpoint, self.stated["quant_method"], forms, pieces, dtype)
        taken = {weight for source in sources.values() for weight in source.weights()}
        for weight in quantized:
            # Others may be of a part that this model lacks, such as a head.
            if not sources or (weight not in taken and rename_source_key(weight, [], converters)[0] in state):
                raise NoKernelError(f"{weight} is quantized, but is not in a layer that convert takes")
        return sources

    def adopt_layers(self, model: Any) -> None:
        """Gives each its class, and meta buffers, by whose sizes a device map is made."""
        missing, unexpected = set(), set()
        for name, source in self.sources.items():
            module: Any = model.get_submodule(name)
            kind = forms_of(module).quantized(source.scheme)  # type: ignore[union-attr]
            self.plain_weights[name] = [kind.oriented(module, each).detach() for each in kind.weight_names]
            buffers: dict[str, torch.Tensor] = {}
            for weight_name, weight in zip(kind.weight_names, self.plain_weights[name], strict=True):
                # transformers allocates these, and no rank has room for the whole of each sharded weight.
                shape = (*weight.shape[:-2], 1, 1) if is_sharded(weight) else weight.shape
                likes = layout(source.scheme, shape, source.dtype)
                buffers.update(zip(keys_of(weight_name, source.scheme), likes, strict=True))
            module.qualified_name, module._is_hf_initialized = name, True
            kind.adopt(module, buffers, source.scheme)
            module.was_trainable, module.shows_only_shapes = False, True
            missing |= {f"^{re.escape(name)}\\.{key}$" for key in buffers}
            unexpected.add(rf"(^|\.){re.escape(name.removeprefix(model.base_model_prefix + '.'))}\.")
        for kind_of_key, patterns in (("missing", missing), ("unexpected", unexpected)):
            held = getattr(model, attribute := f"_keys_to_ignore_on_load_{kind_of_key}")
            # Early versions keep a list, and later ones a set.
            setattr(model, attribute, held | patterns if isinstance(held, set) else [*(held or ()), *patterns])

    def postprocess_model(self, model: Any, **_: Any) -> None:
        for name, source in self.sources.items():
            module = model.get_submodule(name)
            del module.shows_only_shapes
            for weight_name, weight in zip(module.weight_names, self.plain_weights[name], strict=True):
                device = module.stored(weight_name)[0].device
                if device.type == "meta":
                    raise ValueError(
                        f"{name} is offloaded with its buffers, which hold its weight; set offload_buffers=False"
                    )
                # A copy, since a tensor that is read may be the file's own pages.
                stored = tuple(part.to(device, copy=True) for part in source.read(weight_name))
                try:
                    module.store(sharded_like(weight, source.scheme, stored), weight_name)
                except ValueError as error:
                    raise ValueError(f"{name}.{weight_name} can't be sharded: {error}") from None
            if isinstance(module, ConvertedExperts):
                module.note_gate()
        del model.hf_quantizer  # From here on it is like any converted model.
        if self.sources:
            convert_the_rest(model)


def _names_in_model(model: nn.Module, renamings: list[Any], keys: list[str]) -> list[str]:
    """A model with a head may load a checkpoint of one without, or the reverse."""
    prefix, state = f"{model.base_model_prefix}.", model.state_dict().keys()
    names = []
    for key in keys:
        stem = stem_of(key)  # A rule for a weight may not match the names of its scales.
        renamed = [rename_source_key(each, renamings, [])[0] for each in (stem, stem.removesuffix(".weight"))]
        names.append(next((each for each in (*renamed, stem) if each in state), renamed[0]) + key.removeprefix(stem))
    spellings = names, [name.removeprefix(prefix) for name in names], [prefix + name for name in names]
    return max(spellings, key=lambda spelling: len(state & set(spelling)))
