"""Lasso paths of 100 lams, against peers at their default tolerances: `python -m benchmarks.paths`.

glmnet needs `Rscript` on the PATH. ADELIE_PYTHON and GLMNET_RS_PYTHON may name the interpreters of those peers.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import special

from benchmarks.workload import Data, design, predictor

PEERS = {
    "logistic": ("glmnet", "glmnet-rs", "adelie", "glum", "skglm"),
    "probit": ("glmnet", "adelie"),
    "gamma": ("glmnet", "glum", "skglm"),
}
LOSSES = {
    "logistic": lambda y, eta: np.logaddexp(0, eta) - y * eta,
    "probit": lambda y, eta: -special.log_ndtr((2 * y - 1) * eta),
    "gamma": lambda y, eta: y * np.exp(-eta) + eta,
}


class PathWorkload(NamedTuple):
    """Twenty of the columns matter."""

    family: str
    rows: int
    columns: int

    def make_data(self, random: np.random.Generator) -> Data:
        X = design(random, self.rows, self.columns, 0.5)
        X = (X - X.mean(0)) / X.std(0)
        eta = predictor(random, X[:, random.choice(self.columns, 20, replace=False)], 1)
        if self.family == "gamma":
            y = random.gamma(2, np.exp(0.7 * eta) / 2)
            slope = 1 / y.mean()
        else:
            chance = special.expit(2 * eta) if self.family == "logistic" else special.ndtr(eta)
            y = (random.random(self.rows) < chance).astype(float)
            density = np.exp(-(special.ndtri(y.mean()) ** 2) / 2) / np.sqrt(2 * np.pi)
            slope = 1 if self.family == "logistic" else density / y.var()
        lam_max = slope * abs(y @ X).max() / self.rows
        return {"X": X, "y": y, "lams": lam_max * np.geomspace(1, 1e-4 if self.rows > self.columns else 1e-2, 100)}

    def objectives(self, data: Data, coef: np.ndarray) -> np.ndarray:
        """At each lam that a library reached."""
        eta = coef[:, :1] + coef[:, 1:] @ data["X"].T
        return LOSSES[self.family](data["y"], eta).mean(1) + data["lams"][: len(coef)] * abs(coef[:, 1:]).sum(1)


WORKLOADS = {
    "logistic-tall": PathWorkload("logistic", 100_000, 200),
    "logistic-wide": PathWorkload("logistic", 500, 10_000),
    "gamma-tall": PathWorkload("gamma", 100_000, 200),
    "probit-tall": PathWorkload("probit", 100_000, 200),
}


def run(name: str, libraries: list[str] | None, limit: float) -> None:
    """Print a row for jaxglm and for each peer, each run in a process of its own."""
    workload = WORKLOADS[name]
    data = workload.make_data(np.random.default_rng(0))
    with tempfile.TemporaryDirectory() as folder:
        for key, values in data.items():
            values.T.tofile(Path(folder, key))
        for library in ["jaxglm", *(peer for peer in PEERS[workload.family] if libraries is None or peer in libraries)]:
            python = os.environ.get(library.upper().replace("-", "_") + "_PYTHON", sys.executable)
            command = [python, "-m", "benchmarks.path_peers", library, workload.family, folder]
            ended = subprocess.run(["timeout", str(limit), *command], stdout=subprocess.DEVNULL).returncode
            if ended:
                print(f"| | {library} | {f'over {limit:g}' if ended == 124 else 'failed'} | | | | |", flush=True)
                if library == "jaxglm":
                    return
                continue
            times = np.fromfile(Path(folder, "times"))
            found = workload.objectives(data, np.fromfile(Path(folder, "coef")).reshape(-1, workload.columns + 1))
            if library == "jaxglm":
                warm, ours = times.min(), found
                print(f"| {name} | jaxglm | {times[0]:.3g} | {warm:.3g} | | | |", flush=True)
                continue
            excess, label = found - ours[: len(found)], library + f" ({len(found)} lams)" * (len(found) < len(ours))
            cells = f"{times.min():.3g} | {times.min() / warm:.1f} | {excess.min():.0e} | {excess.max():.0e}"
            print(f"| | {label} | {times[0]:.3g} | {cells} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.paths", description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), help=", ".join(WORKLOADS))
    parser.add_argument("--peers", nargs="*", help="time only these")
    parser.add_argument("--limit", type=float, default=120, help="the seconds that each library is allowed")
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(WORKLOADS):
        parser.error(f"no workload is called {unknown.pop()}; there are: {', '.join(WORKLOADS)}")
    print("| Workload | Library | First call (s) | Warm (s) | Warm / jaxglm | Objective less jaxglm's: least | most |")
    print("|---|---|---|---|---|---|---|")
    for name in arguments.workloads:
        run(name, arguments.peers, arguments.limit)


if __name__ == "__main__":
    main()
