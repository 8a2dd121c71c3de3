"""Progress bars over a number of fits, and over passes through a stream."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any, Self

Advance = Callable[[int], None]


def unwatched(_count: int) -> None:
    """Progress that nobody is shown."""


@contextlib.contextmanager
def progress_bar(total: int, show: bool | None, unit: str = "fit") -> Iterator[Advance]:
    """A function to call as work is done. Unless `show` decides, a bar appears on a terminal once work runs long."""
    if show is False or (show is None and total == 1):
        yield unwatched
        return
    from tqdm import tqdm

    lock = threading.Lock()
    with tqdm(total=total, unit=unit, disable=False if show else None, delay=0 if show else 4, leave=bool(show)) as bar:

        def advance(count: int) -> None:
            with lock:  # fits that are tried again are reported again
                bar.update(min(count, total - bar.n))

        yield advance
        advance(total)


class Passes:
    """One bar that starts again with each pass over some rows. It appears by the same rule."""

    def __init__(self, show: bool | None) -> None:
        from tqdm import tqdm

        class Bar(tqdm):
            monitor_interval = 0  # or else tqdm starts a thread that outlives the fit

        disable, delay = None if show is None else not show, 0 if show else 4
        self._bar = Bar(unit=" rows", unit_scale=True, miniters=1, disable=disable, delay=delay, leave=bool(show))
        self._count = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        self._bar.close()

    def start(self, rows: int | None) -> None:
        """Begin a pass. The number of rows is None until one has ended."""
        self._count = 1 if rows is None else self._count + 1
        if not self._bar.disable:
            self._bar.set_description(f"pass {self._count}", refresh=False)
            self._bar.total, self._bar.n, self._bar.last_print_n = rows, 0, 0

    def advance(self, rows: int) -> None:
        """Report rows that have been read."""
        self._bar.update(rows)
