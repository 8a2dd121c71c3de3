"""Following the optimum down a sequence of lams: warm starts, working sets, and the check of every column."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxglm.execution.paths.descent import Descent, Landing, Rounding
from jaxglm.execution.paths.loss import Reading
from jaxglm.execution.paths.posing import Posed
from jaxglm.execution.paths.responses import MAX_LANES
from jaxglm.execution.progress import Advance, unwatched
from jaxglm.objective import split
from jaxglm.solvers.status import Status

_NARROW = 40
_SMALL = 100_000
"""With no more columns, or no more entries, than these, screening saves nothing."""
_STONE_TOL = 1e-3
_NULL_TOL = 1e-10
_RIDGE_L1_RATIO = 1e-3
"""No lam makes a ridge's coefficients zero. As in glmnet, its path starts where that of this elastic net would."""


class Trace(NamedTuple):
    """The optimum at each lam. Once one fails, the later ones have its status and NaN."""

    params: np.ndarray
    value: np.ndarray
    """The mean loss, without the penalty."""
    status: np.ndarray
    steps: np.ndarray
    kkt: np.ndarray


class Tracer:
    """It starts from the null model, in which every penalised coefficient is zero."""

    def __init__(self, posed: Posed, max_steps: int) -> None:
        self.posed, self.max_steps = posed, max_steps
        self.loss, self.charges, self.free = posed.loss, posed.charges, posed.free
        has_matrix = self.charges.ridge is not None and self.charges.ridge.ndim == 2
        self._screens = self.loss.design.width > _NARROW and self.loss.design.entries > _SMALL and not has_matrix
        self.loss.keeps_scores = self._screens
        self._is_crowded = self.loss.design.rows < 10 * self.loss.design.width
        self._always = self._columns((self.charges.thresholds == 0) & self.free) | self.loss.coordinates.intercept.any(
            0
        )

        start, held = posed.start[None], self.charges.penalised
        columns = self._columns(~held & self.free | (start[0] != 0)) | self.loss.coordinates.intercept.any(0)
        columns[0] = True
        own = self._parameters(columns)
        part = self.loss.take(np.flatnonzero(columns))
        first = part.read(start[:, own])
        self.rounding = _rounding(first, part.curvatures(start[0, own]), posed)
        self.null_status, self.null_diverges = Status.INVALID_START, False
        if np.isfinite(first.value + first.gradient.sum()).all():
            descent = Descent(part, self.charges.holding(held).take(own), (self.free & ~held)[own], self.rounding)
            landing = descent.run(first, first, np.zeros((1, 1)), np.full((1, 1), _NULL_TOL), max(max_steps, 200))
            first, self.null_status = landing.reading, Status(landing.status[0])
            self.null_diverges = _diverges(descent, first, np.zeros((1, 1)))
        self.null = self._widened(first, own, self.loss.gradient_at(first))
        self.null_predictors = part.predictors(first.params)[0]

    @functools.cached_property
    def lam_max(self) -> float:
        """The least lam at which the null model is the optimum."""
        charges = self.charges
        thresholds = charges.thresholds if charges.thresholds.any() else _RIDGE_L1_RATIO * charges.ridge_diagonal
        gradient = self.null.gradient[0] * (
            abs(self.null.gradient[0]) > self.loss.spreads * self.rounding.scores[self.loss.owners]
        )
        return float(charges.entry_lams(gradient, thresholds)[(thresholds > 0) & self.free].max(initial=0))

    def _columns(self, parameters: np.ndarray) -> np.ndarray:
        """Those that have one of some parameters."""
        return split(self.loss.family, parameters)[0].any(0)

    def _parameters(self, columns: np.ndarray) -> np.ndarray:
        family = self.loss.family
        return np.flatnonzero(np.append(np.tile(columns, family.width), np.ones(len(family.extras), bool)))

    def _widened(self, reading: Reading, own: np.ndarray, gradient: np.ndarray) -> Reading:
        params = np.zeros(gradient.shape)
        params[:, own] = reading.params
        return reading._replace(params=params, gradient=gradient)

    @functools.cached_property
    def _whole(self) -> Descent:
        return Descent(self.loss, self.charges, self.free, self.rounding)

    def _solve(self, history: "_History", lams: np.ndarray, tols: np.ndarray) -> Landing:
        """Solve on the columns that seem likely to be used, then add any other that breaks the KKT conditions."""
        charges, lanes = self.charges, np.zeros(len(lams), int)
        columns = np.ones(self.loss.design.width, bool)
        if self._screens:
            # The strong rule, about a forecast of the gradient instead of its last value, and so with less margin.
            forecast = charges.entry_lams(history.forecast(lams[-1:]).gradient[0])
            likely = np.fmax(forecast + 0.22 * (history.lam - lams[-1]), 0) >= lams[-1]
            columns = self._always | self._columns(likely & self.free | (history.last.params[0] != 0))
        landing = None
        while True:
            is_whole = columns.mean() > 0.6
            own = self._parameters(columns | is_whole)
            descent = self._whole
            if not is_whole:
                part = self.loss.take(np.flatnonzero(columns))
                descent = Descent(part, charges.take(own), self.free[own], self.rounding)
            if landing is None:
                narrow = history.narrowed(own)
                start, guess = narrow.last.take(lanes), narrow.forecast(lams)
                guess = guess._replace(
                    params=descent.charges.settle(descent.charges.directions(start.params), guess.params)
                )
                pending = np.arange(len(lams))
            else:
                start = guess = _narrowed(landing.reading.take(pending), own)
            found = descent.run(start, guess, lams[pending], tols[pending], self.max_steps)
            if lams[pending[-1], 0] == 0 and _diverges(descent, found.reading.take(slice(-1, None)), lams[-1:]):
                found.status[-1] = Status.SINGULAR
            if not is_whole:
                gradient = self.loss.gradient_at(found.reading)
                found = found._replace(reading=self._widened(found.reading, own, gradient))
            if landing is None:
                landing = found
            else:
                found = found._replace(steps=found.steps + landing.steps[pending])
                for whole, values in zip((*landing.reading, *landing[1:]), (*found.reading, *found[1:]), strict=True):
                    whole[pending] = values
            if is_whole:
                return landing
            nearness = charges.entry_lams(found.reading.gradient) / lams[pending]
            outside = self.free.copy()
            outside[own] = False
            missed = ((nearness > 1) & outside).any(1) & (found.status == Status.CONVERGED)
            if not missed.any():
                return landing
            columns, pending = columns | self._columns((nearness[missed] > 0.95).any(0) & outside), pending[missed]

    def _batches(self, lams: np.ndarray, top: float) -> Iterator[slice]:
        """As many lams as one Hessian can serve. The fewer rows each parameter has, the faster it changes."""
        reach, first = 0.68 if self._is_crowded else 0.3, 0
        while first < len(lams):
            count = max(int((lams[first : first + MAX_LANES] >= reach * min(top, self.lam_max)).sum()), 1)
            yield slice(first, first + count)
            first, top = first + count, lams[first + count - 1]

    def follow(
        self, lams: np.ndarray, tol: float, advance: Advance = unwatched, start: np.ndarray | None = None
    ) -> Trace:
        """The optimum at each of some decreasing lams. `start` is parameters near the first, if any are known."""
        history = _History(self.lam_max, self.null, self.lam_max, self.null)
        if start is not None and np.isfinite((near := self.loss.read(self.posed.imported(start))).value).all():
            history = _History(lams[0], near, lams[0], near)
        route, wanted = _with_stones(lams, history.lam, 0.7 if self._is_crowded else 0.4)
        trace = Trace(
            np.full((len(lams), len(self.free)), np.nan),
            np.full(len(lams), np.nan),
            np.full(len(lams), self.null_status, np.int32),
            np.zeros(len(lams), int),
            np.full(len(lams), np.nan),
        )
        done = 0
        for batch in self._batches(route, history.lam) if self.null_status != Status.INVALID_START else ():
            own, kept = route[batch, None], wanted[batch]
            landing = self._solve(history, own, np.where(kept, tol, max(tol, _STONE_TOL))[:, None])
            reading = landing.reading
            found = self.posed.exported(reading.params[kept]), reading.value[kept], *(v[kept] for v in landing[1:])
            for whole, values in zip(trace, found, strict=True):
                whole[done : done + kept.sum()] = values
            done += kept.sum()
            advance(int(kept.sum()))
            if landing.status[-1] not in (Status.CONVERGED, Status.BOUNDARY) and kept[-1]:
                trace.status[done:] = landing.status[-1]
                break
            history = history.after(route[batch], reading, self.lam_max)
        lost = ~np.isin(trace.status, (Status.CONVERGED, Status.MAX_STEPS))
        trace.params[lost] = trace.value[lost] = np.nan
        return trace


