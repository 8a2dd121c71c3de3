"""Following the optimum down a sequence of lams: warm starts, working sets, and the check of every column."""

import functools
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
_MARGIN = 0.1
"""The strong rule's own is 1. A column that is missed costs a second solve, but an idle one slows every step."""
_STONE_TOL = 1e-3
"""For the lams that only bridge a gap between those asked for."""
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
    """Solves a posed model at any lams. It starts from the null model, in which every penalised coefficient is zero."""

    def __init__(self, posed: Posed, max_steps: int) -> None:
        self.posed, self.max_steps = posed, max_steps
        self.loss, self.charges, self.free = posed.loss, posed.charges, posed.free
        has_matrix = self.charges.ridge is not None and self.charges.ridge.ndim == 2
        self._screens = self.loss.design.width > _NARROW and self.loss.design.entries > _SMALL and not has_matrix
        self.loss.keeps_scores = self._screens
        self._is_crowded = self.loss.design.rows < 10 * self.loss.design.width
        intercepts = self.loss.coordinates.intercept.any(0)
        self._always = intercepts | self._columns((self.charges.thresholds == 0) & self.free)

        start, held = posed.start[None], self.charges.penalised
        columns = intercepts | self._columns(~held & self.free | (start[0] != 0))
        columns[0] = True  # so that there is one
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
        noise = self.loss.spreads * self.rounding.scores[self.loss.owners]
        gradient = np.where(abs(self.null.gradient[0]) > noise, self.null.gradient[0], 0)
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

    def _likely_columns(self, history: "_History", lam: np.ndarray) -> np.ndarray:
        """The strong rule, about a forecast of the gradient instead of its last value, and so with less margin."""
        if not self._screens:
            return np.ones(self.loss.design.width, bool)
        entries = self.charges.entry_lams(history.forecast(lam[None]).gradient[0])
        likely = entries + _MARGIN * (history.lam - lam) >= lam
        return self._always | self._columns(likely & self.free | (history.last.params[0] != 0))

    def _working_set(self, columns: np.ndarray) -> tuple[Descent, np.ndarray]:
        """A solver for at least these columns, and its parameters."""
        if columns.mean() > 0.6:
            return self._whole, np.arange(len(self.free))
        own, part = self._parameters(columns), self.loss.take(np.flatnonzero(columns))
        return Descent(part, self.charges.take(own), self.free[own], self.rounding), own

    def _land(
        self, descent: Descent, own: np.ndarray, start: Reading, guess: Reading, lams: np.ndarray, tols: np.ndarray
    ) -> Landing:
        """Solve on a working set, and take the gradient in every column."""
        found = descent.run(start, guess, lams, tols, self.max_steps)
        if lams[-1, 0] == 0 and _diverges(descent, found.reading.take(slice(-1, None)), lams[-1:]):
            found.status[lams[:, 0] == 0] = Status.SINGULAR
        if descent.loss is self.loss:
            return found
        return found._replace(reading=self._widened(found.reading, own, self.loss.gradient_at(found.reading)))

    def _solve(self, history: "_History", lams: np.ndarray, tols: np.ndarray) -> Landing:
        """Solve on the columns that seem likely to be used, then add any other that breaks the KKT conditions."""
        columns = self._likely_columns(history, lams[-1])
        descent, own = self._working_set(columns)
        history, charges = history.narrowed(own), descent.charges
        start, guess = history.last.take(np.zeros(len(lams), int)), history.forecast(lams)
        guess = guess._replace(params=charges.settle(charges.directions(start.params), guess.params))
        landing = self._land(descent, own, start, guess, lams, tols)
        while descent.loss is not self.loss:
            entries, outside = self.charges.entry_lams(landing.reading.gradient), self.free.copy()
            outside[own] = False
            missed = np.flatnonzero((outside & (entries > lams)).any(1) & (landing.status == Status.CONVERGED))
            if not len(missed):
                break
            columns |= self._columns(outside & (entries[missed] > 0.95 * lams[missed]).any(0))
            descent, own = self._working_set(columns)
            start = _narrowed(landing.reading.take(missed), own)
            again = self._land(descent, own, start, start, lams[missed], tols[missed])
            again.steps[:] += landing.steps[missed]
            for whole, values in zip((*landing.reading, *landing[1:]), (*again.reading, *again[1:]), strict=True):
                whole[missed] = values
        return landing

    def _served(self, lams: np.ndarray, top: float) -> int:
        """How many of the next lams one Hessian can serve. The fewer rows each parameter has, the faster it changes."""
        least = (0.68 if self._is_crowded else 0.3) * min(top, self.lam_max)
        return max(int((lams[:MAX_LANES] >= least).sum()), 1)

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
        while len(route) and self.null_status != Status.INVALID_START:
            count = self._served(route, history.lam)
            own, kept, route, wanted = route[:count], wanted[:count], route[count:], wanted[count:]
            landing = self._solve(history, own[:, None], np.where(kept, tol, max(tol, _STONE_TOL))[:, None])
            reading = landing.reading
            found = self.posed.exported(reading.params[kept]), reading.value[kept], *(v[kept] for v in landing[1:])
            for whole, values in zip(trace, found, strict=True):
                whole[done : done + kept.sum()] = values
            done += kept.sum()
            advance(int(kept.sum()))
            if landing.status[-1] not in (Status.CONVERGED, Status.BOUNDARY) and kept[-1]:
                trace.status[done:] = landing.status[-1]
                break
            history = history.after(np.minimum(own, self.lam_max), reading)
        lost = ~np.isin(trace.status, (Status.CONVERGED, Status.MAX_STEPS))
        trace.params[lost] = trace.value[lost] = np.nan
        return trace


class _History(NamedTuple):
    """The last optimum, and one a little before it."""

    lam: float
    last: Reading
    earlier_lam: float
    earlier: Reading

    def after(self, lams: np.ndarray, reading: Reading) -> "_History":
        middle = (len(lams) - 1) // 2
        earlier = (lams[middle], reading.take(slice(middle, middle + 1))) if middle else (self.lam, self.last)
        return _History(lams[-1], reading.take(slice(-1, None)), *earlier)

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
