"""The statistics of single fits that never form their whole information matrix."""

from typing import Any

import numpy as np

from jaxglm.execution.blocks import Coded
from jaxglm.execution.matrix_free import matrix_free, unknown_columns
from jaxglm.execution.problem import Outcome
from jaxglm.execution.separation import Separation
from jaxglm.inference.absorbed_rank import absorbed_rank
from jaxglm.inference.batch import Batch
from jaxglm.inference.estimates import Estimates, lazy
from jaxglm.inference.sandwich import Covariance
from jaxglm.inputs.absorbed import Absorbed
from jaxglm.model import Controls, Model
from jaxglm.objective import Curvature

_PROBES = 8


class PartialEstimates(Estimates):
    """`raw.root` has fewer rows than there are parameters, and `raw.null` fewer columns."""

    limitation = "a fit this wide keeps no information matrix"

    def alone(self, group: int) -> Estimates:
        return self

    def forget_rows(self) -> None:
        _ = self.df_model
        super().forget_rows()

    @lazy
    def relative(self) -> np.ndarray:
        return np.zeros_like(self.aliased)


class MatrixFreeEstimates(PartialEstimates):
    """No standard error is computed until it is asked for by name."""

    withheld = ("se", "cov", "statistic", "p_value")

    @property
    def limitation(self) -> str:  # type: ignore[override]
        instead = (
            "A penalised fit has no valid standard errors in any case"
            if self.is_penalised
            else "standard_errors(names) gives those of chosen coefficients"
        )
        return (
            f"with {len(self.positions):,} coefficients the fit is matrix-free, and has no covariance matrix. "
            f"It has coefficients, predictions, residuals and measures of fit. {instead}"
        )

    @property
    def notes(self) -> list[str]:
        return [
            "Matrix-free fit: " + ("df is a stochastic estimate." if self.is_penalised else "see standard_errors().")
        ]

    def _curvature(self) -> Any:
        solver = matrix_free(self.batch.pose(self.model), self.controls)
        kind = Curvature.OBSERVED if self.covariance.kind == "observed" else solver.objective.information
        return solver.curvature(self.raw.params[0].astype(self.batch.dtype), kind)

    @lazy
    def df_model(self) -> np.ndarray:
        """Under a ridge, the trace of the shrinkage is estimated from a few vectors of random signs."""
        count = (~self.aliased).sum(1)
        if not self.is_penalised or not self.predictor.has_estimate[0]:
            return count
        curvature = self._curvature()
        signs = np.random.default_rng(0).choice([-1, 1], (_PROBES, len(curvature.ridge)))
        probes = (signs * np.sqrt(curvature.ridge)).astype(curvature.ridge.dtype)
        return count - (probes * curvature.solve(probes, 1e-3)[0]).sum() / _PROBES

    def errors_of(self, chosen: np.ndarray) -> np.ndarray:
        if self.is_penalised or self.family.cut_names or self.status[0] != "converged":
            raise ValueError(
                "a matrix-free fit has standard errors only if it converged, with no penalty or cut points"
            )
        estimated = np.unique(self.positions[chosen][~self.aliased[0, chosen]])
        if not len(estimated):
            return np.full((1, len(chosen)), np.nan)
        root = self._curvature().root(estimated) / np.sqrt(self.batch.totals(self.batch.sample.likelihood_weights))
        outcome = Outcome(self.raw._replace(root=root[None]), {})
        return PartialEstimates(self.model, outcome, self.batch, self.controls, self.covariance).se[:, chosen]


class AbsorbedEstimates(PartialEstimates):
    """Only the slopes are reported. The levels' effects are parameters like any others."""

    limitation = "a fit with absorb has the covariance of its slopes alone. To get it, put the factors in the formula"

    def __init__(
        self,
        model: Model,
        outcome: Outcome,
        batch: Batch,
        controls: Controls,
        covariance: Covariance,
        absorbed: Absorbed,
    ) -> None:
        factors = [leaf for leaf in batch.sample.points.columns.leaves() if isinstance(leaf, Coded) and leaf.absorbed]
        codes, widths = [factor.slots[0].codes for factor in factors], [factor.width for factor in factors]
        self.absorbed, self.first_level = absorbed, len(model.layout.intercept) - sum(widths)
        self.rank, self.rank_is_exact, relation = absorbed_rank(codes, widths)
        counts = np.concatenate([np.bincount(own, minlength=w) for own, w in zip(codes, widths, strict=True)])
        self.unseen = counts == 0
        """Which levels have no row that counts."""
        estimates, separations = outcome
        relation = np.where(self.unseen, unknown_columns(self.unseen), relation)
        null = np.concatenate([estimates.null, np.pad(relation, (self.first_level, 0))[None, :, None]], 2)
        # A prediction's slack is that of a typical row, which has one level of each factor and not all of them.
        norms = np.append(estimates.norms[0, : self.first_level], counts / len(codes[0]))[None]
        if absorbed.divergence.any():
            separations = {0: _with_dropped(separations.get(0), np.pad(absorbed.divergence, (self.first_level, 0)))}
        outcome = Outcome(estimates._replace(null=null, norms=norms), separations)
        super().__init__(model, outcome, batch, controls, covariance)
        self.positions = np.arange(1, self.first_level)

    @property
    def notes(self) -> list[str]:
        named = zip(self.absorbed.names, self.absorbed.levels, strict=True)
        factors = ", ".join(f"{name} ({len(levels):,})" for name, levels in named)
        notes = [f"Absorbed: {factors}; {'' if self.rank_is_exact else 'at most '}{self.rank:,} degrees of freedom."]
        if dropped := np.count_nonzero(self.absorbed.divergence):
            notes.append(f"{dropped:,} of those levels separate, so their rows have zero weight.")
        return notes

    @lazy
    def df_model(self) -> np.ndarray:
        return (~self.aliased).sum(1) + self.rank

    @lazy
    def effects(self) -> np.ndarray:
        """Of every level in turn. Each factor after the first has a mean of zero over its levels."""
        effects = np.where(self.unseen, np.nan, self.predictor.coef[0, 0, self.first_level :])
        first, *others = self.absorbed.split(effects)
        for other in others:
            first += (mean := np.nanmean(other))
            other -= mean
        divergence = self.absorbed.divergence
        return np.where(divergence == 0, effects, np.copysign(np.inf, divergence))


def _with_dropped(separation: Separation | None, divergence: np.ndarray) -> Separation:
    if separation is None:
        return Separation(divergence[None], divergence[None, None], 0 * divergence[None], 0 * divergence, 0, floor=0.5)
    direction = separation.direction + 1e6 * divergence
    return separation._replace(direction=direction, flat=direction[None])
