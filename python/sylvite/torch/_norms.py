"""Normalisation along the last dimension."""

from ctypes import c_float
from functools import partial

from torch import Tensor

from sylvite._library import functions
from sylvite.torch._checks import checked_eps, require_rank
from sylvite.torch._launch import launch
from sylvite.torch._operators import define, new_like
from sylvite.torch._tensors import describe
from sylvite.torch._views import even_rows


def rms_norm(x: Tensor, weight: Tensor | None = None, eps: float = 1e-6) -> Tensor:
    """x / sqrt(mean(x**2) + eps) * weight"""
    require_rank("x", x, 1)
    return _rms_norm(x, weight, None, checked_eps(eps))


def layer_norm(x: Tensor, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5) -> Tensor:
    """(x - mean(x)) / sqrt(variance(x) + eps) * weight + bias"""
    require_rank("x", x, 1)
    return _layer_norm(x, weight, bias, checked_eps(eps))


def _compute(
    is_centred: bool,
    out: Tensor,
    is_invariant: bool,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
) -> None:
    x = even_rows(x)
    tensors = describe("x", x), describe("out", out), describe("weight", weight), describe("bias", bias)
    launch(functions.sylvite_flat_norm, out, is_invariant, is_centred, *tensors, c_float(eps))


_PARAMETERS = "Tensor x, Tensor? weight, Tensor? bias, float eps"
_rms_norm = define("rms_norm", _PARAMETERS, new_like, partial(_compute, False))
_layer_norm = define("layer_norm", _PARAMETERS, new_like, partial(_compute, True))
