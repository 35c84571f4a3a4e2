"""Try changes to a script's own code, and keep those that are faster and compute the same."""

from __future__ import annotations

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from tfbench_core.analysis import job_parts, same_results, step_rate
from tfbench_core.analysis.answers import CodeChange, Tuning
from tfbench_core.analysis.verdicts import THRESHOLD, Comparison
from tfbench_core.contract.check import Check
from tfbench_core.contract.errors import OutOfTime
from tfbench_core.contract.job import JOB_TIME
from tfbench_core.contract.result import HEADLINE, Result
from tfbench_core.experiments.tune import (
    confirmation,
    input_changes,
    loop_changes,
    patch_file,
    snippets,
)
from tfbench_core.experiments.tune.change import Change, Part
from tfbench_core.experiments.tune.edits import Edit, Prelude
from tfbench_core.experiments.tune.versions import CheckFailed, Versions
from tfbench_core.experiments.variants import Variants
from tfbench_core.results import extras
from tfbench_core.results.display import as_budget, duration
from tfbench_core.running import executor
from tfbench_core.running.budget import recurring_time
from tfbench_core.settings.allocator import SECONDS_PER_FAULT

_LEAST_EXPECTED, _WORTH_ADVICE = 0.025, 0.1
_CLEAR_GAIN, _LARGE_GAIN = 1.15, 1.5
_CALL_SECONDS = 1e-3  # about what Keras spends on a step beside the step itself
_LEAST_CHECK_SECONDS = 60.0


