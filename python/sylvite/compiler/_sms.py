"""Which GPUs to compile for."""

import ctypes
import os
from collections.abc import Iterable
from ctypes import c_char, c_int32, c_size_t

from sylvite.compiler._bridge import PACKAGE, BuildError, Session, text_at

Sms = str | int | Iterable[str | int] | None
RUNTIME = PACKAGE.with_name("libsylvite.so")
_EVERY_FAMILY = ["80", "89", "90a", "100f", "120f"]


class _Device(ctypes.Structure):
    _fields_ = (("struct_size", c_size_t), ("sm", c_int32), ("limits", c_int32 * 2), ("name", c_char * 128))


def _local_sms() -> set[int]:
    get_device, device = ctypes.CDLL(str(RUNTIME)).sylvite_get_device, _Device(ctypes.sizeof(_Device))
    found: list[int] = []
    while get_device(len(found), ctypes.byref(device)) == 0:
        found.append(device.sm)
    return set(found)


def checked_sms(sms: Sms) -> list[str]:
    """By default $SYLVITE_SMS, or else those of this machine's GPUs, or with none those that CMake builds for."""
    session = Session()
    source, sms = ("sms", sms) if sms is not None else ("SYLVITE_SMS", os.environ.get("SYLVITE_SMS") or None)
    if sms is None:
        return sorted({text_at(session.call("target_for", sm)) for sm in _local_sms()}) or _EVERY_FAMILY
    names = str(sms).replace(";", ",").split(",") if isinstance(sms, (str, int)) else list(map(str, sms))
    if not names:
        raise ValueError("sms is empty, but must name an SM, such as '90a'")
    try:
        return sorted({text_at(session.call("check_sm", name.strip())).removeprefix("sm_") for name in names})
    except BuildError as error:
        raise ValueError(f"{source} is {sms!r}, but {error}") from None
