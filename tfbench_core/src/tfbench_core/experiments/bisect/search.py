"""From a selector and two revisions to the first slower commit."""

from __future__ import annotations

import hashlib
import math
import os
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from statistics import fmean, geometric_mean

from tfbench_core.analysis import commit_search
from tfbench_core.analysis.answers import Bisection
from tfbench_core.analysis.statistics import Estimate
from tfbench_core.analysis.verdicts import Method
from tfbench_core.catalog.installed import Catalog
from tfbench_core.contract.errors import BenchmarkError, OutOfTime, UsageError
from tfbench_core.contract.job import JOB_TIME
from tfbench_core.experiments import fairness
from tfbench_core.experiments.bisect.commits import Commits, Unusable
from tfbench_core.experiments.bisect.journal import Journal, Pair, expected_variance
from tfbench_core.experiments.bisect.summary import Line, Summary
from tfbench_core.experiments.revisions import git
from tfbench_core.experiments.revisions.old_code import Borrow, OldCode
from tfbench_core.experiments.setup import Setup, save_answer
from tfbench_core.planning import environment
from tfbench_core.planning.plan import Plan, make_plan
from tfbench_core.results.names import PROBES_FILE
from tfbench_core.results.quoting import for_sharing
from tfbench_core.results.text import change, count, short
from tfbench_core.running import folders
from tfbench_core.running.budget import Budget, recurring_time
from tfbench_core.running.observer import Observer

BUDGET = 3600.0


def bisect(
    setup: Setup,
    *,
    good: str,
    bad: str,
    budget: float,
    metric: str,
    threshold: float,
    method: Method | None,
    confirmed: Estimate | None = None,
) -> Bisection:
    """`confirmed` is the loss from `good` to `bad`, if that is known."""
    catalog, observer = setup.catalog, setup.observer
    allowed = Budget(budget)
    (options,) = fairness.options([setup.options], fairness.THOROUGH, metric)
    options = replace(options, output=options.output / "bisect", count_flops=None)
    entry = setup.entry()
    plan = make_plan(catalog, entry, options)
    if plan.place:
        raise UsageError("A cluster's hosts would not agree on the next commit. Use one host.")
    code = OldCode(catalog, setup.selector, [entry], options)
    ends = git.commit(code.origin, good, "--good"), git.commit(code.origin, bad, "--bad")
    if not (path := git.line(code.origin, *ends)):
        raise UsageError(
            f"--good {good} is not an ancestor of --bad {bad}. Give an earlier commit of the same "
            "history. For changes that are not committed, use `tfbench ab --base`."
        )
    borrow, notes = borrowing(code, ends)
    if ends[1] == git.commit(code.origin, "HEAD", "--bad") and git.is_edited(code.origin):
        notes.append("Your uncommitted changes are in no commit, so they were not measured.")
    observer.planned(plan)
    for note in notes:
        observer.note(note)
    folders.prepare(options.output)
    (options.output / PROBES_FILE).touch()
    length = fairness.TrialLength(min(budget, BUDGET / 2))
    commits = Commits(
        setup,
        code,
        entry.id,
        borrow=borrow,
        metric=metric,
        method=method,
        length=length,
        budget=allowed,
    )
    with closing(commits):
        own_allocator = commits.choose_allocator(*ends, threshold)
        key = _key(catalog, plan, code, borrow, (*ends, metric, method, bool(own_allocator)))
        journal = Journal(options.output, key, resume=options.resume)
        if options.resume:
            observer.note(f"Resuming with {count(journal.resumed, 'pair')} of this same search.")
        searcher = _CommitSearch(commits, journal, observer, code, allowed, threshold)
        line = searcher.search(path, confirmed)
        if not line.found and searcher.has_slower_set_up():
            searcher.judges_whole_job = True
            by_time = searcher.search(path)
            if by_time.found and by_time.search.ends and by_time.search.ends.high < 1:
                metric, line = JOB_TIME, by_time
        searcher.descend(line)
    end = "The search was interrupted" if searcher.was_interrupted else "The budget ended"
    summary = Summary(code.origin, entry.id, metric, threshold, searcher.pairs, end)
    found = summary.of(line, [*notes, *own_allocator])
    save_answer(found, commits.last, [run for pair in searcher.pairs for run in pair.runs])
    if searcher.was_interrupted:
        observer.interrupted(found)
        raise KeyboardInterrupt
    return found


def borrowing(code: OldCode, ends: Sequence[str]) -> tuple[Borrow, list[str]]:
    """When to copy in today's benchmark file, so that doing so never looks like a regression."""
    if code.file is None:
        return "never", []
    name = os.path.relpath(code.file)
    if lacking := [end for end in ends if not git.has(code.origin, end, code.file)]:
        return "always", [
            f"{name} is not in revision {short(lacking[0])}, so every commit ran today's {name} "
            "with its own other code."
        ]
    return "if missing" if git.is_as_at(code.origin, ends[0], code.file) else "never", []


