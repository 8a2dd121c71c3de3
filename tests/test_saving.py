import copy
import datetime
import decimal
import enum
import io
import json
import pickle
import re
import uuid
import zipfile
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import jax
import jax.numpy as jnp
import joblib
import numpy as np
import optax
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from saved_cases import CASES, DATA, EDGES, FOLDER, NEW, ROBUST, X, answers, band, identity, robust_loglik

import jaxglm as jg
from jaxglm.storage import archive
from jaxglm.storage.models import _read_family, _write_family
from jaxglm.storage.sections import Section
from jaxglm.storage.supplies import Supplies


def saved(result):
    result.save(file := io.BytesIO())
    return io.BytesIO(file.getvalue())


def stored(name):
    return jg.load(FOLDER / "1" / f"{name}.jaxglm", **CASES[name].supplies)


def edited(name, change):
    """A stored file whose document has been changed."""
    file = io.BytesIO()
    with zipfile.ZipFile(FOLDER / "1" / f"{name}.jaxglm") as source, zipfile.ZipFile(file, "w") as target:
        document = json.loads(source.read("model.json"))
        change(document)
        for member in source.namelist():
            target.writestr(member, json.dumps(document) if member == "model.json" else source.read(member))
    return file


def assert_identical(found, result, case):
    assert type(found) is type(result) and str(found) == str(result)
    np.testing.assert_equal(answers(found, case), answers(result, case))


@pytest.mark.parametrize("version", range(1, archive.VERSION + 1))
@pytest.mark.parametrize("name", CASES)
def test_every_version_loads_and_gives_its_answers(name, version):
    case, file = CASES[name], FOLDER / str(version) / f"{name}.jaxglm"
    model, expected = jg.load(file, **case.supplies), json.loads(file.with_suffix(".json").read_text(encoding="utf-8"))
    found = answers(model, case)
    assert [found.pop(key) for key in ("names", "status")] == [expected["names"], expected["status"]]
    for key, values in found.items():
        assert_allclose(values, expected[key], rtol=1e-6 if name == "arrays" else 1e-10, atol=1e-14, err_msg=key)
    assert_identical(jg.load(saved(model), **case.supplies), model, case)
    assert_identical(pickle.loads(pickle.dumps(model)), model, case)


@pytest.mark.parametrize("name", ["transforms", "shrunk"])
def test_a_new_fit_survives_a_file_pickle_joblib_and_deepcopy(name, tmp_path):
    case = CASES[name]
    model = case.fit()
    model.save(tmp_path / "model")
    joblib.dump(model, tmp_path / "dumped")
    copies = [pickle.loads(pickle.dumps(model)), joblib.load(tmp_path / "dumped"), copy.deepcopy(model)]
    for found in [jg.load(tmp_path / "model", **case.supplies), *copies]:
        assert_identical(found, model, case)
    for found in copies:
        assert_array_equal(found.fitted, model.fitted)


def test_what_is_stored_of_special_fits():
    assert isinstance(stored("polars").tidy(), pl.DataFrame) and "clustered" in str(stored("polars"))
    assert stored("absorbed").absorbed_effects()["effect"].tolist()[2] == -np.inf
    assert "45 rows with missing" in str(stored("responses")["second"])
    assert ("c", datetime.date(2024, 2, 1)) in stored("segments")
    assert "Segment: g = b" in str(stored("one_segment"))
    best = (validated := stored("cross_validation")).best
    assert_allclose(best.predict(NEW), validated.predict(NEW), rtol=1e-3)
    with pytest.raises(ValueError, match="matrix-free"):
        _ = stored("matrix_free").se


def test_rows_come_back_through_data():
    model = jg.glm("y ~ bs(x, df=4) + g", DATA, weights="w")
    loaded = jg.load(saved(model))
    with pytest.raises(ValueError, match="pass data="):
        loaded.residuals()
    assert_allclose(loaded.residuals(data=DATA), model.residuals())
    pd.testing.assert_frame_equal(loaded.predict_interval(NEW), model.predict_interval(NEW), check_exact=True)
    with pytest.raises(ValueError, match="rows that the model was fitted to"):
        loaded.with_data(DATA[1:])
    with pytest.raises(ValueError, match="never saw: 'z'"):
        loaded.predict(NEW.assign(g="z"))
    rows = DATA[DATA.k > 0]
    assert len(stored("shrunk").with_data(rows).pooled.fitted) == len(rows)


def test_a_file_holds_no_training_value_and_saving_changes_nothing():
    model = jg.glm("y ~ I(x**2) + np.log(w)", DATA)
    encoder = model._study.recipe.encoders[0]
    with zipfile.ZipFile(saved(model)) as file:
        content = b"".join(map(file.read, file.namelist()))
    for value in DATA[["x", "w", "y"]].to_numpy().ravel():
        assert value.tobytes() not in content and repr(float(value)).encode() not in content
    assert len(encoder._probes) == 2 and len(model.fitted) == len(DATA)
    assert b'"a"' not in zipfile.ZipFile(FOLDER / "1" / "one_segment.jaxglm").read("model.json")