class ScriptSearch:
    """A greedy search, by expected gain. `start` is a trial of the script as it is."""

    def __init__(
        self, variants: Variants, versions: Versions, found: Tuning, start: Result, seconds: float
    ) -> None:
        """`seconds` is about what a pair of trials takes. Raises CheckFailed."""
        self._variants, self._versions, self._found = variants, versions, found
        self._budget, self._observer = variants.budget, variants.setup.observer
        self._start = self._best = start
        self._metric = JOB_TIME if start.value(JOB_TIME) else HEADLINE
        self._kept: list[tuple[Change, float]] = []
        self._pair_seconds, self._check_seconds = [seconds], 0.0
        self.patch: bytes | None = None
        self._observer.note("Recording its first batches and losses")
        self._original = self._check([], {})

    @property
    def best_so_far(self) -> str:
        return "; ".join(change.name for change, _ in self._kept)

    def run(self, cores: int, fixed: set[str]) -> None:
        sources, settings = self._versions.sources, self._start.settings
        step = step_rate.step_time(self._start) or 0.0
        changes = [
            *input_changes.propose(self._original, sources, executor.current.free_memory()),
            *loop_changes.propose(self._original, sources, settings, step - self._input_seconds),
            *(loop_changes.of_the_process(settings, cores) if sources.text(sources.script) else ()),
        ]
        changes = [each for each in changes if not each.settings.keys() & fixed]
        try:
            self._search([each for each in changes if not each.obstacle])
            for change in changes:
                if change.obstacle and self._expected(change) > _WORTH_ADVICE:
                    self._advise(change, f"It was not tried, because {change.obstacle}.")
            if self._kept:
                self._confirm()
        except OutOfTime:
            self._found.notes.append("The budget ended before an answer. Raise --budget.")

    def _search(self, pending: list[Change]) -> None:
        # A change may gain nothing only because something else holds the job up.
        retries: list[tuple[Change, float]] = []
        while True:
            pending += [change for change, gain in retries if self._gain > _LARGE_GAIN * gain]
            retries = [each for each in retries if each[0] not in pending]
            worthwhile = [each for each in pending if self._expected(each) > _LEAST_EXPECTED]
            if not worthwhile:
                return
            reserve, one = self._reserve(), self._pair + self._check_seconds
            if self._budget.left < one + reserve:
                untried = "; ".join(each.name for each in worthwhile)
                needed = as_budget(self._budget.spent + len(worthwhile) * one + reserve)
                self._found.notes.append(
                    f"The budget left untried: {untried}. {duration(reserve)} of it are kept for "
                    f"the confirmation. Try --budget {needed}."
                )
                return
            left = self._budget.left
            self._observer.expects(min(len(worthwhile) * one + reserve, left), left)
            # Stalls last about as long as an epoch, so they are what is left once that is short.
            others = [each for each in worthwhile if each.part != "stalls"]
            pending.remove(change := max(others or worthwhile, key=self._expected))
            if self._try(change) == "no gain":
                retries.append((change, self._gain))

    @property
    def _gain(self) -> float:
        return math.prod(ratio for _, ratio in self._kept)

    @property
    def _input_seconds(self) -> float:
        """About what the training input adds to a step now. The check run timed it as it was."""
        before, now = (step_rate.step_time(each) or 0.0 for each in (self._start, self._best))
        alone = [
            each.seconds_per_batch for each in self._original.pipelines if each.role == "train"
        ]
        saved = before - now if any(change.part == "input" for change, _ in self._kept) else 0.0
        return max(0.0, min(max(alone, default=before / 2), 0.9 * before) - saved)

    def _expected(self, change: Change) -> float:
        """Return the share of the job that a change is expected to save, after those kept."""
        kept = [each for each, _ in self._kept]
        job, step = self._best.trials[0].job, step_rate.step_time(self._best)
        if any(map(change.conflicts_with, kept)) or (change.needs and change.needs not in kept):
            return 0.0
        if not (job and step):
            return 0.0
        steps, validation = (job.parts[name] / job.seconds for name in ("steps", "validation"))
        waiting = min(0.9, self._input_seconds / step)
        shares: dict[Part, float] = {
            "input": steps * waiting,
            "validation_input": validation / 2,
            "validation": validation,
            "eager": steps * max(0.3, 1 - waiting),
            "dispatch": (steps + validation) * min(1 - waiting, _CALL_SECONDS / step),
            "model": (steps + validation) * (1 - waiting),
            "faults": job.page_faults * SECONDS_PER_FAULT / job.seconds,
            "stalls": (job.iterator_stalls or 0.0) / job.seconds,
        }
        return change.saves * shares[change.part]

    def _try(self, change: Change) -> str:
        changes = [*(each for each, _ in self._kept), change]
        self._observer.note(f"Trying: {change.name}")
        ratio = None
        if why := self._why_not_the_same(*_as_tried(changes)):
            outcome = "not the same"
            self._advise(change, f"It is not in the patch, because {why}.")
        else:
            ratio, result = self._time(changes)
            if ratio and 1 + THRESHOLD < ratio < _CLEAR_GAIN:  # One pair may be this far off.
                again, result = self._time(changes)
                ratio = again and math.sqrt(ratio * again)
            if not ratio:
                outcome = "no rate" if result.measured else result.status
            elif ratio <= 1 + THRESHOLD:
                outcome = "no gain"
            else:
                outcome = "kept"
                self._kept.append((change, ratio))
                self._best = result
        self._found.tried.append(
            {
                "set": dict(change.settings),
                "change": change.name,
                "exp_per_second": None,
                "ratio": ratio,
                "outcome": outcome,
            }
        )
        return outcome

    def _advise(self, change: Change, why: str) -> None:
        self._found.advice.append(f"{change.name}. {why}")

    def _check(self, edits: Sequence[Edit], settings: Mapping[str, Any]) -> Check:
        began = recurring_time()
        timeout = min(max(_LEAST_CHECK_SECONDS, 3 * self._pair), self._budget.left / 2)
        try:
            return self._versions.check(edits, settings, max(timeout, 1.0))
        finally:
            self._check_seconds = recurring_time() - began

    def _why_not_the_same(self, edits: Sequence[Edit], settings: Mapping[str, Any]) -> str | None:
        try:
            changed = self._check(edits, settings)
            if not (why := same_results.difference(self._original, changed)):
                return None
            again = self._check([], {})
        except CheckFailed as failure:
            return str(failure)
        if same_results.difference(self._original, again):
            return "it cannot be checked: with the same seeds, two runs of the script differ"
        return why

    def _time(self, changes: Sequence[Change]) -> tuple[float | None, Result]:
        """Let the last change take turns with those before it. Return its ratio and its result."""
        # The pool allocator lowers the variance between processes, unless it is what is tried.
        pool = self._variants.pools and "allocator" not in changes[-1].settings
        best, other = (
            self._variants.job(settings, edited=self._versions.files(edits), pool=pool)
            for edits, settings in map(_as_tried, (changes[:-1], changes))
        )
        seconds = self._variants.run_pair(best, other, self._budget)
        results = [best.result, other.result]
        if changes[-1].part != "stalls":
            results = job_parts.without_shared_stalls(*results)
        before, after = (each.value(self._metric) for each in results)
        doubts = extras.doubts(other.result)
        if not (before and after) or self._metric in doubts:
            self._variants.note(filter(None, [doubts.get(self._metric)]))
            return None, other.result
        self._pair_seconds.append(seconds)
        return before / after if self._metric == JOB_TIME else after / before, other.result

    @property
    def _pair(self) -> float:
        return statistics.median_high(self._pair_seconds[-3:])

    @property
    def _confirming_pairs(self) -> int:
        return 3 if self._gain > _LARGE_GAIN else 4

    def _reserve(self) -> float:
        """The seconds to keep for the confirmation."""
        return confirmation.MARGIN * (self._confirming_pairs * self._pair + self._check_seconds)

    def _confirm(self) -> None:
        """Compare the patched files with the user's, in new trials and with no flag of ours."""
        found, changes = self._found, [change for change, _ in self._kept]
        edits, process = _as_tried(changes)
        if process:
            lines = snippets.lines(process, self._best.settings)
            edits.append(Prelude(self._versions.sources.script, tuple(lines)))
            if why := self._why_not_the_same(edits, {}):
                found.notes.append(f"There is no patch, because with {self.best_so_far}, {why}.")
                return
        fitting = int(self._budget.left / (confirmation.MARGIN * self._pair))
        pairs = max(2, min(confirmation.MOST_PAIRS, fitting))
        plans = [
            self._variants.plan({}, edited=files, trials=pairs)
            for files in ({}, self._versions.files(edits))
        ]
        row, sides = confirmation.run(self._variants, plans, "the patch", pairs, self._metric)
        found.confirmation = replace(row, same_results=True)
        if row.verdict == "faster":
            self._recommend(row, changes, edits)
            self._note_job_times(sides.a.result, sides.b.result, row)
        else:
            found.notes.append(confirmation.why_not(row, f"this: {self.best_so_far}"))

    def _recommend(self, row: Comparison, changes: Sequence[Change], edits: Sequence[Edit]) -> None:
        found, sources = self._found, self._versions.sources
        assert row.ratio and row.low and row.high
        found.ratio, found.low, found.high, found.same_results = row.ratio, row.low, row.high, True
        found.changes = [CodeChange(c.title, c.where, ratio) for c, ratio in self._kept]
        self.patch = patch_file.diff(sources, sources.edited(edits))
        if all(change.settings for change in changes):
            found.best["set"] = {k: v for change in changes for k, v in change.settings.items()}
            found.flags = self._variants.as_flags(found.best["set"])
            found.code = snippets.lines(found.best["set"], self._best.settings)

    def _note_job_times(self, original: Result, patched: Result, row: Comparison) -> None:
        before, after = original.value(JOB_TIME), patched.value(JOB_TIME)
        if before and after:
            self._found.job_time = {"before": before, "after": after}
            if abs(math.log(before / after / (row.ratio or 1))) > THRESHOLD:
                self._found.notes.append(
                    "The job's times include stalls in closing iterators. The gain leaves them "
                    "out, since they come by luck."
                )


def _as_tried(changes: Sequence[Change]) -> tuple[list[Edit], dict[str, Any]]:
    """Return their edits, and the settings of those that have none."""
    settings = {k: v for change in changes if not change.edits for k, v in change.settings.items()}
    return [edit for change in changes for edit in change.edits], settings
