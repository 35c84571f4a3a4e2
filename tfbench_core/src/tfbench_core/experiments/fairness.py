"""The settings that every experiment gives all its sides, to keep the noise low and equal."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from tfbench_core.analysis import scatter
from tfbench_core.analysis.evidence import too_few_steps
from tfbench_core.analysis.step_rate import timed_seconds, timed_steps
from tfbench_core.analysis.verdicts import POOL_CAVEAT
from tfbench_core.contract import limits
from tfbench_core.contract.result import HEADLINE, Result, Trial
from tfbench_core.contract.turns import Pace
from tfbench_core.planning.options import RunOptions
from tfbench_core.planning.plan import Plan
from tfbench_core.results.metrics import definition, is_a_speed
from tfbench_core.running.rounds import Rounds
from tfbench_core.settings import allocator, backends
from tfbench_core.settings.overrides import spelled_key
from tfbench_core.settings.table import ENDS

_USUAL_NOISE = 0.025 / scatter.LUCK
THOROUGH = Pace(seconds=1.5, most=10.0, noise=_USUAL_NOISE)
BRIEF = Pace(seconds=0.8, most=1.6, noise=_USUAL_NOISE / 2)
"""For a search, whose winner is confirmed anyway."""
PAIRS_AGAINST_LUCK = 3
"""Some processes fault by luck. A cost that shows in this many pairs in a row is the code's."""
_SHARE_OF_THE_FIRST_TRIAL, _SHARE_OF_A_TRIAL = 0.3, 0.05  # of the budget
_LONGEST_USUAL_TRIAL = 30.0
_EVEN = 1.1  # the mean step over the median one
_CLEAR = 0.25
_WORST_LUCK = 1.8


def options(sides: Sequence[RunOptions], pace: Pace, metric: str = HEADLINE) -> list[RunOptions]:
    """Give each side the pool allocator and a time-based length, unless those are compared."""
    given = [{spelled_key(key): str(value) for key, value in side.set.items()} for side in sides]
    variables = [
        {key: value for key, value in side.env.items() if allocator.VARIABLES.fullmatch(key)}
        for side in sides
    ]
    asks_for_pool = any(each.get("allocator", "").strip().lower() == "pool" for each in given)
    compares_allocators = asks_for_pool or any(variables) or metric == "page_faults_per_step"
    # A length that only some sides give is a difference between them, and must stay one.
    lengths = [each.keys() & ENDS for each in given]
    uneven = any(lengths) and not all(lengths)
    paced = definition(metric).at_any_length and not uneven
    for each, side in zip(given, sides, strict=True):
        each.setdefault("backend", side.env.get(backends.VARIABLE, ""))
    keys = {key for each in given for key in each}
    changes = equalising({key for key in keys if len({each.get(key) for each in given}) > 1})
    return [
        replace(side, pool=not compares_allocators, pace=pace if paced else None, **changes)
        for side in sides
    ]


def equalising(varied: Collection[str]) -> dict[str, Any]:
    """Return the options that make sides alike where the `varied` settings have unlike defaults."""
    if "backend" in varied:  # JAX takes no number of threads, so the others get its own.
        return {"keras_loops": True, "host_batches": True, "threads": len(limits.allowed_cpus())}
    found: dict[str, Any] = {"host_batches": True} if "workload" in varied else {}
    return found | ({"threads": limits.cores()} if "runtime" in varied else {})


def notes(plans: Iterable[Plan]) -> list[str]:
    pooled = [p.scenario.allocator == "pool" and "allocator" not in p.overridden for p in plans]
    return [POOL_CAVEAT] if pooled and all(pooled) else []


def short_trials(results: Iterable[Result]) -> list[str]:
    """For an answer that is no gate: a note if so few steps ran that it could miss a cost."""
    if not (counts := [steps for each in results if (steps := too_few_steps(each))]):
        return []
    return [
        f"A trial had time for {min(counts)} steps, so it may miss a cost that comes less often. "
        "--set steps=N times more."
    ]


