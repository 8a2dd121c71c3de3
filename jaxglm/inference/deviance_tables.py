"""Analysis of deviance: terms added in turn, terms dropped singly, and nested fits compared."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import numpy as np

from jaxglm import families
from jaxglm.alerts import ConvergenceWarning, warn
from jaxglm.execution.problem import constant
from jaxglm.inference.batch import Batch
from jaxglm.inference.estimates import Estimates
from jaxglm.inference.refits import held_extras, misfit, refit
from jaxglm.inference.term_tests import Tested, check_likelihood, check_unpenalised, rao, wald
from jaxglm.inputs.roles import PlacedTerm
from jaxglm.model import Controls, Layout, Model

Columns = dict[str, np.ndarray]
_TESTS = ("lr", "f", "score", "wald")


def _check(estimates: Estimates, test: str, feature: str, tests: Sequence[str] = _TESTS) -> None:
    estimates.require_whole(feature)
    if test not in tests:
        raise ValueError(f"test must be one of {', '.join(map(repr, tests))}, not {test!r}")
    check_unpenalised(estimates, feature)
    if test != "wald":
        check_likelihood(estimates, f"{feature} with test={test!r}", "test='wald'" if "wald" in tests else "wald_test")
    if test == "f" and not estimates.family.free_dispersion:
        raise ValueError(f"test='f' needs an estimated dispersion, but the {estimates.family.name} family fixes it")


def _fall(full: Estimates, smaller: Estimates, larger: Estimates, fall: np.ndarray, test: str) -> Columns:
    """The test of what `larger` adds to `smaller`, on the dispersion of `full`."""
    valid, df = smaller.has_errors & larger.has_errors, (larger.df_model - smaller.df_model).clip(0)
    if (full.has_errors & ~valid).any():
        warn("a smaller model did not converge, so its test is NaN", ConvergenceWarning)
    fall = np.where(valid, fall.clip(0) * (df > 0), np.nan)
    statistic = (rao(larger, smaller) if test == "score" else fall) / full.dispersion
    tested = Tested(np.where(df > 0, statistic, np.nan), df, full.df_resid if test == "f" else None)
    return {"df": df, "deviance": fall} | tested.columns


def _stacked(rows: Iterable[Columns]) -> Columns:
    listed = list(rows)
    return {name: np.stack([row[name] for row in listed], 1) for name in listed[0]}


def anova(estimates: Estimates, terms: list[PlacedTerm], test: str) -> Columns:
    """Each term against those before it. Every column has shape (groups, terms)."""
    _check(estimates, test, "anova")
    larger, held, rows = estimates, held_extras(estimates), []
    without = np.zeros(len(estimates.positions), bool)
    for term in reversed(terms):
        chosen = estimates.coefficients_in(term.columns)
        without = without | chosen
        smaller = refit(estimates, without, held)
        if test == "wald":
            rows.append(wald(larger, chosen).columns)
        else:
            left = {"df_resid": larger.df_resid, "resid_deviance": misfit(larger)}
            rows.append(_fall(estimates, smaller, larger, misfit(smaller) - misfit(larger), test) | left)
        larger = smaller
    return _stacked(reversed(rows))


def drop1(estimates: Estimates, terms: list[PlacedTerm], test: str) -> Columns:
    """Each term against all the others."""
    _check(estimates, test, "drop1")

    def dropping(term: PlacedTerm) -> Columns:
        chosen, family = estimates.coefficients_in(term.columns), estimates.family
        if test == "wald":
            return wald(estimates, chosen).columns
        smaller = refit(estimates, chosen, held_extras(estimates))
        row = _fall(estimates, smaller, estimates, misfit(smaller) - misfit(estimates), test)
        if family.has_density:
            row["aic"] = smaller.aic if family.free_dispersion else estimates.aic + row["deviance"] - 2 * row["df"]
        return row

    return _stacked(map(dropping, terms))


def compare(fits: list[Estimates], test: str) -> Columns:
    """Each of some single fits against the one before it. The extras are each fit's own."""
    for estimates in fits:
        _check(estimates, test, "compare", ("lr", "f"))
        if not estimates.has_errors[0]:
            raise ValueError(f"compare needs fits with estimates, but one has the status {estimates.status[0]!r}")
    full = max(fits, key=lambda estimates: estimates.df_model[0])
    if test == "f" and full.family.extras:
        raise ValueError(f"the {full.family.name} family estimates its dispersion by likelihood, so use test='lr'")
    rows = []
    for pair in itertools.pairwise(fits):
        smaller, larger = sorted(pair, key=lambda estimates: estimates.df_model[0])
        _check_comparable(smaller, larger)
        fall = smaller.misfit - larger.misfit
        # With extras the misfit is a likelihood already, which no dispersion should divide.
        row = _fall(full, smaller, larger, fall * (full.dispersion if full.family.extras else 1), test)
        rows.append(row | {"deviance": fall.clip(0)})
    rows.insert(0, dict.fromkeys(rows[0], np.array([np.nan])))
    own = [{"df_resid": e.df_resid, "resid_deviance": e.misfit, "aic": e.aic} for e in fits]
    return _stacked(own) | _stacked(rows)


