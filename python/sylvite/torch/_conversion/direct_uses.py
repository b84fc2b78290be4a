"""Finds the layers whose parameters a model's forward pass uses without calling them, as in `self.dt_proj.weight @ x`.

It reads bytecode, since there is no input to run the model on.
"""

import dis
import inspect
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from types import CodeType, FunctionType
from typing import NamedTuple

from torch import nn

_CONTAINERS = (nn.ModuleList, nn.ModuleDict, nn.Sequential)
_UNNAMED = ""  # What holds the weight in `layer.weight` or `layers[0].weight`.


class _Use(NamedTuple):
    holder: str  # The name that `.weight` or `.bias` follows.
    is_write: bool


def directly_used(model: nn.Module, *, only_written: bool) -> set[nn.Module]:
    found: set[nn.Module] = set()
    for owner in model.modules():
        names = {use.holder for use in _uses(type(owner)) if use.is_write or not only_written}  # type: ignore[arg-type]
        if names:
            found.update(layer for name, layer in owner.named_modules() if name and name.rpartition(".")[2] in names)
        if _UNNAMED in names:
            found.update(_children(owner))
    return found


def _children(module: nn.Module) -> Iterator[nn.Module]:
    for child in module.children():
        yield from _children(child) if isinstance(child, _CONTAINERS) else [child]


@lru_cache(maxsize=256)
def _uses(owner: type) -> frozenset[_Use]:
    uses = set()
    for code in _forward_code(owner):
        instructions = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
        for index, (holder, access) in enumerate(pairwise(instructions)):
            if access.opname != "LOAD_ATTR" or access.argval not in ("weight", "bias"):
                continue
            is_write = access.argval == "weight" and _is_write(instructions[index + 2 :])
            # From Python 3.13, one instruction may load two variables.
            name = holder.argval[-1] if isinstance(holder.argval, tuple) else holder.argval
            if holder.opname == "LOAD_ATTR":
                uses.add(_Use(name, is_write))
            elif name != "self":
                uses.add(_Use(_UNNAMED, is_write))
    return frozenset(uses)


def _is_write(following: list[dis.Instruction]) -> bool:
    """Whether a weight is followed by the like of `.mul_(`, `.data.clamp_(` or `.data =`."""
    first = next(each for each in following if (each.opname, each.argval) != ("LOAD_ATTR", "data"))
    is_in_place = first.opname in ("LOAD_ATTR", "LOAD_METHOD") and first.argval.endswith("_")
    return is_in_place or (first.opname, first.argval) == ("STORE_ATTR", "data")


def _forward_code(owner: type) -> set[CodeType]:
    """The code of `forward`, and of the methods and functions that it names, and so on."""
    # PyTorch's encoder reads weights only on the fused path, which convert turns off. PEFT copes with any type.
    classes = [each for each in owner.__mro__ if not each.__module__.startswith(("torch.", "peft.", "sylvite."))]
    found: set[CodeType] = set()

    def visit_name(name: str, scope: dict[str, object]) -> None:
        for member in [vars(each).get(name) for each in classes] + [scope.get(name)]:
            if isinstance(member, property):
                member = member.fget
            if isinstance(member, (FunctionType, staticmethod, classmethod)):
                function = inspect.unwrap(member)  # type: ignore[arg-type]
                is_near = member is not scope.get(name) or getattr(function, "__globals__", None) is scope
                if isinstance(function, FunctionType) and is_near:
                    visit_code(function.__code__, function.__globals__)

    def visit_code(code: CodeType, scope: dict[str, object]) -> None:
        if code in found:
            return
        found.add(code)
        for name in code.co_names:
            visit_name(name, scope)
        for constant in code.co_consts:
            if isinstance(constant, CodeType):
                visit_code(constant, scope)

    visit_name("forward", {})
    return found
