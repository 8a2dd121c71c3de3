"""What every built-in family promises: SciPy's likelihood and distribution, and its limits at the boundaries."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from family_cases import CASES, Tweedie, central_differences, is_discrete, linear, log_density, negative_binomial
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import jaxglm as jg
from jaxglm.families.likelihood import Point, Spread

ROWS = 1000
QUASI = [name for name, case in CASES.items() if not case.family.has_density]
DISTRIBUTED = [name for name in CASES if name not in QUASI]


@functools.cache
def fitted(name):
    X, y = CASES[name].draw(ROWS)
    return X, y, jg.fit(X, y, CASES[name].family)


def estimates(name):
    model = fitted(name)[2]
    return {key: {"dispersion": model.dispersion, **model.aux}[key] for key, _ in CASES[name].parameters}


def fitted_law(name, **changes):
    X, _, model = fitted(name)
    return CASES[name].law(X, model.coef, **estimates(name) | changes)


def test_every_built_in_family_has_a_case():
    assert set(CASES) == set(jg.families.BUILT_IN)


@pytest.mark.parametrize("name", CASES)
def test_simulated_parameters_are_recovered(name):
    case, model = CASES[name], fitted(name)[2]
    assert model.status == "converged"
    assert (abs(model.coef - case.coef) < 3.5 * model.se).all()
    for key, truth in case.parameters:
        error = 0.07 * truth if key == "dispersion" else model.aux_se[key]
        assert abs(estimates(name)[key] - truth) < 3.5 * error < truth


@pytest.mark.parametrize("name", CASES)
def test_the_estimate_is_the_top_of_scipys_likelihood(name):
    (X, y, model), law, found = fitted(name), CASES[name].law, estimates(name)
    joint, count = model.family.extras if found else (), len(model.coef)

    def loglik(values):
        return log_density(law(X, values[:count], **found | dict(zip(joint, values[count:], strict=True))), y).sum()

    assert_allclose(central_differences(loglik, np.r_[model.coef, [found[key] for key in joint]]), 0, atol=1e-5)


@pytest.mark.parametrize("name", ["student_t", "multinomial", "ordinal", "zero_inflated_negative_binomial"])
def test_observed_standard_errors_are_the_curvature_of_scipys_likelihood(name):
    (X, y, model), keys = fitted(name), list(estimates(name))

    def loglik(values):
        coef, rest = np.split(values, [len(model.coef)])
        return log_density(CASES[name].law(X, coef, **dict(zip(keys, rest, strict=True))), y).sum()

    top = np.r_[model.coef, [model.aux[key] for key in keys]]
    hessian = central_differences(lambda at: central_differences(loglik, at, 1e-3), top, 1e-3)
    errors = np.r_[model.se, [model.aux_se[key] for key in keys]]
    assert_allclose(errors, np.linalg.inv(-hessian).diagonal() ** 0.5, rtol=1e-4)


@pytest.mark.parametrize("name", DISTRIBUTED)
def test_loglik_is_scipys(name):
    _, y, model = fitted(name)
    variance = model.deviance / ROWS  # R's loglik takes this for the dispersion
    scales = {
        key: value for key, value in [("dispersion", variance), ("sigma", variance**0.5)] if key in estimates(name)
    }
    law = fitted_law(name, **scales if model.family.free_dispersion else {})
    assert_allclose(model.loglik, log_density(law, y).sum(), rtol=1e-11)
    assert_allclose(model.aic, 2 * (len(model.coef) + len(estimates(name)) - model.loglik))


@pytest.mark.parametrize("name", CASES)
def test_predictions_are_the_mean(name):
    assert_allclose(fitted(name)[2].fitted, fitted_law(name).mean(), rtol=1e-10)


@pytest.mark.parametrize("name", DISTRIBUTED)
def test_cdf_is_scipys(name):
    X, y, model = fitted(name)
    assert_allclose(model.cdf(), fitted_law(name).cdf(y), atol=1e-10)
    assert_allclose(model.cdf(y[::-1], X), fitted_law(name).cdf(y[::-1]), atol=1e-10)


@pytest.mark.parametrize("name", [name for name in DISTRIBUTED if not CASES[name].family.classes])
def test_cdf_runs_from_zero_to_one(name):
    X, _, model = fitted(name)
    assert_allclose(model.cdf([-1e9, 1e9, np.nan], X[:3]), [0, 1, np.nan], atol=1e-12)


@pytest.mark.parametrize("name", DISTRIBUTED)
def test_draws_are_seeded_and_follow_scipys_distribution(name):
    model, law = fitted(name)[2], fitted_law(name)
    draws = model.simulate(5, seed=1)
    assert draws.shape == (ROWS, 5)
    assert_array_equal(draws, model.simulate(5, seed=1))
    assert (model.simulate(seed=1) != model.simulate(seed=2)).any()

    random, uniforms = np.random.default_rng(0), []
    for y in draws.T.astype(float):
        jump = np.exp(log_density(law, y)) * (is_discrete(law) | (y == 0))
        uniforms.append(law.cdf(y) - jump * random.random(ROWS))
    assert stats.kstest(np.concatenate(uniforms), "uniform").pvalue > 1e-3


@pytest.mark.parametrize("name", QUASI)
def test_a_quasi_family_has_no_distribution(name):
    model = fitted(name)[2]
    assert np.isnan(model.loglik)
    with pytest.raises(ValueError, match="no distribution"):
        model.simulate(seed=0)


def test_weights_divide_the_dispersion_of_each_row():
    (X, y, _), weights = fitted("gamma"), np.linspace(0.5, 4, ROWS)
    model = jg.fit(X, y, CASES["gamma"].family, weights=weights)
    assert_allclose(model.cdf(), CASES["gamma"].law(X, model.coef, dispersion=model.dispersion / weights).cdf(y))


def test_binomial_draws_and_cdf_count_successes():
    X, trials = fitted("binomial")[0], np.arange(ROWS) % 49 + 1
    y = np.random.default_rng(0).binomial(trials, special.expit(X[:, 0]))
    model = jg.fit(X, y, "binomial", trials=trials)
    assert_allclose(model.cdf(), stats.binom.cdf(y, trials, model.fitted))
    assert_allclose(model.simulate(200, seed=0).mean(1) / trials, model.fitted, atol=0.15)


def test_the_tweedie_density_holds_over_powers_and_dispersions():
    power, phi, y = (grid.ravel() for grid in np.meshgrid([1.02, 1.3, 1.7, 1.98], [0.02, 1, 30], [0, 1e-4, 0.7, 40]))
    ones = np.ones_like(y)
    with jax.enable_x64(True):
        at = Point(0.4 * ones, np.stack([special.logit(2 - power), np.log(phi)]))
        found = jax.jit(CASES["tweedie"].family.log_density)(y, at, Spread(ones, ones, ones))
    assert_allclose(found, Tweedie(np.exp(0.4), phi, power, terms=6000).logpdf(y), rtol=1e-9)


@pytest.mark.parametrize("power", [1.0, 1.5, 2.0, 3.0])
def test_a_fixed_power_tweedie_has_its_known_distribution(power):
    X, y, _ = fitted("gamma")
    model = jg.fit(X, y, jg.families.tweedie(power=power))
    mean, phi = model.fitted, model.dispersion
    expected = {
        1.0: lambda: stats.poisson.cdf(y / phi, mean / phi),
        1.5: lambda: Tweedie(mean, phi, 1.5).cdf(y),
        2.0: lambda: stats.gamma.cdf(y, 1 / phi, scale=mean * phi),
        3.0: lambda: stats.invgauss.cdf(y, mean * phi, scale=1 / phi),
    }
    assert_allclose(model.cdf(), expected[power](), atol=1e-8)
    assert_allclose(((model.simulate(50, seed=0).T - mean) ** 2 / mean**power).mean(), phi, rtol=0.05)


@pytest.mark.parametrize("name", ["gaussian", "binomial", "poisson", "gamma", "inverse_gaussian", "negative_binomial"])
def test_standard_errors_use_expected_information(name):
    (X, _, model), law = fitted(name), fitted_law(name)
    slopes = central_differences(lambda coef: CASES[name].law(X, coef, **estimates(name)).mean(), model.coef)
    assert_allclose(model.cov, np.linalg.inv(slopes / law.var() @ slopes.T), rtol=1e-5, atol=1e-9)


# Boundaries


def narrow_counts(least):
    """Counts with less spread, and fewer zeros, than Poisson's."""
    X = fitted("poisson")[0]
    return X, least + np.random.default_rng(0).binomial(6, special.expit(linear(X, np.array([0.3, 0.4, -0.2]))))


