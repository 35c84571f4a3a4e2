"""The parts of a script's job on two sides of a comparison, and what changed in them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from tfbench_core.analysis.verdicts import Comparison, Part
from tfbench_core.contract.job import JOB_TIME, PARTS, Projection
from tfbench_core.contract.result import HEADLINE, Result, Trial
from tfbench_core.results.display import duration
from tfbench_core.results.identity import has_steps_only
from tfbench_core.results.summary import summarise
from tfbench_core.results.text import count

_OF_THE_WHOLE_JOB = HEADLINE, "exp_per_second_per_replica"
_SAME_LENGTH = 0.02
_LEAST_SHARE_OF_A_CHANGE = 0.3


def jobs(result: Result) -> list[Projection]:
    """Each trial's job, or none unless all have one."""
    found = [trial.job for trial in result.trials if trial.job]
    return found if len(found) == len(result.trials) else []


def mean_parts(of: Sequence[Projection]) -> dict[str, float]:
    return {name: fmean(job.parts.get(name, 0.0) for job in of) for name in PARTS} if of else {}


def without_shared_stalls(*results: Result) -> list[Result]:
    """Leave out the stalls in closing iterators, which are random, unless some side has none."""
    every = [job for result in results for job in jobs(result)]
    if not every or any(job.iterator_stalls is None for job in every):
        return list(results)
    found = []
    for result in results:
        trials = [*map(_without_stalls, result.trials)]
        changed = {*_OF_THE_WHOLE_JOB, JOB_TIME} & result.metrics.keys()
        units = {name: (result.metrics[name].unit, result.metrics[name].better) for name in changed}
        found.append(
            replace(result, trials=trials, metrics=result.metrics | summarise(trials, units))
        )
    return found


def _without_stalls(trial: Trial) -> Trial:
    if not (trial.job and (stalls := trial.job.iterator_stalls)):
        return trial
    parts = trial.job.parts | {"other": trial.job.parts["other"] - stalls}
    job, metrics = replace(trial.job, parts=parts, iterator_stalls=0.0), dict(trial.metrics)
    for name in _OF_THE_WHOLE_JOB:
        if rate := metrics.get(name):
            metrics[name] = rate * trial.job.training_seconds / job.training_seconds
    if metrics.get(JOB_TIME):
        metrics[JOB_TIME] = job.seconds
    return replace(trial, job=job, metrics=metrics)


def rate_conflict(base: Result, new: Result, metric: str) -> str | None:
    """Why a metric means something else on each side, or None."""
    if metric not in _OF_THE_WHOLE_JOB or has_steps_only(base) == has_steps_only(new):
        return None
    side = "base" if has_steps_only(base) else "new"
    return (
        f"The {side} side was stored by an older tfbench, whose rate for a script left out "
        "validation, callbacks and later calls. Run that side again, or compare the steps with "
        "--metric steps_per_second."
    )


def times_at_equal_work(base: Result, new: Result) -> tuple[list[float], list[float]] | None:
    """Each trial's seconds for as many examples as the base side's job has, set-up included."""
    old, now = jobs(base), jobs(new)
    if not (old and now) or not all(job.has_an_end and job.examples for job in (*old, *now)):
        return None
    examples = fmean(job.examples for job in old)
    before, after = (
        [job.parts["setup"] + job.training_seconds * examples / job.examples for job in side]
        for side in (old, now)
    )
    return before, after


def with_parts(row: Comparison, base: Result, new: Result) -> Comparison:
    old, now = jobs(base), jobs(new)
    if not (old and now) or old[0].has_an_end != now[0].has_an_end:
        return row
    before, after = mean_parts(old), mean_parts(now)
    parts = [Part(name, before[name], after[name]) for name in PARTS]
    row = replace(row, parts=parts)
    work = fmean(job.examples for job in now) / (fmean(job.examples for job in old) or 1) or 1
    if old[0].has_an_end and abs(work - 1) > _SAME_LENGTH:
        row = row.noting(f"The new job trains on {work:.2f} times as many examples.")
    if row.metric not in (*_OF_THE_WHOLE_JOB, JOB_TIME):
        return row
    if row.verdict in ("slower", "faster"):
        row = row.noting(largest_changes(parts, row.metric, row.verdict, work))
    if row.verdict in ("no_slower", "faster"):
        row = row.noting(_coverage(now))
    return row


def mean_of_pairs(pairs: Sequence[Sequence[Part]]) -> list[Part]:
    return [
        Part(same[0].name, fmean(each.base for each in same), fmean(each.new for each in same))
        for same in zip(*pairs, strict=True)
    ]


def largest_changes(
    parts: Sequence[Part], metric: str, verdict: str, work: float = 1
) -> str | None:
    """Name the parts behind a verdict. The new side has `work` times as many examples."""
    sign = 1 if verdict == "slower" else -1
    changes = {
        part: sign * (part.new / (1 if part.name == "setup" else work) - part.base)
        for part in parts
        if part.name != "setup" or metric == JOB_TIME
    }
    least = _LEAST_SHARE_OF_A_CHANGE * max(changes.values(), default=0)
    said = [
        f"{PARTS[part.name]} ({duration(part.base)} to {duration(part.new)})"
        for part in sorted(changes, key=changes.__getitem__, reverse=True)
        if changes[part] >= least > 0
    ]
    return f"The change is in {' and '.join(said)}." if said else None


def _coverage(of: Sequence[Projection]) -> str:
    run, planned = round(fmean(job.steps_run for job in of)), round(fmean(job.steps for job in of))
    if not of[0].has_an_end:
        return f"Each trial ran {count(run, 'step')} of a job with no known end."
    if run >= planned:
        return "Each trial ran the whole job."
    return f"Each trial ran {run:,} of the job's {planned:,} steps, with the work around them."
