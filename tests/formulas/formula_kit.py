"""The folder that holds what builds a formula's library, and perhaps some libraries that are built already."""

import lzma
import os
import shutil
import signal
import subprocess
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from formula import Formula

RUNTIME, GENERATORS = "libformula_runtime.so", "formula_generators"


class BuildFailure(Exception):
    pass


def _run(command: Sequence[object], environment: dict[str, str], timeout: float) -> str:
    try:
        result = subprocess.run(
            list(map(str, command)), env=environment, timeout=timeout, capture_output=True, text=True, errors="replace"
        )
    except subprocess.TimeoutExpired:
        raise TimeoutError from None
    if result.returncode < 0:
        raise BuildFailure(f"{signal.Signals(-result.returncode).name}\n{result.stderr}")
    if result.returncode > 0:
        lines = result.stderr.splitlines()
        first = next((index for index, line in enumerate(lines) if "error" in line.lower()), 0)
        raise BuildFailure("\n".join(lines[first:]))
    return result.stderr


@dataclass
class Kit:
    folder: Path
    fatbinary: str = shutil.which("fatbinary") or "/usr/local/cuda/bin/fatbinary"
    compiler: str = "c++"

    def unpack(self, into: Path) -> None:
        """If it was packed, it moves there."""

        def expand(path: Path) -> None:
            with lzma.open(path) as packed, open(into / path.stem, "wb") as plain:
                shutil.copyfileobj(packed, plain, 2**20)
            (into / path.stem).chmod(0o755)

        if packed := list(self.folder.glob("*.xz")):
            shutil.copytree(self.folder / "include", into / "include")
            with ThreadPoolExecutor() as pool:
                list(pool.map(expand, packed))
            self.folder = into

    def build(self, f: Formula, sms: Sequence[str], work: Path, timeout: float, may_miss: bool = False) -> Path:
        """The library. Its kernels' sources and the generator's notes stay beside it."""
        if (built := self.folder / f"{f.name}.so").exists():
            return built
        folder = work / f.name
        folder.mkdir(parents=True, exist_ok=True)
        arguments = [f"--name={f.name}", f"--generator={f.name}", f"--directory={folder}"]
        arguments += [f"--kernel-directory={folder}", f"--fatbinary={self.fatbinary}", "--objcopy=objcopy"]
        arguments += [f"--sm={sm}" for sm in sms] + ["--require-tensor-cores=true"] * (not may_miss)
        if may_miss or not f.schedule:
            arguments += ["--autoscheduler=TensorCores", "autoscheduler.variants=2"]
        search = [str(self.folder), *filter(None, [os.environ.get("LD_LIBRARY_PATH")])]
        if (self.folder / "libHalide.so").exists():
            search.append(str(Path(self.fatbinary).parent / "../lib64"))  # For NVRTC.
        environment = os.environ | {"LD_LIBRARY_PATH": ":".join(search)}
        (folder / "notes.txt").write_text(_run([self.folder / GENERATORS, *arguments], environment, timeout))
        library = folder / f"{f.name}.so"
        sources = [folder / f"{f.name}_{part}" for part in ("entry.cpp", "on_device.o", "on_host.o")]
        link = [self.compiler, "-shared", "-fPIC", "-s", f"-I{self.folder / 'include'}", "-o", library]
        _run([*link, *sources, self.folder / RUNTIME], environment, timeout)
        return library
