"""One small data set and one comparison, for the tests of streams and of meshes."""

import numpy as np
import pandas as pd

ROWS = 900
STATISTICS = ["coef", "se", "deviance", "null_deviance", "loglik", "aic", "df_resid"]


def visits():
    """Sorted by `age`, with a region, a level and a response label that appear only in the last rows."""
    random = np.random.default_rng(5)
    data = pd.DataFrame(
        {
            "age": np.sort(random.normal(size=ROWS)),
            "dose": random.gamma(2, size=ROWS).round(1) - 1,
            "years": random.uniform(0.5, 2, ROWS),
            "w": random.integers(0, 4, ROWS).astype(float),
            "region": random.choice(["north", "south"], ROWS),
            "risk": pd.Categorical(random.choice(["low", "high"], ROWS), ["low", "unused", "high"]),
            "ward": random.integers(1, 3, ROWS),
            "clinic": [f"c{number}" for number in random.integers(0, 40, ROWS)],
        }
    )
    data.loc[ROWS - 30 :, "region"], data.loc[ROWS - 50 : ROWS - 20, "ward"] = "east", 0
    data["y"] = random.poisson(data["years"] * np.exp(0.5 + 0.3 * data["age"]))
    data.loc[::37, "dose"] = np.nan
    return data


def assert_same_fit(found, wanted, statistics=STATISTICS):
    assert found.names == wanted.names
    np.testing.assert_array_equal(found.status, wanted.status)
    np.testing.assert_array_equal(found.nobs, wanted.nobs)
    for name in statistics:
        np.testing.assert_allclose(getattr(found, name), getattr(wanted, name), rtol=1e-6, atol=1e-9, err_msg=name)
