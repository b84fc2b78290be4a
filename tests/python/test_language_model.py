import json
import random
import shutil
import subprocess
import sys
from pathlib import Path

import huggingface_hub
import pytest
import torch
import transformers
from conftest import needs_gpu
from language_models import (
    PROGRAM,
    PROMPTS,
    as_fp8,
    as_int4,
    assert_follows,
    edit_config,
    edit_tensors,
    expected_logits,
    generate,
    launch,
    needs_program,
    reference,
    save,
)

pytestmark = needs_program

LLAMA3_ROPE = {"rope_type": "llama3", "rope_theta": 500.0, "factor": 8.0, "original_max_position_embeddings": 64}
LLAMA3_ROPE |= {"low_freq_factor": 1.0, "high_freq_factor": 4.0}
ODD = {"hidden_size": 72, "intermediate_size": 100, "head_dim": 24, "num_attention_heads": 3, "num_key_value_heads": 1}
MODELS = {
    "llama": {},
    "llama 3, tied and sharded": {"rope_parameters": LLAMA3_ROPE, "tie_word_embeddings": True, "shard": "400KB"},
    "llama of odd sizes in FP32": ODD | {"dtype": torch.float32},
    "a wide llama in FP16": {"hidden_size": 4160, "intermediate_size": 64, "num_hidden_layers": 1, "dtype": torch.half},
    "llama with four heads to a KV head": {"num_attention_heads": 8},
    "qwen3": {"name": "qwen3", "head_dim": 128, "num_attention_heads": 8, "num_key_value_heads": 1},
    "qwen3 of odd sizes": ODD | {"name": "qwen3"},
    "experts": {"name": "qwen3_moe"},
    "all 8 experts in each layer": {
        "name": "qwen3_moe",
        "mlp_only_layers": [],
        "num_experts": 8,
        "num_experts_per_tok": 8,
    },
    "experts of odd sizes": ODD
    | {
        "name": "qwen3_moe",
        "mlp_only_layers": [],
        "decoder_sparse_step": 2,
        "norm_topk_prob": False,
        "moe_intermediate_size": 40,
    }
    | {"num_experts": 11, "num_experts_per_tok": 3},
}


def is_projection(name):
    return name.endswith("_proj.weight")


def reference_with(folder, scratch, rounded):
    """The model with `rounded(name, weight)` for each weight, which may need more bits than BF16 has."""
    shutil.copytree(folder, scratch / "rounded")
    edit_tensors(
        scratch / "rounded", lambda all: all.update({name: rounded(name, x).float() for name, x in all.items()})
    )
    return reference(scratch / "rounded", torch.float32)


@pytest.mark.parametrize("model", MODELS)
def test_logits_are_those_of_transformers(model, device, tmp_path):
    folder = save(tmp_path / "model", **MODELS[model])
    assert_follows(reference(folder), generate(folder, tmp_path, device=device))


@pytest.mark.parametrize("name", ["llama", "qwen3_moe"])
def test_any_chunks_and_batches_give_them(name, device, tmp_path):
    """With a small batch, later prompts wait, and then take pages that others have used."""
    folder, draw = save(tmp_path / "model", name, num_key_value_heads=1), random.Random(7)
    model = reference(folder)
    for chunk, batch in [(1, 1), (7, 2), (32, 3), (200, 40)]:
        prompts = [draw.choices(range(301), k=draw.randint(1, 66)) for _ in range(min(batch + 2, 36))]
        results = generate(folder, tmp_path, "--chunk", chunk, "--batch", batch, prompts=prompts, device=device)
        assert_follows(model, results, prompts)


