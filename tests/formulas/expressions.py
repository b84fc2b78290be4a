"""Expressions that have two readings: as Halide source, and as values in numpy."""

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from intervals import FORMATS, Array, Interval, choose, sum_error

Sizes = dict[str, int]  # Each axis's extent, and each scalar input.
Size = Callable[[Sizes], int]
_PRECEDENCE = {"*": 5, "/": 5, "%": 5, "+": 4, "-": 4, ">>": 3, "<": 2, ">=": 2, "==": 2, "&&": 1}


@dataclass
class Scope:
    """Each axis has its own dimension in every array, so that broadcasting does the loops."""

    axes: list[str]
    sizes: Sizes
    data: dict[str, Array]
    is_read: dict[str, Array]
    tables: dict[str, Any] = field(default_factory=dict)
    pinned: dict[str, int] = field(default_factory=dict)

    def along(self, axis: str) -> Array:
        return np.arange(self.sizes[axis]).reshape([-1 if each == axis else 1 for each in self.axes])

    def spread(self, value: Any, axes: Sequence[str]) -> Any:
        """`value` with exactly these dimensions, in this order."""
        if isinstance(value, Interval):
            return value.map(lambda end: self.spread(end, axes))
        whole = np.broadcast_to(value, [self.sizes[each] if each in axes else 1 for each in self.axes])
        moved = np.moveaxis(whole, [self.axes.index(each) for each in axes], range(len(axes)))
        return moved.reshape(moved.shape[: len(axes)])

    def pin(self, name: str, value: int) -> "Scope":
        return replace(self, pinned={name: value})


@dataclass(frozen=True)
class Expr:
    """Its value is an array of integers or booleans, or an Interval."""

    text: str
    value: Callable[[Scope], Any]
    precedence: int = 9

    def binary(self, symbol: str, function: Callable[[Any, Any], Any], operand: "Operand") -> "Expr":
        other, level = lift(operand), _PRECEDENCE[symbol]
        left = self.text if self.precedence >= level else f"({self.text})"
        right = other.text if other.precedence > level else f"({other.text})"
        return Expr(f"{left} {symbol} {right}", lambda scope: function(self.value(scope), other.value(scope)), level)

    def __add__(self, other: "Operand") -> "Expr":
        return self if other == 0 else self.binary("+", operator.add, other)

    def __sub__(self, other: "Operand") -> "Expr":
        return self if other == 0 else self.binary("-", operator.sub, other)

    def __mul__(self, other: "Operand") -> "Expr":
        return self if other == 1 else self.binary("*", operator.mul, other)

    def __truediv__(self, other: "Operand") -> "Expr":
        return self.binary("/", operator.truediv, other)

    def __floordiv__(self, other: "Operand") -> "Expr":
        return self.binary("/", operator.floordiv, other)

    def __mod__(self, other: "Operand") -> "Expr":
        return self.binary("%", operator.mod, other)

    def __rshift__(self, other: "Operand") -> "Expr":
        return self.binary(">>", operator.rshift, other)

    def __lt__(self, other: "Operand") -> "Expr":
        return self.binary("<", operator.lt, other)

    def __ge__(self, other: "Operand") -> "Expr":
        return self.binary(">=", operator.ge, other)

    def __and__(self, other: "Operand") -> "Expr":
        return self.binary("&&", operator.and_, other)

    def equals(self, other: "Operand") -> "Expr":
        return self.binary("==", operator.eq, other)


Operand = Expr | int | float


def lift(operand: Operand) -> Expr:
    if isinstance(operand, float):
        return Expr(f"{operand}F", lambda _: Interval.of(np.float32(operand)))
    return Expr(str(operand), lambda _: operand) if isinstance(operand, int) else operand


def apply(template: str, function: Callable[..., Any], *operands: Operand) -> Expr:
    lifted = [lift(each) for each in operands]
    text = template.format(*(each.text for each in lifted))
    return Expr(text, lambda scope: function(*(each.value(scope) for each in lifted)))


def wide(value: Expr) -> Expr:
    def convert(each: Any) -> Interval:
        return each if isinstance(each, Interval) else Interval.of(each.astype(np.float32))

    return apply("cast<float>({})", convert, value)


def to_int(value: Expr) -> Expr:
    return apply("cast<int>({})", lambda each: each, value)


