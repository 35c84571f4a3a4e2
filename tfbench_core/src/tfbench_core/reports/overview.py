"""The rows of the HTML and Markdown reports: where each scenario stands now, the worst first."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from tfbench_core.analysis import sides
from tfbench_core.analysis.curve import Curve
from tfbench_core.analysis.series import Score, Series, choices, group, scaling, scores
from tfbench_core.analysis.sides import Compared
from tfbench_core.analysis.trend import Trend, follow, main_metric
from tfbench_core.contract.result import Result
from tfbench_core.reports import tracking
from tfbench_core.results import extras, text

# Each status that a row can have, with its tone, worst first.
TONES = {
    "failed": "bad",
    "slower": "bad",
    "gate failed": "bad",
    "missing": "bad",
    "refused": "bad",
    "skipped": "doubt",
    "inconclusive": "doubt",
    "not compared": "doubt",
    "faster": "good",
    "no slower": "good",
    "ok": "good",
}
_ORDER = {status: place for place, status in enumerate(TONES)}
_BY_STATUS = {"ok": "ok", "gate_failed": "gate failed", "skipped": "skipped"}


@dataclass(frozen=True)
class OverviewRow:
    """A series, its comparison with the baseline, or both."""

    label: str
    status: str
    series: Series | None = None
    metric: str | None = None
    score: Score | None = None
    trend: Trend | None = None
    compared: Compared | None = None

    @property
    def tone(self) -> str:
        return TONES[self.status]

    @property
    def outcome(self) -> str:
        """The status, with a failure named by its kind, such as "oom"."""
        return self.series.newest.status if self.series and self.status == "failed" else self.status

    @property
    def scaling(self) -> str:
        subject = self.series.newest if self.series else self.compared and self.compared.row
        return scaling(subject) if subject else ""

    @property
    def ratio(self) -> float | None:
        if self.compared:
            return self.compared.row.ratio
        return self.trend.ratio if self.trend else None


def rows(
    results: Sequence[Result],
    baseline: Sequence[Result],
    compared: Sequence[Compared],
    threshold: float,
) -> list[OverviewRow]:
    pinned = defaultdict(list)
    for result in baseline:
        for chosen in (choices(result), None):
            pinned[result.id, scaling(result), chosen].append(result)
    everything = group(results)
    counts = Counter(series.newest.id for series in everything)
    counts.update(each.row.id for each in compared)
    # A comparison shares a series' row only if its scenario has just one of each.
    joined = {each.row.id: each for each in compared if counts[each.row.id] == 2}
    unshown = list(compared)
    found = []
    for series in everything:
        newest = series.newest
        size = newest.id, scaling(newest)
        # A scenario whose settings were edited is still compared with its baseline.
        # One of several variants is not.
        edited = [] if series.without("machine").distinct else pinned[*size, None]
        trend = follow(series, pinned[*size, choices(newest)] or edited)
        own = sides.stored_verdict(series.runs[-1], results)
        comparison = next((each for each in unshown if each.row == own), joined.get(newest.id))
        if comparison:
            unshown.remove(comparison)
        status = _status(newest, comparison)
        metric = main_metric(newest)
        score = scores(newest)[metric] if metric is not None else None
        label = _label(series, compared)
        found.append(OverviewRow(label, status, series, metric, score, trend, comparison))
    found += [
        OverviewRow(text.one_line(each.row.id), each.row.verdict_text, compared=each)
        for each in unshown
    ]
    return sorted(found, key=lambda row: _rank(row, threshold))


def _label(series: Series, compared: Sequence[Compared]) -> str:
    """The series' label, with a side of `ab` under a name such as "your working tree"."""
    run = series.runs[-1]
    if not (side := run.extras.get(extras.SIDE)):
        return series.label
    name = f"side {str(side).upper()}"
    for each in compared:
        if each.new == sides.WORKING_TREE and run.run_id in each.run_ids:
            name = each.new if side == "b" else each.base
    return f"{series.without(extras.SIDE).label}, {text.one_line(name)}"


def _status(newest: Result, compared: Compared | None) -> str:
    own = _BY_STATUS.get(newest.status, "failed")
    if compared and newest.measured:
        return min(own, compared.row.verdict_text, key=_ORDER.__getitem__)
    return own


def _rank(row: OverviewRow, threshold: float) -> tuple[int, float]:
    loss = row.ratio if row.ratio is not None and row.ratio < 1 - threshold else 1
    return _ORDER[row.status], loss


def step_note(row: OverviewRow, threshold: float) -> str:
    """Say when the level of a trend changed, if it clearly did."""
    if not (step := row.trend and row.trend.step(threshold)):
        return ""
    run, ratio = step
    commit = run.environment.get("git_commit")
    at = f", at commit {text.short(str(commit))}" if commit else ""
    return (
        f"A step of {text.change(ratio)} came on {run.started[:10]}{at}. These runs were not "
        "paired, so the machine may explain it. `tfbench track` can tell."
    )


def status_counts(found: Sequence[OverviewRow], histories: Sequence[Curve] = ()) -> dict[str, int]:
    """How many rows and histories have each status, worst first."""
    statuses = [*(row.status for row in found), *map(tracking.status, histories)]
    return dict(Counter(sorted(statuses, key=_ORDER.__getitem__)))
