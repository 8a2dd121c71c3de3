"""Running one workload through jaxglm and its peers in turn, each in a fresh process."""

import contextlib
import io
import multiprocessing
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks import batches, breadth, families, large, layer, tall
from benchmarks.workload import Call

WORKLOADS = (
    tall.WORKLOADS | batches.WORKLOADS | families.WORKLOADS | large.WORKLOADS | layer.WORKLOADS | breadth.WORKLOADS
)
LONG_SECONDS = 4
"""A peer that takes this long, and compiles nothing, is timed once."""


class Timing(NamedTuple):
    first: float
    warm: float
    megabytes: float
    """The first call's peak memory, above what the data and imports take."""
    answer: np.ndarray
    setting: Any


def _memory(field: str) -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def _timed(call: Call) -> tuple[float, np.ndarray]:
    start = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()):
        answer = np.asarray(call())
    return time.perf_counter() - start, answer


def _difference(answer: np.ndarray, ours: np.ndarray) -> float:
    """The largest, wherever jaxglm has an estimate."""
    return float(np.nan_to_num(abs(answer - ours), nan=np.inf)[np.isfinite(ours)].max())


def _measure(name: str, contender: str, folder: Path, ours: np.ndarray | None) -> Timing:
    warnings.simplefilter("ignore")
    workload, data = WORKLOADS[name], {file.stem: np.load(file) for file in folder.iterdir()}
    peer, runs = workload.peers.get(contender), []
    for setting in (None,) if peer is None else peer.settings:
        call = workload.ours(data) if peer is None else peer.prepare(data, setting)
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        before = _memory("VmRSS")
        seconds, answer = _timed(call)
        runs.append((seconds, _memory("VmHWM") - before))
        if ours is None or _difference(answer, ours) <= workload.accuracy:
            break
    if seconds < LONG_SECONDS or contender.startswith(("jaxglm", "glmax")):
        times: list[float] = []
        while not times or (sum(times) < 2 and len(times) < 20) or (len(times) < 2 and sum(times) < 4):
            times.append(_timed(call)[0])
        seconds = min(times)
    for worker in multiprocessing.active_children():  # a peer's idle workers would keep this process alive
        worker.terminate()
    return Timing(max(runs[0][0], runs[-1][0]), seconds, max(peak for _, peak in runs), answer, setting)


def _in_fresh_process(function: Any, *args: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def _save_data(name: str, folder: Path) -> None:
    for key, values in WORKLOADS[name].make_data(np.random.default_rng(0)).items():
        np.save(folder / key, values)


def run(name: str, with_peers: bool) -> None:
    """Print a row for jaxglm and for each peer."""
    workload = WORKLOADS[name]
    with tempfile.TemporaryDirectory() as folder:
        _save_data(name, Path(folder))
        ours = _in_fresh_process(_measure, name, "jaxglm", Path(folder), None)
        print(f"| {name} | jaxglm | {ours.first:.3g} | {ours.warm:.3g} | {ours.megabytes:,.0f} | | |", flush=True)
        for contender in workload.peers if with_peers else ():
            try:
                peer = _in_fresh_process(_measure, name, contender, Path(folder), ours.answer)
            except BrokenProcessPool:
                print(f"| | {contender} | | | | | crashed |", flush=True)
                continue
            difference = _difference(peer.answer, ours.answer)
            verdict = f"{difference:.0e}" + ("" if difference <= workload.accuracy else " (disagrees)")
            label = contender if peer.setting is None else f"{contender}, {peer.setting}"
            cells = f"{peer.first:.3g} | {peer.warm:.3g} | {peer.megabytes:,.0f} | {peer.warm / ours.warm:.1f}"
            print(f"| | {label} | {cells} | {verdict} |", flush=True)
