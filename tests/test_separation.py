"""Separation is reported when it is there and only then, whatever the options; and Firth's method removes it."""

import warnings

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, logit

import jaxglm as jg

TALL = 70_000
LOGISTIC = jg.Family(lambda y, mu: y * jnp.log(mu) + (1 - y) * jnp.log1p(-mu), lambda eta: 1 / (1 + jnp.exp(-eta)))


def overlapping(family: str, rows: int = 60) -> tuple[np.ndarray, np.ndarray]:
    """One column, with a positive slope and a finite estimate."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, 1))
    return x, 1.0 * (rng.random(rows) < expit(2 * x[:, 0]) if family == "binomial" else rng.poisson(np.exp(x[:, 0])))


def with_empty_level(family: str, rows: int = 60) -> tuple[np.ndarray, np.ndarray]:
    """The same, then five zeros that have a dummy to themselves."""
    x, y = overlapping(family, rows)
    return np.block([[x, np.zeros((rows, 1))], [x[:5], np.ones((5, 1))]]), np.append(y, np.zeros(5))


def split_at_zero() -> tuple[np.ndarray, np.ndarray]:
    x = np.linspace(-1, 1, 20)
    return x[:, None], 1.0 * (x > 0)


def fit_separated(*args, **options) -> jg.Fit:
    with pytest.warns(jg.SeparationWarning):
        return jg.fit(*args, **options)


# No false alarms


@pytest.mark.parametrize(("family", "sign", "response"), [("binomial", 1, 1), ("binomial", -1, 0), ("poisson", -1, 0)])
@pytest.mark.parametrize("distance", [1e2, 1e6, 1e9, 1e12])
@pytest.mark.parametrize("rows", [60, TALL])
def test_an_outlier_that_fits_changes_nothing(family, sign, response, distance, rows):
    x, y = overlapping(family, rows)
    without, fit = jg.fit(x, y, family), jg.fit(np.vstack([x, [sign * distance]]), np.append(y, response), family)
    assert_allclose([fit.coef, fit.se], [without.coef, without.se], rtol=1e-5)


@pytest.mark.parametrize("family", ["binomial", "poisson"])
@pytest.mark.parametrize("distance", [1e6, 1e9, 1e12])
def test_an_outlier_that_does_not_fit_pins_the_slope(family, distance):
    x, y = overlapping(family)
    x, y = np.vstack([x, [distance]]), np.append(y, 0)
    fit = jg.fit(x, y, family)
    assert_allclose(fit.fitted[:-1], y[:-1].mean(), rtol=1e-3)
    assert_allclose(fit.fitted[-1] * distance, (y - fit.fitted)[:-1] @ x[:-1, 0], rtol=1e-5)


@pytest.mark.parametrize("family", ["poisson", jg.families.tweedie(power=1.5)], ids=str)
@pytest.mark.parametrize("ratio", [1e-12, 1e-6, 1e6, 1e12])
def test_group_means_of_very_different_sizes(family, ratio):
    level, y = np.repeat([0.0, 1.0], 4), np.array([0, 1, 2, 5, 0, 0, ratio, 3 * ratio])
    assert_allclose(jg.fit(level[:, None], y, family).coef, np.log([2, ratio / 2]), rtol=1e-7)


@pytest.mark.parametrize("rate", [1e-6, 1e-12])
def test_one_event_in_very_many_trials(rate):
    fit = jg.fit([[0.0], [1.0], [1.0]], [5, 1, 0], "binomial", trials=[10, 0.5 / rate, 0.5 / rate])
    assert_allclose([fit.coef[1], fit.se[1]], [logit(rate), np.sqrt(0.4 + 1 / (1 - rate))], rtol=1e-6)


@pytest.mark.parametrize("overlap", [1e-2, 1e-5, 1e-8, 1e-11])
def test_a_tiny_overlap_is_enough(overlap):
    # By symmetry the intercept is 0, and the slope b solves overlap * expit(b * overlap) = expit(-b).
    fit = jg.fit(np.array([[-1], [overlap], [-overlap], [1]]), [0, 0, 1, 1], "binomial")
    assert_allclose(overlap * expit(fit.coef[1] * overlap), expit(-fit.coef[1]), rtol=1e-5)


# Separation with other options


@pytest.mark.parametrize("family", ["binomial", "poisson"])
@pytest.mark.parametrize(
    ("rows", "dtype", "rtol"), [(60, "float64", 1e-6), (TALL, "float64", 1e-5), (60, "float32", 1e-3)]
)
def test_the_other_terms_are_those_of_the_other_rows(family, rows, dtype, rtol):
    X, y = with_empty_level(family, rows)
    offset = np.cos(np.arange(len(y)))
    fit = fit_separated(X, y, family, offset=offset, dtype=dtype)
    rest = jg.fit(X[:rows, :1], y[:rows], family, offset=offset[:rows])
    assert_allclose(fit.coef, [*rest.coef, -np.inf], rtol=rtol)
    assert_allclose(fit.se, [*rest.se, np.nan], rtol=rtol)
    assert_allclose(fit.deviance, rest.deviance, rtol=rtol)
    assert_allclose(fit.predict([[0.3, 0], [0.3, 1]], offset=0.0), [*rest.predict([[0.3]], offset=0.0), 0], rtol=rtol)


@pytest.mark.parametrize("link", ["probit", "cauchit"])
def test_links_with_light_and_heavy_tails(link):
    family = jg.families.binomial(link=link)
    assert_array_equal(fit_separated(*split_at_zero(), family).coef, [np.nan, np.inf])
    rest = jg.fit(*overlapping("binomial"), family)
    assert_allclose(fit_separated(*with_empty_level("binomial"), family).coef, [*rest.coef, -np.inf], rtol=1e-6)


@pytest.mark.parametrize(("scale", "shift"), [(1e-12, 0), (1e12, 0), (1, 1e6), (1, 1.7e9)])
def test_units_and_origin_do_not_hide_separation(scale, shift):
    X, y = with_empty_level("binomial")
    plain, moved = fit_separated(X, y, "binomial"), fit_separated(scale * X + [shift, 0], y, "binomial")
    assert np.isfinite(moved.coef[0])
    assert_allclose(scale * moved.coef[1:], plain.coef[1:], rtol=1e-5)


@pytest.mark.parametrize("shift", [0, 1e6, 1.7e9])
def test_an_empty_reference_level_beside_a_column_far_from_zero(shift):
    X, y = with_empty_level("poisson")
    fit, rest = fit_separated(X * [1, -1] + [shift, 1], y, "poisson"), jg.fit(*overlapping("poisson"), "poisson")
    assert_allclose(fit.coef, [-np.inf, rest.coef[1], np.inf], rtol=1e-5)
    assert_allclose(fit.fitted, np.pad(rest.fitted, (0, 5)), rtol=1e-5)


def test_predictions_are_the_limits():
    fit = fit_separated(*split_at_zero(), "binomial")
    assert_array_equal(fit.predict([[-5.0], [-0.06], [0.06], [5.0]]), [0, 0, 1, 1])


def test_a_segment_without_events_predicts_none_for_any_row():
    fit = fit_separated(np.array([[1.0], [1.1], [1.3], [4.0]]), np.zeros(4), "poisson")
    assert_array_equal(fit.predict([[-1e3], [2], [1e3]]), 0)


@pytest.mark.parametrize("shift", [1e3, 1e6, 1.7e9])
def test_separation_along_a_column_far_from_zero(shift):
    x, y = split_at_zero()
    fit = fit_separated(x + shift, y, "binomial")
    assert_array_equal([*fit.coef, *fit.fitted], [-np.inf, np.inf, *y])


def test_only_rows_with_weight_can_prevent_separation():
    X, y = with_empty_level("binomial")
    y[-1], weights = 1, np.ones(len(y))
    weights[-1] = 1e-9
    assert -30 < jg.fit(X, y, "binomial", weights=weights).coef[2] < -15
    weights[-1] = 0
    assert fit_separated(X, y, "binomial", weights=weights).coef[2] == -np.inf


@pytest.mark.parametrize("lam", [1.0, 1e-4, 1e-10])
def test_a_ridge_gives_a_finite_slope(lam):
    x, y = split_at_zero()
    fit = jg.fit(x, y, "binomial", penalty=jg.ridge(lam, standardize=False))
    assert_allclose((y - fit.fitted) @ x[:, 0] / len(y), lam * fit.coef[1], rtol=1e-5)


def test_a_ridge_restrains_neither_the_intercept_nor_anything_at_zero():
    x, y = split_at_zero()
    assert_array_equal(fit_separated(x, 0 * y, "binomial", penalty=jg.ridge(0.1)).coef, [-np.inf, 0])
    assert fit_separated(x, y, "binomial", penalty=jg.ridge(0.0)).coef[1] == np.inf


def test_a_custom_family_never_converges_on_separated_data():
    rng, outcomes = np.random.default_rng(0), set()
    for _ in range(100):
        X = np.column_stack([rng.normal(size=12), rng.random(12) < 0.2])
        y = 1.0 * (rng.random(12) < expit(X[:, 0]))
        with warnings.catch_warnings(action="ignore", category=jg.ConvergenceWarning):
            custom, built_in = jg.fit(X, y, LOGISTIC), jg.fit(X, y, "binomial")
        outcomes.add((custom.status == "converged", built_in.status))
        if custom.status == "converged":
            assert_allclose(custom.coef, built_in.coef, rtol=1e-5)
    assert outcomes == {(True, "converged"), (False, "separation")}


# Warnings


def test_the_warning_names_the_terms_and_the_remedy():
    X, y = with_empty_level("binomial")
    with pytest.warns(jg.SeparationWarning, match=r"no finite estimate of rare\..*firth=True"):
        jg.glm("y ~ x + rare", {"y": y, "x": X[:, 0], "rare": X[:, 1]}, "binomial")


def test_a_batch_warns_once():
    x, y = split_at_zero()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        jg.fit(np.tile(x, (3, 1)), np.concatenate([y, 1 - y, np.arange(20) % 2]), "binomial", by=np.arange(60) // 20)
    assert [warning.category for warning in caught] == [jg.SeparationWarning]
    assert "2 of 3 fits did not converge: 2 separation" in str(caught[0].message)


# Firth's method


def assert_solves_firths_equations(fit: jg.Fit, X: np.ndarray, y: np.ndarray) -> None:
    X, mean = np.column_stack([np.ones(len(X)), X])[:, ~fit.aliased], fit.fitted
    variance, skew = (mean * (1 - mean), 0.5 - mean) if fit.family.name == "binomial" else (mean, 0.5)
    cov = np.linalg.inv(X.T * variance @ X)
    leverage = variance * (X @ cov * X).sum(1)
    assert_allclose(cov @ X.T @ (y - mean + leverage * skew) / np.sqrt(cov.diagonal()), 0, atol=1e-4)
    assert_allclose(fit.se[~fit.aliased], np.sqrt(cov.diagonal()), rtol=1e-5)


@pytest.mark.parametrize(("family", "rows"), [("binomial", 60), ("binomial", TALL), ("poisson", 60)])
def test_firth_is_finite(family, rows):
    X, y = with_empty_level(family, rows)
    assert_solves_firths_equations(jg.fit(X, y, family, firth=True), X, y)


def test_firth_is_finite_under_complete_separation_of_many_rows():
    X, _ = with_empty_level("binomial", TALL)
    y = 1.0 * (X[:, 0] > 0.1)
    assert_solves_firths_equations(jg.fit(X, y, "binomial", firth=True), X, y)


def test_firth_by_group():
    rng = np.random.default_rng(0)
    segment = np.repeat(range(60), rng.integers(2, 25, 60))
    X = np.column_stack([rng.normal(size=(len(segment), 2)), rng.random(len(segment)) < 0.2])
    y = 1.0 * (rng.random(len(X)) < expit(X @ [3, 1, 1] - 1))
    fits = jg.fit(X, y, "binomial", firth=True, by=segment)
    for label in fits:
        assert_solves_firths_equations(fits[label], X[segment == label], y[segment == label])
