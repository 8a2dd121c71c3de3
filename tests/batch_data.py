"""Simulated data for the tests of batches."""

import numpy as np


def counts(seed, rows, responses):
    """A design of three columns, the last a dummy, and a column of Poisson counts for each response."""
    random = np.random.default_rng(seed)
    X = np.column_stack([random.normal(size=(rows, 2)), np.arange(rows) % 2])
    return X, random.poisson(np.exp(1 + X @ random.normal(0, 0.3, (3, responses)))).astype(float)


def genes(seed, count=2000, samples=12, changed=0.1, spread=0.6):
    """Two arms of negative binomial counts. Dispersions scatter about a trend, and the first genes change."""
    random = np.random.default_rng(seed)
    arm, size = np.arange(samples) % 2, random.uniform(0.6, 1.6, samples)
    mean = np.exp(random.normal(4, 1.8, count))
    alpha = (0.08 + 2 / mean) * np.exp(random.normal(0, spread, count))
    effect = (np.arange(count) < changed * count) * random.choice([-1, 1], count) * random.uniform(0.5, 1.5, count)
    expected = size[:, None] * mean * np.exp(arm[:, None] * effect)
    return arm, size, random.poisson(random.gamma(1 / alpha, expected * alpha)), effect != 0


def assert_same_fit(batched, alone, rtol=1e-6):
    """Every statistic of two fits agrees."""
    assert batched.status == alone.status
    for name in ("coef", "se", "deviance", "null_deviance", "loglik", "dispersion", "nobs", "df_resid"):
        np.testing.assert_allclose(getattr(batched, name), getattr(alone, name), rtol=rtol, atol=1e-9, err_msg=name)
    for name, value in alone.aux.items():
        np.testing.assert_allclose(batched.aux[name], value, rtol=10 * rtol)
