"""Draws what becomes of the sums: an epilogue, and then the outputs."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from expressions import Expr, Func, apply, at_least, fold, magnitude, narrow, select, silu, tanh, variable, wide
from expressions import reduction_variables as counters
from formula import Formula, size_of
from intervals import FORMATS

OUTPUT_TYPES = ("bfloat16", "bfloat16", "float16", "float32", "float32")


def load_along(f: Formula, name: str, axes: list[str], type_name: str, role: str = "values") -> Expr:
    buffer = f.add_input(name, type_name, [size_of(axis) for axis in axes], role)
    load = buffer(*map(variable, axes))
    return load if type_name == "int32" else buffer.widen(load)


def draw_epilogue(f: Formula, value: Expr, axes: list[str]) -> Expr:
    if f.has("row_factor", 0.15):
        value = value * load_along(f, "factor", f.rows, "float32", "scales")
    if f.has("bias", 0.35):
        value = value + load_along(f, "bias", f.pick(f.columns, f.columns[:1]), f.pick("bfloat16", "float32"))
    if f.has("activation", 0.3):
        value = f.pick(at_least(value, 0.0), tanh(value * 0.125), silu(value))
    if f.has("mask", 0.08):
        value = select(variable(f.rows[0]) >= variable(f.columns[0]), value, -2.0)
    if f.has("residual", 0.2):
        value = value + load_along(f, "residual", axes, "bfloat16")
    return value


def store(f: Formula, name: str, axes: list[str], value: Expr) -> None:
    type_name = f.pick(*OUTPUT_TYPES)
    f.output(name, axes, (narrow(value, type_name), type_name))


def pointwise(f: Formula, value: Func) -> None:
    store(f, "out", value.axes, value())


def two_outputs(f: Formula, value: Func) -> None:
    store(f, "out", value.axes, silu(value()))
    store(f, "before", value.axes, value())


def tuple_output(f: Formula, value: Func) -> None:
    first, second = f.pick(*OUTPUT_TYPES), f.pick(*OUTPUT_TYPES)
    f.output("out", value.axes, (narrow(at_least(value(), 0.0), first), first), (narrow(value(), second), second))


def row_fold(f: Formula, value: Func) -> None:
    side = f.columns if value.axes[0] in f.columns else f.rows
    folded = side if len(side) > 1 and f.has("whole_side", 0.5) else value.axes[:1]
    copies = [f"{axis}_folded" for axis in folded]
    f.derived |= {copy: size_of(axis) for copy, axis in zip(copies, folded, strict=True)}
    if not f.has("alone", 0.4):
        store(f, "out", value.axes, value())
    f.declare_domain("j", [(0, f.extent(axis)) for axis in folded])
    term = value(**dict(zip(folded, counters("j", copies), strict=True)))
    kind = f.pick_feature("row_sum", "row_squares", "row_max", "row_amax", "row_min")
    result = {
        "row_sum": fold("sum", term, copies),
        "row_squares": fold("sum", term * term, copies),
        "row_max": fold("maximum", term, copies),
        "row_amax": fold("maximum", magnitude(term), copies),
        "row_min": fold("minimum", term, copies),
    }[kind]
    f.output("folded", [axis for axis in value.axes if axis not in folded], (result, "float32"))


def rotate(f: Formula, value: Func, head: int, first: Expr, distance: int, angle: Expr, is_first: Expr) -> None:
    column, row = value.axes[0], (f.rows if value.axes[0] in f.columns else f.columns)[0]
    real, imaginary = value(**{column: first}), value(**{column: first + distance})
    cosine, sine = (
        f.add_input(name, "float32", [lambda _: head // 2, size_of(row)])(angle, variable(row))
        for name in ("cosines", "sines")
    )
    store(f, "out", value.axes, select(is_first, real * cosine - imaginary * sine, real * sine + imaginary * cosine))


def rotary_pairs(f: Formula, value: Func) -> None:
    n, head = variable(value.axes[0]), f.pick(32, 64, 128)
    f.require_multiple(n.text, 2)
    rotate(f, value, head, n // 2 * 2, 1, n % head // 2, (n % 2).equals(0))


def rotary_halves(f: Formula, value: Func) -> None:
    n, head = variable(value.axes[0]), f.pick(32, 64, 128)
    f.has(f"head_{head}")
    f.require_multiple(n.text, head)
    rotate(f, value, head, n // head * head + n % (head // 2), head // 2, n % (head // 2), n % head < head // 2)


def interleaved_gate(f: Formula, value: Func) -> None:
    column, pair = value.axes[0], variable("pair")
    f.require_multiple(column, 2)
    f.derived["pair"] = size_of(column, 2)
    store(f, "out", ["pair", *value.axes[1:]], silu(value(**{column: pair * 2})) * value(**{column: pair * 2 + 1}))


def blocks(f: Formula, value: Func) -> None:
    column, width = value.axes[0], f.pick(32, 64, 128, 128)
    f.has(f"width_{width}")
    f.derived |= {"block": size_of(column, width), "in_block": lambda _: width}
    f.declare_domain("j", [(0, width)])
    index = variable("block") * width + replace(variable("in_block"), text="j")
    is_sum = f.pick_feature("block_max", "block_max", "block_sum") == "block_sum"
    if not is_sum and f.has("ragged_blocks", 0.3):
        index = apply("min({}, {})", np.minimum, index, f.extent(column) - 1)
    else:
        f.require_multiple(column, width)
    term = magnitude(value(**{column: index}))
    type_name = "bfloat16" if is_sum else f.pick("float8_e4m3fn", "float8_e4m3fn", "float8_e5m2")
    if is_sum:
        scale = fold("sum", term, ["in_block"]) / float(width) + 0.125
    else:
        scale = at_least(fold("maximum", term, ["in_block"]), 1e-4) / float(FORMATS[type_name].largest)
    scales = f.output("scales", ["block", *value.axes[1:]], (scale, "float32"))
    f.output("out", value.axes, (narrow(value() / scales(block=variable(column) // width), type_name), type_name))


SINKS: dict[Callable[[Formula, Func], None], int] = {
    pointwise: 40,
    two_outputs: 8,
    tuple_output: 5,
    row_fold: 16,
    rotary_pairs: 6,
    rotary_halves: 6,
    interleaved_gate: 6,
    blocks: 13,
}


def draw_sink(f: Formula, product: Func, is_integer: bool) -> None:
    total = product()
    if is_integer and f.has("integer_output", 0.5):
        bias = load_along(f, "bias", f.columns, "int32") if f.has("bias", 0.3) else 0
        f.output("out", product.axes, (total + bias, "int32"))
        return
    if is_integer:
        total = wide(total) * load_along(f, "step", f.columns, "float32", "scales") * 2.0**-12
    # Only a pointwise output may be innermost along an axis of both operands, since the others work along rows.
    shared = f.batches + f.rows * ("weight_by_row" in f.features)
    sink = pointwise if product.axes[0] in shared else f.chance.choices(list(SINKS), list(SINKS.values()))[0]
    f.has(sink.__name__)
    value = draw_epilogue(f, total, product.axes)
    sink(f, product if value is total and not is_integer else f.define("value", product.axes, value))
