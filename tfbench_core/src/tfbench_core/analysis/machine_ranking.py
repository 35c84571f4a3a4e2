"""Scenarios by machines: how fast each machine is, relative to one of them."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

from tfbench_core.analysis import machines, statistics
from tfbench_core.analysis.job_parts import rate_conflict
from tfbench_core.analysis.series import Score, Series, scaling, scores
from tfbench_core.analysis.trend import main_metric
from tfbench_core.contract.result import Result
from tfbench_core.results import extras, identity
from tfbench_core.settings.spelling import spell


@dataclass(frozen=True)
class Speed:
    """A ratio to the first machine. The interval needs two trials on each."""

    ratio: float
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class Cell:
    result: Result
    score: Score | None
    speed: Speed | None


@dataclass(frozen=True)
class MachineRow:
    label: str
    scaling: str
    cells: dict[str, Cell]

    @property
    def has_other_code(self) -> bool:
        codes = (cell.result.environment.get("code_digest") for cell in self.cells.values())
        return len(set(map(str, filter(None, codes)))) > 1


@dataclass(frozen=True)
class MachineRanking:
    """`means` are geometric, over the `averaged` rows: those that every machine ran alike."""

    hardware: dict[str, str]
    rows: list[MachineRow]
    means: dict[str, Speed]
    averaged: int


def rank(series: Sequence[Series]) -> MachineRanking | None:
    """Return None unless some scenario ran on several machines."""
    known = [
        each for each in series if machines.hardware(each.newest) or machines.label(each.newest)
    ]
    names = machines.names(each.newest for each in known if each.newest.measured)
    column = {id(each): _column(each.newest, names) for each in known}
    by_scenario = defaultdict(list)
    for each in (each for each in known if column[id(each)]):
        by_scenario[each.newest.id].append(each)
    shared = [own for own in by_scenario.values() if len({column[id(each)] for each in own}) > 1]
    counts = Counter(column[id(each)] for own in shared for each in own)
    if not counts:
        return None
    order = [name for name, _ in counts.most_common()]
    rows = [
        _row(alike, {column[id(each)]: each.newest for each in alike}, order[0])
        for own in shared
        for alike in _alike(own, column)
    ]
    whole = [row for row in rows if sum(bool(c.speed) for c in row.cells.values()) == len(order)]
    whole = [row for row in whole if not row.has_other_code]
    whole = [row for row in whole if not row.scaling] or whole
    speeds = {name: [s for row in whole if (s := row.cells[name].speed)] for name in order}
    hardware = {column[id(e)]: machines.hardware(e.newest) for e in known if e.newest.measured}
    means = {name: _mean(own) for name, own in speeds.items() if own}
    return MachineRanking({name: hardware[name] for name in order}, rows, means, len(whole))


def _column(result: Result, names: dict[str, str]) -> str:
    """A run that failed may not know its devices, and then goes by its label and processor."""
    if own := names.get(machines.title(result)):
        return own
    label, processor = machines.label(result), machines.processor(result)
    alike = [name for full, name in names.items() if full.startswith(label) and processor in full]
    return alike[0] if len(alike) == 1 else ""


def _alike(series: Sequence[Series], column: dict[int, str]) -> Iterator[list[Series]]:
    """Yield the series that did the same work. Each machine may have variables of its own."""
    projects: dict[str, str] = {}
    groups = defaultdict(list)
    for each in series:
        result = each.newest
        project = spell(result.environment.get(identity.PROJECT))
        if code := result.environment.get("code_digest"):  # A file may be copied to another host.
            project = projects.setdefault(spell(code), project)
        asked = spell(dict(sorted(identity.of(result).asked.items())))
        groups[scaling(result), project, asked, identity.has_steps_only(result)].append(each)
    for group in groups.values():
        if len({column[id(each)] for each in group}) == len(group):
            yield group
            continue
        apart = defaultdict(list)
        for each in group:
            apart[each.without("machine").label].append(each)
        yield from apart.values()


def _row(series: Sequence[Series], results: dict[str, Result], first: str) -> MachineRow:
    metric = next(filter(None, map(main_metric, results.values())), "")
    cells = {
        name: Cell(result, scores(result).get(metric), _speed(results.get(first), result, metric))
        for name, result in results.items()
    }
    common = set.intersection(*(set(each.distinct.items()) for each in series))
    label = Series(series[0].runs, dict(sorted(common))).without("machine").label
    return MachineRow(label, scaling(series[0].newest), cells)


def _speed(first: Result | None, other: Result, metric: str) -> Speed | None:
    if first is None or any(metric in extras.doubts(each) for each in (first, other)):
        return None
    known = [scores(each).get(metric) for each in (first, other)]
    if not (known[0] and known[1] and known[0].better) or rate_conflict(first, other, metric):
        return None
    sides = [[v for t in each.trials if (v := t.metrics.get(metric))] for each in (first, other)]
    if not all(sides) or min(map(min, sides)) <= 0:
        return None
    if first is other:
        return Speed(1.0)
    base, new = sides if known[0].better == "higher" else sides[::-1]
    if min(map(len, sides)) < 2:
        return Speed(statistics.ratio_of(base, new))
    found = statistics.welch(base, new)
    return Speed(found.ratio, found.low, found.high)


def _mean(speeds: Sequence[Speed]) -> Speed:
    mean = fmean(math.log(each.ratio) for each in speeds)
    halves = [math.log(each.high / each.low) / 2 for each in speeds if each.low and each.high]
    if len(halves) < len(speeds):
        return Speed(math.exp(mean))
    half = math.hypot(*halves) / len(halves)
    return Speed(math.exp(mean), math.exp(mean - half), math.exp(mean + half))
