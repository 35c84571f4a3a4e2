"""Search for faster settings within a budget, then confirm the winner in new trials."""

from __future__ import annotations

import math
import statistics
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tfbench_core.analysis import step_rate
from tfbench_core.analysis.answers import Tuning
from tfbench_core.analysis.job_parts import without_shared_stalls
from tfbench_core.analysis.verdicts import THRESHOLD
from tfbench_core.contract.errors import BenchmarkError, UsageError
from tfbench_core.contract.result import Result
from tfbench_core.experiments import fairness
from tfbench_core.experiments.setup import save_answer
from tfbench_core.experiments.tune import confirmation, order, patch_file, snippets
from tfbench_core.experiments.tune.script_search import ScriptSearch
from tfbench_core.experiments.tune.versions import CheckFailed, Versions
from tfbench_core.experiments.variants import Variants, require_steps
from tfbench_core.results import extras, identity
from tfbench_core.running import executor
from tfbench_core.running.budget import recurring_time
from tfbench_core.settings.backends import BACKENDS
from tfbench_core.settings.spelling import spell
from tfbench_core.settings.table import DEFAULTS
from tfbench_core.settings.workloads import workload_of

_LEAST_PAIRS = 3  # an interval from two pairs is too wide to confirm anything
_CONFIRMING = replace(fairness.THOROUGH, most=5.0)
_PAIR_TO_ONE = 1.5  # two sides start at once, but are timed one after the other
_MEMORY_SHARE = 0.8
_ON_ANY_BACKEND = "steps_per_call", "allocator", "precision"


@dataclass(frozen=True)
class _Point:
    """Changes to the starting point, and their trial. Timing it in a pair takes `cost` seconds.

    `ratio` is its rate over that of the point that it took turns with.
    """

    changes: dict[str, Any]
    result: Result
    cost: float
    ratio: float | None = None

    @property
    def step(self) -> float:
        return require_steps(self.result, "The starting point")

    @property
    def settings(self) -> dict[str, Any]:
        """The settings in effect. A user's loop is taken to apply those that nothing confirmed."""
        found = identity.of(self.result)
        planned = found.asked | found.scaled
        return {k: v if k in found.used else planned[k] for k, v in self.result.settings.items()}


