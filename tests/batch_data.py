"""Simulated data for the tests of batches."""

import numpy as np


def counts(seed, rows, responses):
    """A design of three columns, the last a dummy, and a column of Poisson counts for each response."""
    random = np.random.default_rng(seed)
    X = np.column_stack([random.normal(size=(rows, 2)), np.arange(rows) % 2])
    return X, random.poisson(np.exp(1 + X @ random.normal(0, 0.3, (3, responses)))).astype(float)


def assert_same_fit(batched, alone, rtol=1e-6):
    """Every statistic of two fits agrees."""
    assert batched.status == alone.status
    for name in ("coef", "se", "deviance", "null_deviance", "loglik", "dispersion", "nobs", "df_resid"):
        np.testing.assert_allclose(getattr(batched, name), getattr(alone, name), rtol=rtol, atol=1e-9, err_msg=name)
    for name, value in alone.aux.items():
        np.testing.assert_allclose(batched.aux[name], value, rtol=10 * rtol)
