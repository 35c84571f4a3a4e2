"""The time that an experiment may take."""

from __future__ import annotations

import math

from tfbench_core.contract.errors import OutOfTime
from tfbench_core.running import executor, forks

_GRACE = 0.1  # A round that is nearly done is worth this much more of the budget.


def recurring_time() -> float:
    """Return a clock for foreseeing later trials. It leaves out a fork server's one-time import."""
    return executor.current.clock() - forks.waited_seconds()


class Budget:
    """It runs from now on. With no `seconds`, it never ends."""

    def __init__(self, seconds: float | None = None) -> None:
        self.seconds = math.inf if seconds is None else seconds
        self._began = executor.current.clock()

    @property
    def spent(self) -> float:
        return executor.current.clock() - self._began

    @property
    def left(self) -> float:
        return self.seconds - self.spent

    def enforce(self) -> None:
        """Call it while trials run. The OutOfTime that it raises ends them."""
        if self.left < -_GRACE * self.seconds:
            raise OutOfTime
