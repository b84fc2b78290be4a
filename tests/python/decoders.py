"""Tiny language models, for the tests of fusion, checkpoints and sharding."""

import copy
import re

import torch
import transformers

import sylvite.torch as st

BF16, E4M3 = torch.bfloat16, torch.float8_e4m3fn
SIZES = {"vocab_size": 64, "hidden_size": 256, "intermediate_size": 256, "num_hidden_layers": 1, "head_dim": 64}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.04, "pad_token_id": 0}
SIZES |= {"bos_token_id": 1, "eos_token_id": None, "tie_word_embeddings": False}
# Every token takes every expert, so that rounding changes no choice.
_MIXTURE = {"num_local_experts": 2, "num_experts_per_tok": 2}
SETTINGS = {
    "llama": {},
    "qwen2": {},
    "qwen3": {},
    "phi3": {},
    "gemma2": {},
    "mixtral": _MIXTURE,
    "gpt_oss": _MIXTURE,
    "qwen3_moe": {"num_experts": 2, "num_experts_per_tok": 2, "moe_intermediate_size": 96},
}
FORMATS = {
    "bf16": {"dtype": BF16},
    **{f"fp8 by {by}": {"dtype": E4M3, "granularity": by} for by in ("tensor", "row", "1x128", "128x128")},
    "int4": {"dtype": "int4", "group_size": 32},
    "int4 with zeros": {"dtype": "int4", "group_size": 32, "zero_points": True},
    "mxfp4": {"dtype": "mxfp4"},
}
TOKENS = torch.randint(3, 64, (2, 7), generator=torch.Generator().manual_seed(1))


def decoder(name, device="cpu", dtype=BF16, **settings):
    config = transformers.AutoConfig.for_model(name, **(SIZES | SETTINGS.get(name, {}) | settings))
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).to(device).eval()
    for value in model.parameters():
        if value.dim() == 1 or not value.any():  # Gains of 1 and biases of 0 would hide a mistake.
            value.data += torch.randn_like(value) / 8
    return model


def widened(model, original):
    """`original` in FP32, with the weights that the converted `model` shows, and none of Sylvite."""
    wide = copy.deepcopy(original).float()
    for key, value in wide.named_parameters():
        module, _, name = key.rpartition(".")
        value.data = getattr(model.get_submodule(module), name).detach().float().clone().to(value.device)
    return wide


@torch.no_grad()
def logits(model):
    return model(TOKENS.to(model.device)).logits


def assert_rows_near(got, wanted, tolerance=0.02):
    """Each token's row by itself, so that one wrong position shows."""
    assert ((got.float() - wanted.float()).norm(dim=-1) / wanted.float().norm(dim=-1)).max() < tolerance


def tolerance_of(format):
    """In FP8 the inputs are rounded too."""
    return 0.1 if "fp8" in format else 0.02


def kernels(function, *inputs):
    """The pipeline of each launch, without the words for its types."""
    with torch.no_grad():
        told = st.explain(function, *inputs)
    names = "add_rms_norm_quantize|rms_norm_quantize|rms_norm_residual|rms_norm|gated_linear_quantize|gated|[a-z]+"
    return re.findall(rf"(?:^|\n\n)sylvite_({names})\w*: ", told)
