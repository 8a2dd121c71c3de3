"""False discoveries and power of each test on simulated genes: `python -m benchmarks.discoveries`."""

import warnings

import numpy as np

import jaxglm as jg

SEEDS = range(100, 110)


def genes(seed, count=2000, samples=12, changed=0.1, spread=0.6):
    """Two arms of negative binomial counts. Dispersions scatter about a trend, and the first genes change."""
    random = np.random.default_rng(seed)
    arm, size = np.arange(samples) % 2, random.uniform(0.6, 1.6, samples)
    mean = np.exp(random.normal(4, 1.8, count))
    alpha = (0.08 + 2 / mean) * np.exp(random.normal(0, spread, count))
    effect = (np.arange(count) < changed * count) * random.choice([-1, 1], count) * random.uniform(0.5, 1.5, count)
    expected = size[:, None] * mean * np.exp(arm[:, None] * effect)
    return arm, size, random.poisson(random.gamma(1 / alpha, expected * alpha)), effect != 0


def rates(samples: int, spread: float) -> dict[str, np.ndarray]:
    """For each method: the false discovery rate at 5%, the share of null genes with p < 0.05, and the power."""
    found: dict[str, list[list[float]]] = {"moderated": [], "lr": [], "wald": []}
    for seed in SEEDS:
        arm, size, counts, changed = genes(seed, samples=samples, spread=spread)
        fits = jg.fit_many(arm, counts, "negative_binomial", exposure=size)
        for method, rows in found.items():
            table = fits.test("x0", method)
            called = (table["p_adjusted"] < 0.05).to_numpy()
            false_share = (called & ~changed).sum() / max(called.sum(), 1)
            rows.append([false_share, (table["p_value"][~changed] < 0.05).mean(), called[changed].mean()])
    return {method: np.mean(rows, 0) for method, rows in found.items()}


if __name__ == "__main__":
    warnings.simplefilter("ignore", jg.ConvergenceWarning)
    print(
        "| Samples | Spread of log dispersion | Method | False discoveries | Null p < 0.05 | Power |\n"
        + "|---" * 6
        + "|"
    )
    for samples, spread in ((12, 0.6), (12, 0.0), (12, 1.2), (6, 0.6)):
        for method, values in rates(samples, spread).items():
            print(
                f"| {samples} | {spread} | {method} | " + " | ".join(f"{value:.1%}" for value in values) + " |",
                flush=True,
            )
