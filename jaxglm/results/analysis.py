"""What comes after the fit: tests, intervals, diagnostics and effects, for one fit or a batch."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxglm.alerts import nearest
from jaxglm.execution.threads import eager_settings
from jaxglm.inference import adequacy, deviance_tables, diagnostics, effects, hypotheses, prediction, profile
from jaxglm.inference.estimates import Estimates
from jaxglm.inference.overdispersion import dispersion_test
from jaxglm.inference.scenarios import Grid, Scenarios
from jaxglm.inference.term_tests import check_unpenalised
from jaxglm.inputs.roles import PlacedTerm, placed_terms
from jaxglm.inputs.sample import Sample
from jaxglm.results.base import Number, Study, Word
from jaxglm.results.predictions import INTERVAL, Predicting, check_scale, warn_of_gaps
from jaxglm.results.tables import coefficients_of


class Analysis(Predicting[Number, Word]):
    """A method that needs the training rows takes them as `data` and `given`, as in `with_data`.

    In a `Fits`, each table starts with the labels.
    """

    def _own_study(self, data: Any = None, given: dict[str, Any] | None = None) -> Study:
        """The study of just this result's fits, so that no work is spent on the other members of a batch."""
        study = self._holding(data, given or {})._study
        if self._group is None or study.estimates.count == 1:
            return study
        return study._replace(estimates=study.estimates.alone(self._group))

    def _pieces(self, study: Study) -> Iterator[Estimates]:
        """The fits in order, in batches whose samples hold every member's rows."""
        yield study.estimates

    def _by_term(self, names: Sequence[str], columns: Mapping[str, np.ndarray]) -> Any:
        """A table from arrays of shape (fits, terms)."""
        fits = len(next(iter(columns.values())))
        flat = {name: values.ravel() for name, values in columns.items()}
        return self._labelled({"term": np.tile(np.array(names, object), fits)} | flat, len(names))

    def _terms(self, feature: str) -> list[PlacedTerm]:
        if not (terms := placed_terms(self._study.recipe)):
            raise ValueError(f"{feature} needs a model with a term besides the intercept")
        return terms

    # Intervals and tests

    @eager_settings()
    def conf_int(
        self,
        level: float = 0.95,
        method: str = "wald",
        *,
        terms: str | Sequence[str] | None = None,
        data: Any = None,
        **given: Any,
    ) -> np.ndarray:
        """The lower and upper confidence limit of each coefficient, on the last axis.

        `method` is "wald", or "profile" for the profile likelihood, as R's `confint`. With `terms`, the result has
        only the coefficients of those terms, in the order of `names`.
        """
        if method not in ("wald", "profile"):
            raise ValueError(f"method must be 'wald' or 'profile', not {method!r}")
        study = self._own_study(data, given)
        chosen = np.arange(len(study.names)) if terms is None else np.flatnonzero(coefficients_of(study, terms))
        if method == "wald":
            if "se" in study.estimates.withheld:
                study.estimates.require_whole("se")
            limits = study.estimates.conf_int(level)[:, chosen]
        else:
            profile.check_profile(study.estimates)
            limits = np.concatenate([profile.profile_intervals(own, chosen, level) for own in self._pieces(study)])
        return limits if self._group is None else limits[0]

    @eager_settings()
    def anova(self, *, test: str = "lr", data: Any = None, **given: Any) -> Any:
        """Add the terms in turn, and test each against those before it.

        `test` is "lr" (likelihood ratio), "f", "score" or "wald". The table has `term`, `df`, the fall in `deviance`,
        `statistic`, `p_value`, and the `df_resid` and `resid_deviance` that the term leaves.
        """
        terms = self._terms("anova")
        columns = deviance_tables.anova(self._own_study(data, given).estimates, terms, test)
        return self._by_term([term.name for term in terms], columns)

    @eager_settings()
    def drop1(
        self, terms: str | Sequence[str] | None = None, *, test: str = "lr", data: Any = None, **given: Any
    ) -> Any:
        """Drop each term singly: by default, those that no interaction contains.

        `test` is as in `anova`. The table has `term`, `df`, the rise in `deviance`, `statistic`, `p_value`, and the
        `aic` without the term.
        """
        every = self._terms("drop1")
        if terms is None:
            interactions = [term for term in every if len(term.factors) > 1]
            dropped = [term for term in every if not any(other.contains(term) for other in interactions)]
        else:
            dropped = _named_terms(every, terms)
        columns = deviance_tables.drop1(self._own_study(data, given).estimates, dropped, test)
        return self._by_term([term.name for term in dropped], columns)

    @eager_settings()
    def wald_test(self, hypothesis: Any, value: Any = None) -> Any:
        """Test linear restrictions on the coefficients jointly, under the fit's own covariance.

        Args:
            hypothesis: an equation in `names` such as `"a = 2 * b"`, a list of them, or a matrix R.
            value: for a matrix, what `R @ coef` is said to equal. By default, zero.

        Returns:
            A table of `statistic`, `df` and `p_value`, with `df_denominator` where the statistic is an F. For a
            single equation it starts with the `estimate` of the left side less the right, and its `se`.
        """
        estimates = self._own_study().estimates
        check_unpenalised(estimates, "wald_test")
        rows = hypotheses.read_hypothesis(hypothesis, value, self.names)
        lacking = np.flatnonzero(rows[:, :-1].any(0) & ~np.isfinite(estimates.coef[0]))
        if self._group is not None and len(lacking):
            raise ValueError(f"the hypothesis involves {self.names[lacking[0]]}, which has no finite estimate")
        return self._labelled(hypotheses.wald_test(estimates, rows), 1)

    # Diagnostics

    def _per_row(self, of_sample: Callable[[Estimates, Sample], np.ndarray]) -> np.ndarray:
        """Values that line up with `fitted`, with NaN for rows of weight zero."""
        estimates = self._study.estimates
        sample = estimates.batch.sample
        sample = sample if (own := self._own_rows(sample.points)) is None else sample.take(own)
        return self._among_idle_rows(of_sample(estimates, sample) if len(sample.y) else np.zeros(0))

    @eager_settings()
    def residuals(self, kind: str | None = None, *, seed: Any = None, data: Any = None, **given: Any) -> np.ndarray:
        """A residual for each entry of `fitted`, as R defines them. NaN for rows of weight zero.

        Args:
            kind: "deviance", "pearson", "response", "working" or "quantile". By default, the first of these that the
                family has.
            seed: for the quantile residuals of a discrete response, which are randomised.
        """
        kind, random = diagnostics.residual_kind(self.family, kind), diagnostics.generator(seed)
        return self._holding(data, given)._per_row(functools.partial(diagnostics.residuals, kind=kind, random=random))

    @eager_settings()
    def leverage(self, *, data: Any = None, **given: Any) -> np.ndarray:
        """The diagonal of the hat matrix, for the rows of `residuals`."""
        diagnostics.check_leverage(self._study.estimates, "leverage")
        return self._holding(data, given)._per_row(diagnostics.leverage)

    @eager_settings()
    def cooks_distance(self, *, data: Any = None, **given: Any) -> np.ndarray:
        """How far leaving out each of those rows would move the coefficients."""
        diagnostics.check_leverage(self._study.estimates, "cooks_distance")
        return self._holding(data, given)._per_row(diagnostics.cooks_distance)

    @eager_settings()
    def vif(self) -> Any:
        """Each `term`'s `df`, generalised variance inflation factor `vif`, and `adjusted`: `vif ** (1 / (2 df))`."""
        estimates, terms = self._own_study().estimates, self._terms("vif")
        estimates.require_whole("vif")
        check_unpenalised(estimates, "vif")
        return self._by_term([term.name for term in terms], adequacy.variance_inflation(estimates, terms))

    @eager_settings()
    def pseudo_r2(self, kind: str | None = None, *, data: Any = None, **given: Any) -> Number:
        """The `kind` is "deviance" (the share of it explained), "mcfadden", "cox_snell" or "nagelkerke".

        The default is "deviance", or "cox_snell" for a family without one.
        """
        values: Any = adequacy.pseudo_r2(self._own_study(data, given).estimates, kind)
        return values if self._group is None else values.item()

    @eager_settings()
    def overdispersion(self) -> Any:
        """Test that Poisson or binomial counts vary no more than the model allows.

        The table has Pearson's `dispersion`, and the chi-squared `statistic`, `df` and `p_value` of Farrington's test.
        """
        estimates = self._own_study().estimates
        check_unpenalised(estimates, "overdispersion")
        if estimates.excess is None:
            raise ValueError(f"overdispersion is tested in Poisson and binomial fits, not {self.family.name}")
        if self.family.takes_trials and (estimates.excess[:, 2] == 0).all():
            raise ValueError("responses of single trials cannot be overdispersed; for counts of successes, give trials")
        return self._labelled(dispersion_test(estimates.excess, estimates.df_model, estimates.df_resid), 1)

    # Effects

    @eager_settings()
    def marginal_effects(
        self, variables: str | Sequence[str] | None = None, *, level: float = 0.95, data: Any = None, **given: Any
    ) -> Any:
        """The average effect of each variable on the mean, through all the terms that it enters.

        A number has its mean slope. A factor or a boolean has a row for each level, such as `region[T.north]`: the
        mean change when every row goes there from the reference level. The table has `term`, `class` where the
        response is one, `estimate`, `se`, `statistic`, `p_value`, `low` and `high`.
        """
        study = self._own_study(data, given)
        estimates = study.estimates
        estimates.require_whole("marginal_effects")
        prediction.check_has_mean(self.family, "marginal_effects")
        self._terms("marginal_effects")
        names = [variables] if isinstance(variables, str) else variables
        found = [effects.marginal_effects(own, study.recipe, names) for own in self._pieces(study)]
        estimate = np.concatenate([part.estimate for part in found]).reshape(estimates.count, -1)
        se = np.concatenate([part.se for part in found]).reshape(estimate.shape)
        se, classes = np.where(estimates.has_errors[:, None], se, np.nan), self._class_column(estimate.size)
        p_value, margin = estimates.two_sided(estimate / se), estimates.critical_value(level)[:, None] * se
        columns = {"estimate": estimate, "se": se, "statistic": estimate / se, "p_value": p_value}
        columns |= {"low": estimate - margin, "high": estimate + margin}
        classes = {name: values.reshape(estimate.shape) for name, values in classes.items()}
        return self._by_term(np.repeat(found[0].names, len(self.family.classes) or 1).tolist(), classes | columns)

    def _class_column(self, rows: int) -> dict[str, np.ndarray]:
        classes = self.family.classes
        return {"class": np.resize(pd.Index(classes).to_numpy(), rows)} if classes else {}

    def _grid(
        self, study: Study, variable: str, values: Any, at: Mapping[str, Any] | None, scale: str, level: float
    ) -> tuple[Grid, np.ndarray]:
        """The grid, and its intervals, of shape (fits, points, K, 4)."""
        estimates = study.estimates
        estimates.require_whole("predict_grid")
        check_scale(scale, ("response", "link"))
        grid = Scenarios(study.recipe, estimates.batch.sample).grid(variable, values, at or {}, self.family)
        points, count, rows = grid.points, estimates.count, grid.points.columns.rows
        if count > 1:
            points = points.take(np.tile(np.arange(rows), count))._replace(groups=np.arange(count).repeat(rows))
        found = prediction.predict_interval(estimates, points, scale, level)
        warn_of_gaps(found)
        return grid, found.values.reshape(count, rows, -1, 4)

    @eager_settings()
    def predict_grid(
        self,
        variable: str,
        values: Any = None,
        *,
        at: Mapping[str, Any] | None = None,
        scale: str = "response",
        level: float = 0.95,
        data: Any = None,
        **given: Any,
    ) -> Any:
        """`predict_interval` over a grid of one variable, with the others held at their mean or commonest level.

        Args:
            variable: the name of a variable of the formula, or of a column of X.
            values: its values. By default, its levels, or 50 points across its range.
            at: a value, or a list of them, for other variables; the grid has every combination. The `exposure` is 1
                and the `offset` 0 unless they are set here.
            scale: "response" or "link".
            level: that of the confidence limits.
        """
        grid, intervals = self._grid(self._own_study(data, given), variable, values, at, scale, level)
        count, rows, classes, _ = intervals.shape
        columns = self._class_column(count * rows * classes)
        columns |= zip(INTERVAL, intervals.reshape(-1, 4).T, strict=True)
        held = {
            f"at_{name}" if name in columns else name: np.tile(own.repeat(classes), count)
            for name, own in grid.settings.items()
        }
        return self._labelled(held | columns, rows * classes)


def _named_terms(terms: list[PlacedTerm], names: str | Sequence[str]) -> list[PlacedTerm]:
    known, listed = {term.name: term for term in terms}, [names] if isinstance(names, str) else list(names)
    if not listed:
        raise ValueError("terms must name at least one term")
    for name in listed:
        if name not in known:
            raise ValueError(f"the model has no term {name!r}{nearest(name, known)}")
    return [known[name] for name in listed]
