"""Runs a generator with cold, warm and damaged kernel caches, and compares its files.

The arguments are its command, less the directory.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path


def generate(cache: Path, *more: str) -> dict[str, bytes]:
    with tempfile.TemporaryDirectory() as folder:
        command = [*sys.argv[1:], f"--directory={folder}/out", f"--kernel-directory={folder}/kernels", *more]
        subprocess.run(command, check=True, env=os.environ | {"SYLVITE_CACHE_DIR": str(cache)})
        files = [*Path(folder, "out").iterdir(), *Path(folder).glob("kernels/sm_*/*.cubin")]
        return {path.name: path.read_bytes() for path in files}


def require_same(first: dict[str, bytes], second: dict[str, bytes], when: str) -> None:
    differing = [name for name in first.keys() | second.keys() if first.get(name) != second.get(name)]
    assert not differing, f"these differ {when}: {differing}"


with tempfile.TemporaryDirectory() as name:
    cache = Path(name, "a cache")
    cold = generate(cache)
    assert any(name.endswith("_on_device.o") for name in cold), list(cold)
    # Only a kernel that is compiled needs that program.
    require_same(cold, generate(cache, "--fatbinary=false"), "with a warm cache")

    for number, entry in enumerate(sorted(cache.iterdir())):
        content = entry.read_bytes()
        entry.write_bytes([b"", content[: len(content) // 2], content[:-9] + b"different"][number % 3])
    require_same(cold, generate(cache), "when every kernel is compiled again")
