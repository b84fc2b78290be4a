"""Checks each form of product against float64, and times it beside its peers, by the method in docs/performance.md.

A line has the operands' shapes, our time and variant, and for each peer its time over ours, and its time.
"""

import argparse
import ctypes
import fnmatch
import multiprocessing
import random
import statistics
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path

import torch
from chain_cases import CHAINS
from form_cases import PRODUCTS, ROUNDING, Case, Draw, Expected
from generated_library import CallError, CTensor, Pipeline, describe
from torch import Tensor

Arguments = Sequence[Tensor | float]
FORMS = PRODUCTS | CHAINS
ROTATED_BYTES = 150e6  # Three times L2.
MOST_SETS = 32
MILLISECONDS_A_SIDE = 30


def has_form(library: Path, name: str) -> bool:
    return hasattr(ctypes.CDLL(str(library.absolute())), f"form_{name.partition('.')[0]}_pipeline")


def describe_tensor(tensor: Tensor) -> CTensor:
    type_name = str(tensor.dtype).removeprefix("torch.")
    return describe(tensor.data_ptr(), type_name, tensor.is_cuda, tensor.shape, tensor.stride())


def fault_in(expected: Expected) -> str | None:
    relative = ROUNDING[expected.actual.dtype] if expected.relative is None else expected.relative
    actual, exact = expected.actual.double(), expected.exact
    is_wrong = ~((actual - exact).abs() <= expected.absolute + relative * exact.abs())
    if not is_wrong.any():
        return None
    first = tuple(int(each) for each in torch.unravel_index(is_wrong.flatten().byte().argmax(), is_wrong.shape))
    return f"{int(is_wrong.sum())} of {is_wrong.numel()}, first at {first}: {actual[first]:.6g} for {exact[first]:.6g}"


