"""User functions frozen at one moment, so that compiled programs are reused only where that is right."""

from collections.abc import Callable, Hashable, Iterator
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxglm.pytrees import Pytree, static


class _Program:
    """A jaxpr that equals another if it does the same operations on the same literals."""

    def __init__(self, jaxpr: Any) -> None:
        self.jaxpr = jaxpr
        self.key = (str(jaxpr), *_embedded_values(jaxpr))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Program) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)


def _embedded_values(jaxpr: Any) -> Iterator[Hashable]:
    """The numbers that a jaxpr's text rounds or leaves out."""
    from jax.extend.core import ClosedJaxpr, Jaxpr, Literal

    for atom in (*jaxpr.outvars, *(atom for equation in jaxpr.eqns for atom in equation.invars)):
        if isinstance(atom, Literal):
            yield np.asarray(atom.val).tobytes()
    for equation in jaxpr.eqns:
        for parameter in jax.tree.leaves(list(equation.params.values())):
            if isinstance(parameter, ClosedJaxpr):
                yield from (np.asarray(value).tobytes() for value in parameter.consts)
                yield from _embedded_values(parameter.jaxpr)
            elif isinstance(parameter, Jaxpr):
                yield from _embedded_values(parameter)


class Snapshot(Pytree):
    """A traced function. The arrays that it closed over are leaves, so derivatives reach them."""

    closed_over: list[Any]
    program: _Program = static()
    result: jax.ShapeDtypeStruct = static()

    def __call__(self, *args: Array) -> Array:
        return jax.core.eval_jaxpr(self.program.jaxpr, self.closed_over, *args)[0]

    def over_rows(self, *args: Array) -> Array:
        """The function of one row, for arrays with rows on the last axis."""
        return jax.vmap(self, in_axes=-1, out_axes=-1)(*args)


def snapshot(function: Callable[..., Array], *args: jax.ShapeDtypeStruct) -> Snapshot:
    """Trace a function of arrays afresh, with the current values of whatever it closes over."""
    # JAX caches traces by the identity of the function, so it gets a new one.
    traced, result = jax.make_jaxpr(lambda *arrays: function(*arrays), return_shape=True)(*args)
    values = [value if isinstance(value, jax.Array) else np.array(value) for value in traced.consts]
    return Snapshot(values, _Program(traced.jaxpr), result)
