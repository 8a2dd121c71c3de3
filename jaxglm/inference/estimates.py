"""Every statistic of a batch of fits, with a leading axis of groups. Each is computed when first read."""

import copy
import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import special

from jaxglm.execution.problem import Outcome
from jaxglm.execution.rowwise import map_rows
from jaxglm.execution.threads import eager_settings
from jaxglm.families import Likelihood
from jaxglm.inference import measures, overdispersion
from jaxglm.inference.batch import Batch
from jaxglm.inference.cuts import with_cuts
from jaxglm.inference.predictor import Predictor, apply_by_group
from jaxglm.inference.sandwich import MODEL_BASED, Covariance, Sandwich, sandwich
from jaxglm.model import Controls, Model
from jaxglm.solvers.status import Status

Value = TypeVar("Value")
FROM_ROWS = ("nobs", "dispersion", "deviance", "null_deviance", "loglik", "filling", "clusters", "excess")
"""The statistics that need the training rows. All the others follow from these."""
_STATUS_WORDS = np.array([status.name.lower() for status in Status], object)


def _frozen(value: Value) -> Value:
    """An array is made read-only, since others derive from it."""
    if isinstance(value, np.ndarray):
        value.flags.writeable = False
    return value


def lazy(compute: Callable[[Any], Value]) -> "functools.cached_property[Value]":
    """A cached property that runs under `eager_settings`."""

    @functools.wraps(compute)
    def guarded(self: Any) -> Value:
        with eager_settings():
            return _frozen(compute(self))

    return functools.cached_property(guarded)


def _aux_and_slopes(family: Likelihood, extra: Array) -> tuple[dict[str, Array], dict[str, Array]]:
    """Each extra has a scale of its own, so one direction gives every slope."""

    def aux(at: Array) -> dict[str, Array]:
        return {name: jnp.broadcast_to(value, at.shape[1:]) for name, value in family.aux(at).items()}

    return jax.jvp(aux, (extra,), (jnp.ones_like(extra),))


