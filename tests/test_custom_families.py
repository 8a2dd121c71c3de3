"""Families that users write, checked against the built-in ones that they copy."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from family_cases import CASES, central_differences, compilations
from jax.scipy import stats
from numpy.testing import assert_allclose

import jaxglm as jg

ROWS = 400
POISSON = jg.Family(stats.poisson.logpmf, jnp.exp)


def identity(eta):
    return eta


def assert_same_fit(family, name, built_in=None):
    X, y = CASES[name].draw(ROWS)
    model, expected = jg.fit(X, y, family), jg.fit(X, y, built_in or CASES[name].family)
    assert model.status == "converged"
    for statistic in ("coef", "se", "aic", "dispersion"):
        assert_allclose(getattr(model, statistic), getattr(expected, statistic), rtol=1e-6, err_msg=statistic)
    return model, expected


def test_two_functions_are_enough():
    model, expected = assert_same_fit(POISSON, "poisson")
    assert_allclose(model.fitted, expected.fitted)
    assert "custom" in model.summary()
    with pytest.raises(ValueError, match="no distribution"):
        model.simulate()


def test_groups_weights_and_offsets():
    X, y = CASES["poisson"].draw(ROWS)
    options = {"by": np.arange(ROWS) % 3, "weights": 1 + X[:, 0] ** 2, "offset": X[:, 1] ** 2}
    models, expected = (jg.fit(X, y, family, **options) for family in (POISSON, "poisson"))
    assert_allclose([models.coef, models.se], [expected.coef, expected.se], rtol=1e-6)


def test_extras_are_estimated_with_errors():
    family = jg.Family(
        lambda y, mu, sigma, df: stats.t.logpdf(y, df, mu, sigma),
        identity,
        extras={"sigma": jg.Extra(1.0, lower=0), "df": jg.Extra(5.0, lower=0.5, upper=100)},
    )
    model, expected = assert_same_fit(family, "student_t")
    assert model.aux == pytest.approx(expected.aux)
    assert model.aux_se == pytest.approx(expected.aux_se, rel=1e-5)


def test_a_vector_predictor():
    family = jg.Family(
        lambda y, chances: jnp.log(chances[y.astype(int)]),
        lambda eta: jax.nn.softmax(jnp.pad(eta, (1, 0))),
        predictors=["1", "2"],
    )
    model, expected = assert_same_fit(family, "multinomial")
    assert model.names == expected.names
    assert_allclose(model.fitted, expected.fitted, rtol=1e-6)


def test_a_variance_gives_expected_information_and_a_deviance_is_reported():
    family = jg.Family(
        stats.bernoulli.logpmf,
        stats.norm.cdf,
        link=stats.norm.ppf,
        variance=lambda mu: mu * (1 - mu),
        deviance=lambda y, mu: -2 * stats.bernoulli.logpmf(y, mu),
    )
    model, expected = assert_same_fit(family, "binomial", jg.families.binomial("probit"))
    assert_allclose([model.deviance, model.null_deviance], [expected.deviance, expected.null_deviance])


def test_a_quasi_likelihood_needs_only_a_variance():
    family = jg.Family(inverse_link=jnp.exp, variance=lambda mu: mu**1.4)
    model, expected = assert_same_fit(family, "tweedie", jg.families.tweedie(power=1.4))
    assert_allclose([model.deviance, model.null_deviance], [expected.deviance, expected.null_deviance], rtol=1e-8)


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_the_start_is_searched_for_whatever_the_units(scale):
    X, y = CASES["gamma"].draw(ROWS)
    model = jg.fit(X, scale * y, jg.Family(lambda y, mu: -y / mu - jnp.log(mu), lambda eta: 1 / eta))
    assert_allclose(model.coef, jg.fit(X, scale * y, "gamma").coef, rtol=1e-6)


def test_a_diverging_fit_does_not_pass_for_converged():
    X, y = CASES["poisson"].draw(ROWS)
    X[:, 1] = X[:, 1] > 0.5
    with pytest.warns(jg.ConvergenceWarning):
        assert jg.fit(X, y * (1 - X[:, 1]), POISSON).status != "converged"


def test_a_likelihood_that_is_nan_at_the_start_is_an_error():
    X, y = CASES["gaussian"].draw(ROWS)
    with pytest.raises(ValueError, match="NaN or infinite at every start"):
        jg.fit(X, y, jg.Family(lambda y, mu: -((jnp.log(y) - mu) ** 2), identity))


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: jg.Family(lambda y, mu: jnp.stack([y, mu]), identity), ValueError, r"loglik .* not shape \(2,\)"),
        (lambda: jg.Family(jnp.subtract, lambda eta: eta[None]), ValueError, "inverse_link must return one number"),
        (lambda: jg.Family(lambda y, mu: y * math.log(mu), jnp.exp), TypeError, "loglik cannot be traced"),
        (lambda: jg.Family(lambda y, mu: y * np.log(mu), jnp.exp), TypeError, "loglik cannot be traced"),
        (lambda: jg.Family(lambda y, mu: None, jnp.exp), ValueError, "loglik must return one number"),
        (lambda: jg.Family(jnp.subtract, "log"), TypeError, "inverse_link must be a function"),
        (lambda: jg.Family(inverse_link=jnp.exp), TypeError, "needs inverse_link, and loglik"),
        (lambda: jg.Family(jnp.subtract, identity, extras={"s": jg.Extra(0, 0)}), ValueError, "between its bounds"),
    ],
)
def test_a_faulty_definition_is_named(make, error, message):
    with pytest.raises(error, match=message):
        jg.fit(*CASES["poisson"].draw(ROWS), make())


def robust(df):
    """A family that reads `df()` when it is traced."""
    return jg.Family(lambda y, mu: -jnp.log1p((y - mu) ** 2 / df()), identity)


def assert_is_robust_fit(model, X, y, df):
    residuals = y - model.fitted
    assert_allclose(residuals / (df + residuals**2) @ X, 0, atol=1e-7)


def test_each_call_sees_the_current_value_of_a_closed_over_number():
    X, y = CASES["student_t"].draw(ROWS)
    settings = {"df": 3.0}
    family = robust(lambda: settings["df"])
    first = jg.fit(X, y, family)
    settings["df"] = 30.0
    assert_is_robust_fit(jg.fit(X, y, family), X, y, 30)
    assert_is_robust_fit(first, X, y, 3)
    with compilations() as lowered:
        assert_is_robust_fit(jg.fit(X, y, robust(lambda: 3.0)), X, y, 3)
    assert not lowered


def test_a_closed_over_array_may_change_without_compiling():
    X, y = CASES["student_t"].draw(ROWS)
    parts = np.array([1.0, 2.0])
    family = robust(lambda: jnp.sum(parts))
    assert_is_robust_fit(jg.fit(X, y, family), X, y, 3)
    parts[0] = 28
    with compilations() as lowered:
        assert_is_robust_fit(jg.fit(X, y, family), X, y, 30)
    assert not lowered


@pytest.mark.parametrize(
    "make",
    [lambda df: robust(lambda: df), lambda power: jg.Family(inverse_link=jnp.exp, variance=lambda mu: mu**power)],
    ids=["loglik", "variance"],
)
def test_derivatives_reach_closed_over_values(make):
    X, y = CASES["gamma"].draw(ROWS)
    slope = jax.value_and_grad(lambda value: jg.solve(X, y, make(value[0]), tol=1e-11).coef[1])
    with jax.enable_x64(True):
        program, point = jax.jit(lambda value: jax.jvp(slope, (value,), (np.ones(1),))), np.array([1.5])
        (_, first), (_, second) = program(point)
        expected = central_differences(lambda value: np.hstack(program(value)[0]), point)[0]
    assert_allclose(np.r_[first, second], expected, rtol=1e-6)
