"""Keep account of a job's costs: how long each one takes, and how often the job would pay it."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from statistics import fmean, stdev
from typing import NamedTuple

from tfbench_core.worker import host

_SCATTER_OF_ONE_SAMPLE = 0.1


@dataclass(eq=False)
class Count:
    """How often something happens in the whole job. A loop that is cut short adds the rest."""

    value: float = 0.0


class Sample(NamedTuple):
    seconds: float
    page_faults: float = 0.0


@dataclass(eq=False)
class Cost:
    """A piece of work that may recur. Its first sample may include tracing and imports."""

    part: str
    count: Count
    repeats: Count | None = None
    """How often the job would pay for a first time, as it does for each model of a search."""
    within: Cost | None = None
    share: float = 1.0
    """The share of the times that it is counted in which the real job would pay it."""
    samples: list[Sample] = field(default_factory=list)

    @property
    def times(self) -> float:
        return self.count.value * self.share * (self.within.share if self.within else 1)

    @property
    def mean(self) -> Sample:
        return mean_of(self.samples)

    @property
    def first_time_extra(self) -> float:
        extra = self.samples[0].seconds - self.mean.seconds if self.samples else 0.0
        return max(0.0, extra) * (self.repeats.value if self.repeats else 1)

    @property
    def error(self) -> float:
        """The standard error of its seconds in the job. What has been timed has none."""
        return max(0.0, self.times - len(self.samples)) * error_of(self.samples)


def mean_of(samples: list[Sample]) -> Sample:
    return Sample(*map(fmean, zip(*(samples[1:] or samples or [Sample(0.0)]), strict=True)))


def error_of(samples: list[Sample]) -> float:
    warm = [each.seconds for each in samples[1:]]
    if len(warm) < 2:
        return _SCATTER_OF_ONE_SAMPLE * abs(mean_of(samples).seconds)
    return stdev(warm) / math.sqrt(len(warm))


@dataclass(eq=False)
class Interval:
    """One occurrence of a cost, or with no cost one step, while it is in progress."""

    cost: Cost | None
    began: float
    page_faults: float = 0.0
    ran_model: bool = False
    is_first_step: bool = False
    is_untypical: bool = False
    """Whether it may hold rare work that cannot be told apart yet, as at `step % 1000 == 0`."""
    fired: list[Hashable] = field(default_factory=list)
    """The periodic conditions that came true in it. See `periodic`."""
    forced_period: int | None = None


class Ledger:
    """An interval does not include the time of those that are nested in it."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self.counts: list[Count] = []
        self.costs: dict[Hashable, Cost] = {}
        self.open: list[Interval] = []
        self.is_aside = False
        self._clock, self._excluded, self._excluded_faults = clock, 0.0, 0.0

    def now(self) -> float:
        return self._clock() - self._excluded

    def skip(self, seconds: float) -> None:
        """Act as if this much time had passed, for work that was cut short."""
        self._excluded -= seconds

    def count(self, value: float = 0.0) -> Count:
        self.counts.append(Count(value))
        return self.counts[-1]

    def cost(self, key: Hashable, part: str, repeats: Count | None = None) -> Cost:
        if key not in self.costs:
            self.costs[key] = Cost(part, self.count(), repeats)
        return self.costs[key]

    def add_set_up(self, seconds: float) -> None:
        cost = self.cost(object(), "setup")
        cost.count.value, cost.samples = 1, [Sample(seconds)]

    def snapshot(self) -> list[float]:
        return [each.value for each in self.counts]

    def growth_since(self, snapshot: list[float]) -> list[float]:
        before = snapshot + [0.0] * (len(self.counts) - len(snapshot))
        return [each.value - then for each, then in zip(self.counts, before, strict=True)]

    def repeat(self, growth: list[float], times: float) -> None:
        for each, more in zip(self.counts, growth, strict=False):
            each.value += more * times

    def begin(self, cost: Cost | None) -> Interval:
        self.open.append(interval := Interval(cost, self.now()))
        if cost:
            cost.count.value += 1
            interval.page_faults = self._page_faults()
        return interval

    def end(self, interval: Interval) -> Sample:
        self.open.remove(interval)
        faults = self._page_faults() - interval.page_faults if interval.cost else 0.0
        sample = Sample(max(0.0, self.now() - interval.began), faults)
        if self.open:
            self._excluded += sample.seconds
            self._excluded_faults += faults
        return sample

    @contextmanager
    def aside(self) -> Iterator[None]:
        """Keep tfbench's own work out of the job."""
        began, was_aside, self.is_aside = self.now(), self.is_aside, True
        yield
        self._excluded += self.now() - began
        self.is_aside = was_aside

    def _page_faults(self) -> float:
        return host.usage().page_faults - self._excluded_faults