class TrialLength:
    """How long a gate's trials are. `pace` has what it has learnt, for `Rounds.pace`.

    Where steps are so slow that few fit into a usual trial, the first pair gets long enough to meet
    a periodic cost. If it met none, the rest are shorter. On a noisy machine, all are longer.
    """

    def __init__(self, budget: float) -> None:
        self.pace = {"most": max(THOROUGH.most, _SHARE_OF_THE_FIRST_TRIAL * budget)}
        self._usual = max(THOROUGH.most, min(_SHARE_OF_A_TRIAL * budget, _LONGEST_USUAL_TRIAL))
        self.saved = 0.0
        """About how many seconds less than the last pair the next one takes."""

    def learn(self, base: Result, new: Result) -> None:
        self.saved = 0.0
        if self.pace["most"] > self._usual and _has_even_steps(base) and _has_even_steps(new):
            self.pace["most"] = self._usual
            self.saved = sum(s for s in map(timed_seconds, (base, new)) if s > self._usual)
        if scatter.expected(noise := scatter.noise(base, new, HEADLINE)) and noise:
            seconds = timed_seconds(new) / len(new.trials)
            self.pace["noise"] = math.sqrt(noise * seconds) / scatter.LUCK


def expected_variance(base: Result, new: Result, metric: str, rounds: Rounds) -> float | None:
    """Return the variance that a pair should have, unless a process's luck here may be large."""
    on_cpu = all(side.settings.get("device") == "cpu" for side in (base, new))
    in_short_turns = rounds.method == "turns" and not rounds.had_long_turns
    pooled = all(side.settings.get("allocator") == "pool" for side in (base, new))
    if (
        on_cpu
        and in_short_turns
        and limits.has_uniform_memory()
        and (pooled or not unequal_in_page_faults(base, new))
    ):
        return scatter.expected(scatter.noise(base, new, metric))
    return None


def _has_even_steps(result: Result) -> bool:
    metrics = result.trials[0].metrics if result.trials else {}
    usual, rate = metrics.get("step_time_p50"), metrics.get("steps_per_second")
    return not (usual and rate) or 1 / rate < _EVEN * usual


def differ_beyond_luck(base: Result, new: Result) -> bool:
    """Whether every pair so far differs by more than an unlucky allocator could explain."""
    pairs = zip(base.trials, new.trials, strict=False)
    times = ([_faults_and_seconds(trial)[1] for trial in pair] for pair in pairs)
    return all(max(each) > _WORST_LUCK * min(each) for each in times)


def unequal_in_page_faults(base: Result, new: Result) -> list[int]:
    """Return the pairs that differ in page faults by more than is allowed for luck anyway."""
    costs = enumerate(_further_faults(base, new))
    return [index for index, (cost, _) in costs if abs(cost) >= scatter.LUCK]


def differ_in_page_faults(base: Result, new: Result, threshold: float) -> bool:
    """Whether, in every pair so far, one side's further page faults could cost enough to matter."""
    signs = {
        cost > 0 if abs(cost) > threshold / 2 and share > _CLEAR else None
        for cost, share in _further_faults(base, new)
    }
    return len(signs) == 1 and None not in signs


def _further_faults(base: Result, new: Result) -> Iterator[tuple[float, float]]:
    """For each pair, the new side's further faults as a share of the time, and of the faults."""
    for trials in zip(base.trials, new.trials, strict=False):
        (before, seconds), (after, other_seconds) = map(_faults_and_seconds, trials)
        cost = (after - before) * allocator.SECONDS_PER_FAULT / min(seconds, other_seconds)
        yield cost, abs(after - before) / (max(before, after) or 1)


def _faults_and_seconds(trial: Trial) -> tuple[float, float]:
    """Per example, where those are counted, since the sides' batches may differ."""
    if job := trial.job:
        work = job.examples or job.steps
        return job.page_faults / work, job.training_seconds / work
    steps, seconds = timed_steps(trial), sum(window.seconds for window in trial.windows)
    work = sum(window.examples or 0 for window in trial.windows) or steps or 1
    return (trial.metrics.get("page_faults_per_step") or 0) * steps / work, seconds / work or 1


def hides_page_faults(plans: Sequence[Plan], metric: str) -> bool:
    """Whether a gate must first look at these sides on the allocator that their job really has."""
    known = definition(metric)
    is_alone = not any(plan.place or plan.options.quick for plan in plans)
    return bool(notes(plans)) and is_alone and known.in_turns and is_a_speed(known.unit)
