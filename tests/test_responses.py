"""Responses given as labels, counts of successes, and classes."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxglm as jg

ROWS = 90
RNG = np.random.default_rng(0)
X = RNG.normal(size=ROWS)
EVENT = X + RNG.logistic(size=ROWS) > 0
TRIALS = RNG.integers(1, 5, ROWS)
SUCCESSES = RNG.binomial(TRIALS, 1 / (1 + np.exp(-X)))
CLASS = RNG.integers(0, 3, ROWS)


def fit(y, family="binomial", **options):
    return jg.glm("outcome ~ x", {"outcome": y, "x": X}, family, **options)


def spelt(event, other):
    return np.where(EVENT, event, other)


@pytest.mark.parametrize(
    ("y", "event"),
    [
        (EVENT, "True"),
        (pd.array(EVENT, "boolean"), "True"),
        (EVENT.astype(object), "True"),
        (spelt("yes", "no"), "yes"),
        (spelt("Yes", "no"), "Yes"),
        (spelt("TRUE", "false"), "TRUE"),
        (spelt("Y", "n"), "Y"),
        (spelt("1", "0"), "1"),
        (spelt("unsure", "no"), "unsure"),
        (spelt("a lot", "no"), "a lot"),
        (spelt("dead", "Alive"), "dead"),
        (spelt("W", "T"), "W"),
        (spelt("some", "none"), "some"),
        (pl.Series(spelt("yes", "no")), "yes"),
        (pl.Series(spelt("bad", "good"), dtype=pl.Enum(["good", "bad"])), "bad"),
        (pd.Categorical(spelt("yes", "no"), ["yes", "no"]), "yes"),
        (pd.Categorical(spelt("bad", "good"), ["good", "unused", "bad"]), "bad"),
        (pd.Categorical(spelt(1.0, 0.0), [1.0, 0.0]), "1.0"),
    ],
)
def test_the_event_is_the_affirmative_or_else_the_second_level(y, event):
    model = fit(y)
    assert_allclose(model.coef, fit(EVENT.astype(float)).coef)
    assert f"Event:   {event}\n" in str(model)


def test_letter_case_and_padding_do_not_make_more_outcomes():
    mixed = np.where(np.arange(ROWS) % 2, spelt("YES", "No "), spelt(" yes", "no"))
    assert_allclose(fit(mixed).coef, fit(EVENT).coef)


def test_arrays_and_expressions_follow_the_same_rule():
    expected = fit(EVENT).coef
    assert_allclose(jg.fit(X, spelt("yes", "no").tolist(), "binomial").coef, expected)
    assert_allclose(jg.glm("I(s == 'a') ~ x", {"s": spelt("a", "b"), "x": X}, "binomial").coef, expected)


def test_a_missing_label_drops_its_row():
    y = [None, np.nan, "", *spelt("yes", "no")[3:]]
    assert_allclose(fit(y).coef, jg.fit(X[3:], EVENT[3:], "binomial").coef)


def test_counts_with_trials_are_proportions_with_weights():
    counts, proportions = fit(SUCCESSES, trials=TRIALS), fit(SUCCESSES / TRIALS, weights=TRIALS)
    for name in ("coef", "se", "loglik", "fitted"):
        assert_allclose(getattr(counts, name), getattr(proportions, name))


def test_a_row_with_no_trials_is_left_out():
    some = np.arange(ROWS) > 0
    model = fit(SUCCESSES * some, trials=TRIALS * some)
    assert model.nobs == ROWS - 1
    assert_allclose(model.coef, jg.fit(X[1:], SUCCESSES[1:], "binomial", trials=TRIALS[1:]).coef)


def test_classes_take_their_order_from_the_family_the_column_or_sorting():
    labels, order = np.array(["low", "mid", "high"])[CLASS], ["low", "mid", "high"]
    numbered = fit(CLASS.astype(float), "multinomial")
    assert numbered.family.classes == (0, 1, 2)
    assert fit(labels, "multinomial").family.classes == ("high", "low", "mid")
    for model in (
        fit(pd.Categorical(labels, order), "multinomial"),
        fit(labels, jg.families.multinomial(levels=order)),
    ):
        assert_allclose(model.coef, numbered.coef)
        assert_array_equal(model.predict(scale="class"), np.array(order)[numbered.fitted.argmax(1)])


@pytest.mark.parametrize(
    ("y", "family", "options", "message"),
    [
        (spelt(2, 1), "binomial", {}, "between 0 and 1"),
        (np.array(["a", "b", "c"])[CLASS], "binomial", {}, "two outcomes.*'a', 'b', 'c'"),
        (["n/a", *spelt("yes", "no")[1:]], "binomial", {}, "missing-value marker"),
        (spelt("yes", "NA"), "binomial", {}, "missing-value marker"),
        (spelt("0,5", "0,25"), "binomial", {}, "looks like numbers"),
        (TRIALS + 1, "binomial", {"trials": TRIALS}, "between 0 and trials"),
        (SUCCESSES / TRIALS, "binomial", {"trials": TRIALS}, "whole count"),
        (spelt("yes", "no"), "gaussian", {}, "must be numeric"),
        ([*X[1:], "n/a"], "gaussian", {}, "must be numeric.*: 'n/a'$"),
        ([*X[1:], np.inf], "gaussian", {}, "finite"),
        (X, "poisson", {}, "zero or more"),
        (SUCCESSES, "gamma", {}, "gamma"),
        (X, "multinomial", {}, "whole numbers"),
        (["a"] * ROWS, "multinomial", {}, "2 to 1000 classes"),
        (CLASS, jg.families.multinomial(levels=[0, 1]), {}, "not among the family's levels: 2"),
        (np.array(["low", "mid", "high"])[CLASS], "ordinal", {}, "no order"),
    ],
)
def test_a_response_that_the_family_cannot_take_is_refused_by_name(y, family, options, message):
    with pytest.raises(ValueError, match=f"the response 'outcome'.*{message}"):
        fit(y, family, **options)
