"""What the steps of one call of `track` share: its records, its answer, and taking pairs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import islice
from typing import Any

from tfbench_core.analysis import curve as curves
from tfbench_core.analysis import losses, sequential
from tfbench_core.analysis.answers import Loss, Tracking
from tfbench_core.analysis.curve import Curve
from tfbench_core.contract.errors import OutOfTime
from tfbench_core.contract.job import JOB_TIME
from tfbench_core.experiments.bisect.journal import Pair, expected_variance
from tfbench_core.experiments.track.lab import Lab
from tfbench_core.results.history import Commit, Kind, Packages, Ratio, Record
from tfbench_core.running.result_assembly import now

PAIRS = 8
SHARE_FOR_ONE_MEASUREMENT = 1 / 3  # of the budget that is left
_LINK_ERROR, _LEAST_LINK_PAIRS, _MOST_LINK_PAIRS = 0.004, 16, 96


class Night:
    """The state of one call of `track`, which is usually a nightly job.

    `template` has the fields that all of this call's records share, and `save` stores a record.
    """

    def __init__(
        self,
        lab: Lab,
        template: Record,
        records: Sequence[Record],
        save: Callable[[Record], None],
        *,
        pairs: int = PAIRS,
        threshold: float = losses.THRESHOLD,
    ) -> None:
        self.lab, self.template, self.commit, self.threshold = (
            lab,
            template,
            template.commit,
            threshold,
        )
        self._records, self._save, self.pairs = [*records], save, pairs
        self.found = Tracking(
            id=template.series, commit=template.commit.hash, metric=template.metric
        )
        self.doubts: list[str] = []

    def curve(self, metric: str | None = None) -> Curve:
        return curves.build(self._records, self.template.scaled, metric)

    def add(self, kind: Kind, **fields: Any) -> Record:
        seen: dict[str, Any] = {"machine": self.lab.machine, "packages": self.lab.packages}
        self._save(record := replace(self.template, kind=kind, time=now(), **(seen | fields)))
        self._records.append(record)
        return record

    def sample(
        self,
        base: Commit,
        commit: Commit,
        is_enough: Callable[[list[Pair]], object],
        *,
        share: float = SHARE_FOR_ONE_MEASUREMENT,
        on_packages: Packages | None = None,
    ) -> list[Pair]:
        """Return two or more pairs. Raises OutOfTime or DoesNotRun."""
        pairs, reserve = list[Pair](), (1 - share) * self.lab.budget.left
        with closing(self.lab.pairs(base, commit, on_packages)) as source:
            for pair in source:
                pairs.append(pair)
                if len(pairs) > 1 and (is_enough(pairs) or self.lab.budget.left < reserve):
                    break
        if len(pairs) < 2:
            raise OutOfTime
        return pairs

    def require_to_run(self, commit: Commit) -> None:
        with closing(self.lab.pairs(commit, commit)) as source:
            if not list(islice(source, 1)):
                raise OutOfTime

    def doubt(self, why: str) -> None:
        """Make the outcome inconclusive, unless a loss is already confirmed."""
        self.found.notes.append(why)
        self.doubts.append(why)
        if not self.found.change:
            self.found.outcome = "inconclusive"

    def report(self, loss: Record) -> None:
        self.found.outcome, self.found.change = "slower", Loss.of(loss)


def ratios_and_variance(
    pairs: Sequence[Pair], metric: str | None = None
) -> tuple[list[float], float | None]:
    """Return the pairs' ratios, and the variance that they should have."""
    if metric == JOB_TIME:
        return [pair.job_ratio or pair.ratio or 1 for pair in pairs], None
    return [pair.ratio or 1 for pair in pairs], expected_variance(pairs)


def ratios_of(pairs: Sequence[Pair]) -> dict[str, Ratio | None]:
    is_a_job = all(pair.job_ratio for pair in pairs)
    return {
        "ratio": losses.mean_ratio(*ratios_and_variance(pairs)),
        "job_ratio": losses.mean_ratio(*ratios_and_variance(pairs, JOB_TIME)) if is_a_job else None,
    }


def sequential_ratio(ratios: list[float], expected: float | None) -> Ratio:
    """Return the ratio of pairs that stopped at their first answer, with its wider interval."""
    alpha = sequential.alpha_at(len(ratios), early=expected is not None)
    return losses.mean_ratio(ratios, expected, alpha)


def is_a_precise_link(pairs: Sequence[Pair]) -> bool:
    """Whether the pairs suffice to join the curve across a change of anchor or of packages."""
    if len(pairs) < _LEAST_LINK_PAIRS:
        return False
    return (
        len(pairs) >= _MOST_LINK_PAIRS
        or losses.mean_ratio(*ratios_and_variance(pairs)).error < _LINK_ERROR
    )
