"""Count work that the sampled part of a job would not reach: from some epoch on, or by the clock.

A branch such as `if epoch >= 50:` or `if time.time() - saved > 600:` is made to run early, and is
timed by itself. One that changes the training cannot be, so it puts the job's figures in doubt.
"""

from __future__ import annotations

import operator
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any

from tfbench_core.scripts.job.job_clock import JobClock
from tfbench_core.scripts.job.ledger import Count, Sample
from tfbench_core.scripts.job.loops import Site
from tfbench_core.scripts.job.periodic import LONG_SECONDS, MOST_ATTEMPTS

_NEGLIGIBLE = 0.02  # of the loop's iterations


@dataclass(kw_only=True)
class _Branch(ABC):
    samples: list[Sample] = field(default_factory=list)
    attempts: int = 0
    is_forced: bool = False
    part: str = "other"

    def force(self) -> bool:
        is_sampled = len(self.samples) > 1 or any(s.seconds > LONG_SECONDS for s in self.samples)
        self.is_forced = not is_sampled and self.attempts < MOST_ATTEMPTS
        self.attempts += self.is_forced
        return self.is_forced

    @abstractmethod
    def times(self, training_seconds: float) -> float:
        """Return how often the job would take it, beyond what has been counted already."""


@dataclass(kw_only=True)
class _ByTheClock(_Branch):
    period: float

    def times(self, training_seconds: float) -> float:
        return training_seconds // self.period


@dataclass(kw_only=True)
class _Threshold(_Branch):
    """The values that one test has seen, and the first at which its outcome changes."""

    changes_at: int
    is_once: bool
    first: int
    latest: int
    evaluations: Count
    rises: Count
    restarts: Count
    """How often the counter has gone back, as a batch's index does in each epoch."""
    stride: int = 0
    has_changed: bool = False

    def see(self, value: int) -> None:
        self.has_changed |= value >= self.changes_at
        self.evaluations.value += 1
        self.rises.value += value > self.latest
        self.restarts.value += value < self.latest
        self.stride, self.latest = self.stride or max(0, value - self.latest), value

    @property
    def _values(self) -> float:
        return max(1.0, self.rises.value / (1 + self.restarts.value))

    @property
    def unseen_share(self) -> float:
        before = (self.changes_at - self.first) / (self.stride or 1)
        return 0.0 if self.has_changed else max(0.0, 1 - before / self._values)

    def times(self, training_seconds: float) -> float:
        share = min(self.unseen_share, 1 / self._values) if self.is_once else self.unseen_share
        return share * self.evaluations.value


class LaterWork:
    """`at_threshold` and `by_the_clock` return whether the branch is to be taken early."""

    def __init__(self, clock: JobClock) -> None:
        self._clock, self._ledger = clock, clock.ledger
        self._branches: dict[Site, _Branch] = {}

    def at_threshold(
        self, site: Site, counter: Any, limit: Any, more: int, is_once: bool, may_force: bool
    ) -> bool:
        """The test's outcome changes when `counter` reaches `limit + more`."""
        try:
            value, changes_at = operator.index(counter), operator.index(limit) + more
        except Exception:  # Text, floats and symbolic tensors refuse in many ways.
            return False
        if self._ledger.is_aside:
            return False
        count = self._ledger.count
        branch = self._branches.get(site) or _Threshold(
            changes_at=changes_at,
            is_once=is_once,
            first=value,
            latest=value,
            evaluations=count(),
            rises=count(1),
            restarts=count(),
        )
        assert isinstance(branch, _Threshold)
        self._branches[site] = branch
        branch.see(value)
        return may_force and not branch.has_changed and self._is_training and branch.force()

    def by_the_clock(self, site: Site, period: Any) -> bool:
        if not (isinstance(period, int | float) and period > 0 and self._is_training):
            return False
        return self._branches.setdefault(site, _ByTheClock(period=period)).force()

    @property
    def _is_training(self) -> bool:
        return bool(self._clock.timers and self._ledger.open) and not self._ledger.is_aside

    @contextmanager
    def running(self, site: Site) -> Iterator[None]:
        """Time a branch. One that fails when it is taken early may need more of the job first."""
        branch = self._branches.get(site)
        is_apart = branch and (branch.is_forced or isinstance(branch, _ByTheClock))
        if not (branch and is_apart and self._is_training):
            yield
            return
        around, timer = self._ledger.open[-1].cost, self._clock.latest
        assert timer
        branch.part = around.part if around else timer.periodic_part
        was_forced, branch.is_forced = branch.is_forced, False
        with self._clock.aside(), suppress(Exception) if was_forced else nullcontext():
            began = self._clock.unpaused()
            yield
            branch.samples.append(Sample(self._clock.unpaused() - began))

    def add_costs(self, training_seconds: float) -> None:
        """Call it once, when the rest of the job has been projected to take so long."""
        for site, branch in self._branches.items():
            if branch.samples and (times := branch.times(training_seconds)):
                cost = self._ledger.cost(site, branch.part)
                cost.count.value, cost.samples = times, branch.samples

    def untimed(self) -> tuple[Site, int] | None:
        """Return a test that the job would pass and whose branch has no time, with its limit."""
        for site, branch in self._branches.items():
            if branch.samples or not isinstance(branch, _Threshold):
                continue
            if branch.unseen_share > _NEGLIGIBLE:
                return site, branch.changes_at
        return None
