"""Cut a run into timed windows. `work(n)` runs n steps and returns values that must be finite."""

from __future__ import annotations

import gc
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from tfbench_core import Context, Scenario


def warmup_steps(scenario: Scenario) -> int:
    """The scenario's warm-up, or else a tenth of its steps."""
    if scenario.warmup_steps is not None:
        return scenario.warmup_steps
    steps = scenario.steps or 0
    return min(max(steps // 10, 2), steps - 1)


@dataclass(frozen=True)
class Windows:
    """`examples(n)` counts the examples in a window of n steps, where batches differ in size."""

    context: Context
    work: Callable[[int], Any]
    examples: Callable[[int], int | None] = lambda _: None

    def warm_up(self, steps: int) -> list[float]:
        """The seconds of the first step, which traces and compiles, and then of the rest."""
        self.context.in_effect("warmup_steps", steps)
        lengths = [length for length in (min(steps, 1), steps - 1) if length > 0]
        seconds = [self._time(length, warmup=True) for length in lengths]
        gc.collect()
        return seconds

    def measure(self, steps: int, window: int) -> tuple[float, int]:
        """Time `steps` steps, at most `window` at once. Returns the seconds and the examples."""
        lengths = [min(window, steps - done) for done in range(0, steps, window)]
        seconds = sum(self._time(length, warmup=False) for length in lengths)
        batch = self.context.global_batch_size
        return seconds, sum(self.examples(length) or length * batch for length in lengths)

    def _time(self, steps: int, *, warmup: bool) -> float:
        work = partial(self.work, steps)
        return self.context.time(work, steps=steps, examples=self.examples(steps), warmup=warmup)
