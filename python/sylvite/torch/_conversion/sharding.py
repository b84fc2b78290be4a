"""Quantized weights under tensor parallelism: their buffers are DTensors, and the kernels take the local parts."""

import sys
from collections.abc import Callable
from typing import Any

from torch import Tensor

from sylvite.torch._checks import is_sharded
from sylvite.torch._conversion.products import Operands
from sylvite.torch._conversion.schemes import FourBit, Scheme, Stored


def _distributed() -> Any:
    """It has been imported, if any tensor is sharded."""
    return sys.modules["torch.distributed.tensor"]


def gathered(x: Any) -> Tensor:
    """Every rank must call it."""
    whole: Tensor
    if is_sharded(x) and hasattr(strided := x.placements[0], "split_factor") and len(x.placements) == 1:
        # Each rank has a part of the gate's rows and a part of the up projection's, which PyTorch can't gather.
        library, dim = _distributed(), strided.dim
        halves = x.to_local().unflatten(dim, (strided.split_factor, -1))
        whole = library.DTensor.from_local(halves, x.device_mesh, [library.Shard(dim + 1)]).full_tensor()
        return whole.flatten(dim, dim + 1)
    whole = x.full_tensor() if is_sharded(x) else x
    return whole


def local(x: Any) -> Any:
    return x.to_local() if is_sharded(x) else x


def sharded_like(weight: Any, scheme: Scheme, stored: Stored, shape: tuple[int, ...] | None = None) -> Stored:
    """Gives each rank the codes and scales of its part of `weight`, if that is sharded. `shape` is the weight's."""
    if not is_sharded(weight):
        return stored
    library, mesh, shape = _distributed(), weight.device_mesh, shape or weight.shape
    pieces = [1] * len(shape)
    for ranks, placement in zip(mesh.shape, weight.placements, strict=True):
        if hasattr(placement, "dim"):
            pieces[placement.dim] *= ranks * getattr(placement, "split_factor", 1)
    for dim, block in zip((-2, -1), scheme.block, strict=True):
        unit = block if stored[1].shape[dim] > 1 else 1
        if dim == -1 and isinstance(scheme, FourBit):
            unit = max(unit, 2)
        if pieces[dim] > 1 and unit > 1 and shape[dim] % (pieces[dim] * unit) != 0:
            raise ValueError(
                f"its {shape[dim]} {'rows' if dim == -2 else 'columns'} are sharded {pieces[dim]} ways, but in "
                f"{scheme.title} with {scheme} each shard must have a multiple of {unit}"
            )

    def distribute(part: Tensor) -> Tensor:
        # A scale that covers a whole dimension is needed on every rank.
        shared = [dim for dim in range(part.dim())[-2:] if part.shape[dim] == 1 and part is not stored[0]]
        placements = [
            library.Replicate() if getattr(each, "dim", None) in shared else each for each in weight.placements
        ]
        made: Tensor = library.distribute_tensor(part, mesh, placements, src_data_rank=None)
        return made

    return tuple(map(distribute, stored))


def sharded_product(x: Any, layer: Operands, multiply: Callable[[Tensor, Operands], Tensor]) -> Tensor:
    """`x` is a DTensor, or else is this rank's part already, as transformers gives it."""
    (codes, scales, zeros, bias), library = layer, _distributed()
    if not is_sharded(x):
        return multiply(x, (local(codes), local(scales), local(zeros), local(bias)))
    replicate, last, partial = library.Replicate(), library.Shard(x.dim() - 1), library.Partial()
    # For each dimension of the mesh, the placements of x, of its gradient and of the result.
    by_weight = {None: (replicate, replicate, replicate), 0: (replicate, partial, last), 1: (last, last, partial)}
    placements = getattr(codes, "placements", [replicate] * x.device_mesh.ndim)
    of_x, of_gradient, of_out = zip(*(by_weight[getattr(each, "dim", None)] for each in placements), strict=True)
    own = x.redistribute(placements=of_x).to_local(grad_placements=of_gradient)
    shape = (*x.shape[:-1], codes.shape[0])
    out = multiply(own, (local(codes), local(scales), local(zeros), None))
    strides = out.new_empty(shape, device="meta").stride()
    whole: Tensor = library.DTensor.from_local(out, x.device_mesh, of_out, shape=shape, stride=strides)
    return whole if bias is None else whole + bias.to(whole.dtype)