@pytest.mark.parametrize("model", ["llama", "qwen3 of odd sizes", "experts"])
@pytest.mark.parametrize("format", ["fp8", "int4"])
def test_quantizing_as_it_loads(model, format, device, tmp_path):
    def rounded(name, weight):
        if name == "lm_head.weight" or (is_projection(name) and format == "fp8"):
            return as_fp8(weight, 1, None)[2]
        return as_int4(weight) if is_projection(name) else weight

    folder = save(tmp_path / "model", **MODELS[model])
    results = generate(folder, tmp_path, "--quantize", format, device=device)
    assert_follows(reference_with(folder, tmp_path, rounded), results)


@pytest.mark.parametrize("model", ["llama", "qwen3", "experts"])
@pytest.mark.parametrize(
    ("rows", "columns", "suffix", "method"),
    [(128, 128, "_scale_inv", "fp8"), (1, None, "_scale", "compressed-tensors"), (None, None, "_scale", "fp8")],
)
def test_fp8_checkpoints(model, rows, columns, suffix, method, device, tmp_path):
    def quantize(tensors):
        for name in list(filter(is_projection, tensors)):
            tensors[name], tensors[name + suffix], _ = as_fp8(tensors[name], rows, columns)
            tensors[name.replace("weight", "input_scale")] = torch.ones(1)

    folder = save(tmp_path / "model", **MODELS[model])
    wide = reference_with(folder, tmp_path, lambda name, x: as_fp8(x, rows, columns)[2] if is_projection(name) else x)
    edit_tensors(folder, quantize)
    edit_config(folder, quantization_config={"quant_method": method})
    assert_follows(wide, generate(folder, tmp_path, device=device))


def test_large_activations_and_positions(device, tmp_path):
    def magnify(tensors):
        tensors["model.embed_tokens.weight"] *= 1e6
        tensors["model.layers.0.mlp.down_proj.weight"] *= 1e6

    folder = save(tmp_path / "model", max_position_embeddings=4096, hidden_size=64, num_key_value_heads=1)
    edit_tensors(folder, magnify)
    prompts = [random.Random(1).choices(range(301), k=2500)]
    assert_follows(reference(folder), generate(folder, tmp_path, prompts=prompts, device=device), prompts)


@needs_gpu
@pytest.mark.parametrize("model", MODELS)
def test_the_gpu_agrees_with_the_processor(model, tmp_path):
    folder = save(tmp_path / "model", **MODELS[model])
    for prompt, (tokens, on_gpu) in zip(PROMPTS, generate(folder, tmp_path, device="cuda"), strict=True):
        prefixes = [prompt + tokens[:i] for i in range(len(tokens))]
        on_cpu = torch.cat([logits for _, logits in generate(folder, tmp_path, prompts=prefixes, count=1)])
        is_clear = expected_logits(reference(folder), prompt, tokens)[1]
        assert ((on_gpu - on_cpu)[is_clear].abs() <= 0.08 * on_cpu.std()).all()


def test_samples_follow_the_softmax_and_the_seed(device, tmp_path):
    folder, draws = save(tmp_path / "model", num_hidden_layers=1, vocab_size=12), 3000
    options = {"prompts": [[5]] * draws, "count": 1, "device": device}
    results = generate(folder, tmp_path, "--temperature", 0.7, "--batch", 1000, **options)
    tokens, expected = [own[0] for own, _ in results], draws * (results[0][1][0] / 0.7).softmax(-1)
    assert ((torch.tensor(tokens).bincount(minlength=12) - expected).abs() <= 4 * expected.sqrt() + 1).all()

    options["prompts"] = [[5]] * 40
    assert [own[0] for own, _ in generate(folder, tmp_path, "--temperature", 0.7, **options)] == tokens[:40]
    assert [own[0] for own, _ in generate(folder, tmp_path, "--temperature", 0.7, "--seed", 1, **options)] != tokens[
        :40
    ]


def test_a_sequence_stops_at_an_end_token(device, tmp_path):
    folder = save(tmp_path / "model")
    whole = [tokens for tokens, _ in generate(folder, tmp_path, device=device)]
    end = whole[0][2]
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [300, end]}))
    expected = [tokens[: tokens.index(end) + 1] if end in tokens else tokens for tokens in whole]
    assert [tokens for tokens, _ in generate(folder, tmp_path, device=device)] == expected
    assert [tokens for tokens, _ in generate(folder, tmp_path, "--ignore-end", device=device)] == whole


