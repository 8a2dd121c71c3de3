"""Whether counts vary more than a Poisson or binomial model allows.

Pearson's statistic varies far more than chi-squared where means are small. Farrington (1996) takes away the part of it
that is linear in the residuals, which leaves a variance that does not depend on the means.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import special

from jaxglm.execution.problem import is_constant
from jaxglm.execution.rowwise import map_rows
from jaxglm.families import Likelihood
from jaxglm.inference.batch import Batch
from jaxglm.inference.predictor import Predictor, group_sums


def _shares(family: Likelihood, y: Array, eta: Array, extra: Array, weights: Array) -> Array:
    assert family.overdispersion is not None
    at, bend = family.point(eta, extra), family.overdispersion.bend
    mean, variance, pearson = family.mean(at), family.variance(at), weights * family.squared_residual(y, at)
    excess, spread = pearson - (1 + 2 * bend * mean) * (y - mean) / variance - 1, 1 + bend / weights
    telling = (variance > 0) & (spread > 0)
    return jnp.stack([pearson, jnp.where(telling, excess, 0), jnp.where(telling, spread, 0)])


def excess_sums(predictor: Predictor, batch: Batch) -> np.ndarray | None:
    """Shape (groups, 3): Pearson's statistic, the excess of Farrington's over its mean, and half its variance."""
    family = predictor.model.family
    if family.overdispersion is None:
        return None
    sums = np.zeros((batch.count, 3))
    for sample in batch.parts():
        if family.takes_trials and is_constant(sample.weights) and is_constant(sample.trials):
            continue  # single trials cannot be overdispersed
        for piece in predictor.pieces(sample.points):
            weights = sample.weights[piece.rows] * sample.trials[piece.rows]
            shares = map_rows(_shares, family, sample.y[piece.rows], piece.eta, piece.extra, weights)
            sums += group_sums(shares, sample.freq_weights[piece.rows], piece.groups, batch.count)
    return np.where(predictor.has_estimate[:, None], sum(batch.gathered(sums)), np.nan)


@np.errstate(all="ignore")
def dispersion_test(sums: np.ndarray, df_model: np.ndarray, df_resid: np.ndarray) -> dict[str, np.ndarray]:
    """Pearson's dispersion, and the one-sided test that the true one is 1."""
    pearson, excess, spread = np.where((sums[:, 2] > 0) & (df_resid > 0), sums.T, np.nan)
    df, statistic = spread * df_resid / (df_model + df_resid), np.maximum(spread + excess, 0)
    return {
        "dispersion": pearson / df_resid,
        "statistic": statistic,
        "df": df,
        "p_value": special.chdtrc(df, statistic),
    }
