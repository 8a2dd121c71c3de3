"""How a fit reads rows: the same way for training and for prediction."""

import dataclasses
import functools
import itertools
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxglm.alerts import listing
from jaxglm.execution.columns import Columns
from jaxglm.execution.problem import constant, for_pickle, gather
from jaxglm.families import Likelihood
from jaxglm.inputs.absorbed import Absorbed
from jaxglm.inputs.encoders import ArrayEncoder, Encoder, Term
from jaxglm.inputs.frames import Frame
from jaxglm.inputs.groups import Grouping, read_by
from jaxglm.inputs.variables import Variable, as_array
from jaxglm.model import Layout


class Points(NamedTuple):
    """Complete rows at which a model can be evaluated."""

    columns: Columns
    offset: np.ndarray
    """Shape (n, width)."""
    groups: np.ndarray | None

    def __reduce__(self) -> tuple[Any, ...]:
        return Points, (self.columns, for_pickle(self.offset), self.groups)

    def take(self, index: np.ndarray | None) -> "Points":
        """Some of the rows (None for all)."""
        if index is None:
            return self
        return Points(
            self.columns.view(index), gather(self.offset, index), None if self.groups is None else self.groups[index]
        )


def complete_rows(variables: Iterable[Variable]) -> np.ndarray | None:
    """The positions of the rows with no value missing. None if that is all of them."""
    masks = [variable.missing for variable in variables if variable.missing is not None]
    return np.flatnonzero(~functools.reduce(np.logical_or, masks)) if masks else None


class Offsets(NamedTuple):
    """The variables that add to the linear predictor."""

    offset: list[Variable]
    exposure: list[Variable]

    @classmethod
    def read(cls, frame: Frame, offset: Any, exposure: Any) -> "Offsets":
        """A vector predictor takes a matrix, or a list of names, with a column for each part."""
        if offset is None:
            sources = []
        elif isinstance(offset, pd.DataFrame):
            sources = [column for _, column in offset.items()]
        elif isinstance(offset, list | tuple) and offset and all(isinstance(name, str) for name in offset):
            sources = list(offset)
        else:
            sources = [*as_array("offset", offset).T] if np.ndim(offset) == 2 else [offset]
        return cls(
            [frame.option("offset", source) for source in sources],
            [] if exposure is None else [frame.option("exposure", exposure)],
        )

    def total(
        self, family: Likelihood, index: np.ndarray | None, rows: int, excused: np.ndarray | bool = False
    ) -> np.ndarray:
        """The sum for some rows, shape (rows, width). Those `excused` need not be finite."""
        if not (self.offset or self.exposure):
            return constant(0, rows, family.width)
        if self.offset and len(self.offset) != family.offset_width:
            raise ValueError(
                f"offset must have {family.offset_width} column(s) for this {family.name} model, "
                f"but has {len(self.offset)}"
            )
        total = np.zeros((rows, family.offset_width))
        for part, variable in enumerate(variable.take(index) for variable in self.offset):
            total[:, part] = variable.numbers()
            variable.require(np.isfinite(total[:, part]) | excused, "finite")
        for variable in (variable.take(index) for variable in self.exposure):
            exposure = variable.numbers()
            variable.require((exposure >= 0) & (exposure < np.inf) | excused, "finite and zero or more")
            total[:, 0] += np.log(exposure)
        return family.full_offset(total)


