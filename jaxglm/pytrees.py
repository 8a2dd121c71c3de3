"""Immutable records that cross `jit` and `vmap`."""

import dataclasses
from typing import Any, Self, TypeVar, dataclass_transform

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from jaxglm.programs import on_host

Tree = TypeVar("Tree")
Leaf = Any
"""An array that is NumPy's on the host, and JAX's under a trace."""


def static(*, default: Any = dataclasses.MISSING) -> Any:
    """Mark a field as configuration: a new value of it compiles a new program."""
    return dataclasses.field(default=default, metadata={"static": True})


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
class Pytree:
    """Subclasses are frozen dataclasses whose fields are pytree leaves, unless marked `static`."""

    def __init_subclass__(cls) -> None:
        # `register_dataclass` will not do: JAX takes two classes with the same fields for the same tree.
        fields = dataclasses.fields(dataclasses.dataclass(frozen=True)(cls))  # type: ignore[arg-type]
        settings = [field.name for field in fields if field.metadata.get("static")]
        leaves = [field.name for field in fields if field.name not in settings]

        def flatten(tree: Pytree) -> tuple[list[Any], tuple[Any, ...]]:
            return [getattr(tree, name) for name in leaves], tuple(getattr(tree, name) for name in settings)

        def unflatten(values: tuple[Any, ...], children: Any) -> Pytree:
            return cls(**dict(zip(settings + leaves, (*values, *children), strict=True)))

        jax.tree_util.register_pytree_node(cls, flatten, unflatten)

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed."""
        return dataclasses.replace(self, **changes)  # type: ignore[type-var]


def select(condition: jax.Array, if_true: Tree, if_false: Tree) -> Tree:
    """`where` with one condition over every leaf."""
    if on_host():
        return if_true if condition else if_false
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)


def cast_floats(tree: Tree, dtype: DTypeLike) -> Tree:
    """Give every floating leaf one dtype, so that Python and NumPy numbers share a program."""

    def cast(leaf: Any) -> Any:
        if isinstance(leaf, float):
            return jnp.dtype(dtype).type(leaf)
        return leaf.astype(dtype) if jnp.issubdtype(jnp.result_type(leaf), jnp.floating) else leaf

    return jax.tree.map(cast, tree)
