"""Plan every cell of a grid before any work, then run the cells' trials in turns."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import Any

from tfbench_core.analysis import ranking
from tfbench_core.analysis.answers import Ranking
from tfbench_core.analysis.job_parts import without_shared_stalls
from tfbench_core.catalog.entries import Entry
from tfbench_core.contract.errors import UsageError
from tfbench_core.experiments import fairness
from tfbench_core.experiments.setup import Setup, save_answer
from tfbench_core.planning.plan import Plan, kinds, make_plan
from tfbench_core.results.names import RESULT_FILE
from tfbench_core.results.text import count
from tfbench_core.running.job import Job
from tfbench_core.running.rounds import Rounds
from tfbench_core.settings import overrides
from tfbench_core.settings.spelling import describe_changes, spell

TRIALS = 3
MOST_CELLS = 1000
# These answer the sweep's question. Any other status but "ok" is a failure to answer it.
_EXPECTED = ("oom", "conflict", "duplicate")

Axes = Sequence[tuple[str, Sequence[Any]]]


def sweep(setup: Setup, vary: Axes) -> tuple[Ranking, int]:
    """The ranking and the exit code."""
    grid = Grid(setup, vary)
    jobs, wanted = setup.jobs(*(plan for _, plan in grid.planned)), setup.options.trials
    names = {job: spell(values) for job, (values, _) in zip(jobs, grid.planned, strict=True)}

    def conclude() -> Ranking:
        for job in jobs:
            job.finish(interrupted=job.missing(wanted) > 0)
        save_answer(answer := grid.rank(jobs), jobs)
        return answer

    try:
        while pending := {job: names[job] for job in jobs if job.missing(wanted)}:
            setup.run_round(grid.rounds, pending, wanted)
    except BaseException:
        setup.observer.interrupted(conclude())
        raise
    answer = conclude()
    statuses = [cell.status for cell in answer.cells if cell.status not in _EXPECTED]
    statuses += ["error" for job in jobs if job.is_chief and not job.saved]
    return answer, ranking.exit_code(statuses)


def _parse_axes(setup: Setup, entry: Entry, vary: Axes) -> dict[str, list[Any]]:
    """Each key with its values in their canonical form."""
    if (cells := math.prod(len(words) for _, words in vary)) > MOST_CELLS:
        raise UsageError(
            f"This grid has {cells:,} cells, and the limit is {MOST_CELLS:,}. Vary fewer settings "
            "or values at a time."
        )
    valid = kinds(setup.catalog, entry)
    fixed = overrides.parse(setup.options.set, valid)
    axes: dict[str, list[Any]] = {}
    for typed, words in vary:
        parsed = [overrides.parse({typed: word}, valid).popitem() for word in words]
        if not parsed:
            raise UsageError(f"{typed} has no values to try. Give it two or more.")
        key, values = parsed[0][0], [value for _, value in parsed]
        if key in axes or key in fixed:
            raise UsageError(f"{key} is given twice. Put all of its values into one --vary.")
        if len(set(values)) < len(values):
            raise UsageError(f"--vary {key} repeats a value. For more samples, use --trials.")
        axes[key] = values
    return axes


class Grid:
    """The plan of each cell. It writes nothing, and raises UsageError if no cell is valid."""

    def __init__(self, setup: Setup, vary: Axes) -> None:
        catalog, entry = setup.catalog, setup.entry()
        axes = _parse_axes(setup, entry, vary)
        (options,) = fairness.options([setup.options], fairness.THOROUGH)
        options = replace(options, pool=False, **fairness.equalising(axes.keys()))
        self.id = entry.id
        self.not_run: list[ranking.RankedCell] = []
        self.planned: list[tuple[dict[str, Any], Plan]] = []
        for combination in product(*axes.values()):
            values = dict(zip(axes, combination, strict=True))
            typed = overrides.unambiguous(values, entry.scenario)
            try:
                plan = make_plan(catalog, entry, replace(options, set={**options.set, **typed}))
            except UsageError as error:
                self.not_run.append(
                    ranking.RankedCell(set=values, status="conflict", message=str(error))
                )
            else:
                self._add(values, plan)
        if not self.planned:
            raise UsageError(self.not_run[0].message)
        self.rounds = Rounds([plan for _, plan in self.planned])
        size = f"{count(len(self.planned), 'cell')} of {count(options.trials, 'trial')}"
        setup.observer.note(f"Sweeping {entry.id}: {size}")
        for values, plan in self.planned:
            if plan.scaled and not plan.refusal:
                changes = describe_changes(plan.scaled)
                setup.observer.note(f"{spell(values)} is scaled down: {changes}")

    def _add(self, values: dict[str, Any], plan: Plan) -> None:
        for earlier, other in self.planned:
            if other.scenario == plan.scenario and not (plan.refusal or other.refusal):
                needs = "; ".join(dict.fromkeys([*plan.needs, *other.needs]))
                why = f"Here it is the same run as {spell(earlier)}{needs and f' ({needs})'}."
                row = ranking.RankedCell(
                    set=values, status="duplicate", message=why, scaled=plan.scaled
                )
                self.not_run.append(row)
                return
        self.planned.append((values, plan))

    def rank(self, jobs: Sequence[Job]) -> Ranking:
        cells = []
        results = without_shared_stalls(*(job.result for job in jobs))
        for (values, _), job, result in zip(self.planned, jobs, results, strict=True):
            cells.append(cell := ranking.describe(values, result))
            cell.row.result = str(job.folder / RESULT_FILE) if job.saved and job.folder else None
        ranking.rank(cells, in_turns=self.rounds.method == "turns")
        rows = [
            cell.row for cell in sorted(cells, key=lambda cell: (not cell.row.rank, -cell.rate))
        ]
        notes = [*ranking.caveats(cells), *self.rounds.notes]
        notes += fairness.short_trials(cell.result for cell in cells)
        return Ranking(self.id, rows + self.not_run, notes, self.rounds.method)
