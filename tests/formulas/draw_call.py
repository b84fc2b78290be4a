"""Draws a call of a formula: its sizes, its data, and how its tensors lie in memory."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from expressions import Input, Scope, Sizes
from formula import Formula
from intervals import FORMATS, Array, Interval

EDGES = (1, 2, 7, 8, 9, 15, 16, 17, 31, 33, 63, 64, 65, 100, 127, 128, 129, 191, 192, 193, 255, 256, 257, 300, 385)
POISON = 0xFF  # NaN, in every float type.
GUARD_BYTES = 4096


@dataclass(frozen=True)
class Kind:
    layout: str  # Aligned, padded, dense or scattered.
    rows: Sequence[int] = EDGES
    columns: Sequence[int] = EDGES
    terms: Sequence[int] = EDGES
    is_extreme: bool = False

    @property
    def is_aligned(self) -> bool:
        return self.layout in ("aligned", "padded")


KINDS = {
    "aligned": Kind("aligned", rows=EDGES[10:], columns=EDGES[10:], terms=(*EDGES[10:], 640)),
    "padded": Kind("padded", is_extreme=True),
    "ragged": Kind("dense"),
    "scattered": Kind("scattered", is_extreme=True),
    "few_rows": Kind("aligned", rows=(1, 3, 8, 9, 16), terms=(1024, 1152, 2048)),
    # More tiles than multiprocessors, so that a persistent block takes several.
    "many_tiles": Kind("aligned", rows=(17500, 18000), columns=(8, 16), terms=(64, 128)),
}


def _draw_side(f: Formula, chance: random.Random, sizes: Sizes, axes: list[str], totals: Sequence[int]) -> None:
    """One axis meets an edge, or the product of all does."""
    free = [axis for axis in axes if axis not in sizes]
    main = free[0] if chance.random() < 0.7 or free[0] in f.multiples else chance.choice(free)
    sizes |= {axis: chance.choice((1, 2, 3, 4, 7, 12)) for axis in free if axis != main}
    others, total = math.prod(sizes[axis] for axis in axes if axis != main), chance.choice(totals)
    sizes[main] = total if total * others <= max(totals) else max(1, total // others)


def draw_sizes(f: Formula, kind: Kind, chance: random.Random) -> Sizes:
    most_elements = 4e5
    while True:
        sizes = {name: chance.choice(choices) for name, choices in f.choices.items()}
        sizes |= {axis: chance.choice((1, 2, 3, 5, 9)) for axis in f.batches}
        for axes, totals in (f.rows, kind.rows), (f.columns, kind.columns), (f.reduced, kind.terms):
            _draw_side(f, chance, sizes, axes, totals)
        multiples = dict(f.multiples)
        if kind.is_aligned:
            multiples[f.reduced[0]] = 128 if min(kind.terms) > 512 else chance.choice((8, 16, 64, 128))
            multiples[f.columns[0]] = max(multiples.get(f.columns[0], 1), chance.choice((8, 16)))
        sizes |= {axis: -(-sizes[axis] // multiple) * multiple for axis, multiple in multiples.items()}
        m, n, k, batch = (math.prod(sizes[axis] for axis in axes) for axes in (f.rows, f.columns, f.reduced, f.batches))
        if batch * max(m * n, m * k, n * k) <= most_elements:
            return sizes | {axis: size(sizes) for axis, size in f.derived.items()}
        most_elements *= 1.01


def draw_data(buffer: Input, sizes: Sizes, is_extreme: bool, chance: np.random.Generator) -> Array:
    shape, kind = [size(sizes) for size in buffer.shape], FORMATS[buffer.type_name]
    if buffer.role == "indices":
        indices = chance.integers(-1, buffer.choices(sizes) + 1, math.prod(shape))
        if is_extreme:
            indices[chance.integers(len(indices), size=2)] = -(2**31), 2**31 - 1
        return (np.sort(indices) if chance.random() < 0.6 else indices).reshape(shape, order="F")
    if buffer.role == "nibbles":
        return chance.integers(16, size=shape)
    if not kind.significant_bits:
        limits = np.iinfo(np.int16 if buffer.type_name == "int32" else kind.storage)
        return chance.integers(limits.min, limits.max + 1, shape)
    values = chance.uniform(0.02, 0.1, shape) if buffer.role == "scales" else chance.standard_normal(shape)
    if is_extreme:
        values *= chance.choice((0, -1, 1, 1, 2**-12, 2**-5, 2**5), shape)
    return kind.round(values)


@dataclass
class Placement:
    """A tensor within an arena. Its dimensions are in Halide's order, and its strides count elements."""

    name: str
    type_name: str
    shape: Sequence[int]
    strides: Sequence[int]
    offset: int

    def view(self, arena: Array) -> Array:
        storage = np.dtype(FORMATS[self.type_name].storage)
        return np.ndarray(self.shape, storage, arena, self.offset, [each * storage.itemsize for each in self.strides])


