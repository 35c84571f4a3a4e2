"""Export one model to each runtime, and time them in turns."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from tfbench_core.analysis import ranking, runtime_ranking
from tfbench_core.analysis.answers import Latencies
from tfbench_core.catalog.entries import Entry
from tfbench_core.contract.errors import UsageError
from tfbench_core.contract.runtime import Runtime
from tfbench_core.experiments import fairness
from tfbench_core.experiments.setup import Setup, save_answer
from tfbench_core.planning.plan import kinds, make_plan
from tfbench_core.results import latencies
from tfbench_core.running import executor, runner
from tfbench_core.running.job import Job
from tfbench_core.running.rounds import Rounds
from tfbench_core.settings import overrides
from tfbench_core.settings.latency import PACE
from tfbench_core.settings.spelling import differences, spell
from tfbench_core.settings.table import DEFAULTS

TRIALS = 3
_ROOM_FOR_WARM_UP = 38
_PATIENCE = 45.0  # Without --trials, no further round starts after this many seconds.


def latency(
    setup: Setup,
    *,
    runtimes: Sequence[str],
    trials: int | None,
    **flags: float | str | None,
) -> tuple[Latencies, int]:
    """The ranking and the exit code.

    `flags` are the settings that have a flag of their own. With no `trials`, time decides them.
    """
    comparison = _RuntimeComparison(setup, runtimes, flags, trials)
    try:
        comparison.run()
    except BaseException:
        setup.observer.interrupted(comparison.answer())
        raise
    return comparison.answer(), comparison.exit_code()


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
        self, setup: Setup, runtimes: Sequence[str], flags: Mapping[str, Any], trials: int | None
    ) -> None:
        catalog, options, entry = setup.catalog, setup.options, _select(setup)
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
        own = [entry.scenario.runtime] if entry.model_file else catalog.runtimes
        chosen = [catalog.runtimes[str(name)][0] for name in self._named or own]
        options = replace(*fairness.options([options], PACE), pool=False)
        options = replace(options, trials=trials or 1, count_flops=None)
        self.plans = [
            make_plan(catalog, entry, replace(options, set=unambiguous(each)))
            for each in self._cells(chosen, given)
        ]
        if self.plans[0].scenario.request_rate:
            self._notes.append("Requests per second are what each could serve, not what was sent.")
        self._rounds = Rounds(self.plans, metric=latencies.metric(50))
        self._jobs = setup.jobs(*self.plans)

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
            while pending := {job: _name(job) for job in self._jobs if job.missing(wanted)}:
                self._setup.run_round(self._rounds, pending, wanted)
                if not self._trials and executor.current.clock() - began > _PATIENCE:
                    break

    def answer(self) -> Latencies:
        results = [job.result for job in self._jobs]
        rows = [
            runtime_ranking.describe(
                job.result, job.folder if job.saved else None, self._entry.model_file
            )
            for job in self._jobs
        ]
        rows = runtime_ranking.ranked(rows, results, in_turns=self._rounds.method == "turns")
        shown = next((each.settings for each in results if each.measured), {})
        notes = [*self._notes, *_caveats(rows)]
        if len(self.plans) > 1:
            notes += self._rounds.notes
        found = Latencies(
            id=self._entry.id,
            rows=rows,
            batch_size=shown.get("batch_size"),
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


def _name(job: Job) -> str:
    return " ".join(filter(None, (job.plan.scenario.runtime, job.plan.scenario.quantize)))


def _caveats(rows: Sequence[runtime_ranking.RuntimeRow]) -> Iterator[str]:
    least = latencies.LEAST_REQUESTS[99]
    if short := [row.label for row in rows if row.requests and row.requests < least]:
        yield (
            f"A p99 needs {least} requests, and {', '.join(short)} had fewer. "
            f"--set steps={least + _ROOM_FOR_WARM_UP} times enough."
        )
    if sum(row.rank is not None for row in rows) > 1 and rows[0].tie is None:
        yield f"One trial gives no interval, so close ranks may be ties. Use --trials {TRIALS}."
