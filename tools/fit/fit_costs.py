"""Fits the cost model's constants to the times in `sylvite-bench --all-variants --json`. It needs SciPy, and no GPU."""

import argparse
import sys
import zlib
from pathlib import Path

import numpy as np
from cost_model import HEADER, LIBRARY, Floats, Header, Model
from fitting import fit
from regret import choose, print_regrets
from surveys import Problem, read_survey

LEAST_PRIOR = 1e-4  # So that a cost which no time bears on stays as it is.


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("surveys", type=Path, nargs="+", help="they may have been cut short")
    parser.add_argument("--write", action="store_true", help="put the fitted values in the header")
    parser.add_argument("--prior", type=float, default=0.01, help="the percent of time that doubling a cost must save")
    parser.add_argument("--free", default="", metavar="A,B", help="costs that the prior does not hold")
    parser.add_argument("--held-out", type=float, default=0.25, help="the share of shapes that a trial fit leaves out")
    parser.add_argument("--steps", type=int, default=60, help="of the search; 0 only judges the present costs")
    parser.add_argument("--header", type=Path, default=HEADER, help="gives the costs' names and present values")
    parser.add_argument("--library", type=Path, default=LIBRARY, help="from the target sylvite_estimates")
    options = parser.parse_args()
    if not 0 <= options.prior <= 1e6:
        parser.error(f"--prior is {options.prior}, but must be from 0 to 1000000")
    if not 0 <= options.held_out < 1:
        parser.error(f"--held-out is {options.held_out}, but must be at least 0 and less than 1")
    if options.steps < 0:
        parser.error(f"--steps is {options.steps}, but must be at least 0")
    return options


def prior_of(header: Header, options: argparse.Namespace) -> Floats:
    free = options.free.split(",") if options.free else []
    for name in free:
        if name not in header.names:
            raise ValueError(f'--free names "{name}", but the costs are {", ".join(header.names)}')
    return np.array([LEAST_PRIOR + (0 if name in free else options.prior) for name in header.names])


def is_held_out(problem: Problem, share: float) -> bool:
    """A shape is held out in every mode and survey, or in none."""
    product = problem.product
    return zlib.crc32(f"{product.m}x{product.n}x{product.k}".encode()) < share * 2**32


def run(options: argparse.Namespace) -> None:
    header, model = Header(options.header), Model(options.library)
    prior = prior_of(header, options)
    problems = [problem for path in options.surveys for problem in read_survey(path, model)]
    if not problems:
        raise ValueError("the surveys hold no times of this build's plans")
    present = [choose(model, problem, header.values) for problem in problems]
    if not np.array_equal(header.values, model.built_costs):
        print("The header's values are used. The library was built with others", file=sys.stderr)
    print(f"{sum(len(problem.plans) for problem in problems)} times of {len(problems)} problems", flush=True)

    costs, held_out = header.values, []
    if options.steps > 0:
        seen = [problem for problem in problems if not is_held_out(problem, options.held_out)]
        unseen = [problem for problem in problems if is_held_out(problem, options.held_out)]
        if seen and unseen:
            trial = fit(model, seen, header.values, prior, options.steps)
            held_out = [choose(model, problem, trial) for problem in unseen]
        costs = fit(model, problems, header.values, prior, options.steps)

    for name, before, after in zip(header.names, header.values, costs, strict=True):
        if before == 0:
            print(f"{name:32} is 0, and only a cost with another value is fitted")
        elif after != before:
            print(f"{name:32} {before:10g} -> {after:g}")
    print_regrets(present, [choose(model, problem, costs) for problem in problems], held_out)
    if options.write:
        header.write(costs)
        print(f"Wrote {header.path}; clang-format aligns its comments again")


if __name__ == "__main__":
    try:
        run(parse_options())
    except (OSError, ValueError) as error:
        print(f"fit_costs.py: {error}", file=sys.stderr)
        sys.exit(2)
