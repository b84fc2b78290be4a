"""The derivatives of softmax, cross-entropy and the norms. PyTorch's operators compute them, in FP32."""

import functools
from typing import Any

import torch
from torch import Tensor

from sylvite.torch._autograd import Derivatives, Tensors


class _Softmax(Derivatives, operator="softmax"):
    def __init__(self, name: str, arguments: tuple[Any, ...], is_needed: tuple[bool, ...]) -> None:
        super().__init__(name, arguments, is_needed)
        self.dim: int = arguments[1]

    def results_to_save(self, results: Any) -> Tensors:
        return (results,)

    def gradients(self, gradient: Tensor, *saved: Any) -> Tensors:
        return torch._softmax_backward_data(gradient, saved[0], self.dim, gradient.dtype), None

    def tangent(self, primals: tuple[Any, ...], tangents: Tensors) -> Any:
        x, of_x = primals[0], tangents[0]
        shares = x.float().softmax(self.dim)
        return (shares * _centred(of_x, shares, self.dim)).to(x.dtype)


class _LogSoftmax(_Softmax, operator="log_softmax"):
    def gradients(self, gradient: Tensor, *saved: Any) -> Tensors:
        return torch._log_softmax_backward_data(gradient, saved[0], self.dim, gradient.dtype), None

    def tangent(self, primals: tuple[Any, ...], tangents: Tensors) -> Any:
        x, of_x = primals[0], tangents[0]
        return _centred(of_x, x.float().softmax(self.dim), self.dim).to(x.dtype)


def _centred(x: Any, shares: Tensor, dim: int) -> Tensor:
    out: Tensor = x - (shares * x).sum(dim, keepdim=True)
    return out


class _CrossEntropy(Derivatives, operator="cross_entropy"):
    def __init__(self, name: str, arguments: tuple[Any, ...], is_needed: tuple[bool, ...]) -> None:
        super().__init__(name, arguments, is_needed)
        self.ignore_index: int = arguments[2]

    def to_save(self, *arguments: Any) -> Tensors:
        return arguments[:2]

    def gradients(self, gradient: Tensor, *saved: Any) -> Tensors:
        return (self._slopes(*saved) * gradient.unsqueeze(-1)).to(self.dtypes[0]), None, None

    def tangent(self, primals: tuple[Any, ...], tangents: Tensors) -> Any:
        of_logits: Any = tangents[0]
        return (self._slopes(*primals[:2]) * of_logits).sum(-1)

    def _slopes(self, logits: Tensor, targets: Tensor) -> Tensor:
        targets, classes = targets.long().unsqueeze(-1), logits.shape[-1]
        is_target = targets == torch.arange(classes, device=targets.device)
        slopes = logits.float().softmax(-1) - is_target.float()
        return slopes.where((targets >= 0) & (targets < classes), torch.nan).where(targets != self.ignore_index, 0)


class _Norm(Derivatives, operator="rms_norm"):
    """The arguments are x, weight, bias, eps, row_rank and perhaps residual. With that, the sum is a second result."""

    def __init__(self, name: str, arguments: tuple[Any, ...], is_needed: tuple[bool, ...]) -> None:
        super().__init__(name, arguments, is_needed)
        self.eps, self.dims = arguments[3], tuple(range(-arguments[4], 0))
        self.is_centred, self.has_residual = name.endswith("layer_norm"), len(arguments) > 5

    def to_save(self, *arguments: Any) -> Tensors:
        return arguments[1:2] if self.has_residual else (arguments[1], arguments[0])

    def results_to_save(self, results: Any) -> Tensors:
        return (results[1],) if self.has_residual else ()

    def gradients_of_all(self, of_results: Tensors, *saved: Any) -> Tensors:
        (weight, x), (of_norm, of_sum) = saved, (*of_results, None)[:2]
        of_x, of_weight, of_bias = of_sum, None, None
        if of_norm is not None:
            unit, factor = self._normalised(x)
            of_norm = of_norm.float()
            through = self._through(of_norm if weight is None else of_norm * weight, unit, factor)
            of_x = (through if of_sum is None else through + of_sum).to(x.dtype)
            of_weight, of_bias = self._of_vector(1, of_norm * unit), self._of_vector(2, of_norm)
        return (of_x, of_weight, of_bias, None, None, of_x)[: len(self.is_needed)]

    def tangent(self, primals: tuple[Any, ...], tangents: Tensors) -> Any:
        x, weight = primals[0] + primals[5] if self.has_residual else primals[0], primals[1]
        given = [each for each in (tangents[0], *tangents[5:]) if each is not None]
        of_sum = functools.reduce(torch.add, given, torch.zeros_like(x))
        unit, factor = self._normalised(x)
        total = self._through(of_sum.float(), unit, factor)
        if weight is not None:
            total = total * weight
        if tangents[1] is not None:
            total = total + unit * tangents[1]
        if tangents[2] is not None:
            total = total + tangents[2]
        return (total.to(x.dtype), of_sum) if self.has_residual else total.to(x.dtype)

    def _normalised(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Before the weight; and the factor that made it so."""
        x = self._less_mean(x.float())
        factor = (x.square().mean(self.dims, keepdim=True) + self.eps).rsqrt()
        return x * factor, factor

    def _through(self, change: Tensor, unit: Tensor, factor: Tensor) -> Tensor:
        """`change` times the Jacobian of `unit`, which is symmetric."""
        return factor * (self._less_mean(change) - unit * (change * unit).mean(self.dims, keepdim=True))

    def _less_mean(self, x: Tensor) -> Tensor:
        return x - x.mean(self.dims, keepdim=True) if self.is_centred else x

    def _of_vector(self, index: int, terms: Tensor) -> Tensor | None:
        return terms.sum_to_size(self.shapes[index]).to(self.dtypes[index]) if self.is_needed[index] else None


Derivatives.of_operator |= dict.fromkeys(("layer_norm", "add_rms_norm", "add_layer_norm"), _Norm)
