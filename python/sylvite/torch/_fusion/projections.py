"""Attention whose Q, K and V are one product. Its own `forward` still runs, and each layer hands it its part."""

import ast
import re
from collections.abc import Callable
from typing import Any

from torch import Tensor, nn
from torch._compile import _disable_dynamo

from sylvite.torch._conversion.classes import Mixin
from sylvite.torch._conversion.layer import Projections
from sylvite.torch._conversion.products import Fp8Input, Operands, multiply_joined
from sylvite.torch._fusion.conditions import is_plain_inference, operands_of
from sylvite.torch._fusion.formulas import Reading
from sylvite.torch._fusion.memory import join

_X = r"(?<![\w.])x\b(?!=)"
_PROJECTION = re.compile(r"self\.(\w+)\(x\)")
_ABOUT_X = re.compile(_X + r"\.(shape|size|dtype|device)\b")
# A layer's part is some columns of the product. A view of it must leave the rows as they are.
_BATCH = r"(x\.shape(\[:(2|-1)\])?\[0\]|x\.size\(\)(\[:(2|-1)\])?\[0\]|x\.size\(0\))"
_HEADS = (
    rf"(\*?\(\*x\.shape\[:-1\], [^,]+, [^,()]+\)|\*x\.shape\[:-1\], [^,]+, [^,()]+|{_BATCH}, [^,]+, [^,]+, [^,()]+)"
)
_SAFE_USE = re.compile(rf"self\.\w+\(x\)\.(view\({_HEADS}\)|reshape\()|self\.\w*norm\(self\.\w+\(x\)\)")


class FusedProjections(Mixin):
    title = "Q, K and V as one product"
    structure: dict[str, Any]

    @staticmethod
    def structure_of(module: Any, reading: Reading, layers: set[nn.Module], *_: object) -> dict[str, Any] | None:
        """The input must go only to those layers, each of which is always called, and once."""
        text = "\n".join(reading.statements)
        names = _always_called(reading, set(_PROJECTION.findall(text)))
        if len(names) < 2 or re.search(_X, _ABOUT_X.sub("", _SAFE_USE.sub(_without_input, text))):
            return None
        own = [module._modules.get(name) for name in names]
        if set(names) != set(_PROJECTION.findall(text)) or not layers.issuperset(own) or len(set(own)) < len(own):
            return None
        is_alike = len({(layer.in_features, layer.bias is None) for layer in own}) == 1
        return {"input": reading.parameters[0].name, "layers": tuple(names)} if is_alike else None

    def forward(self, *inputs: Any, **keywords: Any) -> Any:
        name = self.structure["input"]
        x = inputs[0] if inputs else keywords.get(name)
        if is_plain_inference(x) and (operands := self.operands_for(x)) is not None:
            if inputs:
                inputs = self.project(x, operands), *inputs[1:]
            else:
                keywords[name] = self.project(x, operands)
        return super().forward(*inputs, **keywords)

    def layers(self) -> list[Any]:
        return [self._modules[name] for name in self.structure["layers"]]

    def first_layer(self) -> Any:
        return self._modules[self.structure["layers"][0]]

    def operands_for(self, x: Any) -> list[Operands] | None:
        return operands_of(self.layers(), x)

    def project(self, x: Any, operands: list[Operands]) -> Projections:
        layers, like = self.layers(), x.values if isinstance(x, Fp8Input) else x
        results = multiply_joined(layers[0].scheme, operands, x).split_with_sizes(
            [each[0].shape[0] for each in operands], -1
        )
        return Projections(tuple(layers), tuple(results), like.shape, x.dtype, like.device)

    # Each of these gives the layers' tensors memory of their own.
    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        rejoin(self)
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        rejoin(self)


@_disable_dynamo
def rejoin(module: FusedProjections, *_: object) -> None:
    join(module.layers())


def _without_input(use: re.Match[str]) -> str:
    return _PROJECTION.sub("", use[0])


def _always_called(reading: Reading, names: set[str]) -> list[str]:
    """Those of `names` that `forward` mentions once, in an assignment outside any branch, in order."""

    def mentions(node: ast.AST) -> list[str]:
        return [each.attr for each in ast.walk(node) if isinstance(each, ast.Attribute) and each.attr in names]

    branching = (ast.IfExp, ast.BoolOp, ast.Lambda, ast.comprehension)
    plain = [
        statement
        for statement in reading.function.body
        if isinstance(statement, ast.Assign) and not any(isinstance(each, branching) for each in ast.walk(statement))
    ]
    everywhere = mentions(reading.function)
    return [name for statement in plain for name in mentions(statement) if everywhere.count(name) == 1]
