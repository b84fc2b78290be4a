import json
import random
import shutil
import struct

import pytest
import torch
from language_models import edit_config, edit_tensors, launch, needs_program, save

pytestmark = needs_program
UP = "model.layers.1.mlp.up_proj.weight"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return save(tmp_path_factory.mktemp("original"), hidden_size=64, intermediate_size=64)


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "model")


def assert_refused(folder, message, *options, **settings):
    done = launch(folder, *options, timeout=30, **settings)
    assert (done.returncode, done.stdout) == (1, b""), done
    assert message in done.stderr.decode(), done.stderr


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model_type": "mistral"}, 'model_type is "mistral"'),
        ({"rope_parameters": {"rope_type": "yarn", "factor": 4}}, 'rope_parameters/rope_type is "yarn"'),
        ({"rope_scaling": {"type": "linear", "factor": 4}}, 'rope_scaling/type is "linear"'),
        ({"rope_scaling": {"rope_type": "llama3"}}, "low_freq_factor is missing"),
        ({"rope_scaling": "dynamic"}, "must be an object"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor is 0.5"),
        ({"hidden_act": "gelu"}, 'hidden_act is "gelu"'),
        ({"attention_bias": True}, "attention_bias is true"),
        ({"use_sliding_window": True}, "use_sliding_window is true"),
        ({"layer_types": ["full_attention", "sliding_attention"]}, 'layer_types/1 is "sliding_attention"'),
        ({"quantization_config": {"quant_method": "awq"}}, 'quant_method is "awq"'),
        ({"quantization_config": {"weight_block_size": [64, 64]}}, "weight_block_size is [64,64]"),
        ({"hidden_size": "64"}, 'hidden_size is "64", but must be an integer from 1 to 65536'),
        ({"vocab_size": None}, "vocab_size is missing"),
        ({"num_key_value_heads": 3}, "num_key_value_heads is 3, but must divide 4"),
        ({"rms_norm_eps": -1}, "rms_norm_eps is -1"),
        ({"eos_token_id": "</s>"}, 'eos_token_id is "</s>"'),
        ({"intermediate_size": 96}, "gate_proj.weight has the shape [64,64], but config.json makes it [96,64]"),
        ({"num_hidden_layers": 3}, "has no tensor model.layers.2."),
        ({"num_hidden_layers": 1}, "has a tensor model.layers.1.input_layernorm.weight"),
    ],
)
def test_settings(folder, settings, message):
    edit_config(folder, **settings)
    assert_refused(folder, message)


def in_fp8(tensors, *names, scale=None):
    for name in names:
        tensors[name] = tensors[name].to(torch.float8_e4m3fn)
        if scale is not None:
            tensors[name + "_scale"] = scale.clone()


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda all: all.pop(UP), f"has no tensor {UP}"),
        (lambda all: all.update({UP: all[UP].long()}), f"{UP} has the type I64"),
        (lambda all: all.update({UP[:-6] + "bias": torch.ones(64)}), "up_proj.bias, but the model"),
        (lambda all: in_fp8(all, UP, scale=torch.ones(1)), "must both be in FP8, or neither"),
        (lambda all: in_fp8(all, "lm_head.weight"), "has no tensor lm_head.weight_scale"),
        (lambda all: in_fp8(all, "lm_head.weight", scale=torch.ones(5, 2)), "weight_scale has the shape [5,2]"),
        (lambda all: in_fp8(all, "model.norm.weight"), "model.norm.weight has the type F8_E4M3"),
        (lambda all: all[UP][3, 3].fill_(torch.nan), "are not finite"),
        (lambda all: all["lm_head.weight"][200, 3].fill_(torch.nan), "are not finite"),
    ],
)
def test_tensors(folder, edit, message, device):
    edit_tensors(folder, edit)
    assert_refused(folder, message, device=device)


