"""Published checkpoints, written and read back by their formats' own tools."""

import copy
import json
import re

import pytest
import torch
import transformers
from decoders import BF16, E4M3, FORMATS, assert_rows_near, decoder, kernels, logits, tolerance_of, widened
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

import sylvite.torch as st

pytestmark = pytest.mark.filterwarnings("ignore:convert took", "error:Sylvite leaves", "error:no published format")

V_PROJ = "model.layers.0.self_attn.v_proj"


def load(folder, device="cpu", **keywords):
    model, found = AutoModelForCausalLM.from_pretrained(folder, device_map=device, output_loading_info=True, **keywords)
    assert not found["missing_keys"] and not found["unexpected_keys"]
    return model


def size_of(tensors):
    return sum(x.nbytes for x in tensors.values())


def rewrite(folder, change=None, **settings):
    state = load_file(folder / "model.safetensors")
    if change:
        change(state)
    save_file({key: x.contiguous().clone() for key, x in state.items()}, folder / "model.safetensors", {"format": "pt"})
    config = json.loads((folder / "config.json").read_text())
    config["quantization_config"] = config.get("quantization_config", {}) | settings
    (folder / "config.json").write_text(json.dumps(config))


def assert_loads_as(folder, device, original, wanted, tolerance):
    """`wanted` has the weights that the format's own tool reads."""
    model = load(folder, device)
    for key, value in widened(model, original).state_dict().items():
        torch.testing.assert_close(value, wanted.state_dict()[key].float(), rtol=2**-7, atol=0, msg=key)
    assert_rows_near(logits(model).cpu(), logits(copy.deepcopy(wanted).float()), tolerance)
    assert size_of(model.state_dict()) < 1.1 * size_of(load_file(folder / "model.safetensors"))
    return model


def write_with_compressed_tensors(folder, preset, dtype=BF16, **changes):
    """Gives the model that the checkpoint stands for."""
    library = pytest.importorskip("compressed_tensors")
    from compressed_tensors import quantization
    from compressed_tensors.quantization.utils import calculate_qparams

    model, wanted = decoder("qwen2", dtype=dtype), decoder("qwen2", dtype=dtype)
    scheme = quantization.preset_name_to_scheme(preset, ["Linear"])
    scheme.weights = scheme.weights.model_copy(update=changes)
    config = quantization.QuantizationConfig(config_groups={"group_0": scheme}, ignore=["lm_head"])
    quantization.apply_quantization_config(model, config)
    for name, layer in model.named_modules():
        if hasattr(layer, "weight_scale"):
            rows, columns = (*layer.weight_scale.shape, 1)[:2]
            blocks = layer.weight.detach().unflatten(1, (columns, -1)).unflatten(0, (rows, -1))
            scale, zero = calculate_qparams(blocks.amin((1, 3)), blocks.amax((1, 3)), scheme.weights)
            layer.weight_scale.data = scale.view_as(layer.weight_scale).to(dtype)
            if hasattr(layer, "weight_zero_point"):
                layer.weight_zero_point.data = zero = zero.view_as(layer.weight_zero_point)
            rounded = quantization.fake_quantize(layer.weight, layer.weight_scale, zero, scheme.weights)
            wanted.get_submodule(name).weight.data = rounded.detach()
    compressor = library.ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(folder)
    compressor.update_config(folder)
    return wanted


@pytest.mark.parametrize(
    ("preset", "changes"),
    [
        *((preset, {}) for preset in ("FP8", "FP8_DYNAMIC", "FP8_BLOCK", "W4A16", "W4A16_ASYM", "MXFP4A16")),
        ("W4A16", {"strategy": "channel", "group_size": None}),
    ],
)
def test_what_compressed_tensors_writes(device, tmp_path, preset, changes):
    wanted = write_with_compressed_tensors(tmp_path, preset, **changes)
    model = assert_loads_as(tmp_path, device, decoder("qwen2"), wanted, tolerance_of(preset.lower()))
    assert sum(name in ("linear", "scaled") for name in kernels(logits, model)) == 4


