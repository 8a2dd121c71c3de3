"""The training variables, and designs in which some of them are changed."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxglm.alerts import listing, nearest
from jaxglm.execution.columns import Columns, as_dense
from jaxglm.execution.rowwise import PIECE
from jaxglm.execution.sizes import spans
from jaxglm.families import Likelihood
from jaxglm.inputs.frames import Frame
from jaxglm.inputs.recipe import Offsets, Points, Recipe
from jaxglm.inputs.roles import Input, model_inputs, variable_names
from jaxglm.inputs.sample import Sample
from jaxglm.inputs.variables import Variable, read_variable

_GRID_POINTS = 50


def averaging_weights(sample: Sample, rows: slice = slice(None)) -> np.ndarray:
    """How many individuals each row stands for. Prior weights are precisions, so they do not count."""
    return sample.freq_weights[rows] * sample.trials[rows]


class Grid(NamedTuple):
    """Every combination of some variables' values. The last of them varies fastest."""

    axes: dict[str, Any]
    settings: dict[str, np.ndarray]
    """Their value at each point."""
    points: Points
    is_factor: bool
    """Whether the last has levels."""
    has_exposure: bool


class Scenarios:
    """The variables of a model, with their values in a sample."""

    def __init__(self, recipe: Recipe, sample: Sample) -> None:
        if not len(sample.y):
            raise ValueError("the fit has no row of positive weight, so its variables have no values")
        self.recipe, self.sample, self.kept = recipe, sample, sample.inputs or {}
        self.inputs = model_inputs(recipe)
        for name, variable in self.kept.items():
            if variable.kind == "labels" and self.inputs[name].levels is None:  # only an expression reads it
                levels = self.values(name).remove_unused_categories().categories.tolist()
                self.inputs[name] = self.inputs[name]._replace(levels=levels, reference=levels[0])
        if any(encoder.selected is not None for encoder in recipe.encoders):
            self.inputs = {name: own for name, own in self.inputs.items() if len(own.columns)}
        self._shown = {name: own.shown_in for name, own in self.inputs.items() if name not in self.kept}

    def find(self, name: str) -> Input:
        """The variable of a name that the caller gave."""
        if name not in self.inputs:
            raise ValueError(f"the model has no variable {name!r}{nearest(str(name), self.inputs)}")
        return self.inputs[name]

    def is_numeric(self, name: str) -> bool:
        """Whether a variable holds numbers, rather than labels or times."""
        return name not in self.kept or self.kept[name].kind == "numbers"

    def values(self, name: str, rows: slice = slice(None)) -> Any:
        """One variable in some of the sample's rows."""
        if name in self.kept:
            source_rows = self.sample.source_rows
            return self.kept[name].values[rows if source_rows is None else source_rows[rows]]
        columns, own = self.sample.points.columns, [self._shown[name]]
        return np.concatenate([as_dense(columns.matrix(span)[own])[0] for span in spans(columns.rows, PIECE)])[rows]

    def in_rows(self, rows: slice, columns: Any) -> dict[str, Any]:
        """All the variables in some rows, whose design is `columns`."""
        shown = dict(zip(self._shown, as_dense(columns[list(self._shown.values())]), strict=True))
        return shown | {name: self.values(name, rows) for name in self.kept}

    def repeated(self, name: str, values: Any, index: np.ndarray) -> Any:
        """`values[index]`, in the form that the variable has."""
        if name in self.kept and self.kept[name].kind == "labels":
            return pd.Categorical(values, dtype=self.kept[name].values.dtype)[index]
        return read_variable(name, values).values[index]

    def encode(self, values: Mapping[str, Any], rows: int) -> Columns:
        """The design of rows in which the variables have these values."""

        def variable(name: str) -> Variable:
            own = values.get(name)
            if own is None:  # a refit dropped its columns, so any valid value will do
                own = self.values(name, slice(1))[np.zeros(rows, int)] if name in self.kept else np.zeros(rows)
            return self.kept.get(name, Variable(f"variable {name!r}", None))._replace(values=own)

        parts = range(len(self.recipe.encoders))
        return self.recipe.encode(
            [list(map(variable, variable_names(self.recipe, part))) for part in parts], None, rows
        )

    def typical(self) -> dict[str, Any]:
        """The mean of each numeric variable, and the commonest value of any other."""
        columns, weights = self.sample.points.columns, averaging_weights(self.sample)
        shares = weights / weights.sum()
        means: Any = sum(columns.matrix(span) @ shares[span] for span in spans(columns.rows, PIECE))
        typical = {}
        for name, own in self.inputs.items():
            if name in self._shown:
                typical[name] = means[own.shown_in] if own.levels is None else means[own.shown_in] > 0.5
            elif own.levels is None and self.is_numeric(name):
                typical[name] = self.values(name) @ shares
            else:
                codes, distinct = pd.factorize(self.values(name), sort=True)
                typical[name] = distinct[np.bincount(codes, weights).argmax()]
        return typical

    def grid(self, name: str, values: Any, at: Mapping[str, Any], family: Likelihood) -> Grid:
        """Every combination of the values of one variable and those in `at`, with the others held at typical ones."""
        if name in at:
            raise ValueError(f"{name!r} is the grid's own variable, so give its values as values=, not in at")
        own, offsets = self.find(name), {}
        for option in ("offset", "exposure"):
            if option in self.recipe.sources:
                source = self.recipe.sources[option]
                offsets[option] = source if isinstance(source, str) and source in (*at, *self.inputs) else option
        axes = {key: self._checked(key, given, key in offsets.values()) for key, given in at.items()}
        axes[name] = self._spanning(own) if values is None else self._checked(name, values, False)
        positions = dict(zip(axes, np.indices([*map(len, axes.values())]).reshape(len(axes), -1), strict=True))
        rows = len(positions[name])
        held = {key: self.repeated(key, [value], np.zeros(rows, int)) for key, value in self.typical().items()}
        held |= {key: self.repeated(key, axes[key], index) for key, index in positions.items()}
        given = Offsets.read(Frame({}, rows), *(held.get(offsets.get(key, "")) for key in ("offset", "exposure")))
        points = Points(self.encode(held, rows), given.total(family, None, rows), None)
        settings = {key: np.asarray(held[key]) for key in (name, *at)}
        return Grid(axes, settings, points, own.levels is not None, bool(given.exposure))

    def _spanning(self, own: Input) -> Any:
        if own.levels is not None:
            return own.levels
        values = self.values(own.name)
        if not isinstance(values, np.ndarray):
            raise ValueError(f"{own.name!r} holds dates or times, so its grid needs values=")
        return np.linspace(values.min(), values.max(), _GRID_POINTS)

    def _checked(self, name: str, values: Any, is_offset: bool) -> list[Any]:
        levels = None if is_offset and name not in self.inputs else self.find(name).levels
        listed = [values] if pd.api.types.is_scalar(values) else list(values)
        if not listed or pd.isna(listed).any():
            raise ValueError(f"the values of {name!r} must be one or more, with none missing")
        if levels is not None and (unknown := [repr(value) for value in listed if value not in levels]):
            raise ValueError(f"{name!r} has no level {listing(unknown)}; there are: {listing(levels)}")
        return listed
