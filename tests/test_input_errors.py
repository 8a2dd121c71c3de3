"""Ambiguous, mismatched or oversized input is refused, with the argument and the cause."""

import itertools
import time

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import jaxglm as jg
from jaxglm.inputs import limits

ROWS = 60


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "y": rng.poisson(3, ROWS),
            "income": rng.normal(size=ROWS),
            "years": rng.uniform(1, 2, ROWS),
            "copies": rng.integers(1, 4, ROWS),
            "region": rng.choice(["north", "south"], ROWS),
        }
    )


def cycled(labels):
    return list(itertools.islice(itertools.cycle(labels), ROWS))


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas])
@pytest.mark.parametrize(
    "labels",
    [
        ["1,5", "2,25", "3"],
        ["1,200", "950", "2,400"],
        ["1 200", "1'300", "1.400,5"],
        ["1", "2", "n/a"],
        ["1.5", "2.5", "?"],
        ["$1.50", "(2.00)", "3%"],
        ["0.6", "0.7", "0.9", "1.3", "<0.5"],
    ],
)
def test_measurements_saved_as_text_are_a_factor_only_on_request(data, labels, convert):
    table = convert(data.assign(dose=cycled(labels)))
    with pytest.raises(ValueError, match=r"column 'dose' is text that looks like numbers.*write C\(dose\)"):
        jg.glm("y ~ dose", table)
    assert len(jg.glm("y ~ C(dose)", table).names) == len(labels)


@pytest.mark.parametrize("labels", [["0", "1", "2", "3+"], ["18-25", "26-40", "41+"], ["a", "b", "unknown"]])
def test_labels_with_digits_or_markers_are_an_ordinary_factor(data, labels):
    assert len(jg.glm("y ~ group", data.assign(group=cycled(labels))).names) == len(labels)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (cycled([1.0, np.inf]), "must be finite"),
        (cycled([1j, 2]), "complex"),
        (cycled([[1], [2]]), "one number or label"),
        (cycled(["north", "north ", "south"]), "differ only by spaces"),
        (cycled(["caf\u00e9", "cafe\u0301"]), "how their letters are encoded"),
        (pd.date_range("2020", periods=ROWS), "convert them to numbers"),
        (pd.date_range("2020", periods=ROWS).date, "convert them to numbers"),
        (pd.date_range("2020", periods=ROWS).astype(str), "60 different labels in 60 rows"),
        (np.nan, "in 60"),
    ],
)
def test_a_faulty_column_is_named(data, values, message):
    with pytest.raises(ValueError, match=f"column 'faulty'.*{message}"):
        jg.glm("y ~ income + faulty", data.assign(faulty=values))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data[:0], "no rows"),
        (lambda data: data.rename(columns={"income": "Incomes"}), "'income'.*did you mean 'Incomes'"),
        (lambda data: data.set_index("income"), "'income'.*reset_index"),
        (lambda data: data[["y", "income", "income"]], "'income'.*2 of that name"),
        (lambda data: {"y": data.y, "income": data.income[:5]}, "'income' has 5 values, but the data have 60"),
    ],
)
def test_a_faulty_table_is_refused(data, change, message):
    with pytest.raises(ValueError, match=message):
        jg.glm("y ~ income", change(data))


@pytest.mark.parametrize("option", ["weights", "freq_weights", "offset", "exposure", "trials", "by"])
def test_an_option_that_does_not_line_up_is_named(data, option):
    family, shuffled = "binomial" if option == "trials" else "poisson", data.years.sort_values()
    for source, message in [
        ("yeers", "did you mean 'years'"),
        (np.ones(5), "5 values, but the data have 60 rows"),
        (shuffled, "index in another order"),
        (shuffled.to_frame(), "index in another order"),
    ]:
        with pytest.raises(ValueError, match=f"{option}.*{message}"):
            jg.glm("y ~ income", data, family, **{option: source})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": "income"}, r"weights \(column 'income'\) must be finite and not negative"),
        ({"freq_weights": -1}, "freq_weights must be finite and not negative"),
        ({"weights": "region"}, "weights.*must be numeric"),
        ({"weights": 0}, "no rows are left"),
        ({"offset": np.inf}, "offset must be finite"),
        ({"offset": ["income", "years"]}, "offset must have 1 column"),
        ({"exposure": "income"}, "exposure.*zero or more"),
        ({"exposure": 0}, "exposure must be above zero wherever the response is not zero"),
        ({"exposure": "years", "family": "gaussian"}, "exposure needs a log link"),
        ({"trials": "copies"}, "trials is for binomial"),
        ({"zero": "~ income"}, "zero is for"),
        ({"firth": True, "penalty": jg.ridge(1)}, "firth cannot be combined with penalty"),
        ({"start": [0]}, "start must have 2 values"),
        ({"dtype": int}, "dtype"),
        ({"family": "poison"}, "unknown family 'poison'"),
    ],
)
def test_a_faulty_option_is_named(data, options, message):
    with pytest.raises(ValueError, match=message):
        jg.glm("y ~ income", data, **{"family": "poisson", **options})


