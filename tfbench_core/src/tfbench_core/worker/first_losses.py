"""Keep the losses of a trial's first steps, to tell whether two sides computed the same."""

from __future__ import annotations

import math
from typing import Any

from tfbench_core.contract.result import FIRST_STEPS, LEAST_LOSSES


class FirstLosses:
    """The losses stay on their device until the trial ends, so that no step waits for them."""

    def __init__(self, *, is_wanted: bool) -> None:
        self.is_open = is_wanted
        self._skipped = 0
        self._losses: dict[int, Any] = {}

    def add(self, steps: int, loss: Any) -> None:
        """`loss` is the mean over the first `steps` steps, or None if the loop has none."""
        if self.is_open and loss is not None:
            self._losses[steps + self._skipped] = loss
        if loss is None or (steps >= FIRST_STEPS and len(self._losses) >= LEAST_LOSSES):
            self.close()

    def skip(self, batches: int) -> None:
        """Note that tfbench has taken so many batches away from the loop."""
        self._skipped += batches

    def close(self) -> None:
        """Keep no more, since what follows depends on how the trial was timed."""
        self.is_open = False

    def values(self) -> list[tuple[int, float]]:
        try:
            found = [(batch, float(loss)) for batch, loss in self._losses.items()]
        except (TypeError, ValueError):  # A custom step may call anything "loss".
            return []
        return [(batch, loss) for batch, loss in found if math.isfinite(loss)]


def of_logs(logs: Any) -> Any:
    """Return the loss among what a Keras step has returned, which may be anything."""
    if not isinstance(logs, dict):
        return None
    return logs.get("loss", next((logs[name] for name in logs if "loss" in name), None))
