"""Plots the products' ratios from `sylvite-bench --json`. It needs matplotlib."""

import argparse
from pathlib import Path

from bench_results import read_run
from matplotlib import pyplot

WIDEST = 1.6  # Larger ratios are drawn at the edge, with their value.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("picture", type=Path, help="its suffix gives the format")
    options = parser.parse_args()
    run = read_run(options.results)
    results = [result for result in run["results"] if result["k"] and result["ratio"]]
    labels = ["{group}  {m}×{n}×{k}".format(**result) for result in results]
    rows = list(dict.fromkeys(labels))
    modes = list(dict.fromkeys(result["mode"] for result in results))

    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "sylvite", "font.size": 8})
    size = (2 + 2.6 * len(modes), 1 + 0.16 * len(rows))
    figure, panels = pyplot.subplots(1, len(modes), sharey=True, squeeze=False, figsize=size, layout="constrained")
    for panel, mode in zip(panels[0], modes, strict=True):
        for label, result in zip(labels, results, strict=True):
            if result["mode"] != mode:
                continue
            row, ratio = rows.index(label), result["ratio"]
            panel.barh(row, min(ratio, WIDEST) - 1, left=1, color="tab:blue" if ratio >= 1 else "tab:red")
            if ratio > WIDEST:
                panel.text(WIDEST, row, f"{ratio:.1f} ", color="white", ha="right", va="center", size=7)
        panel.axvline(1, color="black", linewidth=0.6)
        panel.grid(axis="x", alpha=0.3)
        panel.set(title=mode, xlim=(0.7, WIDEST), ylim=(len(rows), -1), yticks=range(len(rows)))
    panels[0][0].set_yticklabels(rows)
    figure.supxlabel(f"The peer's time over Sylvite's, on an {run['device']}")
    figure.savefig(options.picture, metadata={"Date": None})


if __name__ == "__main__":
    main()
