"""The result of fitting one design to many responses."""

import dataclasses
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import numpy as np

from jaxglm.execution.sizes import spans
from jaxglm.execution.threads import eager_settings
from jaxglm.inference.estimates import Estimates
from jaxglm.inference.prediction import Predictions
from jaxglm.inference.replicas import Replicas
from jaxglm.inputs.matrices import Stack, offset_cells, per_cell_options
from jaxglm.inputs.recipe import Points
from jaxglm.inputs.sample import Sample
from jaxglm.results.base import Study, check_given
from jaxglm.results.fit import Fit
from jaxglm.results.fits import Fits
from jaxglm.results.predictions import Predict, in_given_rows, warn_of_gaps


class ResponseFits(Fits):
    """One fit for each column of `Y`. `fitted` and `predict` have a column for each."""

    def __getitem__(self, label: Hashable) -> Fit:
        study, position = self._study, self._position(label)
        estimates, provenance = study.estimates, study.provenance
        alone = estimates.alone(position)
        if estimates.has_rows:
            rows = len(estimates.batch.sample.y) - len(alone.batch.sample.y)
        else:
            complete = provenance.input_rows - provenance.missing_rows - provenance.idle_rows
            rows = 0 if "freq_weights" in study.recipe.sources else complete - int(alone.nobs[0])
        provenance = provenance._replace(missing_rows=provenance.missing_rows + rows)
        recipe = dataclasses.replace(study.recipe, grouping=None)
        return Fit(study._replace(estimates=alone, recipe=recipe, provenance=provenance), 0)

    @property
    def pooled(self) -> Fit:
        """Only for segments."""
        raise AttributeError("many responses have no pooled model")

    def with_data(self, data: Any, **given: Any) -> Any:
        """Only for one response at a time."""
        raise TypeError("the training rows are read for one response at a time: give data=(X, y) to fits[label]")

    def predict_interval(self, *args: Any, **given: Any) -> Any:
        """Only for one response at a time."""
        raise TypeError("predict_interval takes one response at a time: use fits[label].predict_interval")

    def _distributions(self, data: Any, given: dict[str, Any]) -> Any:
        raise TypeError("simulate and cdf take one response at a time: call them on fits[label]")

    def _pieces(self, study: Study) -> Iterator[Estimates]:
        estimates, batch = study.estimates, study.estimates.batch
        assert isinstance(batch, Replicas)
        for fits in batch.chunks(np.arange(len(self))):
            outcome = estimates.predictor.outcome.take(fits)
            yield Estimates(estimates.model, outcome, batch.rows_of(fits), estimates.controls, estimates.covariance)

    def _per_row(self, of_sample: Callable[[Estimates, Sample], np.ndarray]) -> np.ndarray:
        sample = self._study.estimates.batch.sample
        values, first = np.full((len(sample.y), len(self)), np.nan), 0
        for piece in self._pieces(self._study):
            own = piece.batch.sample
            assert own.source_rows is not None and own.points.groups is not None
            index = own.source_rows if sample.source_rows is None else sample.source_rows.searchsorted(own.source_rows)
            if len(index):
                values[index, first + own.points.groups] = of_sample(piece, own)
            first += piece.count
        return self._among_idle_rows(values)

    @eager_settings()
    def _evaluate(self, data: Any, given: dict[str, Any], predict: Predict) -> np.ndarray:
        check_given(given, () if data is None else ("offset", "exposure", "zero"))
        estimates, recipe = self._study.estimates, self._study.recipe
        if data is None:
            batch = estimates.batch
            assert isinstance(batch, Replicas)
            sample, offsets = batch.sample, batch.cells.offset
            values = self._across_responses(sample.points, offsets, predict).values
            if sample.idle is None or offsets is not None:  # the cells of idle rows are not kept
                return self._among_idle_rows(values)
            return self._among_idle_rows(values, self._across_responses(sample.idle, None, predict).values)
        cells = per_cell_options(given, recipe.read(data, given.get("zero"))[0], self._grouping.keys)
        shared = {name: 1.0 if name == "exposure" else 0.0 for name in cells}
        points, index, rows = recipe.points(data, self.family, given | shared, routed=False)
        offsets = offset_cells({name: matrix.keep(index, copy=False) for name, matrix in cells.items()})[0]
        found = self._across_responses(points, offsets, predict)
        warn_of_gaps(found)
        return in_given_rows(found.values, index, rows)

    def _across_responses(self, points: Points, offsets: Stack | None, predict: Predict) -> Predictions:
        rows, parts = points.columns.rows, []
        for span in spans(len(self), max((1 << 20) // max(rows, 1), 1)):
            fits = np.arange(span.start, span.stop)
            tiled = points.take(np.tile(np.arange(rows), len(fits)))._replace(groups=fits.repeat(rows))
            own = np.zeros(0) if offsets is None else offsets[fits].ravel()
            if offsets is not None:
                tiled = tiled._replace(offset=tiled.offset + self.family.full_offset(own[:, None]))
            part = predict(self._study.estimates, tiled)
            values = part.values.reshape(len(fits), rows, *part.values.shape[1:]).swapaxes(0, 1)
            parts.append(Predictions(values, max(part.undetermined - np.isnan(own).sum(), 0), part.without_estimate))
        values, undetermined, without_estimate, _ = zip(*parts, strict=True)
        return Predictions(np.concatenate(values, 1), sum(undetermined), sum(without_estimate))
