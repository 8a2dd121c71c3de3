import numpy as np
import polars as pl
import pytest
import scipy.sparse

import jaxglm as jg

random = np.random.default_rng(0)
X = random.normal(size=(300, 2))
CANDIDATES = random.binomial(2, 0.3, (300, 8)).astype(float)
y = (random.random(300) < 1 / (1 + np.exp(1 - X[:, 0] - CANDIDATES[:, 0]))).astype(float)
CANDIDATES[:, 4] = 2
CANDIDATES[:, 5] = 3 * X[:, 1] + 1
CANDIDATES[:, 6] = y * (np.arange(300) < 20)
CANDIDATES[:40, 7] = np.nan


def rao(candidate):
    known = ~np.isnan(candidate)
    mean = jg.fit(X[known], y[known], "binomial").fitted
    design = np.column_stack([np.ones(known.sum()), X[known], candidate[known]])
    variance = np.linalg.inv(design.T * (mean * (1 - mean)) @ design)[-1, -1]
    return candidate[known] @ (y[known] - mean) * np.sqrt(variance)


def test_score_scan_is_raos_test():
    table = jg.scan(X, y, CANDIDATES, "binomial")
    assert table["status"].tolist() == ["tested"] * 4 + ["constant", "aliased", "tested", "tested"]
    tested = [0, 1, 2, 3, 6, 7]
    np.testing.assert_allclose(table["statistic"][tested], [rao(CANDIDATES[:, j]) for j in tested], rtol=1e-6)
    assert table["p_adjusted"][0] < 1e-3 and table["p_adjusted"][4:6].isna().all()


def test_a_shifted_sparse_or_integer_candidate_has_the_same_test():
    plain = CANDIDATES[:, :4]
    expected = jg.scan(X, y, plain, "binomial")["statistic"]
    for form in (plain + 1e9, scipy.sparse.csc_array(plain), plain.astype(np.int8), np.asfortranarray(plain)):
        np.testing.assert_allclose(jg.scan(X, y, form, "binomial")["statistic"], expected, rtol=1e-9)


def test_refits_equal_single_fits_and_use_firth_under_separation():
    table = jg.scan(X, y, CANDIDATES, "binomial", method="refit")
    assert table["status"].tolist() == ["converged"] * 4 + ["constant", "aliased", "firth", "converged"]
    for j in (0, 6, 7):
        alone = jg.fit(np.column_stack([X, CANDIDATES[:, j]]), y, "binomial", firth=j == 6)
        expected = [alone.coef[-1], alone.se[-1], alone.p_value[-1]]
        np.testing.assert_allclose(table.loc[j, ["estimate", "se", "p_value"]].tolist(), expected, rtol=1e-5)


def test_extra_parameters_are_adjusted_for():
    grade = np.digitize(X[:, 0] + CANDIDATES[:, 1] + np.random.default_rng(1).logistic(size=300), [0, 1])
    scanned = jg.scan(X, grade, CANDIDATES[:, 1:2], "ordinal")["statistic"][0]
    fits = jg.fit(np.column_stack([X, CANDIDATES[:, 1]]), grade, "ordinal", by=np.zeros(300))
    assert scanned**2 == pytest.approx(fits.test("x2", "score")["statistic"][0], rel=1e-6)


def test_formula_form_takes_column_names():
    frame = pl.DataFrame({"y": y, "a": X[:, 0], "b": X[:, 1], "first": CANDIDATES[:, 0], "second": CANDIDATES[:, 1]})
    table = jg.glm_scan("y ~ a + b", frame, ["first", "second"], "binomial")
    assert table["candidate"].to_list() == ["first", "second"]
    assert table["statistic"][0] == pytest.approx(rao(CANDIDATES[:, 0]))


@pytest.mark.parametrize(
    ("candidates", "options", "words"),
    [
        (CANDIDATES[1:], {}, "candidates must have 300 rows"),
        (np.where(np.arange(8) == 2, np.inf, CANDIDATES), {}, "column 2 of candidates must be finite"),
        (CANDIDATES, {"method": "wald"}, "method"),
        (CANDIDATES, {"firth": True}, "firth cannot"),
        (CANDIDATES, {"penalty": jg.ridge(1)}, "penalty cannot"),
    ],
)
def test_bad_input_is_refused_by_name(candidates, options, words):
    with pytest.raises(ValueError, match=words):
        jg.scan(X, y, candidates, "binomial", **options)


def test_a_candidate_with_gaps_is_tested_when_the_controls_separate():
    eventless = (y == 0) & (np.arange(300) > 280)
    with pytest.warns(jg.SeparationWarning, match="controls alone"):
        table = jg.scan(np.column_stack([X, eventless]), y, CANDIDATES[:, [0, 7]], "binomial")
    rest = jg.scan(X[~eventless], y[~eventless], CANDIDATES[~eventless][:, [0, 7]], "binomial")
    np.testing.assert_allclose(table["statistic"], rest["statistic"], rtol=1e-6)


def test_a_dot_leaves_the_candidates_out_of_the_controls():
    frame = {"y": y, "a": X[:, 0], "b": X[:, 1], "first": CANDIDATES[:, 0]}
    assert jg.glm_scan("y ~ .", frame, ["first"], "binomial")["statistic"][0] == pytest.approx(rao(CANDIDATES[:, 0]))


def test_tests_of_an_estimated_tweedie_power_are_free_of_the_units():
    random = np.random.default_rng(2)
    amounts = 1000 * random.gamma(random.poisson(2 * np.exp(0.15 * X[:, 1])), 1)
    fits = jg.fit(X, amounts, "tweedie", by=np.zeros(300))
    wald = fits.statistic[0, 2] ** 2
    scanned = jg.scan(X[:, :1], amounts, X[:, 1:], "tweedie")["statistic"][0] ** 2
    assert scanned == pytest.approx(fits.test("x1", "score")["statistic"][0], rel=1e-5)
    assert wald > 5 and [scanned, fits.test("x1")["statistic"][0]] == pytest.approx([wald, wald], rel=0.15)
