"""What PyTorch does to a converted model."""

import copy
import inspect
import io
import pickle

import pytest
import safetensors.torch
import torch
from conftest import needs_torchscript
from converted import BF16, E4M3, assert_near, assert_same_state, both_types, exact, mlp, products
from torch import nn
from torch.nn.utils import parametrizations, prune
from torch.utils.checkpoint import checkpoint

import sylvite.torch as st

pytestmark = pytest.mark.filterwarnings("ignore:FP8 weights get no gradient")


def setup_function():
    torch.manual_seed(0)


def set_data(layer, new):
    layer.weight.data = new


def add_to_data(layer, new):
    layer.weight.data += new


def add_to_weight(layer, new):
    layer.weight += new


def set_rows(layer, new):
    layer.weight[3:9] = new[3:9]


def write_through_two_views(layer, new):
    first, second = layer.weight[0], layer.weight.T.unbind(1)[1]
    first.copy_(new[0])
    second.copy_(new[1])


def swap_and_restore(layer, new):
    old = layer.weight.data
    layer.weight.data = new
    layer.weight.data = old


WRITES = {
    "copy_": lambda layer, new: layer.weight.copy_(new),
    "data.copy_": lambda layer, new: layer.weight.data.copy_(new),
    "zero_": lambda layer, new: layer.weight.detach().zero_(),
    "mul_": lambda layer, new: layer.weight.mul_(3).neg_(),
    "masked_fill_": lambda layer, new: layer.weight.view(-1).masked_fill_(new.flatten() > 0, 0),
    "out": lambda layer, new: torch.add(new, 1, out=layer.weight),
    "foreach": lambda layer, new: torch._foreach_add_([layer.weight], [new]),
    "init": lambda layer, new: nn.init.trunc_normal_(layer.weight),
    "a run": lambda layer, new: layer.weight.uniform_(-0.95, 0.95).erfinv_().mul_(1.4).clamp_(-2, 2),
    "eye": lambda layer, new: nn.init.eye_(layer.weight),
    "reset_parameters": lambda layer, new: layer.reset_parameters(),
    "load_state_dict": lambda layer, new: layer.load_state_dict({"weight": new}, strict=False),
    **{f.__name__: f for f in (set_data, add_to_data, add_to_weight, set_rows, write_through_two_views)},
    "swap_and_restore": swap_and_restore,
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_writes_to_an_fp8_weight_count(device, write, mode):
    if write is WRITES["init"] and "erfinv" not in inspect.getsource(nn.init._no_grad_trunc_normal_):
        pytest.skip("this PyTorch's trunc_normal_ rejects samples by their rounded values")
    original, x, new = mlp(device), torch.randn(5, 16, device=device), torch.randn(24, 16, device=device)
    model = st.convert(copy.deepcopy(original), E4M3)
    for each in (original, model):
        torch.manual_seed(1)
        with mode():
            write(each.up, new.clone())
    assert_near(model.up.weight, original.up.weight, 0.04)
    assert_near(model.up(x), original.up(x))
    assert "up.codes" in model.state_dict()


def test_an_initializer_that_reads_what_it_wrote_keeps_its_distribution():
    """It may reject other samples than it would unrounded, so only the distribution is the same."""
    model = st.convert(nn.Sequential(nn.Linear(256, 256)), E4M3)
    weight = nn.init.trunc_normal_(model[0].weight).clone()
    assert weight.abs().max() <= 2.0001 and abs(weight.mean()) < 0.02 and abs(weight.std() - 0.88) < 0.03
    assert "0.codes" in model.state_dict()


def test_a_write_that_fp8_would_round_away_is_kept_exactly(device):
    model = st.convert(mlp(device), E4M3)
    weight, change = model.up.weight, 1e-4 * torch.randn(24, 16, device=device)
    wanted = weight + change + change
    with pytest.warns(UserWarning, match="up is no longer in FP8.*call convert again"):
        weight.data += change
    weight.add_(change)
    assert torch.equal(model.up.weight, wanted) and torch.equal(weight, wanted)
    assert "up.codes" in st.convert(model, E4M3).state_dict()


def test_a_parameter_given_to_an_fp8_layer_is_its_weight():
    model, new, x = st.convert(mlp(), E4M3), nn.Parameter(torch.randn(24, 16)), torch.randn(16)
    with pytest.warns(UserWarning, match="up is no longer in FP8"):
        model.up.weight = new
    assert model.up.weight is new is model.get_parameter("up.weight")
    assert_near(model.up(x), new.double() @ x.double() + model.up.bias, 1e-6)


def test_an_fp8_weight_reads_as_a_tensor():
    layer = st.convert(nn.Linear(16, 24), E4M3)
    wanted = layer.codes.view(E4M3).float() * layer.scale_bits.view(torch.float32)
    weight = layer.weight
    for got in (weight + 0, copy.deepcopy(weight), pickle.loads(pickle.dumps(weight)), torch.tensor(weight.numpy())):
        assert type(got) is torch.Tensor and torch.equal(got, wanted)
    assert repr(weight[1]) == repr(wanted[1]) and weight[2, 3].item() == wanted[2, 3]
    assert torch.equal(weight.view(torch.int32), wanted.view(torch.int32))
    assert torch.equal(torch.from_dlpack(weight), wanted)
    assert torch.equal(nn.Parameter(weight).data, wanted) and f"{weight[2, 3]:.3f}" == f"{wanted[2, 3]:.3f}"
    assert torch.equal(safetensors.torch.load(safetensors.torch.save({"weight": weight}))["weight"], wanted)


REPLACEMENTS = {
    "prune": lambda layer: prune.l1_unstructured(layer, "weight", 0.5),
    "parametrize": parametrizations.weight_norm,
    "weight_norm": nn.utils.weight_norm,
    "spectral_norm": nn.utils.spectral_norm,
}
REFUSED = {
    **REPLACEMENTS,
    "functional_call": lambda layer: torch.func.functional_call(layer, {"weight": torch.ones(24, 16)}, torch.ones(16)),
    "requires_grad_": lambda layer: layer.weight.requires_grad_(),
    "requires_grad": lambda layer: setattr(layer.weight, "requires_grad", True),
    "assign": lambda layer: setattr(layer, "weight", torch.ones(24, 16)),
    "delete": lambda layer: delattr(layer, "weight"),
    "transpose": lambda layer: layer.weight.t_(),
    "integers": lambda layer: layer.type(torch.int32),
}


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("action", REFUSED.values(), ids=REFUSED)
def test_what_fp8_cannot_do_names_the_layer_and_the_cure(action):
    model, x = copy.deepcopy(st.convert(mlp(), E4M3)), torch.randn(16)
    wanted = model(x)
    with pytest.raises((TypeError, RuntimeError), match="up.weight is in FP8.*add 'up' to convert's skip"):
        action(model.up)
    assert torch.equal(model(x), wanted)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("action", REPLACEMENTS.values(), ids=REPLACEMENTS)
def test_a_bf16_weight_may_be_computed(action):
    model, x = st.convert(mlp()), torch.randn(5, 16)
    action(model.up)
    assert_near(model(x), exact(model, x), 0.02)
    assert products(model, x) == 2


CASTS = {
    "float": (lambda model: model.float(), torch.float32),
    "half": (lambda model: model.half(), torch.float16),
    "double": (lambda model: model.double(), torch.float64),
    "to": (lambda model: model.to(BF16), BF16),
    "type": (lambda model: model.type(torch.float16), torch.float16),
}


@both_types
@pytest.mark.parametrize(("cast", "new_type"), CASTS.values(), ids=CASTS)
def test_casts(device, dtype, cast, new_type):
    original, x = mlp(device), torch.randn(5, 16, device=device)
    model = cast(st.convert(copy.deepcopy(original), dtype))
    got = model(x.to(new_type))
    assert got.dtype == model.up.weight.dtype == new_type
    assert_near(got, exact(original, x))


@both_types
@pytest.mark.parametrize("narrow", [BF16, torch.float16])
def test_autocast(device, dtype, narrow):
    model, x = st.convert(mlp(device), dtype), torch.randn(5, 16, device=device)
    with torch.autocast(device, narrow):
        got = model(x)
        assert products(model, x) == 2
    assert got.dtype == narrow
    assert_near(got, exact(model, x))


@both_types
@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize("is_plain", [False, True])
def test_a_model_converted_on_meta_loads(device, dtype, assign, is_plain):
    original, x = mlp(device), torch.randn(5, 16, device=device)
    saved = st.convert(copy.deepcopy(original), dtype)
    model = st.convert(mlp("meta"), dtype)
    assert model(x.to("meta")).shape == (5, 16)
    with pytest.raises(ValueError, match="up: .* on meta; load its state"):
        model(x)
    if not assign:
        model.to_empty(device=device)
    model.load_state_dict((original if is_plain else saved).state_dict(), assign=assign)
    assert torch.equal(model.to(device)(x), saved(x))


@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize(
    ("key", "change", "text"),
    [
        ("up.codes", lambda x: x.view(E4M3).float(), "up.codes is torch.float32, but must be torch.uint8"),
        ("up.codes", lambda x: x.view(torch.int8), "up.codes is torch.int8"),
        ("up.scale_bits", lambda x: x.view(torch.float32), "up.scale_bits is torch.float32"),
        ("up.scale_bits", lambda x: x[:1], r"up.scale_bits.shape is \[1, 1\].*granularity"),
    ],
)
def test_a_damaged_state_is_refused(assign, key, change, text):
    model, state = st.convert(mlp(), E4M3), st.convert(mlp(), E4M3).state_dict()
    before = copy.deepcopy(model.state_dict())
    with pytest.raises(RuntimeError, match=text):
        model.load_state_dict(state | {key: change(state[key])}, strict=False, assign=assign)
    assert_same_state(model, before)


def test_codes_load_from_their_own_type():
    model, state = st.convert(mlp(), E4M3), st.convert(mlp(), E4M3).state_dict()
    assert list(state) == ["up.bias", "up.codes", "up.scale_bits", "down.codes", "down.scale_bits"]
    model.load_state_dict(state | {"up.codes": state["up.codes"].view(E4M3)})
    assert_same_state(model, state)


def test_codes_that_were_cast_are_refused():
    model = st.convert(mlp(), E4M3)
    model.down.codes.data = model.down.codes.float()
    with pytest.raises(ValueError, match="down: its codes are torch.float32"):
        model(torch.ones(16))


@both_types
def test_copies_are_whole_and_apart(dtype):
    model, x, file = st.convert(mlp(), dtype), torch.randn(16), io.BytesIO()
    wanted = model(x)
    torch.save(model, file)
    copies = [copy.deepcopy(model), torch.load(io.BytesIO(file.getvalue()), weights_only=False)]
    nn.init.zeros_(model.down.weight)
    assert not model(x).any()
    assert all(torch.equal(each(x), wanted) for each in copies)


@needs_torchscript
@pytest.mark.filterwarnings("ignore:`torch.jit.*` is deprecated")
@pytest.mark.parametrize("dtype", [E4M3, "int4"])
def test_a_quantized_model_is_traced(dtype):
    model, x = st.convert(mlp().requires_grad_(False), dtype), torch.randn(5, 16)
    assert torch.equal(torch.jit.trace(model, torch.randn(3, 16))(x), model(x))


def test_the_first_releases_pickled_layer_loads():
    layer = nn.Linear(2, 1, bias=False)
    del layer.weight
    layer.register_buffer("codes", torch.tensor([[0x40, 0xB8]], dtype=torch.uint8))
    layer.register_buffer("scale_bits", torch.tensor([[0x3F000000]]).int())
    layer.register_buffer("dtype_marker", torch.empty(0).half(), persistent=False)
    layer.granularity = "row"
    pickled = pickle.dumps(layer, 0).replace(b"torch.nn.modules.linear\nLinear", b"sylvite.torch._layers\nFp8Linear")
    loaded = pickle.loads(pickled)
    assert loaded.weight.dtype == torch.float16 and loaded.weight.tolist() == [[1, -0.5]]
    assert loaded(torch.tensor([2.0, 2.0])).item() == pytest.approx(1)


@pytest.mark.parametrize("has_stepped", [False, True])
def test_an_optimizer_made_before_still_trains(device, has_stepped):
    model, x = mlp(device), torch.randn(5, 16, device=device)
    optimizer = torch.optim.Adam(model.parameters(), 0.01)

    def step():
        optimizer.zero_grad(set_to_none=False)
        loss = model(x).square().mean()
        loss.backward()
        optimizer.step()
        return loss.item()

    if has_stepped:
        step()
    st.convert(model)
    losses = [step() for _ in range(10)]
    assert losses[-1] < losses[0] / 2


def test_an_optimizer_that_holds_a_quantized_weight_raises():
    model = mlp()
    optimizer = torch.optim.SGD(model.parameters())
    st.convert(model, E4M3)
    with pytest.warns(UserWarning, match="FP8 weights get no gradient"):
        model(torch.ones(16)).sum().backward()
    with pytest.raises(RuntimeError, match="holds up.weight.*convert to torch.bfloat16"):
        optimizer.step()
    torch.optim.SGD(model.parameters()).step()


@both_types
@pytest.mark.parametrize("how", ["plain", "checkpoint", "reentrant", "compiled"])
def test_gradients(device, dtype, how):
    model, x = st.convert(mlp(device), dtype), torch.randn(2, 3, 16, device=device, requires_grad=True)
    seed = torch.randn_like(x)
    wanted = torch.autograd.grad(exact(model, x), (x, model.up.bias), seed.double())
    if how == "compiled":
        torch._dynamo.reset()
        out = torch.compile(model, fullgraph=True, backend="aot_eager")(x)
    else:
        out = model(x) if how == "plain" else checkpoint(model, x, use_reentrant=how == "reentrant")
    out.backward(seed)
    assert_near(x.grad, wanted[0])
    assert_near(model.up.bias.grad, wanted[1])


@both_types
def test_function_transforms(dtype):
    model, x, seed = st.convert(mlp(), dtype), torch.randn(3, 16), torch.randn(3, 16)
    wanted = torch.func.grad(lambda x: (exact(model, x) * seed).sum())(x)
    assert_near(torch.func.grad(lambda x: (model(x) * seed).sum())(x), wanted)
    assert_near(torch.func.jvp(model, (x,), (seed,))[1], torch.func.jvp(lambda x: exact(model, x), (x,), (seed,))[1])
    assert_near(torch.func.vmap(model)(x), exact(model, x))


@both_types
@torch.no_grad()
def test_compile_and_export(device, dtype):
    torch._dynamo.reset()
    model, x = st.convert(mlp(device), dtype), torch.randn(5, 16, device=device)

    def function(x):
        return model(x) @ model.down.weight.float()

    compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
    assert torch.equal(compiled(x), function(x))
    model.down.weight.mul_(2)
    assert torch.equal(compiled(x), function(x))
    assert torch.equal(torch.export.export(model, (x,)).module()(x), model(x))


@both_types
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "tool", [torch.fx.symbolic_trace, pytest.param(lambda model: torch.jit.script(model), marks=needs_torchscript)]
)
def test_the_older_tracers_are_refused(dtype, tool):
    with pytest.raises(NotImplementedError, match="can't read up, which is converted; use torch.export"):
        tool(st.convert(mlp(), dtype))


class Writer(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(16, 16)

    def forward(self, x):
        self.layer.weight.data.mul_(2)
        return self.layer(x)


def test_a_layer_that_its_model_writes_is_left_since_a_compiled_write_would_be_lost():
    with pytest.warns(UserWarning, match=r"written by the model's own forward pass \(layer\)"):
        assert type(st.convert(Writer(), E4M3).layer) is nn.Linear


@both_types
def test_an_error_names_its_layer(dtype):
    with pytest.raises(ValueError, match="^up: "):
        st.convert(mlp(), dtype)(torch.ones(5, 17))
