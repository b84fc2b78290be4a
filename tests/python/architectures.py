"""Converts a tiny random model of each architecture in transformers, and compares it with the original.

With no names, it tries them all, which takes about seven minutes. test_convert_transformers.py runs a sample.
"""

import argparse
import copy
import gc
import inspect
import signal
import sys
import tempfile
import warnings
from collections import Counter

import huggingface_hub
import torch
import transformers
from torch.utils._pytree import tree_leaves, tree_map_only
from transformers.models.auto import modeling_auto

import sylvite.torch as st

BF16, E4M3 = torch.bfloat16, torch.float8_e4m3fn
# The model's type, and the types that it is converted to in turn.
CASES = [(torch.float32, [BF16]), (torch.float32, [E4M3]), (BF16, [BF16, E4M3])]
LEAST_COSINE = {BF16: 0.99, E4M3: 0.95}
MOST_PARAMETERS = 4_000_000
TOKENS = 8

WIDTHS = {
    32: "hidden_size d_model n_embd embed_dim dim embedding_size embedding_dim emb_dim hidden_dim projection_dim "
    "attention_hidden_size word_embed_proj_dim encoder_hidden_size decoder_hidden_size output_hidden_size "
    "out_hidden_size pooler_hidden_size d_embed lru_width cross_attention_hidden_size mamba_d_ssm true_hidden_size "
    "intra_bottleneck_size vision_output_dim text_hidden_size audio_hidden_size condition_dim codebook_dim d_latents "
    "encoder_hidden_dim decoder_hidden_dim downsample_hidden_size pred_hidden_size entity_emb_size shape_embed_dim "
    "upsample_initial_channel cross_hidden_size upsample_groups",
    48: "intermediate_size ffn_dim d_ff n_inner encoder_ffn_dim decoder_ffn_dim moe_intermediate_size ffn_hidden_size "
    "shared_expert_intermediate_size shared_intermediate_size mlp_dim d_inner dff intermediate_size_mlp "
    "expert_ffn_hidden_size dim_feedforward dense_intermediate_size feed_forward_size",
    16: "head_dim d_kv kv_channels kv_lora_rank q_lora_rank v_head_dim d_head global_head_dim qk_head_dim "
    "linear_key_head_dim linear_value_head_dim index_head_dim mamba_d_state state_size ssm_state_size "
    "mamba_d_head mamba_chunk_size chunk_size hidden_size_per_layer_input",
    8: "qk_rope_head_dim qk_nope_head_dim rotary_dim",
    4: "num_experts num_local_experts n_routed_experts moe_num_experts mamba_n_heads num_filters",
    2: "num_attention_heads num_key_value_heads n_head n_heads num_heads encoder_attention_heads num_kv_heads "
    "decoder_attention_heads attention_heads num_experts_per_tok moe_topk moe_k linear_num_key_heads "
    "linear_num_value_heads index_n_heads",
    1: "n_group topk_group",
}
DEPTHS = {
    2: "num_hidden_layers num_layers n_layer n_layers encoder_layers decoder_layers num_decoder_layers depth "
    "num_encoder_layers",
    1: "first_k_dense_replace attn_layer_offset",
    0: "num_kv_shared_layers",
    300: "vocab_size vocab_size_per_layer_input src_vocab_size tgt_vocab_size decoder_vocab_size "
    "entity_vocab_size encoder_hash_byte_group_vocab unpadded_vocab_size",
}
# What the rule above gets wrong, for well-known models.
SPECIAL = {
    "mamba": {"intermediate_size": 64},
    "falcon_mamba": {"intermediate_size": 64},
    "mamba2": {"num_heads": 4, "n_groups": 1},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]]},
    "falcon_h1": {"mamba_n_heads": 2},
    "esm": {"vocab_size": 33, "pad_token_id": 1},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"], "num_dense_layers": 1},
    "xmod": {"default_language": "en_XX"},
    "recurrent_gemma": {"block_types": ["recurrent", "attention"]},
    "reformer": {"is_decoder": True, "axial_pos_embds_dim": [16, 16]},
}
# Some configurations have no default for these.
REQUIRED = {
    "head_dim": 16,
    "num_key_value_heads": 2,
    "n_routed_experts": 4,
    "num_experts_per_tok": 2,
    "n_shared_experts": 1,
}
# These follow from the number of layers.
DERIVED = ("out_features", "out_indices", "stage_names", "per_layer_config")


def limits(*tables):
    return {key: most for table in tables for most, keys in table.items() for key in keys.split()}


