"""Run one scenario under changed settings, as `diagnose` and `tune` do."""

from __future__ import annotations

import math
import shlex
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

from tfbench_core.analysis import step_rate
from tfbench_core.contract.errors import BenchmarkError, UsageError
from tfbench_core.contract.result import Result
from tfbench_core.contract.setting import Trait
from tfbench_core.experiments import fairness
from tfbench_core.experiments.setup import Setup
from tfbench_core.planning.plan import Plan, kinds, make_plan
from tfbench_core.results import extras
from tfbench_core.results.names import PROBES_FILE
from tfbench_core.running import runner
from tfbench_core.running.budget import Budget
from tfbench_core.running.job import Job
from tfbench_core.running.rounds import Rounds
from tfbench_core.settings import latency, overrides
from tfbench_core.settings.spelling import spell
from tfbench_core.settings.table import ENDS, having
from tfbench_core.settings.workloads import traits, workload_of

_UNPACED_STEPS = 50


class Variants:
    """`start` is the plan as the user gave it. Results go into a folder named `command`.

    `pools` says whether variants that are compared may all be given the pool allocator.
    """

    def __init__(self, setup: Setup, command: str, budget: Budget | None = None) -> None:
        catalog, entry = setup.catalog, setup.entry()
        self.setup, self._entry, self.budget = setup, entry, budget or Budget()
        (options,) = fairness.options([setup.options], fairness.BRIEF)
        self.pools = options.pool
        self.options = replace(
            options, output=options.output / command, count_flops=None, pool=False, resumable=False
        )
        self.given = overrides.parse(options.set, kinds(catalog, entry))
        self.pools &= "allocator" not in self.given
        self.notes: list[str] = []
        self.jobs: list[Job] = []
        self._fixed: Collection[str] = ()
        asked = latency.with_runtime(entry.scenario, self.given)
        if entry.scenario.runtime or asked.get("runtime"):
            raise UsageError(
                f"{command} is for loops over batches. For single requests, use `tfbench latency`, "
                "or `tfbench sweep --vary intra_op_threads=1,2`."
            )
        self.start = self.plan({})
        if not traits(workload := self.start.scenario.workload).runs_model:
            raise UsageError(f"workload={workload} runs no model to {command}. Use `tfbench run`.")
        if self.start.place:
            raise UsageError(
                f"{command} chooses each run from the last one's timing, on which a cluster's "
                "hosts would not agree. Run it on one host, or use `tfbench sweep`."
            )
        setup.observer.planned(self.start)
        if self.start.refusal:
            raise BenchmarkError(f"{entry.id} cannot run here: {self.start.refusal}")

    @property
    def own_workload(self) -> bool:
        return not workload_of(self.start.scenario).built_in

    def note(self, texts: Iterable[str]) -> None:
        self.notes += [text for text in texts if text not in self.notes]

    def use_engine_loop(self, workload: str | None = None) -> None:
        """From now on, time one of tfbench's loops in place of an accuracy run or a plugin's."""
        scenario = self.start.scenario
        workload = workload or ("forward" if scenario.mode == "eval" else "train")
        trains = traits(workload).trains
        idle = [*having(Trait.ACCURACY), "epochs", *(() if trains else having(Trait.TRAINING))]
        kept = overrides.without(self.given, idle)
        if dropped := {key: value for key, value in self.given.items() if key not in kept}:
            self.notes.append(f"Left out, as they do nothing in these runs: {spell(dropped)}.")
        self.given = {**kept, "workload": workload}
        if not trains:
            self.given["pruning"] = False
        self.start = self.plan({})

    def plan(self, changes: Mapping[str, Any], **options: Any) -> Plan:
        """Raises UsageError where the changes conflict with the scenario."""
        replaced = [*changes, *(ENDS if changes.keys() & ENDS else ())]
        given = {**overrides.without(self.given, replaced), **changes}

        def planned(values: Mapping[str, Any]) -> Plan:
            typed = overrides.unambiguous(values, self._entry.scenario)
            return make_plan(
                self.setup.catalog, self._entry, replace(self.options, set=typed, **options)
            )

        plan = planned(given)
        s, workload = plan.scenario, workload_of(plan.scenario)
        given_length = given.keys() & ENDS or s.seconds or (plan.options.quick and s.steps)
        if plan.pace or given_length or not workload.built_in or workload.scores:
            return plan
        # The timer cannot choose this one's length, and the scenario's own may be days.
        timed = min(_UNPACED_STEPS, s.steps - (s.warmup_steps or 0) if s.steps else math.inf)
        length = step_rate.length(timed, s.steps_per_call, s.warmup_steps)
        return planned({**length, **given})

    def as_flags(self, changes: Mapping[str, Any]) -> str:
        """Return the flags of `run` that make these changes."""
        typed = overrides.unambiguous(changes, self._entry.scenario)
        return " ".join(f"--set {shlex.quote(spell({key: typed[key]}))}" for key in typed)

    def is_fixed(self, changes: Mapping[str, Any]) -> bool:
        """Whether the script sets one of these itself. That is known once it has run."""
        return any(key in self._fixed for key in changes)

    def allows(self, changes: Mapping[str, Any]) -> bool:
        if self.is_fixed(changes):
            return False
        try:
            return self.plan(changes).refusal is None
        except UsageError:
            return False

    def job(self, changes: Mapping[str, Any], **options: Any) -> Job:
        plan = self.plan(changes, **options)
        (job,) = self.setup.jobs(plan)
        (plan.options.output / PROBES_FILE).touch()
        self.jobs.append(job)
        return job

    def run(self, changes: Mapping[str, Any], **options: Any) -> Job:
        """One fresh process, alone."""
        job = self.job(changes, **options)
        with runner.finishing(job):
            Rounds([job.plan], budget=self.budget).run([job])
        self._fixed = job.result.extras.get(extras.FIXED, ()) if self._entry.is_script else ()
        return job

    def run_pair(self, best: Job, candidate: Job, budget: Budget | None = None) -> float:
        """Run one trial of each job, in turns. Return the seconds that the pair took."""
        rounds = Rounds([best.plan, candidate.plan], budget=budget)
        with runner.finishing(best, candidate):
            rounds.run([candidate, best], all_or_none=True)
        self.note(rounds.notes)
        return rounds.seconds


def require_steps(result: Result, what: str) -> float:
    """The result's step time. Raises BenchmarkError if `what` gave none."""
    if not result.measured:
        raise BenchmarkError(f"{what} of {result.id} ended as {result.status}: {result.message}")
    step = step_rate.step_time(result)
    if not step or not result.value():
        raise BenchmarkError(
            f"{what} of {result.id} reports no exp_per_second. Add --set workload=train, or "
            "--set workload=forward for inference."
        )
    return step
