"""A model of each kind. tests/saved/VERSION holds the files that a format version wrote of them, and their answers.

`python tests/saved_cases.py` writes those that the current version lacks. A file is never written again.
"""

import datetime
import json
import tempfile
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import scipy.sparse
from scipy.special import expit

import jaxglm as jg
from jaxglm.storage.archive import VERSION

FOLDER = Path(__file__).with_name("saved")
EDGES = np.array([0.0, 1.0, 1.6, 3.0])
SHIFTS = {"a": 0.5, "b": -1.0, "c": 2.0}


def scattered(rows, salt):
    """Numbers in (0, 1) that, unlike a generator's, are the same in every release of NumPy."""
    return (np.arange(1, rows + 1) ** 2 * (7919 + 2654 * salt) + salt * 104_729) % 10_007 / 10_009 + 1e-4


def table(rows=180):
    u = [scattered(rows, salt) for salt in range(8)]
    data = pd.DataFrame({"x": 2 * u[0] - 1, "w": 0.5 + 2 * u[1], "g": np.array([*"abc"])[(3 * u[2]).astype(int)]})
    data["k"], data["flag"], data["my col"] = np.arange(rows) % 4, u[3] > 0.5, u[4]
    data["day"] = [datetime.date(2024, 1 + k, 1) for k in np.arange(rows) % 3]
    data["count"] = np.floor(-np.log(u[5]) * np.exp(1 + data.x)) * (u[6] > 0.2)
    data["y"], data["hit"] = data.x + data.w + 2 * u[7], np.where(u[7] < expit(2 * data.x), "yes", "no")
    data["grade"] = pd.cut(data.x + 3 * u[6], [-2, 1, 2, 5], labels=["low", "mid", "high"])
    data["sure"] = np.where(data.g == "c", 0, data.hit == "yes")
    return data


DATA = table()
NEW = DATA[["x", "w", "g", "k", "flag", "my col", "day"]][:6]
X = DATA[["x", "w"]].to_numpy()


def wide(columns):
    return scipy.sparse.csr_array(
        (scattered(180 * 8, 1), ((np.arange(180 * 8) // 8), (scattered(180 * 8, 2) * columns).astype(int))),
        (180, columns),
    )


def band(values):
    return np.minimum(values, 1.5)


def robust_loglik(y, mu, scale):
    return -2 * jnp.log1p(((y - mu) / scale) ** 2 / 3) - jnp.log(scale)


def identity(eta):
    return eta


ROBUST = jg.Family(robust_loglik, identity, extras={"scale": jg.Extra(1.0, 0.0)}, name="robust")


class Case(NamedTuple):
    fit: Any
    new: Any = NEW
    supplies: dict = {}  # noqa: RUF012
    given: dict = {}  # noqa: RUF012


def streamed():
    with tempfile.TemporaryDirectory() as folder:
        DATA.to_parquet(file := Path(folder) / "rows.parquet")
        return jg.glm("count ~ scale(x) + bs(w, df=4) + g", file, "poisson")


def many():
    Y = pd.DataFrame({"first": DATA["count"], "second": DATA["count"].where(DATA.k > 0)})
    return jg.glm_many("~ x + g", DATA, Y, "poisson")


TRANSFORMS = (
    "np.log(y) ~ bs(x, df=4) + cr(w, df=3, constraints='center') + poly(`my col`, 2) + C(g, contr.sum) * scale(x)"
    " + C(k, Treatment(2)) + I(flag & (x > 0)) + pd.cut(w, EDGES) + expit(x * g.map(SHIFTS)) + band(w) + C(day):w"
)
CASES = {
    "transforms": Case(lambda: jg.glm(TRANSFORMS, DATA, weights="w"), supplies={"functions": {"band": band}}),
    "arrays": Case(lambda: jg.fit(X, DATA.y, jg.families.gamma(jg.families.power_link(0.25)), dtype="float32"), X[:6]),
    "polars": Case(lambda: jg.glm("count ~ x * g", pl.from_pandas(DATA), "poisson", exposure="w", cluster="k")),
    "separated": Case(lambda: jg.glm("sure ~ x + g + I(2 * x)", DATA, "binomial")),
    "firth": Case(lambda: jg.glm("hit ~ x", DATA, "binomial", firth=True)),
    "two_part": Case(lambda: jg.glm("count ~ x", DATA, "zero_inflated_negative_binomial", zero="~ w")),
    "ordinal": Case(lambda: jg.glm("grade ~ x + g", DATA, jg.families.ordinal("probit"))),
    "multinomial": Case(lambda: jg.glm("grade ~ x + g", DATA, "multinomial", penalty=jg.lasso(0.02, groups=True))),
    "custom": Case(lambda: jg.glm("y ~ x + w", DATA, ROBUST), supplies={"family": ROBUST}),
    "refit": Case(lambda: jg.glm("y ~ x + w + g + `my col`", DATA, penalty=jg.lasso(0.1)).refit()),
    "absorbed": Case(lambda: jg.glm("sure ~ x", DATA, "poisson", absorb=["g", "k"], cov="HC1")),
    "matrix_free": Case(lambda: jg.fit(wide(1100), DATA.y, penalty=jg.ridge(0.1)), wide(1100)[:6]),
    "wide_lasso": Case(lambda: jg.fit(wide(600), DATA.y, penalty=jg.lasso(0.1)), wide(600)[:6]),
    "streamed": Case(streamed),
    "segments": Case(
        lambda: jg.glm("sure ~ x", DATA[DATA.day > DATA.day[0]], "binomial", by=["g", "day"]),
        given={"unseen": "pooled"},
    ),
    "one_segment": Case(lambda: jg.glm("count ~ x", DATA, "poisson", by="g", shrink=20)["b"]),
    "shrunk": Case(lambda: jg.glm("y ~ x", DATA[DATA.k > 0], by="k", shrink=20), given={"unseen": "pooled"}),
    "responses": Case(many),
    "path": Case(lambda: jg.glm_path("count ~ x + g", DATA, "poisson", n_lams=4, l1_ratio=0.5)),
    "cross_validation": Case(lambda: jg.glm_cross_validate("hit ~ x + g", DATA, "binomial", n_lams=4, seed=0)),
}


def answers(result, case):
    """What must come back from a file."""
    found = {"names": result.names, "status": np.ravel(result.status).tolist(), "coef": result.coef.tolist()}
    found |= {"deviance": np.ravel(result.deviance).tolist(), "predicted": result.predict(case.new, **case.given)}
    if not isinstance(result, jg.Path):
        found["se"] = result.tidy()["se"].to_numpy().tolist()
    return found | {"predicted": found["predicted"].tolist()}


if __name__ == "__main__":
    warnings.simplefilter("ignore", jg.SeparationWarning)
    for name, case in CASES.items():
        if not (file := FOLDER / str(VERSION) / f"{name}.jaxglm").exists():
            result = case.fit()
            file.with_suffix(".json").write_text(json.dumps(answers(result, case)) + "\n", encoding="utf-8")
            result.save(file)
