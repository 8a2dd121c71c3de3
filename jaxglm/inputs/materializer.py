"""formulaic's pandas materializer, made strict, and made to hand over its columns without joining them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from formulaic import FactorValues, ModelSpec
from formulaic.materializers import PandasMaterializer
from formulaic.parser.types import Factor
from formulaic.transforms import C

from jaxglm.alerts import listing
from jaxglm.inputs.limits import check_size
from jaxglm.inputs.variables import Variable, used_levels


class Materializer(PandasMaterializer):
    """Every number arrives as float64, so that no product overflows."""

    INTERFACE_EXPLICIT_OVERRIDES = False

    def __init__(
        self, variables: Mapping[str, Variable], rows: int, dtypes: Mapping[str, Any], context: Mapping[str, Any]
    ) -> None:
        self.variables, self.dtypes = variables, dtypes
        self.levels: dict[str, int] = {}
        values = {
            name: np.asarray(variable.values, np.float64) if variable.kind == "numbers" else variable.values
            for name, variable in variables.items()
        }
        super().__init__(pd.DataFrame(values, pd.RangeIndex(rows), copy=False), {**context, "C": self._categorical})

    def _categorical(self, values: Any, *args: Any, **options: Any) -> FactorValues[Any]:
        """`C`, with whole numbers and booleans as they were, so that levels have their usual names."""
        values = pd.Series(values)
        dtype = self.dtypes.get(values.name)
        if isinstance(dtype, np.dtype) and dtype.kind in "biu" and values.dtype == np.float64:
            source = self.variables[values.name].values
            restored = (
                source if source.dtype == dtype and np.array_equal(source, values) else values.to_numpy().astype(dtype)
            )
            values = pd.Series(restored) if np.array_equal(restored, values) else values
        if options.get("levels") is not None and (unknown := set(values.unique()) - set(options["levels"])):
            raise ValueError(f"some values are not among the levels given: {listing(sorted(map(repr, unknown)))}")
        if not values.isna().any():
            values = pd.Series(used_levels(pd.Categorical(values)))
        return C(values, *args, **options)

    def _evaluate_factor(self, factor: Factor, spec: ModelSpec, drop_rows: set[int]) -> Any:
        evaluated = super()._evaluate_factor(factor, spec, drop_rows)
        values, kind = evaluated.values.__wrapped__, evaluated.metadata.kind
        title = (
            f"column {factor.expr!r}" if factor.eval_method is Factor.EvalMethod.LOOKUP else f"the term {factor.expr}"
        )
        if kind is Factor.Kind.CATEGORICAL:
            labels = pd.Series(values)
            if labels.isna().any():
                raise ValueError(f"{title} is undefined in {labels.isna().sum():,} rows whose inputs are not missing")
            found = labels.unique().tolist()
            known = spec.encoder_state.get(factor.expr, (kind, {}))[1].get("categories")
            if known is not None and (unseen := set(found).difference(known)):
                raise ValueError(f"{title} has levels that the fit never saw: {listing(sorted(map(repr, unseen)))}")
            self.levels[factor.expr] = len(found)
        elif kind is Factor.Kind.NUMERICAL:
            for part in values.values() if isinstance(values, dict) else [values]:
                numbers = np.asarray(part)
                if numbers.dtype.kind not in "biuf":
                    raise ValueError(
                        f"{title} holds {numbers.dtype} values; convert them to numbers, or write C({factor.expr})"
                    )
                if numbers.shape[:1] != (self.nrows,):
                    raise ValueError(f"{title} must have a value for each row, but has shape {numbers.shape}")
                Variable(title, numbers).require(np.isfinite(numbers), "finite")
        return evaluated

    def _build_model_matrix(self, spec: ModelSpec, drop_rows: Sequence[int]) -> Any:
        widths = {
            str(term): math.prod(max(self.levels.get(factor.expr, 1) - 1, 1) for factor in term.factors)
            for term in spec.formula
        }
        if self.levels and not spec.structure:
            widest, width = max(widths, key=widths.__getitem__), sum(widths.values())
            advice = (
                f"The term {widest} makes {widths[widest]:,} columns: drop it if it is an ID, "
                "merge its rare levels, or fit a model for each level with by=."
            )
            check_size(2 * self.nrows, width, width, culprit=advice)
        return super()._build_model_matrix(spec, drop_rows)

    def _get_columns_for_term(self, factors: list[dict[str, Any]], spec: ModelSpec, scale: float = 1) -> dict[str, Any]:
        return factors[0] if len(factors) == 1 and scale == 1 else super()._get_columns_for_term(factors, spec, scale)

    def _combine_columns(self, cols: Sequence[tuple[str, Any]], spec: ModelSpec, drop_rows: Sequence[int]) -> Any:
        return [np.asarray(values) for _, values in cols]
