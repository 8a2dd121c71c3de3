"""How a fit ended."""

import enum


class Status(enum.IntEnum):
    """The codes in `Solution.status`. `Fit.status` is the name in lower case."""

    CONVERGED = 0
    MAX_STEPS = 1
    SEPARATION = 2
    BOUNDARY = 3
    SINGULAR = 4
    STALLED = 5
    INVALID_START = 6
    INVALID_INPUT = 7
    NO_DATA = 8


RUNNING = -1
