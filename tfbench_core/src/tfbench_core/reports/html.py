"""One HTML file that needs no network and no script."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from tfbench_core.analysis import answers, machine_ranking, machines, sides
from tfbench_core.analysis.curve import Curve
from tfbench_core.analysis.series import Score, scores
from tfbench_core.analysis.trend import Trend
from tfbench_core.analysis.verdicts import Comparison
from tfbench_core.contract.job import PARTS
from tfbench_core.contract.result import Result
from tfbench_core.reports import job, overview, tracking
from tfbench_core.reports.answers import describe as describe_answer
from tfbench_core.reports.blocks import Bar
from tfbench_core.reports.comparisons import describe as describe_comparisons
from tfbench_core.reports.machines import describe as describe_machines
from tfbench_core.reports.overview import OverviewRow
from tfbench_core.results import display, extras, identity, text
from tfbench_core.settings.backends import BACKENDS
from tfbench_core.settings.spelling import describe_changes

# A chart takes up to a tenth of a second to draw. Every scenario still has its row and its trend.
MOST_CARDS = 40
_SPARK_POINTS = 40


@dataclass(frozen=True)
class Card:
    """The details of a series' newest run."""

    row: OverviewRow
    anchor: str
    result: Result
    charts: dict[str, str | None]


def render(
    results: Sequence[Result],
    baseline: Sequence[Result],
    comparisons: Sequence[Comparison],
    threshold: float,
    histories: Sequence[Curve] = (),
) -> str:
    experiments, ordinary = answers.split(results)
    compared = sides.in_results(comparisons, baseline, results)
    rows = overview.rows(ordinary, baseline, compared, threshold)
    listed = [row for row in rows if row.series]
    cards = _cards(listed, threshold)
    dates = sorted(result.started[:10] for result in results if result.started)
    series = [row.series for row in rows if row.series]
    newest = [each.newest for each in series] + [each.result for each in experiments]
    ranking = machine_ranking.rank(series)
    page: str = _template().render(
        total=len(ordinary),
        scenarios=len({result.id for result in ordinary}),
        dates=list(dict.fromkeys(dates[:1] + dates[-1:])),
        machines=list(dict.fromkeys(filter(None, map(_machine, newest)))),
        status_counts=overview.status_counts(rows, histories),
        histories=[_history(curve, number) for number, curve in enumerate(histories)],
        ranking=list(describe_machines(ranking)) if ranking else [],
        comparison=describe_comparisons(compared, threshold) if compared else [],
        experiments=[
            (each, describe_answer(each.answer), _chart(each.answer, number, results))
            for number, each in enumerate(experiments)
        ],
        rows=listed,
        bars=_bars(listed),
        cards=cards,
        anchors={id(card.row): card.anchor for card in cards},
        threshold=threshold,
        pinned=bool(baseline),
    )
    return page


def _template() -> Any:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tfbench_core.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: text.printable(value) if type(value) is str else value,
    )
    functions = (spark, start_up, memory, drift, scores, extras.labels, overview.step_note, id)
    environment.globals |= {function.__name__: function for function in functions}
    environment.globals |= {"display": display, "text": text, "tones": overview.TONES}
    environment.globals |= {"job": job, "part_names": PARTS}
    environment.filters["kind"] = lambda block: type(block).__name__
    return environment.get_template("report.html")


def _chart(answer: answers.Answer, number: int, results: Sequence[Result]) -> str | None:
    from tfbench_core.reports import charts

    if number < MOST_CARDS and isinstance(answer, answers.Bisection):
        return charts.commits(answer, f"bisect-{number}")
    if number < MOST_CARDS and isinstance(answer, answers.Latencies):
        runs = {result.run_id: result for result in results}
        rows = [(row.label, runs[row.run_id]) for row in answer.rows if row.run_id in runs]
        return charts.requests(rows, f"latency-{number}")
    return None


def _history(curve: Curve, number: int) -> dict[str, Any]:
    from tfbench_core.reports import history_chart

    return {
        "title": tracking.title(curve),
        "summary": list(tracking.summary(curve)),
        "chart": history_chart.draw(curve, f"history-{number}") if number < MOST_CARDS else None,
        "events": list(tracking.events(curve)),
    }


