"""Makes a product under torch.vmap one product. PyTorch loops over the other operators, and warns that it does."""

from typing import Any

import torch
from torch import Tensor

from sylvite.torch._activations import UNFUSED
from sylvite.torch._invariance import batch_invariant
from sylvite.torch._products import ACTIVATION_NAMES, linear, matmul

_Dims = tuple[int | None, ...]


def _rank_of_each(x: Tensor, dim: int | None) -> int:
    return x.dim() - (dim is not None)


def _batch_first(x: Tensor, dim: int | None, rank: int) -> Tensor:
    """Such that it broadcasts against a batch of tensors of `rank` dimensions."""
    if dim is None:
        return x
    x = x.movedim(dim, 0)
    while x.dim() <= rank:
        x = x.unsqueeze(1)
    return x


def _matmul(_: Any, dims: _Dims, a: Tensor, b: Tensor, is_invariant: bool) -> tuple[Tensor, int]:
    rank = max(_rank_of_each(a, dims[0]), _rank_of_each(b, dims[1]))
    with batch_invariant(is_invariant):
        return matmul(_batch_first(a, dims[0], rank), _batch_first(b, dims[1], rank)), 0


def _linear(
    info: Any,
    dims: _Dims,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    code: int,
    residual: Tensor | None,
    is_invariant: bool,
) -> tuple[Tensor, int]:
    def stacked(tensor: Tensor, dim: int | None) -> Tensor:
        return tensor.expand(info.batch_size, *tensor.shape) if dim is None else tensor.movedim(dim, 0)

    activation = ACTIVATION_NAMES[code]
    x, residual = stacked(x, dims[0]), None if residual is None else stacked(residual, dims[4])
    with batch_invariant(is_invariant):
        if dims[1] is None and dims[2] is None:
            return linear(x, weight, bias, activation, residual), 0
        # The fused kernel takes one weight and one bias.
        sums = matmul(x.unsqueeze(1).flatten(1, -2), stacked(weight, dims[1]).mT)
    sums = sums.view(*x.shape[:-1], sums.shape[-1]).float()
    if bias is not None:
        sums = sums + _batch_first(bias, dims[2], x.dim() - 1)
    out = UNFUSED[activation](sums)
    return (out if residual is None else out + residual).to(x.dtype), 0


torch.library.register_vmap("sylvite::matmul", _matmul)
torch.library.register_vmap("sylvite::linear", _linear)
