"""The result of one fit."""

import numbers
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from jaxglm.alerts import nearest
from jaxglm.execution.threads import eager_settings
from jaxglm.inference import deviance_tables
from jaxglm.inference.partial import AbsorbedEstimates
from jaxglm.inference.resampling import bootstrap
from jaxglm.inference.selection import refit_selected
from jaxglm.inputs.groups import read_clusters
from jaxglm.results.base import Study
from jaxglm.results.bootstrap import Bootstrap
from jaxglm.results.layout import Summary
from jaxglm.results.outcomes import warn_of_failures
from jaxglm.results.plots import Plots
from jaxglm.results.summary import summarise_one
from jaxglm.results.tables import glance_columns, test_columns, tidy_columns


class Fit(Plots[float, str]):
    """A fitted model. Printing it shows the summary. Tables are in the library of the input, or pandas for arrays."""

    _group: int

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

    @eager_settings()
    def bootstrap(
        self,
        draws: int = 1000,
        *,
        seed: Any = None,
        cluster: Any = None,
        data: Any = None,
        progress: bool | None = None,
        **given: Any,
    ) -> Bootstrap:
        """Refit the model to resamples of its rows, all in one batch.

        Args:
            draws: the number of resamples.
            seed: anything that `numpy.random.default_rng` takes.
            cluster: a label for each row that the fit was given, or a column of `data`, to resample whole clusters.
                By default, the fit's own `cluster`.
            data: with `given`, the training rows, as in `with_data`.
            progress: whether to show a progress bar.
        """
        study, is_column = self._study, isinstance(cluster, str)
        if not (isinstance(draws, numbers.Integral) and draws > 1):
            raise ValueError(f"draws must be a whole number above 1, not {draws!r}")
        if self.status == "no_data":
            raise ValueError("the fit has no rows to resample")
        if study.estimates.shrink is not None:
            raise ValueError("a shrunk segment depends on the other segments, so it cannot be bootstrapped alone")
        table = data if is_column else None
        if is_column and study.estimates.has_rows and not given:  # the table is there only for that column
            data = None
        if data is not None and "cluster" in study.recipe.sources:
            given["cluster"] = cluster
        alone = self._holding(data, given)._study.estimates.alone(self._group)
        clusters = read_clusters(cluster, table, study.provenance.input_rows, alone.batch.sample.source_rows)
        return Bootstrap(study, self.coef, bootstrap(alone, draws, clusters, seed, progress))

    @eager_settings()
    def refit(self, data: Any = None, **given: Any) -> Self:
        """The fit with no penalty and no bounds, of the columns whose coefficients are not zero.

        It predicts from the same data as this one. Its tests and intervals ignore the selection, so they overstate
        the evidence. A fit that holds no rows takes them as in `with_data`.
        """
        if self._study.estimates.model.penalty is None:
            raise ValueError("refit is for a penalised fit, and this one has no penalty")
        if not self._study.estimates.predictor.has_estimate[self._group]:
            raise ValueError(f"the fit has no estimate (status {self.status!r}), so it selected nothing to refit")
        study = self._holding(data, given)._study
        estimates, recipe = refit_selected(study.estimates.alone(self._group), study.recipe)
        names = recipe.names(estimates.family, estimates.model.layout)
        study = Study(estimates, recipe, study.provenance, names, recipe.column_terms)
        warn_of_failures(study)
        return type(self)(study, 0)

    @eager_settings()
    def standard_errors(self, names: str | Sequence[str], data: Any = None, **given: Any) -> np.ndarray:
        """The standard errors of some coefficients. A matrix-free fit, which has no `se`, solves for just these."""
        positions = {name: position for position, name in enumerate(self._study.names)}
        names = [names] if isinstance(names, str) else list(names)
        for name in names:
            if name not in positions:
                raise ValueError(f"the model has no coefficient {name!r}{nearest(str(name), positions)}")
        estimates = self._holding(data, given)._study.estimates
        return self._own(estimates.errors_of(np.array([positions[name] for name in names], int)))

    def absorbed_effects(self) -> Any:
        """A table of each absorbed `factor`, `level` (as text) and `effect` on the linear predictor.

        The first factor holds the intercept, and each other one averages zero. A level that separates is infinite.
        """
        estimates = self._study.estimates
        if not isinstance(estimates, AbsorbedEstimates):
            raise ValueError("the fit had no absorb")
        absorbed = estimates.absorbed
        columns = {
            "factor": np.array(absorbed.names, object).repeat([len(levels) for levels in absorbed.levels]),
            "level": np.array([str(level) for levels in absorbed.levels for level in levels.tolist()], object),
            "effect": estimates.effects.copy(),
        }
        return self._table(columns)
