"""`fit_chunks`, and every other fit whose rows are not one table in one process."""

import functools
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, Unpack

import jax
import numpy as np
from jax.sharding import Mesh

from jaxglm.alerts import listing
from jaxglm.api.specification import Prepared, Specification, from_arrays, from_formula
from jaxglm.api.study import fit_batch, fit_specification
from jaxglm.execution.mesh import gathered, local_mesh, on_mesh, spans_processes
from jaxglm.execution.progress import Passes
from jaxglm.execution.threads import eager_settings
from jaxglm.families import Family
from jaxglm.inference.batch import Batch
from jaxglm.inference.estimates import Estimates
from jaxglm.inference.sandwich import Covariance
from jaxglm.inference.streams import Digest, StreamedBatch, joined_groups, measure_together
from jaxglm.inputs.census import Census, take_census
from jaxglm.inputs.chunks import PER_ROW, Chunk, Source, array_chunks, naming, peeked
from jaxglm.inputs.groups import Grouping, factorize, read_by
from jaxglm.inputs.options import Options, given_options, named_columns, read_controls, refuse
from jaxglm.inputs.parquet import ParquetFiles
from jaxglm.inputs.reader import Reader
from jaxglm.inputs.records import joined
from jaxglm.inputs.replay import Replay, inputs_of, options_of
from jaxglm.results.fit import Fit
from jaxglm.results.fits import Fits
from jaxglm.results.outcomes import warn_of_failures


def fit_chunks(
    chunks: Callable[[], Iterable[Any]],
    family: str | Family = "gaussian",
    *,
    intercept: bool = True,
    mesh: Mesh | None = None,
    **options: Unpack[Options],
) -> Fit:
    """Fit a model to rows that come a chunk at a time, in memory that does not grow with their number.

    >>> def chunks():
    ...     for path in paths:
    ...         yield load(path)
    >>> model = fit_chunks(chunks, "poisson")

    Args:
        chunks: a function that starts a pass, and gives the same chunks every time. Each is a pair `(X, y)` as `fit`
            takes them, or a dict of `X`, `y` and options with a value for each row, such as `weights` and `offset`.
        family, intercept, mesh, **options: as in `fit`.

    Returns:
        The `Fit` that all the rows would give at once. It holds none of them, as with `keep_data=False`.
    """
    with eager_settings(), on_mesh(mesh):
        options = given_options(options)
        _check_streamed(options, "fit_chunks", "put it in each chunk")
        first, source = peeked(functools.partial(array_chunks, chunks, options))
        given: Any = first.options
        with naming(first.title):
            specification = from_arrays(first.data, first.y, family, intercept, given)
        return _fit(specification, source, given)


def glm_on_files(formula: str, paths: Any, family: str | Family, options: Options) -> Fit:
    """`glm` on Parquet files."""
    _check_streamed(options, "Parquet files, which are streamed", "name a column")
    files = ParquetFiles(paths)
    specification = from_formula(formula, {name: np.empty(0) for name in files}, family, options)
    named = sorted(named_columns(options, specification.frame))
    for name in named:
        specification.frame.check_name(name, "an option")

    def source(names: Collection[str]) -> Iterator[Chunk]:
        for path, columns in files.batches(list(dict.fromkeys([*names, *named]))):
            yield Chunk(f"the file {path!r}", columns, None, options)

    return _fit(specification, source, options)


def fit_table(specification: Specification, data: Any, y: Any, options: Options) -> Fit | Fits:
    """Fit rows that are in memory. They may be only this process's share."""
    if local_mesh() is not None:
        refuse(options, "mesh", "absorb")
    if not spans_processes():
        return fit_specification(specification, options)
    _refuse_held_rows(options, "a mesh of several processes")
    return _fit(specification, lambda _: [Chunk("this process's rows", data, y, options)], options, in_memory=True)


def _refuse_held_rows(options: Options, where: str) -> None:
    refuse(options, where, "shrink", "absorb")
    if options.get("keep_data"):
        raise ValueError(f"keep_data=True cannot be used with {where}; give the rows to with_data instead")


def _check_streamed(options: Options, where: str, remedy: str) -> None:
    refuse(options, where, "by")
    _refuse_held_rows(options, where)
    for name in PER_ROW:
        source: Any = options.get(name)
        listed = source if isinstance(source, list | tuple) else [source]
        if not (all(isinstance(part, str) for part in listed) or np.ndim(source) == 0):
            raise ValueError(f"{name} cannot be given as values with {where}: {remedy}")


