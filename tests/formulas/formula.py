"""A formula while it is drawn, and as the source of a generator."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from expressions import Expr, Func, Input, Operand, Size, lift
from intervals import FORMATS

T = TypeVar("T")
PREAMBLE = "#include <sylvite/fp8.h>\n#include <sylvite/schedule.h>\n\nusing namespace Halide;\nusing sylvite::Sm;\n"


@dataclass
class Formula:
    seed: int
    chance: random.Random
    features: list[str] = field(default_factory=list)

    # The product's axes: those of only the first operand, of only the second, of both, and the summed ones.
    rows: list[str] = field(default_factory=list)
    columns: list[str] = field(default_factory=list)
    batches: list[str] = field(default_factory=list)
    reduced: list[str] = field(default_factory=list)
    multiples: dict[str, int] = field(default_factory=dict)  # What an extent must be a multiple of.
    choices: dict[str, Sequence[int]] = field(default_factory=dict)  # For scalars, and for extents that are small.
    derived: dict[str, Size] = field(default_factory=dict)  # Axes whose extents follow from the others'.
    extents: dict[str, Expr] = field(default_factory=dict)  # Where the generator finds an axis's.

    inputs: list[Input] = field(default_factory=list)
    scalars: list[str] = field(default_factory=list)
    outputs: dict[str, list[tuple[Func, str]]] = field(default_factory=dict)  # Each member of a Tuple, and its type.
    funcs: list[str] = field(default_factory=list)
    statements: list[str] = field(default_factory=list)
    schedule: list[str] = field(default_factory=list)  # Empty for the autoscheduler.

    @property
    def name(self) -> str:
        return f"formula_{self.seed}"

    @property
    def axes(self) -> list[str]:
        return [*self.batches, *self.rows, *self.columns, *self.reduced, *self.derived]

    def describe(self) -> str:
        return (
            f"m{len(self.rows)}n{len(self.columns)}k{len(self.reduced)}b{len(self.batches)} {' '.join(self.features)}"
        )

    def pick(self, *options: T) -> T:
        return self.chance.choice(options)

    def has(self, feature: str, probability: float = 1) -> bool:
        """Draws whether it has the feature."""
        is_drawn = self.chance.random() < probability
        if is_drawn and feature not in self.features:
            self.features.append(feature)
        return is_drawn

    def pick_feature(self, *features: str) -> str:
        feature = self.pick(*features)
        self.has(feature)
        return feature

    def scalar(self, name: str, *choices: int) -> Expr:
        self.scalars.append(name)
        if choices:
            self.choices[name] = choices
        return Expr(name, lambda scope: scope.sizes[name.removesuffix("_extent")])

    def parameter(self, name: str, is_constant: bool, *choices: int) -> Operand:
        """A number of this name in each case's sizes, which the generator may or may not know."""
        if not is_constant:
            return self.scalar(name, *choices)
        self.choices[name] = (self.pick(*choices),)
        return self.choices[name][0]

    def extent(self, axis: str) -> Expr:
        if axis not in self.extents:
            self.extents[axis] = self.scalar(f"{axis}_extent")
        return self.extents[axis]

    def require_multiple(self, axis: str, multiple: int) -> None:
        self.multiples[axis] = max(self.multiples.get(axis, 1), multiple)

    def add_input(self, name: str, type_name: str, shape: Sequence[Size], role: str = "values") -> Input:
        self.inputs.append(Input(name, type_name, list(shape), role))
        return self.inputs[-1]

    def declare_domain(self, name: str, ranges: Sequence[tuple[Operand, Operand]]) -> None:
        bounds = ", ".join(lift(each).text for pair in ranges for each in pair)
        self.statements.append(f"RDom {name}({bounds});")

    def define(self, name: str, axes: Sequence[str], body: Expr) -> Func:
        self.funcs.append(name)
        self.statements.append(f"{name}({', '.join(axes)}) = {body.text};")
        return Func(name, list(axes), body)

    def output(self, name: str, axes: Sequence[str], *members: tuple[Expr, str]) -> Func:
        self.outputs[name] = [
            (Func(name if len(members) == 1 else f"{name}[{index}]", list(axes), body), type_name)
            for index, (body, type_name) in enumerate(members)
        ]
        bodies = ", ".join(body.text for body, _ in members)
        self.statements.append(f"{name}({', '.join(axes)}) = {bodies if len(members) == 1 else f'Tuple({bodies})'};")
        return self.outputs[name][0][0]

    def source(self) -> str:
        members = [
            *(
                f'Input<Buffer<{FORMATS[each.type_name].halide}, {len(each.shape)}>> {each.name}{{"{each.name}"}};'
                for each in self.inputs
            ),
            *(f'Input<int> {name}{{"{name}"}};' for name in self.scalars),
            *(_declare_output(name, tuple_) for name, tuple_ in self.outputs.items()),
            "Var " + ", ".join(f'{axis}{{"{axis}"}}' for axis in self.axes) + ";",
            *(f'Func {name}{{"{name}"}};' for name in self.funcs),
        ]
        methods = {"generate": self.statements}
        if self.schedule:
            start = ["if (using_autoscheduler()) return;", "sylvite::Schedule s(get_pipeline());"]
            methods["schedule"] = start + self.schedule
        for method, statements in methods.items():
            members += ["", f"void {method}() {{", *(f"    {each}" for each in statements), "}"]
        body = "\n".join(f"    {line}".rstrip() for line in members)
        kind = f"Formula{self.seed}"
        return (
            f"// {self.describe()}\nstruct {kind} : Generator<{kind}> {{\n{body}\n}};\n"
            f"HALIDE_REGISTER_GENERATOR({kind}, {self.name})\n"
        )


def _declare_output(name: str, members: list[tuple[Func, str]]) -> str:
    types, rank = [FORMATS[type_name].halide for _, type_name in members], len(members[0][0].axes)
    if len(types) == 1:
        return f'Output<Buffer<{types[0]}, {rank}>> {name}{{"{name}"}};'
    return f'Output<Buffer<>> {name}{{"{name}", {{{", ".join(f"type_of<{each}>()" for each in types)}}}, {rank}}};'


def size_of(axis: str, divisor: int = 1) -> Size:
    return lambda sizes: -(-sizes[axis] // divisor)
