"""One column of input, in one form whatever library it came from."""

from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import jax
import narwhals as nw
import numpy as np
import pandas as pd

from jaxglm.alerts import listing


class Variable(NamedTuple):
    """Numbers and booleans as an array, labels as a `Categorical`, and times as an `Index`. A whole X is one too."""

    title: str
    """What messages call it."""
    values: Any
    missing: np.ndarray | None = None
    """Which rows have no value. None if all have one."""
    is_text: bool = False
    """Whether the labels are plain text, which nobody has declared to be a factor."""

    @property
    def kind(self) -> str:
        """What must stay the same between fitting and predicting."""
        if isinstance(self.values, pd.Categorical):
            return "labels"
        return "times" if isinstance(self.values, pd.Index) else "numbers"

    def take(self, index: np.ndarray | None) -> "Variable":
        """Some rows (None for all), none of them missing, without the levels that they do not use."""
        values = self.values if index is None else self.values[index]
        return self._replace(values=used_levels(values) if self.kind == "labels" else values, missing=None)

    def numbers(self) -> np.ndarray:
        """A float64 copy."""
        if self.kind != "numbers" and len(self.values):
            distinct = pd.Series(pd.unique(self.values), dtype=object).dropna()
            # Among numbers that were read as text, show the entries that caused it.
            culprits = distinct[pd.to_numeric(distinct.astype(str), errors="coerce").isna()]
            examples = [repr(value) for value in (culprits if len(culprits) else distinct)]
            raise ValueError(f"{self.title} must be numeric, but holds {self.kind}: {listing(examples, 4)}")
        return self.values.astype(np.float64) if self.kind == "numbers" else np.empty(0)

    def numbers_or_nan(self) -> np.ndarray:
        """The same, with NaN where a value is missing."""
        return self.numbers() if self.missing is None else np.where(self.missing, np.nan, self.numbers())

    def require(self, holds: np.ndarray, requirement: str) -> None:
        """Refuse the variable unless something holds in every row."""
        if not holds.all():
            wrong = np.asarray(self.values)[~holds]
            raise ValueError(
                f"{self.title} must be {requirement}, but {len(wrong):,} of its {holds.size:,} values "
                f"{'is' if len(wrong) == 1 else 'are'} not: {listing(pd.unique(wrong[:1000]).tolist(), 3)}"
            )


def used_levels(labels: pd.Categorical) -> pd.Categorical:
    """The same labels without unused levels. None may be missing."""
    for codes in (labels.codes[: 100 * len(labels.categories)], labels.codes):  # the first rows often hold them all
        if (used := np.bincount(codes, minlength=len(labels.categories)) > 0).all():
            return labels
    return pd.Categorical.from_codes(
        (used.cumsum() - 1)[labels.codes], labels.categories[used], labels.ordered, validate=False
    )


def as_array(title: str, values: Any) -> np.ndarray:
    """A NumPy view, with NaN where a masked array is masked."""
    if isinstance(values, jax.core.Tracer):
        raise TypeError(f"{title} is traced by JAX; under jit, vmap or grad, use solve")
    if isinstance(values, np.ma.MaskedArray):
        dtype = np.result_type(values.dtype, np.float32) if values.dtype.kind in "biuf" else object
        return np.ma.filled(values.astype(dtype), np.nan)
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ValueError(f"{title} must be an array with rows of equal length: {error}") from error
    if array.dtype.kind == "c":
        raise ValueError(f"{title} must be real, but holds complex numbers")
    if array.dtype.kind in "US" and not isinstance(values, np.ndarray):  # NumPy would turn NaN into "nan"
        return np.asarray(values, object)
    return array.astype(np.float32) if array.dtype.name == "bfloat16" else array


def read_variable(title: str, values: Any) -> Variable:
    """Read an array, a list, or a pandas, polars or Arrow series."""
    if isinstance(values, Variable):
        return values
    if isinstance(values, pd.Series):
        return _from_pandas(title, values)
    if isinstance(values, pd.Index | pd.api.extensions.ExtensionArray):
        return _from_pandas(title, pd.Series(values, copy=False))
    if isinstance(values, pd.DataFrame) and values.shape[1] == 1:
        return _from_pandas(title, values.iloc[:, 0])
    series = nw.from_native(values, series_only=True, pass_through=True)
    if isinstance(series, nw.Series):
        return _from_narwhals(title, series)
    array = as_array(title, values)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim == 0:
        raise TypeError(f"{title} must have a value for each row, but is a single {type(values).__name__}")
    if array.ndim != 1:
        raise ValueError(f"{title} must be one-dimensional, but has shape {array.shape}")
    return _from_numbers(title, array) if array.dtype.kind in "biuf" else _from_pandas(title, pd.Series(array))


