"""When a model's layer goes back to transformers' own code, and the warning that says so."""

import warnings

import torch
from torch import Tensor

from sylvite.torch._tracing import assume_constant_result

_warned: set[tuple[str, str]] = set()


# So marked, it runs while a graph is traced, and does not break it.
@assume_constant_result
def warn_once(layer: str, reason: str) -> None:
    if (layer, reason) not in _warned:
        _warned.add((layer, reason))
        warnings.warn(f"Sylvite leaves {layer} to transformers, since {reason}", stacklevel=2)


def autocast(x: Tensor) -> Tensor:
    """`x` as PyTorch's products would take it."""
    device = x.device.type
    is_cast = x.dtype != torch.float64 and device != "meta" and torch.is_autocast_enabled(device)
    return x.to(torch.get_autocast_dtype(device)) if is_cast else x


def common_obstacle(operands: list[Tensor], others: list[Tensor | None]) -> str | None:
    """Why no kernel of 16 bits, which has no gradient, can take these."""
    for x in operands:
        if x.dtype not in (torch.bfloat16, torch.float16):
            return f"it is in {x.dtype}, and not in 16 bits"
        if x.dtype != operands[0].dtype:
            return f"it mixes {x.dtype} with {operands[0].dtype}"
        if x.device.type not in ("cpu", "cuda"):
            return f"it is on {x.device.type}"
    if torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in (*operands, *others)):
        return "gradients are on; use torch.no_grad() if none is needed"
    return None
