"""RMSNorm, as transformers' models write it."""

from typing import Any

import torch
from torch import Tensor, nn

from sylvite.torch._conversion.classes import Mixin
from sylvite.torch._conversion.products import Fp8Input
from sylvite.torch._fusion.conditions import KERNEL_FLOATS
from sylvite.torch._fusion.formulas import Reading
from sylvite.torch._norms import rms_norm
from sylvite.torch._quantize import rms_norm_quantize

_UNIT = "x.to(torch.float32) * torch.rsqrt(x.to(torch.float32).pow(2).mean(-1, keepdim=True) + self.{eps})"
_FORMULAS = f"self.weight * ({_UNIT}).to(x.dtype)", f"(self.weight * ({_UNIT})).to(x.dtype)"


class FusedNorm(Mixin):
    title = "RMSNorm"
    structure: dict[str, str]

    @staticmethod
    def structure_of(module: Any, reading: Reading, *_: object) -> dict[str, str] | None:
        weight = module._parameters.get("weight")
        is_vector = type(weight) is nn.Parameter and weight.dim() == 1
        found = reading.match(*_FORMULAS) if is_vector and len(reading.parameters) == 1 else None
        return found if found and isinstance(getattr(module, found["eps"], None), (int, float)) else None

    def forward(self, *inputs: Any, **keywords: Any) -> Any:
        # On its own, a compiler fuses it with its neighbours, which is quicker.
        if len(inputs) == 1 and not keywords and not torch.compiler.is_compiling() and self.takes(inputs[0]):
            return self.normalise(inputs[0])[0]
        return super().forward(*inputs, **keywords)

    def takes(self, x: Any) -> bool:
        weight: Any = self._parameters.get("weight")
        return (
            type(x) is Tensor
            and type(weight) is nn.Parameter
            and x.dtype == weight.dtype
            and x.dtype in KERNEL_FLOATS
            and x.device == weight.device
            and (x.is_cuda or x.is_cpu)
            and not x.is_nested
            and x.shape[-1:] == weight.shape
        )

    def normalise(
        self, x: Tensor, granularity: str | None = None, residual: Tensor | None = None
    ) -> tuple[Tensor | Fp8Input, Tensor]:
        """The norm of x plus `residual`, and that sum. It is quantized, if one kernel can do so by `granularity`."""
        weight, eps = self._parameters["weight"], getattr(self, self.structure["eps"])
        if granularity in ("row", "1x128"):
            values, scales, *total = rms_norm_quantize(x, weight, eps, granularity, residual=residual)
            return Fp8Input(values, scales, x.dtype), total[0] if total else x
        results = rms_norm(x, weight, eps, residual=residual)
        return (results, x) if residual is None else results
