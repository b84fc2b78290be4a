"""What transformers, PEFT and accelerate do to a converted model."""

import copy

import accelerate
import architectures
import peft
import pytest
import torch
import transformers
from accelerate.hooks import remove_hook_from_module
from conftest import needs_gpu
from converted import E4M3, assert_near, assert_same_state, both_types, mlp, products

import sylvite.torch as st

pytestmark = pytest.mark.filterwarnings(
    "ignore:convert took", "ignore:FP8 weights get no gradient", "ignore:no published format"
)

TOKENS = torch.arange(3, 15).view(2, 6)


def setup_function():
    torch.manual_seed(0)


def llama(kind=transformers.LlamaForCausalLM, **settings):
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1, "num_attention_heads": 2}
    torch.manual_seed(0)
    return kind(transformers.LlamaConfig(vocab_size=40, pad_token_id=0, **sizes, **settings)).eval()


def gpt2():
    torch.manual_seed(0)
    config = transformers.GPT2Config(vocab_size=40, n_embd=32, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0)
    return transformers.GPT2LMHeadModel(config).eval()


@torch.no_grad()
def logits(model):
    return model(TOKENS).logits


@pytest.mark.parametrize("name", ["llama", "gpt2", "bert", "t5", "mamba", "mixtral", "rwkv", "vit", "qwen3_vl_moe"])
def test_architectures(name):
    assert architectures.verdict(name) == ("worked", "")


@both_types
def test_conv1d_is_converted(device, dtype):
    original, tokens = gpt2().to(device), TOKENS.to(device)
    model = st.convert(copy.deepcopy(original), dtype)
    assert products(model, tokens) == 4
    layer, x = model.transformer.h[0].mlp.c_fc, torch.randn(5, 32, device=device)
    assert_near(layer.weight, original.transformer.h[0].mlp.c_fc.weight)
    layer.weight.data[:, :64] = 1
    assert_near(layer(x), x.double() @ layer.weight.double())
    # The first release left these layers, so its states hold their plain weights.
    model.load_state_dict(original.state_dict())
    assert_near(model(tokens).logits, original(tokens).logits)


def test_experts_that_no_kernel_has_are_reported():
    model = architectures.build("mixtral")[0]
    model.model.layers[0].mlp.experts.act_fn = torch.nn.Tanh()
    with pytest.warns(
        UserWarning, match=r"1 of 1 stacks of experts(.|\n)*\d% are stacked experts.*layers.0.mlp.experts"
    ):
        st.convert(model, E4M3)


def test_t5_keeps_wo_in_fp32():
    model, inputs = architectures.build("t5")
    for block in model.encoder.block:
        block.layer[1].DenseReluDense.wo.weight.data *= 1e5
    wanted = architectures.run(model, inputs)
    with pytest.warns(UserWarning, match="kept in FP32.*wo"):
        st.convert(model, torch.float16)
    assert_near(architectures.run(model, inputs), wanted, 0.01)


@both_types
@pytest.mark.parametrize("make", [llama, gpt2])
def test_save_pretrained_loads_back(dtype, make, tmp_path):
    model = make().bfloat16()
    st.convert(model.base_model, dtype)
    model.save_pretrained(tmp_path)
    loaded = type(model).from_pretrained(tmp_path)
    assert_near(logits(loaded), logits(model))
    st.convert(loaded.base_model, dtype)
    assert_same_state(loaded, model.state_dict())


@both_types
@pytest.mark.parametrize("is_tied", [False, True])
def test_resizing_and_tying(dtype, is_tied):
    model = st.convert(llama(tie_word_embeddings=is_tied), dtype)
    wanted, count = logits(model), products(model, TOKENS)
    model.resize_token_embeddings(48, mean_resizing=False)
    model.tie_weights()
    assert_near(logits(model)[..., :40], wanted, 1e-3)
    assert logits(model).shape[-1] == 48 and products(model, TOKENS) == count
    assert (model.lm_head.weight is model.model.embed_tokens.weight) == is_tied


@both_types
def test_init_weights(dtype):
    with torch.device("meta"):
        model = st.convert(llama(initializer_range=0.5), dtype)
    model.to_empty(device="cpu").init_weights()
    assert model.lm_head.weight.float().std().item() == pytest.approx(0.5, 0.1)


@both_types
def test_generate(device, dtype):
    model = st.convert(llama().to(device), dtype)
    out = model.generate(TOKENS.to(device), max_new_tokens=3, output_logits=True, return_dict_in_generate=True)
    assert_near(torch.stack(out.logits, 1), model(out.sequences[:, :-1]).logits[:, -3:], 0.03)


