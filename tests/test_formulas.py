"""Formulas give formulaic's columns, and mean on new rows what they meant in the fit."""

import math
import pickle

import formulaic
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxglm as jg

ROWS = 80


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "y": rng.normal(size=ROWS),
            "x": rng.normal(size=ROWS),
            "w": rng.uniform(1, 2, ROWS),
            "k": rng.integers(1, 4, ROWS),
            "flag": rng.random(ROWS) < 0.5,
            "g": rng.choice(["a", "b", "c"], ROWS),
            "h": rng.choice(["n", "s"], ROWS),
        }
    )


def assert_spans(model, data, *columns):
    """The model is least squares on an intercept and these columns."""
    X = np.column_stack([np.ones(len(data)), *columns]).astype(float)
    assert len(model.names) == X.shape[1]
    assert_allclose(model.predict(data), X @ np.linalg.lstsq(X, data.y)[0], atol=1e-9)


@pytest.mark.parametrize(
    "right",
    [
        "1",
        "0 + g",
        "g * h",
        "x:g + flag",
        "h / x",
        "(x + w)**2",
        "C(k) + C(flag) + C(k % 2):x",
        "C(x > 0) + C(k > 1)",
        "C(g, contr.sum)",
        "C(g, contr.treatment('b'))",
        "C(g, levels=['c', 'b', 'a'])",
        "np.log(w) + I(x**2) + {x * w}",
        "scale(x) + center(w)",
        "poly(x, 3)",
        "bs(x, df=4)",
        "I(x > 0) + I(g == 'a')",
    ],
)
def test_names_and_values_are_those_of_formulaic(data, right):
    model, X = jg.glm(f"y ~ {right}", data), formulaic.model_matrix(right, data)
    assert model.names == list(X.columns)
    assert_allclose(model.coef, np.linalg.lstsq(X.to_numpy(float), data.y)[0], atol=1e-9)
    assert_allclose(model.predict(data[3:4]), model.fitted[3:4])


@pytest.mark.parametrize(
    ("term", "column"),
    [
        ("I(~flag)", lambda data: ~data.flag),
        ("I(flag & (x > 0))", lambda data: data.flag & (data.x > 0)),
        ("I(flag + (x > 0))", lambda data: data.flag.astype(int) + (data.x > 0)),
        ("I(g > 'a')", lambda data: data.g != "a"),
        ("I(g + h == 'an')", lambda data: (data.g == "a") & (data.h == "n")),
        ("g.map({'a': 1, 'b': 2, 'c': 5})", lambda data: data.g.map({"a": 1, "b": 2, "c": 5})),
        ("np.where(x > 0, 'up', 'down')", lambda data: data.x > 0),
        ("pd.cut(x, [-99, -9, 0, 9])", lambda data: data.x > 0),
        ("I(h + ')' == 's)')", lambda data: data.h == "s"),
        ("I(center(x) * center(x))", lambda data: (data.x - data.x.mean()) ** 2),
        ("I(Q('x').abs())", lambda data: abs(data.x)),
        ("w.map(lambda v: v**ROWS / 2**ROWS)", lambda data: (data.w / 2) ** ROWS),
        ("exp10(x)", lambda data: 10**data.x),
        ("sqrt(w)", lambda data: data.w**0.5),
    ],
)
def test_expressions_mean_what_they_say(data, term, column):
    assert_spans(jg.glm(f"y ~ {term}", data), data, column(data))


def test_the_callers_values_and_functions_are_those_at_the_fit(data):
    def hinge(values, knot):
        return np.maximum(values - knot, 0)

    knot = 0.5
    model = jg.glm("y ~ hinge(x, knot)", data)
    knot = -1.0  # noqa: F841
    assert_spans(model, data, hinge(data.x, 0.5))


def test_a_fit_that_uses_numpy_can_be_pickled(data):
    assert_spans(pickle.loads(pickle.dumps(jg.glm("y ~ np.log(w)", data))), data, np.log(data.w))


def test_the_callers_names_hide_neither_columns_nor_functions(data):
    C, log, w = 1.0, math.log, 3.0  # noqa: F841
    assert_spans(jg.glm("y ~ C(h) + log(w)", data), data, data.h == "s", np.log(data.w))


def test_columns_named_like_functions_or_keywords(data):
    data = data.assign(C=data.x, log=data.k, **{"class": data.h})
    model = jg.glm("y ~ C + log + log(w) + C(Q('class'))", data)
    assert_spans(model, data, data.x, data.k, np.log(data.w), data.h == "s")


