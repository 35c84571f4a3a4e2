"""Rank the cells of a grid of settings, and read off what the grid says."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tfbench_core.analysis import statistics, step_rate
from tfbench_core.analysis.differences import condition_conflict
from tfbench_core.analysis.verdicts import THRESHOLD
from tfbench_core.contract.result import HEADLINE, Metric, Result
from tfbench_core.results import exits, identity
from tfbench_core.results.metrics import definition
from tfbench_core.results.text import count
from tfbench_core.settings.spelling import spell

_REPLICAS = ("devices", "workers")


@dataclass(kw_only=True)
class RankedCell:
    """One cell. `status` is its result's, or `conflict` or `duplicate` for one that did not run.

    Tied rows share a rank, and `tie` is None where single trials cannot tell.
    """

    set: dict[str, Any]
    status: str
    message: str | None = None
    rank: int | None = None
    tie: bool | None = None
    exp_per_second: Metric | None = None
    relative: float | None = None
    relative_low: float | None = None
    relative_high: float | None = None
    compile_time: float | None = None
    peak_host_memory: float | None = None
    peak_device_memory: float | None = None
    scaling_efficiency: float | None = None
    xla_pays_off_after_steps: int | None = None
    scaled: dict[str, list[Any]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    result: str | None = None


@dataclass(frozen=True)
class Cell:
    """A row that has a result, and the metric that ranks it."""

    row: RankedCell
    result: Result
    metric: str = HEADLINE

    @property
    def rates(self) -> list[float]:
        values = (trial.metrics.get(self.metric) for trial in self.result.trials)
        return [self._as_rate(value) for value in values if value]

    @property
    def rate(self) -> float:
        return self._as_rate(value) if (value := self.result.value(self.metric)) else 0.0

    def _as_rate(self, value: float) -> float:
        return 1 / value if definition(self.metric).better == "lower" else value

    @property
    def replicas(self) -> int:
        return int(math.prod(self.result.settings[key] for key in _REPLICAS))

    def others(self, *keys: str) -> dict[str, Any]:
        return {key: value for key, value in self.row.set.items() if key not in keys}


def describe(values: Mapping[str, Any], result: Result) -> Cell:
    row = RankedCell(
        set=dict(values),
        status=result.status,
        message=result.message,
        exp_per_second=result.metrics.get(HEADLINE),
        compile_time=_compile_time(result),
        peak_host_memory=result.value("peak_host_memory"),
        peak_device_memory=result.value("peak_device_memory"),
        scaled=result.scaled,
    )
    used = {key: result.settings.get(key, asked) for key, asked in values.items()}
    known = identity.of(result).used
    changed = {
        key: value
        for key, value in used.items()
        if spell(value) != spell(values[key]) and key != "pruning" and key in known
    }
    if result.measured and (
        unknown := [k for k in values if k in result.settings and k not in known]
    ):
        row.notes.append(f"Nothing confirmed {', '.join(unknown)}.")
    if changed and result.measured:
        row.notes.append(f"It ran with {spell(changed)}.")
    if result.measured and not result.value():
        row.notes.append(f"It reports no {HEADLINE}, so it has no rank.")
    return Cell(row, result)


def _compile_time(result: Result) -> float | None:
    """The first call's time for tracing and compiling, without its steps."""
    first, step = result.value("first_step_time"), step_rate.step_time(result)
    if first is None or step is None:
        return None
    trial = result.trials[0]
    return max(0.0, first - step * (trial.warmup_windows or trial.windows)[0].steps)


def rank(cells: Sequence[Cell], *, in_turns: bool) -> None:
    """Fill in each row's rank, and what follows from comparing it with the others."""
    ranked = sorted(_comparable([c for c in cells if c.rate]), key=lambda cell: -cell.rate)
    leader = None
    for place, cell in enumerate(ranked, 1):
        cell.row.relative = cell.rate / ranked[0].rate
        if cell is not ranked[0] and (found := _estimate(ranked[0], cell, in_turns)):
            cell.row.relative_low, cell.row.relative_high = found.low, found.high
        cell.row.tie = False if len(cell.rates) > 1 else None
        if leader and _beats(leader, cell, in_turns) is False:
            cell.row.rank, cell.row.tie, leader.row.tie = leader.row.rank, True, True
        else:
            cell.row.rank, leader = place, cell
    for cell in ranked:
        _scaling(cell, ranked)
        _xla_break_even(cell, ranked, in_turns)


