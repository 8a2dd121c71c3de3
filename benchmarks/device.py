"""Run the reference cases and the headline workloads on whatever device JAX has, in float64 and float32."""

import argparse
import importlib.util
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxglm as jg

sys.path.append(str(Path(__file__).parents[1] / "tests"))
Contenders = dict[str, Callable[[], Any]]


def check_reference(dtype: str) -> None:
    """Float64 is held to each case's tolerance. Float32 is compared in units of the standard errors."""
    from reference_cases import fit_case, read_cases

    cases = [case for name in ("core", "families", "inference") for case in read_cases(name) if "se" in case["expect"]]
    failed = []
    for case in cases:
        with warnings.catch_warnings(action="ignore"):
            fit = fit_case(case, dtype=dtype)
        coef, se = (np.array([case["expect"][key][name] for name in fit.names], float) for key in ("coef", "se"))
        rtol, atol = (case["rtol"], 0) if dtype == "float64" else (1e-2, 1e-2 * np.nan_to_num(se))
        if not (np.allclose(fit.coef, coef, rtol, atol, True) and np.allclose(fit.se, se, rtol, 0, True)):
            failed.append(f"{case['id']} ({fit.status})")
    print(f"{dtype}: {len(cases) - len(failed)} of {len(cases)} reference cases agree.", *failed, flush=True)


def logistic_data(shape: tuple[int, ...], dtype: str) -> tuple[jax.Array, jax.Array]:
    keys = jax.random.split(jax.random.key(0), 3)
    X = jax.random.normal(keys[0], shape, dtype)
    eta = X @ jax.random.normal(keys[1], shape[-1:], dtype) * (0.7 / shape[-1] ** 0.5)
    return X, jax.random.bernoulli(keys[2], jax.nn.sigmoid(eta)).astype(dtype)


def solved(X: jax.Array, y: jax.Array) -> jax.Array:
    solution = jg.solve(X, y, "binomial")
    return jnp.stack([solution.coef, jnp.sqrt(solution.cov(X, y).diagonal())])


def with_glmax(X: jax.Array, y: jax.Array) -> jax.Array:
    import glmax

    fit = glmax.fit(glmax.Binomial(), jnp.column_stack([jnp.ones_like(y), X]), y)
    return fit.params.beta[None]


def compiled(function: Callable[..., jax.Array], *arrays: jax.Array) -> Callable[[], Any]:
    jitted = jax.jit(function)
    return lambda: jitted(*arrays).block_until_ready()


def with_errors(fit: Any) -> np.ndarray:
    return np.stack([fit.coef, fit.se], -2)


def tall(rows: int, dtype: str) -> Contenders:
    X, y = logistic_data((rows, 100), dtype)
    return {
        "fit": lambda: with_errors(jg.fit(X, y, "binomial", dtype=dtype)),
        "solve": compiled(solved, X, y),
        "glmax": compiled(with_glmax, X, y),
    }


def groups(rows: int, dtype: str) -> Contenders:
    X, y = logistic_data((rows // 10, 100, 8), dtype)
    flat = X.reshape(-1, 8), y.ravel(), "binomial"
    by = np.arange(len(X), dtype=np.int32).repeat(100)
    return {
        "vmap(solve)": compiled(jax.vmap(solved), X, y),
        "fit(by=)": lambda: with_errors(jg.fit(*flat, by=by, dtype=dtype)),
        "glmax": compiled(jax.vmap(with_glmax), X, y),
    }


def timed(contenders: Contenders) -> Iterator[str]:
    reference = None
    for name, call in contenders.items():
        if name == "glmax" and not (importlib.util.find_spec(name) and importlib.import_module(name)):
            continue
        times: list[float] = []
        try:
            while len(times) < 2 or (len(times) < 6 and sum(times[1:]) < 2):
                start, answer = time.perf_counter(), call()
                times.append(time.perf_counter() - start)
        except jax.errors.JaxRuntimeError as error:
            yield f"{name} | | | {str(error).split(':')[0]}"
            continue
        coef = np.asarray(answer)[..., 0, :]
        reference = coef if reference is None else reference
        difference = np.nanquantile(abs(coef - reference).max(-1), 0.999)
        yield f"{name} | {times[0]:.3g} | {min(times[1:]):.3g} | {difference:.0e}"


def main() -> None:
    device = jax.devices()[0]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.device", description=__doc__)
    parser.add_argument("parts", nargs="*", default=["reference", "tall", "groups"])
    parser.add_argument("--rows", type=int, default=200_000 if device.platform == "cpu" else 10_000_000)
    parser.add_argument("--dtypes", nargs="+", default=["float64", "float32"])
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", jg.ConvergenceWarning)
    print(f"{device.device_kind}, jax {jax.__version__}")
    for dtype in arguments.dtypes if "reference" in arguments.parts else ():
        check_reference(dtype)
    print("| Workload | dtype | Call | First call (s) | Warm (s) | Difference |\n|---|---|---|---|---|---|")
    for workload in (tall, groups):
        for dtype in arguments.dtypes if workload.__name__ in arguments.parts else ():
            jax.config.update("jax_enable_x64", dtype == "float64")
            for row in timed(workload(arguments.rows, dtype)):
                print(f"| {workload.__name__} | {dtype} | {row} |", flush=True)


if __name__ == "__main__":
    main()