@pytest.mark.parametrize("name", ["it's", '5" disc', "a\\b", "cost (usd", "m²", "µg/l", "class", "e", "1"])
@pytest.mark.parametrize("term", ["`{0}`", "scale(Q({0!r}))", "I(center(`{0}`) * exp(0 * `{0}`) + 0 * (g == 'e'))"])
def test_a_column_may_have_any_name(data, name, term):
    data = data.rename(columns={"x": name})
    model = jg.glm(f"y ~ {term.format(name)}", data)
    assert_spans(model, data, data[name])
    assert_allclose(model.predict(data[3:4]), model.fitted[3:4])


def test_names_that_differ_only_in_signs_stay_apart(data, tmp_path):
    data = data.assign(**{"CD4+": data.x, "CD4-": data.w, "CD4+ n": data.k})
    model = jg.glm("y ~ center(`CD4+ n` + `CD4+` * `CD4-`)", data)
    model.save(tmp_path / "model")
    assert_spans(jg.load(tmp_path / "model"), data, data.k + data.x * data.w)
    with pytest.raises(ValueError, match=r"differ only in signs; write Q\('CD4-'\)"):
        jg.glm("y ~ center(`CD4+`) + center(`CD4-`)", data)


def test_a_factor_with_a_quote_in_its_name_keeps_its_levels(data):
    model = jg.glm("""y ~ C(Q("k's"))""", data.rename(columns={"k": "k's"}))
    assert_allclose(model.marginal_effects()["estimate"], model.coef[1:])


@pytest.mark.parametrize("term", ["g", "C(g)"])
def test_a_level_that_starts_with_underscores_keeps_its_column(data, term):
    data["g"] = data.g.map({"a": "A", "b": "B", "c": "__other__"})
    assert_spans(jg.glm(f"y ~ {term}", data), data, data.g == "B", data.g == "__other__")


def test_a_dot_leaves_out_the_response_and_the_columns_of_options(data):
    assert jg.glm("log(w) ~ . - y - g - h", data, weights="k", by="flag").names == ["Intercept", "x"]
    assert jg.glm("scale(y) ~ .", data[["y", "x"]]).names == ["Intercept", "x"]
    assert jg.glm("y ~ .", data[["y", "x", "w"]].set_axis(["y", 0, 1], axis=1)).names == ["Intercept", "0", "`1`"]
    assert jg.glm("y ~ .", data[["y", "x"]], cluster=["x", "z"] * (ROWS // 2)).names == ["Intercept", "x"]
    assert jg.glm("y ~ .^2 - k", data[["y", "x", "w", "k"]], weights="k").names == ["Intercept", "x", "w", "x:w"]


def test_transforms_learn_from_the_complete_rows(data):
    data.loc[0, "x"], data.loc[1, "y"] = np.nan, np.nan
    assert_allclose(jg.glm("y ~ scale(x)", data).coef, jg.glm("y ~ scale(x)", data[2:]).coef)


def test_codes_that_a_float_cannot_hold_stay_distinct(data):
    assert_allclose(jg.glm("y ~ C(k)", data.assign(k=data.k + 2**60)).coef, jg.glm("y ~ C(k)", data).coef)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("~ x", "one response"),
        ("y + x ~ g", r"wrap arithmetic in I\("),
        ("y ~ y + x", "response y on both sides"),
        ("y ~ 0", "no columns"),
        ("y ~ x | g", "pass by="),
        ("y ~ two words", "backticks"),
        ("y ~ C(class)", r"Q\('class'\)"),
        ("y ~ x + x**2", r"write I\(x\*\*2\)"),
        ("y ~ log(w)^2", r"write I\(log\(w\)\*\*2\)"),
        ("y ~ I(x^2)", r"write \*\* for a power"),
        ("y ~ log(Sepal.Length)", "backticks: `Sepal.Length`"),
        ("y ~ x + offset(w)", "pass offset="),
        ("cbind(k, w) ~ x", "pass trials="),
        ("y ~ factor(k)", r"write C\("),
        ("y ~ . - flg", "'flg'.*did you mean 'flag'"),
        ("y ~ I(2 * flg)", "'flg'.*did you mean 'flag'"),
        ("y ~ I(x * data.w)", "'data', which has a value for each row"),
        ("y ~ log(x)", r"log\(x\) must be finite"),
        ("y ~ log(2)", "a value for each row"),
        ("y ~ pd.cut(x, [0, 1, 9])", "is undefined in"),
        ("y ~ C(g, levels=['a', 'b'])", "not among the levels given: 'c'"),
    ],
)
def test_faulty_formulas_are_refused_with_the_cause(data, formula, message):
    with pytest.raises(ValueError, match=message):
        jg.glm(formula, data.assign(**{"Sepal.Length": data.w}))
