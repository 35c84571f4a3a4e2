"""The messages by which a worker and the parent arrange turns, as JSON lines over a socket."""

from __future__ import annotations

import json
import math
from dataclasses import asdict, dataclass
from enum import IntEnum

ENOUGH_STEPS = 50
"""So many steps in a row meet any ordinary periodic cost."""
_LONGEST_AFTER_A_CHEAP_START = 10.0


class Stage(IntEnum):
    SET_UP = 0
    """Nothing is timed, so sides at this stage may run at the same time."""
    WARM_UP = 1
    TIMED = 2
    FINISH = 3


@dataclass(frozen=True)
class Pace:
    """Lets the timer choose a loop's length: about `seconds`, or up to `most` seconds if useful."""

    seconds: float
    most: float
    patience: float = 0.0
    """A script's job is sampled for up to this many seconds while its total is still uncertain."""
    noise: float = 0.0
    """The scatter of one timed second, over that of a process's luck. See `after`."""

    def after(self, start: float) -> float:
        """Return the seconds to time of a side whose start cost this many.

        This split gives the most precision for the time (Kalibera and Jones, 2013).
        """
        return min(self.noise * math.sqrt(start), max(start, _LONGEST_AFTER_A_CHEAP_START))


@dataclass(frozen=True, kw_only=True)
class Ask:
    """A worker's request for a turn, sent when its devices are idle. The one furthest behind runs.

    `loop` numbers the worker's timed loops, and `progress` is how much of that loop is done.
    `steps` proposes its length. `input_waits` reports that the input is I/O-bound.
    """

    stage: int
    loop: int = 0
    progress: float = 0.0
    steps: int | None = None
    input_waits: bool = False

    @property
    def place(self) -> tuple[bool, int, int, float]:
        return self.stage == Stage.FINISH, self.loop, self.stage, self.progress


@dataclass(frozen=True, kw_only=True)
class Grant:
    """The worker may run for `seconds`, ending on a whole call. `steps` is the agreed length."""

    seconds: float
    steps: int | None = None
    start: float = 0.0
    """This side's share of the seconds that it took to start all sides. See `Pace.after`."""


def encode(message: Ask | Grant) -> bytes:
    return json.dumps(asdict(message)).encode() + b"\n"
