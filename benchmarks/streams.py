"""Time and peak memory of streamed Poisson fits with 25 columns: `python -m benchmarks.streams [millions ...]`."""

import argparse
import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.workload import design, predictor

COLUMNS = 25
CHUNK = 100_000
DISTINCT = 5
"""Chunks take their X from so many in turn, so that making random numbers is not what is timed."""


class Chunks:
    """Every chunk has responses of its own."""

    def __init__(self, rows: int) -> None:
        random = np.random.default_rng(0)
        X = design(random, DISTINCT * CHUNK, COLUMNS)
        self.rows, self.passes = rows, 0
        self.X, self.means = np.split(X, DISTINCT), np.split(np.exp(predictor(random, X)), DISTINCT)

    def __call__(self):
        self.passes += 1
        for number in range(self.rows // CHUNK):
            yield self.X[number % DISTINCT], np.random.default_rng(number).poisson(self.means[number % DISTINCT])


def write_parquet(rows: int, folder: str) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    for number, (X, y) in enumerate(Chunks(rows)()):
        table = pa.table({"y": y} | {f"x{j}": X[:, j] for j in range(COLUMNS)})
        pq.write_table(table, Path(folder, f"{number:05}.parquet"), use_dictionary=False)


def measure(rows: int, folder: str | None) -> str:
    """One line of the table. The peak is that of the whole process, imports and source included."""
    import jaxglm as jg

    source = None if folder else Chunks(rows)
    for size in (2 * CHUNK, rows):  # the first compiles
        if folder:
            source = sorted(Path(folder).iterdir())[: size // CHUNK]
        else:
            source.rows, source.passes = size, 0
        began = time.perf_counter()
        fit = jg.glm("y ~ .", source, "poisson") if folder else jg.fit_chunks(source, "poisson")
        seconds, passes = time.perf_counter() - began, getattr(source, "passes", "")
    assert fit.status == "converged" and fit.nobs == rows and np.isfinite(fit.se).all()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    name = "Parquet" if folder else "`fit_chunks`"
    return f"| {name} | {rows:,} | {passes} | {seconds:.1f} | {seconds / rows * 1e6:.2f} | {peak:.0f} |"


def in_fresh_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.streams", description=__doc__)
    parser.add_argument("millions", nargs="*", type=int, default=[10, 100])
    parser.add_argument("--parquet", action="store_true", help="read temporary files: 200 MB for each million rows")
    arguments = parser.parse_args()
    print("| Source | Rows | Passes | Warm (s) | Seconds per million rows | Peak (MB) |\n|---|---|---|---|---|---|")
    for rows in (millions * 10**6 for millions in arguments.millions):
        with tempfile.TemporaryDirectory() as folder:
            if arguments.parquet:
                in_fresh_process(write_parquet, rows, folder)
            print(in_fresh_process(measure, rows, folder if arguments.parquet else None), flush=True)


if __name__ == "__main__":
    main()
