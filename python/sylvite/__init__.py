"""Ahead-of-time tensor-core kernels. `sylvite.torch` has the operations."""

from sylvite import _library

__version__: str = _library.functions.sylvite_version().decode()
