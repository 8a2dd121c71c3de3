"""Newton's method for very many rows, where a Hessian costs several gradients.

Samples give a start and a first Hessian. Passes that take only the gradient then close in, and the exact Hessian
that standard errors need is taken once, at the end. Only that pass can declare convergence.
"""

import dataclasses
import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxglm.model import Layout
from jaxglm.objective import Curvature
from jaxglm.pytrees import Leaf, select
from jaxglm.solvers.factor import factorise
from jaxglm.solvers.in_place import InPlace
from jaxglm.solvers.matrix_free import MatrixFree
from jaxglm.solvers.newton import Newton, NewtonState
from jaxglm.solvers.status import RUNNING, Status

_FEW_PARAMETERS = 12
"""Up to here a Hessian costs little more than a gradient."""
_MANY_PARAMETERS = 800
"""From here it costs dozens, and no sample is large enough to stand in for it."""
_PARAMETERS_PER_PASS = 8


def run_sampled(newton: Newton, start: Array, layout: Layout | None) -> tuple[NewtonState, Curvature]:
    """The final state, and the kind of Hessian in it. `layout` is None if the columns are not the model's own."""
    if newton.objective.family.is_quadratic:  # the first Hessian is the last, and one gradient confirms the step
        state = newton.step(newton.init(start))
        if state.running and not newton.objective.source.has_cheap_hessian:
            state = newton.step(state, Curvature.NONE)
        return newton.run(state), Curvature.OBSERVED
    objective = newton.objective
    plain = (
        objective.quadratic is None
        and objective.exact_hessian
        and newton.watch is None
        and objective.family.exact_tails
    )
    if layout is not None and plain and len(start) >= _MANY_PARAMETERS and not objective.source.has_cheap_hessian:
        return _run_wide(newton, start, layout)
    warm = _warm_start(newton, start)
    if warm is not None:
        state, kind = _close_in(newton, warm[0], Curvature.NONE, warm[1])
        if int(state.status) in (Status.CONVERGED, Status.SEPARATION, Status.MAX_STEPS):
            return state, kind
    return _close_in(newton, newton.init(start), Curvature.OBSERVED, math.inf)


