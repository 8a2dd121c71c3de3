"""Tables of named columns: pandas, polars, Arrow, or a dict."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from jaxglm.alerts import nearest
from jaxglm.inputs.parquet import ParquetFiles, is_path
from jaxglm.inputs.variables import Variable, read_variable


def is_frame(data: Any) -> bool:
    """Whether `Frame` can read it."""
    if isinstance(data, Mapping | pd.DataFrame):
        return True
    return isinstance(nw.from_native(data, pass_through=True), nw.DataFrame | nw.LazyFrame)


def _repeat_single_values(columns: Mapping[Any, Any]) -> Mapping[Any, Any]:
    """In a dict, a single value holds for every row, so `{"age": 40, "region": "north"}` is one row."""
    single = {key: value for key, value in columns.items() if pd.api.types.is_scalar(value)}
    if not single:
        return columns
    rows = next((len(value) for key, value in columns.items() if key not in single), 1)
    return {**columns, **{key: [value] * rows for key, value in single.items()}}


class Frame:
    """Reads columns as they are asked for, and checks that they and any loose arrays line up."""

    def __init__(self, data: Any, rows: int | None = None) -> None:
        data = ParquetFiles(data) if is_path(data) else data
        if not is_frame(data):
            raise TypeError(
                f"data must be a pandas, polars or Arrow table, a dict of columns, or a Parquet path, "
                f"not {type(data).__name__}"
            )
        self.library = "pandas"
        self.index = data.index if isinstance(data, pd.DataFrame) else None
        if not isinstance(data, Mapping | pd.DataFrame):
            data = nw.from_native(data)
            data = data.collect() if isinstance(data, nw.LazyFrame) else data
            self.library = str(data.implementation)
        is_dict = isinstance(data, Mapping) and not isinstance(data, ParquetFiles)
        self._data = _repeat_single_values(data) if is_dict else data
        keys = list(data.keys() if isinstance(data, Mapping) else data.columns)
        self._keys = {str(key): key for key in keys}
        self._counts = Counter(map(str, keys))
        self._rows = rows if isinstance(data, Mapping) else len(data)
        self._read: dict[str, Variable] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._keys

    @property
    def names(self) -> list[str]:
        """The names of the columns."""
        return list(self._keys)

    @property
    def rows(self) -> int:
        """The number of rows."""
        if self._rows is None:
            self._rows = len(self.column(self.names[0]).values) if self._keys else 0
        return self._rows

    def names_in(self, source: Any) -> list[str]:
        """The columns that an option names. A list of text may instead be a label for each row, and names none."""
        if not isinstance(source, list | tuple):
            return [source] if isinstance(source, str) else []
        names = [part for part in source if isinstance(part, str)]
        return names if all(name in self for name in names) or len(source) != self.rows else []

    def check_name(self, name: str, role: str = "the formula") -> None:
        """Refuse a name unless exactly one column has it."""
        if name not in self._keys:
            if self.index is not None and name in self.index.names:
                advice = "; it is in the index, so call reset_index()"
            else:
                advice = nearest(name, self._keys) if self._keys else ""
            raise ValueError(f"{role} names the column {name!r}, which the data lack{advice}")
        if self._counts[name] > 1:
            raise ValueError(f"{role} names the column {name!r}, but the data have {self._counts[name]} of that name")

    def column(self, name: str, role: str = "the formula") -> Variable:
        """The column that `role` names."""
        self.check_name(name, role)
        if name not in self._read:
            values = self._data[self._keys[name]]
            native = values.to_native() if isinstance(values, nw.Series) else values
            self._read[name] = self.loose(f"column {name!r}", native)
        return self._read[name]

    def loose(self, title: str, values: Any) -> Variable:
        """Values given beside the table. They are matched to its rows by position."""
        variable = read_variable(title, values)
        self._rows = len(variable.values) if self._rows is None else self._rows
        if len(variable.values) != self._rows:
            raise ValueError(f"{title} has {len(variable.values):,} values, but the data have {self._rows:,} rows")
        if isinstance(values, pd.Series | pd.DataFrame):
            self._check_order(title, values.index)
        return variable

    def _check_order(self, title: str, index: pd.Index) -> None:
        """The same row labels in another order could be meant to match either by label or by position."""
        if self.index is None:
            self.index = index
        elif not index.equals(self.index) and index.isin(self.index).all() and self.index.isin(index).all():
            raise ValueError(
                f"{title} has the data's index in another order; reindex it, or pass .to_numpy() to match by position"
            )

    def option(self, option: str, source: Any) -> Variable:
        """An option that names a column, or holds values, or one number for every row."""
        if isinstance(source, str):
            return self.column(source, option)._replace(title=f"{option} (column {source!r})")
        is_number = isinstance(source, int | float) or getattr(source, "shape", None) == ()
        return self.loose(option, np.full(self.rows, source) if is_number else source)
