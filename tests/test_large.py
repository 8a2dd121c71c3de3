"""Coded factors, sparse matrices, matrix-free fits and absorbed factors each equal the plain dense fit."""

import tracemalloc

import formulaic
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from reference_cases import assert_matches, each, fit_case, read_cases

import jaxglm as jg
from jaxglm.execution import tall
from jaxglm.inputs import limits
from jaxglm.solvers import sampled

RANDOM, ROWS = np.random.default_rng(0), 3000
FRAME = pd.DataFrame({"a": RANDOM.integers(40, size=ROWS), "b": RANDOM.choice([*"pqrs"], ROWS)})
FRAME = FRAME.assign(x=RANDOM.normal(size=ROWS), year=RANDOM.integers(1990, 2020, ROWS), coarse=FRAME.a // 8)
FRAME["y"] = RANDOM.poisson(np.exp(RANDOM.normal(0, 0.5, 40)[FRAME.a] + 0.3 * FRAME.x))
FRAME["gaps"] = FRAME.y.where(~FRAME.a.isin([0, 5]), 0)
FRAME["flag"] = ((FRAME.y == 0) & (FRAME.x > 1)) * 1.0


@pytest.fixture
def as_large(monkeypatch):
    """Call a function as though its rows were many."""

    def call(function, *args, **options):
        with monkeypatch.context() as patch:
            patch.setattr(tall, "_TALL_CELLS", 0)
            return function(*args, **options)

    return call


def assert_same(fit, plain):
    assert fit.status == plain.status
    for name in ("coef", "se", "deviance", "df_resid", "fitted"):
        assert_allclose(getattr(fit, name), getattr(plain, name), rtol=2e-6, atol=1e-8, err_msg=name)


@pytest.mark.parametrize(
    "terms",
    [
        "C(a) * b",
        "0 + b:C(coarse) + x:C(a)",
        "bs(x, df=4):b + C(a, contr.sum)",
        "C(a, contr.treatment(3)):year + 2:b:poly(x, 2)",
        "C(coarse, contr.poly) * C(b, levels=['s', 'r', 'q', 'p', 'o'])",
    ],
)
def test_coded_factors_give_formulaics_names_and_columns(terms):
    expected = formulaic.model_matrix(terms, FRAME)
    specification = jg.api.specification.from_formula(f"y ~ {terms}", FRAME, "poisson", {})
    prepared = specification.prepare({})
    columns = prepared.batch.sample.points.columns
    assert prepared.names == list(expected.columns)
    assert_allclose(columns.gather(slice(None)).T, expected, atol=1e-12)
    assert_allclose(np.eye(columns.width) @ columns.matrix(np.arange(9)), expected[:9].T, atol=1e-12)


def test_a_factor_with_thousands_of_levels_is_never_expanded():
    frame = pd.DataFrame({"g": np.arange(200_000) % 4825, "x": np.arange(200_000.0), "y": 1.0})
    tracemalloc.start()
    prepared = jg.api.specification.from_formula("y ~ C(g) * x", frame, "poisson", {}).prepare({})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(prepared.names) == 9650 and peak < 60e6


def test_coded_factors_equal_the_dense_fit_with_aliasing_bad_scaling_and_robust_errors(as_large):
    formula = "y ~ C(a) + C(coarse) + year + I(year**2) + b:x"
    fit = as_large(jg.glm, formula, FRAME, "poisson", cov="HC3")
    assert fit.aliased.sum() == 4
    assert_same(fit, jg.glm(formula, FRAME, "poisson", cov="HC3"))


@pytest.mark.filterwarnings("ignore::jaxglm.SeparationWarning")
def test_coded_factors_equal_the_dense_fit_under_separation(as_large):
    formula = "gaps ~ C(a) + C(coarse) + year + I(year**2) + b:x"
    fit = as_large(jg.glm, formula, FRAME, "poisson")
    assert fit.status == "separation"
    assert_same(fit, jg.glm(formula, FRAME, "poisson"))


def test_coded_factors_resolve_a_column_that_is_nearly_constant(as_large):
    frame = FRAME.assign(stamp=FRAME.year + 1e10)
    fit, plain = as_large(jg.glm, "y ~ C(a) + stamp", frame, "poisson"), jg.glm("y ~ C(a) + year", frame, "poisson")
    assert_allclose([fit.coef[-1], fit.se[-1]], [plain.coef[-1], plain.se[-1]], rtol=1e-4)


@pytest.mark.filterwarnings("ignore::jaxglm.SeparationWarning")
@pytest.mark.parametrize("response", ["y", "gaps"])
def test_a_wide_fit_that_starts_without_a_hessian_ends_at_the_same_answer(as_large, monkeypatch, response):
    monkeypatch.setattr(sampled, "_MANY_PARAMETERS", 0)
    monkeypatch.setattr(sampled, "_PARAMETERS_PER_PASS", 1 / 4)
    formula = f"{response} ~ C(a) + year"
    assert_same(as_large(jg.glm, formula, FRAME, "poisson"), jg.glm(formula, FRAME, "poisson"))


X = scipy.sparse.hstack([scipy.sparse.random_array((ROWS, 54), density=0.05, rng=1), np.zeros((ROWS, 1))], "csc")


def test_a_sparse_matrix_equals_the_dense_fit_with_missing_values_and_clusters(as_large):
    holed = X.tolil()
    holed[7, 3] = np.nan
    options = {"cluster": [FRAME.a, FRAME.b], "weights": FRAME.coarse}
    fit = as_large(jg.fit, holed, FRAME.y, "poisson", **options)
    assert_same(fit, jg.fit(holed.toarray(), FRAME.y, "poisson", **options))
    assert_allclose(fit.predict(X[:5]), fit.predict(X[:5].toarray()))
    with pytest.raises(ValueError, match="infinite in row 1, column 0"):
        jg.fit(scipy.sparse.csr_array([[0, 1], [np.inf, 0]]), [1, 2])


def test_a_matrix_free_fit_equals_the_dense_fit_and_explains_its_errors(monkeypatch):
    plain, ridged = (jg.fit(X.toarray(), FRAME.y, "poisson", penalty=p) for p in (None, jg.ridge(0.1)))
    monkeypatch.setattr(limits, "MAX_COEFFICIENTS", 10)
    monkeypatch.setattr(limits, "_SPARSE_RIDGE_COEFFICIENTS", 10)
    fit = jg.fit(X, FRAME.y, "poisson")
    assert_allclose(fit.coef, plain.coef, atol=1e-7)
    assert_allclose(fit.standard_errors(["x3", "Intercept", "x54"]), plain.se[[4, 0, 55]], rtol=1e-6)
    assert "Matrix-free" in str(fit) and fit.aic == pytest.approx(plain.aic)
    with pytest.raises(ValueError, match=r"se is not available.*standard_errors\(names\)"):
        _ = fit.se
    with pytest.warns(jg.PredictionWarning):
        assert np.isnan(fit.predict(np.ones((1, 55))))

    fit = jg.fit(X, FRAME.y, "poisson", penalty=jg.ridge(0.1))
    assert_allclose(fit.coef, ridged.coef, atol=1e-7)
    assert_allclose(fit.df_model, ridged.df_model, rtol=0.01)
    with pytest.warns(jg.ConvergenceWarning):
        assert jg.fit(X[:, [0, *range(54)]], FRAME.y, "poisson").status == "singular"


@pytest.mark.parametrize("wide", [False, True])
def test_a_constant_column_of_a_sparse_matrix_is_held_at_zero(wide, as_large, monkeypatch):
    monkeypatch.setattr(limits, "_SPARSE_RIDGE_COEFFICIENTS", 10 if wide else 1000)
    biased = scipy.sparse.hstack([X[:, :54], np.full((ROWS, 1), 3.0)])
    fit, plain = (as_large(jg.fit, matrix, FRAME.y, "poisson", penalty=jg.ridge(0.1)) for matrix in (biased, X))
    assert_allclose(fit.coef, plain.coef, atol=1e-7)


def test_observed_errors_need_no_whole_information_matrix(monkeypatch):
    options = {"family": jg.families.poisson("sqrt"), "cov": "observed"}
    frame = FRAME.assign(y=FRAME.y + 1)
    plain = jg.glm("y ~ C(a) + b + x", frame, **options).se[-1:]
    assert_allclose(jg.glm("y ~ x", frame, absorb=["a", "b"], **options).se, plain, rtol=1e-6)
    monkeypatch.setattr(limits, "MAX_COEFFICIENTS", 10)
    dummies = formulaic.model_matrix("C(a) + b + x", frame, output="sparse").tocsr()[:, 1:]
    assert_allclose(jg.fit(dummies, frame.y, **options).standard_errors("x42"), plain, rtol=1e-6)
    with pytest.raises(ValueError, match="needs leverages, which a matrix-free fit lacks"):
        jg.fit(X, FRAME.y, "poisson", cov="HC3")


def test_what_the_rows_cannot_estimate_is_nan_among_very_many_absorbed_levels():
    rows, random = np.arange(400_000), np.random.default_rng(0)
    frame = pd.DataFrame({"a": rows // 2, "b": rows % 4, "x": random.normal(size=len(rows)), "y": rows % 7})
    frame["age"] = random.normal(size=len(rows))[frame.a]
    fit = jg.glm("y ~ x + age", frame, absorb=["a", "b"])
    with pytest.warns(jg.PredictionWarning):
        found = fit.predict(frame.head(3).assign(b=[0, 2, 2], age=frame.age[:3] + np.array([0, 0, 0.1])))
    assert_allclose(found, [fit.fitted[0], np.nan, np.nan])


def test_wide_lassos_by_segment_tabulate_an_aliased_column():
    wide = np.random.default_rng(0).normal(size=(40, 501)) * (np.arange(501) > 0)
    penalty = jg.lasso(0.5, factors=np.arange(501) > 0)
    table = jg.fit(wide, wide[:, 1], penalty=penalty, by=np.arange(40) % 2).tidy()
    assert table.term[table.estimate.isna()].tolist() == ["x0", "x0"]


@each([case for case in read_cases("groups") if "absorb" in case["options"]])
def test_absorbed_fits_agree_with_r(case):
    assert_matches(fit_case(case), case["expect"], case["rtol"])


def test_an_absorbed_fit_has_a_wald_test_of_each_term_that_no_aliased_one_confounds():
    fit = jg.glm("gaps ~ x + coarse", FRAME, "poisson", absorb=["a", "b"])
    assert_allclose(fit.test("x")["statistic"], fit.statistic[0] ** 2)
    twice = jg.glm("gaps ~ x + I(2 * x)", FRAME, "poisson", absorb=["a", "b"])
    assert np.isnan(twice.test("x")["statistic"]).all()


def test_absorbing_equals_dummies_with_aliased_slopes_clusters_and_predictions():
    options = {"family": "poisson", "cluster": "year", "cov": "HC1"}
    fit = jg.glm("gaps ~ x + coarse", FRAME, absorb=["a", "b"], **options)
    rest = FRAME[~FRAME.a.isin([0, 5])]
    plain = jg.glm("gaps ~ C(a) + b + x + coarse", rest, **options)
    assert fit.names == ["x", "coarse"] and (fit.nobs, fit.df_resid) == (plain.nobs, plain.df_resid)
    assert_allclose([fit.coef, fit.se], [plain.coef[-2:], plain.se[-2:]], rtol=1e-6)
    assert_allclose([fit.aic, fit.null_deviance], [plain.aic, plain.null_deviance], rtol=1e-9)
    assert_allclose(
        fit.predict(FRAME),
        plain.predict(rest)[np.maximum(FRAME.index.isin(rest.index).cumsum() - 1, 0)] * FRAME.index.isin(rest.index),
        rtol=1e-6,
    )

    effects = fit.absorbed_effects().set_index(["factor", "level"]).effect
    assert effects["a", "5"] == -np.inf and "2 of those levels separate" in str(fit)
    assert_allclose(effects["b", "q"] - effects["b", "p"], plain.coef[plain.names.index("b[T.q]")], atol=1e-6)
    with pytest.raises(ValueError, match="never saw: 'new'"):
        fit.predict(FRAME.assign(b="new"))
    with pytest.raises(ValueError, match="predict_interval is not available: a fit with absorb"):
        fit.predict_interval(FRAME)


def test_a_slope_that_separates_is_found_beside_absorbed_factors():
    with pytest.warns(jg.SeparationWarning, match="no finite estimate of flag"):
        fit = jg.glm("y ~ x + flag", FRAME, "poisson", absorb=["a", "b"])
    with pytest.warns(jg.SeparationWarning):
        plain = jg.glm("y ~ C(a) + b + x + flag", FRAME, "poisson")
    assert_allclose([fit.coef, fit.se], [plain.coef[-2:], plain.se[-2:]], rtol=1e-6)
    assert_allclose(fit.fitted, plain.fitted, rtol=1e-6)


@pytest.mark.parametrize("seed", range(6))
def test_the_rank_of_absorbed_factors_is_that_of_their_dummies(seed):
    random = np.random.default_rng(seed)
    first, second = random.integers(25, size=(2, 40))
    codes = [first, second, (first + second) % 7 if seed % 2 else first - second + 25, first // 5][: 2 + seed % 3]
    dummies = np.hstack([np.eye(50)[own] for own in codes])
    rank = jg.inference.absorbed_rank.absorbed_rank(codes, [50] * len(codes))
    assert rank.is_exact and rank.value == np.linalg.matrix_rank(dummies)
    assert_allclose(dummies @ rank.null, 0, atol=1e-12)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"absorb": "a", "by": "b"}, "by cannot be used with absorb"),
        ({"absorb": "a", "cov": "HC3"}, "absorb cannot be used with cov='HC3'"),
        ({"absorb": "c"}, "absorb names the column 'c'"),
        ({"cov": "HC4"}, "cov must be one of"),
        ({"cluster": ["a", "b", "year"]}, "one or two columns"),
        ({"cluster": "a", "penalty": jg.ridge(1)}, "cluster cannot be combined with penalty"),
    ],
)
def test_unsupported_combinations_are_refused(options, words):
    with pytest.raises(ValueError, match=words):
        jg.glm("y ~ x", FRAME, "poisson", **options)


def test_a_fit_that_ends_past_the_edge_of_its_mean_stops_there(as_large):
    X = np.random.default_rng(0).normal(size=(1800, 1))
    y = np.random.default_rng(1).random(1800) < np.exp(X[:, 0] - 1)
    with pytest.warns(jg.ConvergenceWarning):
        fit = as_large(jg.fit, X, y, jg.families.binomial("log"))
    assert fit.status == "boundary" and fit.steps < 50
