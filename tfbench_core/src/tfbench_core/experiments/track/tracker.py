"""One call of `track`: measure a commit, keep the curve whole, and follow up a suspicion."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from datetime import date, timedelta
from itertools import islice
from statistics import fmean
from typing import Any

from tfbench_core.analysis import curve as curves
from tfbench_core.analysis import evidence, losses, sequential
from tfbench_core.analysis.answers import Loss, Tracking
from tfbench_core.analysis.curve import Curve, Level
from tfbench_core.analysis.verdicts import THRESHOLD
from tfbench_core.contract.errors import OutOfTime
from tfbench_core.contract.job import JOB_TIME
from tfbench_core.experiments.bisect.journal import Pair
from tfbench_core.experiments.track.lab import DoesNotRun, Lab, expected_variance
from tfbench_core.experiments.track.old_packages import CannotBeHad
from tfbench_core.results.history import EQUAL, Commit, Kind, Packages, Ratio, Record
from tfbench_core.results.text import change, count, short
from tfbench_core.running.result_assembly import now
from tfbench_core.settings.spelling import describe_changes, differences

PAIRS = 8
_SHARE_FOR_ONE_MEASUREMENT = 1 / 3  # of the budget that is left
_FAR_COMMITS, _FAR_TIME, _FAR_RATIO = 500, timedelta(days=180), 3.0
_LINK_ERROR, _MOST_LINK_PAIRS = 0.004, 96
_MOST_STAND_INS, _PAIRS_PER_STAND_IN, _MOST_BROKEN = 24, 4, 3
_NORMAL_95 = 1.96


class Tracker:
    """`blank` has what all of this call's records share, and `save` stores one."""

    def __init__(
        self,
        lab: Lab,
        blank: Record,
        records: Sequence[Record],
        save: Callable[[Record], None],
        *,
        pairs: int = PAIRS,
        threshold: float = losses.THRESHOLD,
    ) -> None:
        self._lab, self._blank, self._records, self._save = lab, blank, [*records], save
        self._pairs, self._threshold, self._commit = pairs, threshold, blank.commit
        self._doubts: list[str] = []
        self._found = Tracking(id=blank.series, commit=blank.commit.hash, metric=blank.metric)

    def run(self, *, accept: bool = False) -> Tracking:
        found = self._found
        try:
            self._measure_the_commit()
        except (DoesNotRun, OutOfTime) as error:
            found.outcome = "failed" if isinstance(error, DoesNotRun) else "inconclusive"
            found.notes.append(str(error) or "The budget ended within two pairs. Raise --budget.")
            self._add("failure", notes=found.notes[-1:])
            return found
        curve = self._curve()
        if not curve.knows(self._lab.packages):
            self._link_packages(self._commit)
        if not found.change:
            self._look_for_a_loss()
        if accept:
            self._accept()
        if found.outcome == "inconclusive":
            self._add("unsettled", notes=self._doubts)
        self._move_a_distant_anchor()
        own = (point for point in reversed(self._curve().points) if point.commit == self._commit)
        found.since_the_start = next((point.band[0] for point in own), None)
        return found

    def _curve(self, metric: str | None = None) -> Curve:
        return curves.build(self._records, self._blank.scaled, metric)

    def _add(self, kind: Kind, **fields: Any) -> Record:
        seen: dict[str, Any] = {"machine": self._lab.machine, "packages": self._lab.packages}
        self._save(record := replace(self._blank, kind=kind, time=now(), **(seen | fields)))
        self._records.append(record)
        return record

    def _sample(
        self,
        base: Commit,
        commit: Commit,
        is_enough: Callable[[list[Pair]], object],
        *,
        share: float = _SHARE_FOR_ONE_MEASUREMENT,
        on_packages: Packages | None = None,
    ) -> list[Pair]:
        """Return two or more pairs. Raises OutOfTime or DoesNotRun."""
        pairs, reserve = list[Pair](), (1 - share) * self._lab.budget.left
        with closing(self._lab.pairs(base, commit, on_packages)) as source:
            for pair in source:
                pairs.append(pair)
                if len(pairs) > 1 and (is_enough(pairs) or self._lab.budget.left < reserve):
                    break
        if len(pairs) < 2:
            raise OutOfTime
        return pairs

    def _require_to_run(self, commit: Commit) -> None:
        with closing(self._lab.pairs(commit, commit)) as source:
            if not list(islice(source, 1)):
                raise OutOfTime

    def _measure_the_commit(self) -> None:
        anchor, commit, found = self._curve().anchor, self._commit, self._found
        if anchor is None:
            found.notes.append(
                "It is the anchor of this new series. Later calls measure against it."
            )
        try:
            record = self._measure(anchor or commit, commit)
        except DoesNotRun as error:
            if anchor is None or error.commit == commit.hash:
                raise
            self._require_to_run(commit)
            try:  # It may have failed by chance.
                record = self._measure(anchor, commit)
            except DoesNotRun as again:
                if again.commit == commit.hash:
                    raise
                record = self._measure(self._replace(anchor, str(again)), commit)
        assert record.base and record.ratio
        found.anchor, found.pairs = record.base.hash, record.ratio.pairs
        found.ratio, found.low, found.high = record.ratio.ratio, record.ratio.low, record.ratio.high

    def _measure(self, anchor: Commit, commit: Commit) -> Record:
        ratios: dict[str, Ratio | None] = {"ratio": EQUAL, "job_ratio": EQUAL}
        if anchor == commit:
            self._lab.note(f"Checking that the anchor, {short(commit.hash)}, runs")
            self._require_to_run(commit)
        else:
            self._lab.note(
                f"Measuring {short(commit.hash)} against the anchor {short(anchor.hash)}"
            )
            pairs = self._sample(anchor, commit, self._has_its_pairs)
            ratios = _ratios(pairs)
            self._found.notes += dict.fromkeys(note for pair in pairs for note in pair.notes)
            if None not in (steps := [pair.too_few_steps for pair in pairs]):
                self._doubt(evidence.on_too_few_steps(max(filter(None, steps)), "Give"))
        return self._add("measurement", commit=commit, base=anchor, **ratios)

    def _has_its_pairs(self, pairs: list[Pair]) -> bool:
        if missing := self._pairs - len(pairs):
            self._lab.expects(missing)
        return missing <= 0

    def _doubt(self, why: str) -> None:
        self._found.notes.append(why)
        self._doubts.append(why)
        if not self._found.change:
            self._found.outcome = "inconclusive"

    def _replace(self, anchor: Commit, cause: str) -> Commit:
        """Make the newest measured commit that still runs the anchor.

        Its level comes from its own measurement, and from new pairs with others of known level.
        """
        self._lab.note(f"The anchor no longer runs, so another is needed. {cause}")
        curve, line = self._curve(), self._lab.line(self._commit)
        stand_ins = dict.fromkeys(p.commit for p in reversed(curve.points) if p.commit.hash in line)
        new: Commit | None = None
        links: dict[Commit, dict[str, Ratio | None]] = {}
        broken, reserve = 0, (1 - _SHARE_FOR_ONE_MEASUREMENT) * self._lab.budget.left
        for each in (commit for commit in stand_ins if commit != anchor):
            try:
                if new is None:
                    self._require_to_run(each)
                    new, links[each] = each, {"ratio": EQUAL, "job_ratio": EQUAL}
                else:
                    pairs = self._sample(each, new, lambda p: len(p) >= _PAIRS_PER_STAND_IN)
                    links[each] = _ratios(pairs)
            except DoesNotRun:
                broken += 1
            is_spent = len(links) >= _MOST_STAND_INS or self._lab.budget.left < reserve
            if broken >= _MOST_BROKEN or (new and is_spent):
                break
        said = f"The anchor {short(anchor.hash)} no longer runs."
        if new is None:
            return self._start_after_a_gap(curve, anchor, said)
        ratios = {
            key: _through(self._curve(metric), {c: link[key] for c, link in links.items()})
            for key, metric in (("ratio", None), ("job_ratio", JOB_TIME))
        }
        notes = [f"{said} {short(new.hash)} is the new one."]
        self._add("anchor", commit=new, base=anchor, oldest=[*links][-1], notes=notes, **ratios)
        self._found.notes += notes
        return new

    def _start_after_a_gap(self, curve: Curve, anchor: Commit, said: str) -> Commit:
        """No measured commit runs. The last one may still do so on the packages that it had."""
        commit, last = self._commit, curve.points[-1].commit
        is_linked = not curve.knows(self._lab.packages) and self._link_packages(last)
        note = f"{said} {short(commit.hash)} is the new one."
        if is_linked:
            self._found.notes.append(note)
        else:
            note += " No earlier commit runs to measure it against, so the curve has a gap here."
            self._doubt(note)
        self._add("anchor", base=anchor, oldest=commit, notes=[note])
        return commit

    def _move_a_distant_anchor(self) -> None:
        anchor, commit, ratio = self._curve().anchor, self._commit, self._found.ratio
        if not (anchor and ratio and _is_far(anchor, commit, ratio)):
            return
        self._lab.note("The anchor is far behind, so this commit takes its place")
        with suppress(OutOfTime, DoesNotRun):  # The next call tries again.
            pairs = self._sample(anchor, commit, _is_a_precise_link, share=1.0)
            if _is_a_precise_link(pairs):
                note = f"The anchor {short(anchor.hash)} is far behind. This commit is the new one."
                self._add("anchor", base=anchor, notes=[note], **_ratios(pairs))
                self._found.notes.append(note)

    def _link_packages(self, base: Commit) -> bool:
        """Measure `base` on the last packages against this commit. Return whether it could."""
        curve, new = self._curve(), self._lab.packages
        earlier = reversed(curve.of_kind("measurement"))
        old = next(each.packages for each in earlier if curve.knows(each.packages))
        changes = describe_changes(differences(old, new))
        self._lab.note(f"The packages have changed ({changes}). Measuring the old ones")

        def verdict(pairs: list[Pair]) -> str | None:
            return losses.judge(*_values(pairs), self._threshold)

        def is_enough(pairs: list[Pair]) -> bool:
            return verdict(pairs) == "confirmed" or bool(
                verdict(pairs) and _is_a_precise_link(pairs)
            )

        try:
            pairs = self._sample(base, self._commit, is_enough, share=0.5, on_packages=old)
        except (CannotBeHad, DoesNotRun, OutOfTime) as error:
            why = {DoesNotRun: "the job does not run in it", OutOfTime: "the budget ended"}
            note = (
                f"The packages changed ({changes}). The old environment was not measured, because "
                f"{why.get(type(error), error)}, so the curve has a gap here. Next time, give it "
                "with --old-python."
            )
            self._add("packages", old_packages=old, packages=new, notes=[note])
            self._found.notes.append(note)
            return False
        ratio, is_loss = _at_a_look(*_values(pairs)), verdict(pairs) == "confirmed"
        record = self._add("packages", base=base, old_packages=old, ratio=ratio, is_loss=is_loss)
        if is_loss:
            self._report(record)
        else:
            self._found.notes.append(f"The packages changed ({changes}): {change(ratio.ratio)}.")
            if ratio.ratio < 1 - self._threshold:
                self._doubt("The budget ended before that was confirmed. Try `tfbench ab`.")
        return True

    def _look_for_a_loss(self) -> None:
        line = self._lab.line(self._commit)
        for metric, threshold in (
            (None, self._threshold),
            (JOB_TIME, max(self._threshold, THRESHOLD)),
        ):
            suspicion = losses.suspect(self._curve(metric), self._commit, line, threshold)
            if suspicion and (loss := self._confirm(suspicion, metric, threshold)):
                self._name_the_commit(suspicion, loss, metric or self._blank.metric)
                return

    def _confirm(
        self, suspicion: losses.Suspicion, metric: str | None, threshold: float
    ) -> Ratio | None:
        good, bad = suspicion.good, suspicion.bad
        said = (
            f"{short(bad.hash)} may be slower than {short(good.hash)} ({change(suspicion.ratio)})"
        )
        self._lab.note(f"{said}. Measuring one against the other")

        def verdict(pairs: list[Pair]) -> str | None:
            return losses.judge(*_values(pairs, metric), threshold)

        try:
            pairs = self._sample(
                good, bad, lambda p: verdict(p) or len(p) >= losses.MOST_PAIRS, share=1.0
            )
        except OutOfTime:
            self._doubt(f"{said}, but the budget ended. Raise --budget.")
            return None
        except DoesNotRun as error:
            self._doubt(f"{said}, but that cannot be measured. {error} --accept starts afresh.")
            return None
        ratio = _at_a_look(*_values(pairs, metric))
        if verdict(pairs) == "confirmed":
            return ratio
        if verdict(pairs):
            self._add("cleared", commit=bad, base=good, ratio=ratio)
        else:
            self._doubt(f"{said}, and {count(len(pairs), 'more pair')} did not settle it.")
        return None

    def _name_the_commit(self, suspicion: losses.Suspicion, loss: Ratio, metric: str) -> None:
        self._lab.note(f"The loss is confirmed: {change(loss.ratio)}. Searching for its commit")
        blame = self._lab.blame([suspicion.last_good, suspicion.good], suspicion.bad, loss, metric)
        ratio = blame.ratio or loss
        record = self._add(
            "loss",
            commit=blame.after,
            base=blame.before,
            ratio=ratio,
            metric=metric,
            is_loss=True,
            culprit=blame.culprit,
            notes=blame.notes,
        )
        self._report(record)
        anchor = self._curve().anchor
        if (
            anchor
            and blame.after != suspicion.bad
            and loss.ratio / ratio.ratio < 1 - self._threshold
        ):
            # Later commits may have lost more. With this point, the next call will suspect that.
            with suppress(OutOfTime, DoesNotRun):
                self._measure(anchor, blame.after)

    def _report(self, loss: Record) -> None:
        self._found.outcome, self._found.change = "slower", Loss.of(loss)

    def _accept(self) -> None:
        curve, found = self._curve(), self._found
        earlier = (each for each in curve.losses if each.commit.number <= self._commit.number)
        found.accepted = [Loss.of(each) for each in earlier if not curve.is_accepted(each)]
        self._add("accepted")
        found.outcome, found.change = "ok", None


