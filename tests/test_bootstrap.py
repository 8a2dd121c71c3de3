import numpy as np
import pandas as pd
import pytest
from batch_data import counts

import jaxglm as jg
from jaxglm.inference.resampling import Resamples

X, Y = counts(0, 400, 1)
y = Y[:, 0]


def test_each_draw_is_the_fit_of_its_resample():
    fit = jg.fit(X, y, "poisson")
    draws = fit.bootstrap(500, seed=3)
    weights = Resamples(fit._study.estimates.batch.sample, None, 3)[np.array([0, 499])]
    assert weights.sum(1).tolist() == [400, 400]
    for draw, frequencies in zip(draws.coef[[0, 499]], weights, strict=True):
        np.testing.assert_allclose(draw, jg.fit(X, y, "poisson", freq_weights=frequencies).coef)
    np.testing.assert_allclose(draws.se, fit.se, rtol=0.2)
    np.testing.assert_allclose(draws.conf_int(), fit.conf_int(), atol=0.03)
    np.testing.assert_array_equal(fit.bootstrap(500, seed=3).coef, draws.coef)
    assert not np.allclose(fit.bootstrap(500, seed=4).coef, draws.coef)


def test_clusters_of_copies_carry_the_information_of_one_row():
    frame = pd.DataFrame({"y": y[:100], "x": X[:100, 0], "id": range(100)}).loc[np.arange(100).repeat(4)]
    frame = pd.concat([pd.DataFrame({"y": [np.nan]}), frame])
    fit = jg.glm("y ~ x", frame, "poisson")
    ratio = fit.bootstrap(500, seed=0, cluster="id", data=frame).se / fit.bootstrap(500, seed=0).se
    np.testing.assert_allclose(ratio, 2, rtol=0.15)
    with pytest.raises(ValueError, match="together with data"):
        fit.bootstrap(cluster="id")


def test_a_clustered_fit_resamples_its_own_clusters():
    labels = np.arange(400) // 8
    own = jg.fit(X, y, "poisson", cluster=labels).bootstrap(500, seed=0)
    np.testing.assert_allclose(own.coef, jg.fit(X, y, "poisson").bootstrap(500, seed=0, cluster=labels).coef)
    with pytest.raises(ValueError, match="two-way clusters"):
        jg.fit(X, y, "poisson", cluster=[labels, np.arange(400) % 7]).bootstrap()


def test_a_fit_without_its_rows_takes_them_as_data():
    frame, weights = pd.DataFrame(X).add_prefix("x").assign(y=y, id=np.arange(400) // 8), np.arange(400) % 2 + 1.0
    held, lean = (jg.glm("y ~ . - id", frame, "poisson", weights=weights, keep_data=keep) for keep in (True, False))
    for cluster in (None, "id"):
        found = lean.bootstrap(500, seed=0, cluster=cluster, data=frame, weights=weights)
        np.testing.assert_allclose(found.coef, held.bootstrap(500, seed=0, cluster=cluster and frame.id).coef)


def test_frequency_weights_resample_occurrences():
    fit = jg.fit(X, y, "poisson", freq_weights=np.full(400, 9))
    np.testing.assert_allclose(fit.bootstrap(500, seed=0).se, fit.se, rtol=0.2)


def test_a_resample_without_the_reference_level_gives_no_estimate_against_it():
    level = np.where(np.arange(400) < 2, "a", np.where(X[:, 2], "b", "c"))
    fit = jg.glm("y ~ x + level", {"y": y + 1, "x": X[:, 0], "level": level}, "poisson")
    with pytest.warns(jg.ConvergenceWarning, match="resamples lack a finite estimate"):
        draws = fit.bootstrap(100, seed=0)
    lacking = np.isnan(draws.coef)
    assert 3 < lacking[:, 0].sum() < 30 and not lacking[:, 1].any()
    assert (lacking[:, 2] == lacking[:, 0]).all() and np.isfinite(draws.tidy()[["se", "low", "high"]]).all(axis=None)
