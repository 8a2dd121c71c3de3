"""One library's lasso path on saved data, timed: `python -m benchmarks.path_peers LIBRARY FAMILY FOLDER`.

It imports nothing of the other benchmarks, since some peers need an environment of their own.
"""

import subprocess
import sys
import time
import warnings
from pathlib import Path

import numpy as np

LONG_SECONDS = 8
"""A peer that takes this long, and compiles nothing, is timed once."""
_GLMNET = f"""
given <- commandArgs(TRUE)
read <- function(name) readBin(file.path(given[2], name), "double", file.size(file.path(given[2], name)) / 8)
y <- read("y"); X <- matrix(read("X"), length(y)); lams <- read("lams")
family <- switch(given[1], logistic = "binomial", probit = binomial("probit"), gamma = Gamma("log"))
suppressMessages(library(glmnet))
times <- c()
while (length(times) < 20 && sum(times) < {LONG_SECONDS} / 2 + ({LONG_SECONDS} / 2) * (length(times) < 2))
  times <- c(times, system.time(fit <- glmnet(X, y, family, lambda = lams, standardize = FALSE))[["elapsed"]])
writeBin(as.vector(as.matrix(coef(fit))), file.path(given[2], "coef"))
writeBin(times, file.path(given[2], "times"))
"""


def jaxglm(family, X, y, lams):
    import jaxglm as jg

    chosen = (
        jg.families.gamma("log") if family == "gamma" else jg.families.binomial(family.replace("logistic", "logit"))
    )
    X = np.ascontiguousarray(X)
    return lambda: jg.path(X, y, chosen, lams=lams, standardize=False).coef


def glmnet_rs(family, X, y, lams):
    from glmnetrs import glmnet

    def call():
        found = glmnet(X, y, family="binomial", lambda_=lams, standardize=False)
        return np.column_stack([found.a0, found.beta.T])

    return call


def adelie(family, X, y, lams):
    import adelie as ad

    def call():
        response = ad.glm.binomial(y, link=family.replace("logistic", "logit"))
        found = ad.grpnet(X, response, lmda_path=lams, early_exit=False, progress_bar=False)
        return np.column_stack([found.intercepts, found.betas.toarray()])

    return call


def glum(family, X, y, lams):
    from glum import GeneralizedLinearRegressor

    def call():
        name = family.replace("logistic", "binomial")
        found = GeneralizedLinearRegressor(family=name, l1_ratio=1, alpha=list(lams), alpha_search=True).fit(X, y)
        return np.column_stack([found.intercept_path_, found.coef_path_])

    return call


def skglm(family, X, y, lams):
    from skglm import datafits, penalties, solvers

    datafit, target = (datafits.Gamma(), y) if family == "gamma" else (datafits.Logistic(), 2 * y - 1)
    solver = solvers.ProxNewton(fit_intercept=True)

    def call():
        coef, path = np.zeros(X.shape[1] + 1), []
        for lam in lams:
            coef = solver.solve(X, target, datafit, penalties.L1(lam), coef, X @ coef[:-1] + coef[-1])[0]
            path.append(np.roll(coef, 1))
        return np.array(path)

    return call


def main(library, family, folder):
    if library == "glmnet":
        subprocess.run(["Rscript", "-e", _GLMNET.replace("\n  ", " "), family, str(folder)], check=True)
        return
    warnings.simplefilter("ignore")
    y, X, lams = (np.fromfile(folder / name) for name in ("y", "X", "lams"))
    call, times = globals()[library.replace("-", "_")](family, X.reshape(-1, len(y)).T, y, lams), []
    least = 3 if library == "jaxglm" else 2 if library == "skglm" else 1
    while len(times) < least or (len(times) < 20 and sum(times) < LONG_SECONDS / (1 if len(times) < 2 else 2)):
        start = time.perf_counter()
        coef = call()
        times.append(time.perf_counter() - start)
    np.ascontiguousarray(coef, float).tofile(folder / "coef")
    np.array(times).tofile(folder / "times")


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], Path(sys.argv[3]))
