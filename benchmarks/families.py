"""Each family on ten columns, against statsmodels' equivalent. Only the slopes of the mean are compared."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from benchmarks.workload import TOLERANCES, Call, Data, Peer, Workload, design, predictor, with_errors, with_intercept

COLUMNS = 10
SLOPES = slice(1, COLUMNS + 1)


def make_data(name: str, rows: int, random: np.random.Generator) -> Data:
    X = design(random, rows, COLUMNS)
    eta, other = predictor(random, X, 0.5), predictor(random, X, 0.5)
    mean, share, present = np.exp(eta + 0.7), 1 / (1 + np.exp(-eta)), random.logistic(size=rows) > other - 0.7
    draws: dict[str, Callable[[], np.ndarray]] = {
        "gaussian": lambda: random.normal(eta),
        "binomial": lambda: random.random(rows) < share,
        "poisson": lambda: random.poisson(mean),
        "gamma": lambda: random.gamma(2, mean / 2),
        "inverse_gaussian": lambda: random.wald(mean, 8),
        "negative_binomial": lambda: random.poisson(random.gamma(2, mean / 2)),
        "tweedie": lambda: random.gamma(random.poisson(np.sqrt(mean)), np.sqrt(mean)),
        "beta": lambda: random.beta(10 * share, 10 * (1 - share)),
        "lognormal": lambda: random.lognormal(eta, 0.5),
        "student_t": lambda: eta + random.standard_t(5, rows),
        "ordinal": lambda: np.digitize(eta + random.logistic(size=rows), [-1, 0, 1]),
        "multinomial": lambda: (random.gumbel(size=(4, rows)) + np.stack([0 * eta, eta, other, -eta])).argmax(0),
        "zero_inflated_poisson": lambda: random.poisson(mean) * present,
        "zero_inflated_negative_binomial": lambda: random.poisson(random.gamma(3, 2 * mean / 3)) * present,
        "hurdle_poisson": lambda: random.poisson(mean) * present,
    }
    return {"X": X, "y": draws[name.removesuffix("_power").removeprefix("custom_")]().astype(float)}


def ours(name: str, data: Data) -> Call:
    import jax.numpy as jnp

    import jaxglm as jg

    family = {
        "gamma": jg.families.gamma("log"),
        "inverse_gaussian": jg.families.inverse_gaussian("log"),
        "tweedie": jg.families.tweedie(power=1.5),
        "tweedie_power": jg.families.tweedie(),
        "custom_poisson": jg.Family(lambda y, mu: y * jnp.log(mu) - mu, jnp.exp),
    }.get(name, name)
    return lambda: with_errors(jg.fit(data["X"], data["y"], family))[slice(3, None) if name == "ordinal" else SLOPES]


def _profile_power(y: np.ndarray, X: np.ndarray) -> np.ndarray:
    """statsmodels has the exact Tweedie likelihood but does not maximise it, so SciPy does, between its fits."""
    import statsmodels.api as sm
    from scipy import optimize

    fit = sm.GLM(y, X, sm.families.Tweedie(var_power=1.5)).fit()

    def loss(point: np.ndarray) -> float:
        return -sm.families.Tweedie(var_power=point[0]).loglike(y, fit.mu, scale=point[1]) / len(y)

    power = optimize.minimize(loss, [1.5, fit.scale], method="L-BFGS-B", bounds=[(1.1, 1.9), (0.01, 100)]).x[0]
    return sm.GLM(y, X, sm.families.Tweedie(var_power=power)).fit(start_params=fit.params).params


def statsmodels(name: str, data: Data, method: str | None) -> Call:
    import statsmodels.api as sm
    from statsmodels.discrete.truncated_model import HurdleCountModel
    from statsmodels.miscmodels.ordinal_model import OrderedModel
    from statsmodels.miscmodels.tmodel import TLinearModel
    from statsmodels.othermod.betareg import BetaModel

    y, X, log = data["y"], with_intercept(data["X"]), sm.families.links.Log()
    search: dict[str, Any] = {"method": method, "maxiter": 500, "disp": False}
    calls = {
        "gaussian": lambda: sm.OLS(y, X).fit().params,
        "lognormal": lambda: sm.OLS(np.log(y), X).fit().params,
        "binomial": lambda: sm.Logit(y, X).fit(**search).params,
        "poisson": lambda: sm.Poisson(y, X).fit(**search).params,
        "gamma": lambda: sm.GLM(y, X, sm.families.Gamma(log)).fit().params,
        "inverse_gaussian": lambda: sm.GLM(y, X, sm.families.InverseGaussian(log)).fit().params,
        "tweedie": lambda: sm.GLM(y, X, sm.families.Tweedie(var_power=1.5)).fit().params,
        "tweedie_power": lambda: _profile_power(y, X),
        "negative_binomial": lambda: sm.NegativeBinomial(y, X).fit(**search).params,
        "beta": lambda: BetaModel(y, X).fit(**search).params,
        "student_t": lambda: TLinearModel(y, X).fit(**search).params,
        "ordinal": lambda: np.r_[0, OrderedModel(y, data["X"], distr="logit").fit(**search).params],
        "multinomial": lambda: sm.MNLogit(y, X).fit(**search).params[:, 0],
        "zero_inflated_poisson": lambda: sm.ZeroInflatedPoisson(y, X, X).fit(**search).params[COLUMNS + 1 :],
        "zero_inflated_negative_binomial": lambda: (
            sm.ZeroInflatedNegativeBinomialP(y, X, X).fit(**search).params[COLUMNS + 1 :]
        ),
        "hurdle_poisson": lambda: HurdleCountModel(y, X).fit(**search).params[COLUMNS + 1 :],
    }
    return lambda: calls[name]()[SLOPES]


def scikit_learn(solver: str, data: Data, tol: float) -> Call:
    from sklearn.linear_model import LogisticRegression

    model = LogisticRegression(C=np.inf, solver=solver, tol=tol, max_iter=1000)
    return lambda: np.diff(model.fit(data["X"], data["y"]).coef_[:2], axis=0)[0]


def built_in_poisson(data: Data, _: None) -> Call:
    return ours("poisson", data)


def workload(name: str, rows: int) -> Workload:
    peers = {"statsmodels": Peer(partial(statsmodels, name), (METHODS.get(name),))}
    if name == "multinomial":
        peers |= {f"scikit-learn {s}": Peer(partial(scikit_learn, s), TOLERANCES) for s in ("lbfgs", "newton-cholesky")}
    if name == "custom_poisson":
        peers = {"jaxglm's own poisson": Peer(built_in_poisson)}
    # Most of statsmodels' searches stop early, so they are held to less.
    return Workload(
        partial(make_data, name, rows), partial(ours, name), peers, 1e-3 if METHODS.get(name) == "bfgs" else 1e-5
    )


METHODS = dict.fromkeys(["binomial", "poisson", "multinomial", "negative_binomial", "hurdle_poisson"], "newton")
METHODS |= dict.fromkeys(
    ["beta", "student_t", "ordinal", "zero_inflated_poisson", "zero_inflated_negative_binomial"], "bfgs"
)
NAMES = ["gaussian", "lognormal", "gamma", "inverse_gaussian", "tweedie", "tweedie_power", *METHODS, "custom_poisson"]
WORKLOADS = {
    f"{label}-{name}": workload(name, rows) for label, rows in (("1k", 1000), ("500k", 500_000)) for name in NAMES
}