class Estimates:
    """The statistics follow R's conventions."""

    shrink: float | None = None
    """The strength with which the fits were pulled towards their pooled one."""
    withheld: tuple[str, ...] = ()
    """Statistics that `require_whole` explains the lack of. In tables they are NaN."""

    def __init__(
        self,
        model: Model,
        outcome: Outcome,
        batch: Batch | None,
        controls: Controls,
        covariance: Covariance = MODEL_BASED,
    ) -> None:
        self.covariance = covariance
        self.model, self.family, self.controls = model, model.family, controls
        self.raw, self.separations = outcome
        self.predictor = Predictor(model, outcome)
        self.count = len(self.raw.status)
        self.positions = np.flatnonzero(model.layout.uses)
        """Where each reported coefficient stands among the parameters. Cut points stand with the intercept."""
        if self.family.cut_names:
            self.positions = np.pad(self.positions, (len(self.family.extras), 0))
        self._batch = batch

    @classmethod
    def restored(
        cls, model: Model, outcome: Outcome, batch: Batch | None, controls: Controls, covariance: Covariance
    ) -> Self:
        """Fits that were made before. This passes over a subclass's own constructor, which may need rows."""
        estimates = cls.__new__(cls)
        Estimates.__init__(estimates, model, outcome, batch, controls, covariance)
        return estimates

    def remember(self, **statistics: np.ndarray | None) -> Self:
        """Take statistics as known, so that they are never computed."""
        vars(self).update({name: _frozen(values) for name, values in statistics.items()})
        return self

    def __getstate__(self) -> dict[str, Any]:
        """Without second references to large arrays, which would be written out again."""
        return {name: value for name, value in vars(self).items() if name not in ("_reported", "_sandwich")}

    @property
    def batch(self) -> Batch:
        """The training rows."""
        if self._batch is None:
            raise ValueError(
                "this needs the training rows, which the fit does not hold (as with keep_data=False); pass data="
            )
        if isinstance((sample := self._batch.sample).y, jax.Array):  # statistics are gathered on the host
            self._batch = dataclasses.replace(self._batch, sample=sample._replace(y=np.asarray(sample.y)))
        return self._batch

    @property
    def has_rows(self) -> bool:
        """Whether the training rows were kept."""
        return self._batch is not None

    @property
    def is_penalised(self) -> bool:
        """Whether the estimates are pulled away from the maximum, so that the usual inference is invalid."""
        return self.model.penalty is not None or self.shrink is not None

    @property
    def limitation(self) -> str | None:
        """Why the fit lacks the information of every parameter, if it does."""
        return None

    def require_whole(self, feature: str) -> None:
        """Refuse a feature that needs that information."""
        if self.limitation:
            raise ValueError(f"{feature} is not available: {self.limitation}")

    @property
    def notes(self) -> list[str]:
        """What a summary should add about how the fit was made."""
        return []

    def errors_of(self, chosen: np.ndarray) -> np.ndarray:
        """The standard errors of the coefficients at these positions."""
        return self.se[:, chosen]

    def forget_rows(self) -> None:
        """Compute what needs the training rows, then let them go."""
        for name in FROM_ROWS:
            getattr(self, name)
        if "pooled" in vars(self):
            self.pooled.forget_rows()
        self._batch = None

    def with_rows(self, batch: Batch) -> Self:
        """The same fits, holding their training rows again."""
        holding = copy.copy(self)
        holding._batch = batch
        if "pooled" in vars(self):
            holding.pooled = self.pooled.with_rows(batch.pooled())
        return holding

    def alone(self, group: int) -> "Estimates":
        """One of the fits, as a batch of one."""
        groups = np.array([group])
        outcome, batch = self.predictor.outcome.take(groups), self._batch and self.batch.alone(group)
        alone = self.restored(self.model, outcome, batch, self.controls, self.covariance)
        alone.shrink = self.shrink
        known = {name: vars(self)[name] for name in FROM_ROWS if name in vars(self)}
        return alone.remember(**{name: None if values is None else values[groups] for name, values in known.items()})

    @lazy
    def pooled(self) -> "Estimates":
        """The one model of all the groups' rows."""
        batch = self.batch.pooled()
        return Estimates(self.model, batch.fit(self.model, self.controls), batch, self.controls, self.covariance)

    @lazy
    def status(self) -> np.ndarray:
        return _STATUS_WORDS[self.raw.status]

    @lazy
    def steps(self) -> np.ndarray:
        return self.raw.steps

    @lazy
    def aliased(self) -> np.ndarray:
        return ~self.raw.free[:, self.positions] & (self.raw.status != Status.NO_DATA)[:, None]

    @lazy
    def relations(self) -> np.ndarray:
        """Shaped as `raw.null`: whether column i is part of the combination that makes column j aliased."""
        sizes = abs(self.raw.null) * self.raw.norms[..., None]
        itself = np.eye(sizes.shape[1], sizes.shape[2], dtype=bool) & (self.raw.null != 0)
        return itself | (sizes > 1e-6 * sizes.max(1, keepdims=True))

    @lazy
    def relative(self) -> np.ndarray:
        """Which coefficients include the effect of an aliased column."""
        return np.asarray(self.relations.any(2))[:, self.positions % self.raw.null.shape[1]] & ~self.aliased

    def coefficients_in(self, columns: np.ndarray) -> np.ndarray:
        """Which coefficients belong to some columns of the design."""
        return np.isin(self.positions % self.model.layout.uses.shape[1], columns)

    def confounding(self, chosen: np.ndarray) -> np.ndarray:
        """In which fits some `chosen` coefficient includes the effect of an aliased column that is not chosen."""
        columns = np.isin(np.arange(self.raw.null.shape[1]), self.positions[chosen] % self.raw.null.shape[1])
        return np.asarray(self.relations[:, columns][..., ~columns[: self.raw.null.shape[2]]].any((1, 2)))

    @lazy
    def limits(self) -> np.ndarray:
        """What each diverging coefficient tends to, and 0 for the others."""
        limits = np.zeros(self.aliased.shape)
        for group, separation in self.separations.items():
            limits[group] = separation.limits.ravel()[self.positions]
        limits[:, : len(self.family.cut_names)] *= -1
        return limits

    @lazy
    def _reported(self) -> tuple[np.ndarray, np.ndarray]:
        """The coefficients, before any diverge, and their columns of `root`."""
        params = np.concatenate([self.predictor.link_coef.reshape(self.count, -1), self.predictor.extra], 1)
        if self.family.cut_names:
            params[:, 0] = self.predictor.coef[:, 0, 0]
            return with_cuts(self.family, params, self.raw.root)
        own = slice(len(self.positions)) if len(self.positions) == self.model.layout.uses.size else self.positions
        return params[:, own], self.raw.root[..., own]

    @lazy
    def coef(self) -> np.ndarray:
        finite = self._reported[0]
        return np.where(self.aliased, np.nan, np.where(self.limits == 0, finite, self.limits))

    @lazy
    def has_errors(self) -> np.ndarray:
        """Which groups have valid standard errors."""
        return np.isin(self.raw.status, (Status.CONVERGED, Status.SEPARATION)) & (not self.is_penalised)

    @lazy
    def _sandwich(self) -> Sandwich:
        if self.covariance == MODEL_BASED:
            return Sandwich()
        return sandwich(self.covariance, self.predictor, self.batch, self.df_model)

    @lazy
    def clusters(self) -> np.ndarray | None:
        """How many clusters each fit has, shape (groups, ways)."""
        return self._sandwich.clusters

    @lazy
    def filling(self) -> np.ndarray | None:
        """The parameters' covariance is `root.T @ filling @ root`. None stands for the identity."""
        return self._sandwich.filling

    @lazy
    def _scale(self) -> np.ndarray:
        """The factor on the coefficients' part of that. NaN where there are no valid standard errors."""
        return np.where(self.has_errors, 1 if self.covariance.is_robust else self.dispersion, np.nan)

    def _filled(self, roots: np.ndarray) -> np.ndarray:
        return roots if self.filling is None else self.filling @ roots

    def _variances(self, roots: np.ndarray) -> np.ndarray:
        return np.einsum("gij,gij->gj", roots, self._filled(roots))

    def variance(self, whitened: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """The variances of functions of the parameters, each given as a column of `root @ gradient`."""
        filled = whitened if self.filling is None else apply_by_group(self.filling, groups, whitened)
        return (whitened * filled).sum(0) * self._scale[groups]

    def cov_of(self, chosen: np.ndarray | slice) -> np.ndarray:
        """The covariance of some coefficients. NaN for those without a standard error."""
        roots, gaps = self._reported[1][..., chosen], 0 * self.se[:, chosen]
        return roots.mT @ self._filled(roots) * self._scale[:, None, None] + gaps[:, None] + gaps[..., None]

    @lazy
    def cov(self) -> np.ndarray:
        return self.cov_of(slice(None))

    @lazy
    def se(self) -> np.ndarray:
        roots = self._reported[1]
        estimated = np.isfinite(self.coef) & roots.any(1)
        return np.where(estimated, np.sqrt(self._variances(roots) * self._scale[:, None]), np.nan)

    @lazy
    def statistic(self) -> np.ndarray:
        return self.coef / self.se

    @property
    def uses_t(self) -> bool:
        """Whether tests and intervals use Student's t, rather than the normal distribution."""
        return self.family.free_dispersion and not self.covariance.is_robust

    @lazy
    def p_value(self) -> np.ndarray:
        return self.two_sided(self.statistic)

    def two_sided(self, statistic: np.ndarray) -> np.ndarray:
        """The p-values of Wald statistics, shape (groups, k)."""
        tail = -abs(statistic)
        return 2 * (special.stdtr(self.df_resid[:, None], tail) if self.uses_t else special.ndtr(tail))

    def critical_value(self, level: float, groups: slice = slice(None)) -> np.ndarray:
        """For each group, the number of standard errors in half a Wald interval."""
        normal, df = normal_critical_value(level), self.df_resid[groups]
        return special.stdtrit(df, (1 + level) / 2) if self.uses_t else np.full(len(df), normal)

    def conf_int(self, level: float, groups: slice = slice(None)) -> np.ndarray:
        """Wald intervals, shape (groups, k, 2)."""
        margin = self.critical_value(level, groups)[:, None] * self.se[groups]
        return np.stack([self.coef[groups] - margin, self.coef[groups] + margin], -1)

    @lazy
    def _aux(self) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        family, extra = self.family, self.predictor.extra
        if family.scale_name is not None:
            scale = np.sqrt(self.dispersion)
            return {family.scale_name: scale}, {family.scale_name: scale / np.sqrt(2 * self.df_resid)}
        if not family.extras or family.cut_names:
            return {name: np.full(self.count, float(value)) for name, value in family.aux(extra).items()}, {}
        values, slopes = map_rows(_aux_and_slopes, family, extra.T)
        errors = {}
        for name, variance in zip(family.extras, self._variances(self.raw.root[..., -extra.shape[1] :]).T, strict=True):
            valid = self.has_errors & np.isfinite(values[name]) & (variance > 0)
            errors[name] = np.where(valid, abs(slopes[name]) * np.sqrt(variance), np.nan)
        return values, errors

    @property
    def aux(self) -> dict[str, np.ndarray]:
        return self._aux[0]

    @property
    def aux_se(self) -> dict[str, np.ndarray]:
        return self._aux[1]

    @lazy
    def nobs(self) -> np.ndarray:
        return whole_if_possible(self.batch.nobs())

    @lazy
    def df_model(self) -> np.ndarray:
        """The rank, or the effective number of coefficients under a penalty."""
        return (~self.aliased).sum(1) * (self.nobs > 0) if not self.is_penalised else self.raw.effective_df + self._gaps

    @lazy
    def df_resid(self) -> np.ndarray:
        return self.nobs - self.df_model

    @lazy
    def dispersion(self) -> np.ndarray:
        if not self.family.free_dispersion:
            return np.ones(self.count)
        pearson = measures.total(measures.pearson, self.predictor, self.batch) if self.separations else self.raw.pearson
        return np.where(self.predictor.has_estimate & (self.df_resid > 0), pearson / self.df_resid, np.nan)

    @lazy
    def excess(self) -> np.ndarray | None:
        """The sums behind the test of overdispersion, where there is one."""
        return None if self.is_penalised else overdispersion.excess_sums(self.predictor, self.batch)

    @lazy
    def kernel_dispersion(self) -> np.ndarray:
        return self.family.kernel_dispersion(self.predictor.extra.T)

    @lazy
    def deviance(self) -> np.ndarray:
        if not self.family.has_deviance:
            return np.full(self.count, np.nan)
        return measures.total(measures.deviance, self.predictor, self.batch)

    @lazy
    def misfit(self) -> np.ndarray:
        return measures.total(measures.misfit, self.predictor, self.batch)

    @lazy
    def null_deviance(self) -> np.ndarray:
        return measures.null_deviance(self.predictor, self.batch) if self.family.has_deviance else self.deviance

    @lazy
    def loglik(self) -> np.ndarray:
        if not self.family.has_density:
            return np.full(self.count, np.nan)
        if not self.family.free_dispersion:
            return measures.total(measures.loglik, self.predictor, self.batch)
        loglik = measures.total(measures.loglik, self.predictor, self.batch, self.deviance / self.nobs)
        return np.where(self.deviance == 0, np.inf, loglik)

    @property
    def _gaps(self) -> int:
        """How many of the extras are reported as coefficients."""
        return len(self.family.cut_names[1:])

    def _criterion(self, price: np.ndarray | float) -> np.ndarray:
        others = max(len(self.family.extras) - self._gaps, self.family.free_dispersion)
        return -2 * self.loglik + price * (self.df_model + others)

    @lazy
    def aic(self) -> np.ndarray:
        return self._criterion(2)

    @lazy
    def bic(self) -> np.ndarray:
        return self._criterion(np.log(self.nobs))


def check_level(level: float) -> float:
    """The level of an interval, refused if it is none."""
    if not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1, not {level}")
    return level


def normal_critical_value(level: float) -> float:
    """The number of standard deviations in half a normal interval."""
    return special.ndtri((1 + check_level(level)) / 2)


def whole_if_possible(values: np.ndarray) -> np.ndarray:
    """Counts as integers, unless frequency weights make them fractional."""
    return values.astype(int) if (values % 1 == 0).all() and values.max() < 2**53 else values
