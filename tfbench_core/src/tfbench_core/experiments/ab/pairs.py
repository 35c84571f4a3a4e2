"""Add pairs of trials to a comparison until there is a verdict, or no time for one."""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from dataclasses import asdict, replace

from tfbench_core.analysis import (
    differences,
    evidence,
    profile_changes,
    profiles,
    sequential,
    side_effects,
)
from tfbench_core.analysis.compare import compare_pairs, failure
from tfbench_core.analysis.statistics import ALPHA, MOST_TRIALS
from tfbench_core.analysis.step_rate import LENGTH_KEYS
from tfbench_core.analysis.verdicts import Comparison
from tfbench_core.contract.errors import OutOfTime
from tfbench_core.contract.profile import Profile
from tfbench_core.experiments import fairness
from tfbench_core.experiments.ab.sides import Sides
from tfbench_core.results import extras
from tfbench_core.results.display import as_budget
from tfbench_core.results.text import count
from tfbench_core.running.budget import Budget
from tfbench_core.running.job import Job
from tfbench_core.running.observer import Observer
from tfbench_core.settings import spelling
from tfbench_core.settings.backends import LEGACY, uses_legacy

_MOST_PAIRS_FOR_SET_UP = 12
_USELESS_WIDTH = 4.0


class Interleaving:
    """Judges side B against side A. `row` is the verdict so far, also after an interruption.

    It runs a fixed number of `pairs`, or else until there is a verdict. The 5% of false alarms is
    shared among this many `scenarios`. `objection` may refuse a pair, and `remark` may amend the
    row. Profiled jobs give it `causes`. A gate gives a `length`, and needs enough steps to pass.
    """

    def __init__(
        self,
        sides: Sides,
        budget: Budget,
        observer: Observer,
        *,
        pairs: int | None = None,
        scenarios: int = 1,
        length: fairness.TrialLength | None = None,
        objection: Callable[[Job, Job], str | None] = lambda a, b: None,
        remark: Callable[[Comparison, Job], Comparison] = lambda row, a: row,
    ) -> None:
        self._sides, self._rounds, self._budget = sides, sides.rounds, budget
        self._observer, self._pairs, self._scenarios = observer, pairs, scenarios
        self._length, self._objection, self._remark = length, objection, remark
        self._profiled: list[tuple[Profile, Profile]] = []
        self._is_early = False
        self.row = Comparison(sides.b.plan.id, sides.metric)
        self._rounds.budget, self._rounds.pace = budget, length.pace if length else {}

    def run(self) -> Comparison:
        """Add pairs until there is an answer, and finish both jobs however that ends."""
        was_interrupted = True
        try:
            self._add_pairs()
            was_interrupted = False
        except OutOfTime:
            was_interrupted = False
            self._note_end_of_budget()
        except KeyboardInterrupt:
            self.row = self.row.noting(
                f"It was interrupted after {count(self.row.new_trials, 'pair')}."
            )
            raise
        finally:
            self._conclude()
            for job in (self._sides.a, self._sides.b):
                job.finish(interrupted=was_interrupted)
        return self.row

    def _add_pairs(self) -> None:
        sides, rounds, at_once = self._sides, self._rounds, 1
        while not sides.failed:
            sides.run(at_once)
            if sides.failed:
                break
            if not rounds.done:
                self.row, self._profiled, at_once = Comparison(self.row.id, sides.metric), [], 1
                continue
            self._judge()
            if self.row.ratio is None or self._is_over():
                return
            missing = self._pairs_needed() - rounds.done
            self._observer.expects(missing * self._pair_seconds, self._budget.left)
            fitting = int(min(self._budget.left / self._pair_seconds, MOST_TRIALS))
            # Whole trials come in twos, one in each order, so that a steady drift cancels.
            is_odd = rounds.done % 2 or rounds.done + 1 == self._pairs
            if fitting < (1 if is_odd or rounds.method == "turns" else 2):
                raise OutOfTime
            wanted = (self._pairs or self._next_look()) - rounds.done
            at_once = min(wanted, fitting, rounds.at_once([sides.a, sides.b]))
        side, job = ("Side A", sides.a) if sides.a.failed else ("Side B", sides.b)
        cause, scaled = failure(job.so_far(), side), job.result.scaled
        self.row = Comparison(
            self.row.id, sides.metric, verdict="failed", message=cause, scaled=scaled
        )

    def _judge(self) -> None:
        sides, a, b = self._sides, self._sides.a, self._sides.b
        if cause := self._objection(a, b):
            self.row = Comparison(b.plan.id, sides.metric, verdict="refused", message=cause)
            return
        if self._length:
            self._length.learn(a.result, b.result)
        self._profiled.append((profiles.of(a.result), profiles.of(b.result)))
        expected = fairness.expected_variance(a.result, b.result, sides.metric, self._rounds)
        self._is_early = expected is not None
        alpha = ALPHA if self._pairs else sequential.alpha_at(self._rounds.done, self._is_early)
        self.row = row_so_far(
            a, b, sides.metric, sides.threshold, alpha / self._scenarios, expected
        )
        self._observer.compared(self.row)

    def _is_over(self) -> bool:
        sides, row, done = self._sides, self.row, self._rounds.done
        if self._pairs:
            return done >= self._pairs
        waits_for_set_up = (
            row.verdict != "slower"
            and done < _MOST_PAIRS_FOR_SET_UP
            and side_effects.set_up_may_be_slower(sides.a.result, sides.b.result, sides.threshold)
        )
        is_settled = sequential.settles(
            done, row.verdict, row.ratio, sides.threshold, self._is_early
        )
        return is_settled and not waits_for_set_up

    def _next_look(self) -> int:
        return sequential.next_look(self._rounds.done + 1, self._is_early)

    def _pairs_needed(self) -> float:
        if self.row.verdict == "inconclusive" and not self._pairs:
            return self.row.trials_needed or math.inf
        return self._pairs or self._next_look()

    @property
    def _pair_seconds(self) -> float:
        return max(0.1, self._rounds.seconds - (self._length.saved if self._length else 0))

    def _note_end_of_budget(self) -> None:
        if not (row := self.row).new_trials:
            said = "The budget ended during the first pair, and an answer takes several."
            self.row = row.noting(said, "Raise --budget.")
            return
        row = row.noting(f"The budget allowed {count(row.new_trials, 'pair')}.")
        if row.verdict == "inconclusive" and row.trials_needed:
            more = (row.trials_needed - row.new_trials) * self._pair_seconds
            row = row.noting(
                f"Try --budget {as_budget(self._scenarios * (self._budget.spent + more))}."
            )
        if (
            row.verdict == "inconclusive"
            and row.low
            and row.high
            and row.high > _USELESS_WIDTH * row.low
        ):
            row = replace(row, low=None, high=None)
        self.row = row

    def _conclude(self) -> None:
        a, b = self._sides.a, self._sides.b
        row = replace(self.row, method=self._rounds.method)
        row = evidence.with_enough_steps(row, b.result) if self._length else row
        row = row.noting(*self._rounds.notes)
        if b.plan.options.profile:
            row = profile_changes.explained(row, self._profiled)
        self.row = self._remark(row, a)
        b.label(extras.VERDICT, asdict(self.row))


