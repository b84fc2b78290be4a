"""What convert fuses, and that nothing can tell but by the count of kernels."""

import copy
import io
import logging
import pickle

import peft
import pytest
import safetensors.torch
import torch
import transformers
from conftest import needs_gpu
from decoders import (
    BF16,
    E4M3,
    FORMATS,
    SETTINGS,
    TOKENS,
    assert_rows_near,
    decoder,
    kernels,
    logits,
    tolerance_of,
    widened,
)
from test_integration import backend_for
from torch import nn

import sylvite.torch as st

pytestmark = pytest.mark.filterwarnings("ignore:convert took", "ignore:.* get no gradient")

PLAIN = ["rms_norm", "linear", "linear", "rms_norm_residual", "gated", "linear", "rms_norm", "linear"]
BY_BLOCK = ["rms_norm_quantize", "scaled", "quantize", "scaled", "add_rms_norm_quantize", "gated_linear_quantize"]


def launches(model):
    return [name for name in kernels(logits, model) if name not in ("attention", "paged")]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("name", SETTINGS)
def test_a_converted_model_computes_what_its_weights_say(device, name, format):
    original = decoder(name, device)
    model = st.convert(copy.deepcopy(original), **FORMATS[format])
    assert_rows_near(logits(model), logits(widened(model, original)), tolerance_of(format))
    assert_rows_near(logits(model), logits(original), 0.03 if format == "bf16" else 0.45)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
@pytest.mark.parametrize("format", ["bf16", "fp8 by row", "fp8 by 128x128", "int4", "mxfp4"])
@pytest.mark.parametrize("name", ["qwen2", "gpt_oss"])
def test_a_model_of_another_type_keeps_it(device, name, format, dtype):
    original = decoder(name, device, dtype)
    model = st.convert(copy.deepcopy(original), **FORMATS[format])
    assert logits(model).dtype == dtype
    assert_rows_near(logits(model), logits(widened(model, original)), tolerance_of(format))


def test_the_kernels_of_a_layer(device):
    assert launches(st.convert(decoder("qwen2", device))) == PLAIN
    assert launches(st.convert(decoder("qwen2", device), "int4", zero_points=True)) == PLAIN
    assert launches(st.convert(decoder("qwen2", device), fuse=False)) == ["linear"] * 8
    model = st.convert(decoder("qwen2", device), E4M3, granularity="128x128", skip="lm_head")
    assert launches(model) == [*BY_BLOCK, "scaled", "rms_norm"]
    assert "experts" in launches(st.convert(decoder("qwen3_moe", device)))
    assert "gated" in launches(st.convert(decoder("phi3", device)))


@needs_gpu
def test_attention_is_ours_on_a_gpu_and_the_config_is_unchanged():
    model = st.convert(decoder("llama", "cuda"))
    assert "attention" in kernels(logits, model) and model.config._attn_implementation == "sdpa"
    model.set_attn_implementation("eager")
    assert "attention" not in kernels(logits, model)


def test_the_state_keeps_its_names_and_saves_anywhere(tmp_path):
    original = decoder("qwen3_moe", attention_bias=True)
    model = st.convert(copy.deepcopy(original))
    torch.testing.assert_close(model.state_dict(), original.state_dict(), rtol=0, atol=0)
    safetensors.torch.save_model(model, tmp_path / "model.safetensors")
    torch.testing.assert_close(safetensors.torch.load_file(tmp_path / "model.safetensors"), original.state_dict())
    assert [type(each).__name__ for each in model.model.layers] == ["Qwen3MoeDecoderLayer"]


