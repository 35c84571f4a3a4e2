"""One call of `track`: measure a commit, and follow up a suspicion of a loss."""

from __future__ import annotations

from contextlib import suppress
from functools import partial

from tfbench_core.analysis import losses
from tfbench_core.analysis.answers import Loss, Tracking
from tfbench_core.analysis.verdicts import THRESHOLD
from tfbench_core.contract.errors import OutOfTime
from tfbench_core.contract.job import JOB_TIME
from tfbench_core.experiments.bisect.journal import Pair, too_few_steps
from tfbench_core.experiments.track import anchor_moves, package_changes
from tfbench_core.experiments.track.lab import DoesNotRun
from tfbench_core.experiments.track.night import (
    Night,
    ratios_and_variance,
    ratios_of,
    sequential_ratio,
)
from tfbench_core.results.history import EQUAL, Commit, Ratio, Record
from tfbench_core.results.text import change, count, short


def run(night: Night, *, accept: bool = False) -> Tracking:
    found = night.found
    try:
        _measure_the_commit(night)
    except (DoesNotRun, OutOfTime) as error:
        found.outcome = "failed" if isinstance(error, DoesNotRun) else "inconclusive"
        found.notes.append(str(error) or "The budget ended within two pairs. Raise --budget.")
        night.add("failure", notes=found.notes[-1:])
        return found
    curve = night.curve()
    if not curve.knows(night.lab.packages):
        package_changes.link(night, night.commit)
    if not found.change:
        _look_for_a_loss(night)
    if accept:
        _accept(night)
    if found.outcome == "inconclusive":
        night.add("unsettled", notes=night.doubts)
    anchor_moves.move_if_distant(night)
    own = (point for point in reversed(night.curve().points) if point.commit == night.commit)
    found.since_the_start = next((point.band[0] for point in own), None)
    return found


def _measure_the_commit(night: Night) -> None:
    anchor, commit, found = night.curve().anchor, night.commit, night.found
    if anchor is None:
        found.notes.append("It is the anchor of this new series. Later calls measure against it.")
    try:
        record = _measure(night, anchor or commit, commit)
    except DoesNotRun as error:
        if anchor is None or error.commit == commit.hash:
            raise
        night.require_to_run(commit)
        try:  # It may have failed by chance.
            record = _measure(night, anchor, commit)
        except DoesNotRun as again:
            if again.commit == commit.hash:
                raise
            record = _measure(night, anchor_moves.replace_broken(night, anchor, str(again)), commit)
    assert record.base and record.ratio
    found.anchor, found.pairs = record.base.hash, record.ratio.pairs
    found.ratio, found.low, found.high = record.ratio.ratio, record.ratio.low, record.ratio.high


def _measure(night: Night, anchor: Commit, commit: Commit) -> Record:
    ratios: dict[str, Ratio | None] = {"ratio": EQUAL, "job_ratio": EQUAL}
    if anchor == commit:
        night.lab.note(f"Checking that the anchor, {short(commit.hash)}, runs")
        night.require_to_run(commit)
    else:
        night.lab.note(f"Measuring {short(commit.hash)} against the anchor {short(anchor.hash)}")
        pairs = night.sample(anchor, commit, partial(_has_its_pairs, night))
        ratios = ratios_of(pairs)
        night.found.notes += dict.fromkeys(note for pair in pairs for note in pair.notes)
        if warning := too_few_steps(pairs):
            night.doubt(warning)
    return night.add("measurement", commit=commit, base=anchor, **ratios)


def _has_its_pairs(night: Night, pairs: list[Pair]) -> bool:
    if missing := night.pairs - len(pairs):
        night.lab.expects(missing)
    return missing <= 0


def _look_for_a_loss(night: Night) -> None:
    line = night.lab.line(night.commit)
    for metric, threshold in (
        (None, night.threshold),
        (JOB_TIME, max(night.threshold, THRESHOLD)),
    ):
        suspicion = losses.suspect(night.curve(metric), night.commit, line, threshold)
        if suspicion and (loss := _confirm(night, suspicion, metric, threshold)):
            _name_the_commit(night, suspicion, loss, metric or night.template.metric)
            return


def _confirm(
    night: Night, suspicion: losses.Suspicion, metric: str | None, threshold: float
) -> Ratio | None:
    good, bad = suspicion.good, suspicion.bad
    said = f"{short(bad.hash)} may be slower than {short(good.hash)} ({change(suspicion.ratio)})"
    night.lab.note(f"{said}. Measuring one against the other")

    def verdict(pairs: list[Pair]) -> str | None:
        return losses.judge(*ratios_and_variance(pairs, metric), threshold)

    try:
        pairs = night.sample(
            good, bad, lambda p: verdict(p) or len(p) >= losses.MOST_PAIRS, share=1.0
        )
    except OutOfTime:
        night.doubt(f"{said}, but the budget ended. Raise --budget.")
        return None
    except DoesNotRun as error:
        night.doubt(f"{said}, but that cannot be measured. {error} --accept starts afresh.")
        return None
    ratio = sequential_ratio(*ratios_and_variance(pairs, metric))
    if verdict(pairs) == "confirmed":
        return ratio
    if verdict(pairs):
        night.add("cleared", commit=bad, base=good, ratio=ratio)
    else:
        night.doubt(f"{said}, and {count(len(pairs), 'more pair')} did not settle it.")
    return None


def _name_the_commit(night: Night, suspicion: losses.Suspicion, loss: Ratio, metric: str) -> None:
    night.lab.note(f"The loss is confirmed: {change(loss.ratio)}. Searching for its commit")
    blame = night.lab.blame([suspicion.last_good, suspicion.good], suspicion.bad, loss, metric)
    ratio = blame.ratio or loss
    record = night.add(
        "loss",
        commit=blame.after,
        base=blame.before,
        ratio=ratio,
        metric=metric,
        is_loss=True,
        culprit=blame.culprit,
        notes=blame.notes,
    )
    night.report(record)
    anchor = night.curve().anchor
    if anchor and blame.after != suspicion.bad and loss.ratio / ratio.ratio < 1 - night.threshold:
        # Later commits may have lost more. With this point, the next call will suspect that.
        with suppress(OutOfTime, DoesNotRun):
            _measure(night, anchor, blame.after)


def _accept(night: Night) -> None:
    curve, found = night.curve(), night.found
    earlier = (each for each in curve.losses if each.commit.number <= night.commit.number)
    found.accepted = [Loss.of(each) for each in earlier if not curve.is_accepted(each)]
    night.add("accepted")
    found.outcome, found.change = "ok", None