def _values(pairs: Sequence[Pair], metric: str | None = None) -> tuple[list[float], float | None]:
    """Return the pairs' ratios, and the variance that they should have."""
    if metric == JOB_TIME:
        return [pair.job_ratio or pair.ratio or 1 for pair in pairs], None
    return [pair.ratio or 1 for pair in pairs], expected_variance(pairs)


def _ratios(pairs: Sequence[Pair]) -> dict[str, Ratio | None]:
    is_a_job = all(pair.job_ratio for pair in pairs)
    return {
        "ratio": losses.summed_up(*_values(pairs)),
        "job_ratio": losses.summed_up(*_values(pairs, JOB_TIME)) if is_a_job else None,
    }


def _at_a_look(ratios: list[float], expected: float | None) -> Ratio:
    """For pairs that stopped when they had an answer, which takes a wider interval."""
    alpha = sequential.alpha_at(len(ratios), early=expected is not None)
    return losses.summed_up(ratios, expected, alpha)


def _is_a_precise_link(pairs: Sequence[Pair]) -> bool:
    if len(pairs) < 2 * PAIRS:
        return False
    return len(pairs) >= _MOST_LINK_PAIRS or losses.summed_up(*_values(pairs)).error < _LINK_ERROR


def _is_far(anchor: Commit, commit: Commit, ratio: float) -> bool:
    age = timedelta()
    with suppress(ValueError):
        age = date.fromisoformat(commit.date) - date.fromisoformat(anchor.date)
    later = commit.number - anchor.number
    is_unlike = max(ratio, 1 / ratio) > _FAR_RATIO
    return later > _FAR_COMMITS or (later > 0 and (age > _FAR_TIME or is_unlike))


def _through(curve: Curve, links: dict[Commit, Ratio | None]) -> Ratio | None:
    """Return a commit's ratio to the anchor, from its ratios to commits whose level is known."""
    levels = {point.commit: point.level for point in curve.points}
    if not (
        known := [levels[c] + Level.of(link) for c, link in links.items() if link and c in levels]
    ):
        return None
    mean = fmean(each.value for each in known) - curve.anchor_level
    error = math.sqrt(fmean(each.variance for each in known) / len(known))
    low, high = (math.exp(mean + sign * _NORMAL_95 * error) for sign in (-1, 1))
    return Ratio(
        math.exp(mean), low, high, error, sum(link.pairs for link in links.values() if link)
    )
