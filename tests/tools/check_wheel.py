"""Packs the built Python package as a wheel, and has auditwheel give it a manylinux tag.

Usage: check_wheel.py CMAKE BUILD_DIRECTORY
"""

import ctypes
import os
import platform
import re
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

# glibc 2.34 gave dlopen and the threads' functions new versions, so no build on it or a later one can need less.
NEWEST_GLIBC = 34
LIBRARIES = [
    "sylvite/compiler/lib/libautoschedule_tensorcores.so",
    "sylvite/libsylvite.so",
    "sylvite/libsylvite_torch.so",
]
# Other wheels hold these.
EXCLUDED = [f"--exclude={name}" for name in ("libtorch*", "libHalide.so", "libnvrtc*")]
PLATFORM = f"linux_{platform.machine()}"


def run(*command: str | Path) -> str:
    # auditwheel runs patchelf, which is installed beside it.
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(command, env=os.environ | {"PATH": path}, capture_output=True, text=True, check=False)
    assert done.returncode == 0, f"{command} failed:\n{done.stdout}{done.stderr}"
    return done.stdout


def pack(folder: Path) -> Path:
    files = {
        **{name: (folder / name).read_bytes() for name in LIBRARIES},
        "sylvite-0.dist-info/METADATA": b"Metadata-Version: 2.1\nName: sylvite\nVersion: 0\n",
        "sylvite-0.dist-info/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: py3-none-{PLATFORM}\n".encode(),
    }
    wheel = folder / f"sylvite-0-py3-none-{PLATFORM}.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
        archive.writestr("sylvite-0.dist-info/RECORD", "".join(f"{name},,\n" for name in files))
    return wheel


def main(cmake: str, build: str) -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        run(cmake, "--install", build, "--component", "python", "--prefix", scratch)
        wheel = pack(scratch)
        run(
            sys.executable,
            "-m",
            "auditwheel",
            "repair",
            *EXCLUDED,
            "--zip-compression-level",
            "0",
            "-w",
            scratch / "out",
            wheel,
        )
        (repaired,) = (scratch / "out").iterdir()
        print(repaired.name)
        floor = min(int(minor) for minor in re.findall(r"manylinux_2_(\d+)", repaired.name))
        own_glibc = int(platform.libc_ver()[1].split(".")[1])
        # From 2.38 on, glibc's headers rename strtol.
        assert floor <= (NEWEST_GLIBC if own_glibc < 38 else own_glibc), "it needs a newer system than it should"

        with zipfile.ZipFile(repaired) as archive:
            libraries = [member for member in archive.namelist() if ".so" in member]
            assert sorted(libraries) == LIBRARIES, f"auditwheel had to add libraries: {libraries}"
            _, library, operators = (archive.extract(name, scratch / "unpacked") for name in LIBRARIES)
        # Any C++ name of PyTorch's would tie the wheel to one version.
        needed = run("nm", "--dynamic", "--undefined-only", "--demangle", operators)
        assert "aoti_torch_" in needed and not re.search(r"\b(c10|at|torch)::", needed), needed
        assert ctypes.CDLL(library).sylvite_type_bytes(1) == 2
        exported = run("nm", "--dynamic", "--defined-only", "--format=just-symbols", library).split()
        assert not [symbol for symbol in exported if not symbol.startswith("sylvite_")], exported


if __name__ == "__main__":
    main(*sys.argv[1:])
