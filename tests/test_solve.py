"""`solve` under JAX's transformations, in both precisions, with every solver, and when a lane fails."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from family_cases import CASES, compilations
from numpy.testing import assert_allclose, assert_array_equal

import jaxglm as jg

ROWS = 200
X, COUNTS = CASES["poisson"].draw(ROWS)
ADAM = optax.adam(0.1)


@pytest.fixture(autouse=True)
def double_precision():
    with jax.enable_x64(True):
        yield


@pytest.mark.parametrize(
    "name", ["poisson", "lognormal", "negative_binomial", "ordinal", "multinomial", "hurdle_poisson"]
)
def test_solve_agrees_with_fit(name):
    family, (X, y) = CASES[name].family, CASES[name].draw(ROWS)
    X = np.column_stack([X[:, 0], 2 * X[:, 0] - 1, X[:, 1]])
    options = {"weights": np.arange(ROWS) % 4 * 0.7} | ({"zero": X[:, 2:]} if family.takes_zero else {})
    options["offset"] = np.sin(np.arange(ROWS * family.offset_width)).reshape(ROWS, -1).squeeze() / 4
    solution, model = jg.solve(X, y, family, **options), jg.fit(X, y, family, **options)
    assert solution.converged
    assert solution.aliased.any()
    assert_array_equal(solution.aliased, model.aliased)
    assert_allclose(solution.coef, np.nan_to_num(model.coef), rtol=1e-6)
    assert {key: float(value) for key, value in solution.aux.items()} == pytest.approx(model.aux)


def test_trials_a_penalty_and_no_intercept_agree_with_fit():
    options = {"trials": COUNTS + np.arange(ROWS) % 3, "penalty": jg.ridge(0.1), "intercept": False}
    assert_allclose(
        jg.solve(X, COUNTS, "binomial", **options).coef, jg.fit(X, COUNTS, "binomial", **options).coef, 1e-6
    )


def test_many_rows_are_summed_in_blocks():
    X, y = CASES["poisson"].draw(20_001)
    coef, design = jg.solve(X, y, "poisson").coef, np.column_stack([np.ones(len(y)), X])
    assert_allclose((y - np.exp(design @ np.asarray(coef))) @ design, 0, atol=1e-6)


def test_a_start_at_the_optimum_saves_steps():
    cold = jg.solve(X, COUNTS, "poisson", start=np.zeros(3))
    warm = jg.solve(X, COUNTS, "poisson", start=cold.coef)
    assert warm.steps <= 1 < cold.steps
    assert_allclose(warm.coef, cold.coef)


def test_new_numbers_compile_nothing():
    def run(theta, lam, tol):
        return jg.solve(X, COUNTS, jg.families.negative_binomial(theta=theta), penalty=jg.ridge(lam), tol=tol).coef

    with compilations() as first_time:
        first = run(2.0, 0.1, None)
    with compilations() as second_time:
        second = run(np.float32(7), 1, 1e-9)
    assert first_time
    assert not second_time
    assert abs(second[1]) < abs(first[1])


# Nestings, against ridge regression in closed form

LAMS = np.array([0.01, 0.3, 2.0])


def ridge_slope(lam):
    return jg.solve(X, COUNTS, intercept=False, penalty=jg.ridge(lam, standardize=False)).coef[0]


def ridge_slope_derivative(order):
    values, vectors = np.linalg.eigh(X.T @ X / ROWS)
    terms = vectors[0] * (vectors.T @ X.T @ COUNTS / ROWS) / (values + LAMS[:, None]) ** (order + 1)
    return np.prod(-np.arange(1, order + 1)) * terms.sum(1)


NESTINGS = {
    "vmap(jit)": (0, lambda f: jax.vmap(jax.jit(f))),
    "jit(vmap(grad))": (1, lambda f: jax.jit(jax.vmap(jax.grad(f)))),
    "grad(vmap(jit))": (1, lambda f: jax.grad(lambda lams: jax.vmap(jax.jit(f))(lams).sum())),
    "jvp(vmap)": (1, lambda f: lambda lams: jax.jvp(jax.vmap(f), (lams,), (jnp.ones(3),))[1]),
    "grad(scan)": (1, lambda f: jax.grad(lambda lams: jax.lax.map(f, lams).sum())),
    "jit(vmap(hessian))": (2, lambda f: jax.jit(jax.vmap(jax.hessian(f)))),
    "jit(vmap(grad(grad(grad))))": (3, lambda f: jax.jit(jax.vmap(jax.grad(jax.grad(jax.grad(f)))))),
}


@pytest.mark.parametrize("nesting", NESTINGS)
def test_transformations_nest(nesting):
    order, transform = NESTINGS[nesting]
    assert_allclose(transform(ridge_slope)(LAMS), ridge_slope_derivative(order), rtol=1e-9)


# Precision


def slope_and_derivative(name, dtype):
    X, y = (array.astype(dtype) for array in CASES[name].draw(ROWS))

    def slope(lam):
        solution = jg.solve(X, y, CASES[name].family, penalty=jg.ridge(lam))
        return solution.coef[2], solution

    return jax.jit(jax.value_and_grad(slope, has_aux=True))(dtype(0.01))


@pytest.mark.parametrize(("name", "x64"), [("binomial", True), ("negative_binomial", False)])
def test_float32_stays_float32_and_agrees_with_float64(name, x64):
    (_, exact), exact_derivative = slope_and_derivative(name, np.float64)
    with jax.enable_x64(x64):
        (_, solution), derivative = slope_and_derivative(name, np.float32)
    assert solution.converged
    assert exact.coef.dtype == np.float64
    assert {leaf.dtype.name for leaf in (solution.coef, derivative, *solution.aux.values())} == {"float32"}
    assert_allclose(solution.coef, exact.coef, rtol=1e-4)
    assert_allclose(derivative, exact_derivative, rtol=1e-3)


@pytest.mark.parametrize(("name", "solver"), [("multinomial", "newton"), ("beta", "newton"), ("poisson", "lbfgs")])
def test_gradients_lower_for_cuda_with_every_product_in_full_precision(name, solver):
    def loss(X, y):
        return jg.solve(X, y, CASES[name].family, penalty=jg.ridge(0.1), solver=solver).coef.sum()

    with jax.enable_x64(False):
        shapes = (jax.ShapeDtypeStruct(shape, np.float32) for shape in [(ROWS, 3), (4, ROWS)])
        text = jax.export.export(jax.jit(jax.vmap(jax.grad(loss), (None, 0))), platforms=["cuda"])(
            *shapes
        ).mlir_module()
    products = re.findall(r"stablehlo\.dot_general.*", text)
    assert products
    assert [product for product in products if "HIGHEST, HIGHEST" not in product] == []


# Failed lanes


def test_a_failed_lane_says_why_and_touches_no_other():
    good = CASES["binomial"].draw(ROWS)[1]
    ones, first = np.ones(ROWS), np.arange(ROWS) == 0
    lanes = [
        (jg.Status.CONVERGED, good, ones, 0 * ones),
        (jg.Status.SEPARATION, X[:, 0] > 0, ones, 0 * ones),
        (jg.Status.INVALID_INPUT, np.where(first, np.nan, good), ones, 0 * ones),
        (jg.Status.INVALID_INPUT, np.where(first, 2, good), ones, 0 * ones),
        (jg.Status.INVALID_INPUT, good, np.where(first, -1, ones), 0 * ones),
        (jg.Status.INVALID_INPUT, good, ones, np.where(first, np.inf, 0)),
        (jg.Status.NO_DATA, good, 0 * ones, 0 * ones),
    ]
    statuses, *inputs = map(np.array, zip(*lanes, strict=True))

    def loss(shared, inputs):
        def lane(y, weights, offset):
            return jg.solve(shared["X"], y, "binomial", weights=weights, offset=offset, penalty=jg.ridge(shared["lam"]))

        solutions = jax.vmap(lane)(*inputs)
        return jnp.where(solutions.converged[:, None], solutions.coef**2, 0).sum(), solutions

    run = jax.jit(jax.grad(loss, has_aux=True))
    gradient, solutions = run({"X": X, "lam": 0.0}, inputs)
    all_good_gradient, all_good = run({"X": X, "lam": 0.0}, [part[:1].repeat(len(lanes), 0) for part in inputs])
    assert_array_equal(solutions.status, statuses)
    assert_array_equal(solutions.converged, statuses == jg.Status.CONVERGED)
    assert np.isnan(solutions.coef[1:]).all()
    assert_array_equal(solutions.coef[0], all_good.coef[0])
    for name, value in gradient.items():
        assert np.isfinite(value).all()
        assert_allclose(value, all_good_gradient[name] / len(lanes), rtol=1e-10)


def test_a_lane_out_of_steps_keeps_its_iterate_and_passes_no_derivative():
    def coef(scale, y):
        solution = jg.solve(scale * X, y, "poisson", max_steps=5)
        return solution.coef[1], solution

    lanes = np.stack([COUNTS, np.exp(12 * X[:, 0])])
    derivatives, solutions = jax.jit(jax.vmap(jax.grad(coef, has_aux=True), (None, 0)))(1.0, lanes)
    assert_array_equal(solutions.status, [jg.Status.CONVERGED, jg.Status.MAX_STEPS])
    assert np.isfinite(solutions.coef).all()
    assert_allclose(derivatives, [-solutions.coef[0, 1], 0])


def test_a_traced_setting_out_of_range_is_invalid_input():
    def status(theta, lam):
        return jg.solve(X, COUNTS, jg.families.negative_binomial(theta=theta), penalty=jg.ridge(lam)).status

    statuses = jax.vmap(status)(np.array([2, -50, 2]), np.array([0.1, 0.1, -1e-3]))
    assert_array_equal(statuses, [jg.Status.CONVERGED, jg.Status.INVALID_INPUT, jg.Status.INVALID_INPUT])


# Other solvers


@pytest.mark.parametrize("solver", ["lbfgs", ADAM], ids=["lbfgs", "adam"])
def test_other_solvers_reach_newtons_optimum(solver):
    def slope(scale):
        solution = jg.solve(scale * X, COUNTS, "poisson", solver=solver)
        return solution.coef[1], solution

    newton = jg.fit(X, COUNTS, "poisson")
    derivative, solution = jax.jit(jax.grad(slope, has_aux=True))(1.0)
    assert solution.converged
    assert_allclose(solution.coef, newton.coef, rtol=1e-7)
    assert_allclose(derivative, -newton.coef[1], rtol=1e-7)

    model = jg.fit(X, COUNTS, "poisson", solver=solver)
    assert_allclose([model.coef, model.se], [newton.coef, newton.se], rtol=1e-6)
    by = np.arange(ROWS) % 3
    assert_allclose(*(jg.fit(X, COUNTS, "poisson", by=by, solver=each).coef for each in (solver, "newton")), rtol=1e-6)


def test_an_optimiser_out_of_steps_says_so():
    with pytest.warns(jg.ConvergenceWarning):
        model = jg.fit(X, COUNTS, "poisson", solver=ADAM, max_steps=3)
    assert (model.status, model.steps) == ("max_steps", 3)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y": COUNTS[1:]}, r"y must have shape \(200,\)"),
        ({"X": X[:, 0]}, "X must be a matrix"),
        ({"weights": 2.0}, "weights must have shape"),
        ({"start": np.zeros(2)}, r"start must have shape \(3,\)"),
        ({"trials": COUNTS}, "trials cannot be used with the poisson family"),
        ({"family": "poison"}, "unknown family 'poison'"),
        ({"family": "multinomial"}, "levels="),
        ({"solver": "adam"}, "solver must be"),
    ],
)
def test_a_bad_argument_is_named(changes, message):
    with pytest.raises(ValueError, match=message):
        jg.solve(**{"X": X, "y": COUNTS, "family": "poisson"} | changes)
