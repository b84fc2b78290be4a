"""Calls the back end, which is in the autoscheduler's plugin. compiler/python/bridge.h is the other side."""

import ctypes
import os
import weakref
from ctypes import POINTER, byref, c_bool, c_char_p, c_int64, c_void_p, py_object
from importlib.metadata import PackageNotFoundError, files
from pathlib import Path
from typing import Any

PACKAGE = Path(__file__).parent
PLUGIN = PACKAGE / "lib/libautoschedule_tensorcores.so"
_ADVICE = "install the compiler with: pip install 'sylvite[compiler]'"
# How pybind11 names the C++ ABI of Halide's wheel.
_PLATFORM = b"system_libstdcpp_gxx_abi_1xxx_use_cxx11_abi_1"
_CAPSULE_NAME = b"St9type_info"

try:
    import halide as hl
except ImportError as error:
    raise ImportError(f"sylvite.compiler needs Halide's Python package; {_ADVICE}") from error


class BuildError(RuntimeError):
    """An algorithm or a schedule that can't be compiled. The message names the Func, and says what to change."""


def nvrtc_of_wheel() -> Path | None:
    """Without one, a toolkit's may serve."""
    try:
        return next(
            (Path(file.locate()) for file in files("nvidia-cuda-nvrtc") or [] if file.name == "libnvrtc.so.13"), None
        )
    except PackageNotFoundError:
        return None


def _open_plugin() -> ctypes.PyDLL:
    if nvrtc := nvrtc_of_wheel():  # The plugin's own search path serves only if every package lies in one folder.
        ctypes.CDLL(str(nvrtc))
    try:
        # Halide reports its warnings through Python, so calls keep the interpreter's lock.
        return ctypes.PyDLL(str(PLUGIN))
    except OSError as error:
        raise ImportError(f"sylvite.compiler needs Halide 21.0.0 and NVRTC 13, but {error}; {_ADVICE}") from error


_plugin = _open_plugin()
_open = ctypes.PYFUNCTYPE(c_void_p)(("sylvite_python_open", _plugin))
_close = ctypes.PYFUNCTYPE(None, c_void_p)(("sylvite_python_close", _plugin))
_type_named = ctypes.PYFUNCTYPE(c_void_p, c_char_p)(("sylvite_python_type", _plugin))
_call = ctypes.PYFUNCTYPE(c_bool, c_void_p, c_char_p, c_void_p, POINTER(c_int64))(("sylvite_python_call", _plugin))
_new_capsule = ctypes.PYFUNCTYPE(py_object, c_void_p, c_char_p, c_void_p)(("PyCapsule_New", ctypes.pythonapi))
_capsule_name = ctypes.PYFUNCTYPE(c_char_p, py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))


def _address_of(value: Any) -> int:
    """By pybind11's conduit, which is its way to share an object with code that was built apart."""
    kind = next(kind for kind in (hl.Expr, hl.Func, hl.Parameter, hl.Pipeline) if isinstance(value, kind))
    shown = _new_capsule(_type_named(kind.__name__.encode()), _CAPSULE_NAME, None)
    capsule = value._pybind11_conduit_v1_(_PLATFORM, shown, b"raw_pointer_ephemeral")
    if capsule is None:
        raise ImportError(f"Halide's Python package is not the build that Sylvite knows; {_ADVICE}")
    return int(_capsule_pointer(capsule, _capsule_name(capsule)))


class Session:
    """Calls into C++. What they return lives as long as this does."""

    def __init__(self) -> None:
        self._handle = _open()
        weakref.finalize(self, _close, self._handle)

    def call(self, function: str, *arguments: Any) -> int:
        alive: list[Any] = []

        def word(value: Any) -> int:
            if isinstance(value, int):
                return value
            if isinstance(value, (str, Path)):
                alive.append(ctypes.create_string_buffer(os.fsencode(value)))
            elif isinstance(value, (list, tuple)):
                alive.append((c_int64 * (len(value) + 1))(len(value), *map(word, value)))
            else:
                return _address_of(value)
            return ctypes.addressof(alive[-1])

        result = c_int64()
        words = (c_int64 * len(arguments))(*map(word, arguments))
        if not _call(self._handle, function.encode(), words, byref(result)):
            raise BuildError(text_at(result.value).removeprefix("Error: ").strip())
        return result.value


def text_at(address: int) -> str:
    return os.fsdecode(ctypes.string_at(address))
