"""How much the ratio of one pair of trials is expected to scatter, judged from within the pair.

A pair's ratio is off for two reasons. The machine's noise shows between the parts of the pair. Each
process also has luck of its own, such as its memory layout, which only further pairs can show.
All variances are of the ratio's logarithm.
"""

from __future__ import annotations

import math
from itertools import accumulate
from statistics import fmean, variance

from tfbench_core.contract.job import RATE_IN_STEPS
from tfbench_core.contract.result import HEADLINE, Result, Trial

LUCK = 0.02
"""The standard deviation that is allowed for luck, until enough pairs show how much there is."""
_RATES = HEADLINE, "exp_per_second_per_replica", "steps_per_second", RATE_IN_STEPS
_PARTS, _LEAST_PARTS = 10, 5
_MOST_NOISE = 0.06  # More than this is likely a rare cost on one side, which every pair has alike.


def noise(base: Result, new: Result, metric: str) -> float | None:
    """Return the mean variance that the noise gives a pair, or None if the windows cannot tell."""
    pairs = zip(base.trials, new.trials, strict=False)
    found = [_noise_of_pair(*pair) for pair in pairs] if metric in _RATES else []
    known = [each for each in found if each is not None]
    return fmean(known) if known and len(known) == len(found) else None


def expected(noise: float | None) -> float | None:
    """Return a pair's whole variance, for sides that took short turns and have no large luck."""
    return noise + LUCK**2 if noise is not None and noise < _MOST_NOISE**2 else None


def _noise_of_pair(base: Trial, new: Trial) -> float | None:
    count = min(_PARTS, len(base.windows), len(new.windows))
    if count < _LEAST_PARTS:
        return None
    parts = zip(_relative_times(base, count), _relative_times(new, count), strict=True)
    in_windows = variance([after - before for before, after in parts]) / count
    if not (base.job and new.job):
        return in_windows
    errors = [job.error_beside_windows for job in (base.job, new.job)]
    if None in errors:
        return None
    seconds = fmean(j.training_seconds - (j.iterator_stalls or 0) for j in (base.job, new.job))
    share = min(
        1.0, fmean(j.parts["steps"] + j.parts["callbacks"] for j in (base.job, new.job)) / seconds
    )
    return in_windows * share**2 + math.fsum(((each or 0) / seconds) ** 2 for each in errors)


def _relative_times(trial: Trial, count: int) -> list[float]:
    """Cut the steps into equal parts, which in turns ran at about the same time on each side."""
    import numpy

    steps = [0, *accumulate(window.steps for window in trial.windows)]
    seconds = [0.0, *accumulate(window.seconds for window in trial.windows)]
    times = numpy.diff(numpy.interp(numpy.linspace(0, steps[-1], count + 1), steps, seconds))
    return [float(each) for each in times / times.mean()]
