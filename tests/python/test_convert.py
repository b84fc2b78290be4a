"""What convert does to a model, what it leaves, and what it says."""

import copy
import logging
import pickle
import warnings

import pytest
import torch
from converted import BF16, E4M3, assert_near, assert_same_state, both_types, mlp, products
from torch import nn
from torch.nn.utils import parametrizations, prune
from torch.utils._python_dispatch import TorchDispatchMode

import sylvite.torch as st


def setup_function():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    ("arguments", "error", "text"),
    [
        ({"dtype": torch.int8}, ValueError, "dtype is torch.int8"),
        ({"granularity": "column"}, ValueError, "granularity is 'column'"),
        ({"skip": [nn.Linear]}, TypeError, "must hold names"),
    ],
)
def test_bad_arguments(arguments, error, text):
    with pytest.raises(error, match=text):
        st.convert(nn.Linear(1, 1), **arguments)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("dtype", "granularity", "least"),
    [(BF16, "row", 0.9999), *((E4M3, by, 0.995) for by in ("tensor", "row", "1x128", "128x128"))],
)
def test_convert(device, dtype, granularity, least):
    block = nn.Sequential(nn.Linear(160, 160), nn.LayerNorm(160))
    original = nn.Sequential(nn.Embedding(50, 160), nn.Linear(160, 160), block, nn.Linear(160, 50, bias=False))
    original.to(device).eval()
    model, seen = copy.deepcopy(original), []
    hook = model[1].register_forward_hook(lambda *_: seen.append(1))
    assert st.convert(model, dtype, granularity=granularity, skip="2.*") is model
    assert type(model[2][0]) is nn.Linear and model[0].weight.dtype == torch.float32

    tokens = torch.randint(0, 50, (2, 9), device=device)
    assert products(model, tokens) == 2 and seen
    hook.remove()
    got = model(tokens)
    assert torch.cosine_similarity(got, original(tokens), -1).min() > least
    narrowed = pickle.loads(pickle.dumps(model)).bfloat16()
    assert torch.cosine_similarity(narrowed(tokens).float(), got, -1).min() > 0.99
    assert narrowed[1].weight.dtype == BF16


@both_types
@torch.no_grad()
def test_pytorchs_own_encoder_calls_the_converted_layers(device, dtype):
    original = nn.TransformerEncoderLayer(32, 4, 64, batch_first=True, device=device).eval()
    x = torch.randn(2, 9, 32, device=device)
    with pytest.warns(UserWarning, match=r"in a subclass.*\(self_attn.out_proj\)"):
        model = st.convert(copy.deepcopy(original), dtype)
    assert torch.cosine_similarity(model(x), original(x), -1).min() > 0.995
    assert products(model, x) == 2


def tied():
    model = nn.Sequential(nn.Embedding(16, 16), nn.Linear(16, 16), nn.Linear(16, 16, bias=False))
    model[2].weight = model[0].weight
    return model


@both_types
def test_a_head_stays_tied_to_its_embedding(dtype):
    with pytest.warns(UserWarning, match=r"took 1 of 2 .* left 50.0%.*\n  50.0% are shared .*\(2\)"):
        model = st.convert(tied(), dtype)
    assert model[2].weight is model[0].weight and model[0].weight.dtype == torch.float32


def test_a_tied_head_is_converted_if_its_type_stays():
    model = st.convert(tied().bfloat16())
    assert model[2].weight is model[0].weight and products(model, torch.tensor([1])) == 2


def test_narrowed_layers_still_share():
    model = nn.Sequential(nn.Linear(16, 16), nn.Linear(16, 16))
    model[1].weight = model[0].weight
    st.convert(model)
    assert model[1].weight is model[0].weight and products(model, torch.ones(16)) == 2


def test_converting_a_part_does_not_narrow_the_rest():
    model = tied()
    with pytest.warns(UserWarning, match="parted from a module outside"):
        st.convert(model[2])
    assert (model[0].weight.dtype, model[2].weight.dtype) == (torch.float32, BF16)


@pytest.mark.filterwarnings("ignore:convert took")
def test_the_first_releases_state_of_a_tied_head_loads():
    saved = st.convert(nn.Sequential(nn.Embedding(16, 16), nn.Linear(16, 16), nn.Linear(16, 16, bias=False)), E4M3)
    model = copy.deepcopy(st.convert(tied(), E4M3))
    model.load_state_dict(saved.state_dict())
    assert_same_state(model, saved.state_dict())
    assert torch.equal(model(torch.arange(16)), saved(torch.arange(16)))


@pytest.mark.parametrize("dtype", [torch.float16, E4M3])
def test_fp32_layers_in_a_narrow_model_are_left(dtype):
    model = mlp(dtype=torch.float16)
    model.down.float()
    with pytest.warns(UserWarning, match=r"kept in FP32.*\(down\)"):
        st.convert(model, dtype)
    x = torch.full((24,), 1e6)
    assert_near(model.down(x), model.down.weight.double() @ x.double(), 1e-6)


