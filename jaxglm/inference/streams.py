"""A single fit whose rows are read again for every sum, and its measures of fit in as few passes as can be."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np

from jaxglm.execution.columns import Columns
from jaxglm.execution.mesh import gathered, on_mesh
from jaxglm.execution.problem import Outcome, Problem, Table, constant
from jaxglm.execution.progress import Advance, unwatched
from jaxglm.execution.streams import StreamedProblem
from jaxglm.execution.threads import pipelined, worker_count
from jaxglm.families import Likelihood
from jaxglm.inference import measures
from jaxglm.inference.batch import Batch
from jaxglm.inference.estimates import FROM_ROWS, Estimates, whole_if_possible
from jaxglm.inference.influence import influences
from jaxglm.inference.overdispersion import excess_sums
from jaxglm.inference.predictor import Predictor
from jaxglm.inference.sandwich import Covariance
from jaxglm.inputs.census import Census
from jaxglm.inputs.recipe import Points
from jaxglm.inputs.sample import Sample
from jaxglm.model import Controls, Model
from jaxglm.objective import Curvature
from jaxglm.solvers.status import Status


@dataclasses.dataclass(frozen=True, kw_only=True)
class StreamedBatch(Batch):
    """Its `sample` only stands for the rows. `read()` yields those of this process."""

    read: Callable[[], Iterator[Sample]]
    census: Census

    def nobs(self) -> np.ndarray:
        return np.array([self.census.nobs])

    def parts(self) -> Iterator[Sample]:
        return self.read()

    def gathered(self, value: Any) -> list[Any]:
        return gathered(value)

    def intercept_only(self) -> Self:
        def read() -> Iterator[Sample]:
            return (Batch(part, 1, self.dtype).intercept_only().sample for part in self.read())

        return dataclasses.replace(super().intercept_only(), read=read)

    def pose(self, model: Model, advance: Advance = unwatched, **hints: Any) -> Problem:
        def read() -> Iterator[Table]:
            return (Batch(part, 1, self.dtype).table(model) for part in self.read())

        rows, weight = self.census.counted_rows, self.census.total_weight
        given, bounds = self._hints(model, np.array([weight]), hints), np.array([0, rows])
        return StreamedProblem(
            self.table(model), None, bounds, model, given, self.dtype, read=read, totals=(weight, rows)
        )


class Digest:
    """Totals that settle the usual null models, taken during the first pass that goes by."""

    def __init__(self, read: Callable[[], Iterator[Sample]], family: Likelihood) -> None:
        self._read, self.family = read, family
        self._totals: Any = None

    def read(self) -> Iterator[Sample]:
        """One pass."""
        classes = len(self.family.classes)
        totals = np.zeros(classes or 3)
        for part in self._read():
            if self._totals is None:
                weights = part.likelihood_weights
                if classes:
                    totals += np.bincount(part.y.astype(int), weights, classes)
                else:
                    totals += [(weights * values).sum() for values in (1, part.y, np.exp(part.points.offset[:, 0]))]
            yield part
        self._totals = totals if self._totals is None else self._totals

    def sample(self) -> Sample:
        """A row for each class, or one with the mean response and exposure."""
        totals: Any = np.sum(gathered(self._totals), 0)
        y, weights, offset = np.arange(len(totals), dtype=float), totals, 0.0
        if not self.family.classes:
            y, weights, offset = totals[1:2] / totals[0], totals[:1], np.log(totals[2] / totals[0])
        y, weights = y[weights > 0], weights[weights > 0]
        points = Points(Columns([1.0], len(y)), constant(offset, len(y), self.family.width), None)
        return Sample(points, y, constant(1, len(y)), weights, constant(1, len(y)))


def _scores(null: Predictor, part: Batch) -> np.ndarray:
    """The total score of each parameter, and the total of its absolute values."""
    sums: Any = 0
    for rows in influences(null, part.sample, Curvature.NONE):
        scores = rows.score * part.sample.freq_weights[rows.piece.rows]
        sums += np.array([scores.sum(1), abs(scores).sum(1)])
    return sums


def measure_together(estimates: Estimates, digest: Digest) -> None:
    """Take in one pass the statistics that would each take their own. Any that this leaves out is still lazy.

    The null model is guessed from the digest, and accepted only if its score vanishes over all the rows.
    """
    batch, family, predictor = estimates.batch, estimates.family, estimates.predictor
    jobs: dict[str, Callable[[Batch], Any]] = {}
    if family.has_density and not family.free_dispersion:
        jobs["loglik"] = lambda part: measures.total(measures.loglik, predictor, part)
    if family.overdispersion is not None and not estimates.is_penalised:
        jobs["excess"] = lambda part: excess_sums(predictor, part)
    if family.has_deviance:
        summary = Batch(digest.sample(), 1, batch.dtype)
        with on_mesh(None):
            null = measures.null_predictor(predictor, summary)
        jobs["deviance"] = lambda part: measures.total(measures.deviance, predictor, part)
        jobs["null_deviance"] = lambda part: measures.total(measures.deviance, null, part.intercept_only())
        jobs["null_scores"] = lambda part: _scores(null, part.intercept_only())
    if not jobs:
        return

    def of_part(part: Sample) -> list[Any]:
        return [job(Batch(part, 1, batch.dtype)) for job in jobs.values()]

    own: list[Any] = [0] * len(jobs)
    for values in pipelined(of_part, batch.parts(), worker_count()):
        own = list(map(np.add, own, values))
    found: dict[str, Any] = {name: sum(values) for name, *values in zip(jobs, *gathered(own), strict=True)}
    if family.has_deviance:
        (score, size), ended = found.pop("null_scores"), null.outcome.estimates
        vanishes = (abs(score) <= np.finfo(batch.dtype).eps ** 0.55 * size)[ended.free[0]].all()
        if ended.status[0] != Status.CONVERGED or not vanishes:
            del found["null_deviance"]
    estimates.remember(**found)


def joined_groups(
    own: Estimates | None, places: list[np.ndarray], model: Model, controls: Controls, covariance: Covariance
) -> Estimates:
    """The fits of every process, which have let their rows go. `places` says where each one's groups stand."""
    count, size = sum(map(len, places)), model.layout.uses.size + len(model.family.extras)
    outcome = Outcome.at(model, np.full((count, size), np.nan), Status.NO_DATA)
    known = {name: getattr(own, name) for name in FROM_ROWS} if own else {}
    statistics: dict[str, Any] = {"nobs": np.zeros(count)}
    for groups, (part, computed) in zip(places, gathered((own.predictor.outcome if own else None, known)), strict=True):
        if part is not None:
            outcome.absorb(groups, part)
        for name, values in computed.items():
            if name not in statistics:
                statistics[name] = None if values is None else np.full((count, *values.shape[1:]), np.nan)
            if values is not None:
                statistics[name][groups] = values
    statistics["nobs"] = whole_if_possible(statistics["nobs"])
    return Estimates(model, outcome, None, controls, covariance).remember(**statistics)