def assert_same_fit(model, limit):
    count = len(limit.coef)
    assert model.status == "converged"
    assert_allclose(model.coef[:count], limit.coef, rtol=1e-6)
    assert_allclose(model.fitted, limit.fitted, rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "phrases"),
    [
        ("negative_binomial", ["theta: inf"]),
        ("zero_inflated_poisson", ["No excess zeros"]),
        ("zero_inflated_negative_binomial", ["theta: inf", "No excess zeros"]),
    ],
)
@pytest.mark.parametrize("least", [0, 1])
def test_narrow_counts_give_the_poisson_limit(name, phrases, least):
    X, y = narrow_counts(least)
    model, limit = jg.fit(X, y, name), jg.fit(X, y, "poisson")
    assert_same_fit(model, limit)
    assert_allclose(model.se[:3], limit.se, rtol=1e-6)
    assert_allclose(model.loglik, limit.loglik, rtol=1e-10)
    assert_allclose(model.cdf(), limit.cdf(), atol=1e-6)
    assert_allclose(model.simulate(50, seed=0).mean(), y.mean(), rtol=0.02)
    assert all(phrase in model.summary() for phrase in phrases)


def test_light_tails_give_the_gaussian_limit():
    X = fitted("gaussian")[0]
    y = 1 + X @ [0.5, -0.4] + np.random.default_rng(1).uniform(-1, 1, ROWS)
    model, limit = jg.fit(X, y, "student_t"), jg.fit(X, y, "gaussian")
    assert_same_fit(model, limit)
    assert model.aux == {"sigma": pytest.approx((limit.deviance / ROWS) ** 0.5), "df": np.inf}
    assert_allclose(model.loglik, limit.loglik, rtol=1e-10)
    assert_allclose(model.cdf(), stats.norm.cdf(y, model.fitted, model.aux["sigma"]))
    assert "df: inf" in model.summary()


