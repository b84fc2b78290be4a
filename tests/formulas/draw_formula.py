"""Prints the Halide source of random formulas. A seed always gives the same one."""

import argparse
import random
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from draw_conditions import Conditions, draw_conditions
from draw_indices import Counter, draw_accesses
from draw_operands import Operands, draw_operands
from draw_sinks import draw_sink
from expressions import Expr, Func, Scope, apply, element, listed, reduction_variables, variable
from formula import PREAMBLE, Formula
from intervals import Interval, choose, sum_error

# Within a step, the tensor cores cut each FP8 product to 13 bits below the largest. This is of the terms' 2-norm.
FP8_SUM_ERROR = 2.0**-7


def draw_axes(f: Formula) -> None:
    while True:
        counts = [f.chance.choices((1, 2, 3), weights)[0] for weights in ((5, 3, 2), (14, 5, 1), (5, 3, 2))]
        counts.append(f.chance.choices((0, 1, 2), (11, 7, 2))[0])
        # A tensor has at most 8 dimensions, and a weight that is chosen by row needs one more.
        if counts[0] + counts[1] + counts[3] <= 6 and max(counts[0], counts[1] + 1) + counts[2] + counts[3] <= 8:
            break
    f.rows, f.columns, f.reduced, f.batches = (
        [f"{letter}{index}" for index in range(count)] for letter, count in zip("mnkh", counts, strict=True)
    )


def draw_output_order(f: Formula) -> list[str]:
    axes = f.columns + f.rows + f.batches
    if f.has("transposed_output", 0.08):
        return f.rows + f.columns + f.batches
    if len(axes) > 2 and f.has("permuted_output", 0.3):
        kept = 0 if f.chance.random() < 0.2 else 1
        axes[kept:] = f.chance.sample(axes[kept:], len(axes) - kept)
    return axes


def multiply(f: Formula, operands: Operands, scope: Scope) -> Any:
    """The sums, with dimensions in the order of the formula's axes."""
    shape = [scope.sizes[axis] for axis in f.batches + f.rows + f.columns]
    batches, terms = (int(np.prod([scope.sizes[axis] for axis in axes])) for axes in (f.batches, f.reduced))
    a, b = (
        Interval.of(scope.spread(operand.value(scope), f.batches + free + f.reduced)).map(
            lambda end: end.reshape(batches, -1, terms)
        )
        for operand, free in ((operands.a, f.rows), (operands.b, f.columns))
    )
    if operands.kind == "integer":
        return (a.low @ b.low.swapaxes(1, 2)).reshape(shape).astype(np.int64)
    (left, left_radius), (right, right_radius) = a.middle_and_radius(), b.map(lambda x: x.mT).middle_and_radius()
    radius = np.abs(left) @ (sum_error(terms) * np.abs(right) + right_radius)
    if operands.is_eight_bit:
        radius += FP8_SUM_ERROR * np.sqrt(left**2 @ right**2)
    if not a.is_exact:
        radius += left_radius @ (np.abs(right) + right_radius)
    return Interval((left @ right).reshape(shape)).widen(0, radius.reshape(shape))


def exact_product(f: Formula, operands: Operands, row_choice: Expr | None, conditions: Conditions) -> Expr:
    def masked(value: Expr, condition: Expr | None) -> Expr:
        either: Any = np.where if operands.kind == "integer" else choose
        return value if condition is None else apply("", either, condition, value, 0)

    operands = replace(operands, a=masked(operands.a, conditions.of_terms), b=masked(operands.b, conditions.of_terms))

    def evaluate(scope: Scope) -> Any:
        places = [scope.along(axis) for axis in f.batches + f.rows + f.columns]
        if row_choice is None:
            return element(multiply(f, operands, scope), places)
        chosen = row_choice.value(scope)
        total: Any = 0
        for expert in np.unique(chosen):
            part = element(multiply(f, operands, scope.pin("expert", expert)), places)
            total = (np.where if operands.kind == "integer" else choose)(chosen == expert, part, total)
        return total

    return masked(Expr("", evaluate), conditions.of_rows)


def draw_counter(f: Formula, axis: str, text: str) -> Counter:
    name = f"{axis}_min"
    far = 64 if axis == f.reduced[0] else 2  # Skipping much of several axes would make the tensors huge.
    if not f.has("rdom_min", 0.1):
        start = f.parameter(name, True, 0)
    elif f.has("run_time_min", 0.3):
        start = f.parameter(name, False, 0, 3, far)
    else:
        start = f.parameter(name, True, -1, -1, 3, 8, far)
    return Counter(Expr(text, lambda scope: scope.along(axis) + scope.sizes[name]), start, f.choices[name])