def test_arguments_of_the_wrong_type(data):
    with pytest.raises(TypeError, match="unknown option 'weight'; did you mean 'weights'"):
        jg.glm("y ~ income", data, weight="years")
    with pytest.raises(TypeError, match="data must be"):
        jg.glm("y ~ income", data.to_numpy())
    with pytest.raises(TypeError, match="formula must be text"):
        jg.glm(None, data)
    with pytest.raises(TypeError, match="y must have a value for each row"):
        jg.fit(data[["income"]], "y")


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        (np.ones((3, 2)), [1, 2], "y has 2 values, but the data have 3 rows"),
        (np.ones((3, 2)), np.ones((3, 2)), "y must be one-dimensional"),
        (np.ones((3, 2, 2)), [1, 2, 3], "X must be a matrix"),
        ([[1, 2], [3]], [1, 2], "X must be an array with rows of equal length"),
        ([[1, 2], [3, np.inf]], [1, 2], "X must be finite.*row 1, column 1"),
        ([[1, "a"], [3, "b"]], [1, 2], "column 1 of X must be numeric"),
    ],
)
def test_faulty_arrays_are_named(X, y, message):
    with pytest.raises(ValueError, match=message):
        jg.fit(X, y)


@pytest.mark.parametrize("chosen", list(itertools.combinations(["weights", "freq_weights", "offset", "exposure"], 3)))
def test_row_options_combine_with_each_other_and_with_by(data, chosen):
    sources = {"weights": "years", "freq_weights": "copies", "offset": "income", "exposure": "years"}
    options = {name: sources[name] for name in chosen}
    found = jg.glm("y ~ income", data, "poisson", by="region", **options)["north"]

    north = data[data.region == "north"]
    value = {name: north[source] for name, source in options.items()}
    weights = value.get("weights", 1) * value.get("freq_weights", 1)
    offset = value.get("offset", 0) + np.log(value.get("exposure", 1))
    expected = jg.fit(north.income, north.y, "poisson", weights=weights, offset=offset)
    assert_allclose([found.coef, found.se], [expected.coef, expected.se], rtol=1e-7)


@pytest.fixture(scope="module")
def policies():
    number = np.arange(100_000)
    labels = [f"P{each}" for each in number]
    return pd.DataFrame({"y": number % 7, "number": number, "id": labels, "town": number % 500, "shop": number % 999})


@pytest.mark.parametrize("options", [{}, {"by": "town"}])
@pytest.mark.parametrize("term", ["id", "C(id)", "C(number)", "C(town):C(shop)"])
def test_an_id_as_a_factor_is_refused_at_once(policies, term, options):
    started = time.process_time()
    with pytest.raises(ValueError, match=r"too large.*GB.*drop it if it is an ID") as refusal:
        jg.glm(f"y ~ {term}", policies, **options)
    assert f"The term {term} makes" in str(refusal.value)
    assert time.process_time() - started < 2


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ C(shop, contr.helmert)", {}, "Only treatment contrasts"),
        ("y ~ C(town % 100)", {"by": "id"}, "each of 100,000 groups"),
    ],
)
def test_a_model_beyond_the_free_memory_is_refused(policies, monkeypatch, formula, options, message):
    monkeypatch.setattr(limits, "memory_limit", lambda: 10**9)
    with pytest.raises(ValueError, match=r"room for 1\.0 GB") as refusal:
        jg.glm(formula, policies, **options)
    refusal.match(message)