def through_a_file(model):
    torch.save(model, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


def assigned(model):
    model.load_state_dict({key: value.clone() for key, value in model.state_dict().items()}, assign=True)
    return model


@pytest.mark.parametrize("format", ["bf16", "fp8 by row", "int4 with zeros"])
@pytest.mark.parametrize(
    "change",
    [copy.deepcopy, through_a_file, assigned, lambda model: model.float().bfloat16()],
    ids=["copied", "pickled", "assigned", "cast"],
)
def test_layers_stay_joined(device, format, change):
    model = st.convert(decoder("qwen2", device), **FORMATS[format])
    model.model.rotary_emb.bfloat16()
    wanted, before = logits(model), launches(model)
    model = change(model)
    assert torch.equal(logits(model), wanted) and launches(model) == before


def test_a_loaded_model_stays_fused_when_its_mode_is_set(tmp_path):
    torch._dynamo.reset()
    decoder("llama").save_pretrained(tmp_path)
    model = st.convert(transformers.AutoModelForCausalLM.from_pretrained(tmp_path)).train().eval()
    assert launches(model) == PLAIN
    assert "rms_norm_residual" in launches(torch.compile(model, fullgraph=True, backend="aot_eager"))


def test_a_compiled_prompt_has_a_mask_only_if_it_needs_one(device):
    torch._dynamo.reset()
    model, original, masks = st.convert(decoder("llama", device)), decoder("llama", device), []
    if device == "cpu":
        model.set_attn_implementation("sylvite")

    def backend(graph, _):
        calls = graph.graph.find_nodes(op="call_function", target=torch.ops.sylvite_kernels.attention_by_token.default)
        masks.extend(node.args[3] is not None for node in calls)
        return graph

    compiled, padding = torch.compile(model, fullgraph=True, backend=backend), (torch.arange(7) > 1).expand(2, 7)
    assert_rows_near(logits(compiled), logits(original))
    with torch.no_grad():
        got, wanted = (each(TOKENS.to(device), padding.to(device)).logits[:, 2:] for each in (compiled, original))
    assert_rows_near(got, wanted)
    assert masks == [False, True]


def test_converted_experts_are_pickled():
    model = st.convert(decoder("gpt_oss"), "mxfp4")
    assert torch.equal(logits(pickle.loads(pickle.dumps(model))), logits(model))


@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_weight_that_is_given_other_memory_counts(device, is_compiled):
    torch._dynamo.reset()
    original = decoder("llama", device)
    model = st.convert(copy.deepcopy(original))
    run = torch.compile(model, fullgraph=True, backend="aot_eager") if is_compiled else model
    logits(run)
    for each in (original, model):
        layer = each.model.layers[0].self_attn.v_proj
        layer.weight.data = layer.weight.data * -2
    assert_rows_near(logits(run), logits(original))


@pytest.mark.parametrize("format", ["bf16", "fp8 by 128x128"])
def test_every_hook_is_called_with_tensors(format):
    original = decoder("llama")
    model = st.convert(copy.deepcopy(original), **FORMATS[format])
    for name, _ in model.model.layers[0].named_modules(prefix="model.layers.0"):
        seen = []

        def hook(_, inputs, keywords, out, seen=seen):
            seen.append(((inputs or [keywords["hidden_states"]])[0], out[0] if isinstance(out, tuple) else out))

        for each in (model, original):
            with each.get_submodule(name).register_forward_hook(hook, with_kwargs=True):
                logits(each)
        for got, wanted in zip(*seen, strict=True):
            assert_rows_near(got, wanted, 0.03 if format == "bf16" else 0.15)


@pytest.mark.parametrize("target", ["k_proj", "up_proj", "down_proj"])
def test_an_adapter_on_one_layer_counts(target):
    def adapted(model):
        torch.manual_seed(1)
        return peft.get_peft_model(
            model, peft.LoraConfig(r=8, lora_alpha=32, target_modules=[target], init_lora_weights=False)
        )

    assert_rows_near(logits(adapted(st.convert(decoder("llama")))), logits(adapted(decoder("llama"))), 0.03)


@pytest.mark.parametrize(("name", "format"), [("qwen2", "bf16"), ("llama", "fp8 by 128x128"), ("qwen3_moe", "int4")])
def test_compiled_generation(device, name, format):
    torch._dynamo.reset()
    model = st.convert(decoder(name, device), **FORMATS[format])
    settings = {"max_new_tokens": 3, "output_logits": True, "return_dict_in_generate": True, "do_sample": False}
    wanted, before = logits(model), launches(model)
    compiled = torch.compile(model, fullgraph=True, backend=backend_for(device))
    assert_rows_near(logits(compiled), wanted, tolerance_of(format))
    assert [each for each in launches(compiled) if each != "rms_norm"] == [
        each for each in before if each != "rms_norm"
    ]
    out = model.generate(TOKENS.to(device), cache_implementation="static", disable_compile=True, **settings)
    with torch.no_grad():
        assert_rows_near(torch.stack(out.logits, 1), model(out.sequences[:, :-1]).logits[:, -3:], tolerance_of(format))


@pytest.mark.parametrize(
    ("name", "format"), [("qwen3", "bf16"), ("qwen3_moe", "bf16"), ("mixtral", "fp8 by row"), ("gpt_oss", "int4")]
)
def test_gradients_reach_what_can_be_trained(device, name, format):
    original, tokens = decoder(name, device), TOKENS.to(device)
    model = st.convert(copy.deepcopy(original), **FORMATS[format])
    wide = widened(model, original)
    for each in (model, wide):
        each(tokens, labels=tokens).loss.backward()
    for key, value in model.named_parameters():
        wanted = wide.get_parameter(key).grad
        assert (value.grad - wanted).norm() < (0.25 if "fp8" in format or "router" in key else 0.08) * wanted.norm(), (
            key
        )


def test_what_was_fused_is_logged(caplog):
    with caplog.at_level(logging.INFO, "sylvite"):
        st.convert(decoder("llama", num_hidden_layers=2), skip="model.layers.1*")
    assert "fused Q, K and V as one product in 1 (model.layers.0.self_attn)" in caplog.text
    assert "fused the gate, the up projection and the activation in 1 (model.layers.0.mlp)" in caplog.text
    assert "fused the residual, the norm and any quantization in 1 (model.layers.0)" in caplog.text


class Parts(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b, self.c, self.act = nn.Linear(32, 32), nn.Linear(32, 32), nn.Linear(32, 32), nn.SiLU()


class Gated(Parts):
    def forward(self, tokens):
        gate = self.act(self.a(tokens))
        return self.c(gate * self.b(tokens))


class Heads(Parts):
    def forward(self, x):
        batch, length, _ = x.shape
        q, k = self.a(x).view(batch, length, 4, 8), self.b(x).view(batch, length, 4, 8)
        return (q * k).flatten(2)


class GatedAndScaled(Parts):
    def forward(self, x):
        return self.c(self.act(self.a(x)) * self.b(x) * 2)


class GatedInPlace(Parts):
    def forward(self, x):
        gate = self.act(self.a(x))
        _ = gate.add_(1)
        return self.c(gate * self.b(x))


class GatedByABranch(Parts):
    def forward(self, x):
        gate = self.act(self.a(x))
        if not self.training:
            gate = -gate
        return self.c(gate * self.b(x))


class HeadsOfAChangedInput(Parts):
    def forward(self, x):
        q = self.a(x).reshape(-1, 8)
        if not self.training:
            x = -x
        k = self.b(x).reshape(-1, 8)
        return q * k


class HeadsWithAResidual(Parts):
    def forward(self, x):
        q, k = self.a(x).reshape(-1, 8), self.b(x).reshape(-1, 8)
        return q * k + x.reshape(-1, 8)


class HeadsWithATitle(Heads):
    title = "A name that the fused class has too"


class HeadsAcrossRows(Parts):
    def forward(self, x):
        q, k = self.a(x).view(x.shape[0], -1, 8), self.b(x).view(x.shape[0], -1, 8)
        return q * k


@pytest.mark.parametrize(
    ("kind", "count"),
    [
        (Gated, 2),
        (Heads, 1),
        (GatedAndScaled, 3),
        (GatedInPlace, 3),
        (GatedByABranch, 3),
        (HeadsOfAChangedInput, 2),
        (HeadsWithAResidual, 2),
        (HeadsWithATitle, 2),
        (HeadsAcrossRows, 2),
    ],
)
def test_only_what_the_source_shows_is_fused(kind, count):
    torch.manual_seed(0)
    original, x = kind().eval().to(BF16), torch.randn(2, 3, 32).to(BF16)
    model = st.convert(copy.deepcopy(original))
    assert len(kernels(model, x)) == count
    with torch.no_grad():
        assert_rows_near(model(x), original(x), 0.03)


@pytest.mark.parametrize("granularity", ["tensor", "row", "1x128", "128x128"])
@pytest.mark.parametrize("name", ["qwen3_moe", "gpt_oss"])
def test_fp8_experts_with_many_rows(device, name, granularity):
    torch._dynamo.reset()
    experts = st.convert(decoder(name, device), E4M3, granularity=granularity).model.layers[0].mlp.experts
    x, weights = torch.randn(150, 256, device=device).to(BF16), torch.rand(150, 2, device=device).to(BF16) + 0.25
    ids = torch.stack([torch.randint(2, (150,)), torch.randint(-1, 3, (150,))], 1).to(device)
    with torch.no_grad():
        with st.batch_invariant():
            assert kernels(experts, x, ids, weights) == ["experts"]
            wanted = experts(x, ids, weights)
        assert (kernels(experts, x, ids, weights) == ["experts"]) == (granularity == "1x128")
        assert_rows_near(experts(x, ids, weights), wanted, 0.1)
        if granularity == "row":
            compiled = torch.compile(experts, fullgraph=True, dynamic=True, backend=backend_for(device))
            assert_rows_near(compiled(x, ids, weights), wanted, 0.1)


def test_quantized_experts_take_a_plain_state_and_refuse_writes():
    original = decoder("gpt_oss")
    model, other = st.convert(copy.deepcopy(original), E4M3), decoder("gpt_oss")
    other.model.layers[0].mlp.experts.down_proj.data.zero_()
    st.convert(other, E4M3).load_state_dict(original.state_dict())
    torch.testing.assert_close(other.state_dict(), model.state_dict(), rtol=0, atol=0)
    experts = model.model.layers[0].mlp.experts
    with pytest.raises(TypeError, match="experts.down_proj is in FP8, so it can't be set"):
        experts.down_proj = nn.Parameter(experts.down_proj)
    with torch.no_grad(), pytest.raises(RuntimeError, match="inference tensor"):
        experts.down_proj.zero_()


@pytest.mark.parametrize(
    ("keywords", "text"),
    [
        ({"dtype": "int8"}, "dtype is 'int8', but must be one of"),
        ({"dtype": "int4", "group_size": 48}, "group_size is 48, but must be a power of two from 32"),
        ({"dtype": "mxfp4", "group_size": 64}, "group_size is 64, but must be 32"),
        ({"dtype": "mxfp4", "zero_points": True}, "zero_points is True, but dtype is 'mxfp4'"),
        ({"dtype": E4M3, "group_size": 128}, "only 4-bit weights have groups"),
    ],
)
def test_a_wrong_format_is_refused(keywords, text):
    with pytest.raises(ValueError, match=text):
        st.convert(nn.Linear(8, 8), **keywords)
