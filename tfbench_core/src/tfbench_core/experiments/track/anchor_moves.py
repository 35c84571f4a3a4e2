"""Move an anchor that no longer runs or is far behind, and measure the new one against it."""

from __future__ import annotations

import math
from contextlib import suppress
from datetime import date, timedelta
from statistics import fmean

from tfbench_core.analysis.curve import Curve, Level
from tfbench_core.contract.errors import OutOfTime
from tfbench_core.contract.job import JOB_TIME
from tfbench_core.experiments.track import package_changes
from tfbench_core.experiments.track.lab import DoesNotRun
from tfbench_core.experiments.track.night import (
    SHARE_FOR_ONE_MEASUREMENT,
    Night,
    is_a_precise_link,
    ratios_of,
)
from tfbench_core.results.history import EQUAL, Commit, Ratio
from tfbench_core.results.text import short

_FAR_COMMITS, _FAR_TIME, _FAR_RATIO = 500, timedelta(days=180), 3.0
_MOST_STAND_INS, _PAIRS_PER_STAND_IN, _MOST_BROKEN = 24, 4, 3
_NORMAL_95 = 1.96


def replace_broken(night: Night, anchor: Commit, cause: str) -> Commit:
    """Make the newest measured commit that still runs the anchor.

    Its level comes from its own measurement, and from new pairs with others of known level.
    """
    night.lab.note(f"The anchor no longer runs, so another is needed. {cause}")
    curve, line = night.curve(), night.lab.line(night.commit)
    stand_ins = dict.fromkeys(p.commit for p in reversed(curve.points) if p.commit.hash in line)
    new: Commit | None = None
    links: dict[Commit, dict[str, Ratio | None]] = {}
    broken, reserve = 0, (1 - SHARE_FOR_ONE_MEASUREMENT) * night.lab.budget.left
    for each in (commit for commit in stand_ins if commit != anchor):
        try:
            if new is None:
                night.require_to_run(each)
                new, links[each] = each, {"ratio": EQUAL, "job_ratio": EQUAL}
            else:
                pairs = night.sample(each, new, lambda p: len(p) >= _PAIRS_PER_STAND_IN)
                links[each] = ratios_of(pairs)
        except DoesNotRun:
            broken += 1
        is_spent = len(links) >= _MOST_STAND_INS or night.lab.budget.left < reserve
        if broken >= _MOST_BROKEN or (new and is_spent):
            break
    said = f"The anchor {short(anchor.hash)} no longer runs."
    if new is None:
        return _start_after_a_gap(night, curve, anchor, said)
    ratios = {
        key: _through(night.curve(metric), {c: link[key] for c, link in links.items()})
        for key, metric in (("ratio", None), ("job_ratio", JOB_TIME))
    }
    notes = [f"{said} {short(new.hash)} is the new one."]
    night.add("anchor", commit=new, base=anchor, oldest=[*links][-1], notes=notes, **ratios)
    night.found.notes += notes
    return new


def _start_after_a_gap(night: Night, curve: Curve, anchor: Commit, said: str) -> Commit:
    """No measured commit runs. The last one may still do so on the packages that it had."""
    commit, last = night.commit, curve.points[-1].commit
    is_linked = not curve.knows(night.lab.packages) and package_changes.link(night, last)
    note = f"{said} {short(commit.hash)} is the new one."
    if is_linked:
        night.found.notes.append(note)
    else:
        note += " No earlier commit runs to measure it against, so the curve has a gap here."
        night.doubt(note)
    night.add("anchor", base=anchor, oldest=commit, notes=[note])
    return commit


def move_if_distant(night: Night) -> None:
    anchor, commit, ratio = night.curve().anchor, night.commit, night.found.ratio
    if not (anchor and ratio and _is_far(anchor, commit, ratio)):
        return
    night.lab.note("The anchor is far behind, so this commit takes its place")
    with suppress(OutOfTime, DoesNotRun):  # The next call tries again.
        pairs = night.sample(anchor, commit, is_a_precise_link, share=1.0)
        if is_a_precise_link(pairs):
            note = f"The anchor {short(anchor.hash)} is far behind. This commit is the new one."
            night.add("anchor", base=anchor, notes=[note], **ratios_of(pairs))
            night.found.notes.append(note)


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
