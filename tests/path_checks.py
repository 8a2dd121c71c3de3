"""Data for paths, and their optimality conditions worked out from the definition."""

import jax
import numpy as np
import scipy.sparse
from scipy.special import expit

MEANS = {"gaussian": lambda eta: eta, "binomial": expit, "poisson": np.exp}


def draw(family, rows, columns, seed=0):
    """Correlated columns of many scales, of which the first four matter."""
    random = np.random.default_rng(seed)
    Z = random.normal(size=(rows, columns)) + 0.7 * random.normal(size=(rows, 1))
    mean = MEANS[family](Z[:, :4] @ [0.8, -0.6, 0.5, -0.4])
    y = {"gaussian": random.normal, "binomial": lambda p: random.random(rows) < p, "poisson": random.poisson}[family]
    return (Z + 1) * np.geomspace(0.2, 5, columns), y(mean) * 1.0


def deviations(X):
    means, squares = X.mean(0), (X.power(2) if scipy.sparse.issparse(X) else X**2).mean(0)
    return np.sqrt(squares - means**2)


def violation(X, scores, coef, lam, l1_ratio=1.0, groups=None, scales=None):
    """The largest violation of the KKT conditions by the intercept or a slope, on the scale of `tol`."""
    spreads = np.where(deviations(X) > 0, deviations(X), 1)
    scales = spreads if scales is None else scales
    groups = np.arange(X.shape[1]) if groups is None else groups
    at = coef[1:] * scales
    slope = (scores - scores.mean()) @ X / len(scores) / scales + lam * (1 - l1_ratio) * at
    cuts = lam * l1_ratio * np.sqrt(np.bincount(groups)[groups])
    norms, pulls = (np.sqrt(np.bincount(groups, values**2)[groups]) for values in (at, slope))
    with np.errstate(all="ignore"):
        left = np.where(norms > 0, slope + cuts * at / norms, slope * np.fmax(1 - cuts / pulls, 0))
    return max(abs(left * scales / spreads).max(), abs(scores.mean())) / np.sqrt(np.mean(scores**2))


def worst_violation(X, y, family, coefs, lams, **penalty):
    """Over several lams, for a family with its canonical link."""
    return max(
        violation(X, MEANS[family](coef[0] + X @ coef[1:]) - y, coef, lam, **penalty)
        for coef, lam in zip(coefs, lams, strict=True)
    )


def scores_of(family, y, eta, extra):
    """Each row's slope of the loss in its predictors, and the mean slope in the extras."""
    with jax.enable_x64(True):
        slopes = jax.jit(jax.grad(lambda *at: -family.kernel(y, family.point(*at)).sum(), (0, 1)))(eta, extra)
        return np.asarray(slopes[0]), np.asarray(slopes[1]) / len(y)
