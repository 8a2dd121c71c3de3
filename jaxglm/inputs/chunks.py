"""Rows that come a chunk at a time, from the function that `fit_chunks` is given or from Parquet files."""

import contextlib
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxglm.alerts import listing
from jaxglm.inputs.parquet import ParquetFiles
from jaxglm.inputs.recipe import Recipe
from jaxglm.inputs.sample import MULTIPLIERS

PER_ROW = (*MULTIPLIERS, "offset", "exposure", "cluster", "zero")


class Chunk(NamedTuple):
    """Some rows, as `fit` or `glm` would take them."""

    title: str
    data: Any
    y: Any
    options: Mapping[str, Any]


Source = Callable[[Collection[str]], Iterable[Chunk]]
"""Starts a pass. It is told which of a formula's columns are wanted."""


@contextlib.contextmanager
def naming(title: str) -> Iterator[None]:
    """Say where bad input was found."""
    try:
        yield
    except (TypeError, ValueError) as error:
        raise (TypeError if isinstance(error, TypeError) else ValueError)(f"in {title}, {error}") from error


def array_chunks(chunks: Any, options: Mapping[str, Any]) -> Iterator[Chunk]:
    """One pass over the function that `fit_chunks` was given."""
    if not callable(chunks):
        raise TypeError(
            f"chunks must be a function that starts the chunks afresh, not a {type(chunks).__name__}: the rows are "
            "read several times. Pass the generator function itself without calling it, or lambda: a_list"
        )
    for number, chunk in enumerate(chunks()):
        own = dict(zip("Xy", chunk, strict=True)) if isinstance(chunk, tuple | list) and len(chunk) == 2 else chunk
        if not isinstance(own, Mapping) or not {"X", "y"} <= set(own):
            raise TypeError(f"chunk {number} must be a pair (X, y), or a dict with the keys 'X' and 'y'")
        given = {name: value for name, value in own.items() if name not in ("X", "y") and value is not None}
        for name in given:
            if name not in PER_ROW:
                raise TypeError(
                    f"chunk {number} has the key {name!r}; beside X and y it may have {listing(PER_ROW, 9)}"
                )
            if name in options:
                raise TypeError(f"{name} is given both as an option and in chunk {number}")
        yield Chunk(f"chunk {number}", own["X"], own["y"], {**options, **given})


def in_parts(recipe: Recipe, paths: Any) -> Iterator[dict[str, Any]]:
    """The columns of some Parquet files that a prediction may need, a batch of rows at a time."""
    files = ParquetFiles(paths)
    needed = {name for encoder in recipe.encoders for name in getattr(encoder, "names", ())}
    others: list[Any] = [own.names for own in (recipe.grouping, recipe.absorbed) if own is not None]
    others += [recipe.sources.get("offset"), recipe.sources.get("exposure")]
    wanted = needed.union(*(np.atleast_1d(names).tolist() for names in others if names))
    # If one is absent, the error may suggest any of the others.
    names = [name for name in files if name in wanted] if needed.issubset(files) else files.names
    return (columns for _, columns in files.batches(names or files.names[:1]))


def is_empty(chunk: Chunk) -> bool:
    """Whether a chunk of arrays has no rows, in which case its shape says nothing."""
    return all(np.shape(values)[:1] == (0,) for values in (chunk.y, chunk.data))


def peeked(start: Callable[[], Iterator[Chunk]]) -> tuple[Chunk, Source]:
    """The first chunk with rows, or else the last, and a source whose first pass goes on from that look."""
    chunks, seen = start(), []
    for chunk in chunks:
        seen.append(chunk)
        if not is_empty(chunk):
            break
    if not seen:
        raise ValueError("chunks() gave no chunks; a process with no rows must still give one, with an empty X and y")
    begun = [itertools.chain(seen, chunks)]
    return seen[-1], lambda _: begun.pop() if begun else start()
