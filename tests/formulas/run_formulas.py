"""Builds random formulas, and checks each variant against float64. It prints a line for each that fails."""

import argparse
import ctypes
import multiprocessing
import os
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Each core has a process of its own.
from check_formula import Checker, Gpu, Mismatch
from draw_formula import draw_formula, seed_range
from formula import Formula
from formula_kit import RUNTIME, BuildFailure, Kit
from generated_library import CallError, Pipeline

SKIPPED = 4


def serve(options: argparse.Namespace, runtime: Path, connection: Connection) -> None:
    """Checks the libraries that it is sent, until one leaves the GPU's context in doubt."""
    ctypes.CDLL(str(runtime))
    gpu = None
    while True:
        seed, library = connection.recv()
        f = draw_formula(seed)
        try:
            pipeline = Pipeline(library, f.name)
            checker = Checker(f, pipeline, lambda step: connection.send(("step", step)), options.salt, options.may_miss)
            if not options.may_miss and not any(pipeline.variants().values()):
                raise Mismatch("no variant has a matrix instruction")
            gpu = gpu or (None if options.cpu else Gpu())
            connection.send(("passed", checker.on_device(gpu) if gpu else checker.on_host()))
        except Mismatch as error:
            connection.send(("failed", str(error)))
        except (CallError, OSError) as error:
            connection.send(("ended", str(error)))
            return


class Shard:
    """A process that checks one formula after another, and is replaced if it faults or hangs."""

    def __init__(self, options: argparse.Namespace, runtime: Path) -> None:
        self.options, self.runtime = options, runtime
        self.process: BaseProcess | None = None

    def start(self) -> None:
        if self.process is None:
            self.connection, theirs = multiprocessing.Pipe()
            context = multiprocessing.get_context("spawn")
            self.process = context.Process(target=serve, args=(self.options, self.runtime, theirs), daemon=True)
            self.process.start()
            theirs.close()

    def stop(self) -> None:
        if self.process is not None:
            self.process.kill()
            self.process.join()
            self.process = None

    def check(self, seed: int, library: Path, deadline: float) -> int:
        """How many calls were right."""
        self.start()
        self.connection.send((seed, library))
        step = "loading"
        while True:
            left = deadline - time.monotonic()
            try:
                is_ready = self.connection.poll(max(0, min(left, self.options.timeout)))
                event, detail = self.connection.recv() if is_ready else ("hung", "it hung")
            except (EOFError, ConnectionError):
                event, detail = "ended", "the process died"
            if event == "step":
                step = detail
                continue
            if event == "passed":
                return int(detail)
            if event != "failed":
                self.stop()
            if event == "hung" and left < self.options.timeout:
                raise TimeoutError
            raise Mismatch(f"{step}: {detail}")


class Run:
    def __init__(self, options: argparse.Namespace, kit: Kit, work: Path, deadline: float) -> None:
        self.options, self.kit, self.work, self.deadline = options, kit, work, deadline
        self.passed: list[Formula] = []
        self.failed: list[Formula] = []
        self.calls, self.lock = 0, threading.Lock()

    def take(self, queue: Iterator[tuple[int, Formula]]) -> None:
        shard = Shard(self.options, self.kit.folder / RUNTIME)
        shard.start()
        try:
            for position, f in queue:
                self.build_and_check(shard, f, self.options.sms[position % len(self.options.sms)].split(","))
        except TimeoutError:
            pass  # The whole run's time is up.
        finally:
            shard.stop()

    def build_and_check(self, shard: Shard, f: Formula, sms: list[str]) -> None:
        left, limit = self.deadline - time.monotonic(), self.options.build_timeout
        try:
            try:
                library = self.kit.build(f, sms, self.work, min(left, limit), self.options.may_miss)
            except TimeoutError:
                if left < limit:
                    raise
                raise BuildFailure(f"it took over {limit} s") from None
            calls = shard.check(f.seed, library, self.deadline)
        except (BuildFailure, Mismatch) as error:
            text = str(error) if self.options.verbose else " ".join(str(error).split())[:240]
            with self.lock:
                self.failed.append(f)
                print(f"{f.seed} [{f.describe()}] {'build: ' * isinstance(error, BuildFailure)}{text}", flush=True)
        else:
            with self.lock:
                self.passed.append(f)
                self.calls += calls

    def suspects(self) -> str:
        """The features that go most with failure."""
        failing = Counter(feature for f in self.failed for feature in f.features)
        every = failing + Counter(feature for f in self.passed for feature in f.features)
        worst = sorted(failing, key=lambda feature: -failing[feature] / (every[feature] + 2))[:10]
        return ", ".join(f"{feature} {failing[feature]}/{every[feature]}" for feature in worst)


