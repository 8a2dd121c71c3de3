"""The devices that an eager call was given, and what its processes tell each other."""

import contextlib
import contextvars
import functools
import pickle
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxglm.execution.packing import Packed

Value = TypeVar("Value")
AXIS = "rows"
_given: contextvars.ContextVar[Mesh | None] = contextvars.ContextVar("mesh", default=None)


class _Failure(NamedTuple):
    """What a process that has raised says at the others' next exchange."""

    message: str


class PeerError(ValueError):
    """Another process of the same fit has raised."""


@contextlib.contextmanager
def on_mesh(mesh: Mesh | None) -> Iterator[None]:
    """Work on these devices, in this thread alone. An error in one of their processes is raised in all."""
    _check(mesh)
    token = _given.set(mesh)
    try:
        with contextlib.nullcontext() if mesh is None else jax.set_mesh(None):
            try:
                yield
            except PeerError:
                raise
            except Exception as error:
                _exchange(_Failure(f"{type(error).__name__}: {error}"))
                raise
            gathered(None)
    finally:
        _given.reset(token)


def _check(mesh: Mesh | None) -> None:
    if mesh is None:
        return
    if not isinstance(mesh, Mesh):
        raise TypeError(f"mesh must be a jax.sharding.Mesh, such as jax.make_mesh gives, not {type(mesh).__name__}")
    owners = {device.process_index for device in mesh.devices.flat}
    if owners != {jax.process_index()} and len(owners) != jax.process_count():
        raise ValueError("mesh must have devices of every process, or of this process alone")


def local_mesh() -> Mesh | None:
    """This process's share of the devices, along one axis, whatever the caller's axes were."""
    mesh = _given.get()
    return None if mesh is None else Mesh(np.array(mesh.local_devices), (AXIS,))


def spans_processes() -> bool:
    """Whether other processes are making the same call with rows of their own."""
    mesh = _given.get()
    return mesh is not None and mesh.is_multi_process


def _exchange(value: Any) -> list[Any]:
    if not spans_processes():
        return [value]
    from jax.experimental.multihost_utils import process_allgather

    own = np.frombuffer(pickle.dumps(value), np.uint8)
    longest = max(int(process_allgather(np.int64(len(own))).max()), 1024)
    padded = np.pad(own, (0, (1 << (longest - 1).bit_length()) - len(own)))  # few lengths, so few programs
    return [pickle.loads(part.tobytes()) for part in process_allgather(padded)]


def gathered(value: Value) -> list[Value]:
    """Every process's value, in their order. Each exchange starts here, which is where a failure elsewhere shows."""
    values = _exchange(value)
    for process, found in enumerate(values):
        if isinstance(found, _Failure):
            raise PeerError(f"process {process} failed with {found.message}")
    return values


def reduced(packed: Packed) -> Packed:
    """Within `shard_map`, the totals of all the devices."""
    sums, maxima = jnp.split(packed.values, [packed.summed])
    return packed.replace(values=jnp.concatenate([lax.psum(sums, AXIS), lax.pmax(maxima, AXIS)]))


@functools.cache
def _all_reduce(mesh: Mesh) -> Callable[[Packed], Packed]:
    return jax.jit(jax.shard_map(reduced, mesh=mesh, in_specs=PartitionSpec(AXIS), out_specs=PartitionSpec()))


def across_processes(own: Packed | None) -> Packed:
    """The totals of every process. None stands for those of no rows."""
    mesh = _given.get()
    shapes = gathered(jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), own))
    like: Any = next(found for found in shapes if found is not None)
    if own is None:
        own = like.replace(
            values=np.where(np.arange(like.values.size) < like.summed, 0, -np.inf).astype(like.values.dtype)
        )
    if mesh is None or not mesh.is_multi_process:
        return own
    one_each = {device.process_index: device for device in mesh.devices.flat}
    sharding = NamedSharding(Mesh(np.array([*one_each.values()]), (AXIS,)), PartitionSpec(AXIS))
    spread = jax.tree.map(lambda leaf: jax.make_array_from_process_local_data(sharding, leaf), own)
    return jax.tree.map(np.asarray, _all_reduce(sharding.mesh)(spread))
