"""Disassembles every shipped variant. Usage: check_cubins.py SYLVITE NVDISASM KERNEL_DIRECTORY"""

import re
import subprocess
import sys
from pathlib import Path

SKIPPED = 4


def output_of(*command: str) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def expected_opcodes(variant: str, opcode: str) -> list[str]:
    if opcode.endswith("GMMA"):
        return [opcode, "UTMALDG"]
    if opcode.endswith("MMA"):
        return [opcode, "LDSM", "LDGSTS"]
    return [r"(LD|ST)G?\.E\S*\.128"] if "_aligned" in variant or "_peeled" in variant else []


def main(sylvite: str, nvdisasm: str, directory: str) -> int:
    if nvdisasm.endswith("NOTFOUND"):
        return SKIPPED
    rows = [line.split() for line in output_of(sylvite, "kernels").splitlines()[1:]]
    faults = []
    for pipeline, variant, opcode, *_ in rows:
        architecture, name = variant.split(".")
        cubins = sorted((Path(directory) / architecture).glob(f"{pipeline}*_{name}.cubin"))
        if not cubins or not cubins[0].with_suffix(".cu").exists():
            faults.append(f"{pipeline} {variant}: its .cu or .cubin is missing")
            continue
        sass = output_of(nvdisasm, "-c", str(cubins[0]))
        missing = [wanted for wanted in expected_opcodes(variant, opcode) if not re.search(rf"\b{wanted}\b", sass)]
        if missing:
            faults.append(f"{pipeline} {variant}: no {', '.join(missing)}")
        if re.search(r"\b(STL|LDL)\b", sass):
            faults.append(f"{pipeline} {variant}: it spills")
    print(*faults, f"{len(rows)} variants, {len(faults)} faults", sep="\n")
    return 1 if faults or not rows else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