def parse_options() -> argparse.Namespace:
    here = Path(__file__).parent
    is_packed = any(here.glob("*.xz"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", nargs="*", type=seed_range, help="such as 7, or 0-249; by default all of the kit's")
    parser.add_argument("--kit", type=Path, default=here if is_packed else Path("build/formulas/many"))
    parser.add_argument("--cpu", action="store_true", help="run the CPU variants, and the others only dry")
    parser.add_argument("--sms", nargs="+", default=["80,90a"], help="lists, which the formulas take in turn")
    parser.add_argument("--only", nargs="+", default=[], metavar="FEATURE", help="formulas that have any of these")
    parser.add_argument("--without", nargs="+", default=[], metavar="FEATURE", help="and none of these")
    parser.add_argument("--salt", type=int, default=0, help="draws other sizes and data for the same formulas")
    parser.add_argument("--may-miss", action="store_true", help="autoschedule all, and accept loop nests")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--time-limit", type=float, default=3600, help="seconds, after which the rest are left out")
    parser.add_argument("--timeout", type=float, default=60, help="seconds for each call")
    parser.add_argument("--build-timeout", type=float, default=240, help="seconds for each build")
    parser.add_argument("--keep", type=Path, help="a folder in which to leave the libraries and their kernels")
    parser.add_argument("--fatbinary", default=Kit.fatbinary)
    parser.add_argument("--compiler", default=Kit.compiler)
    parser.add_argument("--verbose", action="store_true", help="whole messages")
    options = parser.parse_args()
    if not any(options.kit.glob(RUNTIME + "*")):
        parser.error(f"{options.kit} has no {RUNTIME}; build the target formulas_many")
    return options


def has_gpu() -> bool:
    try:
        return bool(ctypes.CDLL("libcuda.so.1").cuInit(0) == 0)
    except OSError:
        return False


def main() -> int:
    options, start = parse_options(), time.monotonic()
    if not options.cpu and not has_gpu():
        print("There is no GPU; --cpu checks the CPU variants.")
        return SKIPPED
    kit = Kit(options.kit.absolute(), options.fatbinary, options.compiler)
    seeds = [seed for each in options.seeds for seed in each] or [
        seed for text in (kit.folder / "seeds.txt").read_text().split() for seed in seed_range(text)
    ]
    formulas = [
        f
        for f in map(draw_formula, seeds)
        if set(f.features).isdisjoint(options.without)
        and not (options.only and set(f.features).isdisjoint(options.only))
    ]
    with tempfile.TemporaryDirectory() as scratch:
        kit.unpack(Path(scratch))
        run = Run(options, kit, (options.keep or Path(scratch)).absolute(), start + options.time_limit)
        jobs, queue = max(1, min(options.jobs, len(formulas))), enumerate(formulas)
        with ThreadPoolExecutor(jobs) as pool:
            list(pool.map(run.take, [queue] * jobs))
    left_out = len(formulas) - len(run.passed) - len(run.failed)
    print(
        f"{len(run.passed)} formulas passed, in {run.calls} calls; {len(run.failed)} failed; "
        f"{left_out} left out for want of time; {time.monotonic() - start:.0f} s"
    )
    if run.failed:
        print("Failed:", *sorted(f.seed for f in run.failed), f"\nBy feature: {run.suspects()}")
    return 1 if run.failed or not run.passed else 0


if __name__ == "__main__":
    sys.exit(main())
