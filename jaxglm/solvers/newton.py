"""Damped Newton steps, one evaluation at a time.

`init` and `advance` are pure, and backtracking is part of the state, so a loop holds a single pass over the rows.
"""

from typing import NamedTuple

import numpy as np
from jax import Array

from jaxglm.linalg import diagonal, dot, epsilon
from jaxglm.model import Controls
from jaxglm.objective import Curvature, Evaluation, Objective
from jaxglm.programs import bookkeeping, hosted, program, xp
from jaxglm.pytrees import Leaf, Pytree, select, static
from jaxglm.solvers.edges import EdgeWatch
from jaxglm.solvers.factor import Factor, conditioning_limit, factorise, singular_limit
from jaxglm.solvers.proximal import Restraint, proximal_step
from jaxglm.solvers.status import RUNNING, Status

_MAX_BACKTRACKS = 50
_MAX_SINGULAR_STEPS = 30


class Iterate(NamedTuple):
    """The best point so far, and the Newton step from it."""

    params: Array
    value: Array
    gradient: Array
    hessian: Array
    factor: Factor
    direction: Array
    decrement: Array
    unit: Array
    noise: Array
    outside: Array
    forecast: Array
    """The size of `direction`, in multiples of the tolerance."""
    contraction: Array
    """Its size relative to the step before."""


class NewtonState(NamedTuple):
    """The next point to evaluate is `trial`, reached by `step`. Once converged, it is the optimum."""

    best: Iterate
    fraction: Array
    trial: Array
    step: Array
    status: Leaf
    steps: Leaf
    backtracks: Array
    singular_steps: Array
    first_scale: Array
    moving: Array
    """The free parameters, less any that have reached an edge."""

    @property
    def running(self) -> Array:
        return self.status == RUNNING


@hosted
def init(start: Array, free: Array, like_unit: Array) -> NewtonState:
    """The state before any evaluation."""
    zero, count, false = xp.zeros((), start.dtype), xp.zeros((), xp.int32), xp.zeros((), bool)
    vector, matrix = xp.zeros_like(start), xp.zeros(start.shape * 2, start.dtype)
    factor = Factor(matrix, zero, zero, false)
    unit = xp.full_like(like_unit, xp.inf, start.dtype)
    best = Iterate(start, zero + xp.inf, vector, matrix, factor, vector, zero, unit, unit, false, zero + xp.inf, zero)
    return NewtonState(best, zero + 1, start, vector, count + RUNNING, count, count, count, vector, free)


def _secant_update(hessian: Array, step: Array, change: Array) -> Array:
    """BFGS: the nearest matrix that maps this step to the change that it made in the gradient."""
    mapped = dot(hessian, step)
    old, new = dot(step, mapped), dot(step, change)
    updated = hessian - mapped[:, None] * mapped / old + change[:, None] * change / new
    return xp.where((old > 0) & (new > 1e-4 * old), updated, hessian)


class Geometry(Pytree):
    """What a step must know of the parameters and of the Hessians that it is given."""

    comparable: Array | None
    """Which pairs of parameters share a scale."""
    watch: EdgeWatch | None
    restraint: Restraint | None
    exact_hessian: bool = static()
    exact_tails: bool = static()
    is_quadratic: bool = static()


def _least_scale(geometry: Geometry, scale: Array, first_scale: Array) -> Array | float:
    """Curvature that has faded to rounding error proves nothing: a diverging fit would seem to settle there."""
    least: Array | float = 0.0 if geometry.exact_tails else 1e-4 * first_scale
    if geometry.comparable is None:
        return least
    return xp.maximum(least, xp.where(geometry.comparable, scale, 0).max(1) / 32)


