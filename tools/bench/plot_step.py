"""Plots where a decoding step's time goes, from what `language_model.py --trace` printed. It needs matplotlib."""

import argparse
import json
from pathlib import Path

from matplotlib import pyplot


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", type=Path)
    parser.add_argument("picture", type=Path, help="its suffix gives the format")
    options = parser.parse_args()
    steps: dict[str, dict[str, float]] = {}
    for line in options.log.read_text().splitlines():
        steps |= json.loads(line.partition("parts:")[2] or "{}")
    if not steps:
        parser.error(f"{options.log} lists no parts, but must come from `language_model.py --trace`")

    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "sylvite", "font.size": 8})
    figure, panel = pyplot.subplots(figsize=(8, 1.2 + 0.4 * len(steps)), layout="constrained")
    starts = [0.0] * len(steps)
    for part in max(steps.values(), key=len):
        times = [step.get(part, 0) for step in steps.values()]
        bars = panel.barh(list(steps), times, left=starts, label=part)
        panel.bar_label(bars, [f"{taken:.0f}" if taken >= 130 else "" for taken in times], label_type="center")
        starts = [start + taken for start, taken in zip(starts, times, strict=True)]
    panel.invert_yaxis()
    panel.set_xlabel("µs of one sequence's step")
    figure.legend(loc="outside upper center", ncols=8, frameon=False, columnspacing=1)
    figure.savefig(options.picture, metadata={"Date": None})


if __name__ == "__main__":
    main()
