"""One column of input, in one form whatever library it came from."""

from typing import Any, NamedTuple

import jax
import narwhals as nw
import numpy as np
import pandas as pd

from jaxglm.alerts import listing


class Variable(NamedTuple):
    """Numbers and booleans as a NumPy array, labels as a `Categorical`, and times as a pandas array."""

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
        return "numbers" if isinstance(self.values, np.ndarray) else "times"

    def take(self, index: np.ndarray | None) -> "Variable":
        """Some rows (None for all), none of them missing, without the levels that they do not use."""
        values = self.values if index is None else self.values[index]
        return self._replace(values=used_levels(values) if self.kind == "labels" else values, missing=None)

    def numbers(self) -> np.ndarray:
        """A float64 copy."""
        if self.kind != "numbers" and len(self.values):
            examples = listing([repr(value) for value in pd.unique(self.values[:1000])], 4)
            raise ValueError(f"{self.title} must be numeric, but holds {self.kind}: {examples}")
        return np.array(self.values, np.float64)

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
    used = np.bincount(labels.codes, minlength=len(labels.categories)) > 0
    if used.all():
        return labels
    return pd.Categorical.from_codes(
        (used.cumsum() - 1)[labels.codes], labels.categories[used], labels.ordered, validate=False
    )


def as_array(title: str, values: Any) -> np.ndarray:
    """A NumPy view, with NaN where a masked array is masked."""
    if isinstance(values, jax.core.Tracer):
        raise TypeError(f"{title} is traced by JAX; under jit, vmap or grad, use solve")
    if isinstance(values, np.ma.MaskedArray):
        return values.astype(
            np.result_type(values.dtype, np.float32) if values.dtype.kind in "biuf" else object
        ).filled(np.nan)
    array = np.asarray(values)
    if array.dtype.kind == "c":
        raise ValueError(f"{title} must be real, but holds complex numbers")
    if array.dtype.kind in "US" and not isinstance(values, np.ndarray):  # NumPy would turn NaN into "nan"
        return np.asarray(values, object)
    return array.astype(np.float32) if array.dtype.name == "bfloat16" else array


def read_variable(title: str, values: Any) -> Variable:
    """Read an array, a list, or a pandas, polars or Arrow series."""
    if isinstance(values, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        return _from_pandas(title, pd.Series(values, copy=False))
    series = nw.from_native(values, series_only=True, pass_through=True)
    if isinstance(series, nw.Series):
        return _from_narwhals(title, series)
    array = as_array(title, values)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise ValueError(f"{title} must be one-dimensional, but has shape {array.shape}")
    return _from_numbers(title, array) if array.dtype.kind in "biuf" else _from_pandas(title, pd.Series(array))


def _mask(missing: np.ndarray) -> np.ndarray | None:
    return missing if missing.any() else None


def _from_numbers(title: str, values: np.ndarray, missing: np.ndarray | None = None) -> Variable:
    if values.dtype.kind == "f":
        missing = np.isnan(values) if missing is None else np.isnan(values) | missing
    return Variable(title, values, None if missing is None else _mask(missing))


def _from_labels(title: str, codes: np.ndarray, labels: list[Any], is_text: bool) -> Variable:
    """Text takes sorted levels, and blank text is missing."""
    names = np.array([label.decode() if isinstance(label, bytes) else str(label) for label in labels], object)
    levels = pd.Index(sorted({name for name in names if name.strip()}), dtype=object)
    codes = np.append(levels.get_indexer(names), -1)[codes]
    return Variable(title, pd.Categorical.from_codes(codes, levels, validate=False), _mask(codes < 0), is_text)


def _from_pandas(title: str, series: pd.Series) -> Variable:
    if isinstance(series.dtype, pd.ArrowDtype) and hasattr(series.dtype.pyarrow_dtype, "index_type"):
        return _from_narwhals(title, nw.from_native(series.array.__arrow_array__(), series_only=True))
    if isinstance(series.dtype, pd.CategoricalDtype):
        return Variable(title, series.array, _mask(series.array.codes < 0))
    if isinstance(series.dtype, np.dtype) and series.dtype.kind in "biufc":
        return _from_numbers(title, as_array(title, series.to_numpy()))
    if series.dtype.kind in "biuf":
        filled = (
            series.to_numpy(series.dtype.numpy_dtype, na_value=0)
            if hasattr(series.dtype, "numpy_dtype")
            else series.to_numpy()
        )
        return _from_numbers(title, filled, series.isna().to_numpy())
    codes, distinct = pd.factorize(series)
    distinct = np.asarray(distinct, object)
    kind = pd.api.types.infer_dtype(distinct)
    dtype = {"boolean": bool, "integer": np.int64}.get(kind, np.float64)
    if kind in ("boolean", "integer", "floating", "mixed-integer-float", "decimal", "empty"):
        return _from_numbers(title, np.append(distinct, 0).astype(dtype)[codes], codes < 0)
    if kind in ("string", "bytes", "mixed", "mixed-integer"):
        return _from_labels(title, codes, distinct.tolist(), is_text=True)
    return Variable(title, series.array, _mask(codes < 0))


def _from_narwhals(title: str, series: nw.Series[Any]) -> Variable:
    dtype = series.dtype
    if dtype.is_numeric() or dtype == nw.Boolean:
        series = series.cast(nw.Float64) if dtype.is_decimal() else series
        if not series.null_count():
            return _from_numbers(title, series.to_numpy())
        return _from_numbers(
            title, series.fill_null(False if dtype == nw.Boolean else 0).to_numpy(), series.is_null().to_numpy()
        )
    if dtype not in (nw.String, nw.Categorical, nw.Enum):
        return _from_pandas(title, pd.Series(series.to_list()))
    ordered = dtype != nw.String and nw.is_ordered_categorical(series)
    text = series.cast(nw.String)
    labels = (series.cat.get_categories().cast(nw.String) if ordered else text.drop_nulls().unique()).to_list()
    codes = np.full(len(text), -1)
    if labels:
        codes = text.replace_strict(labels, list(range(len(labels))), return_dtype=nw.Int32).fill_null(-1).to_numpy()
    if ordered:
        return Variable(title, pd.Categorical.from_codes(codes, pd.Index(labels, dtype=object)), _mask(codes < 0))
    return _from_labels(title, codes, labels, is_text=dtype == nw.String)