def write_with_transformers(folder, name, block=(128, 128), **settings):
    """transformers quantizes only on a GPU, but its steps run anywhere."""
    from transformers.integrations.finegrained_fp8 import Fp8Quantize

    class Quantizer:
        quantization_config = transformers.FineGrainedFP8Config(weight_block_size=block)

    def quantize(state):
        for key in [key for key in state if re.search(r"(_proj|\.w\d)\.weight$", key)]:
            state.update(Fp8Quantize(Quantizer).convert({key: [state[key]]}))

    decoder(name, **settings).save_pretrained(folder)
    rewrite(folder, quantize, quant_method="fp8", activation_scheme="dynamic", weight_block_size=block)


def dequantized_by_hand(folder, into):
    state = load_file(folder / "model.safetensors")
    for key in [key for key in state if key.endswith("_scale_inv")]:
        scales, weight = torch.atleast_2d(state.pop(key).float()), state[key.removesuffix("_scale_inv")]
        for dim, size in enumerate(weight.shape):
            scales = scales.repeat_interleave(128 if scales.shape[dim] > 1 else size, dim).narrow(dim, 0, size)
        state[key.removesuffix("_scale_inv")] = (weight.float() * scales).to(BF16)
    config = transformers.AutoConfig.from_pretrained(folder)
    del config.quantization_config
    config.save_pretrained(into)
    save_file(state, into / "model.safetensors", {"format": "pt"})
    return AutoModelForCausalLM.from_pretrained(into)


@pytest.mark.parametrize("block", [(128, 128), None])
@pytest.mark.parametrize("name", ["llama", "mixtral", "qwen3_moe"])
def test_what_transformers_writes_in_fp8(device, tmp_path, name, block):
    settings = {"moe_intermediate_size": 128} if name == "qwen3_moe" else {}
    write_with_transformers(tmp_path, name, block, **settings)
    wanted = dequantized_by_hand(tmp_path, tmp_path / "wide")
    assert_loads_as(tmp_path, device, decoder(name, **settings), wanted, 0.1)


