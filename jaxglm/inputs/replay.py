"""A stream's rows as training samples, encoded as the sample of its census was."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from jaxglm.families import Likelihood
from jaxglm.inputs.census import plain_response
from jaxglm.inputs.chunks import naming
from jaxglm.inputs.formulas import FormulaEncoder, response_source
from jaxglm.inputs.frames import Frame
from jaxglm.inputs.options import Options
from jaxglm.inputs.reader import MATRICES, Reader
from jaxglm.inputs.recipe import Recipe
from jaxglm.inputs.records import Records
from jaxglm.inputs.sample import MULTIPLIERS, NoRowsError, ResponseSource, Sample, read_sample
from jaxglm.inputs.variables import Variable


def inputs_of(recipe: Recipe, records: Records) -> tuple[Frame, list[list[Variable]], ResponseSource]:
    """What `read_sample` takes in place of a table."""
    frame = Frame({name: own for (role, name), own in records.variables.items() if role == "column"}, records.rows)
    if isinstance(recipe.response, FormulaEncoder):
        return frame, recipe.read(frame)[1], response_source(recipe.response, frame)
    inputs = [records.role(role) for role in MATRICES[: len(recipe.encoders)]]
    return frame, inputs, ResponseSource.of(records.variables["y", 0])


def options_of(records: Records, options: Options) -> Any:
    """The options, with the values of these rows."""
    own: dict[str, Any] = {name: variable for name in (*MULTIPLIERS, "exposure") for variable in records.role(name)}
    if offsets := records.role("offset"):
        own["offset"] = np.column_stack([variable.numbers() for variable in offsets])
    if clusters := records.role("cluster"):
        own["cluster"] = [variable.values for variable in clusters]
    return {name: value for name, value in options.items() if name not in ("cluster", "by")} | own


class Replay:
    """Reads samples for a recipe and a family that have learnt from `records`, which gave the sample `learnt`."""

    def __init__(self, reader: Reader, family: Likelihood, records: Records, learnt: Sample, options: Options) -> None:
        self.reader, self.family, self.options = reader, family, options
        self._outcomes = None
        response = plain_response(reader, records)
        if response is not None and response.kind == "labels" and not family.classes:
            self._outcomes = pd.Series(learnt.y).groupby(np.asarray(response.take(learnt.source_rows).values)).first()

    def sample(self, records: Records) -> Sample | None:
        """None if no row counts."""
        recipe, options = self.reader.recipe, options_of(records, self.options)
        frame, variables, response = inputs_of(recipe, records)
        if self._outcomes is not None:  # the labels of one chunk may not tell which is the event
            title, labels = response.variables[0][:2]
            numbers = self._outcomes.reindex(labels.categories).to_numpy()[labels.codes]
            response = ResponseSource.of(Variable(title, numbers))
        clusters = options.pop("cluster", [])
        if len(clusters) == 2:
            clusters.append(pd.util.hash_array(clusters[0]).view(np.int64) + clusters[1])
        with naming(records.title), contextlib.suppress(NoRowsError):
            sample = read_sample(frame, recipe, variables, response, self.family, options)[0]
            kept = slice(None) if sample.source_rows is None else sample.source_rows
            return sample._replace(clusters=tuple(codes[kept] for codes in clusters), inputs=None)
        return None

    def samples(self) -> Iterator[Sample]:
        """One pass."""
        return (sample for sample in map(self.sample, self.reader.records()) if sample is not None)
