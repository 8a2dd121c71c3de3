"""Time jaxglm and its peers on the same data, check that they agree, and print a Markdown table."""

import argparse
import fnmatch

from benchmarks.runner import WORKLOADS, run


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__, epilog=", ".join(WORKLOADS))
    parser.add_argument("patterns", nargs="*", default=["*"], help="workloads to run, such as 'tall-*'")
    parser.add_argument("--alone", action="store_true", help="time jaxglm only")
    arguments = parser.parse_args()
    chosen = [name for name in WORKLOADS if any(fnmatch.fnmatch(name, pattern) for pattern in arguments.patterns)]
    if not chosen:
        parser.error(f"no workload matches; there are: {', '.join(WORKLOADS)}")
    print("| Workload | Library | First call (s) | Warm (s) | Peak (MB) | Warm / jaxglm | Largest difference |")
    print("|---|---|---|---|---|---|---|")
    for name in chosen:
        run(name, not arguments.alone)


if __name__ == "__main__":
    main()
