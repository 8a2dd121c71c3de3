"""The checks of `test_mesh.py`. Each needs a fresh process, since devices are fixed when JAX starts."""

import functools
import pickle
import sys

import jax
import numpy as np
import pytest
import scipy.sparse
from stream_data import assert_same_fit, visits

import jaxglm as jg
from jaxglm.execution import shards
from jaxglm.execution.problem import Outcome

DATA = visits()
FORMULA = "y ~ region + risk + bs(age, df=4)"


def one_process():
    jax.config.update("jax_num_cpu_devices", 6)
    mesh, sizes, total = jax.make_mesh((2, 3), ("a", "b")), set(), shards.sharded_total

    def watched(mesh, summary, tile, *rest):
        sizes.add(len(tile.y.sharding.device_set))
        return total(mesh, summary, tile, *rest)

    shards.sharded_total = watched
    with jax.set_mesh(mesh):
        found = jg.glm(FORMULA, DATA, "poisson", weights="w", mesh=mesh)
    assert_same_fit(pickle.loads(pickle.dumps(found)), jg.glm(FORMULA, DATA, "poisson", weights="w"), ["coef", "se"])
    assert sizes == {6}

    sparse = scipy.sparse.csr_array(np.eye(40)[DATA["clinic"].str[1:].astype(int), 1:])
    found = jg.fit(sparse, DATA["y"], "poisson", mesh=mesh)
    np.testing.assert_allclose(found.fitted, DATA.groupby("clinic")["y"].transform("mean"), rtol=1e-7)

    two, random = jax.sharding.Mesh(jax.devices()[:2], ("x",)), np.random.default_rng(0)
    X, Y = random.normal(size=(2048, 1)), random.normal(size=(2048, 100))
    used, store = set(), Outcome.store
    Outcome.store = lambda outcome, groups, fits: used.update(fits.params.devices()) or store(outcome, groups, fits)
    found = jg.fit_many(X, Y, mesh=two)
    assert used == set(two.devices)
    np.testing.assert_allclose(found.coef, np.linalg.lstsq(np.c_[np.ones(2048), X], Y)[0].T, atol=1e-10)
    with pytest.raises(ValueError, match="absorb cannot be used with mesh"):
        jg.glm("y ~ age", DATA, absorb="clinic", mesh=mesh)
    with pytest.raises(TypeError, match="mesh must be"):
        jg.glm("y ~ age", DATA, mesh=jax.devices())


def two_processes(process, address):
    from jax._src.lib import _jax

    # Gloo has no public option for the interface that it listens on.
    _jax.make_gloo_tcp_collectives = functools.partial(_jax.make_gloo_tcp_collectives, hostname="127.0.0.1")
    jax.config.update("jax_num_cpu_devices", 2)
    jax.distributed.initialize(
        address, 2, process, cluster_detection_method="deactivate", coordinator_bind_address=address
    )
    mesh = jax.sharding.Mesh(jax.devices(), ("rows",))

    def fit(formula, own, **options):
        return jg.glm(formula, own, "poisson", exposure="years", mesh=mesh, **options)

    uneven = (DATA[:893], DATA[893:])[process]
    found = fit(FORMULA, uneven, cluster="clinic"), fit(FORMULA, (DATA[:0], DATA)[process], cov="HC3")
    segments = fit(FORMULA, DATA[(DATA["ward"] == 1) == process], by="ward")

    with pytest.raises(ValueError, match="'y' must be"):
        fit(FORMULA, uneven.assign(y=-1) if process else uneven)
    with pytest.raises(ValueError, match=r"process . differs in cov"):
        fit(FORMULA, uneven, cov=("HC0", "HC1")[process])
    with pytest.raises(ValueError, match="several hold 1, 2"):
        fit(FORMULA, uneven, by="ward")
    if process:  # by itself, so that a lazy exchange would hang
        for own, options in zip(
            (*found, segments), ({"cluster": "clinic"}, {"cov": "HC3"}, {"by": "ward"}), strict=True
        ):
            assert str(own)
            assert_same_fit(own, jg.glm(FORMULA, DATA, "poisson", exposure="years", **options))


if __name__ == "__main__":
    if len(sys.argv) > 1:
        two_processes(int(sys.argv[1]), sys.argv[2])
    else:
        one_process()