def test_a_term_that_depends_on_other_rows_still_refuses_to_predict():
    loaded = jg.load(saved(model := jg.glm("y ~ I(x - x.mean())", DATA)))
    with pytest.raises(ValueError, match="depends on the other rows"):
        loaded.predict(NEW)
    assert_allclose(loaded.with_data(DATA).fitted, model.fitted)


MOMENTS = pd.date_range("2024-03-30", periods=3, tz="Europe/Paris")
LABELS = {
    "integers": [7, -1, 2**40],
    "floats": np.float32([0.1, np.inf, 2]),
    "booleans": [True, False, True],
    "dates": [datetime.date(2024, 1, day) for day in (1, 2, 3)],
    "timestamps": MOMENTS.tz_localize(None),
    "zoned": MOMENTS,
    "periods": pd.period_range("2024-01", periods=3, freq="M"),
    "durations": MOMENTS - MOMENTS[0],
    "intervals": pd.cut([0.5, 1.2, 2], EDGES),
    "tuples": pd.Categorical.from_codes([0, 1, 2], pd.Index([("a", 1), ("a", 2), ("b",)], tupleize_cols=False)),
}


@pytest.mark.parametrize("kind", LABELS)
def test_labels_keep_their_type(kind):
    data = DATA.assign(label=pd.Series(LABELS[kind]).iloc[DATA.k % 3].array)
    model, fits = jg.glm("y ~ C(label)", data), jg.glm("y ~ x", data, by="label")
    assert_array_equal(jg.load(saved(model)).predict(data), model.predict(data))
    loaded = jg.load(saved(fits))
    assert repr(loaded.labels) == repr(fits.labels)
    assert_array_equal(loaded.predict(data), fits.predict(data))


def test_other_plain_data_round_trips():
    values = [
        *(b"\x00", decimal.Decimal("1.10"), uuid.UUID(int=5), {1}, frozenset([2]), range(1, 9, 2), float("nan")),
        *(
            datetime.time(3, 4),
            datetime.timedelta(1, 2, 3),
            datetime.datetime(2024, 7, 1, tzinfo=ZoneInfo("Asia/Tokyo")),
        ),
        *({1: (2,)}, {"$type": "float"}, np.datetime64("2024-01"), np.timedelta64(3, "D"), np.int8(3), np.str_("a")),
        *(np.array(["a", None]), np.array(["ab"]), pd.Series([1.5], ["a"])),
    ]
    archive.write(file := io.BytesIO(), {"values": values})
    assert repr(archive.read(file)["values"]) == repr(values)


@pytest.mark.parametrize("name", jg.families.BUILT_IN)
def test_every_family_round_trips(name):
    fixed = {"negative_binomial": "theta", "tweedie": "power", "beta": "precision", "student_t": "df"}
    parameter = fixed.get(name.removeprefix("zero_inflated_"))
    levels = {"levels": [3, "b", (1, 2)]} if name in ("multinomial", "ordinal") else {}
    for parameters in [levels, *[{parameter: 1.7}] * bool(parameter)]:
        family = jg.families.resolve(jg.families.BUILT_IN[name](**parameters), np.float32)
        archive.write(file := io.BytesIO(), _write_family(family, Supplies()))
        assert _read_family(Section(archive.read(file)), np.dtype(np.float32), None) == family


def test_the_callers_values_are_stored_and_their_functions_are_asked_for():
    settings, tools = SimpleNamespace(cap=1.2), SimpleNamespace(band=band)  # noqa: F841
    model = jg.glm("y ~ np.minimum(w, settings.cap) + tools.band(w) + band(x + 1) + g.str.upper()", DATA)
    functions = {"tools.band": tools.band, "band": band}
    with pytest.raises(ValueError, match=re.escape("pass functions={'band': band, 'tools.band': tools.band}")):
        jg.load(saved(model))
    with pytest.raises(ValueError, match="nothing called log"):
        jg.load(saved(model), functions=functions | {"log": np.log})
    assert_array_equal(jg.load(saved(model), functions=functions).predict(NEW), model.predict(NEW))


def test_a_custom_family_must_be_the_same_one():
    file = FOLDER / "1" / "custom.jaxglm"
    with pytest.raises(ValueError, match="pass family="):
        jg.load(file)
    with pytest.raises(ValueError, match="does not compute what it did"):
        jg.load(file, family=jg.Family(robust_loglik, jnp.exp, extras=ROBUST.definition.extras))
    with pytest.raises(ValueError, match="the custom one that it was fitted with"):
        jg.load(file, family=jg.Family(robust_loglik, identity, extras={"scale": 2.0}))
    with pytest.raises(ValueError, match="takes no family="):
        jg.load(FOLDER / "1" / "firth.jaxglm", family=ROBUST)


def test_a_custom_family_of_jax_functions_can_be_pickled():
    family = jg.families.resolve(jg.Family(inverse_link=jnp.exp, variance=identity), np.float32)
    assert pickle.loads(pickle.dumps(family)) == family


class Colour(enum.Enum):
    RED, BLUE = 1, 2


