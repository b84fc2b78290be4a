"""Runs the `sylvite` tool as a user would. Usage: check_cli.py SYLVITE"""

import re
import subprocess
import sys

CASES = [
    ("info", 0, r"Sylvite \d.*sm_90a"),
    ("--help", 0, r"explain MxNxK"),
    ("kernels matmul_bf16_bf16", 0, r"sm_90a\.128x256x64\S* +HGMMA"),
    ("kernels nothing", 2, r'no pipeline or variant has "nothing"'),
    ("explain 4096x4096x4096 --sm 90", 0, r"variant: +sm_90a\.128x.*least estimated time"),
    ("explain 8192x8192x1024 --sm 90 --mode bias-residual", 0, r"variant: +sm_90a\.128x128\w*_pingpong_case"),
    ("explain 4096x4096x4096 --sm sm_86", 0, r"variant: +sm_80\.128x128"),
    ("explain 4096x4096x4096 --sm 8.9 --mode fp8-row", 0, r"variant: +sm_89\."),
    ("explain 4096x4096x4096 --sm 130", 0, r"variant: +sm_80\."),
    ("explain 512x512x512 --sm 90 --misalign", 0, r"repacking a, repacking b"),
    ("explain 1024x131072 --sm 90 --mode softmax", 0, r"variant: +sm_90a\.cluster"),
    ("explain 64x64x64 --sm 75", 2, r"sm_75, but Sylvite needs sm_80"),
    ("explain 64x0x64", 2, r'n is "0", but must be a whole number'),
    ("explain 64x64x64 --mode int3", 2, r'--mode is "int3"'),
    ("explain 16x28672x4096 --sm 90 --mode int4", 0, r"linear_4bit_int4_bf16.*streamed"),
    ("explain 64x64x64 --colour", 2, r"--colour is not an option"),
    ("selftest --cases 1 matmul_bf16_bf16 cpu", 0, r"1 passed, 0 failed"),
    ("selftest --cases 100000 --timeout 1 matmul_bf16_bf16 cpu", 1, r"FAILED .* did not end in 1 second"),
    ("explain 4096x4096x4096 --sm 103", 0, r"variant: +sm_100f\.\S+_w\dx\d"),
    ("explain 4096x4096x4096 --sm 12.1", 0, r"variant: +sm_120f\.\S+_tma"),
    ("info", 0, r"sm_100f.*a model in place of tcgen05; off unless SYLVITE_ENABLE_UNTESTED=1"),
    ("explain 16x4096x14336 --sm 90 --batch-invariant", 0, r"variant: +sm_90a\.[^/]+(/1x1|/w|\n).*batch-invariant"),
    ("explain 4096x4096x4096 --sm 90 --mode bias", 0, r"variant: +sm_90a\.\S+_case1"),
    ("explain 16x28672x4096 --sm 90 --mode swiglu", 0, r"gated_linear.*16x14336x4096"),
    ("explain 64x64x64 --table missing.tuning", 2, r"can't read the tuning table"),
    ("tune", 2, r"tune needs shapes"),
    ("tune 64x63x64 --mode geglu", 2, r"it must be even"),
    ("dance", 2, r'"dance" is not a command'),
]


def main(sylvite: str) -> int:
    failed = 0
    for arguments, status, pattern in CASES:
        run = subprocess.run([sylvite, *arguments.split()], capture_output=True, text=True, check=False)
        if run.returncode != status or not re.search(pattern, run.stdout + run.stderr, re.DOTALL):
            print(f"sylvite {arguments}: wanted {status} and /{pattern}/, got {run.returncode}:")
            print(run.stdout + run.stderr)
            failed += 1
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
