"""Tables as people bring them give the same fit as a clean one."""

from datetime import date
from decimal import Decimal

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxglm as jg

ROWS = 60
FORMULA = "y ~ x + count + flag + region"


@pytest.fixture
def clean():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "y": rng.normal(size=ROWS),
            "x": rng.integers(-40, 40, ROWS) / 8,  # exact in every float type
            "count": rng.integers(1, 5, ROWS),
            "flag": rng.random(ROWS) < 0.5,
            "region": rng.choice(["south", "east", "north"], ROWS),
            "w": rng.uniform(1, 2, ROWS),
        }
    )


def assert_same_fit(found, expected):
    assert_allclose(found.coef, expected.coef, rtol=1e-9)
    assert_allclose(found.se, expected.se, rtol=1e-9)
    assert found.nobs == expected.nobs


def cast_polars(frame, **dtypes):
    return pl.from_pandas(frame).cast(dtypes)


FORMS = {
    "nullable": lambda frame: frame.convert_dtypes(),
    "arrow dtypes": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "objects": lambda frame: frame.astype(object),
    "narrow numbers": lambda frame: frame.astype({"x": "float32", "count": "uint8"}),
    "sparse": lambda frame: frame.astype({"x": pd.SparseDtype(float)}),
    "decimals": lambda frame: frame.assign(x=frame.x.map(Decimal)),
    "decimals among floats": lambda frame: frame.assign(x=[Decimal(frame.x[0]), *frame.x[1:]]),
    "unused levels": lambda frame: frame.astype({"region": pd.CategoricalDtype(["a", "east", "north", "o", "south"])}),
    "arrow dictionary dtype": lambda frame: frame.astype(
        {"region": pd.ArrowDtype(pa.dictionary(pa.int8(), pa.string()))}
    ),
    "duplicated index": lambda frame: frame.set_axis([7] * len(frame)),
    "shuffled index": lambda frame: frame.set_axis(np.random.default_rng(1).permutation(len(frame))),
    "polars": pl.from_pandas,
    "polars lazy": lambda frame: pl.from_pandas(frame).lazy(),
    "polars categorical": lambda frame: cast_polars(frame, region=pl.Categorical),
    "polars enum": lambda frame: cast_polars(frame, region=pl.Enum(["a", "east", "north", "south"])),
    "polars wide numbers": lambda frame: cast_polars(frame, count=pl.Int128, x=pl.Decimal(10, 3)),
    "arrow": pa.table,
    "arrow dictionary": lambda frame: pa.table(frame.astype({"region": "category"})),
    "dict of lists": lambda frame: frame.to_dict("list"),
    "dict of arrays": lambda frame: {name: column.to_numpy() for name, column in frame.items()},
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_table_fits_and_predicts_alike(clean, form):
    expected, table = jg.glm(FORMULA, clean, weights="w"), FORMS[form](clean)
    found = jg.glm(FORMULA, table, weights="w")
    assert found.names == expected.names == ["Intercept", "x", "count", "flag", "region[T.north]", "region[T.south]"]
    assert_same_fit(found, expected)
    assert_allclose(expected.predict(table), expected.fitted)
    assert_allclose(found.predict(clean), expected.fitted)


@pytest.mark.parametrize("form", ["nullable", "arrow dtypes", "objects", "polars", "arrow", "dict of lists"])
def test_rows_missing_any_used_value_are_dropped_together(clean, form):
    holed = clean.convert_dtypes().assign(unused=None)
    for row, name in enumerate(clean.columns):
        holed.loc[row, name] = None
    holed.loc[6] = None
    found = jg.glm(FORMULA, FORMS[form](holed), weights="w")
    assert_same_fit(found, jg.glm(FORMULA, clean[7:], weights="w"))
    assert "7 " in next(line for line in str(found).splitlines() if "missing values" in line)


def test_polars_nan_and_blank_text_are_missing(clean):
    table = pl.from_pandas(clean).with_columns(
        x=pl.Series([np.nan, None, *clean.x[2:]]), region=pl.Series(["east", "east", "", "  ", *clean.region[4:]])
    )
    assert_same_fit(jg.glm(FORMULA, table), jg.glm(FORMULA, clean[4:]))


def test_a_level_seen_only_in_dropped_rows_gets_no_coefficient(clean):
    clean.loc[0, ["y", "region"]] = np.nan, "abroad"
    assert_same_fit(jg.glm(FORMULA, clean), jg.glm(FORMULA, clean[1:]))


@pytest.mark.parametrize("convert", [pd.DataFrame, pa.table])
def test_declared_order_of_levels_is_kept(clean, convert):
    ordered = clean.astype({"region": pd.CategoricalDtype(["south", "north", "east"], ordered=True)})
    assert jg.glm("y ~ region", convert(ordered)).names[1:] == ["region[T.north]", "region[T.east]"]


@pytest.mark.parametrize("formula", ["y ~ a:b", "y ~ I(a * b)"])
@pytest.mark.parametrize(("dtype", "scale"), [("int8", 25), ("int64", 2**40), (object, 10**30)])
def test_products_of_integers_do_not_overflow(clean, formula, dtype, scale):
    big = clean["count"].astype(dtype) * scale
    integers = clean.assign(a=big, b=big[::-1].to_numpy())
    assert_same_fit(jg.glm(formula, integers), jg.glm(formula, integers.astype({"a": float, "b": float})))


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.table])
def test_dates_can_be_levels_and_segments(clean, convert):
    table = convert(clean.assign(day=[date(2020, 1, day) for day in clean["count"]]))
    assert_same_fit(jg.glm("y ~ C(day)", table), jg.glm("y ~ C(count)", clean))
    models = jg.glm("y ~ x", table, by="day")
    assert_same_fit(models[date(2020, 1, 2)], jg.glm("y ~ x", clean[clean["count"] == 2]))
    assert_allclose(models.predict(table), models.fitted)
    assert len(models.glance()) == 4


