"""attn_implementation="sylvite" and experts_implementation="sylvite", beside the eager ones in FP32."""

import copy
import subprocess
import sys
import warnings

import pytest
import torch
import transformers

import sylvite.torch  # noqa: F401
from sylvite.torch._transformers import attention, experts, fallback

pytestmark = pytest.mark.filterwarnings("error:Sylvite leaves")

BF16 = torch.bfloat16
SIZES = {"vocab_size": 50, "hidden_size": 64, "intermediate_size": 48, "num_hidden_layers": 2, "head_dim": 16}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.12, "pad_token_id": 0}
SIZES |= {"bos_token_id": 1, "eos_token_id": None}
# Every token takes every expert, so that rounding changes no choice.
MIXTURE = {"num_local_experts": 3, "num_experts_per_tok": 3}
SETTINGS = {
    "llama": {},
    "mistral": {"sliding_window": 5},
    "gemma2": {"sliding_window": 5, "attn_logit_softcapping": 0.5, "query_pre_attn_scalar": 4},
    "gpt_oss": {"sliding_window": 5, **MIXTURE},
    "mixtral": MIXTURE,
    "qwen3_moe": {"num_experts": 3, "num_experts_per_tok": 3, "moe_intermediate_size": 24, "hidden_act": "gelu"},
}
OURS = {"attn_implementation": "sylvite", "experts_implementation": "sylvite"}
EAGER = dict.fromkeys(OURS, "eager")
each_decoder = pytest.mark.parametrize("name", SETTINGS)


@pytest.fixture(autouse=True)
def no_earlier_warnings():
    fallback._warned.clear()


@pytest.fixture
def calls(monkeypatch):
    """The names of the kernels that models have called."""
    names = []
    for module, name in (attention, "attention_by_token"), (experts, "experts"):
        kernel = getattr(module, name)
        monkeypatch.setattr(
            module, name, lambda *a, kernel=kernel, name=name, **k: names.append(name) or kernel(*a, **k)
        )
    return names


def pair(name, device, dtype=BF16, kind=transformers.AutoModelForCausalLM, **settings):
    """A model on our kernels, and an eager one in FP32 with the same weights."""
    config = transformers.AutoConfig.for_model(name, **(SIZES | SETTINGS.get(name, {}) | settings))
    torch.manual_seed(0)
    ours = kind.from_config(copy.deepcopy(config), dtype=dtype, **OURS).to(device).eval()
    for key, value in ours.named_parameters():
        if key.endswith(("sinks", "_bias")):
            torch.nn.init.normal_(value, 1.0, 0.5)
    eager = kind.from_config(config, dtype=torch.float32, **EAGER).to(device).eval()
    eager.load_state_dict(ours.state_dict())
    return ours, eager


def tokens(device, length=12):
    return torch.randint(3, 50, (2, length), generator=torch.Generator().manual_seed(1)).to(device)


def assert_near(got, wanted):
    """Each token's row by itself, so that one wrong position shows."""
    errors = (got.float() - wanted).norm(dim=-1) / wanted.norm(dim=-1)
    assert errors.max() < 0.06


@each_decoder
@pytest.mark.parametrize("dtype", [BF16, torch.float16])
@torch.no_grad()
def test_a_prompt(device, calls, name, dtype):
    ours, eager = pair(name, device, dtype)
    assert_near(ours(tokens(device)).logits, eager(tokens(device)).logits)
    assert calls.count("attention_by_token") == 2
    assert calls.count("experts") == (2 if "num_experts_per_tok" in SETTINGS[name] else 0)


@each_decoder
@torch.no_grad()
def test_padding_at_either_end(device, name):
    mask = torch.tensor([[0] * 4 + [1] * 8, [1] * 9 + [0] * 3], device=device)
    got, wanted = (model(tokens(device), attention_mask=mask).logits for model in pair(name, device))
    assert got.isfinite().all()
    assert_near(got[mask.bool()], wanted[mask.bool()])


@pytest.mark.parametrize("name", ["llama", "mistral", "gemma2"])
@torch.no_grad()
def test_packed_sequences_do_not_see_each_other(device, name):
    ours, eager = pair(name, device)
    positions = torch.tensor([[*range(5), *range(7)]], device=device)
    got = ours(tokens(device), position_ids=positions, use_cache=False).logits
    assert_near(got, torch.cat([eager(part).logits for part in tokens(device).split([5, 7], 1)], 1))


@each_decoder
@pytest.mark.parametrize("is_static", [False, True])
@torch.no_grad()
def test_a_cache_gives_what_the_whole_prompt_does(device, name, is_static):
    ours, eager = pair(name, device)
    cache = transformers.StaticCache(ours.config, 20) if is_static else transformers.DynamicCache(config=ours.config)
    got = [ours(part, past_key_values=cache).logits for part in tokens(device).split([3, 1, 6, 1, 1], 1)]
    assert_near(torch.cat(got, 1), eager(tokens(device)).logits)


@torch.no_grad()
def test_a_callers_own_mask(device):
    ours, eager = pair("llama", device)
    seen = (torch.rand(2, 1, 12, 12, device=device) < 0.5) | torch.eye(12, dtype=torch.bool, device=device)
    added = torch.where(seen, 0, torch.finfo(torch.float32).min)
    wanted = eager(tokens(device), attention_mask=added).logits
    for mask in seen, added, torch.where(seen, 0, torch.finfo(BF16).min).to(BF16):
        assert_near(ours(tokens(device), attention_mask=mask).logits, wanted)


