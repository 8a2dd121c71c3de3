import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.stats
from batch_data import assert_same_fit, counts

import jaxglm as jg
from benchmarks.discoveries import genes

X, Y = counts(0, 60, 40)
CELLS = np.random.default_rng(1).uniform(0.5, 2, Y.shape)


def test_each_response_equals_its_fit_alone():
    weights = np.r_[0, np.linspace(1, 2, 59)]
    fits = jg.fit_many(X, Y, "poisson", weights=weights, offset=X[:, 0] ** 2 / 10)
    assert fits.labels == list(range(40))
    for j in (0, 17, 39):
        alone = jg.fit(X, Y[:, j], "poisson", weights=weights, offset=X[:, 0] ** 2 / 10)
        assert_same_fit(fits[j], alone)
        np.testing.assert_allclose([fits.deviance[j], fits.aic[j]], [alone.deviance, alone.aic])
        np.testing.assert_allclose(fits.fitted[:, j], alone.fitted)
        np.testing.assert_allclose(fits[j].fitted, alone.fitted)


def test_missing_cells_and_exposures_per_cell():
    gappy, design = Y.copy(), X.copy()
    gappy[:5, 3], gappy[:, 4], design[7, 0] = np.nan, np.nan, np.nan
    with pytest.warns(jg.ConvergenceWarning, match="1 of 40 fits did not converge: 1 no_data"):
        fits = jg.fit_many(design, gappy, "poisson", exposure=CELLS)
    assert fits.nobs[2:5].tolist() == [59, 54, 0]
    assert "no_data" in str(fits[4])
    for j in (2, 3):
        alone = jg.fit(design, gappy[:, j], "poisson", exposure=CELLS[:, j])
        assert_same_fit(fits[j], alone)
        np.testing.assert_allclose(fits.null_deviance[j], alone.null_deviance)
    with pytest.warns(jg.PredictionWarning, match="no estimate"):
        predicted = fits.predict(design, exposure=CELLS)
    np.testing.assert_allclose(predicted[:, 3], alone.predict(design, exposure=CELLS[:, 3]))
    with pytest.raises(ValueError, match="exposure"):
        fits.predict(X)


def test_trials_per_cell():
    trials = Y + np.random.default_rng(2).poisson(3, Y.shape)
    fits = jg.fit_many(X, Y, "binomial", trials=trials)
    assert_same_fit(fits[5], jg.fit(X, Y[:, 5], "binomial", trials=trials[:, 5]))


def test_sparse_tables_and_formulas_give_the_same_fits():
    dense = jg.fit_many(X, Y, "poisson")
    np.testing.assert_allclose(jg.fit_many(X, scipy.sparse.csc_matrix(Y), "poisson").coef, dense.coef)
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "arm": np.where(X[:, 2], "treated", "control")})
    named = jg.glm_many("~ a + b + arm", frame, pd.DataFrame(Y).add_prefix("gene").astype(int), "poisson")
    np.testing.assert_allclose(named["gene7"].coef, dense.coef[7])
    assert named.test("arm", "wald")["response"].tolist() == named.labels


def test_editing_the_responses_afterwards_changes_nothing():
    mine = Y.copy()
    fits = jg.fit_many(X, mine, "poisson")
    mine[:] = 0
    np.testing.assert_allclose(fits.deviance, jg.fit_many(X, Y, "poisson", keep_data=False).deviance)


def test_a_failed_response_disturbs_neither_the_others_nor_the_adjustment():
    broken = Y.copy()
    broken[:, 0], broken[X[:, 2] == 1, 1] = np.nan, 0
    with pytest.warns(jg.ConvergenceWarning, match="2 of 40"):
        fits = jg.fit_many(X, broken, "poisson")
    np.testing.assert_allclose(fits.coef[2:], jg.fit_many(X, Y, "poisson").coef[2:])
    assert fits.coef[1, 3] == -np.inf
    table = fits.test("x2")
    assert np.isnan(table["p_adjusted"][0]) and table["p_value"][1] < 1e-10
    np.testing.assert_allclose(table["p_adjusted"][1:], scipy.stats.false_discovery_control(table["p_value"][1:]))
    assert np.isnan(fits.test("x2", "wald")["p_value"][1])