def with_entry(data, **entry):
    (size,) = struct.unpack_from("<Q", data)
    header = json.loads(data[8 : 8 + size])
    text = json.dumps(header | {UP: header[UP] | entry}).encode()
    return struct.pack("<Q", len(text)) + text + data[8 + size :]


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("model.safetensors", lambda data: b"", "is cut short"),
        ("model.safetensors", lambda data: data[:100], "is cut short"),
        ("model.safetensors", lambda data: data[:-1], "is cut short"),
        ("model.safetensors", lambda data: data + b"\n", "1 bytes after its last tensor"),
        ("model.safetensors", lambda data: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        ("model.safetensors", lambda data: data[:20] + b"\xff" + data[21:], "not whole JSON"),
        ("model.safetensors", lambda data: with_entry(data, shape=[64, 65]), "its type and shape make"),
        ("model.safetensors", lambda data: with_entry(data, data_offsets=[0, 8192]), "overlap"),
        ("model.safetensors", lambda data: with_entry(data, data_offsets=[-8192, 0]), UP),
        ("model.safetensors", lambda data: with_entry(data, dtype=7), "is damaged"),
        ("model.safetensors", None, "model.safetensors can't be opened"),
        ("config.json", None, "config.json can't be opened"),
        ("config.json", lambda data: data[:-9], "config.json is not whole JSON"),
        ("config.json", lambda data: data.decode().encode("utf-16"), "in UTF-8"),
        ("config.json", lambda data: b"[" * 10**6, "nested too deeply"),
    ],
)
def test_files(folder, name, damage, message):
    data = (folder / name).read_bytes()
    (folder / name).unlink()
    if damage:
        (folder / name).write_bytes(damage(data))
    assert_refused(folder, message)


def test_a_missing_shard(tmp_path):
    shard = sorted(save(tmp_path, shard="400KB").glob("*.safetensors"))[1]
    shard.unlink()
    assert_refused(tmp_path, f"{shard.name} can't be opened")


def test_a_header_with_any_byte_changed_is_refused_or_means_the_same(folder):
    path, draw = folder / "model.safetensors", random.Random(3)
    data, options = path.read_bytes(), {"prompts": [[1, 2]]}
    expected = launch(folder, "--max-tokens", 2, **options).stdout
    for _ in range(100):
        place = draw.randrange(8 + struct.unpack_from("<Q", data)[0])
        path.write_bytes(data[:place] + bytes([draw.choice(b'0123456789-,"[]{} \xff')]) + data[place + 1 :])
        done = launch(folder, "--max-tokens", 2, **options)
        assert (done.returncode, done.stdout, bool(done.stderr)) in [(0, expected, False), (1, b"", True)]


@pytest.mark.parametrize(
    ("options", "prompts", "message"),
    [
        (
            [],
            [[1], [2] * 300],
            "prompt 1 has 300 tokens and --max-tokens is 256, but max_position_embeddings allows 512",
        ),
        ([], [[301]], 'a token of prompt 0 is "301", but must be a number from 0 to 300'),
        ([], b"Hello there", 'a token of prompt 0 is "Hello"'),
        ([], "1 2".encode("utf-16"), "UTF-16"),
        ([], b"\n", "no prompt"),
        (["--temperature", "nan"], [[1]], '--temperature is "nan"'),
        (["--batch", "0"], [[1]], '--batch is "0"'),
        (["--quantize", "int8"], [[1]], "--quantize is int8"),
        (["--top-p", "1"], [[1]], "--top-p"),
        (["--logits", "/"], [[1]], "--logits is /"),
    ],
)
def test_arguments(original, options, prompts, message):
    assert_refused(original, message, *options, prompts=prompts)


def test_too_little_memory(folder, device):
    assert_refused(folder, "but only 0.001 GB", "--memory", 0.001, device=device)
    edit_config(folder, max_position_embeddings=2**24)
    assert_refused(
        folder, "memory may be used", "--max-tokens", 2**23, "--batch", 1024, prompts=[[1]] * 1024, device=device
    )
