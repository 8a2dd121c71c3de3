"""How long a newcomer waits for a model of 1,000 rows, with no compilation cache."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil

FORMULA = "y ~ a + b + g"
SCRIPTS = {
    "jaxglm": f"import jaxglm as jg; print(jg.glm({FORMULA!r}, frame, 'binomial'))",
    "statsmodels": "import statsmodels.api as sm, statsmodels.formula.api as smf; "
    f"print(smf.glm({FORMULA!r}, frame, family=sm.families.Binomial()).fit().summary())",
}


def make_frame(rows: int, more_columns: int = 0) -> pd.DataFrame:
    random = np.random.default_rng(rows)
    frame = pd.DataFrame(
        random.normal(size=(rows, 2 + more_columns)), columns=["a", "b", *(f"x{j}" for j in range(more_columns))]
    )
    return frame.assign(g=random.choice([*"uvw"], rows), y=1 * (random.logistic(size=rows) < frame.a))


def seconds(function: Callable[..., Any], *args: Any, **options: Any) -> float:
    start = time.perf_counter()
    function(*args, **options)
    return time.perf_counter() - start


def whole_processes() -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        make_frame(1000).to_csv(file := Path(folder, "data.csv"), index=False)
        reading = f"import pandas as pd; frame = pd.read_csv({str(file)!r}); "
        commands = {name: [sys.executable, "-c", reading + script] for name, script in SCRIPTS.items()}
        runs = [
            [seconds(subprocess.run, c, check=True, capture_output=True) for c in commands.values()] for _ in range(5)
        ]
    return dict(zip(commands, np.median(runs, 0), strict=True))


def main() -> None:
    cold = whole_processes()
    import jax
    import statsmodels.api as sm
    import statsmodels.formula.api as smf

    import jaxglm as jg

    def ours(frame: pd.DataFrame, formula: str = FORMULA) -> np.ndarray:
        return jg.glm(formula, frame, "binomial").se

    def theirs(frame: pd.DataFrame) -> np.ndarray:
        return smf.glm(FORMULA, frame, family=sm.families.Binomial()).fit().bse.to_numpy()

    frames = [make_frame(rows) for rows in range(900, 1100, 4)]
    assert np.allclose(np.sort(ours(frames[0])), np.sort(theirs(frames[0])), rtol=1e-5)
    warm = [np.median([seconds(fit, frame) for frame in frames[1:]]) for fit in (ours, theirs)]
    print("| Work | jaxglm (s) | statsmodels (s) | jaxglm / statsmodels |\n|---|---|---|---|")
    for work, (own, peer) in {
        "A new process, to the printed summary": cold.values(),
        "Warm, at new row counts": warm,
    }.items():
        print(f"| {work} | {own:.3g} | {peer:.3g} | {own / peer:.2f} |")

    wide = make_frame(1000, 24)
    added = [seconds(ours, wide, FORMULA + "".join(f" + x{j}" for j in range(count))) for count in range(1, 25)]
    slow = ", ".join(f"{added[j]:.2f} s at {j + 6} columns" for j in np.flatnonzero(np.array(added) > 0.1))
    print(f"\nAdding a term: median {np.median(added):.3f} s" + f"; {slow}" * bool(slow))

    compiled: list[str] = []
    jax.monitoring.register_event_duration_secs_listener(lambda event, _, **__: compiled.append(event))
    before, random = psutil.Process().memory_info().rss, np.random.default_rng(0)
    shapes = zip(random.integers(200, 5000, 200).tolist(), random.integers(20, size=200).tolist(), strict=True)
    total = sum(seconds(ours, make_frame(*shape), "y ~ .") for shape in shapes)
    programs, grown = sum("backend_compile" in event for event in compiled), psutil.Process().memory_info().rss - before
    print(f"200 shapes, to 5,000 x 24: {total:.1f} s, {programs} more programs, {grown / 1e6:.0f} MB more memory")


if __name__ == "__main__":
    main()