def test_what_could_not_be_loaded_is_not_saved(tmp_path):
    (file := tmp_path / "model").write_bytes(b"before")
    data = DATA.assign(colour=pd.Categorical.from_codes(DATA.k % 2, list(Colour)))
    for formula, reason in [("y ~ colour", "type Colour"), ("y ~ w.apply(np.log)", r"attribute \.apply")]:
        with pytest.raises(ValueError, match=f"cannot save.*{reason}"):
            jg.glm(formula, data).save(file)
    assert file.read_bytes() == b"before" and list(tmp_path.iterdir()) == [file]


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def fail(descriptor):
        raise OSError("disk full")

    (file := tmp_path / "model").write_bytes(b"before")
    monkeypatch.setattr("os.fsync", fail)
    with pytest.raises(OSError, match="disk full"):
        stored("firth").save(file)
    assert file.read_bytes() == b"before" and list(tmp_path.iterdir()) == [file]


@pytest.mark.parametrize(
    ("code", "more", "reason"),
    [
        ("print(x)", {}, "the name print"),
        ("x.__class__", {}, "the attribute .__class__"),
        ("x.to_csv()", {}, "the attribute .to_csv"),
        ("x.map(lambda v: v)", {}, "the syntax Lambda"),
        ("[abs][0](x)", {}, "a call of"),
        ("np.log(x)", {}, "the attribute .log"),
        ("np.load(x)", {"functions": {"np.load": "numpy.load"}}, "be an allowed function"),
        ("x.to_csv()", {"values": {"x.to_csv": 1}}, "uses x.to_csv"),
        ("a.__dict__", {"values": {"a.__dict__": 1}}, "uses a.__dict__"),
        ("abs(`is instance`)", {}, "the name is_instance"),
        ("scale(x, _state={})", {}, "the argument _state"),
        ("scale(x)", {}, r"have the state of scale\(x\)"),
    ],
)
def test_a_formula_outside_the_allow_list_is_refused(code, more, reason):
    factor = {"code": code, "role": "expression", "levels": None, "columns": ["x"], "logical": False}
    factor |= {"values": {}, "functions": {}} | more
    with pytest.raises(ValueError, match=reason):
        jg.load(edited("firth", lambda document: document["inputs"]["designs"][0]["factors"].append(factor)))


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda document: document.update(version=99), "version 99.*upgrade jaxglm"),
        (lambda document: document.update(format="other"), "not a file that jaxglm saved"),
        (lambda document: document.update(kind="segments"), "inputs.by must be present"),
        (lambda document: document["names"].pop(), "names must have 2 items"),
        (lambda document: document["fits"].pop("root"), "fits.root must be present"),
        (lambda document: document["fits"].update(root=document["fits"]["parameters"]), "root must have shape"),
        (lambda document: document["fits"].update(status=["fine"]), "status must hold only"),
        (lambda document: document["fits"]["root"].update(of=["absent.npy"]), "inconsistent"),
        (lambda document: document["model"]["family"].update(name="resolve"), "name must be one of"),
    ],
)
def test_a_newer_or_inconsistent_file_is_refused(change, reason):
    with pytest.raises(ValueError, match=f"cannot load.*{reason}"):
        jg.load(edited("firth", change))


def test_a_truncated_damaged_or_foreign_file_is_refused():
    whole = (FOLDER / "1" / "firth.jaxglm").read_bytes()
    np.savez(arrays := io.BytesIO(), x=X)
    flipped = whole[:200] + bytes([whole[200] ^ 1]) + whole[201:]
    for content in (b"", whole[:-30], whole[:900], flipped, arrays.getvalue(), pickle.dumps(X)):
        with pytest.raises(ValueError, match="not a file that jaxglm saved"):
            jg.load(io.BytesIO(content))


def test_a_pickle_holds_the_rows_once_and_on_the_host(monkeypatch):
    random = np.random.default_rng(0)
    tall, y = random.normal(size=(70_001, 7)), random.poisson(2, 70_001).astype(float)
    models = [jg.fit(tall, y, "poisson")]
    with monkeypatch.context() as patch, jax.enable_x64(True):
        patch.setattr(jax, "default_backend", lambda: "gpu")
        models.append(jg.fit(*jax.device_put((tall, y)), "poisson"))
    for model in models:
        content = pickle.dumps(model)
        assert len(content) < 1.15 * (tall.nbytes + y.nbytes) and b"jax._src" not in content
        assert_allclose(pickle.loads(content).fitted, model.predict(tall), rtol=1e-12)


def test_a_bootstrap_and_an_optimiser_can_be_pickled():
    model = jg.fit(X, DATA.y)
    draws = model.bootstrap(5, seed=0)
    assert_array_equal(pickle.loads(pickle.dumps(draws)).conf_int(), draws.conf_int())
    estimates = model._study.estimates
    estimates.controls = estimates.controls.replace(solver=optax.adam(0.1))
    for found in (pickle.loads(pickle.dumps(model)), jg.load(saved(model))):
        assert found._study.estimates.controls.solver == "lbfgs"
