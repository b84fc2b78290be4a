"""What GPT-2's Conv1D, a linear layer whose weight is [in, out], is converted to. This imports transformers."""

from transformers.pytorch_utils import Conv1D as Original

from sylvite.torch._conversion.layer import SixteenBitLayer
from sylvite.torch._conversion.quantized_layer import QuantizedLayer


class Conv1D(SixteenBitLayer, Original):  # type: ignore[misc]
    is_transposed = True

    def __repr__(self) -> str:
        return f"SylviteConv1D(nf={self.nf}, nx={self.nx})"


class QuantizedConv1D(QuantizedLayer, Original):  # type: ignore[misc]
    is_transposed = True
    sixteen_bit_class = Conv1D

    def __repr__(self) -> str:
        return f"QuantizedConv1D(nf={self.nf}, nx={self.nx}, {self.scheme})"
