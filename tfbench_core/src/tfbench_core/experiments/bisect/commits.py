"""Run two commits in turns, each from a worktree of its own."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any

from tfbench_core.analysis import evidence, job_parts, statistics
from tfbench_core.analysis.compare import failure
from tfbench_core.analysis.statistics import ALPHA
from tfbench_core.analysis.verdicts import THRESHOLD, Method
from tfbench_core.contract.errors import OutOfTime, UsageError
from tfbench_core.contract.result import HEADLINE
from tfbench_core.experiments import fairness
from tfbench_core.experiments.ab.pairs import row_so_far
from tfbench_core.experiments.ab.sides import Sides
from tfbench_core.experiments.bisect.journal import Pair
from tfbench_core.experiments.revisions.old_code import Borrow, OldCode, Revision
from tfbench_core.experiments.setup import Setup
from tfbench_core.planning.plan import Plan, make_plan
from tfbench_core.results.quoting import QuotingError
from tfbench_core.results.text import short
from tfbench_core.running import runner
from tfbench_core.running.budget import Budget
from tfbench_core.running.job import Job
from tfbench_core.running.rounds import Rounds
from tfbench_core.settings.spelling import describe_changes

_MOST_WORKTREES = 4


class Unusable(QuotingError):
    """This commit cannot be measured as it is set up."""

    def __init__(self, commit: str, cause: str) -> None:
        super().__init__(cause)
        self.commit = commit


class Commits:
    """Checks commits out, and times two of them against each other. Call `close` in the end.

    `last` are the jobs of the newest pair that gave numbers. `first_side` replaces options for the
    first commit of each pair.
    """

    def __init__(
        self,
        setup: Setup,
        code: OldCode,
        id: str,
        *,
        borrow: Borrow,
        metric: str,
        method: Method | None,
        length: fairness.TrialLength,
        budget: Budget,
        first_side: Mapping[str, Any] | None = None,
    ) -> None:
        self._first_side = first_side or {}
        self._setup, self._code, self._id = setup, code, id
        self._borrow, self._metric, self._method = borrow, metric, method
        self._open: dict[str, tuple[Revision, ExitStack]] = {}
        self._length, self._budget, self._may_use_the_pool = length, budget, True
        self.last: list[Job] = []

    def close(self) -> None:
        while self._open:
            _, (_, checkout) = self._open.popitem()
            checkout.close()

    def choose_allocator(self, good: str, bad: str, threshold: float) -> list[str]:
        """Stay on the system's allocator if the ends differ in page faults, and return a note."""
        plans = self._plans(good, bad)
        if not fairness.hides_page_faults(plans, self._metric):
            return []
        sides = Sides(
            self._setup, plans, metric=self._metric, threshold=threshold, method=self._method
        )
        sides.rounds.budget = self._budget
        self._setup.observer.note("Looking for a difference in page faults")
        try:
            with suppress(OutOfTime):
                sides.run()
                while sides.is_undecided and not sides.failed:
                    sides.run()
        finally:
            sides.discard()
        self._may_use_the_pool = sides.failed or not sides.needs_own_allocator
        return [] if self._may_use_the_pool else sides.rounds.notes

    def pair(self, a: str, b: str, *, backwards: bool) -> Pair:
        """Time one new pair of the two commits. Raises Unusable or OutOfTime."""
        plans = self._plans(a, b)
        first, second = jobs = [self._setup.jobs(plan)[0] for plan in plans]
        rounds = Rounds(plans, metric=self._metric, asked=self._method, budget=self._budget)
        rounds.pace = self._length.pace
        with runner.finishing(*jobs):
            rounds.run(jobs[:: -1 if backwards else 1], all_or_none=True)
        runs = [job.result.run_id for job in jobs]
        for commit, job in ((a, first), (b, second)):
            if job.failed:
                found, who = self._revision(commit), f"Commit {short(commit)}"
                if objection := found.absolute_path_error(job, who):
                    raise Unusable(commit, objection)
                cause = " ".join([failure(job.result, who), *found.explanation(job, "It")])
                return Pair(a=a, b=b, broken=commit, cause=cause, runs=runs)
        for commit, job in ((a, first), (b, second)):
            found = self._revision(commit)
            if objection := found.objection(job.used_files, f"Commit {short(commit)}"):
                raise Unusable(commit, objection)
        row = row_so_far(first, second, self._metric, THRESHOLD, ALPHA)
        if row.ratio is None:
            raise Unusable(b, row.message or "")
        if rounds.method == "trials":  # The next pair could not take turns either.
            self._method = "trials"
        self.last = jobs
        self._length.learn(first.result, second.result)
        old, new = job_parts.without_shared_stalls(first.result, second.result)
        times = job_parts.times_at_equal_work(old, new) if self._metric == HEADLINE else None
        notes = [*rounds.notes]
        if row.scaled:
            notes.append(f"The runs were scaled down: {describe_changes(row.scaled)}.")
        return Pair(
            a=a,
            b=b,
            ratio=row.ratio,
            job_ratio=times and statistics.ratio_of(times[1], times[0]),
            variance=fairness.expected_variance(old, new, self._metric, rounds),
            parts=row.parts,
            too_few_steps=evidence.too_few_steps(new) if evidence.is_of_speed(row) else None,
            method=rounds.method,
            other_work=describe_changes(row.other_work),
            notes=notes,
            runs=runs,
        )

    def _plans(self, a: str, b: str) -> list[Plan]:
        return [self._plan(a, **self._first_side), self._plan(b)]

    def _plan(self, commit: str, **changes: Any) -> Plan:
        try:
            found = self._revision(commit)
            entry = next((each for each in found.entries if each.id == self._id), None)
            if entry is None:
                raise UsageError(f"Commit {short(commit)} has no scenario {self._id}.")
            pool = found.options.pool and self._may_use_the_pool
            options = replace(found.options, resume=False, pool=pool, **changes)
            return make_plan(self._setup.catalog, entry, options)
        except UsageError as error:
            raise Unusable(commit, error.args[0]) from None

    def _revision(self, commit: str) -> Revision:
        """Only a few worktrees stay open. The least recently used one is closed first."""
        if commit not in self._open:
            if len(self._open) >= _MOST_WORKTREES:
                self._open.pop(next(iter(self._open)))[1].close()
            stack = ExitStack()
            found = stack.enter_context(self._code.at(commit, short(commit), self._borrow))
            self._open[commit] = found, stack
        self._open[commit] = self._open.pop(commit)
        return self._open[commit][0]
