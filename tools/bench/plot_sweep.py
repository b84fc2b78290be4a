"""Plots time against M, beside the peer's, from `sylvite-bench --sweep NxK --json`. It needs matplotlib."""

import argparse
from collections import defaultdict
from pathlib import Path
from typing import Any

from bench_results import read_run
from matplotlib import pyplot

Sweep = tuple[str, int, int]  # The mode, N and K.
PEER_NAMES = {"cublaslt": "cuBLASLt"}


def sweeps_in(run: dict[str, Any]) -> dict[Sweep, list[dict[str, Any]]]:
    sweeps = defaultdict(list)
    for result in sorted(run["results"], key=lambda result: result["m"]):
        if result["group"] == "sweep":
            sweeps[result["mode"], result["n"], result["k"]].append(result)
    return sweeps


def plot_times(panel: Any, results: list[dict[str, Any]]) -> None:
    peer = results[0]["peer"]
    for key, name, color in (
        ("peer_microseconds", PEER_NAMES.get(peer, peer), "tab:gray"),
        ("microseconds", "Sylvite", "tab:blue"),
    ):
        if timed := [result for result in results if result[key]]:
            panel.plot([r["m"] for r in timed], [r[key] for r in timed], label=name, color=color, linewidth=1)
    panel.set(xlabel="M", ylabel="µs", xlim=(0, None), ylim=(0, None))
    panel.grid(alpha=0.3)
    panel.legend()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("picture", type=Path, help="its suffix gives the format")
    options = parser.parse_args()
    try:
        run = read_run(options.results)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    sweeps = sweeps_in(run)
    if not sweeps:
        parser.error(f"{options.results} has no sweep, but must come from `sylvite-bench --sweep`")

    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "sylvite", "font.size": 8})
    size = (8, 0.4 + 2.8 * len(sweeps))
    figure, panels = pyplot.subplots(len(sweeps), squeeze=False, figsize=size, layout="constrained")
    for panel, ((mode, n, k), results) in zip(panels[:, 0], sweeps.items(), strict=True):
        plot_times(panel, results)
        panel.set_title(f"{mode}, M×{n}×{k}, on an {run['device']}")
    figure.savefig(options.picture, metadata={"Date": None})


if __name__ == "__main__":
    main()