class _History(NamedTuple):
    """The last optimum, and one a little before it."""

    lam: float
    last: Reading
    earlier_lam: float
    earlier: Reading

    def after(self, lams: np.ndarray, reading: Reading, lam_max: float) -> "_History":
        last = reading.take(slice(-1, None))
        if len(lams) < 3:
            return _History(min(lams[-1], lam_max), last, self.lam, self.last)
        middle = (len(lams) - 1) // 2
        return _History(
            min(lams[-1], lam_max), last, min(lams[middle], lam_max), reading.take(slice(middle, middle + 1))
        )

    def narrowed(self, own: np.ndarray) -> "_History":
        return self._replace(last=_narrowed(self.last, own), earlier=_narrowed(self.earlier, own))

    def forecast(self, lams: np.ndarray) -> Reading:
        """Straight on in lam, which is exact for a Gaussian lasso until a column enters or leaves."""
        last, earlier, gap = self.last, self.earlier, self.earlier_lam - self.lam
        ahead = ((self.lam - lams) / gap).clip(0, 4) if gap > 0 else 0 * lams
        return last.take(np.zeros(len(lams), int))._replace(
            params=last.params + ahead * (last.params - earlier.params),
            gradient=last.gradient + ahead * (last.gradient - earlier.gradient),
            curvature=last.curvature * (last.curvature / earlier.curvature) ** ahead[:, 0],
        )


