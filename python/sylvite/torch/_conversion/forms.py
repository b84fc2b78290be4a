"""Which classes can be converted, and to what."""

import sys
from typing import Any, NamedTuple

from torch import nn

from sylvite.torch._conversion.classes import original_class, with_mixin
from sylvite.torch._conversion.experts import ConvertedExperts, QuantizedExperts, SixteenBitExperts, are_experts
from sylvite.torch._conversion.quantized_state import QuantizedModule
from sylvite.torch._conversion.schemes import Fp8, Scheme
from sylvite.torch._layers import FourBitLinear, Fp8Linear, Linear


class Forms(NamedTuple):
    original: type[nn.Module]
    sixteen_bit: Any
    fp8: type[QuantizedModule]
    four_bit: type[QuantizedModule]

    @property
    def is_experts(self) -> bool:
        return issubclass(self.sixteen_bit, ConvertedExperts)

    def quantized(self, scheme: Scheme) -> type[QuantizedModule]:
        return self.fp8 if isinstance(scheme, Fp8) else self.four_bit


def forms_of(module: nn.Module) -> Forms | None:
    """None unless it is a linear layer or experts. If its class is not among the forms, it is an unknown subclass."""
    if isinstance(module, nn.Linear):
        return Forms(nn.Linear, Linear, Fp8Linear, FourBitLinear)
    library = sys.modules.get("transformers.pytorch_utils")
    if library is not None and isinstance(module, library.Conv1D):
        from sylvite.torch._conversion.conv1d import Conv1D, QuantizedConv1D

        return Forms(library.Conv1D, Conv1D, QuantizedConv1D, QuantizedConv1D)
    if are_experts(module):
        original = original_class(module)
        quantized = with_mixin(QuantizedExperts, original)
        return Forms(original, with_mixin(SixteenBitExperts, original), quantized, quantized)
    return None
