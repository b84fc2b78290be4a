"""Changes a module's class. It stays the same object, so it keeps its hooks and its places in the model."""

from collections.abc import Iterator
from types import MethodType
from typing import Any, ClassVar

from torch import nn

_Place = tuple[object, str]  # An object, and the name of its attribute.
_subclasses: dict[tuple[type, type], type] = {}


class Mixin(nn.Module):
    """For a subclass of a model's own class, made when it is needed. Pickled models name mixins, which can't move."""

    mixin: ClassVar[type["Mixin"]]
    original: ClassVar[type[nn.Module]]

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return _new, (self.mixin, self.original), self.__getstate__()  # type: ignore[no-untyped-call]

    def _get_name(self) -> str:
        return f"Sylvite{self.original.__name__}"


def with_mixin(mixin: type[Mixin], original: type[nn.Module]) -> Any:
    """It keeps the name, by which transformers and accelerate list classes."""
    if (mixin, original) not in _subclasses:
        members = {"mixin": mixin, "original": original, "__module__": original.__module__}
        _subclasses[mixin, original] = type(original.__name__, (mixin, original), members)
    return _subclasses[mixin, original]


def original_class(module: nn.Module) -> type[nn.Module]:
    return module.original if isinstance(module, Mixin) else type(module)


def _new(mixin: type[Mixin], original: type[nn.Module]) -> Any:
    return object.__new__(with_mixin(mixin, original))


def change_class(module: nn.Module, new_class: type[nn.Module]) -> None:
    if _is_class_forward(module, vars(module).get("forward")):
        del vars(module)["forward"]
    # accelerate keeps the `forward` that it wrapped under this name.
    places = [*_places_of_forward(module, module, ["_old_forward"]), *_parallel_places(module)]
    object.__setattr__(module, "__class__", new_class)
    for holder, name in places:
        object.__setattr__(holder, name, MethodType(new_class.forward, module))


def has_own_forward(module: nn.Module) -> bool:
    """Whether it computes something else than its class does. accelerate's and transformers' wrappers don't."""
    own = vars(module)
    innermost = own.get("_old_forward", own.get("forward"))
    return innermost is not None and not _is_class_forward(module, innermost) and not any(_parallel_places(module))


def is_of_parallel_plan(x: object) -> bool:
    return (getattr(x, "__module__", None) or "").startswith("transformers.distributed.")


def _is_class_forward(module: nn.Module, function: object) -> bool:
    return isinstance(function, MethodType) and function == MethodType(type(module).forward, module)


def _places_of_forward(module: nn.Module, holder: object, names: list[str]) -> Iterator[_Place]:
    return ((holder, name) for name in names if _is_class_forward(module, getattr(holder, name, None)))


def _parallel_places(module: nn.Module, holder: object = None) -> Iterator[_Place]:
    """Where the `forward` that transformers' parallel plan gave it, or an object of that's, holds its class's."""
    holder = holder or vars(module).get("forward")
    if not is_of_parallel_plan(holder) or isinstance(holder, type):
        return
    cells = getattr(holder, "__closure__", None)
    places = [(cell, "cell_contents") for cell in cells] if cells else [(holder, name) for name in vars(holder)]
    for owner, name in places:
        yield from _places_of_forward(module, owner, [name])
        if is_of_parallel_plan(value := getattr(owner, name)) and not hasattr(value, "__code__"):
            yield from _parallel_places(module, value)
