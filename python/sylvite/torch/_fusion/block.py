"""A decoder layer that normalises before each half: the residual's sum, the norm and the quantization as one kernel."""

import inspect
from typing import Any

from torch import Tensor, nn

from sylvite.torch._conversion.classes import Mixin
from sylvite.torch._fusion.conditions import input_granularity, is_plain_inference, is_unobserved
from sylvite.torch._fusion.formulas import Reading
from sylvite.torch._fusion.mlp import FusedMlp
from sylvite.torch._fusion.norm import FusedNorm
from sylvite.torch._fusion.projections import FusedProjections

_STREAM = "x + self.{attention}(hidden_states=self.{first_norm}(x), {keywords})[0]"
_FORMULA = f"{_STREAM} + self.{{mlp}}(self.{{second_norm}}({_STREAM}))"
_ROLES = ("first_norm", "attention", "second_norm", "mlp")


class FusedBlock(Mixin):
    title = "the residual, the norm and any quantization"
    structure: dict[str, Any]

    @staticmethod
    def structure_of(module: Any, reading: Reading, _: object, fused: dict[nn.Module, type]) -> dict[str, Any] | None:
        """Its other parameters must go to the attention as they are."""
        found = reading.match(_FORMULA) or reading.match(_FORMULA + "[0]")
        if found is None or not all(found[role] in module._modules for role in _ROLES):
            return None
        if any(fused.get(module._modules[found[role]]) is not FusedNorm for role in ("first_norm", "second_norm")):
            return None
        others = reading.parameters[1:]
        passed = [f"**{each.name}" if each.kind == each.VAR_KEYWORD else f"{each.name}={each.name}" for each in others]
        if sorted(passed) != sorted(found["keywords"].split(", ")):
            return None
        return {
            "children": tuple(found[role] for role in _ROLES),
            "defaults": {each.name: each.default for each in others if each.default is not inspect.Parameter.empty},
            "old_keywords": tuple(reading.old_keywords),
            "mlp_gives_tuple": reading.match(_FORMULA) is None,
        }

    def forward(self, *inputs: Any, **keywords: Any) -> Any:
        structure = self.structure
        first_norm, attention, second_norm, mlp = (self._modules[name] for name in structure["children"])
        x = inputs[0] if len(inputs) == 1 else None
        is_usual = is_plain_inference(x) and not any(name in keywords for name in structure["old_keywords"])
        if not (is_usual and _stands_in(first_norm, x) and _stands_in(second_norm, x)):
            return super().forward(*inputs, **keywords)
        attended = _attend(first_norm, attention, x, structure["defaults"] | keywords)
        return self._feed_forward(second_norm, mlp, attended, x)

    def _feed_forward(self, norm: Any, mlp: Any, attended: Tensor, x: Any) -> Any:
        if not norm.takes(attended) or attended.shape != x.shape:
            stream = x + attended
            normalised = norm(stream)
        elif isinstance(mlp, FusedMlp) and is_unobserved(mlp) and (operands := mlp.operands_for(x)) is not None:
            normalised, stream = norm.normalise(attended, input_granularity(mlp.first_layer()), x)
            return mlp.fused(normalised, operands, stream)
        else:
            normalised, stream = norm.normalise(attended, None, x)
        out = mlp(normalised)
        return stream + (out[0] if self.structure["mlp_gives_tuple"] else out)


def _stands_in(norm: Any, x: Any) -> bool:
    return isinstance(norm, FusedNorm) and is_unobserved(norm) and norm.takes(x)


def _attend(norm: Any, attention: Any, x: Any, keywords: dict[str, Any]) -> Any:
    is_fused = isinstance(attention, FusedProjections) and attention.structure["input"] == "hidden_states"
    if is_fused and is_unobserved(attention) and (operands := attention.operands_for(x)) is not None:
        hidden = attention.project(norm.normalise(x, input_granularity(attention.first_layer()))[0], operands)
    else:
        hidden = norm.normalise(x)[0]
    return attention(hidden_states=hidden, **keywords)[0]
