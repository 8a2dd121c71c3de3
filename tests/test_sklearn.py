import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn
from numpy.testing import assert_allclose
from sklearn.linear_model import ElasticNet, LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import jaxglm as jg
from jaxglm.sklearn import GLMClassifier, GLMRegressor

RANDOM = np.random.default_rng(0)
X = pd.DataFrame(RANDOM.normal(size=(100, 3)), columns=["age", "dose", "size"])
Y = X.age - X.dose + RANDOM.normal(size=100)
WEIGHTS = RANDOM.uniform(0.5, 2, 100)


@pytest.mark.filterwarnings("ignore::jaxglm.SeparationWarning")
@pytest.mark.parametrize("estimator", [GLMRegressor(), GLMClassifier()], ids=repr)
def test_check_estimator(estimator):
    checks = check_estimator(estimator, on_skip=None)
    assert sum(check["status"] == "passed" for check in checks) > 50


def test_a_regressor_agrees_with_scikit_learn_and_holds_its_fit():
    ours = GLMRegressor(alpha=0.1, l1_ratio=0.5).fit(X, Y, WEIGHTS)
    theirs = ElasticNet(0.1, tol=1e-12).fit(X, Y, WEIGHTS)
    assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-7)
    assert ours.fit_.names == ["Intercept", *X]
    assert_allclose(ours.fit_.coef, [ours.intercept_, *ours.coef_])
    sparse = GLMRegressor(alpha=0.1, l1_ratio=0.5).fit(scipy.sparse.csc_array(X), Y, WEIGHTS)
    assert_allclose(sparse.coef_, ours.coef_, atol=1e-9)


@pytest.mark.parametrize("classes", [2, 3])
def test_a_classifier_agrees_with_scikit_learn(classes):
    labels = np.array(["mid", "low", "high"])[pd.qcut(Y, classes, labels=False)]
    ours = GLMClassifier(alpha=0.05).fit(X, labels, WEIGHTS)
    theirs = LogisticRegression(C=1 / (0.05 * WEIGHTS.sum()), tol=1e-10).fit(X, labels, WEIGHTS)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-6)
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-6)


@pytest.mark.parametrize("classes", [["churn", "no"], ["Yes", "no"], ["known", "unknown"], ["A", "a"]])
def test_the_event_is_the_second_class_whatever_it_is_called(classes):
    model = GLMClassifier().fit(X, np.where(Y > 0, classes[1], classes[0]))
    assert model.classes_.tolist() == classes and classes[1] in str(model.fit_)
    assert_allclose(model.predict_proba(X), GLMClassifier().fit(X, Y > 0).predict_proba(X))


@pytest.mark.parametrize("form", [pd.DataFrame, np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize(("value", "reason"), [(np.nan, "contains NaN"), (np.inf, "must be finite")])
def test_a_value_that_is_not_finite_is_refused(form, value, reason):
    with pytest.raises(ValueError, match=reason):
        GLMRegressor().fit(form(X.mask(X > 2, value)), Y)


def test_a_search_routes_weights_through_a_pipeline():
    with sklearn.config_context(enable_metadata_routing=True):
        model = GLMRegressor().set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
        pipeline = make_pipeline(StandardScaler().set_fit_request(sample_weight=False), model)
        search = GridSearchCV(pipeline, {"glmregressor__alpha": [0, 10]}, cv=2).fit(X, Y, sample_weight=WEIGHTS)
    assert search.best_params_ == {"glmregressor__alpha": 0}
    assert_allclose(search.predict(X), jg.fit(X, Y, weights=WEIGHTS).fitted, atol=1e-9)


def test_separated_data_warn_and_give_finite_probabilities():
    with pytest.warns(jg.SeparationWarning, match="ridge of 0.0001"):
        model = GLMClassifier().fit(X, X.age > 0)
    assert np.isfinite(model.predict_log_proba(100 * X)).all()
    ridge = jg.fit(X, X.age > 0, "binomial", penalty=jg.ridge(1e-4))
    assert_allclose(model.predict_proba(X)[:, 1], ridge.fitted, atol=1e-12)


@pytest.mark.parametrize(
    ("estimator", "reason"),
    [
        (GLMRegressor(alpha=-1), "alpha must be"),
        (GLMRegressor(l1_ratio=2), "l1_ratio must be"),
        (GLMRegressor("multinomial"), "use GLMClassifier"),
        (GLMRegressor(jg.families.poisson(), link="sqrt"), "a Family has its own"),
        (GLMClassifier(link="probit"), "not available for the multinomial"),
    ],
)
def test_bad_parameters_are_named(estimator, reason):
    with pytest.raises(ValueError, match=reason):
        estimator.fit(X, np.arange(100) % 3)


def test_importing_jaxglm_does_not_import_scikit_learn():
    subprocess.run([sys.executable, "-c", "import sys, jaxglm; assert 'sklearn' not in sys.modules"], check=True)
