"""Percentiles of request times, and a histogram of them whose size is bounded."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Sequence

from tfbench_core.contract.result import Result
from tfbench_core.results import extras

# The percentiles that are reported, each with the requests that a run makes to reach it.
# With this many, MLPerf's early-stopping rule bounds p90 and p99 at 99% confidence.
LEAST_REQUESTS = {50: 3, 90: 64, 99: 662}
GROWTH = 1.02
_SHORTEST, _LONGEST = 1e-7, 1e5

Histogram = list[list[float]]
"""`[seconds, count]` for each non-empty bin, in order. A bin spans `seconds / GROWTH` to that."""


def metric(percent: int) -> str:
    return f"latency_p{percent}"


def percentiles(seconds: Sequence[float]) -> dict[str, float | None]:
    """Return the nearest-rank percentiles, with None for those that need more requests."""
    ordered = sorted(seconds)
    return {
        metric(percent): ordered[-(-len(ordered) * percent // 100) - 1]
        if len(ordered) >= least
        else None
        for percent, least in LEAST_REQUESTS.items()
    }


def histogram(seconds: Iterable[float]) -> Histogram:
    bounded = (min(max(each, _SHORTEST), _LONGEST) for each in seconds)
    bins = Counter(math.ceil(math.log(each, GROWTH)) for each in bounded)
    return [[float(f"{GROWTH**index:.5g}"), count] for index, count in sorted(bins.items())]


def merged(*histograms: Histogram) -> Histogram:
    counts: dict[float, float] = {}
    for edge, count in (pair for each in histograms for pair in each):
        counts[edge] = counts.get(edge, 0) + count
    return [[edge, count] for edge, count in sorted(counts.items())]


def of(result: Result) -> Histogram:
    """Return the result's histogram, or an empty one if it is missing or malformed."""
    try:
        found = [[float(edge), int(count)] for edge, count in result.extras[extras.LATENCIES]]
    except (KeyError, TypeError, ValueError, OverflowError):
        return []
    sound = all(_SHORTEST / 2 < edge < 2 * _LONGEST and 0 < n < 1e15 for edge, n in found)
    return sorted(found) if sound else []