def draw_product(f: Formula) -> tuple[Func, Operands]:
    has_wrappers = f.has("wrappers", 0.3)
    in_domain = list(reduction_variables("r", f.reduced))
    # A wrapper's pure variables take the domain's values.
    counters = {
        axis: draw_counter(f, axis, axis if has_wrappers else member.text)
        for axis, member in zip(f.reduced, in_domain, strict=True)
    }
    a, b = draw_accesses(f, counters)
    operands = draw_operands(f, a, b)
    f.declare_domain("r", [(counter.start, f.extent(axis)) for axis, counter in counters.items()])
    first = counters[f.reduced[0]]
    conditions = draw_conditions(f, replace(first, value=replace(first.value, text=in_domain[0].text)), b, operands)

    factors = [operands.a, operands.b]
    if has_wrappers:
        for side, free in enumerate((f.rows, f.columns + f.rows * (b.row_choice is not None))):
            name = f.define(("left", "right")[side], f.reduced + free + f.batches, factors[side]).name
            factors[side] = replace(
                factors[side], text=f"{name}({listed([*in_domain, *map(variable, free + f.batches)])})", precedence=9
            )
    f.chance.shuffle(factors)
    axes, term = draw_output_order(f), (factors[0] * factors[1]).text
    site, zero = f"product({', '.join(axes)})", "0" if operands.kind == "integer" else "0.0F"
    f.funcs.append("product")
    f.statements += f.pick(
        [f"{site} += {term};"], [f"{site} = sum({term});"], [f"{site} = {zero};", f"{site} = {term} + {site};"]
    )
    return Func("product", axes, exact_product(f, operands, b.row_choice, conditions)), operands


def draw_hopper_line(f: Formula, k: int) -> str:
    m, n = f.pick(64, 128, 128, 192, 256), f.pick(64, 128, 128, 192, 256)
    streamed = ("tile(16, 128, 128).streamed()", "tile(8, 64, 256).streamed(2)", "tile(32, 128, 128).streamed()")
    lines = {
        "plain": f"tile({f.pick(64, 192, 256)}, {f.pick(32, 64, 128, 128)}, {k})",
        "cluster": f"tile({min(m, 128)}, {n}, {k}).cluster({f.pick('2, 1', '1, 2', '2, 2')})",
        "ping_pong": f"tile(128, {f.pick(64, 128, 128)}, {k}).ping_pong()",
        "swap_operands": f"tile({f.pick(8, 16, 40, 128)}, {f.pick(64, 128, 128)}, {k}).swap_operands()",
        "narrow_to": f"tile(128, {max(n, 128)}, {k}).narrow_to({max(n, 128) - 32})",
        "split_k": f.pick(f"tile(64, 128, {k}).split_k(4)", f"tile(32, 128, {k}).swap_operands().split_k(16)"),
        "streamed": streamed[f.seed % len(streamed)] + f.pick("", ".split_k(8)", ".split_k(8)"),
    }
    return lines[f.pick_feature(*lines, "streamed")]


def draw_schedule(f: Formula, operands: Operands) -> None:
    if f.has("autoscheduled", 0.35):
        return
    # Scales along one of several summed axes are applied to the operands, which widens them.
    is_widened = "scaled_fp8" in f.features and len(f.reduced) > 1
    k = 128 if operands.is_eight_bit and not is_widened else 64
    # These lines must be legal, and wide tiles leave few registers for anything but the sums.
    widths = (128, 256) if operands.kind == "16_bit" and "width_128" not in f.features else (128,)
    drawn = draw_hopper_line(f, k)
    # Hopper widens FP8 only along the instruction's rows.
    widens_b = operands.kind == "mixed" and any(each.endswith(("*e4m3", "*e5m2")) for each in f.features)
    swap = (".swap_operands()" + ".narrow_to(32, 32)" * ("weight_by_row" in f.features)) * widens_b
    f.schedule = [
        f"s.on(Sm::Hopper).tensor_cores(product).tile(128, {f.pick(128, *widths)}, {k}){swap};",
        f"s.on(Sm::Hopper).tensor_cores(product).{drawn}.if_legal();",
        f"s.on(Sm::Ampere).tensor_cores(product).tile(64, {f.pick(128, *widths)}, {k});",
    ]


def draw_formula(seed: int) -> Formula:
    f = Formula(seed, random.Random(seed))
    draw_axes(f)
    product, operands = draw_product(f)
    draw_sink(f, product, operands.kind == "integer")
    draw_schedule(f, operands)
    return f


def seed_range(text: str) -> list[int]:
    """A seed, or the first and the last, as in 0-249."""
    first, _, last = text.partition("-")
    return list(range(int(first), int(last or first) + 1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", nargs="+", type=seed_range, help="such as 7, or 0-249")
    parser.add_argument("--list", action="store_true", help="only each one's features")
    parser.add_argument("--output", type=Path, help="a file to write instead, if it would change")
    options = parser.parse_args()
    formulas = [draw_formula(seed) for seeds in options.seeds for seed in seeds]
    if options.list:
        text = "\n".join(f"{each.seed} {each.describe()}" for each in formulas)
    else:
        text = "\n".join((PREAMBLE, *(each.source() for each in formulas)))
    if options.output is None:
        print(text)
    elif not options.output.exists() or options.output.read_text() != text:
        options.output.write_text(text)


if __name__ == "__main__":
    main()