@pytest.mark.parametrize("options", [[], ["--temperature", 1], ["--batch", 3, "--chunk", 16], ["--batch", 1]])
def test_running_ahead_changes_no_token(options, device, tmp_path):
    """`--logits` turns it off. Sequences end at drawn steps, and cross pages and the table's widths."""
    folder = save(tmp_path / "model", num_key_value_heads=1, num_hidden_layers=1, max_position_embeddings=1024)
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": list(range(0, 301, 40))}))
    prompts = [*PROMPTS, [7] * 500, [8] * 30, [9, 10]]
    results = generate(folder, tmp_path, *options, prompts=prompts, device=device, count=40)
    lines = launch(folder, "--max-tokens", 40, *options, prompts=prompts, device=device).stdout.splitlines()
    ahead = [[int(line.split()[1]) for line in lines if int(line.split()[0]) == i] for i in range(len(prompts))]
    assert len({len(tokens) for tokens in ahead}) > 2
    for own, (tokens, logits) in zip(ahead, results, strict=True):
        # An ended sequence stays one step longer, and on a GPU the batch's size may change a sum's last bits.
        best = logits.topk(2).values
        ties = (best[:, 0] - best[:, 1] < 0.01).nonzero() if device == "cuda" else []
        clear = int(ties[0]) if len(ties) else 40
        assert own[:clear] == tokens[:clear]


def test_files_as_older_tools_and_editors_save_them(tmp_path):
    folder = save(tmp_path / "model", rope_parameters=LLAMA3_ROPE)
    expected = launch(folder, "--max-tokens", 4).stdout
    config = json.loads((folder / "config.json").read_text())
    rope = config.pop("rope_parameters")
    config |= {"rope_theta": rope.pop("rope_theta"), "rope_scaling": {"type": rope.pop("rope_type")} | rope}
    (folder / "config.json").write_text(json.dumps(config, indent=1), encoding="utf-8-sig", newline="\r\n")
    for line_end in ("\r\n\r\n", "\r"):
        text = line_end.join("\t".join(map(str, prompt)) + " " for prompt in PROMPTS).encode("utf-8-sig")
        assert expected and launch(folder, "--max-tokens", 4, prompts=text).stdout == expected


def test_a_real_model_follows_its_greedy_text(device, tmp_path):
    try:
        folder = huggingface_hub.snapshot_download(
            "HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "model.safetensors"]
        )
    except OSError:
        pytest.skip("the model can't be downloaded")
    tokenizer, question = transformers.AutoTokenizer.from_pretrained(folder), "Why is the sky blue?"
    chat = [{"role": "user", "content": question}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
    [(tokens, logits)] = generate(folder, tmp_path, prompts=[prompt], device=device, count=32)
    expected, _ = expected_logits(reference(folder), prompt, tokens)
    behind = expected.max(-1).values - expected[range(32), tokens]
    assert behind.max() <= 0.25 and (behind == 0).sum() >= 29
    assert (logits - expected).abs().max() <= 0.3 * expected.std()

    wrapper = Path(__file__).parents[2] / "examples/08_language_model/generate.py"
    options = ["--max-tokens", "32", "--device", "gpu" if device == "cuda" else device]
    text = subprocess.check_output([sys.executable, wrapper, PROGRAM, folder, question, *options], text=True)
    assert text == tokenizer.decode(tokens) + "\n"


def test_it_links_no_other_kernels():
    libraries = subprocess.check_output(["ldd", PROGRAM], text=True).lower()
    assert "libc.so" in libraries
    assert not [name for name in ("cublas", "cudnn", "torch", "halide", "nvrtc") if name in libraries]
