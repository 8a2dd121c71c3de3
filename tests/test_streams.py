import itertools
import pickle
import threading

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from formulaic.transforms import stateful_transform
from stream_data import ROWS, assert_same_fit, visits

import jaxglm as jg
from jaxglm.inputs import census, limits, order_statistics, records

DATA = visits()
X = np.column_stack(
    [DATA[["age", "dose", "years", "ward"]], *(DATA["region"] == r for r in ("north", "south")), DATA.w]
)
Y = DATA["y"].to_numpy()
SLICES = [slice(*ends) for ends in itertools.pairwise([0, 0, 1, 8, 8, 60, 700, ROWS])]


@pytest.fixture(autouse=True)
def shrink_every_buffer(monkeypatch):
    """So that a few hundred rows are many parts, and far more than the sample."""
    monkeypatch.setattr(records, "PART_CELLS", 32 * 256)
    monkeypatch.setattr(census, "SAMPLE_CELLS", 2048)
    monkeypatch.setattr(order_statistics, "WINDOW", 200)


def chunked(X, y, **rows):
    return lambda: ({"X": X[own], "y": y[own], **{name: v[own] for name, v in rows.items()}} for own in SLICES)


def write(data, folder):
    for number, own in enumerate(SLICES[1:]):
        data[own].to_parquet(folder / f"{number}.parquet", row_group_size=500)
    return folder


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return write(DATA, tmp_path_factory.mktemp("visits"))


@pytest.mark.parametrize(
    ("rows", "options"),
    [
        ({"weights": "w", "exposure": "years"}, {"cov": "HC3"}),
        ({"freq_weights": "w", "offset": "years"}, {"cov": "HC1"}),
        ({"cluster": ["clinic", "region"]}, {"cov": "observed"}),
    ],
)
def test_chunks_of_any_size_give_the_fit_of_all_the_rows(rows, options):
    rows = {name: DATA[source].to_numpy() for name, source in rows.items()}
    found = jg.fit_chunks(chunked(X, Y, **rows), "poisson", **options)
    wanted = jg.fit(X, Y, "poisson", **rows, **options)
    assert_same_fit(found, wanted)
    assert str(found).splitlines()[-3:-1] == str(wanted).splitlines()[-3:-1]
    np.testing.assert_allclose(pickle.loads(pickle.dumps(found)).with_data((X, Y), **rows).fitted, wanted.fitted)


def test_a_source_may_fill_one_buffer_again_and_is_read_a_few_times():
    passes = []

    def chunks():
        passes.append(threading.current_thread())
        matrix, response = np.empty((10, X.shape[1])), np.empty(10)
        for first in range(0, ROWS, 10):
            matrix[:], response[:] = X[first : first + 10], Y[first : first + 10]
            yield matrix, response

    found = jg.fit_chunks(chunks, "poisson")
    assert_same_fit(found, jg.fit(X, Y, "poisson"))
    assert passes == [threading.current_thread()] * (found.steps + 3)


def test_sparse_chunks_give_the_dense_fit():
    sparse = scipy.sparse.csr_array(np.eye(40)[DATA["clinic"].str[1:].astype(int), 1:] * DATA[["years"]].to_numpy())
    assert_same_fit(jg.fit_chunks(chunked(sparse, Y), "poisson"), jg.fit(sparse.toarray(), Y, "poisson"))


def test_aliasing_and_separation_are_found_in_a_stream():
    design, y = X.copy(), Y * (DATA["region"] != "north").to_numpy()
    design[:, -1] = X[:, 0] - X[:, 2]
    with pytest.warns(jg.SeparationWarning):
        found, wanted = jg.fit_chunks(chunked(design, y), "poisson"), jg.fit(design, y, "poisson")
    assert found.coef[5] == -np.inf and np.isnan(found.coef[-1])
    assert_same_fit(found, wanted)


def test_a_response_label_may_first_appear_late():
    labels = np.where((Y > 1) & (np.arange(ROWS) > 400), "admitted", "sent home")
    found = jg.fit_chunks(chunked(X, labels), "binomial")
    assert_same_fit(found, jg.fit(X, labels, "binomial"))
    assert "sent home" in str(found)


@pytest.mark.parametrize(
    "terms",
    [
        "region + risk + C(ward) + center(age):scale(dose) + I(age > 0)",
        "bs(dose, df=5) + poly(standardize(age), 2)",
        "cr(age, df=3, constraints='center') + bs(years, df=4, lower_bound=0.7, extrapolation='clip')",
    ],
)
def test_levels_and_transforms_come_out_as_in_memory(files, terms):
    options = {"exposure": "years", "weights": "w", "cluster": "clinic"}
    found, wanted = (jg.glm(f"y ~ {terms}", data, "poisson", **options) for data in (files, DATA))
    assert_same_fit(found, wanted)
    np.testing.assert_allclose(found.predict(str(files / "*.parquet")), wanted.predict(DATA), rtol=1e-7)
    np.testing.assert_allclose(found.with_data(files).fitted, wanted.fitted, rtol=1e-7)


