"""Draws where each operand is read: its dimensions, and the arithmetic or the loads in their indices."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from expressions import Expr, Input, Operand, Size, clamp, lift, variable
from formula import Formula, size_of


@dataclass
class Dimension:
    index: Expr
    size: Size
    axis: str | None = None  # If it is indexed by this alone, and has its extent.
    skipped: Operand = 0  # Elements that come before the axis's first.
    is_loaded: bool = False  # Then its index is clamped.
    is_padded: bool = False


@dataclass
class Access:
    """The first dimension is the first reduced axis, until the layout is drawn."""

    name: str
    dimensions: dict[str, Dimension]
    free: list[str]
    padding: str = ""
    row_choice: Expr | None = None  # An index of the second operand that is loaded for each row.
    loaded_choice: Expr | None = None  # That, before it is clamped.


@dataclass
class Counter:
    """A reduced axis's variable."""

    value: Expr
    start: Operand
    starts: Sequence[int]  # Those that it may have at run time.

    @property
    def offset(self) -> Expr:
        return self.value - self.start


def reduced_dimension(f: Formula, axis: str, counter: Counter) -> Dimension:
    if min(counter.starts) >= 0 and max(counter.starts) > 0 and f.has("skipped_start", 0.7):
        return Dimension(counter.value, lambda sizes: sizes[axis] + sizes[f"{axis}_min"], axis, counter.start)
    return Dimension(counter.offset, size_of(axis), axis)


def plain(axis: str) -> Dimension:
    return Dimension(variable(axis), size_of(axis), axis)


def load_index(f: Formula, name: str, axes: list[str], count: str) -> Dimension:
    """The indices' data runs past both ends of what they choose among."""
    indices = f.add_input(name, "int32", [size_of(axis) for axis in axes], "indices")
    indices.choices = size_of(count)
    f.extents |= {axis: indices.extent(dimension) for dimension, axis in enumerate(axes)}
    return Dimension(indices(*map(variable, axes)), size_of(count), is_loaded=True)


def convolve(f: Formula, images: Access, counters: dict[str, Counter]) -> None:
    rank = f.chance.randint(1, min(len(f.rows), len(f.reduced) - 1))
    images.padding = f.pick_feature("unpadded", "zero_select", "zero_exterior", "clamped", "repeat_edge")
    is_constant = not f.has("run_time_window", 0.5)
    stride, dilation = f.parameter("stride", is_constant, 1, 1, 2, 3), f.parameter("dilation", is_constant, 1, 1, 2)
    is_padded = images.padding != "unpadded"
    padding = f.parameter("padding", is_constant or not is_padded, *((0, 1, 1, 2, 3) if is_padded else (0,)))
    f.choices["slack"] = (0, 0, 1)
    for position, tap in zip(f.rows[:rank], f.reduced[1:], strict=False):
        f.choices[tap] = (1, 2, 3, 3, 3, 5) if rank == 1 else (1, 2, 3, 3)
        if is_constant and f.has("constant_taps", 0.3):
            f.choices[tap], f.extents[tap] = (3,), lift(3)

        def size(sizes: dict[str, int], position: str = position, tap: str = tap) -> int:
            reach = (sizes[position] - 1) * sizes["stride"] + (sizes[tap] - 1) * sizes["dilation"] + 1
            return max(1, reach - 2 * sizes["padding"] + sizes["slack"])

        # With padding, a domain that starts below 0 centres the filter.
        counter = counters[tap]
        step = counter.value if is_padded and max(counter.starts) <= 0 else counter.offset
        index = variable(position) * stride + step * dilation - padding
        images.dimensions[position] = Dimension(index, size, is_padded=is_padded)
        del images.dimensions[tap]


def share_batch(f: Formula, access: Access, axis: str) -> None:
    kind = f.pick_feature("batch_quotient", "batch_quotient", "batch_remainder", "batch_loaded")
    if kind == "batch_loaded":
        f.choices[f"{axis}_choices"] = (1, 2, 5)
        access.dimensions[axis] = load_index(f, f"{axis}_chosen", [axis], f"{axis}_choices")
        return
    name = f"{axis}_group"
    group = f.parameter(name, not f.has("run_time_group", 0.3), 2, 3, 4)
    if kind == "batch_quotient":
        access.dimensions[axis] = Dimension(variable(axis) // group, lambda sizes: -(-sizes[axis] // sizes[name]))
    else:
        access.dimensions[axis] = Dimension(variable(axis) % group, size_of(name))


def gather(f: Formula, access: Access) -> None:
    candidates = [axis for axis in access.free if access.dimensions[axis].axis]
    if not candidates:
        return
    f.has(f"gathered_{access.name}")
    axes = candidates if f.chance.random() < 0.5 else [f.pick(*candidates)]
    count = f"{access.name}_rows"
    f.choices[count] = (1, 7, 150) if len(axes) == len(access.free) else (1, 3, 6)
    for axis in axes[1:]:
        del access.dimensions[axis]
    access.dimensions[axes[0]] = load_index(f, f"{access.name}_token", axes, count)


def choose_weight_by_row(f: Formula, weights: Access) -> None:
    f.choices["experts"] = (1, 3, 6)
    dimension = load_index(f, "expert", f.pick(f.rows, f.rows[:1], f.rows[-1:]), "experts")
    load = weights.loaded_choice = dimension.index
    weights.row_choice = Expr(load.text, lambda scope: np.clip(load.value(scope), 0, scope.sizes["experts"] - 1))
    # The oracle takes one weight at a time.
    weights.dimensions["expert"] = replace(dimension, index=Expr(load.text, lambda scope: scope.pinned["expert"]))


def draw_accesses(f: Formula, counters: dict[str, Counter]) -> tuple[Access, Access]:
    reduced = {axis: reduced_dimension(f, axis, counter) for axis, counter in counters.items()}
    a, b = Access("a", dict(reduced), f.rows), Access("b", dict(reduced), f.columns)
    for access in a, b:
        access.dimensions |= {axis: plain(axis) for axis in access.free + f.batches}
    if len(f.reduced) > 1 and f.has("convolution", 0.5):
        convolve(f, a, counters)
    for axis in f.batches:
        if f.chance.random() < 0.5:
            share_batch(f, f.pick(a, b, b), axis)
    for access, probability in (a, 0.18), (b, 0.05):
        if f.chance.random() < probability:
            gather(f, access)
    if f.has("weight_by_row", 0.12):
        choose_weight_by_row(f, b)
    return a, b


def bounded_indices(buffer: Input, dimensions: list[Dimension], clamps_padding: bool) -> list[Expr]:
    return [
        clamp(each.index, buffer.extent(place)) if each.is_loaded or (each.is_padded and clamps_padding) else each.index
        for place, each in enumerate(dimensions)
    ]


def is_inside(buffer: Input, dimensions: list[Dimension]) -> Expr:
    tests = [
        (each.index >= 0) & (each.index < buffer.extent(place))
        for place, each in enumerate(dimensions)
        if each.is_padded
    ]
    for test in tests[1:]:
        tests[0] &= test
    return tests[0]