def _comparable(cells: Sequence[Cell]) -> Iterator[Cell]:
    """Yield the cells that ran as those before them did, and note why any other has no rank."""
    kept: list[Cell] = []
    for cell in sorted(cells, key=lambda cell: cell.result.settings.get("device") == "cpu"):
        conflicts = (condition_conflict(k.result, cell.result, side_by_side=True) for k in kept)
        if why := next(filter(None, conflicts), None):
            cell.row.notes.append(f"It has no rank. {why}")
        else:
            kept.append(cell)
            yield cell


def _estimate(base: Cell, new: Cell, in_turns: bool) -> statistics.Estimate | None:
    if min(len(base.rates), len(new.rates)) < 2:
        return None
    in_pairs = in_turns and len(base.rates) == len(new.rates)
    return (statistics.paired if in_pairs else statistics.welch)(base.rates, new.rates)


def _beats(one: Cell, other: Cell, in_turns: bool) -> bool | None:
    if (estimate := _estimate(other, one, in_turns)) is None:
        return None
    return estimate.verdict(THRESHOLD) == "faster"


def _scaling(cell: Cell, cells: Sequence[Cell]) -> None:
    peers = [each for each in cells if each.others(*_REPLICAS) == cell.others(*_REPLICAS)]
    if len({each.replicas for each in peers}) > 1:
        base = min(peers, key=lambda each: each.replicas)
        cell.row.scaling_efficiency = (cell.rate / cell.replicas) / (base.rate / base.replicas)


def _xla_break_even(cell: Cell, cells: Sequence[Cell], in_turns: bool) -> None:
    peers = [each for each in cells if each.others("xla") == cell.others("xla")]
    plain = next((each for each in peers if not each.result.settings["xla"]), None)
    if plain is None or not cell.result.settings["xla"]:
        return
    row = cell.row
    without, with_xla = step_rate.step_time(plain.result), step_rate.step_time(cell.result)
    if not without or not with_xla or row.compile_time is None or plain.row.compile_time is None:
        return
    if _beats(plain, cell, in_turns) is not False and without <= with_xla:
        row.notes.append("XLA never pays off: its steps are slower.")
    elif _beats(cell, plain, in_turns) is False or without <= with_xla:
        row.notes.append("XLA is not known to pay off: its steps tie with those without it.")
    else:
        extra = max(0.0, row.compile_time - plain.row.compile_time)
        row.xla_pays_off_after_steps = steps = math.ceil(extra / (without - with_xla))
        row.notes.append(f"XLA's compilation pays off after {count(steps, 'step')}.")


def caveats(cells: Sequence[Cell]) -> Iterator[str]:
    """What a reader must know of the table as a whole."""
    ranked = [cell for cell in cells if cell.row.rank]
    for key in dict.fromkeys(k for cell in ranked for k in cell.others() | cell.result.scaled):
        values = dict.fromkeys(spell(cell.result.settings.get(key)) for cell in ranked)
        if key not in ranked[0].row.set and len(values) > 1:
            yield (
                f"The cells were scaled down differently ({key} is {' or '.join(values)}), so they "
                f"differ in more than what was varied. Fix it with --set {key}=VALUE."
            )
    if any(cell.row.tie is None for cell in ranked):
        yield "One trial gives no interval, so close ranks may be ties. Use --trials 3 or more."
    on_cpu = [cell for cell in ranked if cell.result.settings["device"] == "cpu"]
    if any(cell.row.scaling_efficiency for cell in on_cpu):
        yield "Replicas on one machine's CPU share its cores, so they say little of real scaling."


def exit_code(statuses: Sequence[str]) -> int:
    """For the statuses of the rows that count. A ranking with no such row has failed."""
    by_status = {"ok": exits.FINE, "gate_failed": exits.REGRESSION}
    return exits.worst([by_status.get(each, exits.FAILED) for each in statuses] or [exits.FAILED])
