"""GitHub's Markdown, short enough for a pull-request comment."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import accumulate, groupby

from tfbench_core.analysis import answers, machine_ranking, sides
from tfbench_core.analysis.curve import Curve
from tfbench_core.analysis.verdicts import Comparison
from tfbench_core.contract.result import HEADLINE, Result
from tfbench_core.reports import blocks, machines, overview, tracking
from tfbench_core.reports.answers import describe
from tfbench_core.reports.comparisons import caveats, changes, headline, shared
from tfbench_core.reports.overview import OverviewRow
from tfbench_core.results import display, text

# GitHub takes 65,536 characters. The rest is for the closing lines and for the poster's own words.
_BUDGET_BYTES = 60_000
_CELL_LIMIT, _SENTENCE_LIMIT = 400, 1000
_TOP_CAUSES = 3
_MARKS = {"bad": "🔴", "doubt": "🟡", "good": "🟢"}
# An ordinary word or figure, of which GitHub makes no link, mention, emoji, formula or markup.
_PLAIN_WORD = re.compile(
    r"(?![a-f]{7})\(?([A-Za-z]+('s|/s|-[a-z]+)?|[+-]?\d{1,3}(,\d{3})*(\.\d+)?%?)\)?[.,:;]?"
)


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
    by_status = overview.status_counts(rows, histories)
    counts = [f"{number:,} {status}" for status, number in by_status.items()]
    counts += [text.count(len(experiments), "experiment")] if experiments else []
    lines = [f"### tfbench: {', '.join(counts)}", ""]
    if compared:
        lines += draw([*headline(compared), *caveats(compared)])
    for curve in histories:
        lines += [f"#### track {as_code(tracking.title(curve))}", ""]
        lines += draw([*tracking.summary(curve), *tracking.events(curve)])
    if ranking := machine_ranking.rank([row.series for row in rows if row.series]):
        lines += draw(machines.describe(ranking))
    if rows:
        lines += _overview(rows, shared(compared), threshold)
    for each in experiments:
        lines += [f"#### {each.command} {as_code(each.answer.id)}", ""]
        lines += draw(describe(each.answer))
    sizes = accumulate(len(line.encode()) + 1 for line in lines)
    fitting = sum(size <= _BUDGET_BYTES for size in sizes)
    if cut := lines[fitting:]:
        rows_cut = sum(line.startswith("|") for line in cut)
        rest = text.count(rows_cut, "more row") if rows_cut else "The rest"
        lines[fitting:] = ["", f"{rest} did not fit. `--format html` holds them all."]
    return "\n".join(lines).rstrip() + "\n"


def draw(described: Iterable[blocks.Block]) -> Iterator[str]:
    for block in described:
        if isinstance(block, blocks.Table):
            columns = block.columns(without=(blocks.Bar, blocks.ChangePlot))
            titles = [(as_prose(title), key in block.left) for key, title in columns.items()]
            yield from _table(titles, ([_cell(row[key]) for key in columns] for row in block.rows))
        elif isinstance(block, blocks.Code):  # Nothing can end an indented block early.
            yield "<!-- -->"  # A list before it would take the indented lines for its own.
            yield from (f"    {text.one_line(line)}" for line in block.text.splitlines())
            yield ""
        else:
            yield from (_paragraph(block), "")


def _paragraph(block: blocks.Text | blocks.Fact) -> str:
    if isinstance(block, blocks.Fact):
        return f"{as_prose(block.label)}: {as_code(block.value)}"
    words = as_prose(block.text.strip().partition("\n")[0])  # A message may end in a long log.
    return f"**{words}**" if isinstance(block, blocks.Verdict | blocks.Heading) else words


def _cell(cell: blocks.Cell) -> str:
    if isinstance(cell, blocks.Text):
        return f"{_MARKS.get(cell.tone, '')} {as_prose(cell.text)}".strip()
    if isinstance(cell, str):
        return "&nbsp;" * (len(cell) - len(cell.lstrip(" "))) + as_prose(cell)
    return ""


def _table(columns: Sequence[tuple[str, bool]], rows: Iterable[Sequence[str]]) -> Iterator[str]:
    """A column is its title, and whether it is aligned on the left."""
    if columns:
        rule = ["---" if is_left else "--:" for _, is_left in columns]
        for cells in ([title for title, _ in columns], rule, *rows):
            yield f"| {' | '.join(cells)} |"
        yield ""


def _overview(
    rows: Sequence[OverviewRow], said: Collection[str], threshold: float
) -> Iterator[str]:
    """One table for scores, trends and verdicts. The differences in `said` are not repeated."""
    if scaled := sum(bool(row.scaling) for row in rows):
        yield from (
            f"**{scaled:,} of {len(rows):,} scaled down**: these are not the full runs.",
            "",
        )
    has_changes = any(row.ratio is not None for row in rows)
    columns = [("Scenario", True), ("Result", True), ("Score (95% interval)", False)]
    columns += [("Change", False), ("Notes", True)] if has_changes else [("Notes", True)]
    yield from _table(columns, (_cells(row, has_changes, said, threshold) for row in rows))
    if has_changes:
        # A verdict from `ab` was made with that command's own threshold.
        all_from_ab = {bool(row.compared.row.method) for row in rows if row.compared} == {True}
        limit = "" if all_from_ab else f" The threshold is {threshold * 100:g}%."
        yield from (f"A change above zero is better.{limit}", "")


def _cells(
    row: OverviewRow, has_changes: bool, said: Collection[str], threshold: float
) -> list[str]:
    outcome = f"**{row.outcome}**" if row.tone == "bad" else row.outcome
    return [
        as_code(row.label),
        f"{_MARKS[row.tone]} {outcome}{' (scaled)' if row.scaling else ''}",
        _score(row),
        *([_change(row)] if has_changes else []),
        "<br>".join(_notes(row, said, threshold)),
    ]


def _score(row: OverviewRow) -> str:
    if row.score is None:
        return ""
    figure = display.with_interval(row.score)
    is_the_rate = row.metric == HEADLINE and row.score.unit == "examples/s"
    return figure if is_the_rate else as_code(f"{row.metric} {figure}")


def _change(row: OverviewRow) -> str:
    if row.compared:
        return row.compared.row.change
    since = "the baseline" if row.trend and row.trend.pinned else "the first run"
    return "" if row.ratio is None else f"{text.change(row.ratio)} since {since}"


def _notes(row: OverviewRow, said: Collection[str], threshold: float) -> Iterator[str]:
    newest = row.series.newest if row.series else None
    if newest and newest.message:
        yield as_code(newest.message.strip().partition("\n")[0])
    if row.compared and (newest is None or newest.measured):
        comparison = row.compared.row
        if comparison.verdict == "slower":
            yield from (as_code(str(cause)) for cause in (comparison.causes or [])[:_TOP_CAUSES])
        if comparison.message:
            yield as_prose(comparison.message)
        yield from map(_paragraph, changes(row.compared, but=said))
    if step := overview.step_note(row, threshold):
        yield as_prose(step)
    if row.scaling:
        yield f"Scaled down: {as_code(row.scaling)}"
    if newest and newest.warnings:
        yield f"Warning: {as_prose(' '.join(newest.warnings), _CELL_LIMIT)}"
    if row.series and (failed := sum(not run.measured for run in row.series.runs[:-1])):
        yield f"{text.count(failed, 'earlier run')} did not finish"


def as_prose(sentence: str, limit: int = _SENTENCE_LIMIT) -> str:
    """A sentence in which all but the ordinary words and figures is shown as code."""
    words = re.findall(r"`tfbench [a-z]+`\S*|\S+", text.one_line(sentence, limit))
    parts = []
    for is_plain, run in groupby(words, lambda word: bool(_PLAIN_WORD.fullmatch(word))):
        phrase = re.sub(r"`(tfbench [a-z]+)`", r"\1", " ".join(run))
        bare = phrase.rstrip(".,:")
        parts.append(phrase if is_plain else as_code(bare) + phrase[len(bare) :])
    return " ".join(parts).strip()


def as_code(words: str) -> str:
    """Text as code, the one place where GitHub makes no mention, link, emoji or formula of it."""
    line = text.one_line(words, _CELL_LIMIT).strip()
    if not line or not re.search(r"[`|\\<]", line):
        return line and f"`{line}`"
    # These would end the span or the cell. Inside the tag, entities stand for all punctuation.
    return "<code>{}</code>".format(re.sub(r"[!-/:-@\[-`{-~]", lambda m: f"&#{ord(m[0])};", line))