def test_names_with_spaces_and_accents(clean):
    renamed = clean.rename(columns={"y": "coût total", "w": "poids (kg)", "region": "région"})
    found = jg.glm("`coût total` ~ log(`poids (kg)`) + région", renamed, weights="poids (kg)")
    assert_same_fit(found, jg.glm("y ~ log(w) + region", clean, weights="w"))


@pytest.mark.parametrize(
    ("convert", "kind"), [(pd.DataFrame,) * 2, (pl.from_pandas, pl.DataFrame), (pa.table, pa.Table)]
)
def test_tables_come_back_in_the_library_of_the_input(clean, convert, kind):
    assert isinstance(jg.glm("y ~ x", convert(clean)).tidy(), kind)
    assert isinstance(jg.glm("y ~ x", convert(clean), by="region").glance(), kind)


@pytest.mark.parametrize(
    "convert",
    [np.asarray, np.asfortranarray, np.ma.asarray, jnp.asarray, pl.from_pandas, lambda X: X.to_numpy().tolist()],
)
def test_every_form_of_matrix_fits_alike(clean, convert):
    X = clean[["x", "count"]]
    assert_same_fit(jg.fit(convert(X), clean.y), jg.glm("y ~ x + count", clean))


def test_nan_and_masked_entries_of_arrays_are_missing(clean):
    X, y = clean[["x", "count"]].to_numpy(copy=True), np.ma.masked_array(clean.y, np.arange(ROWS) == 1)
    X[0, 1] = np.nan
    assert_same_fit(jg.fit(X, y), jg.glm("y ~ x + count", clean[2:]))


@pytest.mark.parametrize("convert", [np.asarray, list, pd.Series, pd.DataFrame, pl.Series, pa.array])
def test_options_may_be_values_instead_of_names(clean, convert):
    clean.loc[0, "x"] = np.nan
    found = jg.glm("y ~ x", clean, weights=convert(clean.w), offset=convert(clean["count"]))
    assert_same_fit(found, jg.glm("y ~ x", clean, weights="w", offset="count"))


@pytest.mark.parametrize("number", [2, np.float32(2), np.array(2.0)])
def test_one_number_holds_for_every_row(clean, number):
    assert_same_fit(jg.glm("y ~ x", clean, offset=number), jg.glm("I(y - 2) ~ x", clean))


def test_frequency_weights_repeat_rows(clean):
    repeated = clean.loc[clean.index.repeat(clean["count"])]
    assert_same_fit(jg.glm("y ~ x", clean, weights="w", freq_weights="count"), jg.glm("y ~ x", repeated, weights="w"))


def test_rows_of_weight_zero_count_nowhere_but_are_fitted(clean):
    clean.loc[:4, "w"] = 0
    found = jg.glm(FORMULA, clean, weights="w")
    assert_same_fit(found, jg.glm(FORMULA, clean[5:], weights="w"))
    assert_allclose(found.fitted, found.predict(clean))


def test_editing_the_inputs_after_a_fit_changes_nothing(clean):
    X, y, w, offset = (clean[name].to_numpy(copy=True) for name in (["x"], "y", "w", "x"))
    expected = jg.fit(X.copy(), y.copy(), weights=w.copy(), offset=offset.copy())
    columns = {"x": X[:, 0], "y": y, "w": w, "o": offset}
    models = jg.fit(X, y, weights=w, offset=offset), jg.glm("y ~ x", columns, weights="w", offset="o")
    for array in (X, y, w, offset):
        array[:] = 1
    for model in models:
        assert_same_fit(model, expected)
        assert_allclose(model.fitted, expected.fitted)
        assert_allclose([model.null_deviance, model.aic], [expected.null_deviance, expected.aic])


def test_a_fit_changes_neither_its_inputs_nor_any_global_setting(clean):
    before, settings, errors = clean.copy(), dict(jax.config.values), np.geterr()
    jg.glm("y ~ scale(x) + region", clean, weights="w").predict(clean)
    pd.testing.assert_frame_equal(clean, before)
    assert (dict(jax.config.values), np.geterr()) == (settings, errors)


def test_keep_data_false_keeps_the_statistics_but_not_the_rows(clean):
    kept, lean = jg.glm(FORMULA, clean), jg.glm(FORMULA, clean, keep_data=False)
    assert str(lean) == str(kept)
    assert_array_equal(lean.predict(clean), kept.predict(clean))
    with pytest.raises(ValueError, match="keep_data=False"):
        lean.predict()


def test_a_masked_offset_matrix_leaves_its_rows_out():
    X, y = np.arange(8.0), np.arange(8.0) ** 2
    model = jg.fit(X, y, offset=np.ma.masked_greater(X[:, None], 5))
    assert model.nobs == 6
