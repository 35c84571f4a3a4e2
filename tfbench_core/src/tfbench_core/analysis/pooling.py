"""Turn all the results that one side holds for a scenario into one set of samples."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any

from tfbench_core.contract.result import Result, Trial
from tfbench_core.results import identity
from tfbench_core.results.identity import has_steps_only
from tfbench_core.results.text import count

_RECENT = timedelta(hours=1)


@dataclass(frozen=True)
class Pool:
    """The newest usable result, holding the trials of all that agree with it.

    A `conflict` says why the results cannot be pooled.
    """

    result: Result
    notes: tuple[str, ...] = ()
    conflict: str | None = None


def by_id(results: Iterable[Result]) -> dict[str, list[Result]]:
    groups: dict[str, list[Result]] = {}
    for result in results:
        groups.setdefault(result.id, []).append(result)
    return groups


def without_shared_runs(
    base: Sequence[Result], new: Sequence[Result]
) -> tuple[list[Result], list[Result]]:
    """Both sides, with no run on both. The new side is empty if it was never run again.

    A baseline is often a copy of a run that still lies in the new side's folder, where it would
    dilute a regression. The new side's newest run is the one in question.
    """
    newest = max(new, key=lambda result: (result.started, not _is_among(result, base)))
    if not _is_among(newest, base):
        now = [result for result in new if not _is_among(result, base)]
        return list(base), now
    old = [result for result in base if not _is_among(result, new)]
    if not old and newest.measured:
        return list(base), []
    return old or list(base), [r for r in new if r is newest or not _is_among(r, base)]


def _is_among(result: Result, others: Iterable[Result]) -> bool:
    """Whether one of them is a copy of it, maybe from before or after a resume."""
    return bool(result.run_id) and any(
        other == result or _continues(result, other) or _continues(other, result)
        for other in others
        if other.run_id == result.run_id
    )


def _continues(later: Result, earlier: Result) -> bool:
    done = len(earlier.trials)
    return 0 < done < len(later.trials) and later.trials[:done] == earlier.trials


def pool(results: Sequence[Result], side: str) -> Pool:
    """Pool one scenario's results. `side` is `base` or `new`.

    A later run replaces an earlier one from another commit, version or machine. Results with other
    settings or variables are alternatives, not history, and so are a conflict. On the new side, a
    failure stands until a later run succeeds, and only the runs of the last hour are pooled.
    """
    newest = max(results, key=lambda r: (r.measured or side == "new", r.started, not r.measured))
    if len(results) == 1 or not newest.measured:
        return Pool(newest)
    measured = [result for result in results if result.measured]
    # A script's rate meant something else before it covered the whole job.
    alike = [each for each in measured if has_steps_only(each) == has_steps_only(newest)]
    wanted = identity.of(newest)
    kept = []
    replaced_by: dict[str, list[Any]] = {}
    for result in alike:
        found = identity.of(result)
        chosen, changed = identity.alternatives(found, wanted), identity.history(found, wanted)
        if chosen or (changed and result.started == newest.started):
            conflict = (
                f"The {side} side holds results that cannot be pooled, because they differ in "
                f"{', '.join(chosen | changed)}. Give a folder or file with one kind only."
            )
            return Pool(newest, conflict=conflict)
        replaced_by |= changed
        if not changed:
            kept.append(result)
    if len(alike) < len(measured):
        replaced_by["kind of rate"] = []
    notes, same = [], len(kept)
    if side == "new":
        kept = [result for result in kept if _is_recent(result, newest)]
    if earlier := same - len(kept):
        notes.append(f"Left out on the new side: {count(earlier, 'earlier run')} of the same code.")
    if len(kept) > 1:
        notes.append(f"The {side} side pools {len(kept)} results.")
    if older := len(measured) - same:
        notes.append(
            f"Left out on the {side} side: {count(older, 'older result')} with another "
            f"{', '.join(replaced_by)}."
        )
    if failed := len(results) - len(measured):
        notes.append(f"Left out on the {side} side: {count(failed, 'failed result')}.")
    worst = next((result for result in kept if result.status != "ok"), newest)
    warnings = list(dict.fromkeys(text for result in kept for text in result.warnings))
    pooled = replace(
        newest, status=worst.status, message=worst.message, trials=_trials(kept), warnings=warnings
    )
    return Pool(pooled, tuple(notes))


def _is_recent(result: Result, newest: Result) -> bool:
    """The same code may have become slower since an earlier night, through its data or packages."""
    with suppress(ValueError, TypeError):
        then, now = (datetime.fromisoformat(each.started) for each in (result, newest))
        return now - then <= _RECENT
    return True


def _trials(results: Sequence[Result]) -> list[Trial]:
    """Each trial once: a resumed run repeats the trials of a copy that was made before."""
    found = {}
    for place, result in enumerate(results):
        for number, trial in enumerate(result.trials):
            found[result.run_id or place, number, frozenset(trial.metrics.items())] = trial
    return list(found.values())
