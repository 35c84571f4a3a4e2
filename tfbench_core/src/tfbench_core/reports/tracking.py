"""The answer of `track`, and a whole history, described as blocks."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise

from tfbench_core.analysis.answers import Loss, Tracking
from tfbench_core.analysis.curve import Curve
from tfbench_core.analysis.verdicts import Comparison
from tfbench_core.reports.blocks import Block, Fact, Row, Table, Text, Verdict
from tfbench_core.results.history import Record
from tfbench_core.results.text import change, change_range, count, one_line, short
from tfbench_core.settings.spelling import describe_changes, differences

_MOST_EVENTS = 30
_SUBJECT_LENGTH = 60
_TONES = {"open": "bad", "accepted": "plain", "regained": "good"}


def answer(found: Tracking) -> Iterator[Block]:
    commit = short(found.commit)
    if found.change:
        first, *rest = _sentences(found.change)
        yield from (Verdict(first, "bad"), *map(Text, rest))
    elif found.outcome == "failed":
        yield Verdict(f"Commit {commit} does not run, so it was not measured.", "bad")
    elif found.outcome == "inconclusive":
        yield Verdict(f"It is not clear whether commit {commit} has lost speed.", "doubt")
    else:
        yield Verdict(f"Commit {commit} is recorded, and shows no new loss.", "good")
    if found.anchor and found.pairs:
        figures = f"{change(found.ratio)} ({change_range(found.low, found.high)})"
        yield Fact(
            f"Against the anchor {short(found.anchor)}",
            f"{figures}, in {count(found.pairs, 'pair')}",
        )
    if change(found.since_the_start) != change(found.ratio):
        yield Fact("Since the start", change(found.since_the_start))
    yield from (Fact("Accepted", " ".join(_sentences(each)[:2])) for each in found.accepted)


def _sentences(loss: Loss) -> list[str]:
    row = Comparison("", loss.metric, loss.ratio, loss.low, loss.high, "slower")
    if loss.commit:
        named = f"{short(loss.commit)} is the first slower commit: {loss.subject}"
        return [named, row.sentence("it", "its parent"), *loss.notes]
    if loss.packages:
        said = [row.sentence("the new environment", "the old one")]
        said.append(f"Changed: {describe_changes(loss.packages)}")
        commits = f"The commits after {short(loss.since)} may have a share in it."
        return said if loss.since == loss.until else [*said, commits]
    return [row.sentence(f"commit {short(loss.until)}", short(loss.since)), *loss.notes]


def status(curve: Curve) -> str:
    """Return the status of a whole history, which is a key of `overview.TONES`."""
    calls = reversed(curve.of_kind("measurement", "failure", "unsettled"))
    newest = max(calls, key=lambda each: each.commit.number, default=None)
    if newest and newest.kind == "failure":
        return "failed"
    if any(curve.status(each) == "open" for each in curve.losses):
        return "slower"
    return "inconclusive" if newest and newest.kind == "unsettled" else "ok"


def title(curve: Curve) -> str:
    return one_line(curve.records[-1].series)


def summary(curve: Curve) -> Iterator[Block]:
    losses = [each for each in curve.losses if curve.status(each) == "open"]
    if status(curve) == "failed":
        yield Verdict("The newest commit could not be measured.", "bad")
    elif losses:
        verb = "has" if len(losses) == 1 else "have"
        yield Verdict(
            f"{count(len(losses), 'confirmed slowdown')} {verb} not been regained.", "bad"
        )
    elif status(curve) == "inconclusive":
        yield Verdict("It is not clear whether the newest commit has lost speed.", "doubt")
    else:
        yield Verdict("No confirmed slowdown is open.", "good")
    if curve.points:
        first, last = curve.points[0], curve.points[-1]
        ratio, low, high = last.band
        interval = f" ({change_range(low, high)})" if low < high else ""
        span = " to ".join(dict.fromkeys(day(each.record) for each in (first, last)))
        yield Text(
            f"Commit {short(last.commit.hash)} is at {change(ratio)}{interval} from the first "
            f"anchor in {last.record.metric}, after {count(len(curve.points), 'measurement')} "
            f"({span})."
        )
    if scaled := next((each.scaled for each in curve.records if each.scaled), None):
        yield Fact("Scaled down", ", ".join(scaled), "scaled")


def day(record: Record) -> str:
    return (record.commit.date if record.is_past else record.time)[:10]


def machine_changes(curve: Curve) -> list[Record]:
    """Return the first measurement on each machine that follows another."""
    records = (point.record for point in curve.points)
    return [new for old, new in pairwise(records) if old.machine != new.machine]


def is_gap(record: Record, curve: Curve) -> bool:
    """Whether nothing was measured across this change of the anchor or of the packages."""
    linked = (each.commit for each in curve.of_kind("packages") if each.ratio)
    return record.ratio is None and (record.kind == "packages" or record.commit not in linked)


def events(curve: Curve) -> Iterator[Block]:
    """List what happened, newest first. Routine events make room for the losses."""
    losses = curve.losses[-_MOST_EVENTS:]
    others = [
        each
        for each in curve.of_kind("failure", "unsettled", "anchor", "packages")
        if not each.is_loss
    ]
    others = sorted([*others, *machine_changes(curve)], key=lambda each: each.time)
    shown = losses + others[max(0, len(others) + len(losses) - _MOST_EVENTS) :]
    shown.sort(key=lambda each: (each.commit.number, each.time), reverse=True)
    yield Table([_event(each, curve) for each in shown], left=["date", "commit", "event", "what"])
    if left_out := len(curve.losses) + len(others) - len(shown):
        yield Text(f"{count(left_out, 'older event')} did not fit.")
    for loss in reversed(losses):
        if loss.notes and curve.status(loss) == "open":
            yield Fact(
                short((loss.culprit or loss.commit).hash),
                "; ".join(n.rstrip(".") for n in loss.notes),
            )


def _event(record: Record, curve: Curve) -> Row:
    commit, ratio = record.culprit or record.commit, record.ratio
    if record.is_loss:
        state = curve.status(record)
        event = Text("slower" if state == "open" else f"slower, {state}", _TONES[state])
    elif record.kind == "failure":
        event = Text("not measured", "bad")
    elif record.kind == "unsettled":
        event = Text("not settled", "doubt")
    elif record.kind == "measurement":
        event, ratio = Text("other machine", "plain"), None
    else:
        is_a_gap = is_gap(record, curve)
        event = Text(f"new {record.kind}{', gap' * is_a_gap}", "doubt" if is_a_gap else "plain")
    what = {
        "packages": describe_changes(differences(record.old_packages, record.packages)),
        "measurement": record.machine,
        **dict.fromkeys(("failure", "unsettled"), " ".join(record.notes)),
    }.get(record.kind, commit.subject)
    if record.kind == "loss" and record.base and not record.culprit:
        what = f"the commits since {short(record.base.hash)}"
    return {
        "date": commit.date if record.culprit else day(record),
        "commit": short(commit.hash),
        "event": event,
        "change": change(ratio.ratio) if ratio else "",
        "95% interval": change_range(ratio.low, ratio.high) if ratio else "",
        "what": one_line(what, _SUBJECT_LENGTH),
    }
