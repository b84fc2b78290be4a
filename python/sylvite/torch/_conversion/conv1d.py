"""What GPT-2's Conv1D, a linear layer whose weight is [in, out], is converted to. This imports transformers."""

from transformers.pytorch_utils import Conv1D as Original

from sylvite.torch._conversion.fp8_layer import Fp8Layer
from sylvite.torch._conversion.layer import SixteenBitLayer


class Conv1D(SixteenBitLayer, Original):  # type: ignore[misc]
    is_transposed = True

    def __repr__(self) -> str:
        return f"SylviteConv1D(nf={self.nf}, nx={self.nx})"


class Fp8Conv1D(Fp8Layer, Original):  # type: ignore[misc]
    is_transposed = True
    sixteen_bit_class = Conv1D

    def __repr__(self) -> str:
        return f"Fp8Conv1D(nf={self.nf}, nx={self.nx}, granularity={self.granularity})"
