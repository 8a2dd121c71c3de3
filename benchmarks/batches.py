"""Many fits in one call: ragged groups, many responses, and a scan."""

from functools import partial
from typing import Any

import numpy as np

from benchmarks.workload import Call, Data, Peer, Workload, design, predictor, with_errors, with_intercept


def group_data(count: int, typical: int, columns: int, ordered: bool, random: np.random.Generator) -> Data:
    sizes = np.maximum(random.lognormal(np.log(typical), 0.7, count).astype(int), 5 * columns)
    by = np.arange(count).repeat(sizes)
    X = design(random, len(by), columns, 0.3)
    eta = predictor(random, X) + random.normal(0, 0.3, count)[by]
    y = (random.random(len(by)) < 1 / (1 + np.exp(-eta))).astype(float)
    order = slice(None) if ordered else random.permutation(len(by))
    return {"X": X[order], "y": y[order], "by": by[order]}


def _polars_frame(data: Data) -> tuple[Any, list[str]]:
    import polars as pl

    names = [f"x{j}" for j in range(data["X"].shape[1])]
    return pl.DataFrame({"y": data["y"], "by": data["by"], **dict(zip(names, data["X"].T, strict=True))}), names


def our_groups(as_frame: bool, data: Data) -> Call:
    import jaxglm as jg

    if not as_frame:
        return lambda: with_errors(jg.fit(data["X"], data["y"], "binomial", by=data["by"]))
    frame, _ = _polars_frame(data)
    return lambda: with_errors(jg.glm("y ~ .", frame, "binomial", by="by"))


def polars_ds(data: Data, tol: float) -> Call:
    import polars_ds

    frame, names = _polars_frame(data)
    fit = polars_ds.logistic_reg(*names, target="y", add_bias=True, tol=tol).alias("fit")
    return lambda: np.roll(
        frame.group_by("by").agg(fit).sort("by")["fit"].explode().explode().to_numpy().reshape(-1, len(names) + 1), 1, 1
    )


def polars_statistics(data: Data, _: None) -> Call:
    import polars_statistics

    frame, names = _polars_frame(data)

    def call() -> np.ndarray:
        fits = frame.group_by("by").agg(polars_statistics.logistic("y", *names).alias("fit")).sort("by").unnest("fit")
        slopes = [row or [np.nan] * len(names) for row in fits["coefficients"].to_list()]
        return np.column_stack([fits["intercept"].to_numpy(), slopes])

    return call


def groups(count: int, typical: int, columns: int, ordered: bool = False, frame: bool = False) -> Workload:
    peers = {"polars-ds": Peer(polars_ds, (1e-5, 1e-7)), "polars-statistics": Peer(polars_statistics)}
    return Workload(partial(group_data, count, typical, columns, ordered), partial(our_groups, frame), peers, 1e-4)


def response_data(family: str, count: int, random: np.random.Generator) -> Data:
    X = design(random, 1000, 7, 0.3)
    mean = np.exp(random.normal(1.5, 0.7, count) + X @ random.normal(0, 0.15, (7, count)))
    theta = random.lognormal(1, 0.5, count)
    return {
        "X": X,
        "Y": random.poisson(mean if family == "poisson" else random.gamma(theta, mean / theta)).astype(float),
    }


def our_responses(family: str, data: Data) -> Call:
    import jaxglm as jg

    return lambda: with_errors(jg.fit_many(data["X"], data["Y"], family))


def glmax_under_vmap(family: str, data: Data, tol: float) -> Call:
    """A hundred responses at a time, which is faster than all at once."""
    import glmax
    import jax

    jax.config.update("jax_enable_x64", True)
    chosen = glmax.Poisson() if family == "poisson" else glmax.NegativeBinomial()
    X, Y, fitter = jax.device_put(with_intercept(data["X"])), jax.device_put(data["Y"].T), glmax.IRLSFitter(tol=tol)
    fit_all = jax.jit(
        lambda Y: jax.lax.map(lambda y: glmax.fit(chosen, X, y, fitter=fitter).params.beta, Y, batch_size=100)
    )
    return lambda: fit_all(Y)


def pydeseq2(data: Data, _: None) -> Call:
    """Only its per-gene dispersions and coefficients, with no size factors, trend, shrinkage or outlier refits."""
    from pydeseq2.default_inference import DefaultInference

    X, Y, inference = with_intercept(data["X"]), data["Y"].astype(int), DefaultInference()
    common = {"counts": Y, "size_factors": np.ones(len(X)), "design_matrix": X, "min_mu": 1e-6, "beta_tol": 1e-8}
    rough = np.clip((Y.var(0) - Y.mean(0)) / Y.mean(0) ** 2, 1e-8, 10)

    def call() -> np.ndarray:
        mean = inference.irls(disp=rough, **common)[1]
        return inference.irls(disp=inference.alpha_mle(Y, X, mean, rough, 1e-8, 1000, cr_reg=False)[0], **common)[0]

    return call


def responses(family: str, count: int) -> Workload:
    peers = {"glmax under vmap": Peer(partial(glmax_under_vmap, family), (1e-1, 1e-3, 1e-6))}
    if family != "poisson":  # no setting takes either peer to the maximum, so glmax gets its fastest
        peers = {"glmax under vmap": peers["glmax under vmap"]._replace(settings=(1e-1,)), "PyDESeq2": Peer(pydeseq2)}
    accuracy = 1e-6 if family == "poisson" else 1e-3
    return Workload(partial(response_data, family, count), partial(our_responses, family), peers, accuracy)


def scan_data(random: np.random.Generator) -> Data:
    X = design(random, 5000, 9, 0.3)
    y = (random.random(5000) < 1 / (1 + np.exp(-predictor(random, X)))).astype(float)
    return {"X": X, "y": y, "candidates": random.integers(3, size=(5000, 100_000), dtype=np.int8).astype(float)}


def our_scan(data: Data) -> Call:
    import jaxglm as jg

    return lambda: jg.scan(data["X"], data["y"], data["candidates"], "binomial")["statistic"]


def numpy_products(data: Data, _: None) -> Call:
    """The two passes over the candidates, given the null fit."""
    import jaxglm as jg

    mean, candidates = jg.fit(data["X"], data["y"], "binomial").fitted, data["candidates"]
    weights = mean * (1 - mean)
    basis = np.linalg.qr(with_intercept(data["X"]) * np.sqrt(weights)[:, None])[0]
    loadings = np.vstack([data["y"] - mean, basis.T * np.sqrt(weights)])

    def call() -> np.ndarray:
        products, squares = loadings @ candidates, np.einsum("i,ij,ij->j", weights, candidates, candidates)
        return products[0] / np.sqrt(squares - (products[1:] ** 2).sum(0))

    return call


WORKLOADS = {
    "groups": groups(20_000, 100, 8),
    "groups-frame": groups(20_000, 100, 8, frame=True),
    "groups-sorted": groups(20_000, 100, 8, ordered=True),
    "groups-large": groups(1000, 1500, 20),
    "groups-200k": groups(200_000, 100, 8)._replace(peers={}),
    "responses-poisson": responses("poisson", 10_000),
    "responses-negative-binomial": responses("negative_binomial", 10_000),
    "scan": Workload(scan_data, our_scan, {"NumPy products": Peer(numpy_products)}),
}
