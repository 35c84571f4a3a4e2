"""Count work that a script does every so many steps or epochs in its true proportion.

The script's tests of the form `step % 1000 == 0` report here. One whose turn has not come while the
job is sampled is made to come true, so that its cost is seen without waiting for it.
"""

from __future__ import annotations

import math
import operator
import time
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

from tfbench_core.scripts.job.ledger import Cost, Count, Interval, Ledger, Sample, error_of, mean_of

_LEAST_STEPS = 10  # A cost that comes more often than this stays a part of the steps.
LONG_SECONDS = 10.0  # A first sample that is this long is not mostly tracing, so one will do.
_LEAST_SEEN = 3
_MOST_VALUES = 10**6
MOST_ATTEMPTS = 4


@dataclass(eq=False)
class Counter:
    """The values that a condition has tested so far."""

    first: int
    evaluations: Count
    passes: Count
    """How often it has started from `first`, as a batch's index does in each epoch."""
    last: int = 0
    stride: int = 0
    regular: int = 0
    irregular: int = 0
    interval: Interval | None = None
    in_interval: int = 0
    most_per_interval: int = 1
    is_within_a_step: bool = False
    tested_at: float = 0.0

    @property
    def counts_steps(self) -> bool:
        return self.interval is not None and self.interval.cost is None

    @property
    def counts_up(self) -> bool:
        is_known = self.regular >= (_LEAST_SEEN if self.counts_steps else 1)
        return is_known and self.regular > 2 * self.irregular and not self.is_within_a_step

    def see(self, value: int, interval: Interval) -> None:
        is_again = interval is self.interval
        self.in_interval = self.in_interval + 1 if is_again else 1
        self.most_per_interval = max(self.most_per_interval, self.in_interval)
        self.evaluations.value += 1
        if self.interval is None or value == self.first:
            self.passes.value += 1
            self.is_within_a_step |= is_again
        else:
            self.stride = self.stride or max(0, value - self.last)
            is_regular = value - self.last == self.stride > 0
            self.regular += is_regular
            self.irregular += not is_regular
        self.last, self.interval, self.tested_at = value, interval, time.perf_counter()


@dataclass(eq=False)
class Condition:
    """One `counter % divisor == remainder` in the source."""

    divisor: int
    remainder: int
    counter: Counter
    at_first_steps: Count
    """How often it came true in an epoch's first step, whose time is accounted for already."""
    borrows_counter: bool = False
    """Whether the counter is another condition's, inside which this one may be nested."""
    unattributed: int = 0
    """How often it came true before it was known to be periodic."""
    true_in: Interval | None = None
    samples: int = 0
    attempts: int = 0

    @property
    def period(self) -> int:
        """In steps, or in occurrences of the cost that it is a part of."""
        evaluations = self.divisor // math.gcd(self.divisor, self.counter.stride or 1)
        return evaluations // self.counter.most_per_interval

    @property
    def is_rare(self) -> bool:
        return self.period >= (_LEAST_STEPS if self.counter.counts_steps else 2)

    @property
    def is_periodic(self) -> bool:
        return self.counter.counts_up and self.is_rare

    def may_enclose(self, value: int, divisor: int, target: int, interval: Interval) -> bool:
        """As `if step % 100 == 0:` may enclose `if step % 1000 == 0:`."""
        is_due = self.true_in is interval and self.counter.last == value and self.is_rare
        return is_due and divisor % self.divisor == 0 and target % self.divisor == self.remainder

    def planned(self) -> float:
        """Return how often it would come true in the whole job, and is not accounted for yet."""
        first, stride = self.counter.first, self.counter.stride
        passes = max(1.0, self.counter.passes.value)
        length = round(self.counter.evaluations.value / passes)
        values = range(first, first + min(length, _MOST_VALUES) * stride, stride)
        hits = sum(value % self.divisor == self.remainder for value in values)
        total = passes * hits * length / max(1, len(values))
        return max(0.0, total - self.unattributed - self.at_first_steps.value)


@dataclass
class _Occurrence:
    """An interval in which conditions came true. `usual` is the cost that it has without them."""

    conditions: list[Condition]
    sample: Sample
    usual: Cost | None
    part: str