def _check_comparable(smaller: Estimates, larger: Estimates) -> None:
    flat: Any = [jax.tree.flatten(estimates.family) for estimates in (smaller, larger)]
    (own, form), (other, other_form) = flat
    if form != other_form or not all(map(np.allclose, own, other)):
        both = " and ".join(map(_described, (smaller, larger)))
        raise ValueError(f"nested fits have one family, but these have two, {both}; compare their aic")
    rows, others = smaller.batch.sample, larger.batch.sample
    if len(rows.y) != len(others.y):
        raise ValueError(
            f"the fits have different rows, {len(rows.y):,} and {len(others.y):,} of them. A variable with missing "
            "values leaves rows out of only the models that use it: drop those rows first, and fit both again"
        )
    for name in ("y", "weights", "freq_weights", "trials"):
        if not np.array_equal(getattr(rows, name), getattr(others, name)):
            raise ValueError(f"the fits have different rows: they differ in {'the response' if name == 'y' else name}")
    if not _is_nested(smaller, larger):
        raise ValueError(
            "the fits are not nested: the larger cannot reproduce the predictors of the smaller, so they differ in "
            "their terms, offsets or rows; compare their aic"
        )


def _described(estimates: Estimates) -> str:
    family = estimates.family
    fixed = {name: values for name, values in estimates.aux.items() if name not in (*family.extras, family.scale_name)}
    return str(family) + "".join(f" with {name} {values[0]:.10g}" for name, values in fixed.items())


def _is_nested(smaller: Estimates, larger: Estimates) -> bool:
    """Whether least squares on the larger design reproduces a random predictor of the smaller model."""
    own, sample, layout = smaller.batch.sample.points, larger.batch.sample, larger.model.layout
    random, root, uses = np.random.default_rng(0), smaller.raw.root[0], smaller.model.layout.uses
    # Drawn as the estimates vary, so that every direction counts alike whatever the units of the columns.
    params = random.normal(size=len(root)) @ root * np.sqrt(len(sample.y))
    params += random.normal(size=len(params)) * (smaller.raw.free[0] & ~root.any(0))
    coef, ones = params[: uses.size].reshape(uses.shape), constant(1, len(sample.y))
    targets = np.concatenate([coef @ piece.columns for piece in smaller.predictor.pieces(own)], 1)
    model = Model(families.gaussian(), Layout.of(1, layout.intercept, layout.precision))
    points = sample.points._replace(offset=constant(0, len(sample.y), 1))
    for target, gap, free in zip(targets, (own.offset - sample.points.offset).T, layout.uses, strict=True):
        target = target / (np.linalg.norm(target) or 1) + gap / (np.linalg.norm(gap) or 1) * (abs(gap).max() > 1e-9)
        rows = sample._replace(points=points, y=target, weights=ones, freq_weights=ones, trials=ones)
        batch = Batch(rows, 1, larger.batch.dtype)
        found = batch.fit(model, Controls.of(batch.dtype, "newton"), free=free[None]).estimates
        if not found.pearson[0] < max(1e-12, (100 * layout.precision.max()) ** 2):
            return False
    return True
