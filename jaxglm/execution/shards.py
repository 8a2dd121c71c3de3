"""Tiles whose rows are shared out among this process's devices."""

import functools
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxglm.execution.mesh import AXIS, local_mesh, reduced
from jaxglm.execution.packing import Packed, unpacked
from jaxglm.execution.tiles import Rebasing, Tiles, tile_total
from jaxglm.rows import Rows, Summary, Totals


def _by_rows(leaf: Any) -> PartitionSpec:
    return PartitionSpec(*[None] * (leaf.ndim - 1), AXIS)


def placed(mesh: Mesh, rows: Rows) -> Rows:
    """A tile with an equal part on each device."""
    if spare := -rows.y.shape[-1] % mesh.size:

        def padded(tree: Any, mode: Any) -> Any:
            return jax.tree.map(lambda leaf: np.pad(leaf, [(0, 0)] * (leaf.ndim - 1) + [(0, spare)], mode), tree)

        weights, metric = padded((rows.weights, rows.metric), "constant")
        rows = padded(rows, "edge").replace(weights=weights, metric=metric)
    return jax.device_put(rows, jax.tree.map(lambda leaf: NamedSharding(mesh, _by_rows(leaf)), rows))


@functools.partial(jax.jit, static_argnums=(0, 1))
def _sharded_total(mesh: Mesh, summary: Summary, tile: Rows, rebasing: Rebasing | None, args: Any) -> Packed:
    whole = PartitionSpec()
    return jax.shard_map(
        lambda *own: reduced(tile_total(summary, *own)),
        mesh=mesh,
        in_specs=(jax.tree.map(_by_rows, tile), whole, whole),
        out_specs=whole,
        check_vma=False,
    )(tile, rebasing, args)


def sharded_total(mesh: Mesh, summary: Summary, tile: Rows, rebasing: Rebasing | None, args: Any) -> Packed:
    """The totals of a `placed` tile. Call it from one thread at a time: collectives that overlap can deadlock."""
    return jax.block_until_ready(_sharded_total(mesh, summary, tile, rebasing, args))


class _ShardedTiles(Tiles):
    def __init__(self, source: Tiles, mesh: Mesh) -> None:
        samples: Any = source.samples()
        super().__init__([placed(mesh, tile) for tile in source.tiles], source.rows, samples)
        self.mesh = mesh

    def total(self, summary: Summary, *args: Any) -> Totals:
        return unpacked(sharded_total(self.mesh, summary, tile, self.rebasing, args) for tile in self.tiles)


def sharded(source: Tiles) -> Tiles:
    """The same rows on the call's mesh, if it has one."""
    mesh = local_mesh()
    return source if mesh is None else _ShardedTiles(source, mesh)
