"""The training rows: complete, checked and copied."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxglm.alerts import listing
from jaxglm.execution.columns import Columns, TiledColumns
from jaxglm.execution.problem import constant, for_pickle, gather, is_constant
from jaxglm.execution.tall import is_tall
from jaxglm.families import Likelihood
from jaxglm.inputs.absorbed import Absorbed
from jaxglm.inputs.encoders import INTERCEPT, Encoder
from jaxglm.inputs.frames import Frame
from jaxglm.inputs.groups import Grouping, cluster_codes, factorize, read_by
from jaxglm.inputs.limits import check_size, skips_hessian
from jaxglm.inputs.options import Options, read_dtype
from jaxglm.inputs.recipe import Offsets, Points, Recipe, complete_rows
from jaxglm.inputs.response import read_response
from jaxglm.inputs.variables import Variable
from jaxglm.programs import on_cpu

MULTIPLIERS = ("weights", "freq_weights", "trials")


class NoRowsError(ValueError):
    """Every complete row has a weight of zero."""


class Sample(NamedTuple):
    """The rows that count. Those of weight zero are kept apart, for their fitted values alone."""

    points: Points
    y: np.ndarray
    weights: np.ndarray
    freq_weights: np.ndarray
    trials: np.ndarray
    idle: Points | None = None
    counted: np.ndarray | None = None
    """Among the complete rows, which count. None if all do."""
    source_rows: np.ndarray | None = None
    """Where the rows stood in the input. None if that had no others."""
    clusters: tuple[np.ndarray, ...] = ()
    """Each row's cluster as a code: one array, or for two-way clusters three, the last for their intersection."""
    inputs: dict[str, Variable] | None = None
    """The formula's variables that are not simply columns of the design, in all the rows of the input."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Sample, (self.points, *map(for_pickle, self[1:5]), *self[5:])

    def take(self, index: np.ndarray) -> "Sample":
        """Some of the rows."""
        y, weights, freq_weights, trials = (gather(values, index) for values in self[1:5])
        source_rows = index if self.source_rows is None else self.source_rows[index]
        clusters = tuple(codes[index] for codes in self.clusters)
        points = self.points.take(index)
        return Sample(
            points, y, weights, freq_weights, trials, source_rows=source_rows, clusters=clusters, inputs=self.inputs
        )

    def counted_in(self, group: int) -> np.ndarray:
        """`counted` for one group of a sample that has idle rows."""
        assert self.counted is not None and self.idle is not None
        groups = np.empty(len(self.counted), int)
        groups[self.counted], groups[~self.counted] = self.points.groups, self.idle.groups
        return self.counted[groups == group]

    @property
    def likelihood_weights(self) -> np.ndarray:
        """What multiplies each row's log-likelihood."""
        given = [factor for factor in (self.weights, self.freq_weights, self.trials) if not is_constant(factor)]
        return self.weights if not given else given[0] if len(given) == 1 else np.prod(given, 0)


class Provenance(NamedTuple):
    """What a summary says about where the rows came from."""

    formula: str | None
    event: str | None
    missing_rows: int
    idle_rows: int
    input_rows: int


class ResponseSource(NamedTuple):
    """The variables that a response needs, and how to get it once incomplete rows are known."""

    variables: list[Variable]
    evaluate: Callable[[np.ndarray | None, int], tuple[Variable, np.ndarray | None]]
    """From the complete rows and their number, to a variable and the positions of those rows in it."""
    names: tuple[str, ...] = ()
    """The columns that it reads."""
    encoder: Encoder | None = None
    """That of a formula's left side."""

    @classmethod
    def of(cls, variable: Variable) -> "ResponseSource":
        """A response that is given as it is."""
        return cls([variable], lambda index, _: (variable, index))


