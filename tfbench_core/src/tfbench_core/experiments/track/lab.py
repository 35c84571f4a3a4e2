"""What `track` asks of the machine and the repository: pairs of commits, and a search of them."""

from __future__ import annotations

import math
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path

from tfbench_core.analysis import machines, profile_changes, profiles
from tfbench_core.analysis.statistics import Estimate
from tfbench_core.analysis.verdicts import THRESHOLD, Method
from tfbench_core.catalog.entries import Entry
from tfbench_core.contract.errors import BenchmarkError, OutOfTime, UsageError
from tfbench_core.experiments import fairness
from tfbench_core.experiments.bisect import search
from tfbench_core.experiments.bisect.commits import Commits, Unusable
from tfbench_core.experiments.bisect.journal import Pair, what_changed
from tfbench_core.experiments.revisions import git
from tfbench_core.experiments.revisions.old_code import OldCode
from tfbench_core.experiments.setup import Setup
from tfbench_core.experiments.track import old_packages
from tfbench_core.planning.plan import make_plan
from tfbench_core.results.history import Commit, Packages, Ratio
from tfbench_core.results.names import PROBES_FILE
from tfbench_core.results.quoting import for_sharing
from tfbench_core.results.text import listed, one_line, short
from tfbench_core.running import folders
from tfbench_core.running.budget import Budget, recurring_time

_SUBJECT_LENGTH = 200
_PROFILED_PAIRS, _MOST_CAUSES = 3, 3
_LONGEST_FIRST_TRIALS = 1800.0


class DoesNotRun(BenchmarkError):
    def __init__(self, commit: str, cause: str) -> None:
        super().__init__(cause)
        self.commit = commit


@dataclass(frozen=True)
class Blame:
    """The loss came after `before` and by `after`, which are on the branch that is tracked."""

    before: Commit
    after: Commit
    culprit: Commit | None = None
    ratio: Ratio | None = None
    notes: list[str] = field(default_factory=list)


def describe(origin: Path, commit: str) -> Commit:
    number = int(git.run(origin, "rev-list", "--count", commit, "--"))
    date = git.run(origin, "log", "-1", "--no-show-signature", "--format=%cs", commit, "--")
    return Commit(commit, number, date, one_line(git.subject(origin, commit), _SUBJECT_LENGTH))


