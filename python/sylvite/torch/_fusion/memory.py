"""Lays several layers' tensors end to end in memory, where the operator finds them, and makes one product of them.

Each keeps a storage object of its own. safetensors and accelerate would refuse, or drop, views of one.
"""

from itertools import accumulate, pairwise
from typing import Any

import torch
from torch import Tensor, nn

from sylvite.torch._conversion.layer import ConvertedLayer


def join(layers: list[Any]) -> None:
    """It leaves them as they are if it can't. The results are the same, from a product each."""
    if not all(isinstance(layer, ConvertedLayer) and layer.scheme == layers[0].scheme for layer in layers):
        return
    for name in ("weight", "bias") if layers[0].scheme is None else (*layers[0].scheme.parts, "bias"):
        parts: list[Any] = [dict(layer._parameters).get(name, layer._buffers.get(name)) for layer in layers]
        if all(map(_can_move, parts)) and len({(x.dtype, x.device, x.shape[1:]) for x in parts}) == 1:
            if not _are_end_to_end(parts):
                _move(parts)


def _can_move(x: object) -> bool:
    if type(x) not in (Tensor, nn.Parameter) or not isinstance(x, Tensor) or x.numel() == 0:
        return False
    # Other processes may hold memory that is shared.
    return (x.is_cuda or (x.is_cpu and not x.is_shared())) and x.untyped_storage().nbytes() >= x.nbytes  # type: ignore[no-untyped-call]


def _are_end_to_end(parts: list[Tensor]) -> bool:
    is_packed = all(x.is_contiguous() for x in parts)
    return is_packed and all(x.data_ptr() + x.nbytes == following.data_ptr() for x, following in pairwise(parts))


def _move(parts: list[Tensor]) -> None:
    try:
        whole = torch.cat([x.detach() for x in parts]).contiguous().untyped_storage()
    except torch.OutOfMemoryError:
        return
    for x, end in zip(parts, accumulate(x.nbytes for x in parts), strict=True):
        with torch.inference_mode(x.is_inference()):
            x.data = torch.empty(0, dtype=x.dtype, device=x.device).set_(whole[end - x.nbytes : end], 0, x.shape, ())