class Tuner:
    """A greedy search: a change stays if it is over the threshold faster than the best so far."""

    def __init__(self, variants: Variants, searched: set[str]) -> None:
        self._variants, self._searched = variants, searched
        self._searches_batches = "batch_size" in searched
        self._observer = variants.setup.observer
        self._budget = variants.budget
        self._best_rate = 0.0
        self._fixed = set(variants.given) | ({"workload"} - searched)
        self._base: dict[str, Any] = {}
        self._costs: list[float] = []
        self._script_search: ScriptSearch | None = None
        self._root = Path()
        self._found = Tuning(id=variants.start.id, notes=variants.notes)

    def run(self, *, edits_code: bool, patch: Path | None) -> Tuning:
        found = self._found
        others = self._other_backends() if "backend" in self._searched else []
        space = self._begin()
        try:
            if not (edits_code and self._search_code(space)):
                self._search(space, others)
        except KeyboardInterrupt:
            best = self._variants.as_flags(self._best.changes)
            best = self._script_search.best_so_far if self._script_search else best
            so_far = f" The best so far, {best}, is not confirmed." if best else ""
            found.notes.append(f"The search was interrupted.{so_far}")
            self._observer.interrupted(found)
            raise
        finally:
            save_answer(found, self._variants.jobs)
        if text := self._script_search and self._script_search.patch:
            found.patch = text.decode(errors="replace")
            if patch:
                patch_file.write(patch, text)
                found.notes.append(
                    f"To make these changes: {patch_file.command(patch, self._root)}"
                )
        elif patch and patch.exists():
            found.notes.append(f"{patch} is from an earlier run, and was left as it is.")
        return found

    def _search_code(self, space: order.SearchSpace) -> bool:
        """Return False if the script's results cannot be checked, so that no edit may be tried."""
        with closing(Versions(self._variants)) as versions:
            start, found = self._start, self._found
            try:
                self._script_search = ScriptSearch(
                    self._variants, versions, found, start.result, start.cost
                )
            except CheckFailed as failure:
                found.notes.append(
                    "Only settings were tried, because the script's results cannot be checked: "
                    f"cut down to a few steps, {failure}."
                )
                return False
            self._script_search.run(space.cores, set(space.fixed))
            self._root = versions.sources.root
        return True

    def _search(self, space: order.SearchSpace, others: list[str]) -> None:
        kept_for_batches = (
            (self._budget.left - self._reserve()) / 2 if self._searches_batches else 0.0
        )
        self._search_switches(
            space, kept_for_batches + len(others) * self._reserve() / _LEAST_PAIRS
        )
        self._search_backends(others)
        if self._searches_batches:
            self._search_batches()
        if self._best is not self._start:
            self._confirm()

    def _begin(self) -> order.SearchSpace:
        variants, notes = self._variants, self._found.notes
        if workload_of(variants.start.scenario).scores:
            variants.use_engine_loop()
            self._fixed.add("workload")
            notes.append(f"It timed some steps of workload={variants.given['workload']}.")
        if variants.own_workload:
            self._fixed |= {"workload", "steps_per_call"}
        support = BACKENDS[variants.start.scenario.backend]
        self._fixed |= set(DEFAULTS) - set(support.settings)
        self._fixed |= set() if support.has("train") else {"workload"}
        if not variants.pools:
            self._fixed.add("allocator")
        self._start = self._best = start = self._run_as_given()
        self._log(start, "start")
        self._fixed |= set(start.result.extras.get(extras.FIXED, ()))
        if self._searches_batches and "batch_size" in self._fixed:
            raise UsageError(
                "The script makes its own batches, so their size cannot be searched. Give it as "
                'an argument of the script: tfbench sweep --vary "args=--batch 32,--batch 64".'
            )
        self._found.scaled = start.result.scaled
        if (
            start.settings["eager"]
            and support.has("train")
            and not variants.is_fixed({"eager": False})
        ):
            notes.append("It runs eagerly, which rules out XLA. Try again with --set eager=false.")
        longest_call = step_rate.timed_steps(start.result.trials[0]) / step_rate.LEAST_CALLS
        most = longest_call if variants.given.keys() & {"steps", "epochs"} else math.inf
        cpus = map(start.result.environment.get, ("cpu_threads", "cpu_quota"))
        return order.SearchSpace(
            step=start.step,
            per_call=step_rate.steps_per_call(start.step, most),
            cores=math.ceil(min(filter(None, cpus), default=1)),
            fixed=self._fixed,
            precision="precision" in self._searched,
            faults=(start.result.value("page_faults_per_step") or 0) > step_rate.MANY_FAULTS,
        )

    def _run_as_given(self) -> _Point:
        """The starting point alone, as the user has it."""
        while True:
            began, timeout = recurring_time(), self._timeout(self._budget.left)
            self._observer.note(f"Timing {spell(self._base) or 'your settings'}")
            result = self._variants.run(self._base, timeout=timeout).result
            point = _Point({}, result, _PAIR_TO_ONE * (recurring_time() - began))
            smaller = point.settings["batch_size"] // 2
            if not (self._searches_batches and result.status == "oom" and smaller):
                break
            self._log(point, "oom")
            self._base = {"batch_size": smaller}
        if result.status == "timeout" and self._budget.left <= 0:
            raise BenchmarkError(
                f"One trial of {self._found.id} outlasted the budget. Raise "
                "--budget, or shorten the trials with --set steps=N."
            )
        require_steps(result, "The starting point")
        if self._base:
            self._found.notes.append(
                "The given batch does not fit, so the starting point has "
                f"{self._variants.as_flags(self._base)}. "
                "Keep that unless the flags give another size."
            )
        self._costs.append(point.cost)
        return point

    def _search_switches(self, space: order.SearchSpace, kept: float) -> None:
        start, seen = self._start.settings, [self._start.changes]
        asked: list[dict[str, Any]] = []
        while True:
            # A pool allocator that only served to lower the noise is not one of the settings.
            allocator = (self._start.result.settings | self._best.changes)["allocator"]
            options = order.candidates(space, start, self._best.settings | {"allocator": allocator})
            fresh = [each for each in options if each not in asked]
            if not fresh:
                return
            asked.append(fresh[0])
            changes = {k: v for k, v in (self._best.changes | fresh[0]).items() if start[k] != v}
            if changes in seen:
                continue
            seen.append(changes)
            if not self._variants.allows(changes):
                note = f"Not tried, as it conflicts with other settings: {spell(fresh[0])}."
                self._found.notes.append(note)
                continue
            to_come = len(fresh) * self._pair_cost() + self._reserve() + kept
            self._observer.expects(min(to_come, self._budget.left), self._budget.left)
            if self._try(changes, kept) is None:
                keys = ", ".join(dict.fromkeys(key for each in fresh for key in each))
                self._found.notes.append(
                    f"The budget left untried: {keys}. A try takes {self._pair_cost():.0f} s, and "
                    f"confirming a gain takes {_LEAST_PAIRS} times that. Raise --budget."
                )
                return

    def _other_backends(self) -> list[str]:
        """Raises UsageError if the plan refuses them all, which then says why."""
        names = [name for name in BACKENDS if name != self._variants.start.scenario.backend]
        if not any(self._variants.allows({"backend": name}) for name in names):
            self._variants.plan({"backend": names[0]})
        return names

    def _search_backends(self, names: list[str]) -> None:
        """Try each against the best so far, keeping the changes that apply on any back end."""
        for name in names:
            changes = {k: v for k, v in self._best.changes.items() if k in _ON_ANY_BACKEND}
            changes["backend"] = name
            may_compile = BACKENDS[name].compiles_by_default and "xla" not in self._variants.given
            if may_compile and self._variants.allows(changes | {"xla": True}):
                changes["xla"] = True  # the code may have switched it off for TensorFlow's sake
            if not self._variants.allows(changes):
                self._found.notes.append(f"Not tried, as it lacks a setting: backend={name}.")
            elif (point := self._try(changes)) is None:
                self._found.notes.append(f"The budget left untried: backend={name}.")
            elif point.result.message:
                self._found.notes.append(f"backend={name}: {point.result.message}")

    def _search_batches(self) -> None:
        fits, fails, why = self._best, None, "a larger one runs out of memory"
        size = fits.settings["batch_size"]
        peaks = {size: fits.result.value("peak_host_memory") or 0.0}
        while batch := order.next_batch(size, fails, fits.step):
            # The kernel may answer a lack of host memory by ending some other program.
            if order.expected_memory(peaks, batch) > _MEMORY_SHARE * executor.current.free_memory():
                fails, why = batch, "a larger one would take most of the host's free memory"
                continue
            changes = fits.changes | {"batch_size": batch}
            if not self._variants.allows(changes):
                why = "the scenario refuses a larger one"
                break
            if (point := self._try(changes)) is None or point.result.status == "timeout":
                why = "the budget ended the search, so a larger one may fit"
                break
            if point.result.status == "oom":
                fails, why = batch, "a larger one runs out of memory"
            elif self._problem(point):
                why = f"batch_size={batch} gave: {self._problem(point)}"
                break
            else:
                fits, size = point, batch
                peaks[size] = point.result.value("peak_host_memory") or 0.0
        self._found.largest_batch_size = size
        self._found.notes.append(f"The largest batch that ran is {size}: {why}.")

    def _try(self, changes: dict[str, Any], kept: float = 0.0) -> _Point | None:
        """Let a candidate take turns with the best so far. None if the budget has no room."""
        # With nothing to confirm, a gain that stays unconfirmed is worth more than unused time.
        room = self._budget.left - kept - (0 if self._best is self._start else self._reserve())
        if room < self._pair_cost():
            return None
        # The pool allocator lowers the variance between processes, so both sides get it,
        # unless it is what is being tried.
        about_pool = changes.get("allocator") != self._best.changes.get("allocator")
        options = {"pool": self._variants.pools and not about_pool, "timeout": self._timeout(room)}
        best, other = (
            self._variants.job(self._base | each, **options)
            for each in (self._best.changes, changes)
        )
        self._observer.note(f"Trying {spell(changes)}")
        seconds = self._variants.run_pair(best, other)
        rates = [each.value() for each in without_shared_stalls(best.result, other.result)]
        ratio = rates[1] / rates[0] if rates[0] and rates[1] else None
        point = _Point(changes, other.result, seconds, ratio)
        if ratio:
            self._costs.append(point.cost)
        if best.failed:
            outcome = f"the best so far ended as {best.result.status}"
        elif problem := self._problem(point):
            outcome = problem
        elif (ratio or 0) <= 1 + THRESHOLD:
            outcome = "no gain"
        else:
            outcome, self._best = "kept", point
        self._log(point, outcome)
        return point

    def _problem(self, point: _Point) -> str | None:
        result = point.result
        if not result.value():
            return result.status if not result.measured else "no rate"
        ignored = [key for key, value in point.changes.items() if point.settings[key] != value]
        ignored += [key for key in result.scaled if key not in self._start.result.scaled]
        return f"{', '.join(dict.fromkeys(ignored))} not as asked" if ignored else None

    def _confirm(self) -> None:
        """Compare the winner with the user's own settings, allocator included, in new trials."""
        start, best, found = self._start, self._best, self._found
        flags = self._variants.as_flags(best.changes)
        pairs = min(confirmation.MOST_PAIRS, int(self._budget.left / self._pair_cost()))
        if pairs < _LEAST_PAIRS:
            found.notes.append(f"There was no time left to confirm {flags}. Raise --budget.")
            return
        # Naming a scaled value on both sides keeps them equally scaled.
        pinned = {k: start.settings[k] for k in best.changes if k in start.result.scaled}
        options: dict[str, Any] = {"trials": pairs, "timeout": self._timeout(self._budget.left)}
        if self._budget.left > pairs * (self._pair_cost() + 2 * _CONFIRMING.most):
            options["pace"] = _CONFIRMING
        plans = [
            self._variants.plan(self._base | each, **options) for each in (pinned, best.changes)
        ]
        row, _ = confirmation.run(self._variants, plans, spell(best.changes), pairs)
        found.confirmation = row
        if row.verdict == "faster" and row.ratio and row.low and row.high:
            found.best["set"] = changes = self._base | best.changes
            found.ratio, found.low, found.high = row.ratio, row.low, row.high
            found.flags = self._variants.as_flags(changes)
            found.code = snippets.lines(changes, best.settings)
            return
        found.notes.append(confirmation.why_not(row, flags))

    def _log(self, point: _Point, outcome: str) -> None:
        """A rate is given at the machine's first speed, so that it agrees with its ratio."""
        rate = self._best_rate * point.ratio if point.ratio else point.result.value()
        if outcome in ("start", "kept"):
            self._best_rate = rate or 0.0
        self._found.tried.append(
            {
                "set": self._base | point.changes,
                "exp_per_second": rate,
                "ratio": point.ratio,
                "outcome": outcome,
            }
        )

    def _timeout(self, room: float) -> float:
        return max(0.1, min(room, self._variants.options.timeout or room))

    def _pair_cost(self) -> float:
        """The seconds that a pair takes. Recent pairs count, as the machine may be busier now."""
        return max(self._best.cost, statistics.median_low(self._costs[-3:]))

    def _reserve(self) -> float:
        """The seconds to keep for confirming the winner."""
        return confirmation.MARGIN * _LEAST_PAIRS * self._pair_cost()
