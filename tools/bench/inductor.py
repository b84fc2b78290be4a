"""Times Inductor on Sylvite beside Inductor on Triton, and checks both, by the method in docs/inductor.md."""

import argparse
import copy
import multiprocessing
import os
import random
import statistics
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import fnmatch
from typing import Any

import torch
from inductor_graphs import GRAPHS, Inputs, check
from pytorch_peers import BANDS, graph_microseconds, parse_with_seed
from torch import Tensor
from torch._inductor.compile_fx import compile_fx

DTYPES = (torch.bfloat16, torch.float32)
MOST_CALLS = 32


@dataclass(frozen=True)
class Case:
    graph: str
    dtype: torch.dtype
    rows: int
    seed: int

    def inputs(self) -> list[Tensor]:
        return GRAPHS[self.graph].make(Inputs(self.rows, random.Random(self.seed), self.dtype, "cuda"))


def draw_cases(chance: random.Random, pattern: str, repeats: int) -> list[Case]:
    """Each graph takes the bands in turn, from one drawn at random."""
    cases = []
    for name in GRAPHS:
        first = chance.randrange(len(BANDS))
        for turn in range(repeats * len(DTYPES)):
            band = BANDS[(first + turn + turn // len(BANDS)) % len(BANDS)]
            cases.append(Case(name, DTYPES[turn % 2], chance.randint(*band), chance.getrandbits(32)))
    return [case for case in cases if fnmatch(case.graph, pattern)]


class Side:
    """A graph that is compiled at once, but runs eagerly until it `is_live`.

    Triton tunes a kernel at its first launch, and would choose badly while other processes use the GPU.
    """

    def __init__(self, case: Case, backend: str) -> None:
        self.is_live = False

        def compile_graph(graph: Any, inputs: Any) -> Callable[..., Any]:
            compiled: Any = compile_fx(copy.deepcopy(graph), inputs, config_patches={"cuda_backend": backend})
            return lambda *tensors: (compiled if self.is_live else graph)(*tensors)

        self.call = torch.compile(GRAPHS[case.graph].function, fullgraph=True, dynamic=False, backend=compile_graph)
        self.call(*case.inputs())


def time_sides(case: Case, sides: list[Side]) -> list[float]:
    """The calls take turns on enough sets of tensors that L2 can't hold them all, unless they are small."""
    sets = [case.inputs()]
    for side in sides:
        side.is_live = True
        check(side.call, GRAPHS[case.graph].function, sets[0])
    size = sum(x.nbytes for x in sets[0])
    copies = min(-(-2 * torch.cuda.get_device_properties().L2_cache_size // size), MOST_CALLS)
    sets += [case.inputs() for _ in range(copies - 1)]
    calls = max(min(2**30 // size, MOST_CALLS), 4)  # A short graph would wait for the host to launch it.

    def each(side: Side) -> Callable[[], object]:
        return lambda: [side.call(*sets[call % copies]) for call in range(calls)]

    return list(graph_microseconds({"ours": each(sides[0]), "theirs": each(sides[1])}, calls, 1, 9).values())


def work(cases: Any, results: Any, all_compiled: Any, gpu: Any) -> None:
    """Compiling takes most of the time, so processes share it out. They then time their cases one at a time."""
    import sylvite.compiler

    sylvite.compiler.enable_inductor()
    torch._dynamo.config.recompile_limit = 1000
    compiled = []
    for case in iter(cases.get, None):
        try:
            compiled.append((case, [Side(case, "halide"), Side(case, "triton")]))
        except Exception:
            results.put((case, traceback.format_exc(limit=-2)[-800:]))
        torch.cuda.empty_cache()
    all_compiled.wait()
    for case, sides in compiled:
        with gpu:
            try:
                results.put((case, time_sides(case, sides)))
            except Exception:
                results.put((case, traceback.format_exc(limit=-2)[-800:]))
            torch.cuda.empty_cache()


def summary(ratios: list[float]) -> str:
    return f"{statistics.geometric_mean(ratios):.2f} ({min(ratios):.2f}) of {len(ratios)}" if ratios else "none"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graphs", nargs="?", default="*", help="a pattern of names")
    parser.add_argument("--repeats", type=int, default=1, help="shapes for each graph and type")
    parser.add_argument("--processes", type=int, default=len(os.sched_getaffinity(0)))
    arguments = parse_with_seed(parser)
    print(f"{torch.cuda.get_device_name()}, seed {arguments.seed}")
    cases = draw_cases(random.Random(arguments.seed), arguments.graphs, arguments.repeats)

    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    context = multiprocessing.get_context("spawn")
    waiting, results = context.Queue(), context.Queue()
    for item in [*cases, *[None] * arguments.processes]:
        waiting.put(item)
    shared = (waiting, results, context.Barrier(arguments.processes), context.Lock())
    for _ in range(arguments.processes):
        context.Process(target=work, args=shared, daemon=True).start()

    ratios: dict[Case, float] = {}
    for case, result in (results.get() for _ in cases):
        title = f"{case.graph:22} {str(case.dtype).removeprefix('torch.'):8} {case.rows:5} rows"
        if isinstance(result, str):
            print(f"{title} FAILED {result}", flush=True)
            continue
        ratios[case] = result[1] / result[0]
        print(f"{title} {result[0]:8.2f} us, Triton {result[1]:8.2f}: {ratios[case]:.2f}", flush=True)
    print("Triton's time over ours, as the geometric mean and the least:", summary(list(ratios.values())))
    print(f"  the median: {statistics.median(ratios.values() or [0]):.2f}")
    for dtype in DTYPES:
        print(f"  {dtype}:", summary([ratio for case, ratio in ratios.items() if case.dtype == dtype]))
    for least, most in BANDS:
        print(
            f"  {least} to {most} rows:",
            summary([ratio for case, ratio in ratios.items() if least <= case.rows <= most]),
        )
    if len(ratios) < len(cases):
        raise SystemExit(f"{len(cases) - len(ratios)} cases failed")


if __name__ == "__main__":
    main()
