"""When to stop adding pairs.

Testing at 95% after every pair would sooner or later find a difference in pure noise. So the pairs
are looked at on a schedule, and each look spends a share of what is left of the 5% (alpha
spending). However long the run, the chance that any look's interval misses the true ratio stays
below 5%.

Where the pairs' scatter is known beforehand, the schedule starts `early`, at two pairs.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import count, takewhile

from tfbench_core.analysis import statistics
from tfbench_core.analysis.statistics import ALPHA

_SPENT_PER_LOOK, _SPENT_PER_EARLY_LOOK = 0.4, 0.35
_SPENT_ON_TWO_PAIRS = 0.1  # Only a large change shows so soon.


def _looks(early: bool) -> Iterator[tuple[int, float]]:
    """The size and the error rate of each look: after 2 and 3 pairs if early, then 4, 6, 8, 12, ...

    The later sizes are even, so that in whole trials each side has gone first equally often.
    """
    left, share = ALPHA, _SPENT_PER_EARLY_LOOK if early else _SPENT_PER_LOOK
    for pairs, spent in ((2, _SPENT_ON_TWO_PAIRS), (3, share)) if early else ():
        yield pairs, left * spent
        left *= 1 - spent
    for number in count():
        yield (4, 6)[number % 2] * 2 ** (number // 2), left * share
        left *= 1 - share


def next_look(pairs: int, early: bool = False) -> int:
    """The size of the first look at `pairs` or later."""
    return next(size for size, _ in _looks(early) if size >= pairs)


def is_look(pairs: int, early: bool = False) -> bool:
    return next_look(pairs, early) == pairs


def alpha_at(pairs: int, early: bool = False) -> float:
    """The error rate allowed here. A run that ends between looks uses the next look's share."""
    return next(alpha for size, alpha in _looks(early) if size >= pairs)


def settles(
    pairs: int, verdict: str, ratio: float | None, threshold: float, early: bool = False
) -> bool:
    """Whether to stop: only at a look, and not while a gain may yet prove to be `faster`."""
    promising = verdict == "no_slower" and ratio is not None and ratio > 1 + threshold
    return is_look(pairs, early) and verdict != "inconclusive" and not promising


def pairs_needed(
    done: int, ratio: float, variance: float, threshold: float, expected: float | None
) -> int | None:
    """The look that should give a verdict, if a pair has this `variance`. None if it is far off."""
    so_far, early = math.log(ratio), expected is not None
    truth = so_far if abs(so_far) > 2 * math.sqrt(variance / done) else 0.0
    for pairs, alpha in takewhile(lambda look: look[0] <= statistics.MOST_TRIALS, _looks(early)):
        if pairs > done:
            mean = truth + (so_far - truth) * done / pairs
            found = statistics.of_pairs(mean, variance, pairs, 1 - alpha, expected)
            if settles(pairs, found.verdict(threshold), found.ratio, threshold, early):
                return pairs
    return None