def test_wald_score_and_likelihood_ratio_match_their_definitions():
    fits, full, null = jg.fit_many(X, Y, "poisson"), jg.fit(X, Y[:, 6], "poisson"), jg.fit(X[:, :1], Y[:, 6], "poisson")
    design = np.column_stack([np.ones(60), X])
    score = design.T @ (Y[:, 6] - null.fitted)
    expected = {
        "wald": full.coef[2:] @ np.linalg.solve(full.cov[2:, 2:], full.coef[2:]),
        "score": score @ np.linalg.solve(design.T * null.fitted @ design, score),
        "lr": null.deviance - full.deviance,
    }
    segments = jg.fit(np.tile(X, (2, 1)), Y[:, 5:7].T.ravel(), "poisson", by=np.repeat([0, 1], 60))
    for method, statistic in expected.items():
        for row in (fits.test(["x1", "x2"], method).iloc[6], segments.test(["x1", "x2"], method).iloc[1]):
            assert row["statistic"] == pytest.approx(statistic, rel=1e-6)
            assert row["p_value"] == pytest.approx(scipy.stats.chi2.sf(statistic, 2), rel=1e-5)


def test_an_estimated_dispersion_gives_the_f_test():
    fits = jg.fit_many(X, Y)
    for method in ("wald", "lr"):
        np.testing.assert_allclose(fits.test("x1", method)["p_value"], fits.p_value[:, 2], rtol=1e-6)


@pytest.mark.filterwarnings("ignore::jaxglm.ConvergenceWarning")
def test_the_default_negative_binomial_test_holds_its_level_with_twelve_samples():
    false, found, plain_false, plain_found, rejected = 0, 0, 0, 0, []
    for seed in range(2):
        arm, size, counted, changed = genes(seed)
        fits = jg.fit_many(arm, counted, "negative_binomial", exposure=size)
        table, plain = fits.test("x0"), fits.test("x0", "wald")["p_adjusted"] < 0.05
        called = table["p_adjusted"] < 0.05
        false, found = false + (called & ~changed).sum(), found + called.sum()
        plain_false, plain_found = plain_false + (plain & ~changed).sum(), plain_found + plain.sum()
        rejected.append((table["p_value"][~changed] < 0.05).mean())
    assert plain_false / plain_found > 0.15
    assert false / found < 0.07 and 0.04 < np.mean(rejected) < 0.06
    assert (found - false) / (2 * changed.sum()) > 0.5
    assert_same_fit(fits[11], jg.fit(arm, counted[:, 11], "negative_binomial", exposure=size))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: jg.fit_many(X, Y[1:], "poisson"), "Y must have 60 rows"),
        (lambda: jg.fit_many(X, np.where(np.arange(40) == 9, -1, Y), "poisson"), "column 9 of Y must be zero or more"),
        (lambda: jg.fit_many(X, Y, "poisson", offset=CELLS[:, :3]), "offset must have 40 columns"),
        (lambda: jg.fit_many(X, Y, "poisson", by=X[:, 2]), "by cannot be used"),
        (
            lambda: jg.fit_many(X, pd.DataFrame(Y), exposure=pd.DataFrame(CELLS).iloc[:, ::-1], family="poisson"),
            "another order",
        ),
        (lambda: jg.fit_many(X, Y, "multinomial"), "multinomial"),
        (lambda: jg.glm_many("y ~ a", {"y": Y[:, 0], "a": X[:, 0]}, Y), "must start with ~"),
        (lambda: jg.fit_many(X, Y, "poisson").test("x3"), "no term 'x3'"),
        (lambda: jg.fit_many(X, Y, "poisson").test("x0", "moderated"), "negative binomial"),
    ],
)
def test_bad_input_is_refused_by_name(call, words):
    with pytest.raises(ValueError, match=words):
        call()


def test_progress_is_shown_on_request(capsys):
    jg.fit_many(X, Y, "poisson")
    assert capsys.readouterr().err == ""
    jg.fit_many(X, Y, "poisson", progress=True)
    assert "40/40" in capsys.readouterr().err
