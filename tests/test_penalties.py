"""One penalised fit meets its optimality conditions, through every route."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import jaxglm as jg

RANDOM = np.random.default_rng(8)
X = RANDOM.normal(size=(90, 6)) * [1, 30, 0.01, 1, 1, 1] + [0, 500, 0, 2, 0, 0]
Y = RANDOM.poisson(np.exp(0.6 * X[:, 0] - 40 * X[:, 2] + 0.5)).astype(float)


def slopes(fit, X=X, y=Y):
    """Of the mean negative log-likelihood under a canonical link."""
    residuals = fit.fitted - y
    assert fit.status == "converged" and abs(residuals.mean()) < 1e-9
    return (X - X.mean(0)).T @ residuals / len(y)


def test_factors_and_bounds_meet_the_optimality_conditions():
    factors, lower, upper = np.array([1, 0, 1, 50, 1, 1.0]), [-9, -9, -20, -9, 0.2, -9], [0.25, 9, 9, 9, 9, 9]
    fit = jg.fit(X, Y, "poisson", penalty=jg.lasso(0.02, factors=factors, lower=lower, upper=upper))
    coef, scaled = fit.coef[1:], slopes(fit) / X.std(0)
    assert coef[[0, 2, 3, 4]].tolist() == [0.25, -20, 0, 0.2]
    pull = scaled + 0.02 * factors * np.sign(coef)
    assert pull[0] < 0 < pull[2] and pull[4] > 0 and abs(scaled[3]) < 1
    assert_allclose(pull[[1, 5]], 0, atol=1e-9)
    assert fit.df_model == pytest.approx(3) and np.isnan(fit.p_value).all()


def test_a_group_lasso_keeps_a_factors_levels_together():
    frame = pd.DataFrame({"x": X[:, 0], "signal": pd.qcut(X[:, 2], 3, labels=[*"abc"]), "noise": [*"uvw"] * 30, "y": Y})
    fit = jg.glm("y ~ x + signal + noise", frame, "poisson", penalty=jg.lasso(0.3, groups=True, factors={"x": 0}))
    design = pd.get_dummies(frame[["x", "signal", "noise"]], drop_first=True).to_numpy(float)
    scaled, coef = slopes(fit, design) / design.std(0), fit.coef[1:] * design.std(0)
    assert coef[:3].all() and not coef[3:].any()
    assert_allclose(scaled[:3], [0, *-0.3 * np.sqrt(2) * coef[1:3] / np.linalg.norm(coef[1:3])], atol=1e-8)
    assert np.linalg.norm(scaled[3:]) < 0.3 * np.sqrt(2)


def test_a_penalty_matrix_gives_the_closed_form():
    differences, design = np.diff(np.eye(6), 2, axis=0), np.column_stack([np.ones(90), X])
    gram = design.T @ design / 90
    penalised = gram + 0.3 * np.pad(differences.T @ differences, (1, 0))
    fit = jg.fit(X, Y, penalty=jg.ridge(0.3, matrix=differences.T @ differences))
    assert_allclose(fit.coef, np.linalg.solve(penalised, design.T @ Y / 90), rtol=1e-7)
    assert_allclose(fit.df_model, np.trace(np.linalg.solve(penalised, gram)), rtol=1e-7)


def test_a_lasso_takes_more_columns_than_rows_and_repeated_or_constant_ones():
    wide = np.random.default_rng(1).normal(size=(20, 47))
    wide[:, 1], wide[:, 2] = wide[:, 0], 7
    y = 3 * wide[:, 0] + wide[:, 9] + Y[:20]
    fit = jg.fit(wide, y, penalty=jg.lasso(0.01, standardize=False))
    found, active = slopes(fit, wide, y), fit.coef[1:] != 0
    assert_allclose(found[active], -0.01 * np.sign(fit.coef[1:][active]), rtol=1e-6)
    assert (abs(found) < 0.01 + 1e-9).all() and fit.coef[3] == 0 and fit.df_model <= 20 + 1e-6


def test_bounds_alone_take_repeated_columns():
    once, twice = (jg.fit(X[:, own], Y, "poisson", penalty=jg.ridge(0, lower=0)) for own in (range(6), [*range(6), 0]))
    assert twice.status == "converged" and twice.df_model == pytest.approx(once.df_model)
    assert_allclose(twice.fitted, once.fitted, rtol=1e-7)


def test_segments_responses_and_sparse_input_equal_single_fits():
    penalty, halves = jg.elastic_net(0.2, 0.8), np.arange(90) % 2
    alone = [jg.fit(X[halves == half], Y[halves == half], "poisson", penalty=penalty).coef for half in (0, 1)]
    assert (np.array(alone) == 0).any()
    assert_allclose(jg.fit(X, Y, "poisson", penalty=penalty, by=halves).coef, alone, rtol=1e-6)
    responses = np.column_stack([np.where(halves == half, Y, np.nan) for half in (0, 1)])
    assert_allclose(jg.fit_many(X, responses, "poisson", penalty=penalty).coef, alone, rtol=1e-6)
    assert_allclose(
        jg.fit(scipy.sparse.coo_array(X[::2]), Y[::2], "poisson", penalty=penalty).coef, alone[0], rtol=1e-6
    )


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: jg.lasso(-1), "lam must be zero or more"),
        (lambda: jg.elastic_net(1, 1.5), "l1_ratio must be between 0 and 1"),
        (lambda: jg.lasso(1, lower=1, upper=0), "bounds cross"),
        (lambda: jg.lasso(1, lower={"x1": 2}, upper=1), "bounds cross"),
        (lambda: jg.lasso(1, factors=[1, 2]), r"factors must have shape \(6,\)"),
        (lambda: jg.lasso(1, factors={"x11": 0}), "did you mean 'x1'"),
        (lambda: jg.lasso(1, factors=-1), "factors must be finite and zero or more"),
        (lambda: jg.lasso(1, groups=[0] * 6, lower=0), "cannot have bounds"),
        (lambda: jg.ridge(1, groups=True), "l1_ratio is 0"),
        (lambda: jg.ridge(1, matrix=-np.eye(6)), "positive semi-definite"),
    ],
)
def test_a_bad_penalty_is_refused(make, words):
    with pytest.raises(ValueError, match=words):
        jg.fit(X, Y, penalty=make())
