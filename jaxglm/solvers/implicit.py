"""Derivatives of an optimum, by the implicit function theorem."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxglm.pytrees import Tree
from jaxglm.solvers.factor import Factor


def gate(ok: Array, inputs: Tree) -> Tree:
    """The same values, with no derivative unless `ok`. This also stops NaNs on their way back to shared inputs."""

    def one(leaf: Array) -> Array:
        return jnp.where(ok, leaf, lax.stop_gradient(leaf)) if isinstance(leaf, jax.core.Tracer) else leaf

    return jax.tree.map(one, inputs)


def differentiable_root(score: Callable[[Array], Array], root: Array, factor: Factor) -> Array:
    """`root`, with exact derivatives of every order in whatever `score` closes over.

    `factor` inverts the observed Hessian next to the root. One round of refinement makes up the difference.
    """

    def refined(hessian_times: Callable[[Array], Array], vector: Array) -> Array:
        first = factor.solve(vector)
        return first + factor.solve(vector - hessian_times(first))

    def tangent_solve(hessian_times: Callable[[Array], Array], vector: Array) -> Array:
        return lax.custom_linear_solve(hessian_times, vector, refined, symmetric=True)

    return lax.custom_root(score, root, lambda _, found: found, tangent_solve)
