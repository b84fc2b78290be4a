"""Saved kernels as operators. See docs/saved_kernels.md."""

import inspect
import json
import keyword
import operator
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

import torch
from torch import Tensor

from sylvite.torch._checks import checked_path
from sylvite.torch._failures import python_errors
from sylvite.torch._kernel_tuning import tune_kernel
from sylvite.torch._operators import define, kernels

_SCALAR, _INPUT, _OUTPUT = 1, 2, 3
_OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": lambda a, b: a // b if b != 0 else 0,
    "%": lambda a, b: a % b if b != 0 else 0,
    "min": torch.sym_min,
    "max": torch.sym_max,
}

_loading = threading.Lock()
_loaded: dict[int, "SavedKernel"] = {}


@dataclass(frozen=True)
class _Parameter:
    name: str
    role: int
    dtype: torch.dtype
    shape: str  # An output's formula, which abi/pipeline.h describes.

    def in_schema(self) -> str:
        name = f"{self.name}_1" if self.name in ("kernel", "batch_invariant") else self.name  # The schema has its own.
        scalar = "float" if self.dtype.is_floating_point else "bool" if self.dtype == torch.bool else "SymInt"
        return f"{'Tensor' if self.role == _INPUT else scalar} {name}"


def _evaluate(formula: str, inputs: tuple[Any, ...]) -> Any:
    """As runtime/saved/shape_formula.cpp does, but sizes may be symbols."""
    stack: list[Any] = []
    for word in formula.split():
        if word in _OPERATIONS:
            stack[-2:] = [_OPERATIONS[word](*stack[-2:])]
        elif word.startswith("#"):
            index, _, dimension = word[1:].partition(".")
            stack.append(inputs[int(index)].shape[int(dimension)] if dimension else inputs[int(index)])
        else:
            stack.append(int(word))
    return stack[0]


class SavedKernel:
    """What `load_kernel` gives. Call it with the generator's inputs, in order or by name."""

    def __init__(self, name: str, number: int, parameters: list[_Parameter]) -> None:
        self.name, self._number = name, number
        inputs = [each for each in parameters if each.role != _OUTPUT]
        self._outputs = [each for each in parameters if each.role == _OUTPUT]
        self._names = tuple(each.name for each in inputs)
        self._first_tensor = next((index for index, each in enumerate(inputs) if each.role == _INPUT), -1)
        self._why_out_is_needed = self._find_why_out_is_needed()
        kind = inspect.Parameter
        self.__signature__ = inspect.Signature(
            [
                *(kind(each, kind.POSITIONAL_OR_KEYWORD) for each in self._names),
                kind("out", kind.KEYWORD_ONLY, default=None),
            ]
        )

        self._operator_name = f"saved_{name}_{number:x}"
        kernels.define_kernel(
            number, self._operator_name, ", ".join(["int kernel", *map(_Parameter.in_schema, inputs)])
        )
        self._operator = define(self._operator_name, self._allocate)

    def __call__(self, /, *inputs: Any, out: Any = None, **named: Any) -> Any:
        if named or len(inputs) != len(self._names) or self._why_out_is_needed:
            inputs = self._bind(inputs, named, out)
        return self._operator(self._number, *inputs, out=out)

    def __repr__(self) -> str:
        return (
            f"<saved kernel {self.name}({', '.join(self._names)}) -> {', '.join(each.name for each in self._outputs)}>"
        )

    def __deepcopy__(self, memo: object) -> "SavedKernel":
        return self  # It has no state, and a module that holds one may be copied.

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"the saved kernel {self.name} is code, so it can't be pickled; keep its file, and load that")

    def tune(self, table: str | os.PathLike[str], /, *inputs: Any, out: Any = None, **named: Any) -> str:
        """Times this call's variants, adds the quickest to the file `table`, and loads that. Returns a report."""
        survey = getattr(kernels, self._operator_name).survey
        with python_errors():
            return tune_kernel(self, self._number, survey, self._bind(inputs, named, out), out, table)

    def _find_why_out_is_needed(self) -> str:
        for output in self._outputs:
            if "?" in (sizes := output.shape.split(",")):
                return f"{output.name}.shape[{sizes.index('?')}] does not follow from the inputs"
        return "no input says which device it runs on" if self._first_tensor < 0 else ""

    def _bind(self, inputs: tuple[Any, ...], named: dict[str, Any], out: Any) -> tuple[Any, ...]:
        rest = self._names[len(inputs) :]
        if len(inputs) > len(self._names) or set(named) != set(rest):
            given = f"{len(inputs)} in order" + (f", and {', '.join(named)} by name" if named else "")
            raise TypeError(f"{self.name} takes {', '.join(self._names)}, but was given {given}")
        if out is None and self._why_out_is_needed:
            raise TypeError(f"out is None, but {self.name} needs it, since {self._why_out_is_needed}")
        return (*inputs, *(named[name] for name in rest))

    def _allocate(self, _number: int, *inputs: Any) -> Any:
        like: Tensor = inputs[self._first_tensor]
        results = tuple(
            like.new_empty([_evaluate(size, inputs) for size in output.shape.split(",") if size], dtype=output.dtype)
            for output in self._outputs
        )
        return results if len(results) > 1 else results[0]


def load_kernel(path: str | os.PathLike[str]) -> SavedKernel:
    """Opens a saved kernel, which is code: trust it as you would a shared library."""
    encoded = checked_path("path", path)
    os.stat(path)  # For Python's own errors.
    with python_errors():
        name, number, described = json.loads(kernels.load_kernel(encoded))
    with _loading:
        if number not in _loaded:
            parameters: list[_Parameter] = []
            for own, role, dtype, shape in described:
                taken = ["out", *(each.name for each in parameters)]
                while role != _OUTPUT and (keyword.iskeyword(own) or own in taken):
                    own += "_"
                parameters.append(_Parameter(own, role, getattr(torch, dtype.removeprefix("torch.")), shape))
            _loaded[number] = SavedKernel(name, number, parameters)
        return _loaded[number]
