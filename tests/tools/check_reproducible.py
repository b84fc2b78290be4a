"""Runs a generator twice, and compares its files. The arguments are its command, less the directory."""

import subprocess
import sys
import tempfile
from pathlib import Path


def generate(command: list[str]) -> dict[str, bytes]:
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([*command, f"--directory={folder}/out", f"--kernel-directory={folder}/kernels"], check=True)
        return {path.name: path.read_bytes() for path in Path(folder, "out").iterdir()}


first, second = generate(sys.argv[1:]), generate(sys.argv[1:])
assert any(name.endswith("_on_device.o") for name in first), list(first)
differing = [name for name in first if first[name] != second[name]]
assert not differing, f"these differ from one run to the next: {differing}"
