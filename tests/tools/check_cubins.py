"""Disassembles every shipped variant. Usage: check_cubins.py SYLVITE NVDISASM KERNEL_DIRECTORY"""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain
from pathlib import Path

SKIPPED = 4


def output_of(*command: str) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def expected_opcodes(variant: str, opcode: str) -> list[str]:
    if opcode.endswith("GMMA"):
        return [opcode, "UTMALDG"]
    if opcode.startswith("UTC"):
        return [opcode + (r"\.2CTA" if "_c2x1" in variant else ""), "UTMALDG", "UTCBAR", "LDTM"]
    if opcode.endswith("MMA"):
        return [
            opcode + (r"\.SF" if "_fullrate" in variant else ""),
            "LDSM",
            "UTMALDG" if "_tma" in variant else "LDGSTS",
        ]
    return [r"(LD|ST)G?\.E\S*\.128"] if "_aligned" in variant or "_peeled" in variant else []


def protocol_faults(ptx: str) -> list[str]:
    """The order that the PTX manual asks for, and that DeepGEMM's sm_100 kernels follow."""
    steps = " ".join(re.findall(r"tcgen05\.[\w:]+|mbarrier\.(?:try_wait|arrive)", ptx)).replace("tcgen05.", "")
    wanted = {
        "allocate, and give up the permit": r"alloc relinquish_alloc_permit",
        "wait, fence, multiply a stage and commit": r"try_wait fence::after_thread_sync (mma ){4}commit",
        "wait for the sums, fence, and load them": r"try_wait fence::after_thread_sync (mbarrier\S+ )?ld",
        "fence before handing the sums back": r"fence::before_thread_sync mbarrier.arrive",
        "meet between fences, and free": r"fence::before_thread_sync fence::after_thread_sync dealloc",
    }
    faults = [f"it does not {rule}" for rule, pattern in wanted.items() if not re.search(pattern, steps)]
    return faults + (["a load is not waited for"] if re.search(r" ld (?!ld|wait::ld)", steps) else [])


def faults_of(nvdisasm: str, directory: Path, row: list[str]) -> list[str]:
    pipeline, variant, opcode, *_ = row
    architecture, name = variant.split(".")
    cubins = sorted((directory / architecture).glob(f"{pipeline}*_{name}.cubin"), key=lambda path: len(path.name))
    if not cubins or not cubins[0].with_suffix(".cu").exists():
        return [f"{pipeline} {variant}: its .cu or .cubin is missing"]
    sass = output_of(nvdisasm, "--print-code", "--no-dataflow", str(cubins[0]))
    faults = [f"no {wanted}" for wanted in expected_opcodes(variant, opcode) if not re.search(rf"\b{wanted}\b", sass)]
    if opcode.startswith("UTC"):
        faults += protocol_faults(cubins[0].with_suffix(".ptx").read_text())
    if re.search(r"\b(STL|LDL)\b", sass):
        faults.append("it spills")
    return [f"{pipeline} {variant}: {fault}" for fault in faults]


def main(sylvite: str, nvdisasm: str, directory: str) -> int:
    if nvdisasm.endswith("NOTFOUND"):
        return SKIPPED
    rows = [line.split() for line in output_of(sylvite, "kernels").splitlines()[1:]]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        faults = list(chain.from_iterable(pool.map(partial(faults_of, nvdisasm, Path(directory)), rows)))
    print(*faults, f"{len(rows)} variants, {len(faults)} faults", sep="\n")
    return 1 if faults or not rows else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