@both_types
@pytest.mark.filterwarnings("ignore:.*no longer in FP8", "ignore:fan_in_fan_out")
@pytest.mark.parametrize("is_converted_first", [False, True])
@pytest.mark.parametrize("make", [llama, gpt2])
def test_lora_trains_reloads_and_merges(dtype, is_converted_first, make, tmp_path):
    config = peft.LoraConfig(r=4, target_modules="all-linear")
    if is_converted_first:
        model = peft.get_peft_model(st.convert(make(), dtype), config)
    else:
        model = st.convert(peft.get_peft_model(make(), config), dtype)
    before = logits(model)
    model.gradient_checkpointing_enable()
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(3):
        optimizer.zero_grad()
        model.train()(TOKENS, labels=TOKENS).loss.backward()
        optimizer.step()
    adapters = [parameter for name, parameter in model.named_parameters() if "lora_" in name]
    assert adapters and all(each.dtype == torch.float32 and each.grad.any() for each in adapters)
    after = logits(model.eval())
    assert model(TOKENS, labels=TOKENS).loss < make()(TOKENS, labels=TOKENS).loss

    model.save_pretrained(tmp_path, save_embedding_layers=False)
    assert torch.equal(logits(peft.PeftModel.from_pretrained(st.convert(make(), dtype), tmp_path)), after)
    assert_near(logits(model.merge_and_unload()) - before, after - before, 0.2)


def test_peft_trains_an_fp8_classifier():
    model = st.convert(llama(transformers.LlamaForSequenceClassification), E4M3)
    with pytest.warns(UserWarning, match="score is no longer in FP8"):
        model = peft.get_peft_model(model, peft.LoraConfig(task_type="SEQ_CLS"))
    model(TOKENS).logits.sum().backward()
    assert model.score.modules_to_save["default"].weight.grad.any()


@both_types
@pytest.mark.parametrize("is_removed", [False, True])
def test_accelerates_hooks_call_the_converted_layers(dtype, is_removed):
    model, x = mlp(), torch.randn(5, 16)
    wanted = st.convert(copy.deepcopy(model), dtype)(x)
    accelerate.dispatch_model(model, {"": "cpu"}, force_hooks=True)
    if is_removed:
        remove_hook_from_module(model, recurse=True)
    assert torch.equal(st.convert(model, dtype)(x), wanted) and products(model, x) == 2


@both_types
@pytest.mark.parametrize("where", ["cpu", "disk"])
def test_a_converted_model_is_offloaded(device, dtype, where, tmp_path):
    model, x = st.convert(mlp(), dtype), torch.randn(5, 16, device=device)
    wanted = copy.deepcopy(model).to(device)(x)
    if where == "cpu":
        accelerate.cpu_offload(model, device, offload_buffers=True)
    else:
        places = {"up": 0 if device == "cuda" else "cpu", "act": "disk", "down": "disk"}
        accelerate.dispatch_model(model, places, offload_dir=tmp_path, offload_buffers=True)
    assert model.down.weight.is_meta and torch.equal(model(x), wanted)


@needs_gpu
@pytest.mark.parametrize("offload_buffers", [False, True])
def test_fp8_codes_are_offloaded_only_as_buffers(offload_buffers):
    model, x = st.convert(mlp(), E4M3), torch.randn(5, 16, device="cuda")
    wanted = copy.deepcopy(model).cuda()(x)
    accelerate.cpu_offload(model, "cuda", offload_buffers=offload_buffers)
    assert torch.equal(model(x), wanted)
    assert model.down.codes.is_meta == offload_buffers


def test_an_offloaded_model_is_converted_to_bf16_but_not_to_fp8():
    original, x = mlp(), torch.randn(5, 16)
    model = accelerate.cpu_offload(copy.deepcopy(original), "cpu")
    with pytest.warns(UserWarning, match="100.0% are offloaded by accelerate; convert the model before"):
        assert torch.equal(st.convert(model, E4M3)(x), original(x))
    assert torch.equal(st.convert(model)(x), st.convert(original)(x))


def test_accelerate_loads_an_fp8_state(tmp_path):
    saved, x = st.convert(mlp(), E4M3), torch.randn(5, 16)
    torch.save(saved.state_dict(), tmp_path / "state.bin")
    model = st.convert(mlp("meta"), E4M3)
    model = accelerate.load_checkpoint_and_dispatch(model, str(tmp_path / "state.bin"), {"": "cpu"})
    assert torch.equal(model(x), saved(x))
