"""Calls what sylvite_add_library() generates, by ctypes. The structs are those of <sylvite/runtime.h>."""

import ctypes
from collections.abc import Sequence
from ctypes import POINTER, byref, c_bool, c_char, c_char_p, c_float, c_int32, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

INVALID_ARGUMENT, UNSUPPORTED = 1, 2
TYPES = (
    *("bfloat16", "float16", "float32", "float64", "float8_e4m3fn", "float8_e5m2"),
    *("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
)
_Sizes = c_int64 * 8
_SCALARS: dict[type, Any] = {bool: c_bool, int: c_int32, float: c_float}


class CTensor(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("data", c_void_p),
        *((name, c_int32) for name in ("type", "memory", "rank")),
        *((name, _Sizes) for name in ("shape", "strides")),
    )


class Device(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        *((name, c_int32) for name in ("sm", "multiprocessors", "shared_bytes")),
        ("name", c_char * 128),
    )


class _Choice(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("pipeline", c_void_p),
        ("scratch_bytes", c_size_t),
        ("variant", c_char * 256),
        ("reason", c_char * 4096),
    )


class _Options(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("stream", c_void_p),
        ("variant", c_char_p),
        ("choice", POINTER(_Choice)),
        ("dry_run", POINTER(Device)),
        ("workspace", c_void_p),
        ("workspace_bytes", c_size_t),
        ("batch_invariant", c_bool),
        *((name, c_void_p) for name in ("allocate", "allocate_data")),
    )


class _Variant(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        *((name, c_char_p) for name in ("name", "func", "architecture", "instruction")),
        *((name, c_int32) for name in ("threads", "shared_bytes", "code_bytes")),
        ("is_untested", c_bool),
    )


class CallError(RuntimeError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.is_refusal = status in (INVALID_ARGUMENT, UNSUPPORTED)


def describe(address: int, type_name: str, on_device: bool, shape: Sequence[int], strides: Sequence[int]) -> CTensor:
    code, memory = TYPES.index(type_name) + 1, 1 if on_device else 2
    return CTensor(ctypes.sizeof(CTensor), address, code, memory, len(shape), _Sizes(*shape), _Sizes(*strides))


def imagined_device(sm: int, multiprocessors: int, shared_kilobytes: int) -> Device:
    """For dry runs."""
    return Device(ctypes.sizeof(Device), sm, multiprocessors, shared_kilobytes * 1024)


class Pipeline:
    """One generated function of a shared library that also holds, or links, the runtime."""

    def __init__(self, library: Path, name: str) -> None:
        self._functions = ctypes.CDLL(str(library.absolute()))
        self._functions.sylvite_last_error.restype = c_char_p
        getter = self._functions[f"{name}_pipeline"]
        getter.restype = c_void_p
        self._handle = c_void_p(getter())

    def variants(self) -> dict[str, str]:
        """Each one's name, and its matrix instruction, if it has one."""
        found = {}
        for index in range(self._functions.sylvite_variant_count(self._handle)):
            variant = _Variant(ctypes.sizeof(_Variant))
            self._check(self._functions.sylvite_get_variant(self._handle, index, byref(variant)))
            found[variant.name.decode()] = variant.instruction.decode()
        return found

    def run(
        self,
        arguments: Sequence[CTensor | float],
        variant: str | None = None,
        stream: int = 0,
        workspace: tuple[int, int] = (0, 0),
        dry_run: Device | None = None,
    ) -> str:
        """Returns the variant that ran. `workspace` is an address and a size."""
        values = [each if isinstance(each, CTensor) else _SCALARS[type(each)](each) for each in arguments]
        pointers = (c_void_p * len(values))(*map(ctypes.addressof, values))
        choice = _Choice(ctypes.sizeof(_Choice))
        forced, device = variant.encode() if variant else None, ctypes.pointer(dry_run) if dry_run else None
        options = _Options(ctypes.sizeof(_Options), stream, forced, ctypes.pointer(choice), device, *workspace)
        self._check(self._functions.sylvite_run_pipeline(self._handle, pointers, byref(options)))
        return str(choice.variant.decode())

    def _check(self, status: int) -> None:
        if status != 0:
            raise CallError(status, self._functions.sylvite_last_error().decode(errors="replace"))
