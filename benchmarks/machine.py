"""What this machine's cores can do at best: the limits that the other figures are held against."""

import timeit
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from jaxglm.execution.threads import worker_count


def best(call) -> float:
    return min(timeit.repeat(call, number=1, repeat=7))


def main() -> None:
    random = np.random.default_rng(0)
    parts, square = np.array_split(random.random(50_000_000), worker_count()), random.random((2000, 2000))
    with ThreadPoolExecutor(len(parts)) as pool:
        reading, copying = (best(lambda work=work: list(pool.map(work, parts))) for work in (np.max, np.copy))
    print(f"Reading: {0.4 / reading:.0f} GB/s. Copying to new memory: {0.4 / copying:.0f} GB/s.")
    print(f"Float64 products: {8 / best(lambda: square @ square):.0f} billion multiply-adds a second.")


if __name__ == "__main__":
    main()
