"""formulaic's pandas materializer, made strict, and made to keep factors as codes."""

import contextlib
import functools
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from formulaic import FactorValues, ModelSpec
from formulaic.errors import FormulaicError
from formulaic.materializers import PandasMaterializer
from formulaic.parser.types import Factor
from formulaic.transforms import C

from jaxglm.alerts import listing
from jaxglm.execution.blocks import Coded, Slot
from jaxglm.inputs.expressions import Expression, value_of
from jaxglm.inputs.limits import check_size
from jaxglm.inputs.text import check_not_id
from jaxglm.inputs.variables import Variable, used_levels


@contextlib.contextmanager
def _as_value_errors() -> Iterator[None]:
    try:
        yield
    except FormulaicError as error:
        raise ValueError(str(error)) from error


class Materializer(PandasMaterializer):
    """Evaluates a specification on complete rows. Every number arrives as float64, so that no product overflows."""

    INTERFACE_EXPLICIT_OVERRIDES = False

    def __init__(
        self,
        spec: ModelSpec,
        expressions: Mapping[str, Expression],
        dtypes: Mapping[str, np.dtype],
        variables: Mapping[str, Variable],
        rows: int,
        needs_hessian: bool = True,
    ) -> None:
        """`dtypes` are those that the numeric variables had in the fit."""
        self.spec, self.expressions, self.dtypes, self.variables = spec, expressions, dtypes, variables
        self.needs_hessian = needs_hessian
        self.categorical: set[str] = set()
        self._widths: dict[str, int] = {}
        self._operands: dict[str, pd.Series] = {}
        super().__init__(pd.DataFrame(index=pd.RangeIndex(rows)))

    @_as_value_errors()
    def materialise(self) -> Any:
        """The model matrix, once. formulaic leaves a reference cycle, which must not keep the columns alive."""
        matrix = self.get_model_matrix(self.spec)
        self.__dict__ = {"categorical": self.categorical}
        return matrix

    @_as_value_errors()
    def values_of(self, factor: Factor) -> Any:
        """One factor before it is coded: a `Categorical`, or numbers with the rows on their first axis."""
        values = self._evaluate_factor(factor, self.spec, set()).values.__wrapped__
        if factor.expr in self.categorical:
            return pd.Categorical(values)
        return np.column_stack([*values.values()]) if isinstance(values, dict) else np.asarray(values)

    def _lookup(self, name: str) -> tuple[Any, set[str]]:
        variable = self.variables[name]
        return np.asarray(variable.values, np.float64) if variable.kind == "numbers" else variable.values, set()

    def _is_categorical(self, values: Any) -> bool:
        return isinstance(values, pd.Categorical) or super()._is_categorical(values)

    def _operand(self, name: str, is_logical: bool) -> pd.Series:
        """A column as an expression sees it. Text is text again, so that `+`, `<` and `map` work as usual."""
        series = pd.Series(self._lookup(name)[0], name=name, copy=False)
        if self.variables[name].is_text:
            return series.astype(object)
        return series.astype(bool) if is_logical and self.dtypes.get(name) == np.bool_ else series

    def _evaluate(self, expr: str, metadata: Any, spec: ModelSpec) -> tuple[Any, set[str]]:
        """Each expression sees its own columns alone, so a column called `C` or `exp` hides no function elsewhere."""
        columns, context, is_logical = self.expressions[expr]
        self._operands = {name: self._operand(name, is_logical) for name in columns}
        values = value_of(expr, self._operands, {"C": self._as_factor} | context, spec)
        if isinstance(values, FactorValues):
            return values, set()
        if isinstance(values, np.ndarray) and values.ndim == 1 and values.dtype.kind in "OU":
            values = pd.Series(values).infer_objects()
        return _labels(values) if self._is_categorical(values) else values, set()

    def _as_factor(self, values: Any, *args: Any, **options: Any) -> FactorValues[Any]:
        """`C`, with whole numbers and booleans as they were in the fit, so that levels have their usual names."""
        series: pd.Series = values if isinstance(values, pd.Series) else pd.Series(values)
        name, is_column = series.name, any(series is operand for operand in self._operands.values())
        if is_column:
            series = pd.Series(self.variables[name].values, copy=False)
        dtype = self.dtypes.get(name)
        if dtype is not None and (is_column or series.dtype == np.float64):
            restored = series.to_numpy().astype(dtype)
            series = pd.Series(restored) if np.array_equal(restored, series) else series
        if options.get("levels") is not None and (unknown := set(series.unique().tolist()) - set(options["levels"])):
            raise ValueError(f"some values are not among the levels given: {listing(sorted(map(repr, unknown)))}")
        if not args and not options:
            return FactorValues(_labels(series), kind="categorical", spans_intercept=True)
        return C(_labels(series), *args, **options)

    def _evaluate_factor(self, factor: Factor, spec: ModelSpec, drop_rows: set[int]) -> Any:
        evaluated = super()._evaluate_factor(factor, spec, drop_rows)
        values, kind, name = evaluated.values.__wrapped__, evaluated.metadata.kind, factor.expr
        title = f"the term {name}" if name in self.expressions else f"column {name!r}"
        if kind is Factor.Kind.CATEGORICAL:
            self.categorical.add(name)
            self._widths[name] = max(self._check_levels(name, title, pd.Categorical(values)) - 1, 1)
        elif kind is Factor.Kind.NUMERICAL:
            parts = values.values() if isinstance(values, dict) else [values]
            self._widths[name] = sum(self._check_numbers(name, title, np.asarray(part)) for part in parts)
        return evaluated

    def _check_levels(self, name: str, title: str, labels: pd.Categorical) -> int:
        """Count the levels. formulaic would read a missing or unseen one as the reference level."""
        if undefined := labels.isna().sum():
            raise ValueError(f"{title} is undefined in {undefined:,} rows whose inputs are not missing")
        _, learnt = self.spec.encoder_state.get(name, (None, {}))
        if "categories" in learnt and (unseen := set(labels.categories).difference(learnt["categories"])):
            raise ValueError(f"{title} has levels that the fit never saw: {listing(sorted(map(repr, unseen)))}")
        return len(labels.categories)

    def _check_numbers(self, name: str, title: str, numbers: np.ndarray) -> int:
        """Count the columns."""
        if numbers.dtype.kind not in "biuf":
            raise ValueError(f"{title} holds {numbers.dtype} values; convert them to numbers, or write C({name})")
        if numbers.shape[:1] != (self.nrows,):
            raise ValueError(f"{title} must have a value for each row, but has shape {numbers.shape}")
        Variable(title, numbers).require(np.isfinite(numbers), "finite")
        return math.prod(numbers.shape[1:])

    def _build_model_matrix(self, spec: ModelSpec, drop_rows: Sequence[int]) -> Any:
        if self.categorical and not spec.structure:
            self._check_width()
        return super()._build_model_matrix(spec, drop_rows)

    def _check_width(self) -> None:
        """Refuse too many levels now, when they are known but have no names or columns yet."""
        widths = {
            str(term): math.prod(self._widths.get(factor.expr, 1) for factor in term.factors)
            for term in self.spec.formula
        }
        widest, width = max(widths, key=widths.__getitem__), sum(widths.values())
        advice = (
            f"The term {widest} makes {widths[widest]:,} columns: drop it if it is an ID, merge its rare levels, "
            "absorb it with absorb=, or fit a model for each level with by=."
        )
        # Even a fit without a Hessian keeps a name and several numbers for each column.
        stored = len(widths) + 40 * width / self.nrows
        check_size(self.nrows, stored, width * self.needs_hessian, culprit=advice)
        for name in sorted(self.categorical - self.expressions.keys()):
            check_not_id(name, self.variables[name])

    def _encode_evaled_factor(
        self, factor: Any, spec: ModelSpec, drop_rows: Sequence[int], reduced_rank: bool = False
    ) -> dict[str, Any]:
        """formulaic encodes each level of a factor once, and the rows keep their codes."""
        if factor.expr not in self.categorical:
            return super()._encode_evaled_factor(factor, spec, drop_rows, reduced_rank)
        labels = pd.Categorical(factor.values.__wrapped__)
        if factor.metadata.encoder is None:
            return self._treatment_coded(factor, labels, spec, reduced_rank)
        check_size(len(labels.categories), 4 * len(labels.categories), 0, culprit="Use the default contrasts.")
        levels = pd.Series(pd.Categorical.from_codes(range(len(labels.categories)), dtype=labels.dtype))
        each_once = factor.replace(values=FactorValues(levels, metadata=factor.metadata))
        coding = super()._encode_evaled_factor(each_once, spec, drop_rows, reduced_rank)
        return dict.fromkeys(coding, self._coded(labels.codes, list(coding.values()))) if coding else {}

    def _treatment_coded(self, factor: Any, labels: pd.Categorical, spec: ModelSpec, reduced: bool) -> dict[str, Any]:
        """The default coding needs no matrix of levels by columns."""
        own = labels.categories.tolist()
        _, learnt = spec.encoder_state.setdefault(factor.expr, (factor.metadata.kind, {"categories": own}))
        levels = learnt["categories"]
        names = [f"{factor.expr}[{'T.' * reduced}{level}]" for level in levels[reduced:]]
        columns = {level: column for column, level in enumerate(levels[reduced:])}
        codes = np.array([columns.get(level, len(names)) for level in own], np.int32).take(labels.codes)
        return dict.fromkeys(names, Coded([Slot(codes)], len(names)))

    def _coded(self, codes: np.ndarray, coding: list[Any]) -> Coded:
        """`coding` holds each column's value at each level. Contrasts other than treatment need several slots."""
        matrix = np.array([np.asarray(column) for column in coding]).T
        used, slots = matrix != 0, []
        count = int(used.sum(1).max())
        check_size(self.nrows, 2 * count, len(coding), culprit="Only treatment contrasts keep a large factor small.")
        for columns in (used.argmax(1)[None] if count == 1 else np.argsort(~used, 1, stable=True).T)[: max(count, 1)]:
            values = np.take_along_axis(matrix, columns[:, None], 1)[:, 0].astype(float)
            positions = np.where(values != 0, columns, len(coding)).astype(np.int32)
            slots.append(Slot(positions.take(codes), None if np.isin(values, (0, 1)).all() else values.take(codes)))
        return Coded(slots, len(coding))

    def _flatten_encoded_evaled_factor(self, name: str, values: FactorValues[Any]) -> dict[str, Any]:
        """formulaic would drop a level such as `__other__`, which merges it with the reference level."""
        if name not in self.categorical:
            return super()._flatten_encoded_evaled_factor(name, values)
        pattern = values.__formulaic_metadata__.get_format()
        return {pattern.format(name=name, field=level): column for level, column in values.items()}

    def _get_columns_for_term(self, factors: list[dict[str, Any]], spec: ModelSpec, scale: float = 1) -> dict[str, Any]:
        """All the columns of a term with a factor in it share one `Coded` block."""
        if (len(factors) == 1 and scale == 1) or not all(factors):
            return min(factors, key=len)
        parts = [list(columns.values()) for columns in factors]
        if not any(isinstance(part[0], Coded) for part in parts):
            return super()._get_columns_for_term(factors, spec, scale)
        parts += [[np.full(self.nrows, scale)]] if scale != 1 else []
        blocks = (
            p[0] if isinstance(p[0], Coded) else Coded.of_numbers([np.asarray(v, float) for v in p]) for p in parts
        )
        names = (":".join(reversed(product)) for product in itertools.product(*reversed(factors)))
        return dict.fromkeys(names, functools.reduce(Coded.crossed, blocks))

    def _combine_columns(self, cols: Sequence[tuple[str, Any]], spec: ModelSpec, drop_rows: Sequence[int]) -> Any:
        blocks: list[Any] = []
        for _, values in cols:
            if not (isinstance(values, Coded) and blocks and values is blocks[-1]):
                blocks.append(values if isinstance(values, Coded) else np.asarray(values))
        return blocks


def _labels(values: Any) -> pd.Series:
    """As a factor with no unused level."""
    labels = pd.Categorical(values)
    return pd.Series(labels if labels.isna().any() else used_levels(labels))