def narrow(value: Expr, type_name: str) -> Expr:
    if type_name == "float32":
        return value
    kind = FORMATS[type_name]
    name = f"sylvite::encode_{type_name[7:11]}" if kind.saturates else f"cast<{kind.halide}>"
    return apply(name + "({})", lambda each: each.map(kind.round), value)


def clamp(index: Expr, extent: Expr) -> Expr:
    return apply("clamp({}, 0, {})", lambda each, last: np.clip(each, 0, last), index, extent - 1)


def select(condition: Expr, if_true: Operand, if_false: Operand) -> Expr:
    return apply("select({}, {}, {})", choose, condition, if_true, if_false)


def at_least(value: Expr, floor: Operand) -> Expr:
    return apply("max({}, {})", Interval.at_least, value, floor)


def magnitude(value: Expr) -> Expr:
    return apply("abs({})", abs, value)


def tanh(value: Expr) -> Expr:
    return apply("tanh({})", lambda each: each.approximate(np.tanh), value)


def silu(value: Expr) -> Expr:
    def evaluate(each: Interval) -> Interval:
        return each * each.approximate(lambda x: (1 + np.tanh(x / 2)) / 2)

    return replace(apply("{0} / (1 + exp(-{0}))", evaluate, apply("({})", lambda each: each, value)), precedence=5)


def fold(kind: str, term: Expr, axes: Sequence[str]) -> Expr:
    """`kind` is sum, maximum or minimum."""

    def evaluate(scope: Scope) -> Interval:
        places = tuple(scope.axes.index(axis) for axis in axes)
        terms: Interval = term.value(scope)
        if kind != "sum":
            return terms.map(lambda end: getattr(np, kind).reduce(end, places, keepdims=True))
        error = sum_error(int(np.prod([scope.sizes[axis] for axis in axes]))) * 2
        return terms.widen(error).map(lambda end: end.sum(places, keepdims=True))

    return Expr(f"{kind}({term.text})", evaluate)


def element(table: Any, indices: Sequence[Any]) -> Any:
    if isinstance(table, Interval):
        return table.map(lambda end: element(end, indices))
    assert all(np.min(each) >= 0 for each in indices), "numpy would wrap a negative index"
    return table[tuple(indices)]


@dataclass
class Input:
    """Its dimensions are in Halide's order."""

    name: str
    type_name: str
    shape: list[Size]
    role: str = "values"  # Or scales, nibbles or indices: how its data is drawn.
    choices: Size = lambda _: 0  # What its indices choose among.

    def extent(self, dimension: int) -> Expr:
        return Expr(f"{self.name}.dim({dimension}).extent()", lambda scope: self.shape[dimension](scope.sizes))

    def __call__(self, *indices: Expr) -> Expr:
        def load(scope: Scope) -> Any:
            places = [index.value(scope) for index in indices]
            values = element(scope.data[self.name], places)
            scope.is_read[self.name][tuple(places)] = True
            return Interval(values) if FORMATS[self.type_name].significant_bits else values

        return Expr(f"{self.name}({listed(indices)})", load)

    def widen(self, load: Expr) -> Expr:
        if FORMATS[self.type_name].saturates:
            return apply(f"sylvite::decode_{self.type_name[7:11]}({{}})", lambda each: each, load)
        return load if self.type_name == "float32" else wide(load)


@dataclass
class Func:
    name: str
    axes: list[str]
    body: Expr

    def table(self, scope: Scope) -> Any:
        if self.name not in scope.tables:
            scope.tables[self.name] = scope.spread(self.body.value(scope), self.axes)
        return scope.tables[self.name]

    def __call__(self, **moved: Expr) -> Expr:
        """At its own variables, but for those that are named."""
        indices = [moved.get(axis, variable(axis)) for axis in self.axes]
        text = f"{self.name}({listed(indices)})"
        return Expr(text, lambda scope: element(self.table(scope), [index.value(scope) for index in indices]))


def variable(axis: str) -> Expr:
    return Expr(axis, lambda scope: scope.along(axis))


def reduction_variables(domain: str, axes: Sequence[str]) -> Iterator[Expr]:
    for axis, member in zip(axes, "xyzw", strict=False):
        yield replace(variable(axis), text=f"{domain}.{member}")


def listed(expressions: Sequence[Expr]) -> str:
    return ", ".join(each.text for each in expressions)
