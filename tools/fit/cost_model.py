"""The runtime's cost model: its constants, from its header, and its estimates, from the compiled code."""

import ctypes
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

_ROOT = Path(__file__).resolve().parents[2]
HEADER = _ROOT / "planning/cost_model.h"
LIBRARY = _ROOT / "build/lib/libsylvite_estimates.so"

_STRUCT = re.compile(r"^struct Costs \{.*?^\};", re.DOTALL | re.MULTILINE)
_FIELD = re.compile(r"^ *double (?P<name>\w+) = (?P<value>[-+.\de]+);", re.MULTILINE)


class Header:
    """The fields of `Costs`, each declared as `double name = number;` on a line of its own."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._text = path.read_text()
        struct = _STRUCT.search(self._text)
        if struct is None:
            raise ValueError(f"--header is {path}, but must define `struct Costs`")
        self._fields = list(_FIELD.finditer(self._text, *struct.span()))
        self.names = [field["name"] for field in self._fields]
        self.values: Floats = np.array([float(field["value"]) for field in self._fields])

    def write(self, values: Floats) -> None:
        text = self._text
        for field, value in reversed(list(zip(self._fields, values, strict=True))):
            if value != float(field["value"]):
                text = f"{text[: field.start('value')]}{value:g}{text[field.end('value') :]}"
        self.path.write_text(text)


@dataclass(frozen=True)
class Product:
    m: int
    n: int
    k: int
    mode: str = "bf16"
    layout: str = "mk,nk"
    out: str | None = None
    device: str = "H100"
    sm: int = 90
    multiprocessors: int = 132

    def __str__(self) -> str:
        return f"{self.mode} {self.m}x{self.n}x{self.k}" + ("" if self.layout == "mk,nk" else f" {self.layout}")


class Model:
    def __init__(self, library: Path) -> None:
        if not library.is_file():
            raise ValueError(f"--library is {library}, but that is missing; build the target sylvite_estimates")
        self._library = ctypes.CDLL(str(library.resolve()))
        floats, integers = (np.ctypeslib.ndpointer(kind, flags="C") for kind in (np.float64, np.int64))
        self._library.sylvite_fit_built_costs.argtypes = [floats]
        self._library.sylvite_fit_add_plans.restype = ctypes.c_int64
        self._library.sylvite_fit_estimate.argtypes = [floats, ctypes.c_int64, integers, floats]
        self.built_costs: Floats = np.empty(self._library.sylvite_fit_cost_count())
        self._library.sylvite_fit_built_costs(self.built_costs)

    def plans(self, product: Product) -> dict[str, int]:
        """The name of every plan that the runtime would consider, with the number that `estimate` takes."""
        words = ["fit", f"{product.m}x{product.n}x{product.k}", "--mode", product.mode, "--layout", product.layout]
        words += ["--out", product.out] if product.out else []
        argv = (ctypes.c_char_p * (len(words) + 1))(*(word.encode() for word in words))
        reply = ctypes.c_char_p()
        first = self._library.sylvite_fit_add_plans(
            product.device.encode(), product.sm, product.multiprocessors, len(words), argv, ctypes.byref(reply)
        )
        text = (reply.value or b"").decode()
        if first < 0:
            raise ValueError(f"{product}: {text}")
        return {name: first + place for place, name in enumerate(text.splitlines())}

    def estimate(self, costs: Floats, plans: Integers) -> Floats:
        if len(costs) != len(self.built_costs):
            raise ValueError(
                f"the header has {len(costs)} costs, but the library was built with {len(self.built_costs)}; "
                "declare each as `double name = number;`, and build the target sylvite_estimates again"
            )
        microseconds = np.empty(len(plans))
        self._library.sylvite_fit_estimate(costs, len(plans), plans, microseconds)
        return microseconds
