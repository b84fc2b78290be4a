"""Which classes can be converted, and to what."""

import sys
from typing import NamedTuple

from torch import nn

from sylvite.torch._conversion.fp8_layer import Fp8Layer
from sylvite.torch._conversion.layer import SixteenBitLayer
from sylvite.torch._layers import Fp8Linear, Linear


class Forms(NamedTuple):
    original: type[nn.Module]
    sixteen_bit: type[SixteenBitLayer]
    fp8: type[Fp8Layer]


def forms_of(module: nn.Module) -> Forms | None:
    """None unless `module` is a linear layer. If its class is not among the forms, it is an unknown subclass."""
    if isinstance(module, nn.Linear):
        return Forms(nn.Linear, Linear, Fp8Linear)
    library = sys.modules.get("transformers.pytorch_utils")
    if library is not None and isinstance(module, library.Conv1D):
        from sylvite.torch._conversion.conv1d import Conv1D, Fp8Conv1D

        return Forms(library.Conv1D, Conv1D, Fp8Conv1D)
    return None
