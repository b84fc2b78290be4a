"""What an nn.Linear is converted to. Pickled models name these classes, so they can't move."""

from torch import nn

from sylvite.torch._conversion.layer import SixteenBitLayer
from sylvite.torch._conversion.quantized_layer import QuantizedLayer


class Linear(SixteenBitLayer, nn.Linear):
    pass


class Fp8Linear(QuantizedLayer, nn.Linear):  # type: ignore[override]
    sixteen_bit_class = Linear


class FourBitLinear(QuantizedLayer, nn.Linear):  # type: ignore[override]
    sixteen_bit_class = Linear
