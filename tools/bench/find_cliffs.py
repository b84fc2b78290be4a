"""Times drawn calls beside PyTorch's, and lists those that take far longer. The exit status is 1 if there are any."""

import argparse
import itertools
import random
import statistics
import sys
import time
from collections.abc import Iterator

import torch
from drawn_calls import CORNERS, OPERATIONS, Call, draw_call
from pytorch_peers import Sides, graph_microseconds
from torch import Tensor

MOST_ELEMENTS = {"cuda": 2**26, "cpu": 2**22}


def cpu_microseconds(sides: Sides, rounds: int = 3) -> dict[str, float]:
    times: dict[str, list[float]] = {name: [] for name in sides}
    for _, (name, work) in itertools.product(range(rounds), sides.items()):
        start = time.perf_counter()
        work()
        times[name].append((time.perf_counter() - start) * 1e6)
    return {name: statistics.median(each) for name, each in times.items()}


def values_of(result: Tensor | tuple[Tensor, Tensor]) -> Tensor:
    return result.float() if isinstance(result, Tensor) else result[0].float() * result[1]


def time_call(call: Call, device: str) -> tuple[float, float]:
    """Our time and PyTorch's. The check is coarse, since PyTorch rounds differently: the tests have the fine one."""
    ours, theirs = call.sides(device)
    actual, expected = values_of(ours()), values_of(theirs())
    if not (actual - expected).square().mean() <= 0.05**2 * expected.square().mean() + 1e-6:
        raise ValueError("the results differ")
    sides: Sides = {"Sylvite": ours, "PyTorch": theirs}
    times = graph_microseconds(sides, repeats=4, rounds=3) if device == "cuda" else cpu_microseconds(sides)
    return times["Sylvite"], times["PyTorch"]


def calls_for(options: argparse.Namespace) -> Iterator[Call]:
    if options.corners:
        yield from CORNERS
    dice = random.Random(options.seed)
    for operation in itertools.cycle(options.operations):
        yield draw_call(dice, operation, MOST_ELEMENTS[options.device])


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("operations", nargs="*", help=f"by default all: {', '.join(OPERATIONS)}")
    parser.add_argument("--device", choices=list(MOST_ELEMENTS), default="cuda")
    parser.add_argument("--time-limit", type=float, default=30, help="start no call after this many seconds (30)")
    parser.add_argument("--factor", type=float, default=2, help="a cliff takes over this many times PyTorch's time (2)")
    parser.add_argument("--seed", type=int, default=random.randrange(2**31), help="by default a fresh one")
    parser.add_argument("--corners", action="store_true", help="start with a few fixed calls that are hard to draw")
    options = parser.parse_args()
    for name in options.operations:
        if name not in OPERATIONS:
            parser.error(f'an operation is "{name}", but must be one of {", ".join(OPERATIONS)}')
    for name, value in ("--time-limit", options.time_limit), ("--factor", options.factor):
        if not value > 0:
            parser.error(f"{name} is {value}, but must be more than 0")
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("--device is cuda, but there is no GPU")
    options.operations = options.operations or OPERATIONS
    return options


def main() -> int:
    options = parse_options()
    print(f"Drawing with --seed {options.seed}. The factor is our time over PyTorch's.", flush=True)
    deadline = time.monotonic() + options.time_limit
    cliffs: list[tuple[float, str]] = []
    count = 0
    for call in itertools.takewhile(lambda _: time.monotonic() < deadline, calls_for(options)):
        try:
            ours, theirs = time_call(call, options.device)
            factor, line = ours / theirs, f"{ours / theirs:7.2f}  {call}: {ours:.1f} us, PyTorch {theirs:.1f} us"
        except (RuntimeError, ValueError) as error:
            factor, line = float("inf"), f" FAILED  {call}: {error}"
        print(line, flush=True)
        count += 1
        if factor > options.factor:
            cliffs.append((factor, line))
        if options.device == "cuda":
            torch.cuda.synchronize()  # After a kernel's fault this raises, and so ends the run.
    print(f"\n{len(cliffs)} of {count} calls fail, or take over {options.factor:g} times PyTorch's time")
    for _, line in sorted(cliffs, reverse=True):
        print(line)
    return 1 if cliffs else 0


if __name__ == "__main__":
    sys.exit(main())