def test_weights_too_large_for_fp16_are_left():
    model = mlp()
    model.up.weight.data[0, 0] = 1e5
    with pytest.warns(UserWarning, match=r"too large for FP16.*\(up\)"):
        st.convert(model, torch.float16)
    assert model.up.weight[0, 0] == 1e5 and model.down.weight.dtype == torch.float16


class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.called, self.read, self.typed = nn.Linear(16, 16), nn.Linear(16, 16), nn.Linear(16, 16)

    def forward(self, x):
        return self.finish(self.called(x) @ self.read.weight.T)

    def finish(self, x):
        return self.typed(x.to(self.typed.weight.dtype))


class Looper(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([nn.Linear(16, 16), nn.Linear(16, 16)])

    def forward(self, x):
        return sum(x @ layer.weight for layer in self.layers)


@both_types
@pytest.mark.filterwarnings("ignore:convert took")
def test_a_model_may_read_weights_itself(dtype):
    original, x = nn.Sequential(Reader(), Looper()), torch.randn(5, 16)
    model = st.convert(copy.deepcopy(original), dtype)
    assert_near(model(x), original(x))
    assert products(model, x) == (1 if dtype == BF16 else 2)


@pytest.mark.parametrize(
    ("pattern", "hint"), [("up", r"'\*.up' would"), ("0", r"'0.\*' would"), ("head", "their names are 0.up, 0.down")]
)
def test_a_skip_that_matches_nothing_warns(pattern, hint):
    with pytest.warns(UserWarning, match=f"skip has '{pattern}'.*{hint}"):
        model = st.convert(nn.Sequential(mlp()), skip=[pattern])
    assert products(model, torch.ones(16)) == 2


def test_skip_knows_every_name_of_a_layer():
    layer = nn.Linear(4, 4)
    assert type(st.convert(nn.Sequential(layer, layer), skip="1")[0]) is nn.Linear


@pytest.mark.filterwarnings("error")
def test_what_is_expected_is_only_logged(caplog):
    with caplog.at_level(logging.INFO, "sylvite"):
        st.convert(nn.Sequential(nn.Embedding(16, 16), mlp()), skip="1.up")
    assert "left 62.5%" in caplog.text and "37.5% are in skip (1.up)" in caplog.text


def test_a_model_with_no_layers_warns():
    with pytest.warns(UserWarning, match="took 0 of 0"):
        st.convert(nn.Conv1d(2, 2, 2))


@both_types
@pytest.mark.parametrize("stored", [torch.int8, E4M3])
def test_a_quantized_layer_is_left(dtype, stored):
    model = mlp()
    model.up.weight = nn.Parameter(torch.ones(24, 16).to(stored), requires_grad=False)
    with pytest.warns(UserWarning, match=r"50.0% are already quantized \(up\)"):
        st.convert(model, dtype)
    assert model.up.weight.dtype == stored


@both_types
def test_a_layer_that_computes_something_else_is_left(dtype):
    model, x = mlp(), torch.randn(16)
    parametrizations.weight_norm(model.up)
    model.down.forward = lambda x: x
    wanted = model(x)
    with pytest.warns(UserWarning, match=r"100.0% are in a subclass, or a layer with its own forward"):
        assert torch.equal(st.convert(model, dtype)(x), wanted)


def test_converting_twice():
    model = st.convert(st.convert(mlp(), skip="down"))
    assert model.down.weight.dtype == BF16
    state = copy.deepcopy(st.convert(model, E4M3).state_dict())
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        st.convert(model, E4M3)
    for arguments in ({"dtype": BF16}, {"dtype": E4M3, "granularity": "tensor"}):
        with pytest.warns(UserWarning, match="100.0% are already quantized"):
            st.convert(model, **arguments)
    assert_same_state(model, state)


class Failing(TorchDispatchMode):
    """Fails the second of the calls that make new weights."""

    def __init__(self, error):
        super().__init__()
        self.error, self.calls = error, 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator.name() in ("sylvite::quantize", "aten::_to_copy") and args[0].dim() == 2:
            self.calls += 1
            if self.calls == 2:
                raise self.error
        return operator(*args, **(kwargs or {}))


@both_types
@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
def test_a_failure_halfway_changes_nothing(dtype, error):
    model = mlp()
    state = copy.deepcopy(model.state_dict())
    with pytest.raises(error), Failing(error):
        st.convert(model, dtype)
    assert type(model.up) is nn.Linear
    assert_same_state(model, state)


@both_types
def test_a_full_gpu_is_no_failure(device, dtype):
    model = mlp(device)
    wanted = st.convert(copy.deepcopy(model), dtype).state_dict()
    with Failing(torch.OutOfMemoryError):
        st.convert(model, dtype)
    assert_same_state(model, wanted)


def test_a_pruned_layer_is_refused():
    model = mlp()
    prune.l1_unstructured(model.down, "weight", 0.5)
    with pytest.raises(ValueError, match="down.weight must be a Parameter.*skip"):
        st.convert(model)
    assert type(model.up) is nn.Linear
