"""A fit inside a loss: its value, and its gradient in X."""

from functools import partial
from typing import Any

import numpy as np

from benchmarks import tall
from benchmarks.workload import Call, Data, Peer, Workload


def timed(coefficients: Any, data: Data, gradient: bool) -> Call:
    import jax

    jax.config.update("jax_enable_x64", True)
    X, y = jax.device_put((data["X"], data["y"]))

    def loss(X: jax.Array, y: jax.Array) -> jax.Array:
        return (coefficients(X, y) ** 2).sum()

    if not gradient:
        return partial(jax.jit(lambda X, y: loss(X, y)[None]), X, y)
    both = jax.jit(jax.value_and_grad(loss))

    def call() -> np.ndarray:
        value, slopes = both(X, y)
        return np.append(value, len(y) * np.asarray(slopes)[:5])

    return call


def ours(gradient: bool, data: Data) -> Call:
    import jaxglm as jg

    return timed(lambda X, y: jg.solve(X, y, "binomial").coef, data, gradient)


def glmax(gradient: bool, data: Data, tol: float) -> Call:
    import glmax
    import jax.numpy as jnp

    def coefficients(X: Any, y: Any) -> Any:
        design = jnp.column_stack([jnp.ones(len(y)), X])
        return glmax.fit(glmax.Binomial(), design, y, fitter=glmax.IRLSFitter(tol=tol)).params.beta

    return timed(coefficients, data, gradient)


WORKLOADS = {
    name: Workload(
        partial(tall.make_data, "binomial", 100_000, 50, 0.7, False),
        partial(ours, gradient),
        {"glmax": Peer(partial(glmax, gradient), (1.0, 1e-3, 1e-6))},
        1e-5,
    )
    for name, gradient in (("solve", False), ("solve-gradient", True))
}
