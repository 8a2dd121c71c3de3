"""Other shapes, interfaces and results, each also at ten times the size."""

import io
import pickle
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import large, tall
from benchmarks.workload import TOLERANCES, Call, Data, Peer, Workload, design, predictor, with_errors


def rare_events(rows: int, random: np.random.Generator) -> Data:
    X = design(random, rows, 20)
    return {"X": X, "y": (random.random(rows) < 1e-3 * np.exp(predictor(random, X))).astype(float)}


def our_gaussian(data: Data) -> Call:
    import jaxglm as jg

    return lambda: with_errors(jg.fit(data["X"], data["y"]))


def least_squares(data: Data, _: None) -> Call:
    from sklearn.linear_model import Ridge

    def call() -> np.ndarray:
        model = Ridge(0, solver="cholesky").fit(data["X"], data["y"])
        return np.append(model.intercept_, model.coef_)

    return call


def our_estimator(data: Data) -> Call:
    from jaxglm.sklearn import GLMRegressor

    def call() -> np.ndarray:
        model = GLMRegressor(family="poisson").fit(data["X"], data["y"])
        return np.append(model.intercept_, model.coef_)

    return call


def our_polars(data: Data) -> Call:
    import polars as pl

    import jaxglm as jg

    frame = pl.from_pandas(large.as_frame(data, text=True))
    return lambda: with_errors(jg.glm("y ~ .", frame, "poisson"))


def clusters_of(data: Data) -> np.ndarray:
    return np.arange(len(data["y"])) * 7 % 1000


def our_errors(clustered: bool, data: Data) -> Call:
    import jaxglm as jg

    options: Any = {"cov": "HC1"} | ({"cluster": clusters_of(data)} if clustered else {})
    return lambda: jg.fit(data["X"], data["y"], "poisson", **options).se


def glum_errors(clustered: bool, data: Data, tol: float) -> Call:
    from glum import GeneralizedLinearRegressor

    clusters = clusters_of(data) if clustered else None

    def call() -> np.ndarray:
        model = GeneralizedLinearRegressor(family="poisson", alpha=0, gradient_tol=tol)
        model.fit(data["X"], data["y"], store_covariance_matrix=True, clusters=clusters)
        return model.std_errors()

    return call


def our_prediction(as_frame: bool, data: Data) -> Call:
    import jaxglm as jg

    if not as_frame:
        return partial(jg.fit(data["X"], data["y"], "poisson").predict, data["X"])
    frame = large.as_frame(data)
    return partial(jg.glm("y ~ .", frame, "poisson").predict, frame)


def scikit_learn_prediction(data: Data, _: None) -> Call:
    from sklearn.linear_model import PoissonRegressor

    return partial(
        PoissonRegressor(alpha=0, solver="newton-cholesky", tol=1e-10).fit(data["X"], data["y"]).predict, data["X"]
    )


def glum_model(data: Data) -> tuple[Any, Any]:
    from glum import GeneralizedLinearRegressor

    frame = large.as_frame(data)
    model = GeneralizedLinearRegressor(family="poisson", alpha=0, gradient_tol=1e-10, drop_first=True, robust=False)
    return model.fit(frame.drop(columns="y"), frame.y, store_covariance_matrix=True), frame.drop(columns="y")


def glum_prediction(data: Data, _: None) -> Call:
    model, frame = glum_model(data)
    return partial(model.predict, frame)


def our_result(job: str, data: Data) -> Call:
    import jaxglm as jg

    model, folder = jg.glm("y ~ .", large.as_frame(data), "poisson", keep_data=False), tempfile.TemporaryDirectory()

    def saved() -> np.ndarray:
        model.save(file := Path(folder.name) / "model")
        return jg.load(file).coef

    return saved if job == "save" else lambda: model.tidy()["estimate"]


def glum_result(job: str, data: Data, _: None) -> Call:
    model = glum_model(data)[0]

    def saved() -> np.ndarray:
        loaded = pickle.load(io.BytesIO(pickle.dumps(model)))
        return np.append(loaded.intercept_, loaded.coef_)

    return saved if job == "save" else lambda: model.coef_table()["coef"]


def at_size(rows: int) -> dict[str, Workload]:
    """`rows` are those of a design with 50 columns. A wider one has fewer."""
    dense, poisson = partial(tall.make_data, "poisson", rows, 50, 0.7, False), tall.workload("poisson", rows)
    factors = partial(large.factor_data, (200, 40, 12), rows)
    logistic = tall.workload("binomial")
    return {
        "5-columns": tall.workload("binomial", rows, 5),
        "20-columns": tall.workload("poisson", rows // 10, 20),
        "rare": logistic._replace(make_data=partial(rare_events, rows)),
        "gaussian": Workload(dense, our_gaussian, {"scikit-learn": Peer(least_squares)}),
        "estimator": poisson._replace(ours=our_estimator),
        "polars-text": large.factors(factors, "poisson", text=True)._replace(ours=our_polars),
        "robust": Workload(dense, partial(our_errors, False), {"glum": Peer(partial(glum_errors, False), TOLERANCES)}),
        "cluster": Workload(dense, partial(our_errors, True), {"glum": Peer(partial(glum_errors, True), TOLERANCES)}),
        "predict": Workload(dense, partial(our_prediction, False), {"scikit-learn": Peer(scikit_learn_prediction)}),
        "predict-frame": Workload(factors, partial(our_prediction, True), {"glum": Peer(glum_prediction)}),
    }


WORKLOADS = {
    f"breadth-{name}-{size}": workload
    for size, rows in (("small", 100_000), ("large", 1_000_000))
    for name, workload in at_size(rows).items()
} | {
    f"breadth-{job}": Workload(
        partial(large.factor_data, (200, 40, 12), 100_000),
        partial(our_result, job),
        {"glum": Peer(partial(glum_result, job))},
    )
    for job in ("tidy", "save")
}
WORKLOADS["breadth-2000-columns"] = tall.workload("poisson", 30_000, 2000)
