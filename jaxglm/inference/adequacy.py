"""Variance inflation and pseudo-R²."""

from typing import Any

import numpy as np

from jaxglm.inference.estimates import Estimates
from jaxglm.inference.refits import refit
from jaxglm.inputs.roles import PlacedTerm

_PSEUDO_R2 = ("deviance", "mcfadden", "cox_snell", "nagelkerke")


def variance_inflation(estimates: Estimates, terms: list[PlacedTerm]) -> dict[str, np.ndarray]:
    """Fox and Monette's generalised factor, shape (groups, terms). Each part of a two-part model is taken alone."""
    df, log_factor = np.zeros((estimates.count, len(terms)), int), np.zeros((estimates.count, len(terms)))
    relations = estimates.relations[..., estimates.relations.any((0, 1))]
    for part in {term.part for term in terms}:
        slopes = estimates.coefficients_in(np.concatenate([term.columns for term in terms if term.part == part]))
        root = estimates.raw.root[..., estimates.positions[slopes]]
        used = (np.isfinite(estimates.coef[:, slopes]) & estimates.has_errors[:, None]) & root.any(1)
        root = np.where(used[:, None], root / np.linalg.norm(root, axis=1, keepdims=True), 0)
        # A triangular factor of the coefficients' correlations keeps twice the digits of the correlations.
        factor = _triangle(np.concatenate([root, np.eye(slopes.sum()) * ~used[:, None]], 1))
        inverse = np.linalg.inv(factor).mT
        for number, term in enumerate(terms):
            if term.part == part:
                chosen = estimates.coefficients_in(term.columns)
                own = chosen[slopes]
                found = _log_volume(factor[..., own]) + _log_volume(inverse[..., own])
                df[:, number] = (~estimates.aliased[:, chosen]).sum(1)
                found[(used[:, own].sum(1) < df[:, number]) | (df[:, number] == 0)] = np.nan
                log_factor[:, number] = np.where(
                    _is_collinear(relations, estimates.model.layout.intercept, term), np.inf, 2 * found
                )
    return {"df": df, "vif": np.exp(log_factor), "adjusted": np.exp(log_factor / (2 * df))}


def _triangle(vectors: np.ndarray) -> Any:
    return np.linalg.qr(vectors, "r")


def _log_volume(vectors: np.ndarray) -> np.ndarray:
    return np.log(abs(_triangle(vectors).diagonal(0, 1, 2))).sum(1)


def _is_collinear(relations: np.ndarray, intercept: np.ndarray, term: PlacedTerm) -> Any:
    """In which fits an exact relation ties the term to another one."""
    others = ~intercept
    others[term.columns] = False
    return np.any(relations[:, term.columns].any(1) & relations[:, others].any(1), 1)


def pseudo_r2(estimates: Estimates, kind: str | None) -> np.ndarray:
    """Against the model with intercepts and offsets alone."""
    family = estimates.family
    kind = kind or ("deviance" if family.has_deviance else "cox_snell")
    if kind not in _PSEUDO_R2:
        raise ValueError(f"kind must be one of {', '.join(map(repr, _PSEUDO_R2))}, not {kind!r}")
    needs = {
        "a deviance": kind != "deviance" or family.has_deviance,
        "a likelihood": kind == "deviance" or family.has_density,
        "a response that is a count or a class": kind in ("deviance", "cox_snell") or family.is_discrete,
    }
    if lacking := [need for need, has in needs.items() if not has]:
        raise ValueError(f"the {kind} pseudo-R² needs {lacking[0]}, which the {family.name} family lacks")
    if kind == "deviance":
        return 1 - estimates.deviance / estimates.null_deviance
    null = _null_loglik(estimates)
    if kind == "mcfadden":
        return 1 - estimates.loglik / null
    cox_snell = -np.expm1(2 * (null - estimates.loglik) / estimates.nobs)
    return cox_snell if kind == "cox_snell" else cox_snell / -np.expm1(2 * null / estimates.nobs)


def _null_loglik(estimates: Estimates) -> np.ndarray:
    """With the dispersion and the extras estimated afresh."""
    family, model = estimates.family, estimates.model
    if family.has_deviance and not family.free_dispersion and not (family.extras and family.null_holds_extras):
        return estimates.loglik - (estimates.null_deviance - estimates.deviance) / 2
    estimates.require_whole("this kind of pseudo_r2")
    slopes = estimates.coefficients_in(np.flatnonzero(~model.layout.intercept))
    return refit(estimates, slopes, model=model.replace(penalty=None)).loglik
