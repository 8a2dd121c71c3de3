"""What a benchmark consists of."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

Data = dict[str, np.ndarray]
Call = Callable[[], Any]
"""The timed call. It returns the numbers that are compared."""


class Peer(NamedTuple):
    """`prepare(data, setting)` does what is not timed: imports, and putting the data in the peer's favourite form."""

    prepare: Callable[[Data, Any], Call]
    settings: tuple[Any, ...] = (None,)
    """From loose to tight. The first that gives jaxglm's answer is the one timed."""


class Workload(NamedTuple):
    """One job, done by jaxglm and by each peer on the same data."""

    make_data: Callable[[np.random.Generator], Data]
    ours: Callable[[Data], Call]
    peers: dict[str, Peer]
    accuracy: float = 1e-6
    """The largest difference in any compared number that counts as agreement."""


TOLERANCES = (1e-4, 1e-5, 1e-6, 1e-7, 1e-8, 1e-10)


def design(random: np.random.Generator, rows: int, columns: int, correlation: float = 0.7) -> np.ndarray:
    """Standardised columns, each correlated with the one before."""
    X = random.normal(size=(columns, rows))
    for j in range(1, columns):
        X[j] = correlation * X[j - 1] + np.sqrt(1 - correlation**2) * X[j]
    return np.ascontiguousarray(X.T)


def predictor(random: np.random.Generator, X: np.ndarray, spread: float = 0.7) -> np.ndarray:
    """A linear predictor with this standard deviation."""
    eta = X @ random.normal(size=X.shape[1])
    return eta * spread / eta.std()


def with_intercept(X: np.ndarray) -> np.ndarray:
    """For peers that take the intercept as a column."""
    return np.column_stack([np.ones(len(X)), X])


def with_errors(fit: Any) -> np.ndarray:
    """The coefficients of a jaxglm result, once its standard errors have been computed too."""
    converged = np.asarray(fit.status) == "converged"
    assert np.isfinite(fit.se[converged]).any()
    return np.where(converged[..., None], fit.coef, np.nan)
