"""Finds the costs with which the model chooses best."""

import numpy as np
from cost_model import Floats, Model
from scipy import optimize
from surveys import Problem

SHARPNESS = 60  # A plan that is estimated to be 1% slower is about half as likely to be chosen.
ERROR_WEIGHT = 4  # Of the estimates' squared errors, beside the regret.
SHARED_ERROR = 0.45  # The card's clock differs between problems, so an error that all plans share counts this much.
WIDEST_CHANGE = np.log(100)


class Objective:
    """A function of `changes`: the logarithm of each cost over its value in `start`. So costs keep their signs."""

    def __init__(self, model: Model, problems: list[Problem], start: Floats, stiffness: Floats) -> None:
        self._model, self._start, self._stiffness = model, start, stiffness
        counts = [len(problem.plans) for problem in problems]
        self._firsts = np.cumsum([0, *counts[:-1]])
        self._owners = np.repeat(np.arange(len(problems)), counts)
        self._plans = np.concatenate([problem.plans for problem in problems])
        self._measured = np.log(np.concatenate([problem.microseconds for problem in problems]))
        self._slower = self._over_least(self._measured)
        self._weights = self._shares(np.exp(-4 * self._slower))  # The plans that are nearly best matter most.

    def costs(self, changes: Floats) -> Floats:
        return self._start * np.exp(changes)

    def residuals(self, changes: Floats) -> Floats:
        """The estimates' errors and the prior's pull, for least squares."""
        return self._residuals(changes, self._estimates(changes))

    def loss(self, changes: Floats) -> float:
        """Their squares, and a smooth stand-in for the mean regret."""
        estimates = self._estimates(changes)
        chances = self._shares(np.exp(-SHARPNESS * self._over_least(estimates)))
        residuals = self._residuals(changes, estimates)
        return float((chances * self._slower).sum() / len(self._firsts) + np.square(residuals).sum())

    def _estimates(self, changes: Floats) -> Floats:
        return np.log(np.maximum(self._model.estimate(self.costs(changes), self._plans), 1e-3))

    def _residuals(self, changes: Floats, estimates: Floats) -> Floats:
        errors = estimates - self._measured
        errors -= (1 - SHARED_ERROR) * self._totals(self._weights * errors)
        scales = np.sqrt(ERROR_WEIGHT * self._weights / len(self._firsts))
        return np.concatenate([scales * errors, np.sqrt(self._stiffness) * changes])

    # Each of these works within each problem.
    def _totals(self, values: Floats) -> Floats:
        return np.add.reduceat(values, self._firsts)[self._owners]

    def _shares(self, values: Floats) -> Floats:
        return values / self._totals(values)

    def _over_least(self, logarithms: Floats) -> Floats:
        return logarithms - np.minimum.reduceat(logarithms, self._firsts)[self._owners]


def fit(model: Model, problems: list[Problem], start: Floats, prior: Floats, steps: int) -> Floats:
    """To double or halve, a cost must save its `prior`, in percent of time. Costs are rounded to three digits."""
    objective = Objective(model, problems, start, prior / 100 / np.log(2) ** 2)
    widest = np.full(len(start), WIDEST_CHANGE)
    bounds = optimize.Bounds(-widest, widest)
    # The regret has many local minima, so its search starts where the times themselves fit best.
    closest = optimize.least_squares(
        objective.residuals, np.zeros(len(start)), bounds=bounds, ftol=1e-4, max_nfev=steps
    )
    options = {"maxiter": steps, "maxfun": 2 * steps * len(start), "maxcor": 30, "ftol": 1e-7}
    best = optimize.minimize(objective.loss, closest.x, method="L-BFGS-B", bounds=bounds, options=options)
    return np.array([float(f"{cost:.3g}") for cost in objective.costs(best.x)])
