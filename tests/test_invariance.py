"""Changes to the data that must not change the fit, and the tiled path against the small one."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

import jaxglm as jg
from jaxglm.execution.tall import is_tall

FAMILIES = {
    "gaussian": (jg.families.gaussian(), lambda rng, eta: rng.normal(eta)),
    "binomial": (jg.families.binomial(), lambda rng, eta: rng.binomial(1, expit(eta))),
    "probit": (jg.families.binomial(link="probit"), lambda rng, eta: rng.binomial(1, expit(eta))),
    "poisson": (jg.families.poisson(), lambda rng, eta: rng.poisson(np.exp(eta))),
    "gamma": (jg.families.gamma(link="log"), lambda rng, eta: rng.gamma(2, np.exp(eta))),
    "gamma inverse": (jg.families.gamma(), lambda rng, eta: rng.gamma(5, 1 / (4 + eta))),
    "negative binomial": (jg.families.negative_binomial(), lambda rng, eta: rng.poisson(rng.gamma(1, np.exp(eta + 1)))),
}


def assert_same(fit: jg.Fit, other: jg.Fit, rtol: float = 1e-6) -> None:
    assert_array_equal(fit.aliased, other.aliased)
    assert_allclose(fit.coef / other.se, other.coef / other.se, rtol=rtol, atol=rtol)
    assert_allclose([*fit.se, fit.deviance, fit.df_resid], [*other.se, other.deviance, other.df_resid], rtol=rtol)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("name", FAMILIES)
class TestProperties:
    @pytest.fixture(autouse=True)
    def problem(self, name: str, seed: int) -> None:
        self.family, draw = FAMILIES[name]
        self.rng = np.random.default_rng(seed)
        # Multiples of a power of two, so that a shift loses none of their digits.
        self.X = np.round(self.rng.normal(size=(150, 3)) * 256) / 256
        self.y, self.weights = draw(self.rng, self.X @ [0.5, -0.3, 0.1]), self.rng.uniform(0.2, 3, 150)
        self.plain = jg.fit(self.X, self.y, self.family, weights=self.weights)

    def test_rescaling_columns(self):
        scales = 10 ** self.rng.uniform(-30, 30, 3) * self.rng.choice([-1, 1], 3)
        fit = jg.fit(self.X * scales, self.y, self.family, weights=self.weights)
        assert_allclose(fit.coef * [1, *scales], self.plain.coef, rtol=1e-6)
        assert_allclose(fit.p_value, self.plain.p_value, rtol=1e-4)

    def test_shifting_columns(self):
        fit = jg.fit(self.X + np.round(10 ** self.rng.uniform(0, 8, 3)), self.y, self.family, weights=self.weights)
        assert_allclose(fit.coef[1:], self.plain.coef[1:], atol=1e-7)
        assert_allclose([*fit.se[1:], fit.deviance], [*self.plain.se[1:], self.plain.deviance], rtol=1e-6)

    def test_rescaling_weights(self):
        scale = 10 ** self.rng.uniform(-30, 30)
        fit = jg.fit(self.X, self.y, self.family, weights=scale * self.weights)
        assert_allclose(fit.coef, self.plain.coef, rtol=1e-6)
        assert_allclose(fit.se * (1 if self.family.free_dispersion else scale**0.5), self.plain.se, rtol=1e-6)

    def test_permuting_rows(self):
        order = self.rng.permutation(150)
        assert_same(jg.fit(self.X[order], self.y[order], self.family, weights=self.weights[order]), self.plain)

    def test_frequency_weights_repeat_rows(self):
        counts = self.rng.integers(4, size=150)
        X, y, weights = (values.repeat(counts, 0) for values in (self.X, self.y, self.weights))
        counted = jg.fit(self.X, self.y, self.family, weights=self.weights, freq_weights=counts)
        assert_same(counted, jg.fit(X, y, self.family, weights=weights))


def awkward_rows(kind: str, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A thousand distinct rows of 15 columns, enough for quasi-Newton passes, and how often each occurs."""
    X, counts = rng.normal(size=(1000, 15)), np.full(1000, 120)
    y = rng.binomial(1, expit(X[:, :3] @ [0.8, -0.3, 0.1]))
    match kind:
        case "sorted by response":
            order = y.argsort()
            X, y = X[order], y[order]
        case "sorted by column":
            order = X[:, 0].argsort()
            X, y = X[order], y[order]
        case "rare level":
            X[:, 5], counts[500:503], y[500:503] = np.isin(range(1000), range(500, 503)), 1, [0, 1, 1]
        case "rare events":
            counts = np.where(y == 1, 1, 300)
        case "rare outlier":
            X[500, 0], counts[500], y[500] = 300, 1, 0
        case "aliased":
            X[:, 4], X[:, 9], X[:, 12] = X[:, 0] - 3 * X[:, 2], 7, 0
        case "nearly aliased":
            X[:, 4] = X[:, 0] + 1e-7 * X[:, 4]
        case "aliased but for rare rows":
            X[3:, 4], counts[:3], y[:3], X[:3, 4] = X[3:, 0], 1, [0, 1, 1], X[:3, 0] + 1
    return X, y, counts


@pytest.mark.parametrize(
    "kind",
    [
        "sorted by response",
        "sorted by column",
        "rare level",
        "rare events",
        "rare outlier",
        "aliased",
        "nearly aliased",
        "aliased but for rare rows",
    ],
)
def test_tiles_agree_with_the_small_path(kind):
    X, y, counts = awkward_rows(kind, np.random.default_rng(0))
    assert is_tall(counts.sum(), 16) and not is_tall(len(y), 16)
    tiled = jg.fit(X.repeat(counts, 0), y.repeat(counts), "binomial")
    assert_same(tiled, jg.fit(X, y, "binomial", freq_weights=counts), rtol=1e-5)


@pytest.mark.parametrize(("rows", "columns"), [(1000, 140), (6000, 310)])
def test_wide_designs(rows, columns):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, columns))
    y = rng.poisson(np.exp(1 + X[:, :5].sum(1) / 5))
    # Dependencies within a panel of the elimination, across panels, and on a panel's edge.
    X[:, 10], X[:, 63], X[:, 130] = X[:, 3] + X[:, 4], 2 * X[:, 62], X[:, 1] - X[:, 70] + 5
    X[:, 100] += 1e4
    fit = jg.fit(X, y, "poisson")
    assert_array_equal(np.flatnonzero(fit.aliased[1:]), [10, 63, 130])
    Q, R = np.linalg.qr(np.column_stack([np.ones(rows), X])[:, ~fit.aliased] * fit.fitted[:, None] ** 0.5)
    assert_allclose(Q.T @ ((y - fit.fitted) / fit.fitted**0.5), 0, atol=1e-5)
    assert_allclose(fit.se[~fit.aliased], np.linalg.norm(np.linalg.inv(R), axis=1), rtol=1e-5)
