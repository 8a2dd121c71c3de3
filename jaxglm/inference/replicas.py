"""Batches whose fits all use one sample's rows: many responses, many resamples, or many candidate columns."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxglm.execution.columns import Columns
from jaxglm.execution.fitting import fit_groups, is_settled
from jaxglm.execution.problem import Outcome, Problem, gather, is_constant
from jaxglm.execution.progress import progress_bar
from jaxglm.execution.shared import Lanes, fit_shared
from jaxglm.execution.sizes import spans
from jaxglm.execution.tall import is_tall
from jaxglm.execution.threads import in_parallel
from jaxglm.inference.batch import Batch, Runner
from jaxglm.inputs.matrices import Cells
from jaxglm.inputs.recipe import Points
from jaxglm.inputs.sample import Sample
from jaxglm.model import Controls, Model

_PART_CELLS = 1 << 22


@dataclasses.dataclass(frozen=True)
class Replicas(Batch):
    """What differs between the fits is read from `cells`, a few fits at a time."""

    cells: Cells = dataclasses.field(default_factory=Cells)

    def _values(self, fits: np.ndarray) -> dict[str, np.ndarray]:
        """The sample's values, with a leading axis where they differ between fits. A missing cell occurs 0 times."""
        sample, cells = self.sample, self.cells
        values = {name: getattr(sample, name) for name in ("y", "freq_weights", "trials")}
        values |= {name: getattr(cells, name)[fits] for name in values if getattr(cells, name) is not None}
        values["offset"] = sample.points.offset.T
        if cells.offset is not None:
            values["offset"] = np.repeat(values["offset"][None], len(fits), 0)
            values["offset"][:, 0] += cells.offset[fits]
        if cells.column is not None:
            values["column"] = cells.column[fits]
        if cells.y is not None and (cells.trials is not None or not is_constant(sample.trials)):
            values["y"] = np.divide(values["y"], values["trials"], dtype=float)
        if cells.has_gaps:
            present = np.isfinite(values["y"] + values["offset"][..., 0, :] + values.get("column", 0))
            values["freq_weights"] = np.where(present, values["freq_weights"], 0)
        return values

    def lanes(self, fits: np.ndarray) -> Lanes:
        """Some fits, with every row in each."""
        values = self._values(fits)
        y, offset = values["y"], values["offset"]
        weights = values["freq_weights"] * (self.sample.weights * values["trials"])
        if self.cells.has_gaps:
            weights = np.nan_to_num(weights)
            stand_in = weights.argmax(1)[:, None]
            y = np.where(weights > 0, y, np.take_along_axis(y, stand_in, 1))
            offset = np.nan_to_num(offset)
        return Lanes(y, weights, offset, not self.cells.has_gaps and self.cells.freq_weights is None)

    def _sum_over_rows(self, of_values: Any) -> np.ndarray:
        def of_span(span: slice) -> np.ndarray:
            fits = np.arange(span.start, span.stop)
            return np.broadcast_to(np.nansum(of_values(self._values(fits)), -1), fits.shape)

        if not self.cells.has_gaps and self.cells.freq_weights is None and self.cells.trials is None:
            return of_span(slice(0, 1)).repeat(self.count)
        return np.concatenate(list(in_parallel(of_span, spans(self.count, max((1 << 18) // len(self.sample.y), 1)))))

    def nobs(self) -> np.ndarray:
        return self._sum_over_rows(lambda values: values["freq_weights"])

    def rows_of(self, fits: np.ndarray) -> Batch:
        """Some fits as disjoint groups, each with the rows that count in it."""
        sample, values = self.sample, self._values(fits)
        shape = len(fits), len(sample.y)
        groups, rows = np.nonzero(np.broadcast_to(values["freq_weights"] > 0, shape))

        def own(values: np.ndarray) -> np.ndarray:
            return gather(values, rows) if values.ndim == 1 else values[groups, rows].astype(float)

        columns = sample.points.columns.view(rows)
        if "column" in values:
            columns = Columns([columns, own(values["column"])], len(rows))
        offset = gather(sample.points.offset, rows) if self.cells.offset is None else values["offset"][groups, :, rows]
        ragged = Sample(
            Points(columns, offset, groups),
            own(values["y"]),
            own(sample.weights),
            own(values["freq_weights"]),
            own(values["trials"]),
            source_rows=rows if sample.source_rows is None else sample.source_rows[rows],
            clusters=tuple(codes[rows] for codes in sample.clusters),
            inputs=sample.inputs,
        )
        return Batch(ragged, len(fits), self.dtype, least_width=self.least_width)

    def alone(self, group: int) -> Batch:
        fits, sample = np.array([group]), self.sample
        alone = self.rows_of(fits).pooled()
        if sample.idle is None or sample.counted is None:
            return alone
        kept = ~sample.counted
        kept[sample.counted] = self._values(fits)["freq_weights"].ravel() > 0
        idle = sample.idle if self.cells.offset is None else sample.idle._replace(offset=sample.idle.offset + np.nan)
        return dataclasses.replace(alone, sample=alone.sample._replace(idle=idle, counted=sample.counted[kept]))

    def chunks(self, fits: np.ndarray) -> list[np.ndarray]:
        """Some fits, a manageable few at a time."""
        size = max(_PART_CELLS // (len(self.sample.y) * max(self.sample.points.columns.width // 4, 2)), 1)
        return [fits[span] for span in spans(len(fits), size)]

    def parts(self) -> Iterator[Sample]:
        for fits in self.chunks(np.arange(self.count)):
            sample = self.rows_of(fits).sample
            yield sample._replace(points=sample.points._replace(groups=fits[sample.points.groups]))

    def fit(self, model: Model, controls: Controls, runner: Runner = fit_groups, **hints: Any) -> Outcome:
        """Fits share the design wherever that settles them. The others get rows of their own, and the full care."""
        totals = self._sum_over_rows(lambda values: values["freq_weights"] * values["trials"] * self.sample.weights)
        given = self._hints(model, totals, hints)
        with progress_bar(self.count, self.progress) as advance:
            problem = Problem(self.table(model), None, np.zeros(1, int), model, given, self.dtype, advance=advance)
            outcome, pending = Outcome.empty(problem), totals > 0
            bulky = self.sample.points.columns.is_sparse and is_tall(len(self.sample.y), len(model.layout.intercept))
            if runner is fit_groups and self.cells.column is None and not bulky:
                fit_shared(problem, self.lanes, controls, outcome)
                pending &= ~is_settled(problem, outcome)
            for fits in self.chunks(np.flatnonzero(pending)):
                own = {name: values[fits] for name, values in hints.items()}
                outcome.absorb(fits, runner(self.rows_of(fits).pose(model, advance, **own), controls))
        return outcome
