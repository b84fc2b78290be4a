"""The parts of the benchmark that need no GPU. SYLVITE_BUILD is the build's folder."""

import csv
import json
import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

TOOLS = Path(__file__).resolve().parents[2] / "tools"
BENCH = Path(os.environ.get("SYLVITE_BUILD", TOOLS.parent / "build")) / "bin/sylvite-bench"
needs_bench = pytest.mark.skipif(not BENCH.exists(), reason="sylvite-bench was not built")

Shape = tuple[str, int, int, int]


def run(*command: object) -> subprocess.CompletedProcess[str]:
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)


def listed(arguments: str) -> list[Shape]:
    done = run(BENCH, "--list", *arguments.split())
    assert done.returncode == 0, done.stderr
    rows = csv.DictReader(done.stdout.splitlines())
    return [(row["group"], int(row["m"]), int(row["n"]), int(row["k"] or 0)) for row in rows]


def is_in_band(size: int, band: str) -> bool:
    least, most = map(int, band.split("-"))
    return least <= size <= most


@needs_bench
def test_drawn_products_fill_each_band_with_models_weights() -> None:
    shapes = listed("--draw 2000 --seed 1 --mode bf16,fp8-block")
    assert [band for band, *_ in shapes] == ["1-128", "129-512", "513-1536", "1537-8192"] * 2000
    assert all(is_in_band(m, band) and 768 <= n <= 262144 and 768 <= k <= 29568 for band, m, n, k in shapes)
    counts = Counter(m for band, m, _, _ in shapes if band == "1-128")
    assert len(counts) == 128 and max(counts.values()) < 35
    llama = {(6144, 4096), (4096, 4096), (28672, 4096), (4096, 14336), (128256, 4096)}
    assert llama < {(n, k) for _, _, n, k in shapes}


@needs_bench
def test_the_seed_is_fresh_and_repeats_a_draw(tmp_path: Path) -> None:
    first, second = (run(BENCH, "--list", "--draw", 5) for _ in range(2))
    assert first.stdout != second.stdout
    seed = re.findall(r"--seed (\d+)", first.stderr)[0]
    assert run(BENCH, "--list", "--draw", 5, "--seed", seed).stdout == first.stdout
    (tmp_path / "shapes.csv").write_text(first.stdout)
    assert run(BENCH, "--list", "--shapes", tmp_path / "shapes.csv").stdout == first.stdout
    assert listed("--random 5") == listed("--random 5 --seed 1")


@needs_bench
@pytest.mark.parametrize(
    ("arguments", "place", "step"),
    [
        ("--step 4", 1, 4),
        ("--layout mk,kn", 1, 1),
        ("--layout km,nk", 1, 8),
        ("--layout km,kn --step 1", 1, 1),
        ("--layout km,kn --tokens k", 3, 1),
        ("--tokens k", 3, 8),
    ],
)
def test_tokens_keep_operands_aligned_unless_a_step_is_given(arguments: str, place: int, step: int) -> None:
    tokens = [(shape[0], int(shape[place])) for shape in listed(f"--draw 50 --seed 2 {arguments}")]
    assert all(count % step == 0 and is_in_band(count, band) for band, count in tokens)
    assert any(count % (2 * step) for _, count in tokens)


@needs_bench
def test_a_limit_on_work_keeps_the_count() -> None:
    shapes = listed("--draw 30 --max-gflop 100")
    assert len(shapes) == 120 and all(2 * m * n * k <= 100e9 for _, m, n, k in shapes)


@needs_bench
def test_drawn_rows_have_odd_widths_and_exceed_l2() -> None:
    shapes = listed("--draw 20 --seed 3 --mode softmax,sum")
    assert len(shapes) == 80 and any(width % 2 for _, _, width, _ in shapes)
    assert all(k == 0 and is_in_band(width, band) and rows * width > 120e6 for band, rows, width, k in shapes)


@needs_bench
def test_a_sweep_has_both_sides_of_each_edge() -> None:
    assert [m for _, m, _, _ in listed("--sweep 64x32 --step 1")] == list(range(1, 2049))
    shapes = listed("--sweep 64x32,128x16")
    assert [shape[1] for shape in shapes[:5]] == [1, 16, 17, 32, 33] and shapes[-1] == ("sweep", 2048, 128, 16)


@needs_bench
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--draw 0", '--draw is "0", but must be'),
        ("--draw 1 --step 129", '--step is "129", but must be'),
        ("--draw 1 --tokens n", '--tokens is "n", but must be m or k'),
        ("--draw 1 --max-gflop 1", "--max-gflop is 1, but must leave some shapes in the band 1537-8192"),
        ("--step 4", "--step needs --draw or --sweep"),
        ("--sweep 1x2x3", '--sweep has "1x2x3", but takes weights as NxK'),
        ("--replay-time 0", '--replay-time is "0", but must be'),
        ("--time-limit soon", '--time-limit is "soon", but must be'),
    ],
)
def test_bad_arguments_are_refused_before_the_gpu_is_needed(arguments: str, message: str) -> None:
    done = run(BENCH, *arguments.split())
    assert done.returncode == 2 and message in done.stderr


@pytest.mark.parametrize("script", ["plot_sweep.py", "plot_ratios.py"])
def test_a_run_that_was_cut_short_is_plotted(script: str, tmp_path: Path) -> None:
    shared = {"group": "sweep", "n": 64, "k": 32, "mode": "bf16", "peer": "cublaslt", "microseconds": 2}
    results = [shared | {"m": m, "peer_microseconds": peer, "ratio": peer} for m, peer in ((1, None), (4, 1), (8, 1))]
    text = '{"device": "H0", "results": [\n' + ",\n".join(map(json.dumps, results))
    (tmp_path / "run.json").write_text(text[:-9])
    done = run(sys.executable, TOOLS / "bench" / script, tmp_path / "run.json", tmp_path / "plot.svg")
    assert done.returncode == 0, done.stderr
    assert "×64×32" in (tmp_path / "plot.svg").read_text()


def test_cliffs_are_listed_on_the_cpu() -> None:
    arguments = "--device cpu --seed 1 --time-limit 2 --factor 0.0001"
    done = run(sys.executable, TOOLS / "bench/find_cliffs.py", *arguments.split())
    assert done.returncode == 1 and re.search(r"\n([1-9]\d*) of \1 calls", done.stdout), done.stderr
    assert "FAILED" not in done.stdout
