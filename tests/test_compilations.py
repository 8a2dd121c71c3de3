import jax
import numpy as np
import pandas as pd
from batch_data import counts
from family_cases import compilations

import jaxglm as jg


def frame(rows, names="abc"):
    X, Y = counts(rows, rows, 1)
    return pd.DataFrame(X, columns=list(names)).assign(y=Y[:, 0])


def test_the_counter_sees_a_compilation():
    with compilations() as seen:
        jax.jit(lambda x: x + 1)(np.ones(3))
    assert len(seen) == 1


def test_new_rows_names_terms_and_settings_compile_nothing():
    str(jg.glm("y ~ a + b", frame(300), "poisson"))
    with compilations() as seen:
        str(jg.glm("y ~ a + b", frame(777), "poisson"))
        str(jg.glm("y ~ u + v", frame(41, "uvw"), jg.families.poisson()))
        str(jg.glm("y ~ a * c + b", frame(500), "poisson", offset="b", weights=np.linspace(1, 2, 500), tol=1e-9))
    assert seen == []


def test_a_new_lam_or_family_parameter_compiles_nothing():
    data = frame(300)
    X, y = data[["a", "b"]].to_numpy(), data["y"].to_numpy()

    def fit_both(lam, power):
        family = jg.families.tweedie(power=power)
        return jg.fit(X, y, family, penalty=jg.ridge(lam)).coef, jg.solve(X, y, family, penalty=jg.ridge(lam)).coef

    first = fit_both(0.1, 1.5)
    with compilations() as seen:
        second = fit_both(2, np.float64(1.2))
    assert seen == [] and not np.allclose(first, second)


def test_a_new_row_count_compiles_nothing_on_the_tiled_path():
    jg.glm("y ~ a + b + c", frame(100_000), "poisson")
    with compilations() as seen:
        fit = jg.glm("y ~ a + b + c", frame(143_211), "poisson")
    assert seen == [] and fit.status == "converged"


def test_ragged_groups_of_every_size_share_one_program():
    by = np.arange(500).repeat(np.random.default_rng(0).integers(40, 60, 500) ** 2 // np.tile([1, 7, 40, 40], 125))
    data = frame(len(by))
    with compilations() as seen:
        fits = jg.glm("y ~ a + b", data, "poisson", by=by)
    assert len(seen) == 1 and (fits.status == "converged").all()


def test_a_formula_that_outgrows_the_common_shape_compiles_only_its_pass():
    data = frame(300).assign(g=np.arange(300) % 17)
    common = jg.glm("y ~ a + b", data, "poisson", by="g").coef
    with compilations() as seen:
        wider = jg.glm("y ~ 0 + C(g) + C(g):(a + b)", data[data.g < 7], "poisson")
    assert not any("fit_whole" in str(name) for name in seen)
    np.testing.assert_allclose(wider.coef.reshape(3, 7).T, common[:7], rtol=1e-7)
