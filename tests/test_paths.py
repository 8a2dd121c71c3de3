import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from path_checks import deviations, draw, scores_of, violation, worst_violation
from reference_cases import each, family_of, frame_of, read_cases

import jaxglm as jg

TOL = 1.01e-6


@each(read_cases("penalised"))
def test_reference(case):
    options, expect, frame = dict(case["options"]), case["expect"], frame_of(case)
    options |= options.pop("penalty")
    lam = options.pop("lam")
    found = jg.glm_path(case["formula"], frame, family_of(case), lams=[lam], tol=1e-11, **options)
    assert_allclose(found.coef[0], [expect["coef"][name] for name in found.names], rtol=case["rtol"])
    assert_allclose(found.deviance, expect["deviance"], rtol=1e-8)

    sample = found._batch.sample
    weights, X = sample.likelihood_weights, sample.points.columns.gather(slice(None))[1:]
    scales = np.sqrt(np.cov(X, aweights=weights, ddof=0).diagonal()) if options["standardize"] else 1
    slopes, ratio = found.coef.reshape(-1, len(X) + 1)[:, 1:] * scales, options["l1_ratio"]
    penalty = lam * ((1 - ratio) / 2 * (slopes**2).sum() + ratio * abs(slopes).sum())
    assert_allclose(found.deviance / (2 * weights.sum()) + penalty, expect["objective"], rtol=1e-10)

    whole = jg.glm_path(case["formula"], frame, family_of(case), n_lams=30, **options)
    assert set(whole.status) == {"converged"} and whole.kkt.max() <= 1e-6
    if "lam_max" in expect:
        assert_allclose([whole.lams[0], whole.lam_max], expect["lam_max"], rtol=1e-9)
        assert whole.nonzero[0] == 0 < whole.nonzero[1]


@pytest.mark.parametrize(
    ("family", "rows", "columns", "penalty"),
    [
        ("binomial", 300, 10, {}),
        ("binomial", 9000, 70, {}),
        ("binomial", 320, 2500, {}),
        ("gaussian", 40, 3000, {}),
        ("poisson", 150, 900, {"l1_ratio": 0.3}),
        ("binomial", 60, 1200, {"l1_ratio": 0.0}),
        ("binomial", 300, 12, {"groups": np.arange(12) % 5}),
        ("gaussian", 150, 800, {"groups": np.arange(800) // 4, "l1_ratio": 0.8}),
    ],
)
def test_every_column_meets_the_kkt_conditions_at_every_lam(family, rows, columns, penalty):
    X, y = draw(family, rows, columns)
    found = jg.path(X, y, family, **penalty)
    assert found.coef.shape == (100, columns + 1)
    assert_allclose(found.lams[-1] / found.lams[0], 1e-4 if rows > columns else 1e-2)
    assert worst_violation(X, y, family, found.coef, found.lams, **penalty) <= TOL


def test_a_column_that_screening_passes_over_is_found_by_the_check():
    # The second column is unrelated to y until the first has entered, and then it enters at once.
    random = np.random.default_rng(3)
    X, (signal, noise) = random.normal(size=(200, 1500)), random.normal(size=(2, 200))
    X[:, 0], X[:, 1] = signal + 4 * noise, noise
    found = jg.path(X, signal, standardize=False, n_lams=25)
    assert found.coef[-1, 2] < -1
    assert worst_violation(X, signal, "gaussian", found.coef, found.lams, scales=1.0) <= TOL


def test_a_sparse_design_of_very_many_columns():
    random = np.random.default_rng(0)
    entries = np.arange(1000).repeat(20), (100_000 * random.random(20_000) ** 4).astype(int)
    X = scipy.sparse.csr_array((random.normal(size=20_000), entries), (1000, 100_000))
    y = X[:, :50] @ random.normal(size=50) + random.normal(size=1000)
    found = jg.path(X, y, n_lams=12, lam_ratio=0.05, l1_ratio=0.5)
    assert found.nonzero[-1] > 1000
    assert worst_violation(X, y, "gaussian", found.coef, found.lams, l1_ratio=0.5) <= TOL
    assert_allclose(found.predict(X[:5]), found.coef[:, 0] + X[:5] @ found.coef[:, 1:].T)


def test_a_coded_factor_gives_the_path_of_its_dummies_and_enters_whole():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"level": random.integers(60, size=900), "x": random.normal(size=900)})
    frame["y"] = random.poisson(np.exp(random.normal(size=60)[frame.level] / 2 + frame.x / 3))
    coded = jg.glm_path("y ~ C(level) + x", frame, "poisson", groups=True, n_lams=15, tol=1e-10)
    X = np.column_stack([frame.level.to_numpy()[:, None] == np.arange(1, 60), frame.x])
    dense = jg.path(X, frame.y, "poisson", groups=[0] * 59 + [1], n_lams=15, tol=1e-10)
    assert_allclose(coded.coef, dense.coef, atol=1e-8)
    assert set(coded.nonzero) == {0, 1, 60}


