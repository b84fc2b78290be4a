"""Checks every shipped variant's PTX and assembler log, and disassembles one of each kind.

Usage: check_cubins.py SYLVITE NVDISASM KERNEL_DIRECTORY
"""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path

SKIPPED = 4


def output_of(*command: str) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def expected_opcodes(variant: str, opcode: str) -> list[str]:
    if variant.endswith("_direct") or "_streamed" in variant:
        return [opcode]
    if opcode.endswith("GMMA"):
        return [opcode, "LDGSTS" if "chain_" in variant and "_gather" in variant else "UTMALDG"]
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


@dataclass(frozen=True)
class Variant:
    pipeline: str
    name: str
    opcode: str
    cubin: Path

    @property
    def kind(self) -> tuple[str, ...]:
        """Those of one kind come from the same device code, and differ in their sizes and their epilogues."""
        features = re.findall(r"[a-z]{3,}|_c2x1", self.name.replace("case", ""))
        return self.name.split(".")[0], self.opcode, *features


def find_variant(directory: Path, line: str) -> Variant:
    pipeline, variant, opcode, *_ = line.split()
    architecture, name = variant.split(".")
    cubins = (directory / architecture).glob(f"{pipeline}*_{name}.cubin")
    return Variant(pipeline, variant, opcode, min(cubins, key=lambda path: len(path.name)))


def source_faults(variant: Variant) -> list[str]:
    ptx, log = (variant.cubin.with_suffix(suffix).read_text() for suffix in (".ptx", ".log"))
    faults = protocol_faults(ptx) if variant.opcode.startswith("UTC") else []
    if variant.opcode != "-":
        faults += [] if re.search(r"mma\.sync|wgmma\.mma_async|tcgen05\.mma", ptx) else ["no matrix instruction"]
    if "_tma" in variant.name:
        steps = " ".join(re.findall(r"ldmatrix|fence\.proxy\.async|mbarrier\.arrive", ptx))
        faults += ["it frees a stage with no fence after ldmatrix"] if "ldmatrix mbarrier" in steps else []
    if "redux.sync" in ptx:
        faults.append("it uses redux.sync, which the assembler may give the wrong predicate")
    if not re.search(r"\b0 bytes spill stores", log) or re.search(r"[1-9]\d* bytes (spill|stack)", log):
        faults.append("it spills")
    return [f"{variant.pipeline} {variant.name}: {fault}" for fault in faults]


def machine_code_faults(nvdisasm: str, variant: Variant) -> list[str]:
    sass = output_of(nvdisasm, "--print-code", "--no-dataflow", str(variant.cubin))
    wanted = expected_opcodes(variant.name, variant.opcode)
    faults = [f"no {opcode}" for opcode in wanted if not re.search(rf"\b{opcode}\b", sass)]
    if re.search(r"\b(STL|LDL)\b", sass):
        faults.append("it uses local memory")
    return [f"{variant.pipeline} {variant.name}: {fault}" for fault in faults]


def main(sylvite: str, nvdisasm: str, directory: str) -> int:
    if nvdisasm.endswith("NOTFOUND"):
        return SKIPPED
    variants = [find_variant(Path(directory), line) for line in output_of(sylvite, "kernels").splitlines()[1:]]
    sample = {variant.kind: variant for variant in variants}.values()
    faults = list(chain.from_iterable(map(source_faults, variants)))
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        faults += chain.from_iterable(pool.map(partial(machine_code_faults, nvdisasm), sample))
    print(*faults, f"{len(variants)} variants, {len(sample)} disassembled, {len(faults)} faults", sep="\n")
    return 1 if faults or not variants else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