def _narrowed(reading: Reading, own: np.ndarray) -> Reading:
    return reading._replace(params=reading.params.take(own, 1), gradient=reading.gradient.take(own, 1))


def _with_stones(lams: np.ndarray, top: float, ratio: float) -> tuple[np.ndarray, np.ndarray]:
    """The lams with stepping stones across each wide gap, and which of all those were asked for."""
    route, floor = [], 1e-6 * top
    for lam in lams:
        while top * ratio > max(lam, floor):
            top *= ratio
            route.append((top, False))
        route.append((lam, True))
        top = min(top, lam)
    return np.array([lam for lam, _ in route]), np.array([wanted for _, wanted in route])


def _rounding(start: Reading, curvatures: np.ndarray, posed: Posed) -> Rounding:
    family = posed.loss.family
    unit = 64 * float(np.finfo(family.dtype).eps)
    slopes, extra = split(family, posed.start)
    reach = np.append(abs(slopes).max(1) + posed.offset_size + family.link.unitless, abs(extra) + 1)
    scores = unit * (start.residuals[0] + abs(curvatures.diagonal()).sum(0) * reach)
    return Rounding(unit, np.maximum(scores, 1e-300), unit * reach)


def _diverges(descent: Descent, at: Reading, lams: np.ndarray) -> bool:
    """Under separation the gradient fades, but Newton's steps in the predictors never shrink."""
    family = descent.loss.family
    if not (family.separable and family.link.unitless and descent.free.any()):
        return False
    descent.renew(at, lams, rough=False)
    step = descent.step(at, lams, 1e-3 * descent.slack(at.residuals, 0 * lams)) - at.params
    moves = abs(descent.loss.predictors(step)[0][:, descent.loss.responses.weights > 0]).max(1)
    return any(move > 0.2 for k, move in enumerate(moves) if family.edge is None or k != family.edge.component)
