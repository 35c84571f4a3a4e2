"""Find the step down in a line of commits, from noisy ratios of two at a time.

Commits are positions, from 0 (good) on. All figures are logs of ratios that are better above 0.
The search only suggests a culprit. To be named, it must lose to its parent in new pairs.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import Literal

from tfbench_core.analysis import sequential, statistics
from tfbench_core.analysis.statistics import Estimate
from tfbench_core.contract.errors import OutOfTime

_LEAST_NOISE = 0.015  # a few pairs may agree by chance
_MOST_PAIRS_TO_PLACE = 4
_USUAL_PAIRS_TO_PLACE, _USUAL_PAIRS_TO_DECIDE = 1.3, 3
_STANDARD_ERRORS = 2.5
_MAIN_SHARE = 2 / 3
"""A commit with this share of the whole loss is to blame, even if it is under the threshold."""
_CERTAIN_SHARE = 1 / 4
"""Its interval must show at least this share of the loss that is looked for."""


class Broken(Exception):
    """The commit at this position does not run."""

    def __init__(self, position: int, cause: str) -> None:
        super().__init__(cause)
        self.position = position


@dataclass(frozen=True)
class Found:
    """The loss came after `before` and by `at`. If confirmed, `estimate` is their ratio.

    It is a `step` if one commit is to blame, and `spread` if many each lose a little.
    """

    outcome: Literal["step", "spread", "out of time"]
    before: int
    at: int
    estimate: Estimate | None = None


class Search:
    """`measure` runs one new pair. It may raise Broken or OutOfTime.

    `expected` gives the variance that so many of the last pairs should have, if that is known.
    """

    def __init__(
        self,
        last: int,
        measure: Callable[[int, int], float],
        threshold: float,
        expected: Callable[[int], float | None] = lambda pairs: None,
    ) -> None:
        self._last, self._measure, self._threshold = last, measure, threshold
        self._expected = expected
        self._samples: list[tuple[int, int, float]] = []
        self._ruled_out: set[tuple[int, int]] = set()
        """The neighbours between which new pairs found no loss."""
        self.broken: dict[int, str] = {}
        self.ends: Estimate | None = None

    def pairs(self) -> Counter[int]:
        """The number of pairs that each position took part in."""
        return Counter(position for *both, _ in self._samples for position in both)

    def pairs_left(self) -> float:
        """About how many more pairs it takes to name a commit, if one is to blame."""
        before, at = self._bounds(self._last) if self._last in self.levels() else (0, self._last)
        on_the_ends = 0 if self.ends else max(1, _USUAL_PAIRS_TO_DECIDE - len(self._samples))
        to_place = _USUAL_PAIRS_TO_PLACE * math.log2(at - before)
        return on_the_ends + to_place + (_USUAL_PAIRS_TO_DECIDE if self._last > 1 else 0)

    def is_slower(self, end: int) -> bool:
        """Whether `end` is slower than the good end. It adds pairs until that is clear."""

        def judge(found: Estimate) -> bool | None:
            if end == self._last:
                self.ends = found
            verdict = found.verdict(self._threshold)
            return None if verdict == "inconclusive" else verdict == "slower"

        return self._decide(0, end, judge)[0]

    def take_as_slower(self, ends: Estimate) -> None:
        """Use this in place of `is_slower`, where the ends have been compared already."""
        self.ends = ends
        self._samples.append((0, self._last, math.log(ends.ratio)))

    def run(self) -> Found:
        """Find the first slower commit. Call it once `is_slower` is true of the bad end."""
        found = self._narrow(self._last)
        while found.outcome == "step" and self._may_be_slower(found.before):
            try:
                earlier = self._narrow(found.before) if self.is_slower(found.before) else None
            except OutOfTime:
                return Found("out of time", 0, found.at)
            if earlier is None or earlier.outcome == "spread":
                break
            found = earlier
        return found

    def _may_be_slower(self, position: int) -> bool:
        return position > 0 and self.levels()[position] < _MAIN_SHARE * self._log_threshold

    @property
    def _log_threshold(self) -> float:
        return math.log(1 - self._threshold)

    def _narrow(self, end: int) -> Found:
        while True:
            try:
                if found := self._step(end):
                    return found
            except Broken as failure:
                if failure.position in (0, end):
                    raise
                self.broken[failure.position] = str(failure)
            except OutOfTime:
                return Found("out of time", *self._bounds(end))

    def _step(self, end: int) -> Found | None:
        """Measure further in the gap between measured commits where the most speed is lost."""
        levels = self.levels()
        # One commit is to blame if it alone passes the threshold, or has most of a small loss.
        least_loss = min(-self._log_threshold or math.inf, -_MAIN_SHARE * levels[end])
        known = [each for each in sorted(levels) if each <= end and each not in self.broken]
        drops = {
            (p, q): drop
            for p, q in pairwise(known)
            if (p, q) not in self._ruled_out
            and (drop := levels[p] - levels[q]) + 2 * self._error(p, q) >= least_loss
        }
        if not drops:
            return Found("spread", 0, end)
        before, at = max(drops, key=drops.__getitem__)
        if (middle := self._middle(before, at)) is not None:
            self._place(middle, (levels[before] + levels[at]) / 2)
        elif estimate := self._confirm(before, at, least_loss):
            return Found("step", before, at, estimate)
        else:  # Either one of the two was measured wrongly, or the loss is in small parts.
            self._ruled_out.add((before, at))
            for position in {before, at} - {0}:
                self._sample(0, position)
        return None

    def _middle(self, before: int, at: int) -> int | None:
        """The middle of the longest stretch with no known broken commit, as those cluster."""
        inside = range(before + 1, at)
        runs = [list(run) for bad, run in groupby(inside, self.broken.__contains__) if not bad]
        longest = max(runs, key=len, default=None)
        return longest[(len(longest) - 1) // 2] if longest else None

    def _place(self, position: int, border: float) -> None:
        """Time a commit until it is clearly faster or slower than the level `border`."""
        for _ in range(_MOST_PAIRS_TO_PLACE):
            self._sample(0, position)
            if abs(self.levels()[position] - border) > _STANDARD_ERRORS * self._error(position):
                return

    def _confirm(self, before: int, at: int, least_loss: float) -> Estimate | None:
        def judge(found: Estimate) -> bool | None:
            if (
                math.log(found.ratio) <= -least_loss
                and math.log(found.high) < -_CERTAIN_SHARE * least_loss
            ):
                return True
            return False if math.log(found.low) > -least_loss else None

        # The two ends were given, and not picked for a bad timing, so their pairs have no bias.
        if (before, at) == (0, self._last):
            return self.ends
        confirmed, estimate = self._decide(before, at, judge)
        return estimate if confirmed else None

    def _decide(
        self, a: int, b: int, judge: Callable[[Estimate], bool | None]
    ) -> tuple[bool, Estimate]:
        """Time new pairs until `judge` gives an answer. Earlier pairs would bias it."""
        ratios: list[float] = []
        while True:
            ratios.append(math.exp(self._sample(a, b)))
            expected = self._expected(pairs := len(ratios))
            if sequential.is_look(pairs, early := expected is not None):
                confidence = 1 - sequential.alpha_at(pairs, early)
                found = statistics.paired([1.0] * pairs, ratios, confidence, expected)
                if (answer := judge(found)) is not None:
                    return answer, found

    def _sample(self, a: int, b: int) -> float:
        self._samples.append((a, b, value := self._measure(a, b)))
        return value

    def levels(self) -> dict[int, float]:
        """Each measured position against the good end, by least squares over all pairs."""
        return self._fit()[0]

    def _fit(self) -> tuple[dict[int, float], float]:
        """The levels, and the standard deviation of one pair."""
        import numpy

        positions = sorted(self.pairs().keys() - {0})
        if not positions:
            return {0: 0.0}, _LEAST_NOISE
        design = numpy.array(
            [[(p == b) - (p == a) for p in positions] for a, b, _ in self._samples]
        )
        values = numpy.array([value for *_, value in self._samples])
        levels = numpy.linalg.lstsq(design, values, rcond=None)[0]
        squares = float(((design @ levels - values) ** 2).sum())
        noise = math.sqrt(squares / max(1, len(values) - len(positions)))
        by_position = dict(zip(positions, levels.tolist(), strict=True))
        return {0: 0.0, **by_position}, max(noise, _LEAST_NOISE)

    def _error(self, *positions: int) -> float:
        looks = Counter(b for a, b, _ in self._samples if a == 0)
        return self._fit()[1] * math.sqrt(sum(1 / looks[each] for each in positions if each))

    def _bounds(self, end: int) -> tuple[int, int]:
        """The last commit that is surely as fast as the good end, and the first that is not."""
        levels = {p: level for p, level in self.levels().items() if 0 < p < end}
        loss = self.levels()[end]
        slow = [
            p for p, level in levels.items() if level + _STANDARD_ERRORS * self._error(p) < loss / 3
        ]
        at = min(slow, default=end)
        fast = [
            p
            for p, level in levels.items()
            if level - _STANDARD_ERRORS * self._error(p) > loss * 2 / 3
        ]
        return max((p for p in fast if p < at), default=0), at
