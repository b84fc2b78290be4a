"""The conversions of <sylvite/fp8.h>. Codes are stored as UInt(8)."""

from typing import Any

import halide as hl

from sylvite.compiler._arguments import as_expr
from sylvite.compiler._bridge import Session


def _convert(function: str, name: str, value: Any) -> Any:
    result = hl.Expr()
    Session().call(function, as_expr(name, value), result)
    return result


def decode_e4m3(code: Any) -> Any:
    """The exact value of a code, as a float."""
    return _convert("decode_e4m3", "code", code)


def decode_e5m2(code: Any) -> Any:
    """The exact value of a code, as a float."""
    return _convert("decode_e5m2", "code", code)


def decode_e2m1(code: Any) -> Any:
    """MXFP4's element, from a code's low 4 bits."""
    return _convert("decode_e2m1", "code", code)


def decode_e8m0(code: Any) -> Any:
    """MXFP4's scale: 2 to the power of `code` - 127, or NaN for 255."""
    return _convert("decode_e8m0", "code", code)


def encode_e4m3(value: Any) -> Any:
    """Rounds to nearest even, saturates, and keeps NaN."""
    return _convert("encode_e4m3", "value", value)


def encode_e5m2(value: Any) -> Any:
    """Rounds to nearest even, saturates, and keeps NaN."""
    return _convert("encode_e5m2", "value", value)


def encode_e2m1(value: Any) -> Any:
    """Rounds to nearest even, and saturates. NaN gives 6."""
    return _convert("encode_e2m1", "value", value)
