"""The verdicts of `ab`, `compare` and a report's baseline, described as blocks."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from tfbench_core.analysis.sides import Compared
from tfbench_core.analysis.verdicts import EXITS, Comparison
from tfbench_core.contract.job import JOB_TIME, PARTS
from tfbench_core.contract.result import HEADLINE
from tfbench_core.reports.blocks import Block, ChangePlot, Fact, Heading, Row, Table, Text, Verdict
from tfbench_core.reports.overview import TONES
from tfbench_core.results.display import duration, optional, quantity
from tfbench_core.results.text import change, change_range, listed
from tfbench_core.settings.spelling import describe_changes

_MOST_CAUSES = 15
_LEAST_PART_SECONDS = 0.05


def describe(compared: Sequence[Compared], threshold: float) -> list[Block]:
    compared = sorted(compared, key=_severity)
    blocks = [*headline(compared), _table(compared, threshold)]
    common = shared(compared)
    for each in compared:
        row, several = each.row, len(compared) > 1
        scenario = f" in {row.id}" if several else ""
        blocks += [Fact(fact.label + scenario, fact.value) for fact in changes(each, but=common)]
        if row.scaled:
            blocks.append(Fact(f"Scaled down{scenario}", describe_changes(row.scaled), "scaled"))
        if row.same_results is not None:
            losses = "the same on both sides" if row.same_results else "not the same"
            blocks.append(Fact(f"First losses{scenario}", losses))
        if row.message:
            blocks.append(Text(f"{row.id}: {row.message}" if several else row.message))
        blocks += [*_parts(each), *_causes(each)]
    if any(each.row.metric not in (HEADLINE, JOB_TIME) and each.row.ratio for each in compared):
        blocks.append(Text("A change above zero is an improvement, whatever the metric."))
    return [*blocks, *caveats(compared)]


def headline(compared: Sequence[Compared]) -> list[Block]:
    """The worst verdict as a sentence, then what changed in every scenario."""
    worst = min(compared, key=_severity)
    sentence = worst.row.sentence(worst.new, worst.base)
    if len(compared) > 1:
        sentence = f"{worst.row.id}: {sentence}"
    own = {*worst.files, *worst.differences} - shared(compared)
    return [Verdict(sentence, TONES[worst.row.verdict_text]), *changes(worst, but=own)]


def _severity(each: Compared) -> tuple[int, float]:
    return list(EXITS).index(each.row.verdict), each.row.ratio or 1


def shared(compared: Sequence[Compared]) -> set[str]:
    """The files and other differences of every scenario that both sides ran, to be said once."""
    each_own = [{*each.files, *each.differences} for each in compared if each.row.base_trials]
    return set.intersection(*each_own) if each_own else set()


def changes(each: Compared, *, but: Collection[str]) -> Iterator[Fact]:
    if files := [file for file in each.files if file not in but]:
        yield Fact("Changed", listed(files))
    if others := [other for other in each.differences if other not in but]:
        yield Fact("Differs", ", ".join(others))


def caveats(compared: Sequence[Compared]) -> list[Text]:
    """Only those that call for action. The JSON has them all."""
    found = (each.row.caveat for each in compared if each.row.verdict in ("slower", "faster"))
    return [Text(caveat) for caveat in dict.fromkeys(found) if caveat]


def _table(compared: Sequence[Compared], threshold: float) -> Table:
    rows = [each.row for each in compared]
    sizes = [abs(row.ratio - 1) for row in rows if row.ratio is not None]
    reach = min(1.0, 1.4 * max(*sizes, 2 * threshold, 0.02))
    names = {(each.base, each.new) for each in compared if each.row.ratio is not None}
    base, new = names.pop() if len(names) == 1 else ("before", "after")
    return Table(
        [_cells(row, threshold, reach) for row in rows],
        left=["scenario", "verdict"],
        titles={"base": base, "new": new},
    )


def _cells(row: Comparison, threshold: float, reach: float) -> Row:
    tone, ratio = TONES[row.verdict_text], row.ratio
    marks = {"different work": row.other_work, "scaled": row.scaled}
    verdict = row.verdict_text + "".join(
        f" ({mark})" for mark, there in marks.items() if there and ratio
    )
    return {
        "scenario": row.id,
        "verdict": Text(verdict, tone),
        "change": change(ratio),
        "95% interval": change_range(row.low, row.high),
        "": ChangePlot(ratio, row.low, row.high, threshold, reach, tone) if ratio else None,
        "base": None if row.base is None else quantity(row.base, row.unit),
        "new": None if row.new is None else quantity(row.new, row.unit),
        "trials": f"{row.base_trials}+{row.new_trials}" if ratio else None,
    }


def _parts(each: Compared) -> Iterator[Block]:
    if each.row.parts and each.row.verdict != "no_slower":
        rows: list[Row] = [
            {"part": PARTS[part.name], "base": duration(part.base), "new": duration(part.new)}
            for part in each.row.parts
            if max(part.base, part.new) >= _LEAST_PART_SECONDS
        ]
        yield Table(rows, ["part"], titles={"base": each.base, "new": each.new})


def _causes(each: Compared) -> Iterator[Block]:
    row = each.row
    if row.causes is None or row.ratio is None:
        return
    if not row.causes:
        yield Text(f"No layer or input stage of {row.id} changed.")
        return
    yield Heading(f"What changed in {row.id}, in time per step")
    causes = [
        {
            "part": f"{cause.kind} {cause.name}",
            "where": cause.location,
            "change": cause.change,
            "base": optional(cause.base, "s"),
            "new": optional(cause.new, "s"),
        }
        for cause in row.causes[:_MOST_CAUSES]
    ]
    yield Table(causes, ["part", "where", "change"], titles={"base": each.base, "new": each.new})
    if rest := row.causes[_MOST_CAUSES:]:
        yield Text(f"--json has {len(rest):,} more.")