def _fit(specification: Specification, source: Source, options: Options, in_memory: bool = False) -> Any:
    recipe = specification.recipe
    with Passes(options.get("progress")) as passes:
        reader = Reader(source, recipe, passes)
        census = take_census(reader, specification.family)
        prepared = _prepared(specification, census, options)
        _check_agreement(prepared, options)
        replay = Replay(reader, prepared.model.family, census.sample, prepared.batch.sample, options)
        if "by" in options:
            estimates = _fit_whole_groups(specification, prepared, replay, options)
        else:
            read = functools.partial(iter, list(replay.samples())) if in_memory else replay.samples
            digest = Digest(read, replay.family)
            batch = StreamedBatch(prepared.batch.sample, 1, prepared.batch.dtype, read=digest.read, census=census)
            estimates = fit_batch(prepared._replace(batch=batch), options)
            measure_together(estimates, digest)
            estimates.forget_rows()
    study = prepared.study(estimates, recipe)
    warn_of_failures(study)
    return Fits(study, None) if "by" in options else Fit(study, 0)


def _prepared(specification: Specification, census: Census, options: Options) -> Prepared:
    """The model of the whole stream, read from its sample."""
    frame, variables, response = inputs_of(specification.recipe, census.sample)
    on_sample = specification._replace(frame=frame, variables=variables, response=response)
    try:
        prepared = on_sample.prepare(options_of(census.sample, options))
    except ValueError as error:
        if census.sample.rows < census.complete_rows:
            error.add_note(f"Any counts are among a sample of {census.sample.rows:,} rows.")
        raise
    provenance = prepared.provenance._replace(
        missing_rows=census.input_rows - census.complete_rows,
        idle_rows=census.complete_rows - census.counted_rows,
        input_rows=census.input_rows,
    )
    return prepared._replace(provenance=provenance)


def _check_agreement(prepared: Prepared, options: Options) -> None:
    """Processes that were asked for different fits would wait for different exchanges, or mix their sums."""
    shared = {name: value for name, value in options.items() if name not in (*PER_ROW, "by", "progress", "solver")}
    family = prepared.model.family
    shared |= {"columns": prepared.names, "family": (str(family), jax.tree.leaves(family))}
    own = {name: repr(value) for name, value in shared.items()}
    for process, other in enumerate(gathered(own)):
        if differing := [name for name in own | other if own.get(name) != other.get(name)]:
            raise ValueError(
                f"every process must ask for the same fit, but process {process} differs in {listing(differing)}"
            )


def _fit_whole_groups(specification: Specification, prepared: Prepared, replay: Replay, options: Options) -> Estimates:
    """Each process fits the groups that it holds, and all receive every fit."""
    parts, labels, own = list(replay.reader.records()), None, None
    if parts:
        records = joined(parts)
        codes, keys = factorize([variable.take(None) for variable in records.role("by")])
        by = {key: variable for key, variable in records.variables.items() if key[0] == "by"}
        labels = records._replace(variables=by).take(np.unique(codes, return_index=True)[1])
    held = gathered(labels)
    every = joined([found for found in held if found is not None])
    places, every_key = factorize([variable.take(None) for variable in every.role("by")])
    if len(shared := np.flatnonzero(np.bincount(places) > 1)):
        culprits = listing([repr(label) for label in every_key[shared].tolist()])
        raise ValueError(f"with by, each group's rows must be in one process, but several hold {culprits}")
    names, _, by_name = read_by(specification.frame, options["by"])
    specification.recipe.grouping = Grouping(names, every_key, by_name)

    if parts and (sample := replay.sample(records)) is not None:
        groups = codes if sample.source_rows is None else codes[sample.source_rows]
        sample = sample._replace(points=sample.points._replace(groups=groups.astype(np.int32)))
        batch = Batch(sample, len(keys), prepared.batch.dtype, options.get("progress"))
        own = fit_batch(prepared._replace(batch=batch), options)
        own.forget_rows()
    ends = np.cumsum([0 if found is None else found.rows for found in held])
    return joined_groups(
        own, np.split(places, ends[:-1]), prepared.model, read_controls(options), Covariance.of(options)
    )
