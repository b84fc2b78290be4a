"""The steps of a conversion: choose the layers, report, replace them, and fuse their neighbours."""

import warnings
from collections.abc import Iterable
from typing import Any, TypeVar

import torch
from torch import nn

from sylvite.torch._checks import code_of, nearest_sixteen_bit
from sylvite.torch._conversion.adapters import install_adapters
from sylvite.torch._conversion.quantized_state import QuantizedModule
from sylvite.torch._conversion.replacement import accept_fp8_state, replace
from sylvite.torch._conversion.report import report
from sylvite.torch._conversion.schemes import WHOLE_ROW, FourBit, Fp8
from sylvite.torch._conversion.selection import (
    ADAPTER,
    KEPT_WIDE,
    SHARED,
    WRITTEN_DIRECTLY,
    Format,
    changed_parameters,
    choose,
    skipped_modules,
)
from sylvite.torch._four_bit import USUAL_GROUP_SIZES, checked_group_size
from sylvite.torch._fusion.fuse import Fusions
from sylvite.torch._quantize import GRANULARITIES

_Model = TypeVar("_Model", bound=nn.Module)

_BITS = {torch.bfloat16: 16, torch.float16: 16, torch.float8_e4m3fn: 8, "int4": 4, "mxfp4": 4}
_SYNONYMS: dict[object, str] = {torch.int4: "int4", torch.float4_e2m1fn_x2: "mxfp4"}  # type: ignore[attr-defined]
_ONCE_QUANTIZED = (SHARED, KEPT_WIDE, ADAPTER, WRITTEN_DIRECTLY)  # The first release left no layer for these reasons.


def convert(
    model: _Model,
    dtype: torch.dtype | str = torch.bfloat16,
    *,
    granularity: str = "row",
    skip: Iterable[str] = (),
    group_size: int | None = None,
    zero_points: bool = False,
    fuse: bool = True,
) -> _Model:
    """Makes `model` use Sylvite, in place, with weights in BF16, FP16, e4m3, "int4" or "mxfp4".

    It converts each nn.Linear, Conv1D and stack of experts. They keep their hooks, and return the type that they are
    given. With `fuse`, so do the norms, gated layers and attention of a transformer, in fewer kernels.
    `granularity` is that of FP8 weights' scales; `group_size` and `zero_points` are as in `quantize_4bit`.
    `skip` has names of layers to leave, in which * stands for anything. A warning tells what else was left, and why.
    If it raises, the model is as it was.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model is a {type(model).__name__}, but must be a torch.nn.Module")
    target = _checked_format(_SYNONYMS.get(dtype, dtype), granularity, group_size, bool(zero_points))
    patterns = [skip] if isinstance(skip, str) else list(skip)
    if not all(isinstance(pattern, str) for pattern in patterns):
        raise TypeError(f"skip is {patterns!r}, but must hold names of layers")

    choices = choose(model, target, patterns)
    chosen = [choice for choice in choices if choice.reason_left is None]
    fusions = Fusions(model, chosen if fuse else [], skipped_modules(model, patterns))
    # Before any change, since the caller may have made warnings errors.
    for warning in report(model, choices, fusions.names(), patterns):
        warnings.warn(warning, stacklevel=2)
    replace(chosen, target)
    fusions.apply()

    for choice in choices:
        if isinstance(target, Fp8) and choice.reason_left in _ONCE_QUANTIZED and isinstance(choice.layer, nn.Linear):
            accept_fp8_state(choice, target)
    if chosen:
        _turn_off_fused_paths(model)
    install_adapters()
    return model


def convert_the_rest(model: Any) -> None:
    """Of a model that was loaded with quantized layers. No weight changes."""
    dtype = nearest_sixteen_bit(model.dtype)
    chosen = [
        choice
        for choice in choose(model, dtype, [])
        if isinstance(choice.layer, QuantizedModule)
        or not (choice.reason_left or changed_parameters(choice.layer, dtype))
    ]
    fusions = Fusions(model, chosen, set())
    replace(chosen, dtype)
    fusions.apply()
    install_adapters()


def _checked_format(dtype: torch.dtype | str, granularity: str, group_size: int | None, zero_points: bool) -> Format:
    bits = code_of("dtype", dtype, _BITS)
    code_of("granularity", granularity, GRANULARITIES)
    if dtype != "int4" and zero_points:
        raise ValueError(f'zero_points is True, but dtype is {dtype!r}, and only "int4" has them')
    if isinstance(dtype, torch.dtype):
        if group_size is not None:
            raise ValueError(f"group_size is {group_size}, but dtype is {dtype}, and only 4-bit weights have groups")
        return dtype if bits == 16 else Fp8(granularity)
    size = USUAL_GROUP_SIZES[dtype] if group_size is None else checked_group_size(group_size)
    if size < 32 or size.bit_count() != 1 or (dtype == "mxfp4" and size != 32):
        raise ValueError(f"group_size is {size}, but must be {'32' if dtype == 'mxfp4' else 'a power of two from 32'}")
    return FourBit(dtype, min(size, WHOLE_ROW), zero_points)


def _turn_off_fused_paths(model: nn.Module) -> None:
    """PyTorch's own encoder would read the layers' weights, and never call them."""
    for module in model.modules():
        if isinstance(module, nn.TransformerEncoderLayer):
            module.activation_relu_or_gelu = 0
        elif isinstance(module, nn.TransformerEncoder):
            module.use_nested_tensor = False
