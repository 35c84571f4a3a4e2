"""Spot a sudden or gradual loss in a curve, and judge the new pairs that confirm or clear it.

A suspicion costs only time, so it is raised easily. An alarm must be rare over hundreds of nights,
so the confirmation allows a far smaller error rate than a single comparison does.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import accumulate
from statistics import fmean, median, stdev
from typing import Literal

from tfbench_core.analysis import sequential, statistics
from tfbench_core.analysis.curve import Curve, Point
from tfbench_core.results.history import Commit, Ratio

THRESHOLD = 0.02
MOST_PAIRS = 96
_RECENT_WINDOWS, _EARLIER_WINDOWS = (1, 2, 3, 6, 12), (1, 2, 4, 8, 16)
_ERRORS_TO_SUSPECT, _ERRORS_FOR_THE_BEST_LEVEL = 2.0, 3.0
_SUSPICIOUS_SHARE = 0.75  # of the threshold
_ALWAYS_SUSPECT = 0.1  # However noisy the night, so large a drop is looked into.
_STRICTNESS = 0.02  # of the usual error rate
_CLEAR_STEP = 4.0  # standard errors of one measurement


@dataclass(frozen=True)
class Suspicion:
    """`bad` may be slower than `good`. If that is one step, it likely came after `last_good`."""

    good: Commit
    last_good: Commit
    bad: Commit
    ratio: float


def suspect(
    curve: Curve, commit: Commit, line: Collection[str], threshold: float
) -> Suspicion | None:
    """Look for a drop that ends at `commit`, or else at the last point before the next known loss.

    `line` has the hashes of the commits on its branch.
    """
    points = _between_known_changes(curve, commit, line)
    own = [n for n, point in enumerate(points, 1) if point.commit == commit]
    cleared = {each.commit.hash: each.time for each in curve.of_kind("cleared")}
    for end in dict.fromkeys([*own[-1:], len(points)] if own else []):
        if found := _drop(points[:end], cleared, threshold):
            return found
    return None


def _between_known_changes(curve: Curve, commit: Commit, line: Collection[str]) -> list[Point]:
    first, last = 0, math.inf
    for record in curve.of_kind("loss", "accepted", "anchor"):
        if not (after := record.oldest if record.kind == "anchor" else record.commit):
            continue
        if after.hash in line and after.number <= commit.number:
            first = max(first, after.number)
        elif after.hash in line:
            before = record.base.number if record.is_loss and record.base else after.number - 1
            last = min(last, before)
    own = [p for p in curve.points if first <= p.commit.number <= last and p.commit.hash in line]
    # A rebase may have taken the anchor off the branch. It is still what speed is lost from.
    if not first and curve.anchor and curve.anchor.hash not in line:
        return [*(p for p in curve.points if p.commit == curve.anchor), *own]
    return own


def _drop(points: Sequence[Point], cleared: dict[str, str], threshold: float) -> Suspicion | None:
    """Compare the last few points with the highest level that earlier ones surely had."""
    bad = points[-1].commit
    # A few pairs may agree by chance. Only the anchor's own level is exact.
    usual = median([p.level.variance for p in points if p.level.variance] or [0.0])
    sums = [0.0, *accumulate(p.level.value for p in points)]
    variances = [
        0.0,
        *accumulate(p.level.variance and max(p.level.variance, usual) for p in points),
    ]

    def window(end: int, size: int) -> tuple[float, float]:
        start = end - size
        return (sums[end] - sums[start]) / size, max(0, variances[end] - variances[start]) / size**2

    def lower_bound(at: tuple[int, int]) -> float:
        mean, variance = window(*at)
        return mean - _ERRORS_FOR_THE_BEST_LEVEL * math.sqrt(variance)

    others = next(n for n, point in enumerate(points) if point.commit == bad)
    earlier = [(end, size) for size in _EARLIER_WINDOWS for end in range(size, others + 1)]
    if not earlier:
        return None
    end, size = max(reversed(earlier), key=lower_bound)
    best, best_variance = window(end, size)
    settled = (
        n for n, p in enumerate(points, 1) if p.record.time <= cleared.get(p.commit.hash, "")
    )
    fresh = len(points) - max(end, *settled, 0)
    for count in (each for each in _RECENT_WINDOWS if each <= fresh):
        mean, variance = window(len(points), count)
        noise = min(_ERRORS_TO_SUSPECT * math.sqrt(variance + best_variance), _ALWAYS_SUSPECT)
        if best - mean > max(noise, -_SUSPICIOUS_SHARE * math.log(1 - threshold)):
            start = end - 1 - size // 2
            after, step = largest_step([p.level.value for p in points[start:]])
            margin = 1 if -step > _CLEAR_STEP * math.sqrt(usual) else 3
            last_good = points[max(start, min(start + after, others) - margin)].commit
            return Suspicion(points[start].commit, last_good, bad, math.exp(mean - best))
    return None


def largest_step(values: Sequence[float]) -> tuple[int, float]:
    """Fit one step to two or more values. Return how many come before it, and its height."""
    sums, count = list(accumulate(values)), len(values)

    def height(before: int) -> float:
        return (sums[-1] - sums[before - 1]) / (count - before) - sums[before - 1] / before

    best = max(range(1, count), key=lambda n: height(n) ** 2 * n * (count - n))
    return best, height(best)


def mean_ratio(
    ratios: Sequence[float], expected: float | None, alpha: float = statistics.ALPHA
) -> Ratio:
    """Return the ratio of two or more pairs. `expected` is as for `statistics.paired`."""
    found = statistics.paired([1.0] * len(ratios), ratios, 1 - alpha, expected)
    error = stdev(map(math.log, ratios)) / math.sqrt(len(ratios))
    return Ratio(found.ratio, found.low, found.high, error, len(ratios))


def judge(
    ratios: Sequence[float], expected: float | None, threshold: float
) -> Literal["confirmed", "cleared"] | None:
    """Say whether the pairs so far confirm or clear a loss. None means that more are needed."""
    pairs, early = len(ratios), expected is not None
    if not sequential.is_look(pairs, early):
        return None
    alpha = sequential.alpha_at(pairs, early)
    strict = mean_ratio(ratios, expected, _STRICTNESS * alpha)
    if strict.high < 1 and strict.ratio < 1 - threshold:
        return "confirmed"
    is_small = fmean(map(math.log, ratios)) > math.log(1 - threshold)
    if mean_ratio(ratios, expected, alpha).low > 1 - threshold or (
        pairs >= MOST_PAIRS and is_small
    ):
        return "cleared"
    return None
