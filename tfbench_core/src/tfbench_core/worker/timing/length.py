"""Decide when a loop's warm-up and timed part end: by steps, by seconds, or automatically."""

from __future__ import annotations

import math
import random
from collections.abc import Callable

from tfbench_core.contract.result import Window
from tfbench_core.contract.turns import ENOUGH_STEPS, Pace

CYCLE = 2 * ENOUGH_STEPS
"""A loop of automatic length times a multiple of this many steps, so that a periodic cost, such as
logging every 50 steps, counts in its true proportion wherever the timing starts."""
LEAST_STEPS = 3
_WARM_SECONDS = (0.25, 0.45)  # random, so that trials start at different points of a periodic cost
_RETRACES = 3
_USUAL_LIMIT_SECONDS = 10.0  # a loop runs longer than this only to reach half a cycle


class Steps:
    """A length in steps. Counts include `done` steps of an earlier process, or are None if unknown.

    With `forgives`, the first few windows that retrace count as warm-up.
    """

    proposal: int | None = None
    may_run_on = False
    """Whether steps beyond the end may still be timed, to complete an epoch."""

    def __init__(
        self, steps: int | None, warmup: int | None, done: int = 0, *, forgives: bool = False
    ) -> None:
        self.done = done
        self.end = steps
        self.warmup_end = None if warmup is None else done + warmup
        self._retraces_left = _RETRACES if forgives else 0
        self._unbroken_steps: int | None = None
        """How many steps must be timed in a row, to cover whole periods of the input's refills."""
        self.void = False
        """Whether the last window retraced, so that the timed steps before it must be discarded."""

    @property
    def finished(self) -> bool:
        return self.end is not None and self.done >= self.end

    @property
    def warming(self) -> bool:
        return self.warmup_end is None or self.done < self.warmup_end

    @property
    def progress(self) -> float:
        """The share of the timed part that is done."""
        start = self.warmup_end or 0
        return (self.done - start) / ((self.end or math.inf) - start)

    @property
    def seconds_left(self) -> float:
        """The most seconds that the next window may take."""
        return math.inf

    def agree(self, steps: int | None) -> None:
        """Accept the parent's answer to `proposal`, the number of steps that was asked for."""

    def start_over(self, warmup: int, period: int, step: float, most: int) -> None:
        """Warm up again, then time up to `most` periods. `step` is the step time in seconds."""
        periods = math.ceil(self._steps_wanted(step) / period)
        steps = period * (periods if period == 1 else max(1, min(periods, most)))
        self.warmup_end = max(self.warmup_end or 0, self.done + warmup)
        self.end = self.warmup_end + steps
        self._unbroken_steps = steps if period > 1 else None

    def _steps_wanted(self, step: float) -> int:
        return max(LEAST_STEPS, (self.end or 0) - max(self.done, self.warmup_end or 0))

    def add(self, window: Window, *, traced: bool) -> bool:
        """Count a window, and return whether it is warm-up."""
        warming = self.warming
        self.done += window.steps
        may_drop = self._unbroken_steps is not None or not self.finished or self.may_run_on
        forgiven = traced and not warming and self._retraces_left > 0 and may_drop
        if forgiven:
            self._retraces_left -= 1
        self.void = forgiven and self._unbroken_steps is not None  # it may have included the refill
        if self.void:
            self.warmup_end, self.end = self.done, self.done + (self._unbroken_steps or 0)
        return warming or forgiven


class Seconds(Steps):
    """A length in seconds. `anywhere` ORs a flag over all workers, so that they stop together."""

    def __init__(
        self, seconds: float, warmup: int | None, anywhere: Callable[[bool], bool] | None = None
    ) -> None:
        super().__init__(None, warmup, forgives=warmup is None)
        self._seconds = seconds
        self._on_any_worker = anywhere
        # The global generator is seeded by the run, and would give every trial the same value.
        self._warm_seconds = random.SystemRandom().uniform(*_WARM_SECONDS)
        self._traces = 0
        self._warm, self._timed = Window(0, 0.0), Window(0, 0.0)

    @property
    def progress(self) -> float:
        return min(self._timed.seconds / self._seconds, self._timed.steps / LEAST_STEPS)

    @property
    def seconds_left(self) -> float:
        if self._on_any_worker or self.end or (self.warming and self.warmup_end):
            return math.inf
        if self.warming:
            return self._warm_seconds - self._warm.seconds
        return self._seconds - self._timed.seconds

    def add(self, window: Window, *, traced: bool) -> bool:
        first, was_warming = not self.done, self.warming
        warmup = super().add(window, traced=traced)
        if was_warming and not (first or traced):
            self._warm = _sum(self._warm, window)
        elif not warmup:
            self._timed = _sum(self._timed, window)
        if self.warmup_end is None:
            # A step that retraces on every call never warms up, so stop waiting for that.
            self._traces += traced
            over = self._warm.seconds >= self._warm_seconds
            if self._is_true_on_any_worker(over or self._traces > _RETRACES):
                self.warmup_end = self.done
        self._update_end(window, was_warming, warmup)
        return warmup

    def _update_end(self, window: Window, was_warming: bool, warmup: bool) -> None:
        if not was_warming and self._is_true_on_any_worker(self.progress >= 1):
            self.end = self.done

    def _is_true_on_any_worker(self, flag: bool) -> bool:
        return self._on_any_worker(flag) if self._on_any_worker else flag


class Paced(Seconds):
    """A length that is chosen from the warm-up's step time: at least `least` steps, if they fit."""

    def __init__(self, pace: Callable[[], Pace], warmup: int | None, least: int) -> None:
        super().__init__(pace().seconds, warmup)
        self._pace, self._least = pace, least

    @property
    def progress(self) -> float:
        return self._timed.steps / (self.proposal or math.inf)

    def agree(self, steps: int | None) -> None:
        if self._unbroken_steps is None:
            self.proposal = steps or self.proposal
            self.end = self.done + (self.proposal or 0)

    def start_over(self, warmup: int, period: int, step: float, most: int) -> None:
        super().start_over(warmup, period, step, most)
        self.proposal = (self.end or 0) - (self.warmup_end or 0)
        self._timed, self._warm = Window(0, 0.0), Window(0, 0.0)

    def _steps_wanted(self, step: float) -> int:
        return steps_for(self._pace(), step, self._least)

    def _update_end(self, window: Window, was_warming: bool, warmup: bool) -> None:
        if self._unbroken_steps is not None:
            self._timed = Window(0, 0.0) if self.void else self._timed
        elif was_warming and not self.warming:
            seen = self._warm if self._warm.steps else window
            self.agree(steps_for(self._pace(), seen.seconds / seen.steps, self._least))
        elif warmup and self.end and not was_warming:
            self.end += window.steps


def steps_for(pace: Pace, step: float, least: int = 0) -> int:
    """Return the steps to time: whole cycles if they fit, else half a cycle, else what fits."""
    filling = max(LEAST_STEPS, math.ceil(pace.seconds / step))
    usual_limit = min(pace.most, _USUAL_LIMIT_SECONDS)
    choices = (
        (max(filling, least), CYCLE, usual_limit),
        (filling, CYCLE, usual_limit),
        (filling, ENOUGH_STEPS, pace.most),
    )
    for wanted, unit, seconds in choices:
        steps = math.ceil(wanted / unit) * unit
        if steps * step <= seconds or steps <= 2 * filling:
            return steps
    return filling


def _sum(one: Window, other: Window) -> Window:
    return Window(one.steps + other.steps, one.seconds + other.seconds)
