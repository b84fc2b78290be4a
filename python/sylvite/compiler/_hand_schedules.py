"""The shipped kernels' schedules, of <sylvite/hand_schedules.h>. Each adds variants that serve every GPU family."""

from collections.abc import Iterable
from typing import Any

import halide as hl

from sylvite.compiler._arguments import as_expr, as_exprs, as_func, as_funcs, as_integer
from sylvite.compiler._schedule import Schedule


def _apply(function: str, schedule: Schedule, *arguments: Any) -> None:
    if not isinstance(schedule, Schedule):
        raise TypeError(f"schedule is a {type(schedule).__name__}, but must be a Schedule")
    schedule._session.call(function, schedule._address, *arguments)


def schedule_matmul(schedule: Schedule, sum: Any, *, few: bool = False, cases: Iterable[Any] = ()) -> None:
    """For two BF16 or two FP16 operands. `few` variants take about half the time to build."""
    _apply("schedule_matmul", schedule, as_func("sum", sum), not few, as_exprs("cases", cases))


def schedule_fp8_matmul(
    schedule: Schedule, sum: Any, *, few: bool = False, fast_accumulation: Any = None, cases: Iterable[Any] = ()
) -> None:
    """For two FP8 operands. Sums are promoted to FP32, except while `fast_accumulation` is given and true."""
    is_fast = hl.Expr() if fast_accumulation is None else as_expr("fast_accumulation", fast_accumulation)
    _apply("schedule_fp8_matmul", schedule, as_func("sum", sum), not few, is_fast, as_exprs("cases", cases))


def schedule_weight_only_matmul(schedule: Schedule, sum: Any) -> None:
    """For 16-bit activations along m, and FP8 weights along n."""
    _apply("schedule_weight_only_matmul", schedule, as_func("sum", sum))


def schedule_decoded_matmul(schedule: Schedule, sum: Any) -> None:
    """For 16-bit activations along m, and weights along n that a formula decodes to 16 bits from about 4."""
    _apply("schedule_decoded_matmul", schedule, as_func("sum", sum))


def schedule_folded_matmul(schedule: Schedule, sum: Any) -> None:
    """For a 16-bit product that is only folded along its rows, as a loss's logits are."""
    _apply("schedule_folded_matmul", schedule, as_func("sum", sum))


def schedule_chain(schedule: Schedule, outputs: Any, *, sizes: Iterable[int] = (), cases: Iterable[Any] = ()) -> None:
    """For a chain, such as attention. The first output holds the second product."""
    checked_sizes = [as_integer("sizes", size) for size in sizes]
    _apply("schedule_chain", schedule, as_funcs("outputs", outputs), checked_sizes, as_exprs("cases", cases))


def schedule_rows(schedule: Schedule, outputs: Any, *, cases: Iterable[Any] = (), any_stride: bool = False) -> None:
    """For reductions along rows of any length, and the outputs that use them."""
    _apply("schedule_rows", schedule, as_funcs("outputs", outputs), as_exprs("cases", cases), bool(any_stride))


def schedule_row_totals(
    schedule: Schedule, outputs: Any, *, cases: Iterable[Any] = (), any_stride: bool = False
) -> None:
    """For reductions that take one pass, and whose outputs have one value for each row."""
    _apply("schedule_row_totals", schedule, as_funcs("outputs", outputs), as_exprs("cases", cases), bool(any_stride))


def schedule_blocks(schedule: Schedule, outputs: Any, *, cases: Iterable[Any] = ()) -> None:
    """For pointwise outputs, and those that reduce blocks."""
    _apply("schedule_blocks", schedule, as_funcs("outputs", outputs), as_exprs("cases", cases))
