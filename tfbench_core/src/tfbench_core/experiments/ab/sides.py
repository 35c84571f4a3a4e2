"""The two jobs of a comparison, and the allocator that they run on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

from tfbench_core.analysis.verdicts import THRESHOLD, Method
from tfbench_core.contract.result import HEADLINE
from tfbench_core.experiments import fairness
from tfbench_core.experiments.setup import Setup
from tfbench_core.planning.plan import Plan, make_plan
from tfbench_core.results import extras
from tfbench_core.results.text import count
from tfbench_core.running.job import Job
from tfbench_core.running.rounds import Rounds

_MOST_EARLY_REPLACEMENTS = 3
OWN_ALLOCATOR = (
    "The sides differ in page faults, so they ran on the system's allocator, as your job does."
)


class Sides:
    """The pool allocator removes a process's luck with page faults, but also hides their cost.

    So plans for the pool first run on the system's allocator, as the user's job does. A pair
    that differs in page faults by luck is replaced. If that keeps happening, the sides start over
    on the pool, with new jobs.
    """

    def __init__(
        self,
        setup: Setup,
        plans: Sequence[Plan],
        *,
        metric: str = HEADLINE,
        threshold: float = THRESHOLD,
        method: Method | None = None,
    ) -> None:
        self.metric, self.threshold, self._setup = metric, threshold, setup
        self._pooled: Sequence[Plan] = ()
        if fairness.hides_page_faults(plans, metric):
            self._pooled = plans
            plans = [
                make_plan(setup.catalog, p.entry, replace(p.options, pool=False)) for p in plans
            ]
        self.rounds = Rounds(plans, metric=metric, asked=method)
        self.needs_own_allocator = False
        """Whether the pairs so far differ by more than luck, in a way that the pool may hide."""
        self._replaced = 0
        self._begin(plans)

    @property
    def failed(self) -> bool:
        return self.a.failed or self.b.failed

    @property
    def is_undecided(self) -> bool:
        """Whether a difference in page faults may yet turn out to be luck."""
        return bool(self._pooled) and self.needs_own_allocator

    def run(self, pairs: int = 1) -> None:
        """Run more pairs. If the sides start over, `rounds.done` is 0 afterwards."""
        self.rounds.run([self.a, self.b], all_or_none=True, times=pairs)
        base, new = self.a.result, self.b.result
        if self.failed or not self._pooled:
            return
        differ = fairness.differ_in_page_faults(base, new, self.threshold)
        is_beyond_luck = not differ and fairness.differ_beyond_luck(base, new)
        self.needs_own_allocator = differ or is_beyond_luck
        if is_beyond_luck or (differ and self.rounds.done >= fairness.PAIRS_AGAINST_LUCK):
            self._pooled = ()
            self.rounds.notes += [OWN_ALLOCATOR] if differ else []
        elif not differ and (unlucky := fairness.unequal_in_page_faults(base, new)):
            self._leave_out(unlucky)

    def discard(self) -> None:
        self.a.discard()
        self.b.discard()

    def _leave_out(self, unlucky: list[int]) -> None:
        self._replaced += len(unlucky)
        kept, note = self.rounds.done - len(unlucky), self._setup.observer.note
        if kept and self._replaced <= max(kept, _MOST_EARLY_REPLACEMENTS):
            note(f"Replacing {count(len(unlucky), 'pair')} whose page faults differed by luck")
            for index, job in product(reversed(unlucky), (self.a, self.b)):
                job.forget(index)
            self.rounds.done = kept
            return
        note("Page faults vary by luck, so starting over with allocator=pool")
        self.discard()
        self._begin(self._pooled)
        self.rounds.start_over(self._pooled)
        self._pooled = ()

    def _begin(self, plans: Sequence[Plan]) -> None:
        self.a, self.b = (self._job(plan, side) for plan, side in zip(plans, "ab", strict=True))

    def _job(self, plan: Plan, side: str) -> Job:
        (job,) = self._setup.jobs(plan)
        job.label(extras.SIDE, side)
        return job
