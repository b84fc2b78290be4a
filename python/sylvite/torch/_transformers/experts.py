"""What a model calls under experts_implementation="sylvite"."""

from typing import Any

from torch import Tensor
from transformers.integrations import moe

from sylvite.torch._activations import activation_of
from sylvite.torch._experts import experts
from sylvite.torch._transformers.fallback import common_obstacle, warn_once

_GPT_OSS = "transformers.models.gpt_oss.modeling_gpt_oss"
_GPT_OSS_ALPHA = 1.702


def experts_forward(module: Any, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
    inputs = hidden_states, top_k_index, top_k_weights
    keywords = gate_of(module)
    if keywords is None:
        return _fall_back(f"no kernel has the formula of {type(module).__name__}", module, *inputs)
    gate_up, down = module.gate_up_proj, module.down_proj
    biases = [module.gate_up_proj_bias, module.down_proj_bias] if module.has_bias else []
    reason = common_obstacle([hidden_states, gate_up, down, *biases], [top_k_weights])
    if reason is not None:
        return _fall_back(reason, module, *inputs)

    if module.is_transposed:
        gate_up, down = gate_up.mT, down.mT
    if biases:
        keywords["gate_up_bias"], keywords["down_bias"] = biases
    weights = top_k_weights if top_k_weights.dtype == hidden_states.dtype else top_k_weights.float()
    return experts(hidden_states, gate_up, down, top_k_index, weights, **keywords)


def _fall_back(reason: str, module: Any, *inputs: Tensor) -> Tensor:
    warn_once("experts", reason)
    out: Tensor = moe.grouped_mm_experts_forward(module, *inputs)
    return out


def gate_of(module: Any) -> dict[str, Any] | None:
    """The keywords with which `experts` has the module's formula, if there are any."""
    if not module.has_gate or getattr(module, "has_post_expert_norm", False):
        return None
    apply_gate = type(module)._apply_gate
    if apply_gate is moe._default_apply_gate:
        if activation := activation_of(module.act_fn):
            return {"activation": activation}
    elif apply_gate.__module__ == _GPT_OSS and module.alpha == _GPT_OSS_ALPHA:
        return {"activation": "gpt_oss", "interleaved": True, "limit": module.limit}
    return None
