"""One small table for the tests of inference, so that they share their compiled programs."""

import numpy as np
import pandas as pd

FORMULA = "y ~ x + log(z) + g"


def counts(rows: int = 300, seed: int = 1) -> pd.DataFrame:
    """Poisson counts `y`. The counts `none_in_c` are separated, and one `x` is missing."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "x": random.normal(size=rows),
            "z": random.uniform(1, 3, rows),
            "g": random.choice(["a", "b", "c"], rows),
            "segment": random.choice(["north", "south"], rows),
            "w": random.integers(0, 3, rows),
        }
    )
    frame["y"] = random.poisson(np.exp(0.4 * frame.x + 0.3 * (frame.g == "b") + 0.2 * frame.z))
    frame["none_in_c"] = frame.y * (frame.g != "c")
    frame.loc[3, "x"] = np.nan
    return frame
