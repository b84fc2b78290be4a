"""Sylvite's kernels as PyTorch operators, on CUDA and CPU tensors. See docs/pytorch.md."""

from sylvite.torch import _batching, _derivatives, _row_derivatives, _transformers  # noqa: F401 (they register)
from sylvite.torch._attention import attention, paged_attention
from sylvite.torch._conversion.convert import convert
from sylvite.torch._experts import experts, route
from sylvite.torch._four_bit import gated_linear_4bit, linear_4bit, quantize_4bit
from sylvite.torch._grouped import grouped_mm, scaled_grouped_mm
from sylvite.torch._invariance import batch_invariant
from sylvite.torch._loss import linear_cross_entropy
from sylvite.torch._norms import layer_norm, rms_norm
from sylvite.torch._products import gated_linear, gated_linear_quantize, linear, matmul, scaled_mm
from sylvite.torch._quantize import dequantize, quantize, rms_norm_quantize
from sylvite.torch._reductions import amax, max, mean, min, sum
from sylvite.torch._saved_kernel import load_kernel
from sylvite.torch._softmax import cross_entropy, log_softmax, softmax
from sylvite.torch._tuning import explain, load_tuning, set_tuning

__all__ = [
    "amax",
    "attention",
    "batch_invariant",
    "convert",
    "cross_entropy",
    "dequantize",
    "experts",
    "explain",
    "gated_linear",
    "gated_linear_4bit",
    "gated_linear_quantize",
    "grouped_mm",
    "layer_norm",
    "linear",
    "linear_4bit",
    "linear_cross_entropy",
    "load_kernel",
    "load_tuning",
    "log_softmax",
    "matmul",
    "max",
    "mean",
    "min",
    "paged_attention",
    "quantize",
    "quantize_4bit",
    "rms_norm",
    "rms_norm_quantize",
    "route",
    "scaled_grouped_mm",
    "scaled_mm",
    "set_tuning",
    "softmax",
    "sum",
]
