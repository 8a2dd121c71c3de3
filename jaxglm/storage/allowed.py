"""All that a loaded formula may do. Nothing here reaches files, modules or `eval`. The lists may only grow."""

import ast
import math
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from jaxglm.inputs.expressions import FUNCTIONS

SYNTAX = (
    *(ast.Expression, ast.Call, ast.keyword, ast.Name, ast.Attribute, ast.Constant, ast.Load),
    *(ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.IfExp, ast.operator, ast.unaryop, ast.boolop, ast.cmpop),
    *(ast.List, ast.Tuple, ast.Set, ast.Dict, ast.Subscript, ast.Slice),
)


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


NAMES = _words("""
    C I Q bs cc cr cs center scale standardize poly lag hashed Treatment Poly Sum Helmert Diff
    exp exp2 exp10 log log1p log2 log10 sqrt
    abs bool dict float int len list max min object pow range round set sorted str sum tuple
""")
"""The formula's own functions, and Python's."""

# `apply`, `agg`, `transform` and `pipe` are absent because they call a method that is named in text.
METHODS = _words("""
    abs add astype between clip div eq fillna floordiv ge gt isin isna le lt map mask mod mul ne notna pow replace round
    sub to_numpy tolist values where T max mean median min quantile rank std sum var cat codes
    str contains endswith get len lower lstrip rstrip slice split startswith strip title upper
    dt date day day_name day_of_week day_of_year dayofweek dayofyear days hour is_month_end is_month_start isocalendar
    minute month month_name quarter second strftime total_seconds week weekday year
""")
"""Attributes of columns and of other values."""

_MEMBERS = {
    "numpy": (
        np,
        """arange argsort around array asarray bool clip column_stack concatenate datetime64 digitize float32 float64
        geomspace int32 int64 interp isclose isin linspace max mean median min nan_to_num ones_like percentile polyval
        quantile round searchsorted select sinc stack std sum timedelta64 where zeros_like""",
    ),
    "pandas": (pd, "Categorical Series Timedelta Timestamp cut isna notna qcut to_datetime to_numeric"),
    "math": (math, "ceil cos exp floor log log10 log2 sin sqrt"),
    "scipy.special": (special, ""),
    "contrasts": (FUNCTIONS["contr"], "SAS custom diff helmert poly sum treatment"),
}
LIBRARY: dict[str, Any] = {
    f"{title}.{name}": getattr(module, name)
    for title, (module, listed) in _MEMBERS.items()
    for name in [*listed.split(), *(name for name, value in vars(module).items() if isinstance(value, np.ufunc))]
    if not name.startswith("_")
}
"""Functions that a file may name: those listed, and every ufunc."""
