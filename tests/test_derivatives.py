"""Implicit derivatives of `solve` against finite differences, for every family and every input."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from family_cases import CASES, LEVELS, central_differences
from numpy.testing import assert_allclose

import jaxglm as jg
from jaxglm import families

ROWS = 150
INPUTS = ("X", "y", "weights", "offset", "lam", "setting")

# The case that draws the data, and the family at a shift of its fixed parameter.
MODELS = {name: (name, lambda shift, family=case.family: family) for name, case in CASES.items()} | {
    "binomial-probit": ("binomial", lambda shift: families.binomial("probit")),
    "quasibinomial": ("beta", lambda shift: families.quasibinomial("cloglog")),
    "quasipoisson": ("gamma", lambda shift: families.quasipoisson("sqrt")),
    "fixed theta": ("negative_binomial", lambda shift: families.negative_binomial(theta=2 + shift)),
    "fixed df": ("student_t", lambda shift: families.student_t(df=4 + shift)),
    "fixed power": ("gamma", lambda shift: families.tweedie(power=2 + shift)),
    "fixed precision": ("beta", lambda shift: families.beta("cauchit", precision=6 + shift)),
    "ordinal": ("ordinal", lambda shift: families.ordinal("probit", levels=LEVELS)),
}


@pytest.fixture(autouse=True)
def double_precision():
    with jax.enable_x64(True):
        yield


def summary_of_fit(case, make_family):
    """One number that depends on every estimate, as a function of a shift in each of `INPUTS`."""
    X, y = case.draw(ROWS, seed=3)
    random = np.random.default_rng(0)
    weights = random.uniform(0.5, 2, ROWS)
    columns = case.family.offset_width
    # Classes, and responses at a value that the likelihood treats apart, stay where they are.
    movable = ~np.isin(y, (0, 1)) & (not case.family.classes)
    in_X, in_weights = random.normal(size=X.shape), random.normal(size=ROWS)
    in_y = movable * y * (1 - y if y.max() <= 1 else 1) * random.uniform(-1, 1, ROWS)
    in_offset = random.normal(size=(ROWS, columns) if columns > 1 else ROWS)

    def summary(shifts):
        shift = dict(zip(INPUTS, shifts, strict=True))
        solution = jg.solve(
            X + shift["X"] * in_X,
            y + shift["y"] * in_y,
            make_family(shift["setting"]),
            weights=weights + shift["weights"] * in_weights,
            offset=(0.05 + shift["offset"]) * in_offset,
            penalty=jg.ridge(0.02 + shift["lam"] / 10),
            tol=1e-11,
        )
        estimates = jnp.concatenate([solution.coef, jnp.log(jnp.array([*solution.aux.values()]))])
        return jnp.where(solution.converged, jnp.sin(estimates + np.arange(len(estimates))).sum(), jnp.nan)

    return summary


@pytest.mark.parametrize("name", MODELS)
def test_first_and_second_derivatives(name):
    source, make_family = MODELS[name]
    summary = summary_of_fit(CASES[source], make_family)
    # Values, gradients and columns of the Hessian all come from this one program.
    program = jax.jit(lambda shifts, direction: jax.jvp(jax.value_and_grad(summary), (shifts,), (direction,)))
    origin = np.zeros(len(INPUTS))

    def value_and_gradient(shifts):
        return np.hstack(program(shifts, origin)[0])

    expected = central_differences(value_and_gradient, origin)
    forward = np.array([np.hstack(program(origin, direction)[1]) for direction in np.eye(len(INPUTS))])
    assert (abs(expected[[0, 2, 3, 4], 0]) > 1e-5).all(), "a derivative is too small to be checked"
    assert_allclose(value_and_gradient(origin)[1:], expected[:, 0], rtol=1e-6, atol=1e-8)
    assert_allclose(forward, expected, rtol=1e-5, atol=1e-7)


def test_a_weight_of_zero_has_a_derivative_unless_its_row_is_unusable():
    X, y = CASES["gamma"].draw(ROWS)
    y[1], X[2, 0] = np.nan, np.inf
    weights = np.r_[0, 0, 0, np.ones(ROWS - 3)]

    @jax.jit
    @jax.value_and_grad
    def slope(inputs):
        return jg.solve(inputs["X"], y, CASES["gamma"].family, weights=inputs["weights"], tol=1e-11).coef[1]

    value, gradient = slope({"X": X, "weights": weights})
    nudged = slope({"X": X, "weights": weights + 1e-5 * np.eye(ROWS)[0]})[0]
    assert_allclose(gradient["weights"][:3], [(nudged - value) / 1e-5, 0, 0], rtol=1e-4)
    assert_allclose(gradient["X"][:3], 0)
    assert np.isfinite(gradient["X"]).all()


def test_a_count_of_zero_has_a_derivative():
    X, y = CASES["negative_binomial"].draw(ROWS)
    slope = jax.jit(jax.value_and_grad(lambda y: jg.solve(X, y, "negative_binomial", tol=1e-11).coef[1]))
    value, gradient = slope(y)
    assert_allclose(gradient[y == 0].sum(), (slope(y + 1e-7 * (y == 0))[0] - value) / 1e-7, rtol=1e-5)


@pytest.mark.parametrize("name", ["negative_binomial", "zero_inflated_poisson"])
def test_a_fit_on_a_boundary_has_the_derivatives_of_its_limit(name):
    X = CASES["poisson"].draw(ROWS)[0]
    y = np.random.default_rng(0).binomial(8, 0.6, ROWS).astype(float)
    gradient = jax.jit(jax.grad(lambda offset: jg.solve(X, y, name, offset=offset).coef[1]))(np.zeros(ROWS))

    design = np.column_stack([np.ones(ROWS), X])
    weighted = design.T * jg.fit(X, y, "poisson").fitted
    assert_allclose(gradient, -np.linalg.solve(weighted @ design, weighted)[1], rtol=1e-5)
