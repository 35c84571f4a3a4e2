"""What a comparison checks besides its metric: set-up time, peak memory and leaks.

These can make a verdict `slower`, or add a note to it. Their noise never takes a verdict away.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from statistics import fmean

from tfbench_core.analysis import job_parts, statistics
from tfbench_core.analysis.verdicts import Comparison
from tfbench_core.contract.job import JOB_TIME
from tfbench_core.contract.result import HEADLINE, Result
from tfbench_core.results.display import duration, quantity

Estimator = Callable[[Sequence[float], Sequence[float]], statistics.Estimate]

_CLEAR_LOSS = 0.1
_LEAST_SECONDS = 0.5
_LEAST_LEAK = 16 * 2**10  # bytes a step
_MEMORY = {"peak_host_memory": "Peak memory", "peak_device_memory": "Peak device memory"}


def with_side_effects(
    row: Comparison, base: Result, new: Result, estimate: Estimator, threshold: float
) -> Comparison:
    if row.metric != HEADLINE or min(len(base.trials), len(new.trials)) < 2:
        return row
    times = job_parts.times_at_equal_work(base, new)
    if times and row.verdict in ("no_slower", "faster", "inconclusive"):
        whole = estimate(times[1], times[0])
        if whole.verdict(threshold) == "slower":
            before, after = map(statistics.geometric_mean, times)
            row = replace(row, metric=JOB_TIME, unit="s", base=before, new=after)
            row = replace(row, ratio=whole.ratio, low=whole.low, high=whole.high)
            row = replace(row, verdict="slower", trials_needed=None)
    if row.metric != JOB_TIME:
        row = row.noting(*_set_up(base, new, estimate))
    return row.noting(*_memory_losses(base, new, estimate))


def set_up_may_be_slower(base: Result, new: Result, threshold: float) -> bool:
    """Whether more trials might show that the whole job has lost the threshold."""
    times = job_parts.times_at_equal_work(base, new)
    return times is not None and statistics.ratio_of(times[1], times[0]) < 1 - threshold


def _has_grown(before: Sequence[float], after: Sequence[float], estimate: Estimator) -> bool:
    is_measured = min(len(before), len(after)) > 1 and min(*before, *after) > 0
    return is_measured and estimate(after, before).verdict(_CLEAR_LOSS) == "slower"


def _set_up(base: Result, new: Result, estimate: Estimator) -> Iterator[str]:
    before, after = ([job.parts["setup"] for job in job_parts.jobs(side)] for side in (base, new))
    if _has_grown(before, after, estimate) and fmean(after) - fmean(before) > _LEAST_SECONDS:
        yield f"Set-up grew from {duration(fmean(before))} to {duration(fmean(after))}."


def _memory_losses(base: Result, new: Result, estimate: Estimator) -> Iterator[str]:
    for metric, title in _MEMORY.items():
        before, after = (_values(side, metric) for side in (base, new))
        if _has_grown(before, after, estimate):
            sizes = (quantity(fmean(each), "bytes") for each in (before, after))
            yield f"{title} grew from {' to '.join(sizes)}."
    before, after = (_values(side, "memory_growth_per_step") for side in (base, new))
    if before and after and min(after) > max(_LEAST_LEAK, 2 * max(before)):
        yield f"The new side leaks memory: {quantity(fmean(after), 'bytes')} more with each step."


def _values(result: Result, metric: str) -> list[float]:
    found = [trial.metrics.get(metric) for trial in result.trials]
    return [] if None in found else [each for each in found if each is not None]
