"""Matches the times in `sylvite-bench --all-variants --json` with the cost model's plans."""

import itertools
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).resolve().parents[1] / "bench"))

from bench_results import read_run
from cost_model import Floats, Integers, Model, Product


@dataclass(frozen=True)
class Problem:
    """One product's plans, which were timed side by side."""

    product: Product
    group: str
    plans: Integers
    microseconds: Floats
    all_plans: Integers  # With those that were not timed.
    cublaslt_microseconds: float | None = None


def read_survey(path: Path, model: Model) -> Iterator[Problem]:
    """Leaves out row operations, wrong results, and plans that this build lacks."""
    run = read_run(path)
    shared = {key: run[key] for key in ("layout", "out", "device", "sm", "multiprocessors") if key in run}
    results = [result for result in run["results"] if result["k"] > 0]
    unknown = 0
    for product, each in itertools.groupby(results, lambda r: Product(r["m"], r["n"], r["k"], r["mode"], **shared)):
        numbers = model.plans(product)
        timed = []
        for result in each:
            if not result["right"]:
                print(f"{path}: WRONG result from {result['variant']} at {product}", file=sys.stderr)
            elif result["variant"] in numbers:
                timed.append(result)
            else:
                unknown += 1
        if timed:
            yield Problem(
                product,
                timed[0]["group"],
                np.array([numbers[result["variant"]] for result in timed], dtype=np.int64),
                np.array([result["microseconds"] for result in timed], dtype=np.float64),
                np.array(list(numbers.values()), dtype=np.int64),
                timed[0].get("cublaslt_microseconds"),
            )
    if unknown:
        print(f"{path}: {unknown} of {len(results)} times are of plans that this build lacks", file=sys.stderr)