def test_skewed_amounts_give_tweedies_gamma_limit():
    X, y, _ = fitted("lognormal")
    model = jg.fit(X, y, "tweedie")
    assert_same_fit(model, jg.fit(X, y, CASES["gamma"].family))
    assert model.aux["power"] == 2
    law = CASES["gamma"].law(X, model.coef, dispersion=model.aux["phi"])
    assert_allclose(model.loglik, law.logpdf(y).sum(), rtol=1e-10)
    assert_allclose(model.cdf(), law.cdf(y), atol=1e-8)
    assert "gamma model" in model.summary()


@pytest.mark.parametrize(("rows", "repeats"), [(30, 20), (4000, 2)])
def test_theta_is_the_maximum_at_any_size_of_sample_and_of_theta(rows, repeats):
    truth = np.repeat([0.2, 1, 5, 50, 1e4], repeats)
    random = np.random.default_rng(rows)
    x = random.uniform(-1, 1, (len(truth), rows))
    y = negative_binomial(np.exp(2 + 0.5 * x), truth[:, None]).rvs(random_state=random)
    models = jg.fit(x.reshape(-1, 1), y.ravel(), "negative_binomial", by=np.arange(len(truth)).repeat(rows))
    assert set(models.status) == {"converged"}

    mean, theta = models.fitted.reshape(y.shape), models.aux["theta"]
    rivals = np.array([negative_binomial(mean, rival).logpmf(y).sum(1) for rival in np.geomspace(1e-2, 1e5, 60)])
    assert (models.loglik >= rivals.max(0) - 1e-6).all()
    at_truth = negative_binomial(mean, truth[:, None]).logpmf(y).sum(1)
    assert (2 * (models.loglik - at_truth) < stats.chi2.isf(1e-4, 1)).all()
    # Theta is infinite just where the likelihood falls on leaving the Poisson limit.
    assert_array_equal(np.isinf(theta), ((y - mean) ** 2 - y).sum(1) < 0)


# Classes

GRADES = ["low", "medium", "high"]


def graded(name):
    X, y, model = fitted(name)
    return pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "grade": np.array(GRADES)[y.astype(int)]}), model


@pytest.mark.parametrize(("name", "first_name"), [("multinomial", "medium:Intercept"), ("ordinal", "low|medium")])
def test_classes_may_be_text_or_categorical(name, first_name):
    data, by_number = graded(name)
    make = functools.partial(getattr(jg.families, name), by_number.family.link)
    by_text = jg.glm("grade ~ a + b", data, make(levels=GRADES))
    by_category = jg.glm("grade ~ a + b", data.assign(grade=pd.Categorical(data.grade, GRADES, ordered=True)), make())
    for model in (by_text, by_category):
        assert model.names[0] == first_name
        assert_allclose(model.coef, by_number.coef)
        assert_allclose(model.predict(data), by_number.fitted)
        assert_array_equal(model.predict(data, "class"), np.array(GRADES)[by_number.fitted.argmax(1)])
        assert_allclose(model.cdf("medium", data), by_number.fitted[:, :2].sum(1))
        assert set(model.simulate(seed=0)) == set(GRADES)


def test_text_has_no_order_of_its_own():
    with pytest.raises(ValueError, match="text, which has no order"):
        jg.glm("grade ~ a", graded("ordinal")[0], "ordinal")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: jg.families.poisson("logit"), "link 'logit' is not available for the poisson family"),
        (lambda: jg.families.negative_binomial(theta=0), "theta must be above zero"),
        (lambda: jg.families.student_t(df=np.nan), "df must be above zero"),
        (lambda: jg.families.tweedie(power=0.5), "power must be 1 or more"),
        (lambda: jg.families.beta(precision=jnp.ones(2)), "precision must be a single number"),
        (lambda: jg.families.ordinal(levels={"low", "high"}), "in order"),
        (lambda: jg.Family(jnp.add, jnp.exp, predictors="mean"), "each once"),
        (lambda: jg.families.ordinal(levels=["a", "a"]), "at least two classes, each once"),
    ],
)
def test_a_bad_setting_is_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()
