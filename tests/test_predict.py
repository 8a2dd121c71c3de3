"""`predict` gives one row for each row, and never a plausible number where it has none."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxglm as jg
from jaxglm.alerts import PredictionWarning

ROWS = 90


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "y": rng.poisson(4, ROWS),
            "x": rng.normal(size=ROWS),
            "k": rng.integers(1, 4, ROWS),
            "flag": rng.random(ROWS) < 0.5,
            "g": rng.choice(["a", "b", "c"], ROWS),
            "segment": rng.choice(["north", "south"], ROWS),
            "years": rng.uniform(1, 2, ROWS),
            "shift": rng.normal(size=ROWS) / 10,
        }
    )


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas])
@pytest.mark.parametrize("by", [None, "segment"])
def test_a_row_with_a_missing_input_gives_nan(data, convert, by):
    model = jg.glm("y ~ scale(x) + g", data, "poisson", exposure="years", by=by)
    new = data.drop(columns="y")
    holes = ["x", "g", "years", *[by] * bool(by)]
    for row, name in enumerate(holes):
        new.loc[row, name] = None
    expected = np.where(np.arange(ROWS) < len(holes), np.nan, model.fitted)
    assert_allclose(model.predict(convert(new)), expected)
    assert_allclose(model.predict_interval(convert(new))["estimate"], expected)


def test_no_rows_and_no_complete_rows(data):
    model = jg.glm("y ~ x + g", data)
    assert model.predict(data[:0]).shape == (0,)
    for blank in (None, np.nan):
        assert_array_equal(model.predict(data[:2].assign(g=blank)), [np.nan, np.nan])


def test_single_values_in_a_dict_hold_for_every_row(data):
    model = jg.glm("y ~ x + g", data)
    expected = model.predict({"x": [1.0, 2.0], "g": ["b", "b"]})
    assert_allclose(model.predict({"g": "b", "x": [1.0, 2.0]}), expected)
    assert_allclose(model.predict({"x": 1, "g": "b"}), expected[:1])


def test_levels_are_matched_by_value(data):
    model = jg.glm("y ~ g + C(k) + C(flag)", data)
    recoded = data.astype({"g": pd.CategoricalDtype(["z", "c", "b", "a"]), "k": float, "flag": int})
    assert_allclose(model.predict(recoded), model.fitted)


@pytest.mark.parametrize(
    ("term", "change", "message"),
    [
        ("g", {"g": "z"}, "column 'g' has levels that the fit never saw: 'z'"),
        ("x:g", {"g": "A"}, "column 'g'.*never saw: 'A'"),
        ("C(g, contr.sum)", {"g": "z"}, "never saw: 'z'"),
        ("C(k)", {"k": 9}, r"C\(k\).*never saw: 9"),
        ("C(k)", {"k": 1.5}, "never saw: 1.5"),
        ("g", {"g": 1}, "column 'g' held labels in the fit, but now holds numbers"),
        ("x", {"x": "1.5"}, "column 'x' held numbers in the fit, but now holds labels"),
        ("flag", {"flag": 7}, "column 'flag' must be true or false"),
        ("x", {"x": np.inf}, "column 'x' must be finite"),
        ("bs(x, df=4)", {"x": 99}, "extrapolation"),
    ],
)
def test_rows_unlike_the_training_rows_are_refused(data, term, change, message):
    with pytest.raises(ValueError, match=message):
        jg.glm(f"y ~ {term}", data).predict(data.assign(**change))


@pytest.mark.parametrize("term", ["I(x - x.mean())", "I(x / x.max())", "I(x > x.median())", "pd.cut(x, 3)"])
def test_a_term_that_depends_on_other_rows_fits_but_does_not_predict(data, term):
    model = jg.glm(f"y ~ {term}", data)
    assert np.isfinite(model.fitted).all()
    with pytest.raises(ValueError, match="depends on the other rows"):
        model.predict(data[:5])


def test_offset_and_exposure_columns_are_remembered(data):
    model = jg.glm("y ~ x", data, "poisson", offset="shift", exposure="years")
    rate = np.exp(model.coef[0] + model.coef[1] * data.x)
    assert_allclose(model.predict(data), rate * np.exp(data["shift"]) * data.years)
    assert_allclose(model.predict(data, "link"), np.log(model.fitted))
    assert_allclose(model.predict(data, offset=0, exposure=1), rate)
    assert_allclose(model.predict(data[["x"]], offset=data["shift"], exposure=data.years), model.fitted)


@pytest.mark.parametrize("option", ["offset", "exposure"])
def test_new_rows_need_an_offset_exactly_if_the_fit_had_one(data, option):
    for source, new in [("years", data[["x"]]), (data.years, data)]:
        with pytest.raises(ValueError, match=f"pass {option}="):
            jg.glm("y ~ x", data, "poisson", **{option: source}).predict(new)
    with pytest.raises(ValueError, match=f"the fit had no {option}"):
        jg.glm("y ~ x", data, "poisson").predict(data, **{option: 1})


@pytest.mark.parametrize("absent", ["a", "c"])
def test_a_level_that_its_segment_never_had_gives_nan_and_a_warning(data, absent):
    unseen = (data.segment == "south") & (data.g == absent)
    models = jg.glm("y ~ x + g", data[~unseen], by="segment")
    with pytest.warns(PredictionWarning, match=f"{unseen.sum()} because the training rows cannot estimate"):
        found = models.predict(data)
    assert_array_equal(np.isnan(found), unseen)
    assert_allclose(found[~unseen], models.fitted)


def test_an_aliased_fit_predicts_only_rows_that_keep_the_dependence(data):
    model = jg.glm("y ~ x + twice", data.assign(twice=2 * data.x))
    with pytest.warns(PredictionWarning):
        found = model.predict({"x": 1, "twice": [2, 3]})
    assert_allclose(found, [model.coef[:2].sum(), np.nan])


def test_an_unseen_segment_is_refused(data):
    with pytest.raises(ValueError, match="no segment 'west' of segment"):
        jg.glm("y ~ x", data, by="segment").predict(data.assign(segment="west"))


def test_a_table_is_matched_by_name_and_a_matrix_by_position(data):
    model = jg.fit(data[["x", "k"]], data.y)
    assert_allclose(model.predict(data[["g", "k", "x"]]), model.fitted)
    assert_allclose(model.predict(data[["x", "k"]].to_numpy()), model.fitted)
    with pytest.raises(ValueError, match="X must have 2 columns"):
        model.predict(np.ones((4, 3)))
    with pytest.raises(ValueError, match="column 'k'"):
        model.predict(data[["x"]])


@pytest.mark.parametrize("scale", ["response", "link"])
def test_gaps_in_a_matrix_are_found_even_where_they_change_no_mean(data, scale):
    X = np.column_stack([data.x, data.k, np.zeros(ROWS)])
    fit = jg.fit(X, data.flag, "binomial")
    complete, holed = fit.predict(X, scale), X.copy()
    assert_allclose(complete, fit.predict(scale=scale))
    holed[3, 2] = np.nan  # in the aliased column
    assert_array_equal(fit.predict(holed, scale), np.where(np.arange(ROWS) == 3, np.nan, complete))
    holed[3] = np.inf, 1, 0  # its mean would be exactly 0 or 1
    with pytest.raises(ValueError, match="infinite in row 3, column 0"):
        fit.predict(holed, scale)