def refusal(a: Job, b: Job) -> str | None:
    """Why these jobs cannot be compared, or None. It also works before their first trial."""
    old, new = a.result, b.result
    same = differences.without_effect(old, new)
    given_but_scaled = {*a.plan.overridden, *b.plan.overridden} & {*old.scaled, *new.scaled}
    if lost := {key: value for key, value in same.items() if key in given_but_scaled}:
        needs = "; ".join(dict.fromkeys([*a.plan.needs, *b.plan.needs]))
        return (
            f"Both sides run with {spelling.spell(lost)} here, because the difference was scaled "
            f"away{f' ({needs})' if needs else ''}. Compare it where it can take effect."
        )
    asked = {uses_legacy({**os.environ, **job.plan.options.env}) for job in (a, b)}
    ran = {result.environment.get("keras") for result in (old, new)}
    if len(asked) > len(ran) and old.model["parameters"] and new.model["parameters"]:
        return (
            f"Both sides ran on Keras {ran.pop()}: {LEGACY} acts only on code that takes Keras "
            "from TensorFlow. Write `from tensorflow import keras`."
        )
    return differences.scale_conflict(old, new, _excused(a, b))


def _excused(a: Job, b: Job) -> set[str]:
    """The settings whose scaling may differ, because the user made the sides differ in them."""
    given = set(a.plan.overridden) ^ set(b.plan.overridden)
    given.update(spelling.differences(a.result.requested, b.result.requested))
    if a.plan.scenario.steps_per_call != b.plan.scenario.steps_per_call:
        given.update(LENGTH_KEYS)  # a smoke run is made long enough for a few calls
    return given


def row_so_far(
    a: Job, b: Job, metric: str, threshold: float, alpha: float, expected: float | None = None
) -> Comparison:
    if cause := refusal(a, b):
        changes = differences.between(a.result, b.result)
        return Comparison(b.plan.id, metric, verdict="refused", differences=changes, message=cause)
    row = compare_pairs(
        a.so_far(),
        b.so_far(),
        metric=metric,
        threshold=threshold,
        alpha=alpha,
        excused=_excused(a, b),
        expected=expected,
    )
    return replace(row, verdict="refused") if row.verdict == "not_compared" else row
