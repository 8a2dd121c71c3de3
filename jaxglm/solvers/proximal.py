"""The Newton step under a lasso or bounds: the exact minimum of a quadratic plus the penalty's kinks.

Accelerated proximal gradient steps find which coefficients are zero or at a bound. A Newton step on the others, the
face, then lands on the minimum. Both work on whole vectors, so they batch under `vmap` and suit an accelerator.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxglm.linalg import diagonal, dot, eliminate, epsilon
from jaxglm.pytrees import Pytree
from jaxglm.solvers.factor import Factor, conditioning_limit, factorise

_MAX_ROUNDS = 60
_FRACTIONS = (1, 1 / 2, 1 / 4, 1 / 16)


class Restraint(Pytree):
    """The sum over groups of a threshold times the norm, within bounds. Each array has an entry for each parameter."""

    thresholds: Array
    lower: Array
    upper: Array
    groups: Array | None

    @property
    def kinked(self) -> Array:
        """The parameters under a lasso or a bound. No basis has removed the dependence among their columns."""
        return (self.thresholds > 0) | jnp.isfinite(self.lower) | jnp.isfinite(self.upper)

    def _over_groups(self, values: Array) -> Array:
        return values if self.groups is None else jax.ops.segment_sum(values, self.groups, len(values))[self.groups]

    def _norms(self, at: Array) -> Array:
        if self.groups is None:
            return abs(at)
        squares = self._over_groups(at * at)
        return jnp.where(squares > 0, jnp.sqrt(jnp.where(squares > 0, squares, 1)), 0)

    def change(self, at: Array, step: Array) -> Array:
        """The rise in the penalty along a step, accurate however short that is."""
        sizes = self._norms(at) + self._norms(at + step)
        return (self.thresholds * step * (2 * at + step) / jnp.where(sizes > 0, sizes, 1)).sum()

    def value(self, at: Array) -> Array:
        """The penalty."""
        return self.change(jnp.zeros_like(at), at)

    def resists(self, step: Array) -> Array:
        """Which parameters cannot follow a step for ever."""
        return (self.thresholds > 0) | jnp.isfinite(jnp.where(step > 0, self.upper, self.lower))

    def clip(self, at: Array) -> Array:
        """The nearest point within the bounds."""
        return jnp.clip(at, self.lower, self.upper)

    def shrink(self, at: Array, rates: Array) -> Array:
        """The proximal operator, for step sizes that are equal within each group."""
        norms, cuts = self._norms(at), self.thresholds * rates
        return self.clip(jnp.where(norms > cuts, at * (1 - cuts / norms), 0))

    def face(self, at: Array) -> Array:
        """The parameters in which the penalty is smooth here."""
        return ((self._norms(at) > 0) | (self.thresholds == 0)) & (at > self.lower) & (at < self.upper)

    def slope(self, at: Array) -> Array:
        """The gradient on the face."""
        norms = self._norms(at)
        return self.thresholds * at / jnp.where(norms > 0, norms, 1)

    def hessian(self, at: Array) -> Array:
        """The Hessian on the face."""
        if self.groups is None:
            return jnp.zeros((), at.dtype)
        norms = self._norms(at)
        inverse = jnp.where(norms > 0, 1 / norms, 0)
        radial = (self.groups == self.groups[:, None]) * (at * inverse) * (at * inverse)[:, None]
        return self.thresholds * inverse * (jnp.eye(len(at), dtype=at.dtype) - radial)

    def settle(self, at: Array, step: Array, fraction: Array) -> Array:
        """The point some way along a step, with each group that would pass through zero left there."""
        crossed = (self.thresholds > 0) & (self._zero_at(at, step) <= fraction)
        return self.clip(jnp.where(crossed, 0, at + fraction * step))

    def _zero_at(self, at: Array, step: Array) -> Array:
        toward = -self._over_groups(at * step)
        return jnp.where(toward > 0, self._over_groups(at * at) / toward, jnp.inf)

    def first_kink(self, at: Array, step: Array) -> Array:
        """The fraction of a step at which it leaves the face, or 1."""
        bound = jnp.where(step != 0, (jnp.where(step > 0, self.upper, self.lower) - at) / step, jnp.inf)
        return jnp.minimum(jnp.where(self.thresholds > 0, self._zero_at(at, step), jnp.inf), bound).min(initial=1)

    def rates(self, hessian: Array) -> Array:
        """Step sizes that cannot overshoot, from a diagonal matrix that exceeds the Hessian."""
        roots = jnp.sqrt(diagonal(hessian))
        above = roots * dot(abs(hessian), jnp.where(roots > 0, 1 / roots, 0))
        if self.groups is not None:
            above = jax.ops.segment_max(above, self.groups, len(above))[self.groups]
        return jnp.where(above > 0, 1 / above, 0)


class _Search(NamedTuple):
    at: Array
    factor: Factor
    solved: Array
    rounds: Array


def _convex(hessian: Array, restraint: Restraint, moving: Array) -> Array:
    """A nearby positive definite matrix. Slight damping lets columns be dependent, and moves no optimum."""
    hessian = jnp.where(moving & moving[:, None], hessian, 0)
    sizes = abs(diagonal(hessian))
    damping = epsilon(hessian) ** 0.7 * jnp.where(sizes > 0, sizes, sizes.max())
    hessian = hessian + jnp.diag(jnp.where(moving & restraint.kinked, damping, 0))
    pivots = eliminate(hessian, damping / 100).pivots
    return hessian + jnp.diag(jnp.where(pivots < -damping / 100, -2 * pivots, 0))


def proximal_step(
    restraint: Restraint, hessian: Array, gradient: Array, start: Array, moving: Array, least_scale: Array | float
) -> tuple[Array, Array, Factor]:
    """The step from `start`, its square in the Hessian, and the factor of its face (definite only if it is exact)."""
    hessian = _convex(hessian, restraint, moving)
    rates = restraint.rates(hessian) * moving

    def slope(at: Array) -> Array:
        return gradient + dot(hessian, at - start)

    def descend(at: Array) -> Array:
        return jnp.where(moving, restraint.shrink(at - rates * slope(at), rates), at)

    def rise(at: Array, to: Array) -> Array:
        step = to - at
        return dot(slope(at) + dot(hessian, step) / 2, step) + restraint.change(at, step)

    def accelerate(_: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        at, ahead, run = state
        new = descend(ahead)
        run = jnp.where(dot(ahead - new, new - at) > 0, 0, run + 1)  # momentum that points uphill is dropped
        return new, new + run / (run + 3) * (new - at), run

    def one_round(search: _Search) -> _Search:
        count = jnp.where(search.rounds == 0, 8, 30 + len(start) // 2)
        at = lax.fori_loop(0, count, accelerate, (search.at, search.at, jnp.zeros((), start.dtype)))[0]
        at = jnp.where(rise(search.at, at) <= 0, at, search.at)
        factor = factorise(hessian + restraint.hessian(at), moving & restraint.face(at), least_scale)
        step = -factor.solve(slope(at) + restraint.slope(at))
        fractions = jnp.append(jnp.array([*_FRACTIONS, 0], start.dtype), restraint.first_kink(at, step))
        tried = jax.vmap(restraint.settle, (None, None, 0))(at, step, fractions)
        at = tried[jnp.nan_to_num(jax.vmap(rise, (None, 0))(at, tried), nan=jnp.inf).argmin()]
        noise = abs(at) + rates * (abs(gradient) + dot(abs(hessian), abs(at) + abs(start)))
        solved = (abs(descend(at) - at) <= 16 * epsilon(at) * noise).all()
        return _Search(at, factor, solved, search.rounds + 1)

    zero, false = jnp.zeros((), start.dtype), jnp.zeros((), bool)
    search = lax.while_loop(
        lambda now: ~now.solved & (now.rounds < _MAX_ROUNDS) & jnp.isfinite(gradient.sum() + rates.sum()),
        one_round,
        _Search(start, Factor(jnp.zeros_like(hessian), zero, zero, false), false, jnp.int32(0)),
    )
    step = search.at - start
    square = dot(step, dot(hessian, step)) + 0 * gradient.sum()
    return step, square, search.factor._replace(definite=search.factor.definite & search.solved)


def independent_face(restraint: Restraint, hessian: Array, at: Array, moving: Array) -> Array:
    """The face, less kinked columns that depend on earlier ones. Holding those changes no prediction."""
    face = moving & restraint.face(at)
    hessian = jnp.where(face & face[:, None], hessian, 0)
    floors = conditioning_limit(at) * abs(diagonal(hessian))
    return face & ((abs(eliminate(hessian, floors).pivots) > floors) | ~restraint.kinked)
