"""The GLM as a layer: penalised derivatives, a solution's methods, and tuning."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxglm as jg

RANDOM = np.random.default_rng(3)
X = RANDOM.normal(size=(120, 6)) * [1, 3, 0.2, 1, 1, 5] + [0, 4, 0, -2, 0, 0]
COUNTS = RANDOM.poisson(np.exp(0.5 * X[:, 0] - 0.2 * X[:, 1] + X[:, 2] + 1)).astype(float)
WEIGHTS = RANDOM.uniform(0.5, 2, 120)


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64(True):
        yield


def assert_slope_matches_differences(function, *point):
    value_and_slopes = jax.jit(jax.value_and_grad(function, range(len(point))))
    slopes = value_and_slopes(*point)[1]
    for number, slope in enumerate(slopes):
        along = np.random.default_rng(number).normal(size=np.shape(slope))
        ends = [
            value_and_slopes(
                *(part + (own == number) * shift * along if own == number else part for own, part in enumerate(point))
            )[0]
            for shift in (1e-6, -1e-6)
        ]
        assert slope.any()
        assert_allclose((slope * along).sum(), (ends[0] - ends[1]) / 2e-6, rtol=1e-5)


def test_derivatives_are_exact_under_an_elastic_net_with_groups_and_bounds():
    def penalty(lam, ratio):
        upper = [0.25, *[np.inf] * 5]
        return jg.elastic_net(lam, ratio, groups=[0, 1, 1, 2, 2, 3], upper=upper)

    def loss(X, weights, lam, ratio):
        solution = jg.solve(X, COUNTS, "poisson", weights=weights, penalty=penalty(lam, ratio))
        return (jnp.sin(solution.coef) * jnp.arange(1, 8)).sum()

    coef = jg.fit(X, COUNTS, "poisson", weights=WEIGHTS, penalty=penalty(0.3, 0.7)).coef
    assert coef[1] == 0.25 and coef[2:4].all() and not coef[4:].any()
    assert_slope_matches_differences(loss, X, WEIGHTS, np.float64(0.3), np.float64(0.7))


@pytest.mark.parametrize("penalty", [None, jg.lasso(0.05)], ids=["plain", "lasso"])
def test_dead_and_repeated_features_leave_the_predictions_derivatives_right(penalty):
    def loss(layer):
        features = jnp.tanh(X @ layer / 5)
        features = jnp.column_stack([features, jax.nn.relu(features[:, 0] - 9), features[:, 1]])
        solution = jg.solve(features[:80], COUNTS[:80], "poisson", penalty=penalty)
        return ((solution.predict(features[80:]) - COUNTS[80:]) ** 2).mean()

    assert_slope_matches_differences(loss, np.random.default_rng(0).normal(size=(6, 3)))


def test_the_methods_agree_with_a_fit():
    family, y, given = jg.families.gamma("log"), COUNTS + 0.5, {"weights": WEIGHTS * (WEIGHTS > 0.6), "offset": X[:, 4]}
    solution, fit = jg.solve(X, y, family, **given), jg.fit(X, y, family, **given)
    assert_allclose(solution.predict(X, offset=X[:, 4]), fit.fitted, rtol=1e-7)
    assert_allclose(solution.loglik(X, y, **given), fit.loglik, rtol=1e-9)
    assert_allclose(solution.deviance(X, y, **given), fit.deviance, rtol=1e-9)
    assert_allclose(solution.cov(X, y, **given), fit.cov, rtol=1e-6, atol=1e-12)
    with pytest.raises(ValueError, match="had offset="):
        solution.predict(X)
    with pytest.raises(ValueError, match="had weights="):
        solution.cov(X, y, offset=X[:, 4])
    with pytest.raises(ValueError, match="6 columns"):
        solution.predict(X[:, :5], offset=X[:, 4])


def exact_loo(lam, factors):
    """Leaving a row out keeps the penalty's total weight."""
    design, errors = np.column_stack([np.ones(120), X]), []
    for row in range(120):
        rest = np.arange(120) != row
        gram = design[rest].T @ design[rest] + 120 * lam * np.diag([0, *factors])
        errors.append(COUNTS[row] - design[row] @ np.linalg.solve(gram, design[rest].T @ COUNTS[rest]))
    return np.mean(np.square(errors))


def test_tuning_finds_the_least_exact_leave_one_out_loss_of_a_gaussian_ridge():
    blocks = np.array([0, 0, 1, 2, 2, 2])
    tuned = jg.tune_penalty(X, COUNTS, penalty=jg.ridge(0.01, standardize=False), blocks=blocks)
    least = exact_loo(tuned.lam, tuned.factors)
    assert_allclose(jg.solve(X, COUNTS, penalty=tuned).loo_loss(X, COUNTS), least, rtol=1e-9)
    for block in range(3):
        for change in (0.7, 1.4):
            assert exact_loo(tuned.lam, tuned.factors * np.where(blocks == block, change, 1)) > least * (1 - 1e-5)
    assert tuned.factors[3] > 10 * tuned.factors[0]  # the last block is noise


def test_approximate_leave_one_out_is_close_for_classes():
    family, y = jg.families.multinomial(levels=range(3)), np.minimum(COUNTS, 2)

    def fit(weights):
        return jg.solve(X, y, family, weights=weights, penalty=jg.ridge(2 / weights.sum(), standardize=False))

    exact = np.mean([-2 * np.log(fit(1 - row).predict(X)[j, int(y[j])]) for j, row in enumerate(np.eye(120))])
    solution = fit(np.ones(120))
    assert_allclose(solution.loo_loss(X, y, weights=np.ones(120)), exact, rtol=5e-3)
    assert solution.deviance(X, y) / 120 < 0.95 * exact


@pytest.mark.parametrize("trouble", ["none", "rare and repeated columns", "a column far from zero"])
def test_a_tall_solve_equals_the_eager_fit(trouble):
    random = np.random.default_rng(4)
    tall = random.normal(size=(70_001, 14))
    y = random.poisson(np.exp(tall[:, 0] / 2)).astype(float)
    if trouble == "rare and repeated columns":
        tall[:, 3], tall[:, 5] = np.arange(len(y)) // 40 == 130, tall[:, 1]
    tall[:, 2] += 1e6 * (trouble == "a column far from zero")
    solution, fit = jg.solve(tall, y, "poisson"), jg.fit(tall, y, "poisson")
    assert solution.converged and solution.aliased.tolist() == fit.aliased.tolist()
    assert_allclose(solution.coef, np.nan_to_num(fit.coef), rtol=1e-6, atol=1e-9)
