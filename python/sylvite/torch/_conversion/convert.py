"""The steps of a conversion: choose the layers, report, and replace them."""

import warnings
from collections.abc import Iterable
from typing import TypeVar

import torch
from torch import nn

from sylvite.torch._checks import code_of
from sylvite.torch._conversion.adapters import install_adapters
from sylvite.torch._conversion.replacement import accept_fp8_state, replace
from sylvite.torch._conversion.report import report
from sylvite.torch._conversion.selection import ADAPTER, KEPT_WIDE, SHARED, WRITTEN_DIRECTLY, Format, choose
from sylvite.torch._quantize import GRANULARITIES

_Model = TypeVar("_Model", bound=nn.Module)

_BITS = {torch.bfloat16: 16, torch.float16: 16, torch.float8_e4m3fn: 8}
_ONCE_QUANTIZED = (SHARED, KEPT_WIDE, ADAPTER, WRITTEN_DIRECTLY)  # The first release left no layer for these reasons.


def convert(
    model: _Model, dtype: torch.dtype = torch.bfloat16, *, granularity: str = "row", skip: Iterable[str] = ()
) -> _Model:
    """Makes each nn.Linear and Conv1D of `model` use Sylvite, in place, with weights in BF16, FP16 or e4m3.

    Layers keep their hooks, and return the type that they are given. `granularity` is that of FP8 weights' scales.
    `skip` has names of layers to leave, in which * stands for anything. A warning tells what else was left, and why.
    If it raises, the model is as it was.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model is a {type(model).__name__}, but must be a torch.nn.Module")
    code_of("dtype", dtype, _BITS)
    code_of("granularity", granularity, GRANULARITIES)
    patterns = [skip] if isinstance(skip, str) else list(skip)
    if not all(isinstance(pattern, str) for pattern in patterns):
        raise TypeError(f"skip is {patterns!r}, but must hold names of layers")

    target = Format(dtype, granularity)
    choices = choose(model, target, patterns)
    # Before any change, since the caller may have made warnings errors.
    for warning in report(model, choices, patterns):
        warnings.warn(warning, stacklevel=2)
    chosen = [choice for choice in choices if choice.reason_left is None]
    replace(chosen, target)

    for choice in choices:
        if target.is_fp8 and choice.reason_left in _ONCE_QUANTIZED and isinstance(choice.layer, nn.Linear):
            accept_fp8_state(choice, granularity)
    if chosen:
        _turn_off_fused_paths(model)
    install_adapters()
    return model


def _turn_off_fused_paths(model: nn.Module) -> None:
    """PyTorch's own encoder would read the layers' weights, and never call them."""
    for module in model.modules():
        if isinstance(module, nn.TransformerEncoderLayer):
            module.activation_relu_or_gelu = 0
        elif isinstance(module, nn.TransformerEncoder):
            module.use_nested_tensor = False
