"""Times the first lesson from its file to a result, and its kernel's calls on the host."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from pytorch_peers import host_microseconds, normal, report

import sylvite.torch as st

LESSON = Path(__file__).parents[2] / "lessons/01_first_product.py"
CORES = 2
AFTER_IMPORTS = """
import runpy, sys, time, halide, torch, sylvite.compiler, sylvite.torch
if torch.cuda.is_available():
    torch.ones(1, device="cuda")
start = time.perf_counter()
runpy.run_path(sys.argv[1])
print(time.perf_counter() - start)
"""


def time_lesson(title: str, folder: str) -> None:
    cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[:CORES]))
    command = ["taskset", "-c", cores, sys.executable, "-c", AFTER_IMPORTS, str(LESSON)]
    # NVRTC keeps a cache of its own, in the driver's.
    environment = os.environ | {"SYLVITE_CACHE_DIR": f"{folder}/cache", "CUDA_CACHE_PATH": f"{folder}/cuda"}
    start = time.perf_counter()
    printed = subprocess.check_output(command, cwd=folder, env=environment, text=True)
    whole = time.perf_counter() - start
    print(f"{title}: {float(printed.split()[-1]):.2f} s after the imports, and {whole:.2f} s for the whole process")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for title in ("Nothing cached", "Cached", "Cached"):
            time_lesson(title, folder)
        product = st.load_kernel(f"{folder}/kernels/product.sylvite")
    if not torch.cuda.is_available():
        return
    x, weight = normal(16, 256), normal(256, 256)
    turned = weight.T
    sides = {
        "saved": lambda: product(x, weight),
        "shipped": lambda: st.matmul(x, turned),
        "PyTorch": lambda: x @ turned,
    }
    report("A call on the host", host_microseconds(sides))


if __name__ == "__main__":
    main()
