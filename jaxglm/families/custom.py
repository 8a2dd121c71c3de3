"""A user's `Family` in the form that the solver uses."""

import dataclasses
import itertools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from jaxglm.families.family import Definition, Extra
from jaxglm.families.likelihood import Averager, Likelihood, Point
from jaxglm.families.links import Link
from jaxglm.families.quasi_likelihood import quasi_likelihood
from jaxglm.families.snapshot import Snapshot, snapshot
from jaxglm.programs import bookkeeping
from jaxglm.pytrees import static


class CustomLink(Link):
    inverse_link: Snapshot
    link: Snapshot | None
    name = "custom"
    unitless = False

    def inverse(self, eta: Array) -> Array:
        return self.inverse_link.over_rows(eta)


@dataclasses.dataclass(frozen=True)
class Source:
    """What a family was traced from. All compare equal, since it is the traces that choose a compiled program."""

    definition: Definition = dataclasses.field(compare=False)


class Custom(Likelihood):
    """Row functions of `y`, `eta` and the extras. The inverse link is traced into each, for XLA to simplify."""

    link: CustomLink
    row_functions: dict[str, Snapshot]
    label: str = static()
    declared: tuple[tuple[str, Extra], ...] = static()
    parts: tuple[str, ...] = static()
    source: Source = static()
    exact_tails = False

    def __reduce__(self) -> tuple[Any, ...]:
        return _retraced, (self.source.definition, self.dtype, fingerprint(self))

    def __deepcopy__(self, memo: Any) -> "Custom":
        return self

    def __str__(self) -> str:
        return self.label

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.label

    @property
    def predictors(self) -> tuple[str, ...]:
        return tuple(f"{part}:" for part in self.parts)

    @property
    def extras(self) -> tuple[str, ...]:
        return tuple(name for name, _ in self.declared)

    @property
    def has_deviance(self) -> bool:  # type: ignore[override]
        return "deviance" in self.row_functions

    @property
    def has_distribution(self) -> bool:
        return False

    @property
    def has_variance(self) -> bool:  # type: ignore[override]
        return "variance" in self.row_functions

    @property
    def observed_information(self) -> bool:
        return not self.has_variance

    @property
    def dtype(self) -> type:
        return self.link.inverse_link.result.dtype.type

    @property
    def has_optimum(self) -> bool:
        return False

    def aux(self, extra: Array) -> dict[str, Array]:
        return {name: _constrain(bounds, extra[index]) for index, (name, bounds) in enumerate(self.declared)}

    def _call(self, function: str, y: Array, at: Point) -> Array:
        extras = [jnp.broadcast_to(value, y.shape) for value in self.aux(at.extra).values()]
        return self.row_functions[function].over_rows(y, at.eta, *extras)

    def kernel(self, y: Array, at: Point) -> Array:
        return self._call("loglik", y, at)

    def deviance(self, y: Array, at: Point) -> Array:
        return self._call("deviance", y, at)

    def variance(self, at: Point) -> Array:
        return self._call("variance", at.eta, at)

    def expected_kernel(self, y: Array, at: Point, truth: Point) -> Array:
        variance = self.variance(truth)
        return -((self.mean(at) - self.mean(truth)) ** 2) / (2 * jnp.where(variance > 0, variance, 1))

    def start(self, y: Array, offset: Array, rows: Averager) -> Point:
        """The best of a spread of intercepts, since nothing is known of the link's domain or of the units."""
        extra = jnp.zeros(len(self.declared), y.dtype)
        mean, centre = rows.mean(y), rows.mean(offset)
        one = jnp.ones_like(mean)
        guesses = [0 * one, mean, jnp.log(mean), jnp.log(mean / (1 - mean)), 1 / mean, mean**-2]
        guesses += [jnp.sqrt(mean), one, -one]
        shifts = [centre] * len(guesses) + [rows.min(offset), rows.max(offset)]
        intercepts = jnp.stack([guess - shift for guess, shift in zip([*guesses, one, -one], shifts, strict=True)])
        if self.parts:  # each part is also tried alone, the others at zero
            alone = intercepts[:, None] * jnp.eye(self.width, dtype=y.dtype)
            intercepts = jnp.concatenate([intercepts, alone.reshape(-1, self.width)])
        elif self.link.link is not None:
            intercepts = jnp.concatenate([intercepts, (self.link.link(mean) - centre)[None]])
        losses = lax.map(lambda b: -rows.mean(self.kernel(y, self.point(b[:, None] + offset, extra))), intercepts)
        return Point(intercepts[jnp.where(jnp.isfinite(losses), losses, jnp.inf).argmin()], extra)