def _key(catalog: Catalog, plan: Plan, code: OldCode, borrow: Borrow, search: object) -> str:
    """A digest of all that must be the same for --resume to use earlier pairs."""
    options, found = plan.options, environment.capture(plan, catalog.plugins)
    given = sorted(options.set.items()), sorted(options.env.items()), list(options.args)
    flags = options.script, options.quick, options.exact, options.python, options.data_dir
    copied = code.file.read_bytes() if code.file and borrow == "always" else None
    machine = [found.get(key) for key in ("cpu", "cpu_threads", "variables")]
    requests = [found["data_digest"]] if plan.inputs else []
    facts = plan.id, search, given, flags, copied, machine, *requests, *filter(None, [options.tpu])
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:8]


class _CommitSearch:
    def __init__(
        self,
        commits: Commits,
        journal: Journal,
        observer: Observer,
        code: OldCode,
        budget: Budget,
        threshold: float,
    ) -> None:
        self._commits, self._journal, self._observer = commits, journal, observer
        self._origin, self._budget, self._threshold = code.origin, budget, threshold
        self._took: list[float] = []
        self.pairs: list[Pair] = []
        self.judges_whole_job = self.was_interrupted = False

    def has_slower_set_up(self) -> bool:
        """Whether the ends, whose training is as fast, may differ in the time of the whole job."""
        ratios = [pair.job_ratio for pair in self.pairs if pair.job_ratio]
        return bool(ratios) and geometric_mean(ratios) < 1 - self._threshold

    def search(self, path: list[str], confirmed: Estimate | None = None) -> Line:
        """Raises BenchmarkError if the first or the last commit does not run."""
        last = len(path) - 1

        def measure(a: int, b: int) -> float:
            if self._took:
                self._observer.expects(search.pairs_left() * fmean(self._took), self._budget.left)
            return self._measure(path, a, b)

        search = commit_search.Search(last, measure, self._threshold, self._expected)
        self._observer.note(f"Searching {count(last, 'commit')} after {short(path[0])}")
        if confirmed:
            search.take_as_slower(confirmed)
        try:
            return Line(path, search, search.run() if confirmed or search.is_slower(last) else None)
        except OutOfTime:
            return Line(path, search, commit_search.Found("out of time", 0, last))
        except commit_search.Broken as failure:
            raise BenchmarkError(
                f"{failure} The search cannot do without it. Choose another --good or --bad, or "
                "add --resume if it fails only now and then."
            ) from None

    def descend(self, line: Line) -> None:
        """If a merge is to blame, search the branches that it brought in."""
        if not (found := line.found) or found.outcome != "step" or found.at > found.before + 1:
            return
        for path in git.branches(self._origin, line.path[found.at], line.path[found.before]):
            try:
                line.branch = self.search(path)
            except (BenchmarkError, Unusable):
                continue
            if line.branch.found:
                self.descend(line.branch)
                return

    def _expected(self, pairs: int) -> float | None:
        return None if self.judges_whole_job else expected_variance(self.pairs[-pairs:])

    def _measure(self, path: Sequence[str], a: int, b: int) -> float:
        pair = self._journal.take(path[a], path[b]) or self._new(path[a], path[b], path)
        self.pairs.append(pair)
        if pair.ratio is None:
            self._observer.note(f"Skipping {short(pair.broken or '')}, which does not run")
            raise commit_search.Broken(a if pair.broken == pair.a else b, pair.cause)
        commit = f"Commit {short(path[b])} ({b} of {len(path) - 1})"
        ratio = pair.job_ratio if self.judges_whole_job and pair.job_ratio else pair.ratio
        self._observer.note(f"{commit} against {short(path[a])}: {change(ratio)}")
        return math.log(ratio)

    def _new(self, a: str, b: str, path: Sequence[str]) -> Pair:
        began, ends = recurring_time(), (path[0], path[-1])
        if self.was_interrupted or fmean(self._took or [0]) > self._budget.left:
            raise OutOfTime
        try:
            pair = self._commits.pair(a, b, backwards=len(self.pairs) % 2 == 1)
        except KeyboardInterrupt:  # The search sums up as it does when its time has run out.
            self.was_interrupted = True
            raise OutOfTime from None
        except Unusable as error:
            if error.commit in ends:
                raise
            cause = for_sharing(error.args[0], "[...]")
            pair = Pair(a=a, b=b, broken=error.commit, cause=cause)
        self._took.append(recurring_time() - began)
        if pair.broken not in ends:  # --resume must try a failed end again.
            self._journal.add(pair)
        return pair
