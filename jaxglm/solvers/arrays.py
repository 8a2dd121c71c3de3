"""From the arguments of `solve`, and of a solution's methods, to rows. Values may be traced, so none raises."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from jaxglm.designs import Upright
from jaxglm.families import Likelihood
from jaxglm.linalg import dot
from jaxglm.rows import Rows


class Arrays(NamedTuple):
    """The arguments, with their shapes checked."""

    parts: list[Array]
    """The design of each part of a two-part model, or the one that all predictors share."""
    y: Array
    weights: Array | None
    trials: Array | None
    offset: Array | None

    @classmethod
    def of(
        cls,
        family: Likelihood,
        dtype: DTypeLike,
        X: ArrayLike,
        y: ArrayLike | None,
        weights: ArrayLike | None = None,
        offset: ArrayLike | None = None,
        trials: ArrayLike | None = None,
        zero: ArrayLike | None = None,
    ) -> "Arrays":
        """Refuse a wrong shape, or an argument that the family does not take."""
        for name, value, allowed in (("trials", trials, family.takes_trials), ("zero", zero, family.takes_zero)):
            if value is not None and not allowed:
                raise ValueError(f"{name} cannot be used with the {family.name} family")
        parts = [jnp.asarray(part) for part in (X, X if zero is None else zero)[: 1 + family.takes_zero]]
        for name, part in zip(("X", "zero"), parts, strict=False):
            if part.ndim != 2 or not 0 < len(part) == len(parts[0]):
                raise ValueError(f"{name} must be a matrix with a row for each response, but has shape {part.shape}")
        rows = (len(parts[0]),)
        return cls(
            parts,
            jnp.zeros(rows, dtype) if y is None else shaped("y", y, rows, dtype),
            None if weights is None else shaped("weights", weights, rows, dtype),
            None if trials is None else shaped("trials", trials, rows, dtype),
            None
            if offset is None
            else shaped("offset", offset, rows + (family.offset_width,) * (family.offset_width > 1), dtype),
        )

    @property
    def counted(self) -> Array | None:
        """Which rows have a weight. None if nothing could say otherwise."""
        given = [factor for factor in (self.weights, self.trials) if factor is not None]
        return jnp.all(jnp.stack(given) != 0, 0) if given else None

    def inputs(self, family: Likelihood, intercept: bool) -> "Inputs":
        """With the defaults filled in, and rows on the last axis."""
        y, ones = self.y, jnp.ones_like(self.y)
        parts = [part.astype(y.dtype) for part in self.parts]
        matrix = parts[0] if len(parts) == 1 else jnp.column_stack([parts[0], *[ones] * intercept, parts[1]])
        offset = jnp.zeros((len(y), family.width), y.dtype)
        return Inputs(
            Upright(matrix, intercept),
            y,
            ones if self.weights is None else self.weights,
            ones if self.trials is None else self.trials,
            (offset if self.offset is None else family.full_offset(self.offset.reshape(len(y), -1))).T,
        )


def shaped(name: str, value: ArrayLike, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """An argument as an array of a given shape."""
    array = jnp.asarray(value, dtype)
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape} to match X, but has shape {array.shape}")
    return array


def coefficient_positions(family: Likelihood, widths: tuple[int, ...]) -> np.ndarray:
    """Where the reported coefficients stand among the parameters, for parts with so many columns."""
    positions = np.arange(family.width * sum(widths))
    return positions if len(widths) == 1 else np.delete(positions, slice(widths[0], widths[0] + sum(widths)))


class Inputs(NamedTuple):
    """Every row's values."""

    design: Upright
    y: Array
    weights: Array
    trials: Array
    offset: Array

    @property
    def proportion(self) -> Array:
        """The response as a family takes it."""
        return self.y / jnp.where(self.trials > 0, self.trials, 1)

    def sound(self, family: Likelihood) -> Array:
        """Which rows could be fitted."""
        finite = jnp.isfinite(
            dot(self.design.matrix, jnp.ones_like(self.design.matrix[0]))
            + self.offset.sum(0)
            + self.weights
            + self.trials
        )
        return finite & (self.weights >= 0) & (self.trials >= 0) & family.in_support(self.proportion)

    def keeping(self, keep: Array | None) -> "Inputs":
        """Rows that are not kept get no weight, and the values of one that is, since zero times NaN is NaN."""
        if keep is None:
            return self
        stand_in = keep.argmax()
        y, trials, offset = (
            jnp.where(keep, leaf, leaf[..., stand_in, None]) for leaf in (self.y, self.trials, self.offset)
        )
        matrix = jnp.where(keep[:, None], self.design.matrix, self.design.matrix[stand_in])
        return Inputs(self.design.replace(matrix=matrix), y, jnp.where(keep, self.weights, 0), trials, offset)

    def rows(self, family: Likelihood) -> Rows:
        """As the objective reads them."""
        weights = self.weights * self.trials
        precision = jnp.where(weights > 0, weights, 1) if family.needs_precision else None
        return Rows(self.design, self.proportion, weights / weights.sum(), self.offset, precision)