class Quasi(Custom):
    """A family that was given a variance function and no likelihood."""

    free_dispersion = True
    has_density = False

    def kernel(self, y: Array, at: Point) -> Array:
        return quasi_likelihood(self.row_functions["variance_of_mean"], y, self.mean(at))

    def deviance(self, y: Array, at: Point) -> Array:
        return super().deviance(y, at) if "deviance" in self.row_functions else -2 * self.kernel(y, at)

    @property
    def has_deviance(self) -> bool:  # type: ignore[override]
        return True


def _constrain(extra: Extra, free: Array) -> Array:
    """A smooth map onto the parameter's interval that takes zero to its start."""
    start, lower, upper = extra
    if math.isfinite(lower) and math.isfinite(upper):
        return lower + (upper - lower) * jax.nn.sigmoid(free + math.log((start - lower) / (upper - start)))
    bound = lower if math.isfinite(lower) else upper
    return bound + (start - bound) * jnp.exp(free) if math.isfinite(bound) else start + free


def trace_family(definition: Definition, dtype: DTypeLike) -> Custom:
    """Trace a custom family's functions on one row, and check what they return."""
    functions, names = definition.functions, list(definition.extras)
    scalar = jax.ShapeDtypeStruct((), dtype)
    eta = jax.ShapeDtypeStruct((len(definition.predictors),) if definition.predictors else (), dtype)

    def trace(name: str, function: Callable[..., Any], *args: jax.ShapeDtypeStruct) -> Snapshot:
        def as_array(*values: Array) -> Array:
            if (value := function(*values)) is None:
                raise ValueError(f"the family's {name} must return one number for one row, not None")
            return jnp.asarray(value, dtype)

        try:
            traced = snapshot(as_array, *args)
        except jax.errors.JAXTypeError as error:
            advice = "use jax.numpy and jnp.where in place of NumPy, math and if"
            raise TypeError(f"the family's {name} cannot be traced by JAX; {advice}") from error
        shape = traced.result.shape
        if shape != () and not (name == "inverse_link" and definition.predictors and len(shape) == 1):
            raise ValueError(f"the family's {name} must return one number for one row, not shape {shape}")
        return traced

    def of_row(name: str) -> Snapshot:
        def row(y: Array, eta: Array, *extras: Array) -> Array:
            mu = functions["inverse_link"](eta)
            arguments = (mu,) if name == "variance" else (y, mu)
            return functions[name](*arguments, **dict(zip(names, extras, strict=True)))

        return trace(name, row, scalar, eta, *[scalar] * len(names))

    forward = trace("link", functions["link"], scalar) if "link" in functions else None
    link = CustomLink(trace("inverse_link", functions["inverse_link"], eta), forward)
    rows: dict[str, Snapshot] = {name: of_row(name) for name in ("loglik", "variance", "deviance") if name in functions}
    if "loglik" not in functions:
        rows["variance_of_mean"] = trace("variance", functions["variance"], scalar)
    kind = Custom if "loglik" in functions else Quasi
    return kind(
        link, rows, definition.name, tuple(definition.extras.items()), definition.predictors, Source(definition)
    )


@bookkeeping
def _probed(family: Custom) -> Array:
    """Saved files hold these values, so the points must never change."""
    y, eta = np.array(list(itertools.product((0, 0.4, 1, 3, 40), (-1.3, 0.2, 0.7, 2.1, 30))), family.dtype).T
    extra = jnp.full(len(family.extras), 0.3, family.dtype)
    at = family.point(jnp.stack([eta / (1 + part) for part in range(family.width)]), extra)
    return jnp.concatenate([family.kernel(jnp.asarray(y), at)[None], family.mean(at).reshape(-1, len(y))])


def fingerprint(family: Custom) -> np.ndarray:
    """The log-likelihood and the mean at some fixed points."""
    with jax.enable_x64(True):
        return np.array(_probed(family))


def check_fingerprint(family: Custom, expected: np.ndarray) -> None:
    """Refuse functions that compute something other than those of the fit."""
    found, tolerance = fingerprint(family), 1e-8 if family.dtype is np.float64 else 1e-4
    if found.shape != expected.shape or not np.allclose(found, expected, tolerance, tolerance, equal_nan=True):
        raise ValueError(
            f"the {family.name} family does not compute what it did in the fit: "
            "its functions, or values that they read, have changed"
        )


def _retraced(definition: Definition, dtype: DTypeLike, expected: np.ndarray) -> Custom:
    with jax.enable_x64(True):
        family = trace_family(definition, dtype)
    check_fingerprint(family, expected)
    return family
