"""What an nn.Linear is converted to. Pickled models name these classes, so they can't move."""

from torch import nn

from sylvite.torch._conversion.fp8_layer import Fp8Layer
from sylvite.torch._conversion.layer import SixteenBitLayer


class Linear(SixteenBitLayer, nn.Linear):
    pass


class Fp8Linear(Fp8Layer, nn.Linear):  # type: ignore[override]
    sixteen_bit_class = Linear