def test_factors_bounds_and_a_matrix_agree_with_single_fits():
    X, y = draw("binomial", 300, 6)
    bends = np.diff(np.eye(6), 2, axis=0)
    settings = {
        "factors": [1, 0, 2, 1, 1, 1],
        "lower": [-np.inf, -np.inf, 0, -0.05, 0.01, -np.inf],
        "upper": [1.0, np.inf, np.inf, np.inf, np.inf, 0],
        "matrix": bends.T @ bends,
    }
    found = jg.path(X, y, "binomial", l1_ratio=0.6, n_lams=8, lam_ratio=0.01, tol=1e-10, **settings)
    assert found.coef[0, 2] != 0 and found.coef[0, 5] == 0.01 and found.coef[-1, 1] == 1.0
    for lam, coef in zip(found.lams[1:], found.coef[1:], strict=True):
        assert_allclose(coef, jg.fit(X, y, "binomial", penalty=jg.elastic_net(lam, 0.6, **settings)).coef, rtol=1e-6)


def test_distant_constant_and_repeated_columns_change_no_prediction():
    X, y = draw("binomial", 300, 6)
    plain = jg.path(X, y, "binomial", n_lams=10, tol=1e-9)
    awkward = np.column_stack([X + 1e6, np.full(300, 3.0), np.zeros(300), X[:, 0]])
    found = jg.path(awkward, y, "binomial", n_lams=10, tol=1e-9)
    assert_allclose(found.predict(awkward), plain.predict(X), atol=1e-7)
    assert not found.coef[:, 7:9].any()


def test_dependent_unpenalised_columns_are_aliased():
    (X, y), factors = draw("gaussian", 60, 700), np.arange(700) > 3
    X[:, 2], X[:, 3] = X[:, 0], 3 * X[:, 1] - X[:, 0] + 2
    penalty, without = jg.lasso(0.1, factors=1.0 * factors), X * ~np.isin(np.arange(700), [2, 3])
    found, expected = jg.fit(X, y, penalty=penalty), jg.fit(without, y, penalty=penalty)
    assert_array_equal(np.flatnonzero(found.aliased), [3, 4])
    assert_allclose(found.coef, expected.coef, atol=1e-8)
    assert found.df_model == np.count_nonzero(np.nan_to_num(found.coef))
    with pytest.warns(jg.PredictionWarning):
        assert_allclose(found.predict(np.stack([X[0], without[0]])), [found.fitted[0], np.nan])
    with pytest.warns(UserWarning, match="held at 0: x2, x3"):
        fits = jg.path(X, y, factors=1.0 * factors, lams=[0.1], tol=1e-10)
    assert_allclose(fits.coef[0], np.nan_to_num(found.coef), atol=1e-8)


def _other_families():
    random, (X, counts) = np.random.default_rng(1), draw("poisson", 300, 5)
    robust = jg.Family(lambda y, mu: -2 * jnp.log1p((y - mu) ** 2 / 3), lambda eta: eta)
    yield pytest.param(X, np.log1p(counts) + random.standard_cauchy(300), robust, id="custom")
    yield pytest.param(X, counts * (random.random(300) < 0.7), "hurdle_poisson", id="hurdle")
    yield pytest.param(X, counts.clip(0, 3), "ordinal", id="ordinal")
    yield pytest.param(
        X, random.poisson((counts + 0.2) * random.gamma(2, size=300)) * 1.0, "negative_binomial", id="nb"
    )