@dataclasses.dataclass
class Recipe:
    """Everything needed to turn new data into `Points`."""

    encoders: list[Encoder]
    """One for all the predictors, or one for each."""
    library: str
    """The kind of table that results are given in."""
    sources: dict[str, Any]
    """For each option with a value per row that the fit had, its column's name, or None if it came as values."""
    grouping: Grouping | None = None
    has_zero_matrix: bool = False
    absorbed: Absorbed | None = None
    response: Encoder | None = None
    """The encoder of the formula's left side, if it had one."""

    @property
    def columns(self) -> list[str]:
        """The names of the encoders' columns."""
        return [name for encoder in self.encoders for term in encoder.terms for name in term.columns]

    @property
    def column_terms(self) -> list[Term]:
        """The term of each of those columns."""
        return [term for encoder in self.encoders for term in encoder.terms for _ in term.columns]

    def read(self, data: Any, others: Any = None) -> tuple[Frame, list[list[Variable]]]:
        """The frame, and each encoder's variables. `others` is the matrix of a second array encoder."""
        frame, variables = self.encoders[0].read(data)
        read = [variables]
        for encoder in self.encoders[1:]:
            matrix = data if others is None else others
            own, variables = encoder.read(matrix if isinstance(encoder, ArrayEncoder) else frame)
            if own.rows != frame.rows:
                raise ValueError(f"zero has {own.rows:,} rows, but X has {frame.rows:,}")
            read.append(variables)
        return frame, read

    def encode(self, variables: list[list[Variable]], index: np.ndarray | None, rows: int) -> Columns:
        """The encoders' columns side by side."""
        parts = zip(self.encoders, variables, strict=True)
        return Columns.joined([encoder.encode(own, index, rows).select(encoder.selected) for encoder, own in parts])

    def names(self, family: Likelihood, layout: Layout) -> list[str]:
        """Those of the coefficients."""
        columns = self.columns
        used = np.argwhere(layout.uses[:, : len(columns)])[self.absorbed is not None :].T.tolist()
        prefixes = family.predictors or ("",)
        names = [prefixes[part] + columns[column] for part, column in zip(*used, strict=True)]
        return [*family.cut_names, *names[1:]] if family.cut_names else names

    def points(
        self, data: Any, family: Likelihood, given: dict[str, Any], *, routed: bool
    ) -> tuple[Points, np.ndarray | None, int]:
        """The complete rows of new data, their positions, and the number of rows in all.

        With `routed`, each row gets its group, or -1 if the fit has no such group.
        """
        if self.has_zero_matrix != (given.get("zero") is not None):
            raise ValueError(
                f"the fit had {'a' if self.has_zero_matrix else 'no'} zero= matrix, and new rows must match it"
            )
        frame, variables = self.read(data, given.get("zero"))
        offsets = Offsets.read(frame, *(self.source(name, frame, given.get(name)) for name in ("offset", "exposure")))
        labels = self._labels(frame, given.get("by")) if routed else []
        if self.absorbed is None and given.get("absorb") is not None:
            raise ValueError("the fit had no absorb, so new rows take none")
        factors = self.absorbed.read(frame, given.get("absorb")) if self.absorbed else []
        index = complete_rows([*itertools.chain(*variables), *offsets.offset, *offsets.exposure, *labels, *factors])
        rows = frame.rows if index is None else len(index)
        columns = self.encode(variables, index, rows) if rows else Columns([np.empty((0, len(self.columns)))], 0)
        if self.absorbed:
            columns = self.absorbed.beside(columns, self.absorbed.codes([variable.take(index) for variable in factors]))
        groups = self._groups([variable.take(index) for variable in labels], given.get("unseen")) if routed else None
        return Points(columns, offsets.total(family, index, rows), groups), index, frame.rows

    def unchecked_points(self, data: Any, family: Likelihood) -> Points | None:
        """`points` without its search for gaps, where new rows are just a matrix. A gap then shows in the predictor."""
        encoder, *others = self.encoders
        if others or self.absorbed or not self.sources.keys().isdisjoint(["offset", "exposure"]):
            return None
        columns = encoder.unchecked_columns(data) if isinstance(encoder, ArrayEncoder) else None
        return None if columns is None else Points(columns, constant(0, columns.rows, family.width), None)

    def source(self, option: str, frame: Frame, given: Any) -> Any:
        """Where new rows take an option from: what is given now, or else the column that the fit named."""
        if option not in self.sources:
            if given is not None:
                raise ValueError(f"the fit had no {option}, so new rows take none")
            return None
        remembered = self.sources[option]
        if given is None and not (remembered and all(name in frame for name in np.atleast_1d(remembered))):
            column = f", or give the data a column {remembered!r}" if remembered else ""
            raise ValueError(f"the fit had {option}, so new rows need it too: pass {option}={column}")
        return remembered if given is None else given

    def _labels(self, frame: Frame, given: Any) -> list[Variable]:
        assert self.grouping is not None
        if given is None and not self.grouping.by_name:
            raise ValueError("predict needs each row's segment: pass by=")
        return read_by(frame, self.grouping.names if given is None else given)[1]

    def _groups(self, labels: list[Variable], unseen: str | None) -> np.ndarray:
        assert self.grouping is not None
        codes, found = self.grouping.find(labels)
        known = self.grouping.keys.get_indexer(found)
        if (known < 0).any() and unseen != "pooled":
            absent = listing([repr(label) for label in found[known < 0].tolist()])
            raise ValueError(
                f"the fit has no segment {absent} of {', '.join(self.grouping.names)}; "
                "to use the pooled model there, pass unseen='pooled'"
            )
        return known[codes]
