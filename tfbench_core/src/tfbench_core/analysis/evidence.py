"""Reasons to withdraw a verdict: too few steps, assumed counts, or a machine that drifted."""

from __future__ import annotations

from dataclasses import replace

from tfbench_core.analysis import statistics
from tfbench_core.analysis.step_rate import timed_steps
from tfbench_core.analysis.verdicts import Comparison
from tfbench_core.contract.result import HEADLINE, Result
from tfbench_core.contract.turns import ENOUGH_STEPS
from tfbench_core.results import extras
from tfbench_core.results.metrics import MACHINE_SPEED, definition, is_a_speed
from tfbench_core.results.text import count

DRIFT = (
    "These results do not say how fast the machine was. On a shared machine, confirm this with "
    "`tfbench ab`, which runs both sides in turns."
)
_USE_AB = "Repeat the runs when it is quiet, or use `tfbench ab`, which runs both sides in turns."
_PASSES = "no_slower", "faster"
_COUNTED = HEADLINE, "exp_per_second_per_replica", "exp_per_second_in_steps"


def is_of_speed(row: Comparison) -> bool:
    return is_a_speed(row.unit or definition(row.metric).unit)


def too_few_steps(result: Result) -> int | None:
    """The most steps that a trial timed, if tfbench chose that length and it is not enough."""
    if not result.settings.get("seconds") or result.requested.get("seconds"):
        return None
    seen = [each.job.fewest_steps if each.job else timed_steps(each) for each in result.trials]
    most = max((ENOUGH_STEPS if steps is None else steps for steps in seen), default=ENOUGH_STEPS)
    return most if most < ENOUGH_STEPS else None


def with_enough_steps(row: Comparison, new: Result) -> Comparison:
    """Turn a pass into `inconclusive` if the new side timed too few steps."""
    steps = too_few_steps(new)
    if steps is None or row.verdict not in _PASSES or not is_of_speed(row):
        return row
    fix = "Raise --budget, or give" if row.method else "Give"
    return replace(row, verdict="inconclusive").noting(on_too_few_steps(steps, fix))


def on_too_few_steps(steps: int, fix: str) -> str:
    return (
        f"A trial had time for only {count(steps, 'step')}, which cannot rule out a cost that "
        f"comes less often. {fix} the length with --set steps={ENOUGH_STEPS}."
    )


def count_conflict(row: Comparison, base: Result, new: Result) -> str | None:
    """Why the sides' counts of examples, which were assumed, may not be alike."""
    kinds = {side.extras.get(extras.ASSUMED_COUNT) for side in (base, new)}
    other_code = any(key.startswith(("code", "git_", "inputs.")) for key in row.differences)
    other_batches = bool(row.other_work) or len(kinds) > 1
    if row.metric not in _COUNTED or kinds == {None}:
        return None
    if not (other_batches or ("unobserved" in kinds and other_code)):
        return None
    return (
        "The count of examples is assumed, and may be wrong in another way on each side. Give it "
        "with --set examples_per_batch=N, or judge --metric steps_per_second."
    )


def allowing_for_the_machine(
    row: Comparison, base: Result, new: Result, threshold: float
) -> Comparison:
    """Keep the verdict on unpaired runs only if the machine's own speed cannot explain it."""
    if row.ratio is None or row.low is None or row.high is None or not is_of_speed(row):
        return row
    is_a_pass = row.verdict in _PASSES
    if not (is_a_pass or row.verdict == "slower"):
        return row
    side, suspect = ("base", base) if is_a_pass else ("new", new)
    if extras.was_busy(suspect):
        cause = f"The machine was busy during the {side} side's run, which may explain this."
        return replace(row, verdict="inconclusive").noting(cause, _USE_AB)
    before, after = (
        [speed for trial in each.trials if (speed := trial.metrics.get(MACHINE_SPEED))]
        for each in (base, new)
    )
    if not (before and after):
        return replace(row, caveat=DRIFT)
    machine = statistics.ratio_of(before, after)
    ratio, low, high = (each / machine for each in (row.ratio, row.low, row.high))
    without_it = statistics.verdict(ratio, low, high, threshold)
    if without_it == row.verdict:
        return row
    cause = (
        f"The machine itself was {abs(machine - 1):.0%} {'faster' if machine > 1 else 'slower'} "
        "during the new side's run, which may explain this."
    )
    if is_a_pass and ratio >= 1 - threshold:
        return replace(row, verdict="no_slower").noting(cause if row.verdict == "faster" else None)
    return replace(row, verdict="inconclusive").noting(cause, _USE_AB)