def read_sample(
    frame: Frame,
    recipe: Recipe,
    variables: list[list[Variable]],
    source: ResponseSource | None,
    family: Likelihood,
    options: Options,
) -> tuple[Sample, Likelihood, Provenance]:
    """Read the training rows. This teaches the recipe its levels and groups, and the family its classes."""
    given: Any = options
    multipliers = {name: frame.option(name, given[name]) for name in MULTIPLIERS if name in options}
    names, labels, by_name = read_by(frame, options["by"]) if "by" in options else ([], [], False)
    absorbed = read_by(frame, options["absorb"], "absorb") if "absorb" in options else ([], [], False)
    clusters = read_by(frame, options["cluster"], "cluster")[1] if "cluster" in options else []
    offsets = Offsets.read(frame, options.get("offset"), options.get("exposure"))
    used = [
        *(source.variables if source else ()),
        *(v for own in variables for v in own),
        *multipliers.values(),
        *offsets.offset,
        *offsets.exposure,
        *labels,
        *clusters,
        *absorbed[1],
    ]
    index = complete_rows(used)
    rows = frame.rows if index is None else len(index)
    if not rows:
        gaps = [f"{v.title} in {v.missing.sum():,}" for v in used if v.missing is not None]
        raise ValueError(
            "no rows are left to fit: "
            + (f"all {frame.rows:,} have missing values ({listing(gaps)})" if gaps else "the data are empty")
        )

    factors = {name: read_multiplier(variable.take(index)) for name, variable in multipliers.items()}
    response, positions = source.evaluate(index, rows) if source else (None, index)
    counted = np.ones(rows, bool)
    for factor in factors.values():
        counted &= factor > 0
    for exposure in (variable.take(index) for variable in offsets.exposure):
        unexposed = exposure.numbers() == 0
        if unexposed.any():
            exposure.require(
                ~(unexposed & counted) | (response is not None and response.take(positions).values == 0),
                "above zero" + " wherever the response is not zero" * (response is not None),
            )
            counted &= ~unexposed
    if not counted.any():
        raise NoRowsError("no rows are left to fit: every row has a weight, a number of trials or an exposure of zero")

    kept = None if counted.all() else np.flatnonzero(counted)
    count = rows if kept is None else len(kept)
    factors = {name: factor if kept is None else factor[kept] for name, factor in factors.items()}
    positions = positions if kept is None else kept if positions is None else positions[kept]
    y, event = constant(np.nan, count), None
    if response is not None:
        y, family, event = read_response(response, positions, family, factors.get("trials"))
    if absorbed[1]:
        recipe.absorbed, codes = Absorbed.learn(absorbed[0], absorbed[2], [v.take(index) for v in absorbed[1]])
        staying = recipe.absorbed.drop_separated([own if kept is None else own[kept] for own in codes], y, family)
        if not staying.any():
            raise ValueError("no rows are left to fit: every level of absorb has the same response in all its rows")
        if not staying.all():
            counted[counted] = staying
            kept, count, y = np.flatnonzero(counted), int(staying.sum()), y[staying]
            factors = {name: factor[staying] for name, factor in factors.items()}
    family = family.for_penalty() if "penalty" in options else family

    groups = None
    if labels:
        groups, keys = factorize([variable.take(index) for variable in labels])
        recipe.grouping = Grouping(names, keys, by_name)
    complete = Points(recipe.encode(variables, index, rows), offsets.total(family, index, rows, ~counted), groups)
    width = complete.columns.width
    if family.cut_names and recipe.encoders[0].terms[:1] != [INTERCEPT]:
        raise ValueError(
            f"the cut points of the {family.name} family stand for the intercept, so the formula must keep it"
        )
    if not all(any(term.columns for term in encoder.terms) for encoder in recipe.encoders):
        raise ValueError("the model has no columns: give it a term or an intercept")
    if recipe.absorbed:
        if recipe.encoders[0].terms[:1] != [INTERCEPT] or width < 2:
            raise ValueError(
                "with absorb, the model needs a term, and its intercept, which the absorbed levels replace"
            )
        check_size(rows, 5 * width, width)
        complete = complete._replace(columns=recipe.absorbed.beside(complete.columns, codes))
    sparse = complete.columns.is_sparse
    stored, size = 2 * complete.columns.entries if sparse else width, width * family.width
    if skips_hessian(options, size, sparse):
        check_size(rows, stored, 0)
    else:
        check_size(rows, stored, size, len(keys) if labels else 1)

    tiled = groups is None and is_tall(count, width) and not sparse and on_cpu()
    dtype = read_dtype(options)
    points = _copy(
        complete, kept, TiledColumns(complete.columns, kept, dtype) if tiled else complete.columns.copied(kept, dtype)
    )
    idle = None if kept is None else np.flatnonzero(~counted)
    weights, freq_weights, trials = (factors.get(name, constant(1, count)) for name in MULTIPLIERS)
    source_rows = index if kept is None else kept if index is None else index[kept]
    sample = Sample(
        points,
        y,
        weights,
        freq_weights,
        trials,
        idle=None if idle is None else _copy(complete, idle, complete.columns.copied(idle, dtype)),
        counted=None if kept is None else counted,
        source_rows=source_rows,
        clusters=cluster_codes([variable.take(source_rows) for variable in clusters]),
        inputs={
            name: variable
            for encoder, own in zip(recipe.encoders, variables, strict=True)
            for name, variable in encoder.not_in_design(own).items()
        },
    )
    return sample, family, Provenance(None, event, frame.rows - rows, rows - count, frame.rows)


def read_multiplier(variable: Variable) -> np.ndarray:
    """Weights or trials."""
    values = variable.numbers()
    variable.require((values >= 0) & (values < np.inf), "finite and not negative")
    return values


def _copy(points: Points, index: np.ndarray | None, columns: Columns) -> Points:
    if index is None:
        return Points(columns, points.offset, None if points.groups is None else points.groups.astype(np.int32))
    return Points(columns, gather(points.offset, index), None if points.groups is None else points.groups[index])
