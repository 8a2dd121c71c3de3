"""Newton's method without a Hessian matrix, driven from Python.

Quasi-Newton steps close in at one pass each. Only a Newton step, by conjugate gradients, can declare convergence.
"""

import collections
import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxglm.families.likelihood import Likelihood
from jaxglm.model import Controls, Layout
from jaxglm.objective import Curvature, Objective, measure_step, predictors, split
from jaxglm.rows import Rows, Totals
from jaxglm.solvers.curvature import LocalCurvature, Secant
from jaxglm.solvers.status import Status

_QUASI_STEPS = 30
_MEMORY = 12
_FORCING = 1e-2
"""How far conjugate gradients reduce the residual of a Newton step."""
PROOF = 1e-5
"""The resistance at which an iterative step counts as proof of separation."""


class Minimum(NamedTuple):
    """Where the search ended."""

    params: np.ndarray
    status: Status
    steps: int
    heading: np.ndarray
    """The last Newton step."""


class Approach(NamedTuple):
    """Where quasi-Newton steps ended."""

    params: np.ndarray
    seen: Any
    steps: int
    curvature: LocalCurvature
    """The Hessian there, with the steps as its preconditioner."""


def _measure(rows: Rows, family: Likelihood, params: Array, step: Array) -> Totals:
    move = rows.design.matvec(split(family, step)[0])
    return Totals((), measure_step(rows, family, predictors(rows, family, params), move) | {"plain": abs(move).max()})


@dataclasses.dataclass(frozen=True)
class MatrixFree:
    """The solver, bound to one problem. The objective has no `quadratic`: `ridge` is its diagonal."""

    objective: Objective
    ridge: np.ndarray
    controls: Controls
    layout: Layout | None

    def curvature(self, params: np.ndarray, kind: Curvature = Curvature.OBSERVED) -> LocalCurvature:
        """The Hessian at a point."""
        return LocalCurvature(self.objective, params, self.ridge, kind, self.layout)

    def evaluate(self, params: np.ndarray) -> Any:
        """An `Evaluation` on the host, with the ridge."""
        seen = jax.tree.map(np.asarray, self.objective.evaluate(params, np.zeros_like(params), Curvature.NONE))
        pull = self.ridge * params
        gradient = (seen.gradient + pull) * self.objective.free
        return seen._replace(value=seen.value + (pull * params).sum() / 2, gradient=gradient)

    def judge(self, params: np.ndarray, seen: Any, step: np.ndarray) -> tuple[float, float, float]:
        """A step's size in multiples of the tolerance, its `resistance`, and its largest change in any predictor."""
        family = self.objective.family
        maxima = self.objective.source.total(_measure, family, params, step).maxima
        move = np.concatenate([maxima["move"], abs(split(family, step)[1])])
        size = np.where(move > 0, move / (self.controls.tol * seen.unit + seen.noise), 0).max()
        resistance = max(maxima.get("resistance", np.inf), 0) / maxima["move"].max()
        restrained = (abs(step) * (self.ridge > 0)).max() / abs(step).max()
        return size, np.maximum(resistance, restrained), maxima["plain"]

    def approach(self, params: np.ndarray, seen: Any, near: float, most: int, tamed: np.ndarray | None) -> Approach:
        """Take at most so many quasi-Newton steps, until a typical row would move by less than `near`."""
        memory: collections.deque[Secant] = collections.deque(maxlen=_MEMORY)
        drift = np.inf
        for steps in range(most + 1):
            if drift > 0.25:
                curvature, drift = self.curvature(params), 0.0
            curvature.params, curvature.memory = params, memory
            scale = curvature.typical.sum() * (seen.unit[0] + seen.noise[0] / float(self.controls.tol)) ** 2
            step = -curvature.precondition(seen.gradient[None], curvature.moving)[0]
            if steps == most or not -(seen.gradient * step).sum() > near**2 * scale:
                break
            step, reached = self._backtrack(params, seen, step, tamed)
            if reached is None:
                return Approach(params, seen, steps, self.curvature(params))
            change = reached.gradient - seen.gradient
            if (gain := (change * step).sum()) > 0:
                memory.append(Secant(step, change, gain))
            params, seen, drift = params + step, reached, drift + np.sqrt(abs(gain) / scale)
        return Approach(params, seen, steps, curvature)

    def minimise(self, params: np.ndarray, tamed: np.ndarray | None = None) -> Minimum:
        """Search from a start. `tamed` marks effects on a log scale, whose long steps would overshoot."""
        seen, step, most = self.evaluate(params), np.zeros_like(params), int(self.controls.max_steps)
        if not np.isfinite(seen.value + seen.gradient.sum()):
            return Minimum(params, Status.INVALID_START, 0, step)
        near, forcing = 5 * float(self.controls.tol), _FORCING
        params, seen, taken, curvature = self.approach(params, seen, near, min(_QUASI_STEPS, most), tamed)
        for steps in range(taken, most):
            curvature = curvature if steps == taken else self.curvature(params)
            (step,), solved = curvature.solve(-seen.gradient[None], forcing)
            size, resistance, _ = self.judge(params, seen, step)
            if solved and size * _FORCING <= 1:
                return Minimum(params + step, Status.BOUNDARY if seen.outside else Status.CONVERGED, steps + 1, step)
            if resistance <= PROOF:
                return Minimum(params, Status.SEPARATION, steps, step)
            forcing = _FORCING if resistance > 0.1 else np.finfo(params.dtype).eps ** 0.5
            step, reached = self._backtrack(params, seen, step, tamed)
            if reached is None:
                return Minimum(params, Status.BOUNDARY if seen.outside else Status.STALLED, steps, step)
            params, seen = params + step, reached
        return Minimum(params, Status.MAX_STEPS, most, step)

    def _backtrack(
        self, params: np.ndarray, seen: Any, step: np.ndarray, tamed: np.ndarray | None
    ) -> tuple[np.ndarray, Any]:
        if tamed is not None and abs(step * tamed).max() > 1:
            milder = np.where(tamed, np.arcsinh(step), step)
            step = milder if (seen.gradient * milder).sum() < 0 else step
        for _ in range(40):
            reached, promised = self.evaluate(params + step), -(seen.gradient * step).sum()
            gained = seen.value - reached.value
            if np.isfinite(gained + reached.gradient.sum()) and gained + seen.value_noise >= 1e-4 * promised:
                return step, reached
            step = step * np.clip(np.nan_to_num(promised / (2 * (promised - gained))), 0.1, 0.5)
        return step, None