@pytest.mark.parametrize(("X", "y", "family"), list(_other_families()))
def test_families_with_extras_parts_or_no_convexity(X, y, family):
    found = jg.path(X, y, family, n_lams=12, lam_ratio=0.02)
    assert set(found.status) == {"converged"} and found.nonzero[0] == 0 < found.nonzero[1]
    params, uses = found._sweep.params[-1], found._model.layout.uses
    coef = params[: uses.size][uses.ravel()].reshape(-1, 6)
    scores, in_extras = scores_of(found.family, y, coef[:, :1] + coef[:, 1:] @ X.T, params[uses.size :])
    assert max(violation(X, *own, found.lams[-1]) for own in zip(scores, coef, strict=True)) <= TOL
    assert (abs(in_extras) < 1e-5).all()
    assert found.coef.shape == (12, len(found.names)) and found.predict(X[:3]).shape[:2] == (3, 12)


def test_predictions_follow_offsets_classes_and_missing_rows():
    X, y = draw("poisson", 200, 4)
    frame = pd.DataFrame(X, columns=list("abcd")).assign(y=y, years=np.linspace(1, 2, 200))
    found = jg.glm_path("y ~ a + b + c", frame, "poisson", exposure="years", lams=[0.01, 0.3, 0])
    assert_array_equal(found.lams, [0.3, 0.01, 0])
    new = frame[:3].assign(a=[1, np.nan, 2])
    eta = found.coef[:, 0] + new[list("abc")].to_numpy() @ found.coef[:, 1:].T + np.log(new[["years"]].to_numpy())
    assert_allclose(found.predict(new), np.exp(eta))
    assert_allclose(found.predict(new, "link", lam=0.01), eta[:, 1])
    assert found.predict(new[:0]).shape == (0, 3)
    with pytest.raises(ValueError, match="not among lams"):
        found.predict(new, lam=0.02)

    frame["kind"] = np.array(["few", "many", "some"])[np.digitize(y, [1, 2])]
    classes = jg.glm_path("kind ~ a + b + c", frame, "multinomial", n_lams=5)
    chances, labels = classes.predict(new), classes.predict(new, "class")
    assert_allclose(chances[[0, 2]].sum(2), 1)
    assert list(labels[1]) == [None] * 5 and labels[0, -1] == classes.family.classes[chances[0, -1].argmax()]


def test_tables_text_and_plots():
    from matplotlib.figure import Figure

    X, y = draw("gaussian", 100, 5)
    found = jg.path(pd.DataFrame(X, columns=["<b>", "$a$", *"cde"]), y, n_lams=20)
    assert len(found.tidy()) == np.count_nonzero(found.coef) and len(found.tidy(zeros=True)) == 120
    assert list(found.glance()) == ["lam", "nonzero", "deviance", "explained", "status", "steps", "kkt"]
    assert "Penalty: lasso, standardised" in repr(found) and "20 lams, 6 coefficients, 100 rows" in repr(found)
    ax = Figure().subplots()
    assert found.plot(ax) is ax and len(ax.get_legend().texts) == 5
    assert_array_equal(next(line for line in ax.lines if line.get_label() == "<b>").get_ydata(), found.coef[:, 1])


