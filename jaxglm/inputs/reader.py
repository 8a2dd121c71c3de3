"""Reading a source of chunks again and again, and making sure that it gives the same rows each time."""

import itertools
from collections.abc import Collection, Iterator

import numpy as np
import pandas as pd
import scipy.sparse

from jaxglm.execution.progress import Passes
from jaxglm.inputs.chunks import Chunk, Source, is_empty, naming
from jaxglm.inputs.formulas import FormulaEncoder
from jaxglm.inputs.frames import Frame
from jaxglm.inputs.groups import read_by
from jaxglm.inputs.recipe import Offsets, Recipe, complete_rows
from jaxglm.inputs.records import Key, Records, checksum, recut
from jaxglm.inputs.sample import MULTIPLIERS
from jaxglm.inputs.variables import Variable

MATRICES = ("X", "zero")
_CHANGED = "the source changed between passes: {}. It must give the same rows, in the same chunks, every time"
Schema = dict[Key, tuple[str, str]]
"""Each variable's title, and the kind of values that it holds."""


def check_schemas(title: str, schema: Schema, first_title: str, first: Schema) -> None:
    """Refuse rows whose variables are not like those of the first."""
    for key in {**first, **schema}:
        name = (schema.get(key) or first[key])[0]
        found, wanted = (own[key][1] if key in own else "nothing" for own in (schema, first))
        if found != wanted:
            raise ValueError(f"{name} holds {found} in {title}, but {wanted} in {first_title}")


def _kind(variable: Variable) -> str:
    values = variable.values
    if values.ndim == 1:
        return variable.kind
    return f"{values.shape[1]} {'sparse' if scipy.sparse.issparse(values) else 'dense'} columns"


def _hashed(labels: Variable) -> Variable:
    """Codes that agree between chunks and processes, with no table of labels. Whole numbers cannot collide."""
    values = labels.values
    if labels.kind != "numbers":
        codes = pd.util.hash_pandas_object(pd.Series(values), index=False).to_numpy()
    elif values.dtype.kind == "f":
        is_whole = (values % 1 == 0) & (abs(values) < 2.0**63)
        codes = np.where(is_whole, values.astype(np.int64), values.astype(float).view(np.int64))
    else:
        codes = values.astype(np.int64)
    return Variable(labels.title, codes.view(np.int64))


class Reader:
    """The complete rows of this process's chunks. Its counts are known once the first pass has ended."""

    def __init__(self, source: Source, recipe: Recipe, passes: Passes) -> None:
        self.source, self.recipe, self.passes = source, recipe, passes
        self.formulas = [own for own in (*recipe.encoders, recipe.response) if isinstance(own, FormulaEncoder)]
        self.names = list(dict.fromkeys(name for encoder in self.formulas for name in encoder.names))
        self.first: tuple[str, Schema] | None = None
        self.input_rows: int | None = None
        self._seen: list[tuple[str, dict[Key, int]]] = []
        self._with_gaps: set[str] = set()

    def records(self, names: Collection[str] | None = None) -> Iterator[Records]:
        """One pass. If only some `names` are wanted, it reads no others but those that decide which rows count."""
        if names is not None and self.input_rows is not None:
            return recut(self._pass([name for name in self.names if name in names or name in self._with_gaps]))
        return recut(self._pass(self.names))

    def _pass(self, names: list[str]) -> Iterator[Records]:
        is_first, rows, count = self.input_rows is None, 0, 0
        self._seen = [] if is_first else self._seen
        self.passes.start(self.input_rows)
        # Where a file's batches end depends on the columns that are read, so a file is checked as a whole.
        for count, (title, chunks) in enumerate(itertools.groupby(self.source(names), lambda chunk: chunk.title), 1):
            sums: dict[Key, int] = {}
            for chunk in chunks:
                with naming(title):
                    records = self._read(chunk, names)
                rows += records.rows
                self.passes.advance(records.rows)
                if (records := self._complete(records)).rows:
                    if len(names) == len(self.names):
                        self._check_schema(records)
                    variables = records.variables
                    sums = {key: checksum(own.values, sums.get(key, 0)) for key, own in variables.items()}
                    hashed = {key: _hashed(own) for key, own in variables.items() if key[0] == "cluster"}
                    yield records._replace(variables=variables | hashed)
            if is_first:
                self._seen.append((title, sums))
            else:
                self._check_unchanged(count - 1, title, sums)
        if count < len(self._seen):
            raise ValueError(_CHANGED.format(f"it now ends before {self._seen[count][0]}"))
        self.input_rows = rows

    def _complete(self, records: Records) -> Records:
        gaps = {key: variable for key, variable in records.variables.items() if variable.missing is not None}
        self._with_gaps |= {name for role, name in gaps if role == "column"}
        index = complete_rows(gaps.values())
        return records if index is None else records.take(index)

    def _read(self, chunk: Chunk, names: list[str]) -> Records:
        options, roles = chunk.options, {}
        if self.formulas:
            frame = Frame(chunk.data)
        elif is_empty(chunk):
            return Records(chunk.title, {}, 0)
        else:
            frame, inputs = self.recipe.read(chunk.data, options.get("zero"))
            roles = dict(zip(MATRICES, inputs, strict=False)) | {"y": [frame.loose("y", chunk.y)]}
            if ("zero" in options) != self.recipe.has_zero_matrix:
                raise ValueError("zero must be given in every chunk, or in none")
        variables = {("column", name): frame.column(name) for name in names}
        roles |= {name: [frame.option(name, options[name])] for name in MULTIPLIERS if name in options}
        roles |= {name: read_by(frame, options[name], name)[1] for name in ("cluster", "by") if name in options}
        roles |= Offsets.read(frame, options.get("offset"), options.get("exposure"))._asdict()
        numbered = {(role, number): own for role, listed in roles.items() for number, own in enumerate(listed)}
        return Records(chunk.title, variables | numbered, frame.rows)

    def _check_unchanged(self, number: int, title: str, sums: dict[Key, int]) -> None:
        if number >= len(self._seen):
            raise ValueError(_CHANGED.format(f"{title} has rows that are new"))
        old = self._seen[number][1]
        if bool(sums) != bool(old) or not sums.items() <= old.items():
            raise ValueError(_CHANGED.format(f"{title} is not what it was"))

    def _check_schema(self, records: Records) -> None:
        schema = {key: (variable.title, _kind(variable)) for key, variable in records.variables.items()}
        self.first = self.first or (records.title, schema)
        check_schemas(records.title, schema, *self.first)
