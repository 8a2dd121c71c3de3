"""Inputs that defeat other GLM software, on every path that a fit can take."""

import contextlib
import math
from typing import Any

import jax
import numpy as np
import pandas as pd
import pytest
from formulaic import model_matrix
from numpy.testing import assert_allclose
from reference_cases import Case, assert_matches, each, family_of, fit_case, frame_of, read_cases

import jaxglm as jg
from jaxglm.execution.lanes import tile_shape
from jaxglm.execution.tall import is_tall

REFUSED = [case for case in read_cases("hard") if "error" in case["expect"]]
FITTED = [case for case in read_cases("hard") if "error" not in case["expect"]]


def with_families(*families: tuple[str, str]) -> list[Case]:
    """Each family compiles anew on each path, so the paths share them out."""
    return [case for case in FITTED if (case["family"]["name"], case["family"]["link"]) in families]


COMMON = with_families(("poisson", "log"), ("binomial", "logit"))


def fit_expecting_status(case: Case, frame: pd.DataFrame, **options: Any) -> Any:
    separated = case["expect"]["status"] == "separation"
    with pytest.warns(jg.SeparationWarning) if separated else contextlib.nullcontext():
        return fit_case(case, frame, **options)


def repeated(frame: pd.DataFrame, copies: int) -> pd.DataFrame:
    """Each row's copies stand together, which is the worst order for a sample."""
    return frame.loc[frame.index.repeat(copies)]


def assert_matches_repeated(fit: jg.Fit, case: Case, copies: int) -> None:
    expect = dict(case["expect"])
    if "se" in expect:
        variance = 1 / copies
        if fit.family.free_dispersion:
            variance = (fit.nobs / copies - fit.df_model) / fit.df_resid
        expect["se"] = {name: se and se * math.sqrt(variance) for name, se in expect["se"].items()}
    expect |= {key: copies * expect[key] for key in ("deviance", "nobs") if key in expect}
    assert_matches(fit, expect, case["rtol"])


def check_groups(case: Case, sizes: list[int]) -> np.ndarray:
    """Fit shuffled groups of about these sizes, each made of copies of the case. Returns their true sizes."""
    frame = frame_of(case)
    copies = np.array(sizes) // len(frame)
    groups = pd.concat([repeated(frame, count).assign(segment=label) for label, count in enumerate(copies)])
    fits = fit_expecting_status(case, groups.sample(frac=1, random_state=0), by="segment")
    for label, count in enumerate(copies):
        assert_matches_repeated(fits[label], case, count)
    return copies * len(frame)


@each(FITTED)
def test_alone(case: Case) -> None:
    assert_matches(fit_expecting_status(case, frame_of(case)), case["expect"], case["rtol"])


@each(REFUSED)
@pytest.mark.parametrize("by_group", [False, True])
def test_bad_input_is_refused_by_name(case: Case, by_group: bool) -> None:
    frame = frame_of(case)
    with pytest.raises(ValueError, match=case["expect"]["error"][0]):
        fit_case(case, frame, by=frame.index.to_numpy() % 2 if by_group else None)


@each(COMMON + with_families(("gamma", "log")))
def test_in_equal_groups(case: Case) -> None:
    check_groups(case, [128] * 3)


@each(COMMON + with_families(("gamma", "inverse")))
def test_in_ragged_groups(case: Case) -> None:
    sizes = check_groups(case, [4000, 700] + [128] * 24)
    assert tile_shape(sizes, parameters=8, row_cost=1).ragged


# Tiles also compile for each number of columns.
@each([case for case in COMMON + with_families(("binomial", "log")) if len(case["expect"].get("coef", ())) <= 3])
def test_in_tiles(case: Case) -> None:
    frame = frame_of(case)
    copies = 90_000 // len(frame)
    fit = fit_expecting_status(case, repeated(frame, copies))
    assert is_tall(fit.nobs, len(fit.names))
    assert_matches_repeated(fit, case, copies)


@each(COMMON)
def test_solve_agrees(case: Case) -> None:
    expect, frame = case["expect"], frame_of(case).drop(columns="note", errors="ignore").dropna()
    floats = dict.fromkeys(frame.select_dtypes(["number", bool]), float)
    y, X = model_matrix(case["formula"], frame.astype(floats))
    # Padding with rows of weight zero and aliased columns lets the cases of a family share one program.
    rows, columns = 64 - len(X), 6 - X.shape[1]
    options = {name: frame[column].to_numpy(float) for name, column in case.get("options", {}).items()}
    options = {"weights": np.ones(len(X)), "offset": np.zeros(len(X))} | options
    with jax.enable_x64():
        solution = jg.solve(
            np.pad(X.to_numpy()[:, 1:], [(0, rows), (0, columns)]),
            np.pad(y.to_numpy()[:, 0], (0, rows)),
            family_of(case),
            **{name: np.pad(values, (0, rows)) for name, values in options.items()},
        )
    assert bool(solution.converged) == (expect["status"] == "converged")
    if "coef" in expect:
        coef = np.where(solution.aliased, np.nan, solution.coef)[: X.shape[1]]
        assert_allclose(coef, np.array([expect["coef"][name] for name in X.columns], float), rtol=case["rtol"])