def _run_wide(newton: Newton, start: Leaf, layout: Layout) -> tuple[NewtonState, Curvature]:
    """L-BFGS gets as many passes as a few Hessians would cost. Often one Hessian then confirms its answer."""
    controls, kind, start = newton.controls, newton.objective.information, np.asarray(start)
    solver = MatrixFree(newton.objective, np.zeros_like(start), controls, layout)
    budget = min(int(controls.max_steps) // 2, len(start) // _PARAMETERS_PER_PASS)
    found = solver.approach(start, solver.evaluate(start), float(controls.tol) / 40, budget, None)
    state = newton.step(newton.init(found.params)._replace(steps=np.int32(found.steps)), kind)
    if (
        state.running
        and state.best.factor.definite
        and solver.judge(found.params, state.best, np.asarray(state.step))[0] <= 1
    ):
        return state._replace(status=np.int32(Status.CONVERGED), steps=state.steps + 1), kind
    return _close_in(newton, state, Curvature.OBSERVED, math.inf) if state.running else (state, kind)


def run_thrifty(newton: Newton, source: InPlace, start: Array) -> NewtonState:
    """The same idea under a trace, on orthonormal columns: gradients go on for as long as they gain."""
    if len(start) <= _FEW_PARAMETERS:
        return newton.run(newton.init(start))

    objective, fresh = newton.objective, newton.init(start)
    sample = dataclasses.replace(objective, source=source.thinned(300 * len(start)))
    hessian: Leaf = sample.evaluate(start, fresh.step, Curvature.OBSERVED).hessian
    usable = factorise(hessian, objective.free).definite  # a sample may miss a rare column
    unblocked = newton._replace(objective=dataclasses.replace(objective, source=source.unblocked()))

    def gradient_pays(state: NewtonState) -> Array:
        best = state.best
        # On orthonormal columns the norm of a step is its typical move, and the largest is several times that.
        left = 16 * jnp.linalg.norm(best.direction) * jnp.where(state.steps > 1, best.contraction, 1)
        gaining = (state.backtracks == 0) & best.factor.definite & (best.contraction < 0.5)
        far = gaining & (left > newton.controls.tol * best.unit[0] + best.noise[0])
        return state.running & ~source.formed & (far | (best.value == jnp.inf) & usable)

    def gradients_then_hessian(state: NewtonState) -> NewtonState:
        state = lax.while_loop(gradient_pays, lambda now: unblocked.step(now, Curvature.NONE), state)
        return select(state.running, newton.step(state), state)

    return source.iterate(gradients_then_hessian, fresh._replace(best=fresh.best._replace(hessian=hessian)))


def _warm_start(newton: Newton, start: Array) -> tuple[NewtonState, float] | None:
    """A state at the optimum of the largest sample, with its Hessian, and a gauge. None if no sample has an optimum."""
    number = np.dtype(start.dtype).type
    controls = newton.controls.replace(max_steps=np.int32(25), separation_tol=number(1e-2))
    warm, gauge = None, math.inf
    for sample in newton.objective.source.samples():
        on_sample = newton._replace(objective=dataclasses.replace(newton.objective, source=sample), controls=controls)
        state = on_sample.step(on_sample.init(start if warm is None else warm.trial))
        while int(state.status) == RUNNING and not _is_close(state, warm, float(controls.tol)):
            state = on_sample.step(state)
        gauge = _gauge(state) if int(state.steps) else gauge
        inside = np.array_equal(state.moving, newton.objective.free)  # a sample may reach an edge that all rows do not
        warm = (
            state
            if int(state.status) in (RUNNING, Status.CONVERGED) and state.best.factor.definite and inside
            else None
        )
    if warm is None:
        return None
    fresh = newton.init(warm.trial)
    return fresh._replace(best=fresh.best._replace(hessian=warm.best.hessian)), gauge


def _gauge(state: NewtonState) -> float:
    """The ratio of a step's `forecast` to the root of its decrement, for passes that do not measure steps."""
    return float(state.best.forecast) / math.sqrt(max(float(state.best.decrement), 1e-300))


def _is_close(state: NewtonState, earlier: NewtonState | None, tol: float) -> bool:
    """Whether the pending step leaves an error well below the sample's own."""
    if int(state.backtracks):
        return False
    if earlier is not None and not int(state.steps):
        return float(state.best.decrement) < 5e-2 * _decrement_of_unit_move(state)
    return float(state.best.forecast) * tol < 0.3 and float(state.best.contraction) < 0.3


def _decrement_of_unit_move(state: NewtonState) -> float:
    return float(np.asarray(state.best.unit)[0] ** 2 * np.asarray(state.best.hessian)[0, 0])


def _close_in(newton: Newton, state: NewtonState, kind: Curvature, gauge: float) -> tuple[NewtonState, Curvature]:
    tol, information = float(newton.controls.tol), newton.objective.information
    cheap = (
        len(state.trial) <= _FEW_PARAMETERS
        or not newton.objective.exact_hessian
        or newton.objective.source.has_cheap_hessian
    )
    while True:
        kind = Curvature.OBSERVED if cheap and kind is Curvature.NONE else kind
        state = newton.step(state, kind)
        if int(state.status) != RUNNING:
            return state, kind
        if kind is Curvature.EXPECTED and int(state.backtracks):  # it has no value past the edge of the mean's range
            information = Curvature.OBSERVED
        gauge = gauge if kind is Curvature.NONE else _gauge(state)
        forecast, contraction = (
            gauge * math.sqrt(max(float(state.best.decrement), 1e-300)),
            float(state.best.contraction),
        )
        if int(state.backtracks) or not state.best.factor.definite:
            kind = Curvature.OBSERVED
        elif kind is Curvature.NONE:
            # A wasted Hessian costs several gradients, so the prediction gets a margin.
            arrived = int(state.steps) and forecast * contraction <= 0.25
            kind = information if arrived else Curvature.NONE if contraction < 0.5 else Curvature.OBSERVED
        elif forecast * forecast * tol <= 1 and (kind is Curvature.OBSERVED or forecast * contraction <= 0.25):
            kind = information
        else:
            kind = Curvature.NONE if forecast * tol < 0.3 and kind is Curvature.OBSERVED else Curvature.OBSERVED
