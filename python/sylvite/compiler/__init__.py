"""Builds Halide's Python generators ahead of time. It needs the extra `compiler`. See docs/python_generators.md."""

from sylvite.compiler._bridge import BuildError
from sylvite.compiler._build import Library, build
from sylvite.compiler._fp8 import (
    decode_e2m1,
    decode_e4m3,
    decode_e5m2,
    decode_e8m0,
    encode_e2m1,
    encode_e4m3,
    encode_e5m2,
)
from sylvite.compiler._hand_schedules import (
    schedule_blocks,
    schedule_chain,
    schedule_decoded_matmul,
    schedule_folded_matmul,
    schedule_fp8_matmul,
    schedule_matmul,
    schedule_row_totals,
    schedule_rows,
    schedule_weight_only_matmul,
)
from sylvite.compiler._inductor import enable_inductor
from sylvite.compiler._schedule import Schedule, Sm

__all__ = [
    "BuildError",
    "Library",
    "Schedule",
    "Sm",
    "build",
    "decode_e2m1",
    "decode_e4m3",
    "decode_e5m2",
    "decode_e8m0",
    "enable_inductor",
    "encode_e2m1",
    "encode_e4m3",
    "encode_e5m2",
    "schedule_blocks",
    "schedule_chain",
    "schedule_decoded_matmul",
    "schedule_folded_matmul",
    "schedule_fp8_matmul",
    "schedule_matmul",
    "schedule_row_totals",
    "schedule_rows",
    "schedule_weight_only_matmul",
]
