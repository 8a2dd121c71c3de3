"""`scan` and `glm_scan`: one response against each of many candidate columns."""

import dataclasses
from collections import Counter
from typing import Any, Unpack

import numpy as np
from scipy import special

from jaxglm.alerts import ConvergenceWarning, SeparationWarning, warn
from jaxglm.api.specification import Specification, from_arrays, from_formula
from jaxglm.api.study import fit_batch
from jaxglm.execution.threads import eager_settings
from jaxglm.families import Family
from jaxglm.inference.scanning import refit_scan, score_scan
from jaxglm.inference.term_tests import benjamini_hochberg
from jaxglm.inputs.limits import check_size
from jaxglm.inputs.matrices import Matrix
from jaxglm.inputs.options import Options, given_options, refuse
from jaxglm.results.base import make_table
from jaxglm.results.outcomes import explain


def scan(
    X: Any,
    y: Any,
    candidates: Any,
    family: str | Family = "gaussian",
    *,
    method: str = "score",
    intercept: bool = True,
    **options: Unpack[Options],
) -> Any:
    """Test each column of `candidates` as one more term beside the controls `X`.

    >>> scan(covariates, disease, genotypes, "binomial").sort_values("p_value")

    Args:
        X: the controls, as in `fit`. None for an intercept alone.
        y: the response.
        candidates: a dense or sparse matrix, or a table. A NaN in it leaves that row out of that one test.
        family: any with one linear predictor.
        method: "score" tests every candidate from a single null fit, and estimates it by one scoring step.
            "refit" fits each in full, with Firth's penalty where a binomial or Poisson candidate separates.
        intercept: whether to add one.
        **options: see `Options`.

    Returns:
        A table of `candidate`, `estimate`, `se`, `statistic`, `p_value`, `p_adjusted` and `status`.
    """
    options = given_options(options)
    with eager_settings():
        X = np.empty((len(y), 0)) if X is None else X
        return _scan(from_arrays(X, y, family, intercept, options), candidates, method, options)


def glm_scan(
    formula: str,
    data: Any,
    candidates: Any,
    family: str | Family = "gaussian",
    *,
    method: str = "score",
    **options: Unpack[Options],
) -> Any:
    """`scan` with the response and controls given by a formula. `candidates` may be a list of column names."""
    options = given_options(options)
    with eager_settings():
        named = isinstance(candidates, list | tuple) and all(isinstance(name, str) for name in candidates)
        specification = from_formula(formula, data, family, options, reserved=candidates if named else ())
        if named:
            candidates = {name: specification.frame.column(name, "candidates").numbers_or_nan() for name in candidates}
        return _scan(specification, candidates, method, options)


def _scan(specification: Specification, candidates: Any, method: str, options: Options) -> Any:
    if method not in ("score", "refit"):
        raise ValueError(f"method must be 'score' or 'refit', not {method!r}")
    refuse(options, "a scan", "by", "shrink", "penalty", "keep_data", "cov", "cluster", "absorb")
    if method == "score" and options.get("firth"):
        raise ValueError("firth cannot be used with method='score'; use method='refit'")
    matrix = Matrix("candidates", candidates, specification.frame)
    prepared = specification.prepare(options)
    check_size(len(prepared.batch.sample.y), 4 * len(prepared.terms), len(prepared.terms))
    if prepared.model.family.predictors:
        raise ValueError(f"a scan needs one linear predictor, and the {prepared.model.family.name} family has several")
    null = fit_batch(prepared._replace(batch=dataclasses.replace(prepared.batch, progress=False)), options)
    if problem := explain(prepared.study(null, specification.recipe), 0):
        if null.status[0] != "separation":
            raise ValueError(f"a scan needs a fit of the controls alone. {problem}")
        warn(f"In the fit of the controls alone: {problem}", SeparationWarning)

    matrix.keep(prepared.batch.sample.source_rows, copy=False)
    estimate, se, df, status = (score_scan if method == "score" else refit_scan)(null, matrix, options.get("progress"))
    failed = Counter(status[~np.isfinite(se) & (status != "constant") & (status != "aliased")].tolist())
    if failed:
        counts = ", ".join(f"{count:,} {word}" for word, count in failed.most_common())
        warn(f"{failed.total():,} of {len(status):,} candidates have no test: {counts}.", ConvergenceWarning)
    statistic = estimate / se
    p_value = 2 * special.stdtr(df, -abs(statistic))
    columns = {"candidate": matrix.labels.to_numpy(), "estimate": estimate, "se": se, "statistic": statistic}
    columns |= {"p_value": p_value, "p_adjusted": benjamini_hochberg(p_value), "status": status}
    return make_table(columns, specification.recipe.library)
