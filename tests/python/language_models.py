"""Tiny models on disk, the example that runs them, and transformers in float64 to check it by."""

import json
import os
import subprocess
from pathlib import Path

import pytest
import safetensors.torch
import torch
import transformers

PROGRAM = os.environ.get("SYLVITE_LANGUAGE_MODEL")
needs_program = pytest.mark.skipif(PROGRAM is None, reason="SYLVITE_LANGUAGE_MODEL does not name the example")

SIZES = {"vocab_size": 301, "hidden_size": 256, "intermediate_size": 384, "num_hidden_layers": 2, "head_dim": 64}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 512}
SIZES |= {"bos_token_id": 1, "eos_token_id": None, "tie_word_embeddings": False}
# Only the last layer chooses, since a choice that rounding changes would otherwise reach every later token.
EXPERTS = {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 128, "norm_topk_prob": True}
EXPERTS |= {"mlp_only_layers": [0]}
PROMPTS = [torch.randint(301, (size,), generator=torch.manual_seed(size)).tolist() for size in (70, 1, 33)]


def save(folder, name="llama", dtype=torch.bfloat16, shard="1GB", **settings):
    config = transformers.AutoConfig.for_model(name, **(SIZES | (EXPERTS if "moe" in name else {}) | settings))
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype)
    for value in model.parameters():  # Every layer then matters, and so does each gain.
        noise = torch.randn(value.shape)
        value.data = (1 + noise / 4 if value.dim() == 1 else noise / value.shape[-1] ** 0.5).to(dtype)
    model.save_pretrained(folder, max_shard_size=shard)
    return Path(folder)


def edit_config(folder, **settings):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))


def edit_tensors(folder, edit):
    tensors = {name: x.clone() for name, x in safetensors.torch.load_file(folder / "model.safetensors").items()}
    edit(tensors)
    safetensors.torch.save_file(tensors, folder / "model.safetensors", {"format": "pt"})


def launch(folder, *options, prompts=PROMPTS, device="cpu", timeout=120):
    text = prompts if isinstance(prompts, bytes) else "".join(f"{prompt}\n" for prompt in prompts).encode()
    command = [PROGRAM, folder, "--device", "gpu" if device == "cuda" else device, *map(str, options)]
    return subprocess.run(command, input=text, capture_output=True, timeout=timeout)


def generate(folder, scratch, *options, prompts=PROMPTS, device="cpu", count=6):
    """For each prompt, its new tokens and their logits."""
    done = launch(
        folder, "--max-tokens", count, "--logits", scratch / "logits", *options, prompts=prompts, device=device
    )
    assert done.returncode == 0, done.stderr
    numbers, tokens = torch.tensor([[int(word) for word in line.split()] for line in done.stdout.splitlines()]).T
    logits = torch.frombuffer(bytearray((scratch / "logits").read_bytes()), dtype=torch.float32).view(len(tokens), -1)
    return [(tokens[numbers == i].tolist(), logits[numbers == i]) for i in range(int(numbers.max()) + 1)]


def reference(folder, dtype=torch.bfloat16):
    """With its weights rounded to `dtype`."""
    settings = {"attn_implementation": "eager", "experts_implementation": "eager"}
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype, **settings).double()


@torch.no_grad()
def expected_logits(model, prompt, tokens):
    """Also which rows have a clear choice of experts. Rounding may change the others'."""
    result = model(torch.tensor([prompt + tokens[:-1]]), output_router_logits=True)
    is_clear = torch.ones(len(tokens), dtype=torch.bool)
    for scores in getattr(result, "router_logits", None) or ():
        ranked, chosen = scores[-len(tokens) :].sort(descending=True).values, model.config.num_experts_per_tok
        is_clear &= (ranked[:, chosen - 1 : chosen] - ranked[:, chosen:] > 0.04).all(-1)
    return result.logits[0, -len(tokens) :], is_clear


def assert_follows(model, results, prompts=PROMPTS, tolerance=0.08):
    """Every logit is within `tolerance` of their deviation, and each token has the largest."""
    checked = []
    for prompt, (tokens, logits) in zip(prompts, results, strict=True):
        expected, is_clear = expected_logits(model, prompt, tokens)
        errors = (logits - expected)[is_clear].abs() / expected.std()
        assert (errors <= tolerance).all(), errors.max()
        assert tokens == logits.argmax(-1).tolist()
        checked += is_clear.tolist()
    assert sum(checked) >= len(checked) / 2


def in_blocks(weight, rows, columns):
    """The largest magnitude of each block, and a function that spreads such values over their blocks."""
    largest = torch.nn.functional.max_pool2d(weight.float().abs()[None], (rows, columns), ceil_mode=True)[0]
    return largest, lambda x: x.repeat_interleave(rows, 0).repeat_interleave(columns, 1)[
        : len(weight), : weight.shape[1]
    ]


def as_fp8(weight, rows, columns):
    """Its codes, its scales, and what they stand for."""
    largest, spread = in_blocks(weight, rows or len(weight), columns or weight.shape[1])
    scales = largest / 448
    codes = (weight.float() / spread(scales)).to(torch.float8_e4m3fn)
    return codes, scales, codes.float() * spread(scales)


def as_int4(weight):
    largest, spread = in_blocks(weight, 1, 128)
    scales = spread((largest / 7.5).bfloat16().float())
    return (weight.float() / scales).round().clamp(-8, 7) * scales