@dataclass
class Periodic:
    ledger: Ledger
    may_force_steps: bool = False
    _conditions: dict[Hashable, Condition] = field(default_factory=dict)
    _occurrences: dict[Condition, list[_Occurrence]] = field(default_factory=dict)

    def remainder(self, site: Hashable, counter: Any, divisor: Any, wanted: Any) -> Any:
        """Return `counter % divisor`, or `wanted` if the condition is being forced."""
        natural = counter % divisor
        return wanted if self._test(site, counter, divisor, wanted) == "forced" else natural

    def is_due(self, site: Hashable, counter: Any, first: Any, period: Any) -> bool:
        """For a schedule that the script keeps in another way, such as `step >= next_save`."""
        with suppress(Exception):
            return self._test(site, counter, period, first % period) is not None
        return False

    def _test(
        self, site: Hashable, counter: Any, divisor: Any, wanted: Any
    ) -> Literal["natural", "forced"] | None:
        """Return how a periodic condition has come true, or None for any other outcome."""
        try:
            value, divisor, target = map(operator.index, (counter, divisor, wanted))
        except Exception:  # Text, floats and symbolic tensors refuse in many ways.
            return None
        if divisor < 2 or not self.ledger.open:
            return None
        interval = self.ledger.open[-1]
        condition = self._condition(site, value, divisor, target, interval)
        is_true = value % divisor == condition.remainder
        if is_true:
            condition.true_in = interval
        if interval.is_first_step:
            condition.at_first_steps.value += is_true
        elif not condition.is_periodic:
            condition.unattributed += is_true
            is_early = condition.counter.evaluations.value <= _LEAST_SEEN
            interval.is_untypical |= is_true and is_early and condition.is_rare
        elif is_true or self._is_forced(condition, interval):
            interval.fired.append(condition)
            condition.true_in = interval
            return "natural" if is_true else "forced"
        return None

    def _condition(
        self, site: Hashable, value: int, divisor: int, target: int, interval: Interval
    ) -> Condition:
        found = self._conditions.get((site, divisor))
        if found is None or (found.borrows_counter and found.counter.last != value):
            known = () if found else self._conditions.values()
            outer = next(
                (c for c in known if c.may_enclose(value, divisor, target, interval)), None
            )
            count = self.ledger.count
            counter = outer.counter if outer else Counter(value, count(), count())
            found = Condition(divisor, target, counter, count(), borrows_counter=bool(outer))
            self._conditions[site, divisor] = found
        if not found.borrows_counter:
            found.counter.see(value, interval)
        return found

    def _is_forced(self, condition: Condition, interval: Interval) -> bool:
        """Conditions whose period divides the forced one come true with it, as they really do."""
        if interval.forced_period is None:
            is_ready = len(interval.cost.samples) > 1 if interval.cost else self.may_force_steps
            wanted = [
                each for each in self._unsampled() if _is_alike(each.counter.interval, interval)
            ]
            chosen = min(wanted, key=lambda each: each.period) if wanted and is_ready else None
            interval.forced_period = chosen.period if chosen else 0
            if chosen:
                chosen.attempts += 1
        period = interval.forced_period
        return period > 0 and period % condition.period == 0 and condition not in interval.fired

    def _unsampled(self) -> list[Condition]:
        return [
            each
            for each in self._conditions.values()
            if each.samples < 2 and each.attempts < MOST_ATTEMPTS and each.is_periodic
        ]

    def is_waiting(self, *, in_steps: bool, since: float) -> bool:
        """Whether a condition that has been tested since this time still needs a sample."""
        tested = (each.counter for each in self._unsampled() if each.counter.tested_at >= since)
        return any(counter.counts_steps == in_steps for counter in tested)

    def record(self, interval: Interval, sample: Sample, part: str) -> None:
        """For a step, `sample` is the time beyond a usual step's."""
        conditions = [each for each in interval.fired if isinstance(each, Condition)]
        longest = max(conditions, key=lambda each: each.period)
        found = _Occurrence(conditions, sample, interval.cost, part)
        self._occurrences.setdefault(longest, []).append(found)
        for each in (each for each in conditions if each.period == longest.period):
            each.samples += 2 if sample.seconds > LONG_SECONDS else 1

    def mean_seconds(self, part: str) -> list[float]:
        """Return what one occurrence takes, for each periodic cost of this part."""
        own = (each for each in self._occurrences.values() if each[-1].part == part)
        return [mean_of([occurrence.sample for occurrence in each]).seconds for each in own]

    def totals(self) -> list[tuple[str, Sample, float]]:
        """Return each condition's part, what it adds to the job, and the standard error of that."""
        known: dict[Condition, float] = {}
        found = []
        for condition in sorted(self._occurrences, key=lambda each: each.period):
            occurrences, samples = self._occurrences[condition], []
            for each in occurrences:
                usual = each.usual.mean.seconds if each.usual else 0.0
                others = sum(known.get(other, 0.0) for other in each.conditions)
                samples.append(each.sample._replace(seconds=each.sample.seconds - usual - others))
            mean, times = mean_of(samples), condition.planned()
            known[condition] = seconds = max(0.0, mean.seconds)
            total = Sample(seconds * times, mean.page_faults * times)
            error = error_of(samples) * max(0.0, times - len(samples))
            found.append((occurrences[-1].part, total, error))
            if times:
                found.append(("setup", Sample(max(0.0, samples[0].seconds - seconds)), 0.0))
        return found


def _is_alike(one: Interval | None, other: Interval) -> bool:
    return one is not None and one.cost is other.cost
