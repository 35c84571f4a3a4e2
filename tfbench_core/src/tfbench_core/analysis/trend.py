"""A series of unpaired runs against one fixed reference. It is drawn, but gives no verdict."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import geometric_mean, pstdev

from tfbench_core.analysis import machines
from tfbench_core.analysis.job_parts import rate_conflict
from tfbench_core.analysis.losses import largest_step
from tfbench_core.analysis.series import Score, Series, scores
from tfbench_core.contract.result import HEADLINE, Result
from tfbench_core.results import identity

_LEAST_RUNS_FOR_A_STEP = 4
_CLEAR_STEP = 3.0


@dataclass(frozen=True)
class Point:
    """A run's ratio to the reference. Above 1 is better, and a run with no score has no ratio."""

    run: Result
    ratio: float | None = None
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class Trend:
    """`pinned` says that the reference is the baseline, and not the series' own first score."""

    metric: str
    reference: Sequence[Result]
    pinned: bool
    points: Sequence[Point]

    @property
    def ratio(self) -> float | None:
        return self.points[-1].ratio

    def step(self, threshold: float) -> tuple[Result, float] | None:
        """Return the first run after a step that stands out of the scatter, and its ratio."""
        scored = [point for point in self.points if point.ratio and math.isfinite(point.ratio)]
        if len(scored) < _LEAST_RUNS_FOR_A_STEP:
            return None
        levels = [math.log(point.ratio or 1) for point in scored]
        before, height = largest_step(levels)
        scatter = math.hypot(pstdev(levels[:before]), pstdev(levels[before:]))
        is_clear = abs(height) > max(-math.log(1 - threshold), _CLEAR_STEP * scatter)
        return (scored[before].run, math.exp(height)) if is_clear else None


def main_metric(result: Result) -> str | None:
    """The headline metric, or else the first that has a direction, or else the first."""
    found = scores(result)
    return min(found, key=lambda name: (name != HEADLINE, not found[name].better), default=None)


def follow(series: Series, baseline: Sequence[Result]) -> Trend | None:
    """`baseline` holds the pinned results that the series may be compared with.

    None when there is nothing to compare the series with.
    """
    metric = next(filter(None, map(main_metric, reversed(series.runs))), None)
    if metric is None:
        return None
    alike = (run for run in baseline if not rate_conflict(run, series.runs[-1], metric))
    newest = next(run for run in reversed(series.runs) if scores(run))
    hardware = {machines.hardware(newest), ""}
    usable = [run for run in alike if _score(run, metric) and machines.hardware(run) in hardware]
    if usable:
        reference = _last_commit(usable)
    else:
        reference = [run for run in series.runs[:-1] if _score(run, metric)][:1]
    if not reference:
        return None
    known = [score for run in reference if (score := _score(run, metric))]
    level = geometric_mean(score.value for score in known)
    points = [_point(run, metric, level, known[-1]) for run in series.runs]
    return Trend(metric, reference, bool(usable), points)


def _last_commit(runs: Sequence[Result]) -> list[Result]:
    last = identity.of(runs[-1])
    return [run for run in runs if not identity.revisions(identity.of(run), last)]


def _score(run: Result, metric: str) -> Score | None:
    """A score of which a ratio means something."""
    score = scores(run).get(metric)
    return score if score and score.value > 0 and score.better in ("higher", "lower") else None


def _point(run: Result, metric: str, level: float, like: Score) -> Point:
    score = _score(run, metric)
    if score is None or score.unit != like.unit:
        return Point(run)

    def ratio(value: float) -> float:
        return value / level if like.better == "higher" else level / value

    if score.low is None or score.high is None or min(score.low, score.high) <= 0:
        return Point(run, ratio(score.value))
    return Point(run, ratio(score.value), *sorted([ratio(score.low), ratio(score.high)]))
