"""The panels, blocks and batches inside the products, against plain NumPy."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxglm.designs import Dense
from jaxglm.execution.columns import Columns, TiledColumns
from jaxglm.linalg import eliminate

RANDOM = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64(True):
        yield


@pytest.mark.parametrize(
    ("size", "rows", "count"), [(1, 5, 1), (9, 32, 2), (14, 3001, 1), (33, 70, 1), (51, 1999, 3), (170, 40, 1)]
)
def test_gram_matrices(size, rows, count):
    columns, weights = RANDOM.normal(size=(size, rows)), RANDOM.normal(size=(count, rows))
    assert_allclose(jax.jit(Dense.gram)(Dense(columns), weights), weights[:, None] * columns @ columns.T, atol=1e-11)


def test_nested_batches_of_eliminations_keep_a_bad_matrix_to_itself():
    halves = RANDOM.normal(size=(2, 3, 4, 9))
    matrices = halves @ halves.mT
    matrices[0, 1] = np.nan
    rows, pivots = map(np.asarray, jax.vmap(jax.vmap(eliminate, (0, None)), (0, None))(matrices, np.zeros(4)))
    sound = np.isfinite(matrices).all((2, 3))
    assert_allclose((rows @ matrices @ rows.mT)[sound], pivots[sound, None] * np.eye(4), atol=1e-12)


def test_tiles_give_back_any_rows():
    X = RANDOM.normal(size=(40_000, 4))
    tiled, whole, coef = TiledColumns(Columns([1.0, X], len(X)), None, float), np.insert(X, 0, 1, 1).T, np.ones((2, 5))
    for index in (
        slice(None),
        slice(7, 7),
        slice(100, 33_000),
        slice(tiled.block, None),
        np.array([39_999, 0, 20_000]),
    ):
        assert_array_equal(tiled.gather(index), whole[:, index])
        assert_allclose(tiled.times(coef, index), coef @ whole[:, index], atol=1e-13)
    runs = np.arange(tiled.block // 16) * 2
    assert_array_equal(tiled.take_runs(runs, 16)[0], whole[:, (runs[:, None] * 16 + np.arange(16)).ravel()])
