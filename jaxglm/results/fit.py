"""The result of one fit."""

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxglm.execution.threads import eager_settings
from jaxglm.inference import deviance_tables
from jaxglm.inference.resampling import bootstrap
from jaxglm.inputs.groups import read_clusters
from jaxglm.results.bootstrap import Bootstrap
from jaxglm.results.large import LargeModel
from jaxglm.results.plots import Plots
from jaxglm.results.selection import Selection
from jaxglm.results.summary import Summary, summarise_one
from jaxglm.results.tables import glance_columns, test_columns, tidy_columns


class Fit(LargeModel, Selection, Plots[float, str]):
    """A fitted model. Printing it shows the summary. Tables are in the library of the input, or pandas for arrays."""

    _group: int

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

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

    def test(self, term: str | Sequence[str], method: str | None = None, *, data: Any = None, **given: Any) -> Any:
        """Test that a term, or a list of terms or coefficients, has no effect.

        `method` is "lr" (likelihood ratio), "score" or "wald". The default is "lr", or "wald" for robust errors,
        `absorb` and Firth fits. The table has `estimate` (for a single coefficient), `statistic`, `df` and `p_value`.
        """
        return self._table(test_columns(self._own_study(data, given), term, method))

    @eager_settings()
    def compare(self, *others: "Fit", test: str = "lr", data: Any = None, **given: Any) -> Any:
        """Test nested fits of the same rows, each against the one before it, as R's `anova(a, b)` does.

        `test` is "lr" or "f". The table has a row for each fit: `model`, `df_resid`, `resid_deviance` and `aic`, and
        then the test's `df`, `deviance`, `statistic` and `p_value`.
        """
        if not others or not all(isinstance(other, Fit) for other in others):
            raise TypeError("compare takes one or more other Fit objects")
        studies = [fit._own_study(data, given) for fit in (self, *others)]
        columns = deviance_tables.compare([study.estimates for study in studies], test)
        models = [study.provenance.formula or f"model {number}" for number, study in enumerate(studies, 1)]
        return self._table({"model": np.array(models, object)} | {name: row[0] for name, row in columns.items()})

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
                table that the fit was given, it may name a column. By default, the fit's own `cluster`.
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
