"""Robust and observed covariances beyond the reference cases: in batches, with frequencies, and badly scaled."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxglm as jg

RANDOM = np.random.default_rng(5)
X = RANDOM.normal(size=(150, 2))
Y = RANDOM.negative_binomial(2, 1 / (1 + np.exp(X[:, :1] / 2)), (150, 2)).astype(float)
CLUSTERS = [RANDOM.integers(12, size=150), RANDOM.integers(9, size=150)]
KINDS = pytest.mark.parametrize("kind", ["HC1", "HC3", "observed", "clustered"])


def fitted(function, kind, rows, *args, **options):
    errors = {"cluster": [codes[rows] for codes in CLUSTERS]} if kind == "clustered" else {"cov": kind}
    return function(*args, "negative_binomial", **errors, **options)


@KINDS
def test_batches_equal_single_fits(kind):
    every, halves = np.arange(150), np.arange(150) % 2
    segments, responses = fitted(jg.fit, kind, every, X, Y[:, 0], by=halves), fitted(jg.fit_many, kind, every, X, Y)
    for number in (0, 1):
        rows = halves == number
        assert_allclose(segments.cov[number], fitted(jg.fit, kind, rows, X[rows], Y[rows, 0]).cov, rtol=1e-5)
        assert_allclose(responses[number].se, fitted(jg.fit, kind, every, X, Y[:, number]).se, rtol=1e-5)
    assert_allclose(responses.se[1], responses[1].se)


def test_a_summary_counts_the_clusters():
    lean = fitted(jg.fit, "clustered", np.arange(150), X, Y[:, 0], keep_data=False)
    assert "Observations: 150 in 12 and 9 clusters" in str(lean)
    segments = jg.fit(X, Y[:, 0], "negative_binomial", cluster=np.arange(150) // 10, by=np.arange(150) >= 70)
    assert "Observations: 80 in 8 clusters" in str(segments[True])


@KINDS
def test_frequencies_equal_repeated_rows(kind):
    counts = np.arange(150) % 3 + 1
    rows = np.arange(150).repeat(counts)
    compact = fitted(jg.fit, kind, np.arange(150), X, Y[:, 0], freq_weights=counts, keep_data=False)
    assert_allclose(compact.cov, fitted(jg.fit, kind, rows, X[rows], Y[rows, 0]).cov, rtol=1e-5)


def test_hc1_with_a_cluster_for_each_row_is_plain_hc1():
    """As in R's `vcovCL`, whose HC1 is (n - 1) / (n - p) beside G / (G - 1)."""
    plain, clustered = (jg.fit(X, Y[:, 0], "poisson", cov="HC1", cluster=labels) for labels in (None, np.arange(150)))
    assert_allclose(clustered.cov, plain.cov, rtol=1e-9)


def test_observed_information_is_the_hessian_of_the_log_likelihood():
    fit = jg.fit(X, Y[:, 0] > 1, jg.families.binomial("probit"), cov="observed")
    with jax.enable_x64(True):
        signs = np.where(Y[:, 0] > 1, 1, -1)
        hessian = jax.jit(jax.hessian(lambda b: -jnp.log(jax.scipy.special.ndtr(signs * (b[0] + X @ b[1:]))).sum()))
        assert_allclose(fit.cov, np.linalg.inv(hessian(fit.coef)), rtol=1e-6)


@pytest.mark.parametrize("errors", [{"cov": "HC3"}, {"cluster": CLUSTERS[0]}], ids=["HC3", "clustered"])
def test_a_column_far_from_zero_costs_no_accuracy(errors):
    near, far = (jg.fit(X + shift, Y[:, 0], "poisson", **errors) for shift in (0, 1e7))
    assert_allclose(far.se[1:], near.se[1:], rtol=1e-6)
    assert_allclose(far.predict_interval(X + 1e7)["se"], near.predict_interval(X)["se"], rtol=1e-6)
