"""Add up a job's costs, each as often as the whole job would pay it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

from tfbench_core.contract.job import PARTS
from tfbench_core.scripts.job.periodic import Periodic
from tfbench_core.scripts.job.timer import StepTimer

STALLS = "stalls"
"""A part of the ledger's own, which is reported under `other`."""
# TensorFlow's autotuner sleeps for twice as long each time, up to a minute. A stall lasts until it
# wakes, which on average is 1 / ln 2 - 1 of the time that has passed.
_STALL_SHARE, LONGEST_SLEEP = 0.44, 60.0


@dataclass
class Totals:
    parts: dict[str, float] = field(default_factory=lambda: dict.fromkeys([*PARTS, STALLS], 0.0))
    in_steps: float = 0.0
    """The seconds of the steps, with the callbacks that run in each."""
    steps: float = 0.0
    examples: float = 0.0
    page_faults: float = 0.0
    variance: float = 0.0
    """The variance of all parts but the stalls and the steps."""
    by_timer: dict[StepTimer, float] = field(default_factory=dict)
    variance_of_stalls: float = 0.0
    variance_by_timer: dict[StepTimer, float] = field(default_factory=dict)

    @property
    def training(self) -> float:
        return sum(self.parts.values()) - self.parts["setup"]

    @property
    def error(self) -> float:
        return math.sqrt(self.error_beside(None) ** 2 + self.variance_of_stalls)

    def error_beside(self, timer: StepTimer | None) -> float:
        """Return the standard error without the stalls, and without this timer's steps."""
        others = (each for other, each in self.variance_by_timer.items() if other is not timer)
        return math.sqrt(self.variance + sum(others))


def add_up(periodic: Periodic, timers: Sequence[StepTimer]) -> Totals:
    totals = Totals()
    for cost in periodic.ledger.costs.values():
        totals.parts[cost.part] += cost.times * cost.mean.seconds
        totals.parts["setup"] += cost.first_time_extra
        if cost.part == STALLS:
            totals.variance_of_stalls += cost.error**2
        elif cost.part != "setup":
            totals.page_faults += cost.times * cost.mean.page_faults
            totals.variance += cost.error**2
    for part, total, error in periodic.totals():
        totals.parts[part] += total.seconds
        totals.page_faults += total.page_faults
        totals.variance += error**2
    for timer in timers:
        _add_steps(totals, timer)
    return totals


def _add_steps(totals: Totals, timer: StepTimer) -> None:
    step, planned, epochs = timer.estimate(), timer.planned_steps.value, timer.planned_epochs.value
    if step is None:
        spans = timer.context.recorder.timeline.spans
        totals.parts["setup"] += timer.repeats.value * sum(span.window.seconds for span in spans)
        return
    starts = step.epoch_start * max(0.0, epochs - timer.repeats.value)
    totals.by_timer[timer] = seconds = planned * step.seconds + starts
    totals.in_steps += seconds
    totals.parts["steps"] += seconds - planned * step.callbacks
    totals.parts["callbacks"] += planned * step.callbacks
    totals.parts["setup"] += timer.repeats.value * step.warm_up
    totals.steps += planned
    totals.examples += planned * step.examples
    totals.page_faults += planned * step.page_faults
    totals.variance_by_timer[timer] = (max(0.0, planned - timer.done) * step.error) ** 2
    if timer.was_cut and timer.closings:  # A stall grows with the epoch, and these were short.
        chance = fmean(timer.closings)
        longest = epochs * _STALL_SHARE * min(seconds / epochs, LONGEST_SLEEP)
        totals.parts[STALLS] += chance * longest
        totals.variance_of_stalls += longest**2 * chance * (1 - chance) / len(timer.closings)
