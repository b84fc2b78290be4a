"""Draws a sum's where() clauses."""

import random
from dataclasses import dataclass

from draw_indices import Access, Counter
from draw_operands import Operands
from expressions import Expr, variable
from formula import Formula, size_of


@dataclass
class Conditions:
    of_terms: Expr | None = None  # An interval of the reduced axis, for each batch.
    of_rows: Expr | None = None


def draw_conditions(f: Formula, counter: Counter, b: Access, operands: Operands) -> Conditions:
    """`counter` is the RDom's. These draws come from a stream of their own, so they change no other."""
    chance, conditions = random.Random(f"conditions {f.seed}"), Conditions()
    is_narrow = operands.kind in ("16_bit", "integer", "fp8", "scaled_fp8") or (
        operands.kind == "decoded" and "unrounded" not in f.features and "two_loads" not in " ".join(f.features)
    )
    if len(f.reduced) == 1 and f.batches and is_narrow and chance.random() < 0.6:
        f.features.append("bounded_k")
        axis, bounds = chance.choice(f.batches), []
        for name in "begin", "last":
            buffer = f.add_input(f"{name}_of", "int32", [size_of(axis)], "indices")
            buffer.choices = size_of(f.reduced[0], 2 if name == "begin" else 1)
            bounds.append(buffer(variable(axis)))
        from_begin, to_last = counter.value >= bounds[0], bounds[1] >= counter.value
        conditions.of_terms = chance.choice([from_begin & to_last, from_begin & to_last, from_begin, to_last])
    if b.loaded_choice is not None and chance.random() < 0.6:
        f.features.append("skipped_rows")
        conditions.of_rows = b.loaded_choice >= 0
    f.statements += [f"r.where({each.text});" for each in (conditions.of_terms, conditions.of_rows) if each is not None]
    return conditions
