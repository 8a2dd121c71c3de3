"""L-BFGS, or any optax optimiser, on a standardised objective."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxglm.linalg import diagonal, dot
from jaxglm.model import Controls
from jaxglm.objective import Curvature, Objective
from jaxglm.pytrees import select
from jaxglm.solvers.status import RUNNING, Status


class _Descent(NamedTuple):
    position: Array
    value: Array
    gradient: Array
    memory: Any
    steps: Array
    status: Array


def descend(objective: Objective, start: Array, controls: Controls) -> tuple[Array, Array, Array]:
    """Where the optimiser stops, its steps, and a status that is still RUNNING if the gradient became small."""
    import optax

    # A line search is traced, which passes that Python drives cannot be. Newton's method mends any overshoot.
    is_lbfgs, is_stepwise = controls.solver == "lbfgs", objective.source.is_stepwise
    lbfgs = optax.lbfgs(linesearch=None) if is_stepwise else optax.lbfgs()
    optimiser = optax.with_extra_args_support(lbfgs if is_lbfgs else controls.solver)

    # Scale so that curvatures are near 1 and a unit move shifts eta by a typical residual, whatever y's units.
    first = objective.evaluate(start, jnp.zeros_like(start), Curvature.OBSERVED)
    assert first.hessian is not None
    curvatures = abs(diagonal(first.hessian))
    height = jnp.where(objective.free, curvatures, 0)[: len(start) - len(objective.family.extras)].max()
    height = height * (first.unit[0] + first.noise[0]) ** 2
    height = jnp.where(height > 0, height, 1)
    scale = jnp.where(objective.free, jnp.where(curvatures > 0, height / curvatures, 1) ** 0.5, 0)

    def value_and_gradient(position: Array) -> tuple[Array, Array]:
        if is_stepwise and isinstance(position, jax.core.Tracer):
            raise ValueError("a solver with a line search cannot be used with large sparse, streamed or sharded data")
        seen = objective.evaluate(start + scale * position, jnp.zeros_like(start), Curvature.NONE)
        value = (seen.value - first.value) / height
        return jnp.where(jnp.isnan(value), jnp.inf, value), seen.gradient * scale / height

    # Line searches differentiate the function that they are given.
    loss = jax.custom_jvp(lambda position: value_and_gradient(position)[0])

    @loss.defjvp
    def loss_jvp(positions: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
        value, gradient = value_and_gradient(*positions)
        return value, dot(gradient, *tangents)

    def advance(state: _Descent) -> _Descent:
        position, value, gradient = state[:3]
        update, memory = optimiser.update(gradient, state.memory, position, value=value, grad=gradient, value_fn=loss)
        moved = position + update
        if is_lbfgs and not is_stepwise:  # its line search has been here already
            value, gradient = optax.tree.get(memory, "value"), optax.tree.get(memory, "grad")
        else:
            value, gradient = value_and_gradient(moved)
        failed = ~jnp.isfinite(value + gradient.sum())
        stuck = is_lbfgs & (failed | (value >= state.value))
        status = jnp.where(stuck, RUNNING, jnp.where(failed, Status.STALLED, Status.MAX_STEPS)).astype(jnp.int32)
        kept = select(failed, state[:3], (moved, value, gradient))
        return _Descent(*kept, jax.tree.map(_like, memory, state.memory), state.steps + 1, status)

    def is_level(state: _Descent) -> Array:
        return ~(abs(state.gradient).max() > controls.tol**0.7)

    origin = jnp.zeros_like(start)
    memory = jax.tree.map(
        lambda leaf: _like(leaf, start) if jnp.issubdtype(jnp.result_type(leaf), jnp.floating) else leaf,
        optimiser.init(origin),
    )
    state = _Descent(origin, *value_and_gradient(origin), memory, jnp.int32(0), jnp.int32(Status.MAX_STEPS))

    def is_running(state: _Descent) -> Array:
        return (state.status == Status.MAX_STEPS) & ~is_level(state) & (state.steps < controls.max_steps)

    while is_stepwise and is_running(state):
        state = advance(state)
    state = state if is_stepwise else lax.while_loop(is_running, advance, state)
    return start + scale * state.position, state.steps, jnp.where(is_level(state), RUNNING, state.status)


def _like(value: Any, model: Any) -> Array:
    return jnp.asarray(value, jnp.result_type(model))