def shrunk(settings, most):
    depth = settings.get("num_hidden_layers")
    small = {}
    for key, value in settings.items():
        if key in DERIVED:
            continue
        if value is None:
            value = REQUIRED.get(key)
        elif key == "rope_parameters" and "mrope_section" in value and "hidden_size" in most:
            value = value | {"mrope_section": [4, 2, 2]}
        elif isinstance(value, dict):
            value = shrunk(value, most)
        elif type(value) is int and key in most:
            value = min(value, most[key])
        elif type(value) is int and str(key).endswith(("token_id", "token_index")) and value >= 300:
            value = 200 + value % 100
        elif isinstance(value, (list, tuple)) and key in ("depths", "num_heads"):
            value = [1] * len(value)
        elif isinstance(value, (list, tuple)) and key in ("hidden_sizes", "conv_dim") and "hidden_size" in most:
            value = [32] * len(value)
        elif isinstance(value, list) and value and len(value) == depth:
            # One entry for each layer: keep two kinds, if there are two.
            value = [value[0], next((each for each in value if each != value[0]), value[0])][:depth]
        small[key] = value
    if settings.get("qk_rope_head_dim") and settings.get("head_dim") == settings["qk_rope_head_dim"]:
        small["head_dim"] = small["qk_rope_head_dim"]
    return small


def model_class(name):
    for task in ("_FOR_CAUSAL_LM", "_FOR_SEQ_TO_SEQ_CAUSAL_LM", "_FOR_MASKED_LM", ""):
        if found := getattr(modeling_auto, f"MODEL{task}_MAPPING_NAMES").get(name):
            return getattr(transformers, found if isinstance(found, str) else found[0])
    tables = (table for key, table in vars(modeling_auto).items() if key.endswith("_MAPPING_NAMES"))
    found = next(table[name] for table in tables if name in table and table[name] and "Config" not in table[name])
    return getattr(transformers, found if isinstance(found, str) else found[0])


def tiny_models(name):
    """A narrow one, and then one that is only shallow, for models whose widths depend on each other."""
    kind = model_class(name)
    settings = kind.config_class().to_dict()
    for most in (limits(WIDTHS, DEPTHS), limits(DEPTHS)):
        try:
            config = kind.config_class.from_dict(shrunk(settings, most) | SPECIAL.get(name, {}))
            with torch.device("meta"):
                size = kind(copy.deepcopy(config)).num_parameters()
            if size <= MOST_PARAMETERS:
                torch.manual_seed(0)
                yield kind(config).eval()
        except Exception:
            continue


def patches(side, frames):
    """What the vision towers of Qwen's family take."""
    values = torch.randn(16, 3 * frames * side * side)
    return {"hidden_states": values, "pixel_values": values, "grid_thw": torch.tensor([[1, 4, 4]])}


def guesses_at_inputs(model):
    def setting(key, default):
        parts = [getattr(model.config, part, None) for part in ("vision_config", "audio_config", "encoder_config")]
        found = (getattr(config, key, None) for config in (*parts, model.config))
        return next((value for value in found if type(value) is int), default)

    tokens = torch.randint(3, 20, (1, TOKENS))
    side, channels, bins = min(setting("image_size", 64), 1024), setting("num_channels", 3), setting("num_mel_bins", 80)
    text = {"input_ids": tokens, "attention_mask": torch.ones_like(tokens)}
    image = {"pixel_values": torch.randn(1, channels, side, side)}
    video = torch.randn(1, setting("num_frames", 2), channels, min(side, 224), min(side, 224))
    others = [
        {"pixel_values": video},
        {"pixel_values_videos": video},
        {"input_values": torch.randn(1, 2000)},
        {"input_values": torch.randn(1, 1, 2000)},
        {"input_features": torch.randn(1, bins, 2 * setting("max_source_positions", 32))},
        {"input_features": torch.randn(1, 64, bins)},
        {"input_features": torch.randn(1, 64, setting("feature_projection_input_dim", 160))},
        {"input_values": torch.randn(1, setting("max_length", 64), bins)},
        {"past_values": torch.randn(1, setting("context_length", 32), setting("num_input_channels", 1))},
        patches(setting("patch_size", 14), setting("temporal_patch_size", 1)),
    ]
    accepted = inspect.signature(model.forward).parameters
    for guess in (text, image, text | image, *others):
        guess = {key: value for key, value in guess.items() if key in accepted}
        if guess.keys() - {"attention_mask"}:
            yield guess | ({"decoder_input_ids": tokens} if "decoder_input_ids" in accepted else {})


@torch.no_grad()
def run(model, inputs, dtype=torch.float32):
    """The first result that is neither a loss nor a list of indices."""
    torch.manual_seed(0)
    inputs = tree_map_only(torch.Tensor, lambda x: x.to(dtype) if x.is_floating_point() else x, inputs)
    results = (x for x in tree_leaves(model(**inputs)) if isinstance(x, torch.Tensor))
    return next(x for x in results if x.is_floating_point() and x.numel() > 1).double().nan_to_num(0, 0, 0).flatten()


