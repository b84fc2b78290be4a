"""Ahead-of-time tensor-core kernels. `sylvite.torch` has the operations."""

import ctypes
from pathlib import Path

_version = ctypes.CDLL(str(Path(__file__).with_name("libsylvite.so"))).sylvite_version
_version.restype = ctypes.c_char_p

__version__: str = _version().decode()
