"""The batch-invariant mode. Operators take it as an argument, so that compiled graphs keep it."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class _Mode(threading.local):
    def __init__(self) -> None:
        self.is_invariant = False


mode = _Mode()


@contextmanager
def batch_invariant(enabled: bool = True) -> Iterator[None]:
    """On this thread, a row's bits then depend neither on how many rows there are, nor on the others."""
    before = mode.is_invariant
    mode.is_invariant = bool(enabled)
    try:
        yield
    finally:
        mode.is_invariant = before
