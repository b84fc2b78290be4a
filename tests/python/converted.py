"""What the tests of convert share."""

from collections import OrderedDict

import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

BF16, E4M3 = torch.bfloat16, torch.float8_e4m3fn
both_types = pytest.mark.parametrize("dtype", [BF16, E4M3], ids=["bf16", "fp8"])


def mlp(device="cpu", dtype=torch.float32):
    layers = OrderedDict(up=nn.Linear(16, 24), act=nn.Tanh(), down=nn.Linear(24, 16, bias=False))
    return nn.Sequential(layers).to(device, dtype)


def exact(model, x):
    """An `mlp`'s result in float64, from the weights that it shows."""
    hidden = torch.tanh(x.double() @ model.up.weight.double().T + model.up.bias.double())
    return hidden @ model.down.weight.double().T


def assert_near(got, wanted, tolerance=0.08):
    """FP8 rounds each operand by up to 6%, and by about 2.6% on average."""
    assert got.shape == wanted.shape
    assert (got.double() - wanted.double()).norm() <= tolerance * wanted.double().norm()


class ProductCounter(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.count += operator.name() in (
            "sylvite::linear",
            "sylvite::layer",
            "sylvite::joined_layers",
            "sylvite::gated_layers",
        )
        return operator(*args, **(kwargs or {}))


def products(function, *inputs):
    """How many of Sylvite's products a call runs."""
    with torch.no_grad(), ProductCounter() as counter:
        function(*inputs)
    return counter.count


def assert_same_state(model, wanted):
    torch.testing.assert_close(model.state_dict(), wanted, rtol=0, atol=0)