def rotations(arguments: Arguments) -> list[Arguments]:
    """Enough copies that none is in L2 when its turn comes."""
    size = sum(each.nbytes for each in arguments if isinstance(each, Tensor))
    count = min(MOST_SETS, int(ROTATED_BYTES // size) + 1)
    copies = [[each.clone() if isinstance(each, Tensor) else each for each in arguments] for _ in range(count - 1)]
    return [arguments, *copies]


class Side:
    """A graph of calls, on each set of arguments in turn."""

    def __init__(self, function: Callable[..., object], sets: list[Arguments]) -> None:
        self.sets, self.calls = sets, len(sets) * -(-4 // len(sets))
        self.events: list[list[torch.Event]] = []
        function(*sets[0])
        self.graph = torch.cuda.CUDAGraph()
        self.graph.capture_begin()
        for call in range(self.calls):
            function(*sets[call % len(sets)])
        self.graph.capture_end()

    def replay(self) -> None:
        self.events.append([torch.Event("cuda", enable_timing=True) for _ in range(2)])
        self.events[-1][0].record()
        self.graph.replay()
        self.events[-1][1].record()

    def take_milliseconds(self) -> float:
        torch.cuda.synchronize()
        events, self.events = self.events, []
        return statistics.median(start.elapsed_time(end) for start, end in events)


def microseconds(sides: dict[str, Side]) -> dict[str, float]:
    order = list(sides.values())
    for side in order:
        side.replay()
    slowest = max([side.take_milliseconds() for side in order])
    order[0].graph.replay()  # So that the GPU is busy, and the next launch costs nothing.
    for _ in range(max(4, min(16, int(MILLISECONDS_A_SIDE / slowest)))):
        for side in order:
            side.replay()
        order.reverse()
    return {name: side.take_milliseconds() * 1000 / side.calls for name, side in sides.items()}


class Bench:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.device = options, "cpu" if options.cpu else "cuda"
        self.stream, self.workspace = 0, (0, 0)
        if not options.cpu:
            torch.backends.cudnn.benchmark = True
            torch.cuda.set_stream(torch.cuda.Stream())  # type: ignore[no-untyped-call]
            self.stream = torch.cuda.current_stream().cuda_stream
            self.scratch = torch.empty(2**29, dtype=torch.uint8, device="cuda")
            self.workspace = self.scratch.data_ptr(), self.scratch.nbytes

    def pipeline(self, name: str) -> Pipeline:
        return Pipeline(self.options.library, f"form_{name.partition('.')[0]}")

    def call(self, pipeline: Pipeline, variant: str | None, *arguments: Tensor | float) -> str:
        described = [describe_tensor(each) if isinstance(each, Tensor) else each for each in arguments]
        return pipeline.run(described, variant, self.stream, self.workspace)

    def check(self, pipeline: Pipeline, variant: str | None, case: Case) -> tuple[str, str | None]:
        """The variant that ran, and what is wrong with its result."""
        for output in case.outputs:
            output.view(torch.uint8).fill_(255)  # NaN, in each float type.
        chosen = self.call(pipeline, variant, *case.inputs, *case.outputs)
        return chosen, next(filter(None, map(fault_in, case.expected())), None)

    def check_variants(self, pipeline: Pipeline, case: Case) -> tuple[dict[str | None, str], bool]:
        """What ran for each variant that was forced, or for None, and whether all were right."""
        ran, is_right = {}, True
        forced = pipeline.variants() if self.options.all_variants and not self.options.cpu else {}
        for variant in (None, *forced):
            try:
                ran[variant], fault = self.check(pipeline, variant, case)
            except CallError as error:
                if variant is not None and error.is_refusal:
                    continue
                raise CallError(0, f"{case.shape}, {variant or 'unforced'}: {error}") from None
            except RuntimeError as error:
                raise RuntimeError(f"{case.shape}, {variant or 'unforced'}: {error}") from None
            if fault is not None:
                print(f"  WRONG {case.shape} {ran[variant]}: {fault}", flush=True)
                is_right = False
        return ran, is_right

    def peers(self, case: Case) -> dict[str, Callable[..., object]]:
        found: dict[str, Callable[..., object]] = {}
        for name, peer in case.peers.items():
            if not isinstance(peer.function, str):
                found[name] = peer.function
            elif has_form(self.options.library, peer.function):
                found[name] = partial(self.call, self.pipeline(peer.function), None)
        return found

    def time(self, pipeline: Pipeline, case: Case, ran: dict[str | None, str]) -> dict[str, float]:
        """Prints and returns each peer's time over ours."""
        sets, peers = rotations([*case.inputs, *case.outputs]), self.peers(case)
        sides = {variant or "ours": Side(partial(self.call, pipeline, variant), sets) for variant in ran}
        sides |= {name: Side(function, rotations(case.peers[name].arguments)) for name, function in peers.items()}
        times = microseconds(sides)
        slowest_first = sorted(peers, key=lambda name: -times[name])
        theirs = {name.partition("#")[0]: times[name] * case.peers[name].share for name in slowest_first}
        cells = " ".join(f"{name} {taken / times['ours']:.2f} ({taken:.1f})" for name, taken in theirs.items())
        print(f"  {case.shape}: {times['ours']:.1f} us {ran[None].replace('sm_90a.', '')}; {cells}")
        if forced := sorted((times[variant], chosen) for variant, chosen in ran.items() if variant):
            print("    " + ", ".join(f"{chosen.replace('sm_90a.', '')} {taken:.1f}" for taken, chosen in forced))
        sys.stdout.flush()
        return {name: taken / times["ours"] for name, taken in theirs.items()}

    def run(self, name: str) -> tuple[bool, str]:
        """Whether the form was right, and a summary."""
        pipeline, options = self.pipeline(name), self.options
        ratios, checks, is_right = defaultdict(list), 0, True
        for index in range(options.shapes):
            chance = random.Random(f"{options.seed} {name} {index}")
            torch.manual_seed(chance.getrandbits(32))
            case = FORMS[name](Draw(chance, index, self.device, options.small))
            ran, agrees = self.check_variants(pipeline, case)
            checks, is_right = checks + len(ran), is_right and agrees
            if options.cpu:
                for peer, function in self.peers(case).items():
                    function(*case.peers[peer].arguments)
            elif case.peers and not options.small:
                for peer, ratio in self.time(pipeline, case, ran).items():
                    ratios[peer].append(ratio)
        means = (
            f"of {peer}: mean {statistics.geometric_mean(each):.2f}, least {min(each):.2f}"
            for peer, each in ratios.items()
        )
        return is_right, "; ".join((f"{checks} right" if is_right else "WRONG", *means))


def work(options: argparse.Namespace, names: list[str], results: Connection) -> None:
    bench = Bench(options)
    results.send("the CPU" if options.cpu else torch.cuda.get_device_name())
    for name in names:
        if not options.small:
            print(name, flush=True)
        try:
            results.send((*bench.run(name), True))
        except RuntimeError as error:
            results.send((False, f"FAILED {str(error).splitlines()[0]}", False))
            return


def run_in_workers(options: argparse.Namespace, names: list[str]) -> dict[str, tuple[bool, str]]:
    """A fault spoils a process's GPU context, so the forms after it get a new process."""
    summaries: dict[str, tuple[bool, str]] = {}
    while remaining := names[len(summaries) :]:
        results, sender = multiprocessing.Pipe(duplex=False)
        worker = multiprocessing.get_context("fork").Process(target=work, args=(options, remaining, sender))
        worker.start()
        sender.close()
        device = results.recv()
        if not summaries:
            print(f"On {device}, with --seed {options.seed}", flush=True)
        for name in remaining:
            try:
                has_ended = results.poll(options.timeout)
                is_right, summary, goes_on = results.recv() if has_ended else (False, "FAILED to end in time", False)
            except EOFError:
                is_right, summary, goes_on = False, "FAILED: its process died", False
            summaries[name] = is_right, summary
            if not is_right:
                print(f"  {name}: {summary}", flush=True)
            if not goes_on:
                break
        worker.kill()
        worker.join()
    return summaries


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("forms", nargs="*", default=["*"], help=f"names or patterns, of: {', '.join(FORMS)}")
    parser.add_argument("--library", type=Path, default=Path("build/lib/libsylvite_forms.so"))
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="a fresh one by default")
    parser.add_argument("--shapes", type=int, help="for each form: 4, or 8 small ones")
    parser.add_argument("--all-variants", action="store_true", help="also force each variant that takes the shape")
    parser.add_argument("--small", action="store_true", help="only check, at the edges of tiles")
    parser.add_argument("--cpu", action="store_true", help="as --small, on the CPU variants")
    parser.add_argument("--timeout", type=float, default=20, help="seconds for each form")
    options = parser.parse_args()
    options.small |= options.cpu
    options.shapes = options.shapes or (8 if options.small else 4)
    if not options.library.exists():
        parser.error(f"{options.library} is missing; build the target sylvite_forms")
    built = [name for name in FORMS if has_form(options.library, name)]
    names: dict[str, None] = {}
    for pattern in options.forms:
        matches = fnmatch.filter(built, pattern) + fnmatch.filter(built, f"{pattern}.*")
        if not matches:
            parser.error(f"no form matches {pattern}; the library has {', '.join(built)}")
        names |= dict.fromkeys(matches)
    try:
        summaries = run_in_workers(options, list(names))
    except EOFError:
        parser.error("the GPU could not be started; without one, give --cpu")
    print(*(f"{name:22} {summary}" for name, (_, summary) in summaries.items()), sep="\n")
    return 0 if all(is_right for is_right, _ in summaries.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
