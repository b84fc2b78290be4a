"""Which kernels a call takes, and tables that choose others. See docs/tuning.md."""

import os
from collections.abc import Callable

from sylvite.torch._checks import checked_path
from sylvite.torch._failures import python_errors
from sylvite.torch._operators import kernels


def explain(function: Callable[..., object], /, *arguments: object, **keywords: object) -> str:
    """Calls `function`, and tells which variant each of its launches took on this thread, and why."""
    if not callable(function):
        raise TypeError(f"function is {function!r}, but must be callable, as in explain(st.linear, x, weight)")
    with python_errors():
        kernels.start_explaining()
    try:
        function(*arguments, **keywords)
    finally:
        text: str = kernels.finish_explaining()
    return text


def load_tuning(path: str | os.PathLike[str] | None) -> None:
    """Makes later calls, on every thread, follow the table in this file. None restores the first table."""
    with python_errors():
        kernels.load_tuning(None if path is None else checked_path("path", path))


def set_tuning(text: str | bytes) -> None:
    """Likewise, from a table's text."""
    if not isinstance(text, (str, bytes)):
        raise TypeError(f"text is a {type(text).__name__}, but must be a str or bytes; for a file, use load_tuning")
    with python_errors():
        kernels.set_tuning(text)
