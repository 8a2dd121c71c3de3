"""A progress bar over a number of fits."""

import contextlib
import threading
from collections.abc import Callable, Iterator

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
