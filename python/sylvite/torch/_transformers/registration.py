"""Enters the name "sylvite" in transformers' registries."""

import functools
import sys
from typing import Any

import transformers

from sylvite.torch._transformers.fallback import warn_once

_NAME = "sylvite"
_OLDEST_MAJOR_VERSION = 5


def is_supported() -> bool:
    """An older transformers is left as it is, and refuses the name by itself."""
    return int(transformers.__version__.split(".")[0]) >= _OLDEST_MAJOR_VERSION


def register() -> None:
    if not is_supported():
        return
    from transformers.integrations.moe import ExpertsInterface
    from transformers.masking_utils import AttentionMaskInterface, sdpa_mask
    from transformers.modeling_utils import AttentionInterface, PreTrainedModel

    from sylvite.torch._checkpoints.loading import take_over_loading
    from sylvite.torch._transformers.attention import attention_forward
    from sylvite.torch._transformers.experts import experts_forward
    from sylvite.torch._transformers.masks import marking_plain_masks

    AttentionInterface.register(_NAME, attention_forward)
    AttentionMaskInterface.register(_NAME, marking_plain_masks(sdpa_mask))
    ExpertsInterface.register(_NAME, experts_forward)
    take_over_loading()

    # transformers lets any model have a registered name, though one with attention of its own would misread the mask.
    choose = PreTrainedModel.get_correct_attn_implementation

    @functools.wraps(choose)
    def choose_if_supported(model: Any, requested_attention: str | None, *rest: Any, **keywords: Any) -> Any:
        if requested_attention == _NAME and not _takes_any_attention(model):
            warn_once("attention", f"{type(model).__name__} has an attention of its own")
            requested_attention = None
        return choose(model, requested_attention, *rest, **keywords)

    PreTrainedModel.get_correct_attn_implementation = choose_if_supported


def serve_converted_models() -> None:
    """Gives their layers our attention in place of "sdpa", and lets a parallel plan shard their quantized weights."""
    from transformers.masking_utils import ALL_MASK_ATTENTION_FUNCTIONS, AttentionMaskInterface
    from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS, AttentionInterface

    from sylvite.torch._transformers.attention import in_place_of
    from sylvite.torch._transformers.masks import marking_plain_masks
    from sylvite.torch._transformers.parallel import shard_quantized_layers

    AttentionInterface.register("sdpa", in_place_of(ALL_ATTENTION_FUNCTIONS["sdpa"]))
    AttentionMaskInterface.register("sdpa", marking_plain_masks(ALL_MASK_ATTENTION_FUNCTIONS["sdpa"]))
    shard_quantized_layers()


def _takes_any_attention(model: Any) -> bool:
    """Only a model that claims a fused attention says which layers are causal, as they must if a mask is left out."""
    is_claimed = model._supports_sdpa or (model._supports_flash_attn and model._supports_attention_backend)
    if not (is_claimed and model._can_set_attn_implementation()):
        return False
    # Some look a class up by the implementation's name.
    return not any(name.endswith("_ATTENTION_CLASSES") for name in vars(sys.modules[type(model).__module__]))