def test_files_may_differ_in_schema_and_take_columns_from_their_folders(tmp_path):
    data = pl.from_pandas(DATA).with_columns(pl.col("risk").cast(pl.String).cast(pl.Enum(["low", "high"])))
    data = data.with_columns(dose=pl.when(pl.col("region") != "east").then("dose"), site=pl.col("age") > 0)
    data = data.with_columns(site=pl.col("site").replace_strict({True: "a", False: "b"})).sort("risk", descending=True)
    for (site, region), part in data.group_by("site", "region"):
        (tmp_path / f"site={site}").mkdir(exist_ok=True)
        part = part.drop("site").with_columns(dose=None) if region == "east" else part.drop("site")
        part = part.select(part.columns[::-1]).cast({"ward": pl.Float64}) if region == "north" else part
        part.write_parquet(tmp_path / f"site={site}" / f"{region}.parquet")
    formula = "y ~ age + dose + years + ward + risk + site + region"
    assert_same_fit(jg.glm(formula, tmp_path, "poisson"), jg.glm(formula, data, "poisson"))


@stateful_transform
def ranked(x, _state=None):
    return np.searchsorted(_state.setdefault("sorted", np.sort(x)), x)


@pytest.mark.parametrize("term", ["I(age - age.mean())", "I(age > age.median())", "np.cumsum(years)", "ranked(age)"])
def test_a_term_that_cannot_be_exact_is_refused_by_name(files, term):
    with pytest.raises(ValueError, match="not all in one table") as raised:
        jg.glm(f"y ~ {term}", files, "poisson")
    assert term in str(raised.value)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-100]), r"cannot read '.*4\.parquet'"),
        (lambda path: DATA.drop(columns="age").to_parquet(path), r"4\.parquet' has no column 'age'"),
        (lambda path: DATA.assign(age="old").to_parquet(path), r"'age' holds labels in .*4\.parquet', but numbers"),
        (lambda path: DATA.assign(y=-1).to_parquet(path), r"4\.parquet', column 'y' must be"),
    ],
)
def test_a_bad_file_is_named(tmp_path, spoil, message):
    spoil(write(DATA, tmp_path) / "4.parquet")
    with pytest.raises(ValueError, match=message):
        jg.glm("y ~ age", sorted(tmp_path.iterdir()), "poisson")


@pytest.mark.parametrize(
    ("later", "message"),
    [
        (chunked(X, np.append(Y[:-1], 99)), "chunk 6 is not what it was"),
        (chunked(X[:, [1, 0, 2, 3, 4, 5, 6]], Y), "chunk 2 is not what it was"),
        (chunked(X + (np.arange(ROWS) == 600)[:, None], Y), "chunk 5 is not what it was"),
        (lambda: [], "ends before chunk 0"),
        (lambda: [*chunked(X, Y)(), (X, Y)], "chunk 7 has rows that are new"),
    ],
)
def test_a_source_that_changes_is_an_error(later, message):
    sources = itertools.chain([chunked(X, Y)], itertools.repeat(later))
    with pytest.raises(ValueError, match=message):
        jg.fit_chunks(lambda: next(sources)(), "poisson")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda _: jg.fit_chunks(chunked(X, Y)()), "not a generator"),
        (lambda _: jg.fit_chunks(lambda: [X]), "chunk 0 must be a pair"),
        (lambda _: jg.fit_chunks(lambda: [(X[:0], Y[:0])]), "no rows are left"),
        (lambda _: jg.fit_chunks(lambda: [(X, Y), (X[:, 1:], Y)]), "in chunk 1, X must have 7 columns"),
        (lambda _: jg.fit_chunks(lambda: [(X, Y), {"X": X, "y": Y, "weights": Y}]), "weights holds numbers in chunk 1"),
        (lambda _: jg.fit_chunks(chunked(X, Y, wieghts=Y)), "the key 'wieghts'"),
        (lambda _: jg.fit_chunks(chunked(X, Y), weights=Y), "put it in each chunk"),
        (lambda _: jg.fit_chunks(chunked(X, Y), keep_data=True), "keep_data=True cannot"),
        (lambda files: jg.glm("y ~ age", files, by="region"), "by cannot"),
        (lambda files: jg.glm("y ~ age", files, absorb="clinic"), "absorb cannot"),
        (lambda files: jg.glm("y ~ age", files / "*.pq"), "no Parquet file matches"),
    ],
)
def test_misuse_is_refused(files, call, message):
    with pytest.raises((TypeError, ValueError, FileNotFoundError), match=message):
        call(files)


def test_ordered_levels_must_agree_between_files(tmp_path):
    for name, levels in {"a": ["low", "high"], "b": ["high", "low"]}.items():
        DATA.assign(risk=pd.Categorical(DATA["risk"].astype(str), levels, ordered=True)).to_parquet(tmp_path / name)
    with pytest.raises(ValueError, match="'risk' is ordered as low, high in some rows"):
        jg.glm("y ~ risk", tmp_path)


def test_an_interrupt_stops_the_reading_and_leaves_no_thread(capsys):
    before, counter = set(threading.enumerate()), itertools.count(1)

    def chunks():
        for chunk in chunked(X, Y)():
            if next(counter) == 3 * len(SLICES):
                raise KeyboardInterrupt
            yield chunk

    with pytest.raises(KeyboardInterrupt):
        jg.fit_chunks(chunks, "poisson", progress=True)
    assert next(counter) == 3 * len(SLICES) + 1 and "pass 3" in capsys.readouterr().err
    assert all(thread.name.startswith("jaxglm") for thread in set(threading.enumerate()) - before)  # the idle pool


def test_a_wide_lasso_sees_every_row(monkeypatch):
    monkeypatch.setattr(limits, "WORKING_SET_COEFFICIENTS", 2)
    found, wanted = (
        fit(*rows, "poisson", penalty=jg.lasso(0.02))
        for fit, rows in ((jg.fit_chunks, [chunked(X, Y)]), (jg.fit, [X, Y]))
    )
    np.testing.assert_allclose(found.coef, wanted.coef, atol=1e-6)
