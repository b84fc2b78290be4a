"""The C API, from the shared library beside this file.

Structs that hold no pointers to others are packed as bytes, which is several times quicker than ctypes.
"""

import ctypes
import functools
import struct
from ctypes import c_bool, c_char, c_char_p, c_float, c_int32, c_size_t
from pathlib import Path

INVALID_ARGUMENT, UNSUPPORTED, OUT_OF_MEMORY = 1, 2, 5
DEVICE, HOST = 1, 2
MAX_RANK = 8
ALL_DIMS = -(2**31)

functions = ctypes.CDLL(str(Path(__file__).with_name("libsylvite.so")))
functions.sylvite_version.restype = functions.sylvite_last_error.restype = c_char_p

# sylvite_tensor, for each rank.
TENSORS = [struct.Struct("NPiii4x" + 2 * f"{rank}q{8 * (MAX_RANK - rank)}x") for rank in range(MAX_RANK + 1)]
OPTIONS = struct.Struct("NPPPPPN?7x")


class Device(ctypes.Structure):
    _fields_ = [("struct_size", c_size_t), ("numbers", c_int32 * 3), ("name", c_char * 128)]


class Choice(ctypes.Structure):
    _fields_ = [
        ("struct_size", c_size_t),
        ("pipeline", ctypes.c_void_p),
        ("scratch_bytes", c_size_t),
        ("variant", c_char * 256),
        ("reason", c_char * 4096),
    ]


class Arguments(ctypes.Structure):
    """Takes its other fields in order, and is passed by its address."""

    _fields_ = [("struct_size", c_size_t)]

    @classmethod
    def of(cls, *fields: object) -> object:
        return ctypes.byref(cls(ctypes.sizeof(cls), *fields))


def _tensors(names: str) -> list[tuple[str, type[c_char_p]]]:
    return [(name, c_char_p) for name in names.split()]


class ScaledMmArguments(Arguments):
    _fields_ = [*_tensors("a b out scale_a scale_b bias scale_result amax"), ("fast_accum", c_bool)]


class GatedLinearArguments(Arguments):
    _fields_ = [
        *_tensors("x gate up out"),
        ("activation", c_int32),
        ("fast_accum", c_bool),
        *_tensors("gate_bias up_bias scale_x scale_gate scale_up"),
    ]


class NormArguments(Arguments):
    _fields_ = [*_tensors("x out weight bias residual residual_out"), ("eps", c_float)]


def last_error() -> str:
    message: bytes = functions.sylvite_last_error()
    return message.decode(errors="replace")


@functools.cache
def device(ordinal: int) -> Device:
    description = Device(ctypes.sizeof(Device))
    if functions.sylvite_get_device(ordinal, ctypes.byref(description)):
        raise RuntimeError(last_error())
    return description
