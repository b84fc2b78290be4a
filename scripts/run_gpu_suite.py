#!/usr/bin/env python3
"""Runs the tests that pack_gpu_suite.sh packed, on a Hopper GPU and every core.

parts:
  python     tests/python, less those on the CPU; it needs PyTorch, pytest and pytest-xdist
  ptx        the sweep of every sm_80 and sm_89 variant, which the driver must first compile
  sweep      the sweep of every sm_90a variant
  endurance  random calls, and a context made again
  runtime    the runtime's tests
  folds      the tests of folds over tuples
  losses     the tests of fused losses
  alone      the tests that need the card to themselves, one at a time
  blackwell  Blackwell's kernels, on Hopper; it needs NVRTC, and runs only if it is named
"""

import argparse
import os
import re
import signal
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import TextIO
from xml.etree import ElementTree

USUAL_PARTS = ["python", "ptx", "sweep", "endurance", "runtime", "folds", "losses", "alone"]
# What a machine with one GPU, no network and no toolkit can't test.
EXPECTED_SKIPS = [
    "the model can't be downloaded",
    "there is no cuBLAS",
    "two GPUs",
    "compressed_tensors",
    "could not import 'halide'",
    "fetches its kernels",
]
# Those of pytest's tests whose device is the CPU need no GPU, and scripts/test.sh runs them.
NOT_ON_THE_CPU = "not ([cpu] or [cpu- or -cpu- or -cpu])"
SWEEP_CASES = 14
CORES = len(os.sched_getaffinity(0))
# The driver makes one context at a time, which is most of a short test's life. More of them would only wait.
SHORT_TESTS_AT_ONCE = max(CORES // 3, 1)


@dataclass
class Job:
    part: str
    name: str
    command: list[str]
    report: Path | None = None  # Where it writes JUnit's XML.


@dataclass
class Result:
    job: Job
    seconds: float
    output: str
    passed: int = 0
    failures: list[str] = field(default_factory=list)
    skips: list[str] = field(default_factory=list)


class Suite:
    """The unpacked archive, and the programs that make up each part."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.variants = self.ask("bin/sylvite", "kernels")
        self.reports = (root / f"report{number}.xml" for number in range(sys.maxsize))
        torch = find_spec("torch")
        self.lacks_bytecode = torch is not None and not Path(torch.cached or "").is_file()

    def environment(self, part: str) -> dict[str, str]:
        if part == "python":
            own_bytecode = {"PYTHONPYCACHEPREFIX": str(self.root / "bytecode"), "PYTHONDONTWRITEBYTECODE": ""}
            return {
                **os.environ,
                **(own_bytecode if self.lacks_bytecode else {}),
                "PYTHONPATH": str(self.root / "python"),
                "SYLVITE_LANGUAGE_MODEL": str(self.root / "bin/08_language_model"),
                "OMP_NUM_THREADS": "2",
                # With no network, the hub's client would retry for minutes. A model that is cached is still used.
                "HF_HUB_OFFLINE": "1",
                # Else Inductor first builds a probe for each of the CPU's instruction sets, and starts a pool.
                "TORCHINDUCTOR_VEC_ISA_OK": "1",
                "TORCHINDUCTOR_COMPILE_THREADS": "1",
            }
        # cuBLAS and NVRTC come from a toolkit, or from the wheels that PyTorch brings.
        libraries = [
            os.environ.get("LD_LIBRARY_PATH"),
            os.environ.get("CUDA_HOME", "/usr/local/cuda") + "/lib64",
            sysconfig.get_path("platlib") + "/nvidia/cu13/lib",
        ]
        return {
            **os.environ,
            "LD_LIBRARY_PATH": ":".join(filter(None, libraries)),
            # Each check takes large arrays and frees them. Keeping that memory saves faulting it in again.
            "GLIBC_TUNABLES": "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=4000000000",
        }

    def ask(self, *command: str) -> str:
        return subprocess.check_output(command, cwd=self.root, env=self.environment(""), text=True, timeout=60)

    def compile_python(self, limit: float) -> None:
        """Where PyTorch was installed with no bytecode, each process would spend 20 seconds compiling it."""
        specs = [find_spec(package) for package in ("torch", "sympy", "transformers", "peft", "accelerate")]
        folders = [str(Path(spec.origin).parent) for spec in specs if spec and spec.origin]
        unused = r"/(tests|testing/_internal|transformers/models/(?!auto/))"
        command = [sys.executable, "-m", "compileall", "-qq", f"-j{CORES}", "-x", unused, *folders]
        subprocess.run(command, env=self.environment("python"), timeout=limit, check=False)

    def has(self, architecture: str) -> bool:
        return f" {architecture}" in self.variants

    def jobs(self, part: str) -> Iterator[Job]:
        if part == "python":
            report = next(self.reports)
            pytest = [sys.executable, "-m", "pytest", "-q", "--durations=10", f"--junitxml={report}"]
            workers = ["-n", str(max(CORES // 2, 1)), "--dist=worksteal"]
            yield Job(part, "tests/python", [*pytest, *workers, "-k", NOT_ON_THE_CPU, "tests/python"], report)
        elif part == "ptx":
            yield from self.sweep(part, ["bin/sylvite", "selftest"], "sm_8", SWEEP_CASES)
        elif part == "sweep":
            yield from self.sweep(part, ["bin/sylvite", "selftest"], "sm_90a", SWEEP_CASES)
        elif part == "alone":
            for program in ("runtime", "endurance"):
                yield from self.catch_tests(part, program, "[gpu][alone]")
        elif part == "blackwell":
            yield from self.blackwell()
        else:
            yield from self.catch_tests(part, part, "[gpu]~[alone]~[sweep]")

    def sweep(self, part: str, selftest: list[str], architecture: str, cases: int) -> Iterator[Job]:
        shards = CORES if self.has(architecture) else 0
        for shard in range(shards):
            options = [f"--cases={cases}", f"--shard={shard}", f"--shards={shards}"]
            yield Job(part, f"{architecture}, shard {shard}", [*selftest, *options, architecture])

    def catch_tests(self, part: str, program: str, tags: str) -> Iterator[Job]:
        """A process for each, as under CTest: some need to make the first call, and a trap ends a context."""
        path = f"bin/{program}_tests"
        for listed in ElementTree.fromstring(self.ask(path, "--list-tests", "--reporter=xml", tags)).iter("Name"):
            name, report = listed.text or "", next(self.reports)
            escaped = re.sub(r'([][,\\*~"])', r"\\\1", name)
            yield Job(part, name, [path, escaped, "--reporter=console", f"--reporter=junit::out={report}"], report)

    def blackwell(self) -> Iterator[Job]:
        program = ["bin/blackwell_on_hopper", "kernels", "tests/blackwell/tcgen05_model.cuh"]
        for sm in ("100", "120"):
            yield from self.sweep("blackwell", [*program, sm], f"sm_{sm}f", 10)
        if self.has("sm_100f"):
            for fault in self.ask(*program, "faults").split():
                yield Job("blackwell", f"the planted fault {fault}", [*program, "fault", fault])

    def run(self, job: Job, limit: float) -> Result:
        start = time.monotonic()
        process = subprocess.Popen(
            # The Python tests take longest, so the others give way to them.
            job.command if job.part in ("python", "alone") else ["nice", *job.command],
            cwd=self.root,
            env=self.environment(job.part),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            start_new_session=True,
        )
        try:
            output, ending = process.communicate(timeout=limit)[0], ""
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            output, ending = process.communicate()[0], f"it did not end in {limit:g} seconds"
        result = Result(job, time.monotonic() - start, output)
        if job.report is None:
            read_selftest(result, process.returncode)
        elif process.returncode >= 0 and job.report.exists():
            read_junit(result, job.report)
        # Catch2 exits with 4 if it skipped everything.
        is_explained = result.failures or (process.returncode in (0, 4) and result.skips)
        if ending or not (is_explained or (process.returncode == 0 and result.passed > 0)):
            result.failures.append(ending or f"it exited with {process.returncode}: {output[-600:]}")
        return result


def read_selftest(result: Result, status: int) -> None:
    result.passed = len(re.findall(r"^(?:ok |Caught)", result.output, re.MULTILINE))
    result.failures = re.findall(r"^FAILED +(.*)", result.output, re.MULTILINE)
    skipped = re.search(r"[1-9]\d* skipped$", result.output, re.MULTILINE)
    if skipped or status == 4:
        result.skips.append("this GPU can't run some of its variants")


def read_junit(result: Result, report: Path) -> None:
    try:
        tests = list(ElementTree.parse(report).iter("testcase"))
    except ElementTree.ParseError:  # The program ended while writing it.
        return
    for test in tests:
        outcomes = [outcome for outcome in test if outcome.tag in ("failure", "error", "skipped")]
        if not outcomes:
            result.passed += 1
        for outcome in outcomes:
            # pytest puts the gist in the message, unless it skipped a whole file, and Catch2 in the text.
            is_catch = result.job.part != "python"
            is_in_text = is_catch or outcome.get("message") == "collection skipped"
            text = " ".join(((outcome.text if is_in_text else outcome.get("message")) or "").split())
            notes = result.skips if outcome.tag == "skipped" else result.failures
            notes.append(text if is_catch else f"{test.get('name')}: {text}")


def run_all(suite: Suite, jobs: list[Job], limit: float, log: TextIO) -> list[Result]:
    def run(job: Job) -> Result:
        result = suite.run(job, limit)
        log.write(f"== {result.seconds:.1f} s, {job.part}: {job.name}\n{result.output}\n")
        log.flush()
        return result

    def of(*parts: str) -> list[Job]:
        return [job for job in jobs if job.part in parts]

    with ThreadPoolExecutor(CORES + 1) as long_lane, ThreadPoolExecutor(SHORT_TESTS_AT_ONCE) as short_lane:
        # The tests that run alone leave most cores idle.
        compiling = long_lane.submit(suite.compile_python, limit) if of("python") and suite.lacks_bytecode else None
        results = [run(job) for job in of("alone")]

        def run_long(job: Job) -> Result:
            if compiling and job.part == "python":
                wait([compiling])
            return run(job)

        long_results = long_lane.map(run_long, of("python", "ptx", "sweep", "blackwell"))
        short_results = short_lane.map(run, of("endurance", "runtime", "folds", "losses"))
        return [*results, *long_results, *short_results]


def summarise(results: list[Result], parts: list[str], expected_skips: list[str]) -> bool:
    """Prints what went wrong and where the time went. Returns whether all is well."""
    for result in results:
        result.failures += [f"skipped: {skip}" for skip in result.skips if not any(e in skip for e in expected_skips)]
    failed = [result for result in results if result.failures]
    for result in failed[:12]:
        # pytest runs many tests, but one test's failures mostly repeat.
        for failure in result.failures[: 8 if result.job.part == "python" else 1]:
            print(f"FAILED {result.job.part}: {result.job.name}: {failure[:500]}")

    print(f"\n{'part':10} {'programs':>8} {'passed':>7} {'failed':>7} {'skipped':>7} {'seconds, in all':>16}")
    for part in parts:
        own = [result for result in results if result.job.part == part]
        if not own:
            print(f"{part:10} this build has nothing for it")
            continue
        print(
            f"{part:10} {len(own):8} {sum(r.passed for r in own):7} {sum(len(r.failures) for r in own):7}"
            f" {sum(len(r.skips) for r in own):7} {sum(r.seconds for r in own):16.0f}"
        )
    print("\nThe slowest:")
    for result in sorted(results, key=lambda result: -result.seconds)[:6]:
        print(f"{result.seconds:6.1f} s  {result.job.part}: {result.job.name}")
    return bool(results) and not failed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help="the parts to run (all but blackwell)")
    parser.add_argument("--archive", type=Path, default=Path(__file__).with_name("suite.tar.xz"))
    parser.add_argument("--only", default="", metavar="TEXT", help="only the programs with this in their names")
    parser.add_argument("--limit", type=float, default=240, metavar="SECONDS", help="for each program (240)")
    parser.add_argument("--log", type=Path, default=Path(os.devnull), help="receives each program's time and output")
    parser.add_argument("--allow-skip", action="append", default=[], metavar="TEXT", help="a reason to accept")
    arguments = parser.parse_args()
    parts = arguments.parts or USUAL_PARTS
    for part in set(parts) - {*USUAL_PARTS, "blackwell"}:
        parser.error(f"there is no part {part}; see --help")
    if not arguments.archive.is_file():
        parser.error(f"{arguments.archive} is missing; scripts/pack_gpu_suite.sh makes it")

    start = time.monotonic()
    with tempfile.TemporaryDirectory() as folder, arguments.log.open("w") as log:
        with tarfile.open(arguments.archive, "r|xz") as archive:
            archive.extractall(folder, filter="data")
        suite = Suite(Path(folder))
        jobs = [job for part in parts for job in suite.jobs(part) if arguments.only in job.name]
        results = run_all(suite, jobs, arguments.limit, log)
    is_well = summarise(results, parts, EXPECTED_SKIPS + arguments.allow_skip)
    print(f"\n{'Passed' if is_well else 'FAILED'} in {time.monotonic() - start:.0f} seconds, on {CORES} cores")
    return 0 if is_well else 1


if __name__ == "__main__":
    sys.exit(main())
