"""A gated MLP: the gate, the up projection and the activation as one kernel, and the residual in the last."""

from typing import Any

from torch import Tensor, nn

from sylvite.torch._activations import activation_of
from sylvite.torch._conversion.classes import Mixin
from sylvite.torch._conversion.products import Fp8Input, Operands, multiply, multiply_gated
from sylvite.torch._fusion.conditions import input_granularity, is_plain_inference, is_unobserved, operands_of
from sylvite.torch._fusion.formulas import Reading
from sylvite.torch._products import ACTIVATIONS

_HALF = "self.{gate}(x).chunk(2, dim=-1)"
_FORMULAS = (
    "self.{down}(self.{activation}(self.{gate}(x)) * self.{up}(x))",
    "self.{down}(self.{up}(x) * self.{activation}(self.{gate}(x)))",
    f"self.{{down}}({_HALF}[1] * self.{{activation}}({_HALF}[0]))",
)


class FusedMlp(Mixin):
    title = "the gate, the up projection and the activation"
    structure: dict[str, str]

    @staticmethod
    def structure_of(module: Any, reading: Reading, layers: set[nn.Module], *_: object) -> dict[str, str] | None:
        found = reading.match(*_FORMULAS) if len(reading.parameters) == 1 else None
        if found is None or activation_of(module._modules.get(found["activation"])) is None:
            return None
        first = [module._modules.get(found[role]) for role in ("gate", "up") if role in found]
        if found["down"] not in module._modules or not layers.issuperset(first):
            return None
        is_even = first[0].out_features == first[1].out_features if len(first) == 2 else first[0].out_features % 2 == 0
        return found if is_even else None

    def forward(self, *inputs: Any, **keywords: Any) -> Any:
        if len(inputs) == 1 and not keywords and is_plain_inference(inputs[0]):
            if (operands := self.operands_for(inputs[0])) is not None:
                return self.fused(inputs[0], operands)
        return super().forward(*inputs, **keywords)

    def first_layer(self) -> Any:
        return self._modules[self.structure["gate"]]

    def operands_for(self, x: Tensor) -> list[Operands] | None:
        """Those of the gate and the up projection, if one kernel may stand in for them."""
        names, children = self.structure, self._modules
        activation = children[names["activation"]]
        if activation_of(activation) is None or not is_unobserved(activation):
            return None
        if "up" in names:
            return operands_of([self.first_layer(), children[names["up"]]], x)
        operands, layer = operands_of([self.first_layer()], x), self.first_layer()
        # A scale may not cover rows of both halves.
        is_parted = (
            operands is None or layer.scheme is None or layer.out_features // 2 % max(layer.scheme.block[0], 1) == 0
        )
        return operands if is_parted else None

    def fused(self, x: Tensor | Fp8Input, operands: list[Operands], residual: Tensor | None = None) -> Tensor:
        down: Any = self._modules[self.structure["down"]]
        activation = ACTIVATIONS[activation_of(self._modules[self.structure["activation"]])]
        last = operands_of([down], x)
        then = None if last is None else input_granularity(down)
        hidden = multiply_gated(self.first_layer().scheme, operands, x, activation, then)
        if last is not None:
            return multiply(down.scheme, last[0], hidden, residual)
        out: Tensor = down(hidden)
        return out if residual is None else residual + out
