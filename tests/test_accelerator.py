"""The route for data on an accelerator. Without one, the CPU stands in."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxglm as jg
from jaxglm.execution import tiling
from jaxglm.execution.resident import Resident

RANDOM = np.random.default_rng(2)
X = RANDOM.normal(size=(70_001, 7))
Y = RANDOM.poisson(np.exp(X[:, 0] / 2)).astype(float)


@pytest.fixture
def on_device(monkeypatch):
    """Fit from device arrays, refusing to bring many rows of X back."""

    def fit(X, y, **options):
        def fill(self, out, index):
            assert out[0].size < 2000, "X left the device"
            fetch(self, out, index)

        fetch = Resident.fill
        with monkeypatch.context() as patch, jax.enable_x64(True):
            patch.setattr(jax, "default_backend", lambda: "gpu")
            patch.setattr(tiling, "_DEVICE_CELLS", 200_000)
            patch.setattr(Resident, "fill", fill)
            result = jg.fit(*jax.device_put((X, y)), "poisson", **options)
            return result.coef, result.se, result.fitted if "by" not in options else 0

    return fit


def assert_same(found, fit):
    assert_allclose(found[0], fit.coef, rtol=1e-6, atol=1e-9)
    assert_allclose(found[1], fit.se, rtol=1e-6)


def test_a_tall_fit_stays_on_the_device(on_device):
    holed, weights = X.copy(), np.arange(len(X)) % 3
    holed[5, 2] = np.nan
    for design, options in ((X, {}), (holed, {"weights": weights, "offset": X[:, 1]})):
        found, fit = on_device(design, Y, **options), jg.fit(design, Y, "poisson", **options)
        assert_same(found, fit)
        assert_allclose(found[2], fit.fitted, rtol=1e-6)


def test_segments_stay_on_the_device(on_device):
    by = np.arange(len(X)) % 500
    assert_same(on_device(X, Y, by=by), jg.fit(X, Y, "poisson", by=by))


def test_bad_values_on_the_device_are_refused(on_device):
    with pytest.raises(ValueError, match="y must be zero or more"):
        on_device(X, -Y)
    with pytest.raises(ValueError, match="infinite in row 3, column 0"):
        on_device(np.where(np.arange(len(X))[:, None] == 3, np.inf, X), Y)
