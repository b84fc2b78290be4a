"""Builds a generator into an archive, a header and a saved kernel."""

import contextlib
import ctypes
import io
import os
import re
import shutil
import sys
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import halide as hl

from sylvite.compiler._bridge import PACKAGE, BuildError, Session, text_at
from sylvite.compiler._schedule import Schedule, schedules_of_build
from sylvite.compiler._sms import Sms, checked_sms

_AUTOSCHEDULERS = ("TensorCores", "Anderson2021", "Li2018", "Mullapudi2016")
_SETTING = "autoscheduler."
# Each NVRTC takes some hundreds of megabytes.
_MOST_THREADS = 16
_Generate = ctypes.PYFUNCTYPE(ctypes.c_bool, ctypes.c_char_p, ctypes.c_char_p, ctypes.c_void_p)


@dataclass(frozen=True)
class Library:
    """The files of a build."""

    archive: Path
    header: Path
    saved_kernel: Path


def build(
    generator: Any,
    directory: str | os.PathLike[str],
    *,
    name: str | None = None,
    sms: Sms = None,
    params: Mapping[str, object] | None = None,
    autoscheduler: str | None = None,
    require_tensor_cores: bool = False,
) -> Library:
    """Writes libNAME.a, NAME.h and NAME.sylvite. A generator with no GPU schedule is autoscheduled."""
    if not (
        isinstance(generator, type)
        and issubclass(generator, hl.Generator)
        and hasattr(generator, "_halide_registered_name")
    ):
        raise TypeError(f"generator is {generator!r}, but must be a class under @halide.generator()")
    name = generator._halide_registered_name.rpartition(".")[2] if name is None else name
    if not (isinstance(name, str) and re.fullmatch("[A-Za-z][A-Za-z0-9_]*", name)):
        raise ValueError(f"name is {name!r}, but must be a C identifier that starts with a letter")
    if autoscheduler not in (None, *_AUTOSCHEDULERS):
        raise ValueError(f"autoscheduler is {autoscheduler!r}, but must be None or one of {', '.join(_AUTOSCHEDULERS)}")
    folder = Path(directory).absolute()
    if any(path.exists() and not path.is_dir() for path in (folder, *folder.parents)):
        raise NotADirectoryError(
            f"directory is {str(folder)!r}, but must be a folder, or a place where one can be made"
        )

    own = {key: value for key, value in (params or {}).items() if not key.startswith(_SETTING)}
    settings = [
        word
        for key, value in (params or {}).items()
        if key not in own
        for word in (key.removeprefix(_SETTING), str(value).lower() if isinstance(value, bool) else str(value))
    ]
    threads = min(len(os.sched_getaffinity(0)), _MOST_THREADS)
    session = Session()
    options = session.call(
        "library_options", name, checked_sms(sms), autoscheduler or "", settings, bool(require_tensor_cores), threads
    )
    for note in _Run(session, generator, own).build(options, folder):
        warnings.warn(note, stacklevel=2)
    return Library(folder / f"lib{name}.a", folder / f"{name}.h", folder / f"{name}.sylvite")


def _find_compiler() -> str:
    wanted = os.environ.get("CXX") or "c++"
    for program in (wanted, "ar", "objcopy"):
        if shutil.which(program) is None:
            raise BuildError(
                f"{program} is not on the PATH, but linking a kernel needs it; install g++ 12 or later, or set CXX"
            )
    return wanted


class _Run:
    """The back end runs the generator several times, for the GPU and for the CPU."""

    def __init__(self, session: Session, generator: Any, params: dict[str, object]) -> None:
        self._session, self._generator, self._params = session, generator, params
        self._stdout = sys.stdout
        self._failure: BaseException | None = None

    def build(self, options: int, folder: Path) -> list[str]:
        """Returns the notes."""
        callback, printed = _Generate(self._generate_or_fail), io.StringIO()
        address = ctypes.cast(callback, ctypes.c_void_p).value
        try:
            with contextlib.redirect_stdout(printed):  # Halide prints its warnings there.
                notes = text_at(self._session.call("build", options, address, folder, _find_compiler(), PACKAGE))
        except BuildError as error:
            raise self._failure or error from None
        # The CPU variant converts 16-bit floats by bit operations on purpose.
        of_halide = re.split(r"(?=Warning)", printed.getvalue())
        return [
            *notes.splitlines(),
            *(text.strip() for text in of_halide if text.strip() and "is emulated" not in text),
        ]

    def _generate_or_fail(self, target: bytes, autoscheduler: bytes, generated: int) -> bool:
        schedules: list[Schedule] = []
        token = schedules_of_build.set(schedules)
        try:
            context = hl.GeneratorContext(hl.Target(target.decode()), hl.AutoschedulerParams(autoscheduler.decode()))
            with contextlib.redirect_stdout(self._stdout), context:
                instance = self._generator(self._params)
                pipeline = instance._build_pipeline()
            inputs = [
                instance._get_input_parameter(info.name)
                for info in instance._get_arginfos()
                if info.dir == hl.ArgInfoDirection.Input
            ]
            self._session.call("set_generated", generated, pipeline, inputs, [each._stand_in for each in schedules])
        except BaseException as error:  # It can't pass through C++, and its traceback leads to the user's line.
            self._failure = error
        finally:
            schedules_of_build.reset(token)
        return self._failure is None
