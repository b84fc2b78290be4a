"""Judges costs by their regret: the time of the plan that they choose, over that of the best one that was timed."""

from dataclasses import dataclass
from statistics import geometric_mean

from cost_model import Floats, Model
from surveys import Problem


@dataclass(frozen=True)
class Choice:
    problem: Problem
    microseconds: float  # Of the plan with the least estimate, among those that were timed.
    prefers_untimed: bool

    @property
    def regret(self) -> float:
        return self.microseconds / float(self.problem.microseconds.min())


def choose(model: Model, problem: Problem, costs: Floats) -> Choice:
    estimates = model.estimate(costs, problem.plans)
    prefers_untimed = model.estimate(costs, problem.all_plans).min() < estimates.min()
    return Choice(problem, float(problem.microseconds[estimates.argmin()]), bool(prefers_untimed))


def _regrets(choices: list[Choice]) -> str:
    regrets = [choice.regret for choice in choices]
    return f"{geometric_mean(regrets):.3f} ({max(regrets):.2f})" if regrets else "-"


def _against_cublaslt(problems: list[Problem], microseconds: list[float]) -> str:
    pairs = zip(problems, microseconds, strict=True)
    ratios = [problem.cublaslt_microseconds / ours for problem, ours in pairs if problem.cublaslt_microseconds]
    return f"{geometric_mean(ratios):.3f} ({min(ratios):.2f})" if ratios else "-"


def _print_row(name: str, *cells: object) -> None:
    print(f"{name:28}", *(f"{cell:>13}" for cell in cells))


def print_regrets(present: list[Choice], fitted: list[Choice], held_out: list[Choice]) -> None:
    """`present` and `fitted` have the same problems. `held_out` were chosen by costs that were not fitted to them."""
    print(
        "The regret, as a geometric mean (and the worst). Then cuBLASLt's time over the fitted choice's and the best."
    )
    _print_row("", "problems", "present", "fitted", "held out", "over fitted", "over best")

    def name_of(choice: Choice) -> str:
        return f"{choice.problem.product.mode} {choice.problem.group}"

    names = sorted(dict.fromkeys(map(name_of, present)), key=lambda name: name.split()[0])
    for name in [*names, "all"]:
        parts = [[c for c in choices if name in ("all", name_of(c))] for choices in (present, fitted, held_out)]
        problems = [choice.problem for choice in parts[1]]
        _print_row(
            name,
            len(problems),
            *map(_regrets, parts),
            _against_cublaslt(problems, [choice.microseconds for choice in parts[1]]),
            _against_cublaslt(problems, [float(problem.microseconds.min()) for problem in problems]),
        )
    for choice in sorted(fitted, key=lambda choice: -choice.regret)[:5]:
        print(f"The fitted regret is {choice.regret:.3f} at {choice.problem.product}")
    if untimed := sum(choice.prefers_untimed for choice in fitted):
        print(f"In {untimed} of {len(fitted)} problems the fitted costs prefer a plan that was not timed")