@pytest.mark.parametrize("dtype", [torch.float32, BF16, torch.float8_e8m0fnu])
def test_partial_blocks_static_inputs_and_narrow_scales(device, tmp_path, dtype):
    def quantize(state):
        for key in [key for key in state if key.endswith("_proj.weight")]:
            blocks = [-(-size // 128) for size in state[key].shape]
            state[key + "_scale_inv"] = torch.randint(-9, -6, blocks).exp2().to(dtype)
            state[key] = (state[key] * 128).to(E4M3)
            state[key.replace("weight", "activation_scale")] = torch.ones(())

    original = decoder("qwen3_moe", moe_intermediate_size=160, hidden_size=200)
    original.save_pretrained(tmp_path)
    rewrite(tmp_path, quantize, quant_method="fp8", activation_scheme="static", weight_block_size=[128, 128])
    assert_loads_as(tmp_path, device, original, dequantized_by_hand(tmp_path, tmp_path / "wide"), 0.1)


def test_gpt_oss_as_transformers_reads_it(device, tmp_path):
    def quantize(state):
        for key in [key for key in state if key.endswith(("gate_up_proj", "down_proj"))]:
            count, columns, rows = state.pop(key).shape
            state[key + "_blocks"] = torch.randint(256, (count, rows, columns // 32, 16), dtype=torch.uint8)
            state[key + "_scales"] = torch.randint(119, 122, (count, rows, columns // 32), dtype=torch.uint8)

    original = decoder("gpt_oss", intermediate_size=96)
    original.save_pretrained(tmp_path)
    rewrite(tmp_path, quantize, quant_method="mxfp4", modules_to_not_convert=["lm_head"])
    before = load_file(tmp_path / "model.safetensors")
    wanted = AutoModelForCausalLM.from_pretrained(
        tmp_path, quantization_config=transformers.Mxfp4Config(dequantize=True)
    )
    model = assert_loads_as(tmp_path, device, original, wanted.cpu(), 0.02)
    assert "experts" in kernels(logits, model)
    model.save_pretrained(tmp_path / "again")
    torch.testing.assert_close(load_file(tmp_path / "again/model.safetensors"), before, rtol=0, atol=0)
    assert model.config.quantization_config["quant_method"] == "mxfp4"


@pytest.mark.parametrize("format", [*FORMATS][1:])
@pytest.mark.parametrize("name", ["qwen2", "mixtral", "qwen3_moe", "gpt_oss"])
def test_a_converted_model_comes_back(device, tmp_path, name, format):
    original = decoder(name)
    model = st.convert(decoder(name).to(device), **FORMATS[format])
    model.save_pretrained(tmp_path, max_shard_size="200KB")
    loaded = load(tmp_path, device)
    torch.testing.assert_close(
        widened(loaded, original).state_dict(), widened(model, original).state_dict(), rtol=0, atol=0
    )
    assert_rows_near(logits(loaded), logits(model), 1e-6 if name in ("qwen2", "gpt_oss") else 0.05)
    assert size_of(loaded.state_dict()) < 1.1 * size_of(model.state_dict())


@pytest.mark.parametrize("format", [*FORMATS][1:])
def test_the_formats_own_tool_reads_what_we_write(tmp_path, format):
    model = st.convert(decoder("qwen2"), **FORMATS[format], skip=["lm_head", "*.o_proj"])
    model.save_pretrained(tmp_path)
    if format == "fp8 by 128x128":
        theirs = transformers.FineGrainedFP8Config(dequantize=True)
    else:
        pytest.importorskip("compressed_tensors")
        theirs = transformers.CompressedTensorsConfig(run_compressed=False)
    loaded = AutoModelForCausalLM.from_pretrained(tmp_path, quantization_config=theirs)
    assert not kernels(logits, loaded)
    for key, wanted in widened(model, decoder("qwen2")).named_parameters():
        torch.testing.assert_close(loaded.get_parameter(key).float().cpu(), wanted, rtol=2**-6, atol=0, msg=key)


def test_several_formats_in_one_model_and_a_model_with_no_head(tmp_path):
    model = decoder("qwen3_moe")
    st.convert(model.model.layers[0].self_attn, E4M3)
    st.convert(model, "int4", group_size=32, skip="lm_head").save_pretrained(tmp_path)
    assert torch.equal(logits(load(tmp_path)), logits(st.convert(model)))
    base = transformers.AutoModel.from_pretrained(tmp_path, dtype=torch.float16)
    torch.testing.assert_close(
        base.layers[0].self_attn.state_dict(), model.half().model.layers[0].self_attn.state_dict()
    )


def test_a_model_that_initialises_its_layers_from_above(tmp_path):
    sizes = {"vocab_size": 40, "d_model": 64, "d_kv": 16, "d_ff": 64, "num_layers": 1, "num_heads": 4}
    model = st.convert(transformers.T5EncoderModel(transformers.T5Config(**sizes)).to(BF16), "int4")
    model.save_pretrained(tmp_path)
    loaded = transformers.T5EncoderModel.from_pretrained(tmp_path)
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0)


def test_another_type_and_a_model_that_is_partly_offloaded(tmp_path):
    model = st.convert(decoder("qwen3_moe", tie_word_embeddings=True), E4M3)
    model.save_pretrained(tmp_path)
    wide = load(tmp_path, dtype=torch.float32)
    assert logits(wide).dtype == torch.float32
    assert_rows_near(logits(wide), logits(model), 0.1)
    places = {"model.layers": "disk"} | dict.fromkeys(
        ("model.embed_tokens", "model.norm", "model.rotary_emb", "lm_head"), "cpu"
    )
    assert_rows_near(logits(load(tmp_path, places, offload_folder=tmp_path / "disk")), logits(model), 0.1)


def test_a_config_follows_what_is_saved(tmp_path):
    model = st.convert(decoder("llama"), E4M3)
    model.save_pretrained(tmp_path)
    assert torch.equal(logits(load(tmp_path, config=model.config)), logits(model))
    plain = type(model)(model.config)
    plain.save_pretrained(tmp_path)
    assert "quantization_config" not in (tmp_path / "config.json").read_text()


def without(key):
    return lambda state: state.pop(key)


def changed(key, change):
    return lambda state: state.update({key: change(state.get(key))})


@pytest.mark.parametrize(
    ("format", "suffix", "change", "text"),
    [
        ("fp8 by 128x128", "_scale_inv", None, "is not in the checkpoint"),
        ("fp8 by 128x128", "", None, "is not in the checkpoint"),
        ("fp8 by 128x128", "_scale_inv", lambda x: x.T, r"has the shape \[2, 1\], but must have \[1, 2\]"),
        ("fp8 by row", "", lambda x: x[:-1], r"has the shape \[127, 256\]"),
        ("fp8 by row", "", lambda x: x.to(BF16), "is torch.bfloat16, but must be torch.float8_e4m3fn"),
        ("fp8 by row", "", lambda x: x.to(torch.float8_e5m2), "is torch.float8_e5m2"),
        ("fp8 by row", "_scale", lambda x: x / 0, "holds NaN or infinity"),
        ("fp8 by row", "_zero_point", lambda _: torch.ones(128, 1), "is not all 0"),
        (
            "int4",
            "_g_idx",
            lambda _: torch.zeros(256).int(),
            "is in the checkpoint, but is no part of a weight in int4",
        ),
        ("int4", "_packed", lambda x: x.view(torch.uint8), "is torch.uint8, but must be torch.int32"),
        ("int4", "_shape", lambda x: x - 1, r"is \[127, 255\], but the model's weight is \[128, 256\]"),
        ("int4 with zeros", "_zero_point", None, "is not in the checkpoint"),
        ("mxfp4", "_scale", lambda x: x | 255, "holds NaN"),
    ],
)
def test_a_damaged_tensor_is_named(tmp_path, format, suffix, change, text):
    st.convert(decoder("llama"), **FORMATS[format]).save_pretrained(tmp_path)
    key = f"{V_PROJ}.weight{suffix}"
    rewrite(tmp_path, changed(key, change) if change else without(key))
    with pytest.raises(ValueError, match=f"^{re.escape(key)} {text}"):
        load(tmp_path)


def test_a_missing_bias_is_named(tmp_path):
    st.convert(decoder("qwen2"), "int4").save_pretrained(tmp_path)
    rewrite(tmp_path, without(f"{V_PROJ}.bias"))
    with pytest.raises(ValueError, match=f"{V_PROJ}.bias is not in the checkpoint"):
        load(tmp_path)


def test_a_missing_expert_and_a_short_file_are_named(tmp_path):
    st.convert(decoder("qwen3_moe"), E4M3).save_pretrained(tmp_path)
    rewrite(tmp_path, without("model.layers.0.mlp.experts.1.up_proj.weight"))
    with pytest.raises(ValueError, match="experts.1.up_proj.weight is not in the checkpoint"):
        load(tmp_path)
    path = tmp_path / "model.safetensors"
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(ValueError, match="model.safetensors is damaged or cut short"):
        load(tmp_path)


@pytest.mark.skipif(torch.cuda.is_available(), reason="with a GPU, transformers fetches its kernels")
def test_a_format_with_no_kernel_is_left_to_transformers(tmp_path):
    write_with_transformers(tmp_path, "llama", (64, 64))
    with pytest.warns(UserWarning, match=r"no kernel reads model.layers.0.\S+: weight_block_size is \[64, 64\]"):
        model = AutoModelForCausalLM.from_pretrained(tmp_path)
    assert_rows_near(logits(model), logits(decoder("llama")), 0.1)
