"""Proximal Newton steps for several lams at once, on one working set.

The lanes share a pass over the rows and a Hessian. That is only a model, kept for as long as steps converge quickly.
The exact gradient alone decides that a lane has converged.
"""

from typing import NamedTuple

import numpy as np

from jaxglm.execution.paths.charges import Charges
from jaxglm.execution.paths.hessians import Hessian
from jaxglm.execution.paths.loss import Loss, Reading
from jaxglm.execution.paths.quadratic import minimise
from jaxglm.solvers.status import RUNNING, Status

_ROUND_PRICE = 5e6
"""What Python's share of a step costs, in multiplications."""
_LEAST_EXTRA = 0.02
"""Where an extra starts that would otherwise start near zero."""
_MAX_BOOST = 1e14


class Rounding(NamedTuple):
    """The errors that no step can remove, for each predictor and extra."""

    unit: float
    scores: np.ndarray
    predictors: np.ndarray


class Landing(NamedTuple):
    """Where each lane ended."""

    reading: Reading
    status: np.ndarray
    steps: np.ndarray
    kkt: np.ndarray


class Descent:
    """The solver for one working set. It keeps its Hessian from one batch of lams to the next."""

    def __init__(self, loss: Loss, charges: Charges, free: np.ndarray, rounding: Rounding) -> None:
        self.loss, self.charges, self.free, self.rounding = loss, charges, free, rounding
        self.hessian: Hessian | None = None
        self._lane_price = 3 * loss.design.entries * loss.family.width + 150 * loss.design.rows
        self._is_slow = False

    def slack(self, residuals: np.ndarray, tols: np.ndarray) -> np.ndarray:
        """The violation that each parameter is allowed: a correlation of `tol` between its column and the scores."""
        allowed = tols * residuals + self.rounding.scores
        return self.loss.spreads * (allowed if len(allowed.T) == 1 else allowed[:, self.loss.owners])

    def _excess(self, at: Reading, lams: np.ndarray, slack: np.ndarray) -> np.ndarray:
        slope = at.gradient + self.charges.pull(at.params, lams)
        return abs(self.charges.violations(at.params, slope, lams)) * self.free / slack

    def _price(self, at: Reading) -> float:
        """That of a new Hessian, in steps."""
        size = int(at.params.any(0).sum()) if self.hessian is None else len(self.hessian.chosen)
        fixed = _ROUND_PRICE / 2 + self._lane_price / 2
        return (Hessian.price(self.loss, size) + fixed) / (len(at.value) * self._lane_price + _ROUND_PRICE)

    def renew(self, at: Reading, lams: np.ndarray, rough: bool) -> Hessian:
        """Take the middle lane's Hessian, over the parameters that are in use or close to it."""
        charges = self.charges
        used = (charges.norms(at.params) > 0).any(0) | (charges.thresholds == 0)
        nearness = np.where(used, np.inf, np.fmax.reduce(charges.entry_lams(at.gradient) / lams, initial=0))
        room, ranked = 2 * used.sum() + 40, np.sort(nearness[self.free])[::-1]
        # Where rows are many, a Hessian that proves too small costs far more than some idle columns.
        least = max(0.97 if self.loss.design.rows < 20 * room else 0.3, ranked[room] if room < len(ranked) else 0)
        near = self.free & (nearness >= least)
        chosen = np.flatnonzero(self.free if len(ranked) <= 40 or near.sum() > 0.8 * len(ranked) else near)
        rough = rough and len(chosen) > 50 and not self.loss.family.is_quadratic
        self.hessian = Hessian.at(self.loss, charges, chosen, at.params[len(lams) // 2], rough)
        return self.hessian

    def _covers(self, at: Reading, excess: np.ndarray) -> bool:
        if self.hessian is None:
            return False
        needed = ((excess > 1) | (at.params != 0)).any(0) & self.free
        return bool(needed[self.hessian.chosen].sum() == needed.sum())

    def step(self, at: Reading, lams: np.ndarray, slack: np.ndarray, boosts: np.ndarray | float = 1.0) -> np.ndarray:
        """The minimum of each lane's model. A boost above 1 stiffens it, and so shortens the step."""
        hessian, trial = self.hessian, at.params.copy()
        assert hessian is not None
        scales = np.ones(len(lams))
        if self.loss.responses.depth == 1:
            ratios = at.curvature / hessian.curvature
            logs = np.log(np.where(np.isnan(ratios), 1, ratios).clip(0.1, 10))
            scales = 1.004 ** np.rint(logs / 0.004)  # in coarse steps, so that factors can be reused
        own = hessian.chosen
        anchor, gradient, slack = (values.take(own, 1) for values in (at.params, at.gradient, slack))
        trial[:, own] = minimise(hessian, anchor, gradient, lams, (scales * boosts)[:, None], slack)
        return trial

    def _first_trial(self, guess: Reading, lams: np.ndarray, tols: np.ndarray) -> np.ndarray:
        slack = self.slack(guess.residuals, tols)
        excess = self._excess(guess, lams, slack)
        if excess.max(initial=0) <= 1 or (self.hessian is None and self._price(guess) > 1.5):
            return guess.params
        if not self._covers(guess, excess) or self._is_slow:
            self.renew(guess, lams, rough=True)
        trial = self.step(guess, lams, slack)
        # An extra such as 1 / theta has no slope at zero, so it would never find that it should leave.
        extra = trial[:, trial.shape[1] - len(self.loss.family.extras) :]
        extra[abs(extra) < _LEAST_EXTRA / 10] = _LEAST_EXTRA
        return trial

    def run(self, start: Reading, guess: Reading, lams: np.ndarray, tols: np.ndarray, max_steps: int) -> Landing:
        """Solve each lane. `start` is exact, and lanes fall back on it. `guess` need not be."""
        charges, count = self.charges, len(lams)
        best, boosts = start.take(np.arange(count)), np.ones(count)
        objective = best.value + charges.value(best.params, lams)
        status, steps, kkt = np.full(count, RUNNING), np.zeros(count, int), np.zeros(count)
        lanes, trial = np.arange(count), self._first_trial(guess, lams, tols)
        previous, age, work = np.inf, 0, 0.0
        for number in range(1, max_steps + 1):
            seen, own = self.loss.read(trial), lams[lanes]
            reached = seen.value + charges.value(trial, own)
            noise = self.rounding.unit * (seen.size + abs(reached)) + seen.residuals @ self.rounding.predictors
            accepted = (reached <= objective[lanes] + noise) & np.isfinite(noise + seen.gradient.sum(1))
            if accepted.all():
                boosts = np.maximum(boosts / 3, 1)
            else:
                boosts[lanes] = np.where(
                    accepted, np.maximum(boosts[lanes] / 3, 1), boosts[lanes] * (4 if number > 1 else 1)
                )
                seen = seen.take(accepted)
            for whole, part in zip((*best, objective), (*seen, reached[accepted]), strict=True):
                whole[lanes[accepted]] = part
            at = seen if accepted.all() else best.take(lanes)

            slack = self.slack(at.residuals, tols[lanes])
            excess = self._excess(at, own, slack)
            worst = excess.max(1)
            steps[lanes], kkt[lanes], age, work = number, worst * tols[lanes, 0], age + 1, work + len(lanes) / count
            pending = (worst > 1) & (boosts[lanes] < _MAX_BOOST)
            if not pending.all():
                ending = np.where(worst <= 1, Status.CONVERGED, Status.STALLED)
                status[lanes[~pending]] = np.where(at.outside, Status.BOUNDARY, ending)[~pending]
                lanes, at, slack, excess = lanes[pending], at.take(pending), slack[pending], excess[pending]
                if not len(lanes):
                    break
            if not self._covers(at, excess) or self._is_stale(worst.max(), previous, age, self._price(at)):
                self.renew(at, lams[lanes], rough=number <= 3)
                age = 0
            trial, previous = self.step(at, lams[lanes], slack, boosts[lanes]), worst.max()
        status[lanes] = Status.MAX_STEPS
        self._is_slow = self.hessian is not None and not self.loss.family.is_quadratic and work > 1 + self._price(best)
        return Landing(best, status, steps, kkt)

    def _is_stale(self, worst: float, previous: float, age: int, price: float) -> bool:
        """Whether a new Hessian would save more steps than it costs."""
        if self.loss.family.is_quadratic:
            return False
        remaining = np.log(worst) / np.log(previous / worst) if worst < previous else np.inf
        return bool(remaining > 2 + price and age >= min(price, 3))
