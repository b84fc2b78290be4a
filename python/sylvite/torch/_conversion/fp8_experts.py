"""Experts as two grouped products of FP8 by FP8. With many rows, that is quicker than widening the weights."""

from typing import Any

import torch
from torch import Tensor

from sylvite.torch._conversion.schemes import Fp8
from sylvite.torch._grouped import scaled_grouped_mm
from sylvite.torch._invariance import mode
from sylvite.torch._quantize import quantize

_LEAST_ROWS = 96  # For each expert, in the mean.
_FIRST_FP8_GPU = (8, 9)


def has_many_rows(scheme: Fp8, x: Tensor, ids: Tensor, expert_count: int) -> bool:
    if ids.numel() < _LEAST_ROWS * expert_count or scheme.is_weight_only or scheme.granularity == "1x128":
        return False
    return not mode.is_invariant and (not x.is_cuda or torch.cuda.get_device_capability(x.device) >= _FIRST_FP8_GPU)


def grouped_experts(
    module: Any, x: Tensor, ids: Tensor, weights: Tensor, stacks: list[Tensor], scales: list[Tensor]
) -> Tensor:
    """`x` has 16 bits. As in `experts`, an id out of range or a weight of 0 adds nothing."""
    count, granularity = len(stacks[0]), "1x128" if module.scheme.granularity == "128x128" else "row"
    is_used = (ids >= 0) & (ids < count) & (weights != 0)
    sorted_ids, order = torch.where(is_used, ids, count).flatten().to(torch.int16).sort()
    following_ids = torch.arange(1, count + 1, dtype=torch.int16, device=x.device)
    ends = torch.searchsorted(sorted_ids, following_ids, out_int32=True)

    def project(index: int, values: Tensor, row_scales: Tensor) -> Tensor:
        of_weights = scales[index].mT
        if granularity == "row":
            row_scales, of_weights = row_scales[:, 0], of_weights[:, 0].expand(stacks[index].shape[:2])
        out = scaled_grouped_mm(values, stacks[index].mT, row_scales, of_weights, ends, out_dtype=x.dtype)
        if not module.has_bias:
            return out
        bias: Tensor = getattr(module, module.bias_names[index])[sorted_ids.clamp(max=count - 1).int()]
        return out + bias.to(x.dtype)

    (values, row_scales), tokens = quantize(x, granularity), order // ids.shape[1]
    gate_up = project(0, values.view(torch.uint8)[tokens].view(values.dtype), row_scales.T[:, tokens].T)
    results = project(1, *quantize(module._apply_gate(gate_up), granularity))
    places = torch.empty_like(order).scatter_(0, order, torch.arange(len(order), device=x.device)).view(ids.shape)
    shares = weights.where(is_used, 0).to(x.dtype)
    if torch.compiler.is_compiling():  # The gather and the sum are then one kernel.
        return (results[places].float() * shares.unsqueeze(-1)).sum(1).to(x.dtype)
    return torch.nn.functional.embedding_bag(places, results, mode="sum", per_sample_weights=shares)
