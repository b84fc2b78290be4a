"""The CPU variants' own arithmetic, and the edges of their vectors and tasks."""

import pytest
import torch

import sylvite.torch as st


def test_exp_is_good_to_a_few_ulps_until_it_is_subnormal():
    x = torch.stack((torch.linspace(-87, 0, 100_003), torch.zeros(100_003)))
    torch.testing.assert_close(st.softmax(x, 0).double(), x.double().softmax(0), rtol=4e-7, atol=0)
    x = torch.tensor([0, -88, -89, -200, -3e38, -torch.inf])
    assert st.softmax(x, 0).tolist() == [1, 0, 0, 0, 0, 0]


@pytest.mark.parametrize("dim", [0, 1])
@pytest.mark.parametrize("length", [31, 32, 33, 64, 100, 511, 513, 1024, 1055, 2049, 4097])
def test_folds_at_the_edges(length, dim):
    x = torch.randn(131, length, generator=torch.Generator().manual_seed(length)) - 9
    exact = x.double()
    assert torch.equal(st.max(x, dim), x.amax(dim))
    assert torch.equal(st.min(-x, dim), (-x).amin(dim))
    torch.testing.assert_close(st.sum(x, dim).double(), exact.sum(dim), rtol=1e-6, atol=0)
    torch.testing.assert_close(st.softmax(x, dim).double(), exact.softmax(dim), rtol=3e-6, atol=0)
    a = x.bfloat16().movedim(dim, 1)
    column = a[:1].T
    torch.testing.assert_close(st.matmul(a, column).double(), a.double() @ column.double(), rtol=2**-8, atol=0)
