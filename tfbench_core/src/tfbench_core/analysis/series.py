"""Which results are runs of the same thing, and the name that keeps them apart from the rest."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from tfbench_core.analysis import machines
from tfbench_core.analysis.pooling import pool
from tfbench_core.analysis.verdicts import Comparison
from tfbench_core.contract.result import Metric, Result
from tfbench_core.results import identity
from tfbench_core.results.identity import Choices
from tfbench_core.results.metrics import METRICS
from tfbench_core.results.redaction import HIDDEN
from tfbench_core.results.summary import summarise
from tfbench_core.results.text import one_line
from tfbench_core.settings.spelling import describe_changes, spell


@dataclass(frozen=True)
class Series:
    """Runs, oldest first, of one scenario with one set of choices and one scale-down.

    They are of one project and one machine. `distinct` has what tells it from the other series of
    that scenario and scale-down.
    """

    runs: Sequence[Result]
    distinct: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def newest(self) -> Result:
        """The last run, with the trials of the runs that are known to have timed the same code."""
        last = self.runs[-1]
        if not (last.environment.get("git_commit") or last.environment.get("code_digest")):
            return last
        pooled = pool(self.runs, "new").result
        if not last.measured or len(pooled.trials) <= len(last.trials):
            return last
        units = {name: (metric.unit, metric.better) for name, metric in last.metrics.items()}
        return replace(last, trials=pooled.trials, metrics=summarise(pooled.trials, units))

    @property
    def label(self) -> str:
        """The name without the scale-down, for formats that show that beside it."""
        return one_line(self.newest.id + (f" [{spell(self.distinct)}]" if self.distinct else ""))

    def without(self, key: str) -> Series:
        return replace(self, distinct={k: v for k, v in self.distinct.items() if k != key})

    @property
    def name(self) -> str:
        """A dashboard joins figures by name, so the name holds the whole scale-down."""
        changes = scaling(self.newest)
        return self.label + (f" [scaled: {changes}]" if changes else "")


def group(results: Iterable[Result]) -> list[Series]:
    """The series among `results`, in the order in which they first appear."""
    found: dict[tuple[str, str], dict[Choices, list[Result]]] = defaultdict(dict)
    latest: dict[str, list[Result]] = {}
    for result in results:
        if not (result.measured or result.settings or result.requested) and result.id in latest:
            latest[result.id].append(result)  # all that is known of a damaged result is its id
            continue
        runs = latest[result.id] = found[result.id, scaling(result)].setdefault(choices(result), [])
        runs.append(result)
    series = []
    for variants in map(_apart_by_hidden, found.values()):
        everything = [run for runs in variants.values() for run in runs]
        places = {"project": _projects(everything), "machine": _machines(everything)}
        apart: dict[Choices, list[Result]] = {}
        for own, runs in variants.items():
            for run in runs:
                place = {(key, names[id(run)]) for key, names in places.items() if names}
                apart.setdefault(own | place, []).append(run)
        common = frozenset.intersection(*apart)
        series += [Series(runs, dict(sorted(own - common))) for own, runs in apart.items()]
    return series


def _projects(runs: Sequence[Result]) -> dict[int, str]:
    """Name each run's project, by the run's `id`, if they are of several."""
    digests = {id(run): spell(run.environment.get(identity.PROJECT) or "") for run in runs}
    names = {digests[id(run)]: spell(run.environment.get("project") or "unknown") for run in runs}
    if len(names.keys() - {""}) < 2:
        return {}
    if len(set(names.values())) < len(names):
        names = {digest: f"{name}-{digest[:4]}" for digest, name in names.items()}
    return {run: names[digest] for run, digest in digests.items()}


def _machines(runs: Sequence[Result]) -> dict[int, str]:
    """Name each run's machine, if they are of several. One that failed may not know its devices."""
    titles, with_devices = {}, dict[tuple[str, str], Result]()
    for run in runs:
        host = machines.label(run), machines.processor(run)
        if run.measured or "devices" in run.environment:
            with_devices[host] = run
        titles[id(run)] = with_devices.get(host, run)
    names = machines.names(titles.values())
    found = {run: names[machines.title(known)] for run, known in titles.items()}
    if len(set(found.values()) - {""}) < 2:
        return {}
    last = next(filter(None, found.values()))
    return {run: (last := name or last) for run, name in found.items()}


def _apart_by_hidden(variants: dict[Choices, list[Result]]) -> dict[Choices, list[Result]]:
    """Split runs that differ only in a redacted value, and add its digest to their names."""
    apart: dict[Choices, list[Result]] = {}
    for shown, runs in variants.items():
        found = [identity.of(run) for run in runs] if HIDDEN in str(shown) else []
        if len({spell(each.hidden) for each in found if each.hidden}) < 2:
            apart[shown] = runs
            continue
        for run, each in zip(runs, found, strict=True):
            apart.setdefault(identity.series(each, with_hidden=True), []).append(run)
    return apart


def named(results: Sequence[Result]) -> list[tuple[str, Result]]:
    """Each result with the name of its series."""
    names = {}
    for series in group(results):
        names.update(dict.fromkeys(map(id, series.runs), series.name))
    return [(names[id(result)], result) for result in results]


def scaling(result: Result | Comparison) -> str:
    """What was scaled down, in a fixed order. Empty for a full run."""
    return one_line(describe_changes(dict(sorted(result.scaled.items()))))


def choices(result: Result) -> Choices:
    return identity.series(identity.of(result))


@dataclass(frozen=True)
class Score(Metric):
    """A metric that has a value."""

    value: float


def scores(result: Result) -> dict[str, Score]:
    """The figures that may be shown: none of a failed run, whatever its file holds."""
    if not result.measured:
        return {}
    found = {}
    for name, metric in (result.metrics or _from_trials(result)).items():
        unit, better = _known(name)
        if metric.value is not None:
            whole = metric.low is not None and metric.high is not None
            low, high = (metric.low, metric.high) if whole else (None, None)
            found[name] = Score(
                metric.value, low, high, metric.unit or unit, metric.better or better
            )
    return found


def _from_trials(result: Result) -> dict[str, Metric]:
    names = (name for trial in result.trials for name in trial.metrics)
    return summarise(result.trials, {name: _known(name) for name in names})


def _known(name: str) -> tuple[str | None, str | None]:
    """The result format fixes these, so a file need not repeat them."""
    return (METRICS[name].unit, METRICS[name].better) if name in METRICS else (None, None)