@pytest.mark.parametrize("is_padded", [False, True])
@pytest.mark.parametrize("name", ["bert", "t5", "bart"])
@torch.no_grad()
def test_encoders_and_cross_attention(device, calls, name, is_padded):
    small = {"d_kv": 16, "d_ff": 48, "encoder_ffn_dim": 48, "decoder_ffn_dim": 48, "decoder_layers": 2}
    small |= {"num_decoder_layers": 2}
    models = pair(name, device, kind=transformers.AutoModel, decoder_attention_heads=4, init_std=0.12, **small)
    mask = torch.ones_like(tokens(device))
    mask[0, 7:] = not is_padded
    more = {} if name == "bert" else {"decoder_input_ids": tokens(device, 5)}
    assert_near(*(model(tokens(device), attention_mask=mask, **more).last_hidden_state for model in models))
    assert calls


@torch.no_grad()
def test_at_loading_and_later(device, calls, tmp_path):
    ours, _ = pair("mixtral", device)
    wanted = ours(tokens(device)).logits
    ours.save_pretrained(tmp_path)
    loaded = type(ours).from_pretrained(tmp_path, **OURS).to(device)
    later = type(ours).from_pretrained(tmp_path).to(device)
    later.set_attn_implementation("sylvite")
    later.set_experts_implementation("sylvite")
    for model in loaded, later:
        calls.clear()
        assert_near(model(tokens(device)).logits, wanted.float())
        assert calls == ["attention_by_token", "experts"] * 2


@torch.no_grad()
def test_autocast(device, calls):
    ours, eager = pair("llama", device, torch.float32)
    with torch.autocast(device, BF16):
        got = ours(tokens(device)).logits
    assert_near(got, eager(tokens(device)).logits)
    assert calls


@pytest.mark.parametrize("name", ["gpt_oss", "mixtral"])
@torch.no_grad()
def test_compiled_as_one_graph(device, name):
    ours, eager = pair(name, device)
    compiled = torch.compile(ours, fullgraph=True, backend="aot_eager")
    for length in 12, 7:
        assert_near(compiled(tokens(device, length), use_cache=False).logits, eager(tokens(device, length)).logits)


def our_warnings(function):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = function()
    return result, [str(each.message) for each in caught if "Sylvite" in str(each.message)]


@pytest.mark.parametrize(
    ("name", "settings", "reasons"),
    [
        ("llama", {"dtype": torch.float32}, ["not in 16 bits"]),
        ("gemma2", {"head_dim": 12}, ["head size"]),
        ("gpt_oss", {"head_dim": 12, "sliding_window": 99}, ["head size"]),
        ("mixtral", {"hidden_act": "relu2"}, ["formula of MixtralExperts"]),
        ("bloom", {"n_layer": 2, "n_head": 4}, ["BloomForCausalLM has", "BloomModel has"]),
    ],
)
@torch.no_grad()
def test_what_has_no_kernel_falls_back_and_warns_once(device, name, settings, reasons):
    (got, wanted), texts = our_warnings(lambda: [m(tokens(device)).logits for m in pair(name, device, **settings)])
    assert_near(got, wanted)
    assert len(texts) == 1
    assert any(reason in texts[0] for reason in reasons)


@pytest.mark.parametrize("name", ["pegasus_x", "sam_vision_model", "deepseek_v4"])
def test_a_model_that_would_misread_the_name_keeps_its_default(name):
    with torch.device("meta"), pytest.warns(UserWarning, match="has an attention of its own"):
        model = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(name), **OURS)
    assert model.config._attn_implementation in ("eager", "sdpa")


@torch.no_grad()
def test_a_compiled_fallback_warns_too():
    ours, eager = pair("llama", "cpu", torch.float32)
    got, texts = our_warnings(lambda: torch.compile(ours, fullgraph=True, backend="eager")(tokens("cpu")).logits)
    assert_near(got, eager(tokens("cpu")).logits)
    assert len(texts) == 1


@pytest.mark.parametrize("name", ["mixtral", "gpt_oss"])
def test_training_falls_back(device, name):
    models = pair(name, device)
    _, texts = our_warnings(lambda: [m(tokens(device), labels=tokens(device)).loss.backward() for m in models])
    assert ["gradients are on" in text for text in texts] == [True, True]
    assert_near(*(model.model.layers[0].self_attn.q_proj.weight.grad.flatten() for model in models))


@torch.no_grad()
def test_attention_weights_come_from_the_fallback(device):
    models = pair("llama", device)
    maps, texts = our_warnings(lambda: [m(tokens(device), output_attentions=True).attentions[0] for m in models])
    assert_near(*maps)
    assert "output_attentions" in texts[0]


def test_a_setting_that_would_be_ignored_is_refused():
    x = torch.ones(1, 1, 1, 8, dtype=BF16)
    with pytest.raises(NotImplementedError, match="gives its attention `indices`"):
        attention.attention_forward(torch.nn.Identity(), x, x, x, None, indices=x)


def test_transformers_may_be_imported_afterwards():
    program = """
import sys, sylvite.torch
assert "transformers" not in sys.modules
from transformers import AttentionInterface
assert "sylvite" in AttentionInterface()
"""
    subprocess.run([sys.executable, "-c", program], check=True)