def build(name):
    """A model, or None; and inputs that it runs on, or None."""
    model = None
    for model in tiny_models(name):
        for inputs in guesses_at_inputs(model):
            try:
                if run(model, inputs).any():
                    return model, inputs
            except Exception:
                continue
    return model, None


def distance(a, b):
    if a.shape != b.shape:
        return 1  # A speech model predicts its own length.
    return 1 - torch.cosine_similarity(a / a.abs().max(), b / b.abs().max(), 0)


def rounding(original, dtype):
    """A copy in which PyTorch rounds the operands of each linear layer."""

    def rounded(x):
        scales = x.abs().amax(-1, keepdim=True).clamp(min=1e-12) / 448
        return (x / scales).to(dtype).to(x.dtype) * scales

    model = copy.deepcopy(original)
    for layer in model.modules():
        if type(layer) is torch.nn.Linear:
            layer.weight.data = rounded(layer.weight.data)
            layer.register_forward_pre_hook(lambda _, inputs: rounded(inputs[0]))
    return model


def check_results(original, inputs):
    reference = run(original, inputs)
    for model_type, dtypes in CASES:
        model = copy.deepcopy(original).to(model_type)
        try:
            wanted = reference if model_type == torch.float32 else run(model, inputs, model_type)
        except Exception:
            continue  # It doesn't run in BF16 even unconverted.
        for dtype in dtypes:
            got = run(st.convert(model, dtype), inputs, model_type)
            error = distance(got, wanted)
            if not error < 1 - LEAST_COSINE[dtype]:
                # Some random models make much of any rounding.
                fair = distance(run(rounding(original, dtype).to(model_type), inputs, model_type), wanted)
                assert error < 3 * fair, f"from {model_type} to {dtype}, 1 - cosine is {error:.3f}, not {fair:.3f}"


def keys_lost_by_saving(model):
    with tempfile.TemporaryDirectory() as folder:
        model.tie_weights()
        model.save_pretrained(folder)
        _, found = type(model).from_pretrained(folder, config=model.config, output_loading_info=True)
    return {*found["missing_keys"], *found["unexpected_keys"]}


def check_saving(original):
    model = st.convert(copy.deepcopy(original), E4M3)
    model.load_state_dict(model.state_dict())
    try:
        lost = keys_lost_by_saving(model)
    except Exception:
        try:
            keys_lost_by_saving(original)
        except Exception:
            return  # It doesn't load back even unconverted.
        raise
    assert not lost or lost <= keys_lost_by_saving(original), f"saving loses {sorted(lost)[:3]}"


def verdict(name):
    try:
        model, inputs = build(name)
        if model is None:
            with torch.device("meta"):
                model = model_class(name)(model_class(name).config_class())
    except Exception as error:
        return "not built", repr(error)
    try:
        if next(model.parameters()).is_meta:
            st.convert(st.convert(model, BF16), E4M3)
            return "converted on meta, since no tiny configuration was found", ""
        if inputs is not None:
            check_results(model, inputs)
        check_saving(model)
    except Exception as error:
        is_clear = "skip" in str(error) and any(path in str(error) for path, _ in model.named_modules() if path)
        return "raised clearly" if is_clear else "FAILED", repr(error)
    return "worked" if inputs is not None else "converted and saved, but no inputs were found", ""


class OutOfTime(BaseException):
    """Not an Exception, so that nothing above catches it."""


def main():
    def stop(*_):
        raise OutOfTime

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="model types, such as llama")
    parser.add_argument("--seconds", type=float, default=4, help="the limit on processor time for each")
    options = parser.parse_args()
    tables = (table for key, table in vars(modeling_auto).items() if key.startswith("MODEL_") and key.endswith("NAMES"))
    huggingface_hub.constants.HF_HUB_OFFLINE = True  # Some configurations name a backbone to download.
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    transformers.logging.disable_progress_bar()
    signal.signal(signal.SIGPROF, stop)
    build("llama")  # The first build imports much that all need.
    counts = Counter()
    for name in options.names or sorted({name for table in tables for name in table}):
        gc.collect()
        gc.freeze()  # The imports pile up, and would make each collection slower.
        try:
            signal.setitimer(signal.ITIMER_PROF, options.seconds)
            outcome, detail = verdict(name)
            signal.setitimer(signal.ITIMER_PROF, 0)
        except OutOfTime:
            outcome, detail = "out of time", ""
        counts[outcome] += 1
        print(f"{name:32} {outcome} {detail[:200]}", flush=True)
    print(*(f"{count:5} {outcome}" for outcome, count in counts.most_common()), sep="\n")
    return 1 if counts["FAILED"] else 0


if __name__ == "__main__":
    sys.exit(main())