class Lab:
    """Times pairs of commits for `track`, and bisects a loss. Creating one may raise UsageError.

    `machine` and `packages` are those of the last pair's new side.
    """

    def __init__(
        self,
        setup: Setup,
        entry: Entry,
        budget: Budget,
        metric: str,
        method: Method | None,
        old_python: str | None,
    ) -> None:
        self._setup, self._metric, self._method = setup, metric, method
        self.budget, self._old_python = budget, old_python
        (options,) = fairness.options([setup.options], fairness.THOROUGH, metric)
        self._options = replace(
            options, output=options.output / "track", count_flops=None, resumable=False
        )
        self._entry = entry
        self.plan = make_plan(setup.catalog, self._entry, self._options)
        if self.plan.place:
            raise UsageError("A cluster's hosts would not agree on the next pair. Use one host.")
        self._origin = self._code().origin
        self._length = fairness.TrialLength(min(budget.seconds, _LONGEST_FIRST_TRIALS))
        self._pair_seconds = 0.0
        self.machine, self.packages = "", Packages()
        folders.prepare(self._options.output)
        (self._options.output / PROBES_FILE).touch()

    def _code(self, *, profile: bool = False) -> OldCode:
        options = replace(self._options, profile=profile)
        return OldCode(self._setup.catalog, self._setup.selector, [self._entry], options)

    def note(self, text: str) -> None:
        self._setup.observer.note(text)

    def expects(self, pairs: float) -> None:
        self._setup.observer.expects(pairs * self._pair_seconds, self.budget.left)

    def line(self, commit: Commit) -> set[str]:
        """Return the commit's ancestors, and HEAD's too if the commit is one of those."""
        found = set(git.run(self._origin, "rev-list", "HEAD", "--").split())
        if commit.hash in found:
            return found
        return set(git.run(self._origin, "rev-list", commit.hash, "--").split())

    def pairs(
        self, base: Commit, commit: Commit, on_packages: Packages | None = None
    ) -> Generator[Pair, None, None]:
        """Yield pairs until the budget ends. `base` may run on other packages.

        Close it in the end. Raises DoesNotRun, and PackagesUnavailable for the packages.
        """
        with self._commits(base, commit, on_packages=on_packages) as commits:
            if base != commit:
                commits.choose_allocator(base.hash, commit.hash, THRESHOLD)
            for number in count():
                if not (pair := self._pair(commits, base, commit, number)):
                    return
                old, new = (job.result for job in commits.last)
                if on_packages and old_packages.of(old.environment) != on_packages:
                    raise old_packages.PackagesUnavailable("the old side ran on other versions")
                self.machine = machines.title(new)
                self.packages = old_packages.of(new.environment)
                yield pair

    def _pair(self, commits: Commits, base: Commit, commit: Commit, number: int) -> Pair | None:
        if self._pair_seconds > self.budget.left:
            return None
        began = recurring_time()
        try:
            pair = commits.pair(base.hash, commit.hash, backwards=number % 2 == 1)
        except OutOfTime:
            return None
        if pair.broken:
            raise DoesNotRun(pair.broken, pair.cause)
        self._pair_seconds = recurring_time() - began
        return pair

    @contextmanager
    def _commits(
        self,
        base: Commit,
        commit: Commit,
        *,
        on_packages: Packages | None = None,
        profile: bool = False,
    ) -> Iterator[Commits]:
        try:
            git.commit(self._origin, base.hash, "")
        except UsageError:
            raise DoesNotRun(
                base.hash, f"Commit {short(base.hash)} is not in this clone."
            ) from None
        code = self._code(profile=profile)
        with ExitStack() as stack:
            old = on_packages and stack.enter_context(
                old_packages.restored(
                    self._options,
                    on_packages,
                    self.packages,
                    self._old_python,
                    self.budget.left / 2,
                )
            )
            commits = Commits(
                self._setup,
                code,
                self._entry.id,
                borrow=search.borrowing(code, [base.hash, commit.hash])[0],
                metric=self._metric,
                method=self._method,
                length=self._length,
                budget=self.budget,
                first_side={"python": old.python, "env": old.env, "fork": False} if old else {},
            )
            try:
                yield stack.enter_context(closing(commits))
            except Unusable as error:
                # A syntax error's later lines quote the source.
                cause = for_sharing(error.args[0], "[...]").partition("\n")[0]
                raise DoesNotRun(error.commit, cause) from None

    def blame(self, goods: Sequence[Commit], bad: Commit, loss: Ratio, metric: str) -> Blame:
        """Search from each of `goods` in turn. `loss` was measured from the last."""
        if not (path := git.line(self._origin, goods[-1].hash, bad.hash)):
            note = "That is no ancestor of it, as after a rebase, so no commit can be named."
            return Blame(goods[-1], bad, notes=[note])
        if git.between(self._origin, path[0], bad.hash) == [bad.hash]:
            return self._explained(Blame(goods[-1], bad, bad, loss), metric)
        summary = "The budget ended before the search for the commit. Run `tfbench bisect`."
        for good in dict.fromkeys(goods):
            is_known = good == goods[-1] and metric == self._metric
            try:
                found = search.bisect(
                    self._setup,
                    good=good.hash,
                    bad=bad.hash,
                    budget=max(1.0, self.budget.left),
                    metric=self._metric,
                    threshold=min(THRESHOLD, 2 / 3 * (1 - loss.ratio)),
                    method=self._method,
                    confirmed=Estimate(loss.ratio, loss.low, loss.high, 0.0) if is_known else None,
                )
            except BenchmarkError as error:
                summary = for_sharing(error.args[0], "[...]")
                continue
            if found.commit and found.ratio and found.low and found.high:
                error_of_log = math.log(found.high / found.low) / 4
                pairs = next(each.pairs for each in found.probes if each.commit == found.commit)
                ratio = Ratio(found.ratio, found.low, found.high, error_of_log, pairs)
                return self._explained(self._placed(found.commit, good, bad, ratio), metric)
            if found.outcome == "spread":
                summary = "It is spread over those commits, and none of them alone is to blame."
            elif found.outcome == "narrowed":
                summary = f"The candidates are {listed(list(map(short, found.candidates)))}."
            elif found.outcome == "no_slower":
                summary = "A search of those commits did not find it again."
        return Blame(goods[-1], bad, notes=[summary])

    def _placed(self, culprit: str, good: Commit, bad: Commit, ratio: Ratio) -> Blame:
        """A commit of a merged branch reached the tracked one with its merge."""
        path = git.line(self._origin, good.hash, bad.hash)
        later = git.run(self._origin, "rev-list", "--ancestry-path", f"{culprit}..{bad.hash}", "--")
        at = next(n for n, each in enumerate(path) if each == culprit or each in later)
        before, after, named = (
            describe(self._origin, c) for c in (path[at - 1], path[at], culprit)
        )
        return Blame(before, after, named, ratio)

    def _explained(self, blame: Blame, metric: str) -> Blame:
        """Add the files, the part of the job and the layers that changed."""
        assert blame.culprit
        culprit = blame.culprit
        parent = describe(self._origin, git.commit(self._origin, f"{culprit.hash}^", ""))
        notes = [f"Changed: {listed(git.changed_files(self._origin, parent.hash, culprit.hash))}"]
        self.note("Looking for the layers and input stages that changed")
        pairs, profiled = [], []
        with suppress(DoesNotRun), self._commits(parent, culprit, profile=True) as commits:
            for number in range(_PROFILED_PAIRS):
                if pair := self._pair(commits, parent, culprit, number):
                    pairs.append(pair)
                    old, new = (profiles.of(job.result) for job in commits.last)
                    profiled += [(old, new)] if old.step and new.step else []
        notes += what_changed(pairs, metric)
        causes = profile_changes.find(profiled) if profiled else []
        notes += [f"The {cause}" for cause in causes if cause.new > cause.base][:_MOST_CAUSES]
        return replace(blame, notes=notes)
