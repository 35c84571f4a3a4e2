"""Ratios with intervals, and the verdicts that follow. One fresh process is one sample."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tfbench_core.analysis.verdicts import Verdict

ALPHA = 0.05
MOST_TRIALS = 1000
_MAX_LOG = 700.0  # beyond this, exp overflows
_ENOUGH_PAIRS, _CONTRADICTS = 8, 1.5
_POWER_80 = 0.84  # standard errors to spare, so that four attempts in five succeed


@dataclass(frozen=True)
class Estimate:
    """new / base with its interval, and the two-sided p-value of "there is no difference"."""

    ratio: float
    low: float
    high: float
    p_value: float

    def verdict(self, threshold: float) -> Verdict:
        return verdict(self.ratio, self.low, self.high, threshold)


def welch(base: Sequence[float], new: Sequence[float], confidence: float = 0.95) -> Estimate:
    """For independent trials: two or more values above zero on each side."""
    (old_mean, old_variance), (new_mean, new_variance) = (_moments(_logs(s)) for s in (base, new))
    old_part, new_part = old_variance / len(base), new_variance / len(new)
    total = old_part + new_part
    share = old_part / total if total else 0.5
    freedom = 1 / (share**2 / (len(base) - 1) + (1 - share) ** 2 / (len(new) - 1))
    return _estimate(new_mean - old_mean, math.sqrt(total), freedom, confidence)


def paired(
    base: Sequence[float],
    new: Sequence[float],
    confidence: float = 0.95,
    expected: float | None = None,
) -> Estimate:
    """For trials that ran side by side: two or more pairs of values above zero.

    `expected` is the variance that a pair's log ratio should have. See `of_pairs`.
    """
    mean, variance = _moments(_log_ratios(base, new))
    return of_pairs(mean, variance, len(base), confidence, expected)


def of_pairs(
    mean: float, variance: float, pairs: int, confidence: float, expected: float | None
) -> Estimate:
    """From the mean and the variance of the pairs' log ratios.

    A few pairs say little about their own scatter. So each that is missing from `_ENOUGH_PAIRS`
    counts as having the `expected` variance, unless those that ran contradict it.
    """
    missing = 0
    if expected is not None and variance <= _CONTRADICTS * expected:
        missing = max(0, _ENOUGH_PAIRS - pairs)
    freedom = missing + pairs - 1
    pooled = (missing * (expected or 0) + (pairs - 1) * variance) / freedom
    return _estimate(mean, math.sqrt(pooled / pairs), freedom, confidence)


def geometric_mean(values: Sequence[float]) -> float:
    return ratio_of([1], values)


def ratio_of(base: Sequence[float], new: Sequence[float]) -> float:
    """The ratio of geometric means, which is all that a single trial gives."""
    return _exp(math.fsum(_logs(new)) / len(new) - math.fsum(_logs(base)) / len(base))


def verdict(ratio: float, low: float | None, high: float | None, threshold: float) -> Verdict:
    """`slower`, `faster`, `no_slower` or `inconclusive`, for a ratio that is better above 1."""
    if low is None or high is None:
        return "inconclusive"
    if high < 1 and ratio < 1 - threshold:
        return "slower"
    if low > 1 and ratio > 1 + threshold:
        return "faster"
    return "no_slower" if low >= 1 - threshold else "inconclusive"


def holm(p_values: Sequence[float]) -> list[bool]:
    """Which differences stand, with at most a 5% chance that any of them is noise."""
    stands = [False] * len(p_values)
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        if p_values[index] >= ALPHA / (len(p_values) - rank):
            break
        stands[index] = True
    return stands


def spread(base: Sequence[float], new: Sequence[float], *, in_pairs: bool) -> float:
    """The standard deviation of the log ratio between one trial of each side."""
    series = [_log_ratios(base, new)] if in_pairs else [_logs(base), _logs(new)]
    return math.sqrt(sum(_moments(each)[1] for each in series))


def trials_to_settle(ratio: float, deviation: float, threshold: float, alpha: float) -> int | None:
    """Independent trials a side that should give a verdict, if `ratio` and its `spread` are true.

    None stands for more than MOST_TRIALS.
    """
    import numpy
    from scipy.special import stdtrit

    # A loss beyond the threshold must be told from no loss, and any other ratio from that loss.
    gap = -math.log(ratio) if ratio < 1 - threshold else math.log(ratio / (1 - threshold))
    counts = numpy.unique(numpy.geomspace(2, MOST_TRIALS, 60).round())
    quantiles = stdtrit(2 * (counts - 1), 1 - alpha / 2)
    enough = counts[(quantiles + _POWER_80) * deviation / numpy.sqrt(counts) < gap]
    return int(enough[0]) if len(enough) else None


def _logs(values: Sequence[float]) -> list[float]:
    return [math.log(value) for value in values]


def _log_ratios(base: Sequence[float], new: Sequence[float]) -> list[float]:
    return [after - before for before, after in zip(_logs(base), _logs(new), strict=True)]


def _moments(points: Sequence[float]) -> tuple[float, float]:
    if len(points) < 2:
        raise ValueError("An interval needs two trials or more on each side.")
    # Summed about the first point, so that equal points have exactly no variance.
    mean = points[0] + math.fsum(point - points[0] for point in points) / len(points)
    return mean, math.fsum((point - mean) ** 2 for point in points) / (len(points) - 1)


def _estimate(mean: float, error: float, freedom: float, confidence: float) -> Estimate:
    from scipy.special import stdtr, stdtrit  # slow to import

    half = float(stdtrit(freedom, (1 + confidence) / 2)) * error
    p_value = 2 * float(stdtr(freedom, -abs(mean) / error)) if error else float(mean == 0)
    return Estimate(_exp(mean), _exp(mean - half), _exp(mean + half), p_value)


def _exp(power: float) -> float:
    return math.exp(max(-_MAX_LOG, min(power, _MAX_LOG)))