def _mask(missing: np.ndarray) -> np.ndarray | None:
    return missing if missing.any() else None


def _from_numbers(title: str, values: np.ndarray, missing: np.ndarray | None = None) -> Variable:
    if values.dtype.kind == "f":
        missing = np.isnan(values) if missing is None else np.isnan(values) | missing
    return Variable(title, values, None if missing is None else _mask(missing))


def _from_labels(title: str, codes: np.ndarray, labels: list[str], is_text: bool) -> Variable:
    """Text takes sorted levels, and blank text is missing, as is a code of -1."""
    names = np.array(labels, np.dtypes.StringDType())
    filled = np.flatnonzero((names != "") & ~np.strings.isspace(names))
    levels, positions = np.unique(names[filled], return_inverse=True)
    recoded = np.full(len(names) + 1, -1)
    recoded[filled] = positions
    return _from_codes(title, recoded[codes], levels.tolist())._replace(is_text=is_text)


def _from_codes(title: str, codes: np.ndarray, levels: list[Any], ordered: bool = False) -> Variable:
    labels = pd.Categorical.from_codes(codes, pd.Index(levels, dtype=object), ordered, validate=False)
    return Variable(title, labels, _mask(codes < 0))


def _from_pandas(title: str, series: pd.Series) -> Variable:
    if isinstance(series.dtype, pd.ArrowDtype) and hasattr(series.dtype.pyarrow_dtype, "index_type"):
        return _from_narwhals(title, nw.from_native(series.array.__arrow_array__(), series_only=True))
    if isinstance(series.dtype, pd.CategoricalDtype):
        return Variable(title, series.array, _mask(series.array.codes < 0))
    if isinstance(series.dtype, np.dtype) and series.dtype.kind in "biufc":
        return _from_numbers(title, as_array(title, series.to_numpy()))
    if series.dtype.kind in "biuf":
        plain = series.dtype.subtype if isinstance(series.dtype, pd.SparseDtype) else series.dtype.numpy_dtype
        return _from_numbers(title, series.to_numpy(plain, na_value=plain.type(0).item()), series.isna().to_numpy())
    return _from_objects(title, series)


def _from_objects(title: str, series: pd.Series) -> Variable:
    """The dtype says little, so the distinct values decide."""
    try:
        codes, uniques = series.array.factorize()
    except (TypeError, NotImplementedError) as error:
        raise ValueError(f"{title} must hold one number or label in each row, not lists or records") from error
    distinct = np.asarray(uniques, object)
    kind = pd.api.types.infer_dtype(distinct)
    if all(isinstance(value, Real | Decimal | np.bool_) for value in distinct):
        is_int64 = kind == "integer" and distinct.min() >= -(2**63) and distinct.max() < 2**63
        dtype = bool if kind == "boolean" else np.int64 if is_int64 else np.float64
        return _from_numbers(title, np.append(distinct, 0).astype(dtype)[codes], codes < 0)
    if kind == "string":
        return _from_labels(title, codes, distinct.tolist(), is_text=True)
    if kind in ("bytes", "mixed", "mixed-integer"):
        labels = [label.decode() if isinstance(label, bytes) else str(label) for label in distinct]
        return _from_labels(title, codes, labels, is_text=True)
    return Variable(title, pd.Index(series), _mask(codes < 0))


def _from_narwhals(title: str, series: nw.Series[Any]) -> Variable:
    dtype = series.dtype
    if dtype.is_numeric() or dtype == nw.Boolean:
        series = series.cast(nw.Float64) if dtype in (nw.Decimal, nw.Int128, nw.UInt128) else series
        if not series.null_count():
            return _from_numbers(title, series.to_numpy())
        filled = series.fill_null(False if dtype == nw.Boolean else 0)
        return _from_numbers(title, filled.to_numpy(), series.is_null().to_numpy())
    if isinstance(dtype, nw.Enum):
        levels = list(dtype.categories)
        return _from_codes(title, _positions(series.cast(nw.String), levels), levels, ordered=True)
    if dtype == nw.Categorical and series.implementation.is_pyarrow() and nw.is_ordered_categorical(series):
        return _from_pandas(title, series.to_native().to_pandas())
    if dtype not in (nw.String, nw.Categorical):
        return _from_pandas(title, pd.Series(series.to_list()))
    text = series.cast(nw.String)
    labels = text.drop_nulls().unique().sort().to_list()
    return _from_labels(title, _positions(text, labels), labels, is_text=dtype == nw.String)


def _positions(text: nw.Series[Any], labels: list[str]) -> np.ndarray:
    """Each value's position among the labels, or -1 if it is null."""
    if not labels:
        return np.full(len(text), -1)
    return text.replace_strict(labels, list(range(len(labels))), return_dtype=nw.Int32).fill_null(-1).to_numpy()
