"""Run one trial of each of several jobs, so that changes in machine speed affect them equally."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from tfbench_core.analysis.verdicts import Method
from tfbench_core.catalog.sources.benchmark_class import is_class
from tfbench_core.contract.errors import UsageError
from tfbench_core.contract.result import HEADLINE
from tfbench_core.planning import machine
from tfbench_core.planning.plan import Plan
from tfbench_core.results.metrics import METRICS, definition
from tfbench_core.results.quoting import for_sharing
from tfbench_core.running import executor, forks, stale_caches
from tfbench_core.running.budget import Budget, recurring_time
from tfbench_core.running.job import Job
from tfbench_core.running.launch import Launch, Outcome
from tfbench_core.running.turns import OUT_OF_MEMORY, NoTurns
from tfbench_core.settings.workloads import workload_of

_OWN_FAILURES = ("error", "diverged")
_MEMORY_SHARE = 0.5
_LONG_TURN = (
    "The input is I/O-bound, so it was timed in one long turn, which is noisier. In short turns it "
    "would keep loading while its side is paused."
)


def obstacle(plan: Plan, metric: str) -> str | None:
    """Return why this plan cannot take turns, as far as is known before it runs, or None."""
    s = plan.scenario
    reasons = {
        "several workers must stay synchronised": s.workers > 1 or plan.place,
        "a TPU serves one process at a time": s.device == "tpu",
        "the GPU serves one process at a time": s.device == "gpu"
        and set(plan.gpus[: s.devices]).intersection(machine.driver().exclusive),
        "requests at a fixed rate cannot be paused": s.request_rate,
        "a benchmark class does its own timing": is_class(plan.entry),
        "an evaluation has no steps to interleave": s.mode == "eval",
        f"{metric} is not measured by tfbench's timer": metric not in METRICS,
        f"{metric} must be measured with no other side running": metric in METRICS
        and not METRICS[metric].in_turns,
    }
    return next((reason for reason, applies in reasons.items() if applies), None)


class Rounds:
    """Runs rounds. A round is one set of fresh processes, and so one sample of each side.

    The sides take turns where they can. Otherwise they run whole trials, in reverse order every
    other round, which cancels a steady drift. If `asked` names a method, no other is used.
    """

    def __init__(
        self,
        plans: Sequence[Plan],
        *,
        metric: str = HEADLINE,
        asked: Method | None = None,
        budget: Budget | None = None,
    ) -> None:
        self.done = 0
        self.seconds = 0.0
        """What the last round took, without what is paid only once."""
        self.had_long_turns = False
        self.budget = budget or Budget()
        self.method: Method = asked or "turns"
        self.notes: list[str] = []
        self._asked, self._could_differ = asked, stale_caches.could_differ(plans)
        self.pace: Mapping[str, float] = {}
        """Overrides fields of each paced trial's `Pace`."""
        self._unpaced: set[int] = set()
        self._may_fork = definition(metric).in_a_fork
        if why := next(filter(None, (obstacle(plan, metric) for plan in plans)), None):
            self._fall_back_to_trials(why)

    def run(self, jobs: Sequence[Job], *, all_or_none: bool = False, times: int = 1) -> None:
        """Run a round. With `all_or_none`, it ends at the first failure. It may raise OutOfTime.

        Sides that take turns may run it several `times` at once. See `at_once`.
        """
        began = recurring_time()
        jobs, may_fork = jobs[:: -1 if self.done % 2 else 1], forks.suit([j.plan for j in jobs])
        # A whole trial is saved as soon as it ends.
        for group in [jobs] if self.method == "turns" else [[job] for job in jobs]:
            with ExitStack() as stack:
                trials = [job.trial(later) for later in reversed(range(times)) for job in group]
                launches = list(filter(None, map(stack.enter_context, trials)))
                for launch in launches:
                    launch.may_fork = self._may_fork and may_fork
                    launch.tick = partial(self._tick, launch.tick)
                if len(launches) == len(trials) or not all_or_none:
                    self._launch(launches, all_or_none)
                    if not self.done and self._fall_back_to_own_steps(launches):
                        self._launch(launches, all_or_none)
                    self._rule_out_stale_caches(launches, all_or_none)
            if all_or_none and any(job.failed for job in group):
                break
        self.done += times
        self.seconds = (recurring_time() - began) / times

    def at_once(self, jobs: Sequence[Job]) -> int:
        """Return how many rounds the spare cores and memory allow at once, after a first one.

        Their processes are all set up together, so that none is while another is being timed.
        """
        results = [job.so_far() for job in jobs]
        peaks = [each.value("peak_host_memory") or 0 for each in results]
        shares_nothing = all(
            each.settings.get("device") == "cpu" and not job.plan.options.profile
            for job, each in zip(jobs, results, strict=True)
        )
        if not (self.method == "turns" and shares_nothing and all(peaks)):
            return 1
        by_memory = int(_MEMORY_SHARE * executor.current.free_memory() / sum(peaks))
        return max(1, min(executor.current.cores() // len(jobs), by_memory))

    def _tick(self, tick: Callable[[], None]) -> None:
        tick()
        self.budget.enforce()

    def start_over(self, plans: Sequence[Plan]) -> None:
        """Go on with other jobs of the same sides, and keep what was learnt of how they can run."""
        self.done = 0
        self._unpaced = set(map(id, plans)) if self._unpaced else set()

    def _launch(self, launches: Sequence[Launch], all_or_none: bool) -> None:
        for launch in launches:
            if id(launch.plan) in self._unpaced:
                launch.reset()
                launch.request = replace(launch.request, pace=None)
            elif pace := launch.request.pace:
                launch.request = replace(launch.request, pace=replace(pace, **self.pace))
        if self.method == "turns" and len(launches) > 1:
            self._in_turns(launches, all_or_none)
        else:
            _one_by_one(launches, all_or_none)

    def _rule_out_stale_caches(self, launches: Sequence[Launch], all_or_none: bool) -> None:
        while self._could_differ and (found := stale_caches.hide(launches)):
            self._note(
                f"{stale_caches.names(found)} is a cache that the code builds, so each side built "
                "its own. Yours is unchanged."
            )
            for launch in launches:
                launch.reset()
            self._launch(launches, all_or_none)
        for launch in launches:
            stale_caches.mark_if_unreliable(launch)

    def _fall_back_to_own_steps(self, launches: Sequence[Launch]) -> bool:
        """Go back to the scenario's own steps if a longer run failed, and return whether it did.

        A loop may work only for that many steps: its data may run out, or its loss may diverge.
        """
        for launch in launches:
            outcome, steps = launch.outcome, launch.plan.scenario.steps
            in_the_loop = outcome.phase in ("warm-up", "measure")
            if launch.request.pace and steps and in_the_loop and outcome.status in _OWN_FAILURES:
                self._unpaced |= {id(each.plan) for each in launches}
                self._note(
                    f"A trial of automatic length ended as {outcome.status}, so the scenario's "
                    f"{steps} steps were run instead."
                )
                return True
        return False

    def _in_turns(self, launches: Sequence[Launch], all_or_none: bool) -> None:
        alone: list[Launch] = []
        try:
            executor.current.run_in_turns(launches, all_or_none=all_or_none)
            for launch in launches:
                in_turns = launch.outcome
                if (
                    in_turns.status in ("oom", "error", "crashed")
                    and in_turns.cause != "cannot_serve"
                ):
                    # The other sides may have caused the failure, so try it alone.
                    launch.reset()
                    _one_by_one([launch], all_or_none)
                    alone.append(launch)
                    if launch.outcome.measurement:
                        raise NoTurns(launch.plan.redactor.text(_describe_conflict(in_turns)))
        except NoTurns as why:
            again = [launch for launch in launches if launch not in alone]
            for launch in again:
                launch.reset()
            self._fall_back_to_trials(str(why))
            _one_by_one(again, all_or_none)
        if any(each.outcome.input_waits for each in launches):
            self.had_long_turns = True
            self._note(_LONG_TURN)

    def _note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def _fall_back_to_trials(self, why: str) -> None:
        if self._asked == "turns":
            raise UsageError(f"The sides cannot take turns, because {why}. Use --method trials.")
        if self.method == "turns":
            self.method = "trials"
            self.notes.append(f"The sides ran whole trials, which are noisier, because {why}.")


def _describe_conflict(outcome: Outcome) -> str:
    if outcome.status == "oom":
        return OUT_OF_MEMORY
    cause = for_sharing(outcome.message or "").partition("\n")[0][:200]
    return f"one failed unless it ran alone, so they may need the same port or device ({cause})"


def _one_by_one(launches: Sequence[Launch], all_or_none: bool) -> None:
    for launch in launches:
        is_long = workload_of(launch.plan.scenario).scores or launch.plan.place
        executor.current.run(launch, repeatable=not is_long)
        if all_or_none and not launch.outcome.measurement:
            return
