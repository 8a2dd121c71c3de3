"""One dense fit on very many rows."""

from functools import partial

import numpy as np

from benchmarks.workload import TOLERANCES, Call, Data, Peer, Workload, design, predictor, with_errors, with_intercept


def make_data(
    family: str, rows: int, columns: int, correlation: float, ordered: bool, random: np.random.Generator
) -> Data:
    X = design(random, rows, columns, correlation)
    mean = np.exp(predictor(random, X))
    draw = {
        "poisson": lambda: random.poisson(mean),
        "binomial": lambda: random.random(rows) < mean / (1 + mean),
        "gamma": lambda: random.gamma(2, mean / 2),
    }
    y = draw[family]().astype(float)
    order = np.lexsort([X[:, 0], y]) if ordered else slice(None)
    return {"X": X[order], "y": y[order]}


def ours(family: str, as_frame: bool, data: Data) -> Call:
    import pandas as pd

    import jaxglm as jg

    chosen = jg.families.gamma("log") if family == "gamma" else family
    if not as_frame:
        return lambda: with_errors(jg.fit(data["X"], data["y"], chosen))
    frame = pd.DataFrame(data["X"]).add_prefix("x").assign(y=data["y"])
    return lambda: with_errors(jg.glm("y ~ .", frame, chosen))


def scikit_learn(family: str, solver: str, data: Data, tol: float) -> Call:
    from sklearn import linear_model

    make = {
        "poisson": partial(linear_model.PoissonRegressor, alpha=0),
        "binomial": partial(linear_model.LogisticRegression, C=np.inf),
        "gamma": partial(linear_model.GammaRegressor, alpha=0),
    }[family]

    def call() -> np.ndarray:
        model = make(solver=solver, tol=tol, max_iter=1000).fit(data["X"], data["y"])
        return np.append(model.intercept_, model.coef_)

    return call


def glum(family: str, data: Data, tol: float) -> Call:
    from glum import GeneralizedLinearRegressor

    def call() -> np.ndarray:
        model = GeneralizedLinearRegressor(family=family, alpha=0, gradient_tol=tol).fit(data["X"], data["y"])
        return np.append(model.intercept_, model.coef_)

    return call


def glmax(family: str, data: Data, tol: float) -> Call:
    import glmax
    import jax

    jax.config.update("jax_enable_x64", True)
    chosen = {"poisson": glmax.Poisson(), "binomial": glmax.Binomial(), "gamma": glmax.Gamma(glmax.LogLink())}[family]
    X, y, fitter = jax.device_put(with_intercept(data["X"])), jax.device_put(data["y"]), glmax.IRLSFitter(tol=tol)
    return lambda: glmax.fit(chosen, X, y, fitter=fitter).params.beta


def workload(
    family: str,
    rows: int = 1_000_000,
    columns: int = 50,
    correlation: float = 0.7,
    ordered: bool = False,
    frame: bool = False,
) -> Workload:
    settings = {"newton-cholesky": TOLERANCES, "lbfgs": TOLERANCES[2:]}
    peers = {f"scikit-learn {s}": Peer(partial(scikit_learn, family, s), settings[s]) for s in settings}
    peers |= {"glum": Peer(partial(glum, family), TOLERANCES), "glmax": Peer(partial(glmax, family), (1.0, 1e-3, 1e-6))}
    return Workload(
        partial(make_data, family, rows, columns, correlation, ordered), partial(ours, family, frame), peers
    )


WORKLOADS = {
    "tall-poisson": workload("poisson"),
    "tall-logistic": workload("binomial"),
    "tall-gamma": workload("gamma"),
    "tall-sorted": workload("poisson", ordered=True),
    "tall-frame": workload("poisson", frame=True),
    "tall-uncorrelated": workload("binomial", correlation=0),
    "tall-narrow": workload("binomial", 4_000_000, 10),
    "tall-wide": workload("poisson", 200_000, 250),
}
