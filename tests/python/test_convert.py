"""Converted models."""

import copy
import pickle

import pytest
import torch
from test_integration import Recorder
from torch import nn

import sylvite.torch as st

E4M3 = torch.float8_e4m3fn


def test_a_wrong_type_is_refused():
    with pytest.raises(ValueError, match="dtype is torch.int8"):
        st.convert(nn.Linear(1, 1), torch.int8)


@pytest.mark.parametrize(
    ("dtype", "granularity", "least"),
    [(torch.bfloat16, "row", 0.9999), *((E4M3, by, 0.995) for by in ("tensor", "row", "1x128", "128x128"))],
)
def test_convert(device, dtype, granularity, least):
    block = nn.TransformerEncoderLayer(160, 4, 200, batch_first=True)
    original = nn.Sequential(nn.Embedding(50, 160), nn.Linear(160, 160), block, nn.Linear(160, 50, bias=False))
    original[3].weight = original[0].weight
    original.to(device).eval()
    model, seen = copy.deepcopy(original), []
    hook = model[1].register_forward_hook(lambda *_: seen.append(1))
    assert st.convert(model, dtype, granularity=granularity, skip="2.*") is model
    assert type(model[2].linear1) is nn.Linear and model[0].weight.dtype == torch.float32

    tokens = torch.randint(0, 50, (2, 9), device=device)
    with torch.no_grad(), Recorder() as recorder:
        got = model(tokens)
    hook.remove()
    assert seen and len(recorder.calls) == (4 if dtype == E4M3 else 2)
    assert torch.cosine_similarity(got, original(tokens), -1).min() > least
    narrowed = pickle.loads(pickle.dumps(model)).bfloat16()
    assert torch.cosine_similarity(narrowed(tokens).float(), got, -1).min() > 0.99
    assert narrowed[1].weight.dtype == torch.bfloat16


@pytest.mark.parametrize("dtype", [torch.bfloat16, E4M3])
@torch.no_grad()
def test_pytorchs_own_encoder_calls_the_converted_layers(device, dtype):
    original = nn.TransformerEncoderLayer(32, 4, 64, batch_first=True, device=device).eval()
    x = torch.randn(2, 9, 32, device=device)
    model = st.convert(copy.deepcopy(original), dtype)
    assert torch.cosine_similarity(model(x), original(x), -1).min() > 0.995