def _cards(rows: Sequence[OverviewRow], threshold: float) -> list[Card]:
    from tfbench_core.reports import charts

    # A run that measured nothing has nothing to chart, so it gets a row and no card.
    charted = [(row, row.series.newest) for row in rows if row.series and (row.score or row.trend)]
    cards = []
    for number, (row, result) in enumerate(charted[:MOST_CARDS], 1):
        anchor = f"scenario-{number}"
        drawn = {
            "steps": charts.step_time(result, f"{anchor}-steps") if result.measured else None,
            "accuracy": charts.accuracy(result, f"{anchor}-accuracy") if result.measured else None,
            "requests": charts.requests([("", result)], f"{anchor}-requests"),
            "trend": charts.trend(row.trend, threshold, f"{anchor}-trend") if row.trend else None,
        }
        cards.append(Card(row, anchor, result, drawn))
    return cards


def _machine(result: Result) -> str:
    found = result.environment
    parts = [machines.title(result)]
    parts += [f"{each.title} {found[name]}" for name, each in BACKENDS.items() if found.get(name)]
    return ", ".join(filter(None, parts))


def _bars(rows: Sequence[OverviewRow]) -> dict[int, Bar]:
    """A bar for each score that has others to be compared with, by the `id` of its row.

    Bars share a scale only within a family, and never between scaled and full runs.
    """
    scales: dict[object, dict[int, Score]] = defaultdict(dict)
    for row in rows:
        if row.score and row.score.value > 0:
            scales[row.label.partition(":")[0], bool(row.scaling), row.metric][id(row)] = row.score
    bars = {}
    for peers in (peers for peers in scales.values() if len(peers) > 1):
        # One very wide interval must not shrink all the bars.
        longest = max(min(max(s.high or 0, s.value), 1.5 * s.value) for s in peers.values())
        for key, s in peers.items():
            bars[key] = Bar(
                s.value / longest, s.low and s.low / longest, s.high and s.high / longest
            )
    return bars


def spark(trend: Trend, threshold: float) -> dict[str, Any] | None:
    """A trend's line and its reference's height, in a box of 100 by 24."""
    ratios = [p.ratio for p in trend.points if p.ratio is not None and math.isfinite(p.ratio)]
    ratios = [1.0, *ratios] if trend.pinned else ratios
    if len(ratios) < 2:
        return None
    count = min(len(ratios), _SPARK_POINTS)
    picked = [ratios[i * (len(ratios) - 1) // (count - 1)] for i in range(count)]
    # The box spans the threshold at least, so that noise looks small.
    low, high = min(*picked, 1 - threshold), max(*picked, 1 + threshold, 1.001)
    *heights, level = (22 - 20 * (ratio - low) / (high - low) for ratio in (*picked, 1))
    points = " ".join(f"{100 * i / (count - 1):.1f},{y:.1f}" for i, y in enumerate(heights))
    return {"points": points, "level": f"{level:.1f}"}


def start_up(result: Result) -> dict[str, float]:
    """Mean seconds in each phase, in order."""
    seconds = defaultdict(list)
    for trial in result.trials if result.measured else ():
        for phase, spent in trial.phases.items():
            seconds[phase].append(spent)
    return {phase: mean for phase, each in seconds.items() if (mean := fmean(each)) > 0}


def memory(result: Result) -> list[tuple[str, float, float | None]]:
    """Each peak with its name, and the bytes that there were, if known."""
    total = result.environment.get("memory_limit") or result.environment.get("memory")
    found = scores(result)
    places = {"host": total if isinstance(total, int) and total > 0 else None, "device": None}
    return [
        (place, score.value, size)
        for place, size in places.items()
        if (score := found.get(f"peak_{place}_memory"))
    ]


def drift(trend: Trend) -> str:
    """What else changed between the reference and the newest run."""
    before, after = map(identity.of, (trend.reference[-1], trend.points[-1].run))
    changes = identity.besides_the_code(before, after)
    return describe_changes(changes) if trend.ratio is not None else ""
