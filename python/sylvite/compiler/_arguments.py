"""Checks what is given to a directive, since C++ takes it on trust."""

import operator
from collections.abc import Iterable
from typing import Any

import halide as hl


def as_integer(name: str, value: Any) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} is {value!r}, but must be an integer")
    if not -(2**31) <= (number := operator.index(value)) < 2**31:
        raise ValueError(f"{name} is {value}, but must fit in 32 bits")
    return number


def as_func(name: str, value: Any) -> Any:
    if not isinstance(value, hl.Func):
        raise TypeError(f"{name} is a {type(value).__name__}, but must be a Func")
    return value


def as_funcs(name: str, values: Any) -> list[Any]:
    """One Func stands for a list of one."""
    given = values if isinstance(values, (list, tuple)) else [values]
    return [as_func(f"{name}[{index}]", value) for index, value in enumerate(given)]


def as_expr(name: str, value: Any) -> Any:
    try:
        return value if isinstance(value, hl.Expr) else hl.Expr(value)
    except TypeError:
        raise TypeError(f"{name} is a {type(value).__name__}, but must be an Expr") from None


def as_exprs(name: str, values: Iterable[Any]) -> list[Any]:
    return [as_expr(f"{name}[{index}]", value) for index, value in enumerate(values)]