class Arena:
    """Tensors between guard bands. All that is not an element is poison."""

    def __init__(self, layout: str, chance: random.Random, has_dense_rows: bool) -> None:
        self.layout, self.chance, self.has_dense_rows = layout, chance, has_dense_rows
        self.size = GUARD_BYTES
        self.placements: list[Placement] = []

    def place(self, name: str, type_name: str, shape: Sequence[int], is_operand: bool) -> None:
        chance, element_bytes = self.chance, np.dtype(FORMATS[type_name].storage).itemsize
        order, vector, start = list(range(len(shape))), 16 // element_bytes, self.size
        is_scattered = self.layout == "scattered" and chance.random() < 0.7
        if is_scattered:
            start += element_bytes * chance.randrange(3)
        if not self.has_dense_rows and chance.random() < (0.5 if is_scattered else 0.2 * (self.layout == "padded")):
            chance.shuffle(order)
        strides, step = [0] * len(shape), 1
        for dimension in order:
            strides[dimension] = step
            step *= shape[dimension]
            if self.layout == "padded" or (self.layout == "aligned" and is_operand):
                step += -step % vector + vector * chance.randrange(3) * (self.layout == "padded")
            elif is_scattered:
                step += chance.randrange(4)
        self.placements.append(Placement(name, type_name, shape, strides, start))
        self.size = -(-(start + step * element_bytes) // 256) * 256 + GUARD_BYTES

    def poisoned(self) -> Array:
        memory = np.full(self.size + 256, POISON, np.uint8)
        return memory[-memory.ctypes.data % 256 :][: self.size]


class Call:
    def __init__(self, f: Formula, kind_name: str, salt: int, has_dense_rows: bool) -> None:
        kind, chance = KINDS[kind_name], random.Random(f"{f.seed} {kind_name} {salt}")
        sizes, numbers = draw_sizes(f, kind, chance), np.random.default_rng(chance.getrandbits(64))
        data = {each.name: draw_data(each, sizes, kind.is_extreme, numbers) for each in f.inputs}
        scope = Scope(f.axes, sizes, data, {name: np.zeros(each.shape, bool) for name, each in data.items()})
        members = [member for output in f.outputs.values() for member in output]
        with np.errstate(over="ignore"):
            self.expected: list[Any] = [func.table(scope) for func, _ in members]
        self.scalars = [sizes[name.removesuffix("_extent")] for name in f.scalars]
        self.description = f"{kind_name} " + " ".join(
            f"{letter}={'x'.join(str(sizes[axis]) for axis in axes)}"
            for letter, axes in zip("mnkh", (f.rows, f.columns, f.reduced, f.batches), strict=True)
            if axes
        )

        self.inputs, self.outputs = (Arena(kind.layout, chance, has_dense_rows) for _ in range(2))
        for each in f.inputs:
            self.inputs.place(each.name, each.type_name, data[each.name].shape, each.role == "values")
        for func, type_name in members:
            self.outputs.place(func.name, type_name, [sizes[axis] for axis in func.axes], func.name != "scales")
        # An element that the formula does not read stays poison.
        self.input_bytes = self.inputs.poisoned()
        for place in self.inputs.placements:
            stored = FORMATS[place.type_name].encode(data[place.name])
            np.copyto(place.view(self.input_bytes), stored, where=scope.is_read[place.name])

    def fault_in(self, output_bytes: Array) -> str | None:
        """It spoils `output_bytes`."""
        for place, expected in zip(self.outputs.placements, self.expected, strict=True):
            view, bounds = place.view(output_bytes), Interval.of(expected)
            actual = FORMATS[place.type_name].decode(view)
            is_wrong = ~((bounds.low <= actual) & (actual <= bounds.high))
            if is_wrong.any():
                at = tuple(np.argwhere(is_wrong)[0].tolist())
                return (
                    f"{is_wrong.sum()} of {is_wrong.size} wrong, {place.name}{at} is {actual[at]:.7g}, "
                    f"not {bounds.low[at]:.7g} to {bounds.high[at]:.7g}"
                )
            view[...] = np.full(view.itemsize, POISON, np.uint8).view(view.dtype)
        strays = np.count_nonzero(output_bytes != POISON)
        return f"{strays} bytes written outside the outputs" if strays else None
