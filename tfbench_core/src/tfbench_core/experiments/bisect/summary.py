"""Turn what a search found into the answer of `bisect`."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tfbench_core.analysis import commit_search
from tfbench_core.analysis.answers import Bisection, Probe
from tfbench_core.analysis.verdicts import Comparison
from tfbench_core.experiments.bisect.journal import Pair, too_few_steps, what_changed
from tfbench_core.experiments.revisions import git
from tfbench_core.results.text import change, count, listed, short

_GO_ON = "Add --resume to go on, with a larger --budget if you like."


@dataclass
class Line:
    """A searched line of commits. With nothing `found`, its last is no slower than its first."""

    path: list[str]
    search: commit_search.Search
    found: commit_search.Found | None
    branch: Line | None = None
    """What the merge brought, where a merge is to blame."""


@dataclass(frozen=True)
class Summary:
    origin: Path
    id: str
    metric: str
    threshold: float
    pairs: Sequence[Pair]
    early_end: str
    """What to say of a search that did not finish, such as "The budget ended"."""

    def of(self, line: Line, notes: Sequence[str]) -> Bisection:
        ends, (good, *_, bad) = self._ends(line), line.path
        said = [note for pair in self.pairs for note in pair.notes]
        answer = Bisection(
            id=self.id,
            outcome="no_slower",
            summary=ends.sentence(f"commit {short(bad)}", short(good)),
            ratio=ends.ratio,
            low=ends.low,
            high=ends.high,
            metric=self.metric,
            ends=ends,
            probes=list(self._probes(line)),
            notes=list(dict.fromkeys([*notes, *said])),
        )
        if ends.verdict == "inconclusive":
            return replace(
                answer,
                outcome="inconclusive",
                summary=f"{self.early_end} before it was clear whether the ends differ. {_GO_ON}",
                candidates=git.between(self.origin, good, bad),
            )
        measured = [pair for pair in self.pairs if pair.ratio]
        if not line.found and (summary := too_few_steps(measured)):
            return replace(answer, outcome="inconclusive", summary=summary)
        return self._blame(line, answer)

    def _blame(self, line: Line, answer: Bisection) -> Bisection:
        if not (found := line.found):
            return answer
        before, at = line.path[found.before], line.path[found.at]
        answer = replace(answer, commit=None, candidates=git.between(self.origin, before, at))
        some = f"{count(len(answer.candidates), 'commit')} after {short(before)}"
        if found.outcome == "spread":
            summary = (
                f"The loss, {self._ends(line).change}, is spread over the {some}. None of them "
                "alone is to blame."
            )
            return replace(answer, outcome="spread", summary=summary)
        if not (estimate := found.estimate):
            summary = f"{self.early_end} with {some} still in question. {_GO_ON}"
            return replace(answer, outcome="narrowed", summary=summary)
        answer = replace(answer, ratio=estimate.ratio, low=estimate.low, high=estimate.high)
        loss = Comparison(self.id, self.metric, answer.ratio, answer.low, answer.high, "slower")
        answer = replace(answer, notes=[*self._other_findings(line, found), *answer.notes])
        if found.at > found.before + 1:
            summary = (
                f"The loss, {loss.change}, came with one of the {some}. All but the last of "
                "them do not run, so the search cannot tell which."
            )
            return replace(answer, outcome="narrowed", summary=summary)
        summary = (
            f"{short(at)} is the first slower commit: {git.subject(self.origin, at)}\n"
            f"{loss.sentence('it', 'its parent')}"
        )
        if line.branch and line.branch.found:
            inner = self._blame(line.branch, answer)
            is_open = line.branch.search.ends is None or inner.outcome == "narrowed"
            unsure = [at] if is_open else []
            note = f"It came in with the merge {short(at)}."
            return replace(inner, candidates=inner.candidates + unsure, notes=[note, *inner.notes])
        if len(answer.candidates) > 1:
            branch = "is no slower by itself" if line.branch else "could not be searched"
            summary += f" It is a merge, whose branch {branch}."
        if files := git.changed_files(self.origin, before, at):
            summary += f"\nChanged: {listed(files)}"
        return replace(answer, outcome="found", commit=at, candidates=[at], summary=summary)

    def _other_findings(self, line: Line, found: commit_search.Found) -> Iterator[str]:
        levels, last = line.search.levels(), len(line.path) - 1
        limit, at = math.log(1 - self.threshold), line.path[found.at]
        if (earlier := levels[found.before]) < limit:
            yield f"The commits before it add up to {change(math.exp(earlier))}, in small parts."
        if (later := levels[last] - levels[found.at]) < limit:
            yield (
                f"Later commits add about {change(math.exp(later))}. To find them, bisect again "
                f"with --good {short(at)}."
            )
        ours = [pair for pair in self.pairs if (pair.a, pair.b) == (line.path[found.before], at)]
        yield from what_changed(ours, self.metric)

    def _ends(self, line: Line) -> Comparison:
        own = [p for p in self.pairs if (p.a, p.b) == (line.path[0], line.path[-1]) and p.ratio]
        row = Comparison(self.id, self.metric, base_trials=len(own), new_trials=len(own))
        row = replace(row, method=own[-1].method if own else None)
        if not (found := line.search.ends):
            return row
        verdict = found.verdict(self.threshold)
        return replace(row, ratio=found.ratio, low=found.low, high=found.high, verdict=verdict)

    def _probes(self, line: Line, *, on_branch: bool = False) -> Iterator[Probe]:
        levels, pairs, broken = line.search.levels(), line.search.pairs(), line.search.broken
        for position in sorted({*levels, *broken} - ({0} if on_branch else set())):
            yield Probe(
                commit=line.path[position],
                subject=git.subject(self.origin, line.path[position]),
                position=None if on_branch else position,
                ratio=None if position in broken else math.exp(levels[position]),
                pairs=pairs[position],
                message=broken.get(position),
            )
        if line.branch:
            yield from self._probes(line.branch, on_branch=True)
