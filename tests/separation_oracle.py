"""What a separated fit must report, worked out by linear programmes and with none of jaxglm's code."""

from typing import NamedTuple

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.optimize import linprog

import jaxglm as jg

CLASSES = 3


class Segment(NamedTuple):
    """One fit's rows. `X` has the intercept, and no aliased columns."""

    X: np.ndarray
    y: np.ndarray


class Cone(NamedTuple):
    """No row's likelihood falls along a direction `d` with `margins @ d` zero, or positive where `one_sided`."""

    margins: np.ndarray
    one_sided: np.ndarray


class Verdict(NamedTuple):
    separated: np.ndarray
    """Which margins go to infinity."""
    limits: np.ndarray
    """For each coefficient: plus or minus infinity, NaN where the sign is open, and 0 where it is finite."""


def independent_columns(X: np.ndarray) -> np.ndarray:
    return np.diff([0, *(np.linalg.matrix_rank(X[:, : j + 1]) for j in range(X.shape[1]))]) > 0


def cone_of(family: str, segment: Segment) -> Cone:
    X, y = segment
    if family == "multinomial":  # a margin is the log-odds of the observed class against another
        contrasts = (np.eye(CLASSES)[y][:, None] - np.eye(CLASSES))[..., 1:]
        margins = np.einsum("ick,ip->ickp", contrasts, X).reshape(len(y) * CLASSES, -1)
        return Cone(margins, (y[:, None] != np.arange(CLASSES)).ravel())
    return Cone(np.where(y == 0, -1, 1)[:, None] * X, (y == 0) | (family == "binomial"))


def judge(cones: list[Cone]) -> list[Verdict]:
    """The problems share no variable, so one block-diagonal programme answers a question for all of them."""
    margins = sparse.block_diag([cone.margins for cone in cones], "csr")
    one_sided = np.concatenate([cone.one_sided for cone in cones])
    rising, level = margins[one_sided], margins[~one_sided]
    count, size = rising.shape
    widest = linprog(
        np.append(np.zeros(size), -np.ones(count)),
        sparse.hstack([-rising, sparse.eye(count)]),
        np.zeros(count),
        sparse.hstack([level, sparse.csr_matrix((level.shape[0], count))]),
        np.zeros(level.shape[0]),
        [(None, None)] * size + [(0, 1)] * count,
    )
    separated = np.zeros(len(one_sided), bool)
    separated[one_sided] = widest.x[size:] > 0.5

    rows, columns = np.array([cone.margins.shape for cone in cones]).T
    position = np.concatenate([np.arange(width) for width in columns])

    def can_move(sign: int) -> np.ndarray:
        moves = np.zeros(size, bool)
        for chosen in position == np.arange(columns.max())[:, None]:
            bounds = [(-1, 1) if wanted else (None, None) for wanted in chosen]
            best = linprog(-sign * chosen, -rising, np.zeros(count), level, np.zeros(level.shape[0]), bounds)
            moves[chosen] = sign * best.x[chosen] > 0.5
        return moves

    up, down = can_move(1), can_move(-1)
    limits = np.select([up & down, up, down], [np.nan, np.inf, -np.inf], 0)
    return list(map(Verdict, np.split(separated, rows.cumsum()[:-1]), np.split(limits, columns.cumsum()[:-1])))


def _variance(family: str, fit: jg.Fit, mean: np.ndarray) -> np.ndarray:
    if family == "tweedie":
        return mean ** fit.aux["power"]
    return mean * (1 - mean) if family == "binomial" else mean + mean**2 / fit.aux.get("theta", np.inf)


def assert_is_the_limit(fit: jg.Fit, family: str, segment: Segment, verdict: Verdict) -> None:
    """The separated margins are infinite, and the rest of the fit solves the likelihood equations of the others."""
    (X, y), (separated, limits), mean = segment, verdict, fit.fitted
    assert fit.status == ("separation" if separated.any() else "converged")
    coef, se, finite = fit.coef[~fit.aliased], fit.se[~fit.aliased], limits == 0
    assert_array_equal(np.where(np.isfinite(coef), 0, coef), limits)
    assert np.isnan(se[~finite]).all() and np.isnan(fit.p_value[~fit.aliased][~finite]).all()

    if family == "multinomial":
        assert_array_equal(mean.ravel()[separated], 0)
        seen = mean.ravel() > 1e-300
        design = cone_of(family, segment).margins[seen]
        eta = np.log(mean[np.arange(len(y)), y].repeat(CLASSES)[seen] / mean.ravel()[seen])
        score = ((np.eye(CLASSES)[y] - mean)[:, 1:].T @ X).ravel()
        spread = (mean[:, None] * (np.eye(CLASSES) - mean[..., None]))[:, 1:, 1:]
        information = np.einsum("ikl,ip,iq->kplq", spread, X, X).reshape(len(coef), -1)
    else:
        assert_array_equal(mean[separated], y[separated])
        design, eta = X[~separated], fit.predict(scale="link")[~separated]
        y, mean = y[~separated], mean[~separated]
        variance = _variance(family, fit, mean)
        slope = variance if family == "binomial" else mean
        ratio = np.divide(slope, variance, out=np.ones_like(mean), where=variance > 0)
        score, information = (ratio * (y - mean)) @ design, design.T * (ratio * slope) @ design
    assert_allclose(score, 0, atol=1e-6)
    if finite.any():
        implied = np.linalg.lstsq(design, eta)[0]
        assert_allclose(design @ implied, eta, rtol=1e-7, atol=1e-7)
        assert_allclose(coef[finite], implied[finite], rtol=1e-6, atol=1e-6)
        span = np.linalg.svd(design, full_matrices=False).Vh[: np.linalg.matrix_rank(design)]
        variances = np.diag(span.T @ np.linalg.solve(span @ information @ span.T, span))
        assert_allclose(se[finite], np.sqrt(fit.dispersion * variances[finite]), rtol=1e-4, atol=1e-9)
