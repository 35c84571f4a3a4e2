"""Export one model to each runtime, and time them in turns."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from tfbench_core.analysis import ranking, runtime_ranking
from tfbench_core.analysis.answers import Latencies
from tfbench_core.catalog.entries import Entry
from tfbench_core.catalog.sources import exported_file
from tfbench_core.contract.arguments import accepted
from tfbench_core.contract.errors import UsageError
from tfbench_core.contract.runtime import Runtime
from tfbench_core.experiments import fairness
from tfbench_core.experiments.setup import Setup, save_answer
from tfbench_core.planning import machine
from tfbench_core.planning.plan import kinds, make_plan
from tfbench_core.results import latencies
from tfbench_core.running import executor, runner
from tfbench_core.running.job import Job
from tfbench_core.running.rounds import Rounds
from tfbench_core.settings import overrides
from tfbench_core.settings.backends import DEFAULT
from tfbench_core.settings.latency import PACE
from tfbench_core.settings.spelling import differences, spell
from tfbench_core.settings.table import DEFAULTS

TRIALS = 3
_HASH = re.compile(r"\b([0-9a-f]{7})[0-9a-f]{25,}\b")
_ROOM_FOR_WARM_UP = 38
_PATIENCE = 45.0  # Without --trials, no further round starts after this many seconds.


def latency(
    setup: Setup,
    *,
    other_files: Sequence[str] = (),
    runtimes: Sequence[str],
    trials: int | None,
    **flags: float | str | None,
) -> tuple[Latencies, int]:
    """The ranking and the exit code.

    `flags` are the settings that have a flag of their own. With no `trials`, time decides them.
    """
    comparison = _RuntimeComparison(setup, _entries(setup, other_files), runtimes, flags, trials)
    try:
        comparison.run()
    except BaseException:
        setup.observer.interrupted(comparison.answer())
        raise
    return comparison.answer(), comparison.exit_code()


def _entries(setup: Setup, other_files: Sequence[str]) -> list[Entry]:
    """Return the one model to export, or each signature of each exported file."""
    selectors = [setup.selector, *other_files]
    runtimes = [runtime for runtime, _ in setup.catalog.runtimes.values()]
    signature = setup.options.invocation().signature
    files = [exported_file.resolve(each, runtimes, signature) for each in selectors]
    if all(files):
        found = {(e.model_file, e.scenario.signature): e for entries in files for e in entries}
        setup.options.require_one_series(found)
        return list(found.values())
    if other_files:
        raise UsageError(
            f"Only exported files can be ranked together, and {selectors[files.index([])]} is not "
            "one. Give it to `tfbench latency` alone."
        )
    return [_select(setup)]


def _select(setup: Setup) -> Entry:
    """A family whose scenarios differ only in how they train stands for its plainest one."""
    family = setup.catalog.families.get(setup.selector.strip(), [])
    models = {spell({**e.scenario.options, "size": e.scenario.image_size}) for e in family}
    if len(models) != 1:
        return setup.entry()

    def plainness(entry: Entry) -> tuple[bool, int]:
        s = entry.scenario
        return s.precision != "fp32", len(differences(DEFAULTS, s.settings))

    return min(family, key=plainness)


class _RuntimeComparison:
    def __init__(
        self,
        setup: Setup,
        entries: Sequence[Entry],
        runtimes: Sequence[str],
        flags: Mapping[str, Any],
        trials: int | None,
    ) -> None:
        catalog, options, entry = setup.catalog, setup.options, entries[0]
        if entry.is_script:
            raise UsageError(
                f"{entry.id} is a script, which has no model to export until it has run. Let it "
                'call model.save("model.keras"), and give that file to `tfbench latency`.'
            )
        flags = {key: value for key, value in flags.items() if value is not None}
        self._setup, self._entry, self._trials = setup, entry, trials
        self._notes: list[str] = []
        valid = kinds(catalog, entry)
        unambiguous = partial(overrides.unambiguous, scenario=entry.scenario)
        given = overrides.parse({**options.set, **unambiguous(flags)}, valid)
        names = [overrides.parse({"settings.runtime": n}, valid)["runtime"] for n in runtimes]
        self._named = list(dict.fromkeys(filter(None, [*names, given.pop("runtime", None)])))
        own = [each.scenario.runtime for each in entries] if entry.model_file else catalog.runtimes
        chosen = [catalog.runtimes[str(name)][0] for name in self._named or own]
        options = replace(*fairness.options([options], PACE), pool=False, resumable=False)
        options = replace(options, trials=trials or 1, count_flops=None)
        if len({each.name for each in chosen}) > 1:
            options = replace(options, **self._equalising(chosen, given))
        cells = list(self._cells(chosen[:1] if len(entries) > 1 else chosen, given))
        if len(entries) > 1 and not self._named:  # Each file has its own runtime.
            cells = [{k: v for k, v in each.items() if k != "runtime"} for each in cells]
        self.plans = [
            make_plan(catalog, each, replace(options, set=unambiguous(cell)))
            for each in entries
            for cell in cells
        ]
        files = [each.model_file or "" for each in entries]
        self._titles = _titles(files) if len(set(files)) > 1 else {}
        if self.plans[0].scenario.request_rate:
            self._notes.append("Requests per second are what each could serve, not what was sent.")
        self._rounds = Rounds(self.plans, metric=latencies.metric(50))
        self._jobs = setup.jobs(*self.plans)

    def _equalising(self, chosen: Sequence[Runtime], given: dict[str, Any]) -> dict[str, Any]:
        """Return the options for equal threads. If a runtime needs the CPU, `given` gets it."""
        cpu_only = [each.name for each in chosen if not accepted(each.load, ["device"])]
        if cpu_only and "device" not in given and machine.glance().gpus:
            given["device"] = "cpu"
            self._notes.append(
                f"All ran on the CPU, as {cpu_only[0]} does. To rank on the GPU, leave it out of "
                "--runtime."
            )
        varied = ["backend" if given.get("backend", DEFAULT) != DEFAULT else "runtime"]
        return {"threads": fairness.equalising(varied)["threads"]}

    def _cells(self, chosen: Sequence[Runtime], given: dict[str, Any]) -> Iterator[dict[str, Any]]:
        """A setting that only some runtimes have goes to those. The plan refuses the rest."""
        quantize = given.pop("quantize", None)
        uncommon = {key for key in given if any(key in each.settings for each in chosen)}
        for key in sorted(uncommon):
            if len(takers := [each.name for each in chosen if key in each.settings]) < len(chosen):
                self._notes.append(f"{key} acts on {' and '.join(takers)} only.")
        can = [each for each in chosen if quantize in each.quantize] or chosen
        for runtime in chosen:
            kept = {k: v for k, v in given.items() if k not in uncommon or k in runtime.settings}
            yield {**kept, "runtime": runtime.name}
            if quantize and runtime in can:
                yield {**kept, "runtime": runtime.name, "quantize": quantize}

    def run(self) -> None:
        began, wanted = executor.current.clock(), self._trials or TRIALS
        with runner.finishing(*self._jobs):
            while pending := {
                job: self._row(job).label for job in self._jobs if job.missing(wanted)
            }:
                self._setup.run_round(self._rounds, pending, wanted)
                if not self._trials and executor.current.clock() - began > _PATIENCE:
                    break

    def _row(self, job: Job) -> runtime_ranking.RuntimeRow:
        file = job.plan.entry.model_file
        row = runtime_ranking.describe(job.result, job.folder if job.saved else None, file)
        return replace(row, model=self._titles.get(file or ""))

    def answer(self) -> Latencies:
        results = [job.result for job in self._jobs]
        rows = list(map(self._row, self._jobs))
        rows = runtime_ranking.ranked(rows, results, in_turns=self._rounds.method == "turns")
        shown = next((each.settings for each in results if each.measured), {})
        notes = [*self._notes, *_caveats(rows)]
        if self._titles and len({row.request_shapes for row in rows if row.rank}) > 1:
            notes.append("The files take requests of different shapes, so they do different work.")
        sizes = {row.batch_size for row in rows} - {None}
        if len(self.plans) > 1:
            notes += self._rounds.notes
        found = Latencies(
            id=self._entry.id,
            rows=rows,
            batch_size=sizes.pop() if len(sizes) == 1 else None,
            data=shown.get("data"),
            request_rate=self.plans[0].scenario.request_rate,
            method=self._rounds.method,
            scaled=results[0].scaled,
            notes=notes,
        )
        save_answer(found, self._jobs)
        return found

    def exit_code(self) -> int:
        statuses = [job.result.status for job in self._jobs if not self._is_excused(job)]
        unsaved = ["error" for job in self._jobs if not job.saved]
        return ranking.exit_code([*statuses, *unsaved])

    def _is_excused(self, job: Job) -> bool:
        """It is no failure if the model cannot have a format that the user did not ask for."""
        asked = self._named or job.plan.scenario.quantize
        return not asked and (job.cause == "cannot_serve" or job.result.status == "skipped")


def _titles(files: Sequence[str]) -> dict[str, str]:
    """Name each file by as much of its path as tells it from the others."""
    common = os.path.commonpath([os.path.dirname(each) for each in files])
    paths = {each: os.path.relpath(each, common) for each in files}
    for names in (map(os.path.basename, files), (_HASH.sub(r"\1", paths[each]) for each in files)):
        if len(set((titles := dict(zip(files, names, strict=True))).values())) == len(paths):
            return titles
    return paths


def _caveats(rows: Sequence[runtime_ranking.RuntimeRow]) -> Iterator[str]:
    least = latencies.LEAST_REQUESTS[99]
    if short := [row.label for row in rows if row.requests and row.requests < least]:
        yield (
            f"A p99 needs {least} requests, and {', '.join(short)} had fewer. "
            f"--set steps={least + _ROOM_FOR_WARM_UP} times enough."
        )
    if sum(row.rank is not None for row in rows) > 1 and rows[0].tie is None and rows[0].trials < 2:
        yield f"One trial gives no interval, so close ranks may be ties. Use --trials {TRIALS}."