def test_a_lam_with_no_optimum_is_reported():
    X, _ = draw("binomial", 100, 4)
    with pytest.warns(jg.ConvergenceWarning, match="1 of 2 lams"):
        found = jg.path(X, X[:, 0] > 0.2, "binomial", lams=[0.01, 0])
    assert list(found.status) == ["converged", "singular"] and np.isnan(found.coef[1]).all()
    with pytest.raises(ValueError, match="predict some responses perfectly"):
        jg.path(X, X[:, 0] > 0.2, "binomial", factors=[0, 1, 1, 1])


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"lams": [0.1, -1]}, ValueError, "zero or more"),
        ({"lams": 50}, ValueError, "n_lams"),
        ({"lams": [0.1], "n_lams": 3}, ValueError, "cannot be combined"),
        ({"n_lams": 0}, ValueError, "n_lams"),
        ({"lam_ratio": 2}, ValueError, "between 0 and 1"),
        ({"l1_ratio": 1.5}, ValueError, "between 0 and 1"),
        ({"lower": 1, "upper": 0}, ValueError, "bounds cross"),
        ({"factors": 0}, ValueError, "no penalised column"),
        ({"penalty": jg.lasso(1)}, ValueError, "penalty cannot be used"),
        ({"by": np.arange(30) % 2}, ValueError, "by cannot be used"),
        ({"dtype": "float32"}, ValueError, "dtype"),
        ({"standardise": False}, TypeError, "standardize"),
    ],
)
def test_bad_options(options, error, words):
    with pytest.raises(error, match=words):
        jg.path(*draw("gaussian", 30, 4), **options)


def test_a_wide_fit_forms_no_hessian_and_reports_its_effective_df():
    X, y = draw("gaussian", 60, 20_000)
    found = jg.fit(X, y, penalty=jg.elastic_net(0.2, 0.5))
    assert worst_violation(X, y, "gaussian", [found.coef], [0.2], l1_ratio=0.5) < 1e-9
    used = X[:, found.coef[1:] != 0]
    values = np.linalg.svd((used - used.mean(0)) / deviations(used), compute_uv=False) ** 2 / 60
    assert_allclose(found.df_model, 1 + (values / (values + 0.1)).sum(), rtol=1e-8)
    assert_allclose(found.dispersion, ((y - found.fitted) ** 2).sum() / found.df_resid)
    assert np.isnan(found.se).all() and f"{20_000 - used.shape[1]:,} are zero" in str(found)
    with pytest.raises(ValueError, match="no information matrix"):
        _ = found.cov


def test_each_wide_member_of_a_batch_is_its_own_fit():
    (X, y), penalty, half = draw("gaussian", 60, 700), jg.lasso(0.1), np.arange(60) % 2
    odd = jg.fit(X[1::2], y[1::2], penalty=penalty)
    segments = jg.fit(X, y, penalty=penalty, by=half)
    responses = jg.fit_many(X, np.column_stack([y, np.where(half, y, np.nan)]), penalty=penalty)
    for member in (segments[1], responses[1], jg.fit(X[1::2], y[1::2], penalty=penalty, start=segments.coef[0])):
        assert_allclose(member.coef, odd.coef, atol=1e-8)
        assert member.df_model == np.count_nonzero(odd.coef)
    assert_allclose(segments.pooled.coef, responses.coef[0], atol=1e-8)


def test_a_refit_is_the_plain_fit_of_the_selected_columns():
    X, y = draw("gaussian", 60, 700)
    penalised = jg.fit(X, y, penalty=jg.lasso(0.3), keep_data=False)
    kept = penalised.coef[1:] != 0
    found, plain = penalised.refit((X, y)), jg.fit(X[:, kept], y)
    assert found.names == ["Intercept", *(f"x{j}" for j in np.flatnonzero(kept))]
    assert_allclose([found.coef, found.se], [plain.coef, plain.se])
    assert_allclose(found.predict(scipy.sparse.csr_array(X[:4])), plain.fitted[:4])
    assert "p-values are too small" in str(found)
    with pytest.raises(ValueError, match="no penalty"):
        found.refit()


def test_a_refit_of_a_formula_keeps_single_levels():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"level": random.integers(600, size=3000), "x": random.normal(size=3000)})
    frame["y"] = 4 * (frame.level == 7) + frame.x + random.normal(size=3000) / 10
    found = jg.glm("y ~ C(level) + x + I(x**2)", frame, penalty=jg.lasso(0.05)).refit()
    assert found.names == ["Intercept", "C(level)[T.7]", "x"]
    assert_allclose(found.coef, jg.fit(np.column_stack([frame.level == 7, frame.x]), frame.y).coef)
    assert_allclose(found.predict(frame), found.fitted)