@hosted
def advance(state: NewtonState, seen: Evaluation, geometry: Geometry, controls: Controls) -> NewtonState:
    """Accept or reject the trial point, and choose the next."""
    best, first = state.best, state.best.value == xp.inf
    unit, restraint = xp.fmin(seen.unit, best.unit), geometry.restraint
    if restraint is not None:
        resisted = xp.where(restraint.resists(state.step), state.step**2, 0).sum()
        penalty = restraint.value(state.trial)
        seen = seen._replace(
            value=seen.value + penalty,
            value_noise=seen.value_noise + 64 * epsilon(penalty) * penalty,
            penalty_curvature=seen.penalty_curvature + resisted,
        )

    def size(tolerance: Array | float) -> Array:
        return xp.where(seen.move > 0, seen.move / (tolerance * unit + seen.noise), 0).max()

    gradient = xp.where(state.moving, seen.gradient, 0)
    hessian = seen.hessian
    if hessian is None or not geometry.exact_hessian:
        secant = _secant_update(best.hessian, state.step, gradient - best.gradient)
        secant = best.hessian if geometry.is_quadratic else secant
        hessian = secant if hessian is None else xp.where(~first & (size(0.3) <= 1), secant, hessian)
    first_scale = xp.where(first, abs(diagonal(hessian)), state.first_scale)
    least_scale = _least_scale(geometry, state.moving * abs(diagonal(hessian)), first_scale)
    if restraint is None:
        factor = factorise(hessian, state.moving, least_scale)
        direction = -factor.solve(gradient)
        decrement = -dot(gradient, direction)
    else:
        direction, decrement, factor = proximal_step(
            restraint, hessian, gradient, state.trial, state.moving, least_scale
        )

    # Close to the optimum the gain is lost in rounding, so a short Newton step is taken on trust.
    short = ~first & (state.fraction == 1) & (size(xp.minimum(10 * xp.sqrt(controls.tol), 0.03)) <= 1)
    promised = state.fraction * best.decrement
    gained = best.value - seen.value
    finite = xp.isfinite(seen.value) & xp.isfinite(decrement)
    accepted = finite & (short | (gained + seen.value_noise >= 1e-4 * promised))

    contraction = xp.where(promised > 0, xp.sqrt(decrement / (promised * state.fraction)), 0)
    forecast = xp.where(first, xp.inf, size(controls.tol) * xp.minimum(contraction, 1 / state.fraction))
    here = Iterate(
        params=state.trial,
        value=seen.value,
        gradient=gradient,
        hessian=hessian,
        factor=factor,
        direction=direction,
        decrement=decrement,
        unit=seen.unit,
        noise=seen.noise,
        outside=seen.outside,
        forecast=forecast,
        contraction=contraction,
    )

    # Go to the minimum of a parabola through what is known, and retreat faster from an absurdly long step.
    parabola = xp.clip(xp.where(finite, promised / (2 * (promised - gained)), 0), 0.1, 0.5)
    retreat = xp.minimum(parabola, xp.fmax(10 / xp.sqrt((seen.move / (best.unit + best.noise)).max()), 1e-6))
    fraction = xp.where(accepted, 1, state.fraction * retreat)
    steps = state.steps + (accepted & ~first)
    backtracks = xp.where(accepted, 0, state.backtracks + 1)
    deficient = factor.conditioning < singular_limit(decrement)
    singular_steps = xp.where(accepted, xp.where(deficient, state.singular_steps + 1, 0), state.singular_steps)

    unpenalised = seen.penalty_curvature <= epsilon(decrement) ** 1.5 * promised * state.fraction
    doubtful = (not controls.careful) & (factor.conditioning < conditioning_limit(decrement))
    endings = {
        Status.INVALID_START: first & ~finite,
        Status.SEPARATION: (seen.resistance <= controls.separation_tol) & unpenalised,
        Status.SINGULAR: (accepted & doubtful) | (singular_steps >= _MAX_SINGULAR_STEPS),
        Status.CONVERGED: accepted
        & (short | geometry.is_quadratic)
        & (forecast <= 1)
        & factor.definite
        & (seen.hessian is not None or geometry.is_quadratic),
        Status.STALLED: backtracks >= _MAX_BACKTRACKS,
        Status.MAX_STEPS: steps >= controls.max_steps,
    }
    status = xp.int32(RUNNING)
    for ending, reached in reversed(endings.items()):
        status = xp.where(reached, xp.int32(ending), status)

    best = select(accepted, here, best)
    step = fraction * best.direction
    trial = best.params + step if restraint is None else restraint.clip(best.params + step)
    advanced = NewtonState(
        best, fraction, trial, step, status, steps, backtracks, singular_steps, first_scale, state.moving
    )
    if geometry.watch is None:
        return advanced
    restart = init(geometry.watch.at_edge(best.params), state.moving & ~geometry.watch.members, seen.unit)
    reached = (
        accepted
        & (status != Status.MAX_STEPS)
        & (state.moving & geometry.watch.anchor).any()
        & geometry.watch.reached(seen)
    )
    return select(reached, restart._replace(steps=steps), advanced)


_advance_compiled = program(advance)  # a proximal step has loops of its own
_clip = bookkeeping(Restraint.clip)


class Newton(NamedTuple):
    """The solver, bound to one problem."""

    objective: Objective
    controls: Controls
    comparable: Array | None
    watch: EdgeWatch | None
    restraint: Restraint | None = None

    def init(self, start: Leaf) -> NewtonState:
        """The state before any evaluation."""
        family = self.objective.family
        start = start if self.restraint is None else _clip(self.restraint, start)
        return init(start, self.objective.free, np.zeros(family.width + len(family.extras), bool))

    def step(self, state: NewtonState, kind: Curvature = Curvature.OBSERVED) -> NewtonState:
        """Evaluate the trial point and advance."""
        objective = self.objective
        seen = objective.evaluate(state.trial, state.step, kind)
        geometry = Geometry(
            self.comparable,
            self.watch,
            self.restraint,
            objective.exact_hessian,
            objective.family.exact_tails,
            objective.family.is_quadratic,
        )
        return (advance if self.restraint is None else _advance_compiled)(state, seen, geometry, self.controls)

    def run(self, state: NewtonState) -> NewtonState:
        """Step until the fit ends."""
        return self.objective.source.iterate(self.step, state)
