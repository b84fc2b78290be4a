"""Offers Sylvite's attention and experts to transformers' models. See docs/transformers.md."""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

_REGISTRIES = "transformers.modeling_utils"


def _register() -> None:
    from sylvite.torch._transformers.registration import register

    register()


class _RegisterOnImport:
    """Importing transformers takes seconds, which a program that has no use for it should not wait."""

    def find_spec(self, name: str, path: Sequence[str] | None, _target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == _REGISTRIES else None
        if spec is None:
            return None
        loader: Any = spec.loader
        execute = loader.exec_module

        def execute_and_register(module: ModuleType) -> None:
            execute(module)
            _register()

        loader.exec_module = execute_and_register
        return spec


if _REGISTRIES in sys.modules:
    _register()
else:
    sys.meta_path.insert(0, _RegisterOnImport())
