"""The result of one fit."""

import numbers
from typing import Any

from jaxglm.execution.threads import eager_settings
from jaxglm.inference.resampling import bootstrap
from jaxglm.inputs.groups import read_clusters
from jaxglm.results.bootstrap import Bootstrap
from jaxglm.results.large import LargeModel
from jaxglm.results.summary import Summary, summarise_one
from jaxglm.results.tables import glance_columns, tidy_columns


class Fit(LargeModel):
    """A fitted model. Printing it shows the summary. Tables are in the library of the input, or pandas for arrays."""

    _group: int

    def __repr__(self) -> str:
        return str(self.summary())

    def summary(self) -> Summary:
        """The coefficients and measures of fit, as text."""
        return summarise_one(self._study, self._group)

    def tidy(self, *, exponentiate: bool = False, level: float = 0.95) -> Any:
        """A table with each coefficient's `term`, `estimate`, `se`, `statistic`, `p_value`, `low` and `high`.

        `exponentiate` turns the estimate and its limits into odds or rate ratios; `se` stays on the link scale.
        """
        return self._table(tidy_columns(self._study, slice(self._group, self._group + 1), exponentiate, level))

    def glance(self) -> Any:
        """A table of one row, with the status, the size and the measures of fit."""
        return self._table(glance_columns(self._study, slice(self._group, self._group + 1)))

    def bootstrap(
        self,
        draws: int = 1000,
        *,
        seed: Any = None,
        cluster: Any = None,
        data: Any = None,
        progress: bool | None = None,
    ) -> Bootstrap:
        """Refit the model to resamples of its rows, all in one batch.

        Args:
            draws: the number of resamples.
            seed: anything that `numpy.random.default_rng` takes.
            cluster: a label for each row that the fit was given, to resample whole clusters. With `data`, the
                table that the fit was given, it may name a column.
            data: see `cluster`.
            progress: whether to show a progress bar.
        """
        if not (isinstance(draws, numbers.Integral) and draws > 1):
            raise ValueError(f"draws must be a whole number above 1, not {draws!r}")
        if self.status == "no_data":
            raise ValueError("the fit has no rows to resample")
        if self._study.estimates.shrink is not None:
            raise ValueError("a shrunk segment depends on the other segments, so it cannot be bootstrapped alone")
        with eager_settings():
            alone, rows = self._study.estimates.alone(self._group), self._study.provenance.input_rows
            clusters = read_clusters(cluster, data, rows, alone.batch.sample.source_rows)
            return Bootstrap(self._study, self.coef, bootstrap(alone, draws, clusters, seed, progress))
