"""The oracle's numbers: float64 intervals that hold whatever correct FP32 arithmetic may give."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


@dataclass(frozen=True)
class Format:
    halide: str  # The C++ type of its buffers.
    storage: str
    significant_bits: int = 0  # Integers have none.
    least_exponent: int = 0
    largest: float = 0
    saturates: bool = False

    def round(self, values: Array) -> Array:
        """To the nearest, with ties to even."""
        exponent = np.maximum(np.frexp(values)[1] - 1, self.least_exponent) + 1 - self.significant_bits
        rounded = np.ldexp(np.rint(np.ldexp(values, -exponent)), exponent)
        beyond = np.copysign(self.largest if self.saturates else np.inf, rounded)
        return np.asarray(np.where(np.abs(rounded) > self.largest, beyond, rounded))

    def decode(self, stored: Array) -> Array:
        if self.halide == "bfloat16_t":
            return np.asarray((stored.astype(np.uint32) << 16).view(np.float32), np.float64)
        return self._fp8_values()[stored] if self.saturates else stored.astype(np.float64)

    def encode(self, values: Array) -> Array:
        """The format must hold the values exactly."""
        if self.halide == "bfloat16_t":
            return (values.astype(np.float32).view(np.uint32) >> 16).astype(np.uint16)
        if self.saturates:
            magnitudes = np.searchsorted(self._fp8_values()[:128], np.abs(values))
            return np.asarray(magnitudes + 128 * np.signbit(values), np.uint8)
        return values.astype(self.storage)

    def _fp8_values(self) -> Array:
        steps = 2 ** (self.significant_bits - 1)
        exponent, fraction = np.divmod(np.arange(128), steps)
        values = (fraction / steps + (exponent > 0)) * 2.0 ** (np.maximum(exponent, 1) - 1 + self.least_exponent)
        values[values > self.largest] = np.nan
        return np.concatenate((values, -values))


FORMATS = {
    "bfloat16": Format("bfloat16_t", "uint16", 8, -126, 255 * 2.0**120),
    "float16": Format("float16_t", "float16", 11, -14, 65504),
    "float32": Format("float", "float32", 24, -126, float(np.finfo(np.float32).max)),
    "float8_e4m3fn": Format("uint8_t", "uint8", 4, -6, 448, saturates=True),
    "float8_e5m2": Format("uint8_t", "uint8", 3, -14, 57344, saturates=True),
    **{name: Format(f"{name}_t", name) for name in ("int8", "uint8", "int32", "uint32")},
}
OPERATION_ERROR = 2.0**-21  # A few roundings, since a compiler may fuse or reorder.
FUNCTION_ERROR = 2.0**-18


class Interval:
    """Exact values keep one array for both ends, so that a cast's ties are checked too."""

    __array_ufunc__ = None

    def __init__(self, low: Array, high: Array | None = None) -> None:
        self.low, self.high = low, low if high is None else high

    @staticmethod
    def of(value: Any) -> "Interval":
        return value if isinstance(value, Interval) else Interval(np.asarray(value, np.float64))

    @property
    def is_exact(self) -> bool:
        return self.low is self.high

    def map(self, rising: Callable[[Array], Array]) -> "Interval":
        """Applies a function that never falls, or that only moves elements."""
        return Interval(rising(self.low), None if self.is_exact else rising(self.high))

    def widen(self, relative: float, absolute: float | Array = 2.0**-126) -> "Interval":
        low, high = self.low, self.high
        return Interval(low - relative * np.abs(low) - absolute, high + relative * np.abs(high) + absolute)

    def _rounded(self) -> "Interval":
        if not self.is_exact:
            return self.widen(OPERATION_ERROR)
        is_held = self.low.astype(np.float32) == self.low
        return self if is_held.all() else self.widen(0, np.where(is_held, 0, OPERATION_ERROR * np.abs(self.low)))

    def _ends(self) -> tuple[Array, ...]:
        return (self.low,) if self.is_exact else (self.low, self.high)

    def _combine(self, function: Callable[[Array, Array], Array], other: Any) -> "Interval":
        corners = [function(a, b) for a in self._ends() for b in Interval.of(other)._ends()]
        return Interval(reduce(np.minimum, corners), reduce(np.maximum, corners))

    def __add__(self, other: Any) -> "Interval":
        return self._combine(np.add, other)._rounded()

    def __sub__(self, other: Any) -> "Interval":
        return self._combine(np.subtract, other)._rounded()

    def __mul__(self, other: Any) -> "Interval":
        return self._combine(np.multiply, other)._rounded()

    def __truediv__(self, positive: Any) -> "Interval":
        return self._combine(np.divide, positive).widen(OPERATION_ERROR)

    def __abs__(self) -> "Interval":
        return Interval(np.maximum(np.maximum(self.low, -self.high), 0), np.maximum(-self.low, self.high))

    def at_least(self, floor: Any) -> "Interval":
        return self._combine(np.maximum, floor)

    def approximate(self, rising: Callable[[Array], Array]) -> "Interval":
        """For a maths function whose values are at most 1."""
        return self.map(rising).widen(0, FUNCTION_ERROR)

    def middle_and_radius(self) -> tuple[Array, Array]:
        return (self.low + self.high) / 2, (self.high - self.low) / 2


def choose(condition: Array, if_true: Any, if_false: Any) -> Interval:
    return Interval.of(if_true)._combine(lambda a, b: np.where(condition, a, b), if_false)


def sum_error(terms: int) -> float:
    """Of the sum of the terms' magnitudes. Tensor cores truncate, so it grows with each step."""
    return 2.0**-20 + terms * 2.0**-25
