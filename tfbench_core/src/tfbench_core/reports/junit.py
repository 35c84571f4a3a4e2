"""JUnit XML: a test case for each result, and one for each comparison."""

from __future__ import annotations

from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from tfbench_core.analysis import sides
from tfbench_core.analysis.series import named, scaling, scores
from tfbench_core.analysis.verdicts import EXITS, Comparison
from tfbench_core.contract.result import Result
from tfbench_core.reports.comparisons import changes
from tfbench_core.results import display, exits, text

_BY_STATUS = {"ok": None, "gate_failed": "failure", "skipped": "skipped"}
_BY_EXIT = {exits.FINE: None, exits.REGRESSION: "failure", exits.INCONCLUSIVE: "skipped"}
_COUNTS = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def render(
    results: Sequence[Result], baseline: Sequence[Result], comparisons: Sequence[Comparison]
) -> str:
    compared = sides.in_results(comparisons, baseline, results)
    suites = {
        "tfbench": [_run(name, result) for name, result in named(results)],
        "tfbench comparisons": [_comparison(each) for each in compared],
    }
    root = Element("testsuites", _totals([case for cases in suites.values() for case in cases]))
    for name, cases in suites.items():
        if cases:
            SubElement(root, "testsuite", {"name": name, **_totals(cases)}).extend(cases)
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'


def _totals(cases: Sequence[Element]) -> dict[str, str]:
    counts = {key: sum(c.find(tag) is not None for c in cases) for key, tag in _COUNTS.items()}
    return {key: str(number) for key, number in {"tests": len(cases), **counts}.items()}


def _run(name: str, result: Result) -> Element:
    case = Element("testcase", name=name, classname=text.one_line(result.id.partition(":")[0]))
    if seconds := sum(trial.metrics.get("wall_time") or 0 for trial in result.trials):
        case.set("time", f"{seconds:.3f}")
    if tag := _BY_STATUS.get(result.status, "error"):
        _problem(case, tag, result.status, result.message or result.status)
    lines = [f"scaled: {scaling(result)}"] if result.scaled else []
    lines += [f"{name}: {display.with_interval(score)}" for name, score in scores(result).items()]
    lines += [f"warning: {warning}" for warning in result.warnings]
    SubElement(case, "system-out").text = text.printable("\n".join(lines))
    return case


def _comparison(compared: sides.Compared) -> Element:
    comparison, verdict = compared.row, compared.row.verdict_text
    scaled = f" [scaled: {scaling(comparison)}]" if comparison.scaled else ""
    name = f"{comparison.id}{scaled} against {'side A' if comparison.method else 'the baseline'}"
    case = Element("testcase", name=text.one_line(name), classname="comparison")
    lines = [f"{comparison.metric}: {verdict} {comparison.change}".strip(), comparison.message]
    lines += [f"{fact.label}: {fact.value}" for fact in changes(compared, but=())]
    account = "\n".join(filter(None, [*lines, comparison.caveat]))
    tag = _BY_EXIT.get(EXITS[comparison.verdict], "error")
    if comparison.verdict == "not_compared":
        tag = "skipped"
    if tag:
        _problem(case, tag, verdict, account)
    else:
        SubElement(case, "system-out").text = text.printable(account)
    return case


def _problem(case: Element, tag: str, kind: str, message: str) -> None:
    message = text.printable(message)
    problem = SubElement(case, tag, message=message.partition("\n")[0])
    problem.text = message
    if tag != "skipped":
        problem.set("type", kind)
