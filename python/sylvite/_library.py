"""The C API, from the shared library beside this file.

Structs are packed as bytes, which is several times quicker than ctypes.
"""

import ctypes
import struct
from ctypes import c_char_p
from pathlib import Path

INVALID_ARGUMENT, UNSUPPORTED, OUT_OF_MEMORY = 1, 2, 5
DEVICE, HOST = 1, 2
MAX_RANK = 8
ALL_DIMS = -(2**31)

functions = ctypes.CDLL(str(Path(__file__).with_name("libsylvite.so")))
functions.sylvite_version.restype = functions.sylvite_last_error.restype = c_char_p

# sylvite_tensor, for each rank.
TENSORS = [struct.Struct("NPiii4x" + 2 * f"{rank}q{8 * (MAX_RANK - rank)}x") for rank in range(MAX_RANK + 1)]
# sylvite_options: the stream, the batch-invariant mode and the allocator. Padding stands for members that stay 0.
OPTIONS = struct.Struct("NP40x?7xPP")

_CONTENT_OFFSET = bytes.__basicsize__ - 1  # From a bytes object's address, which is its id.


def pointers(structs: tuple[bytes | None, ...]) -> list[int]:
    """For the members of another struct. The caller keeps `structs` alive until the launch."""
    return [0 if each is None else id(each) + _CONTENT_OFFSET for each in structs]


def last_error() -> str:
    message: bytes = functions.sylvite_last_error()
    return message.decode(errors="replace")
