"""`ab`: from a selector and two sets of options to a verdict for each scenario."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, replace
from functools import partial
from typing import Any

from tfbench_core.analysis.compare import failure
from tfbench_core.analysis.sides import WORKING_TREE, Compared, named
from tfbench_core.analysis.verdicts import Comparison, Method
from tfbench_core.catalog.entries import Entry
from tfbench_core.catalog.selectors import select
from tfbench_core.contract.errors import UsageError
from tfbench_core.experiments import fairness
from tfbench_core.experiments.ab import base as old_side
from tfbench_core.experiments.ab.pairs import Interleaving, refusal
from tfbench_core.experiments.ab.sides import Sides
from tfbench_core.experiments.revisions.old_code import OldCode, Revision
from tfbench_core.experiments.setup import Setup
from tfbench_core.planning.options import RunOptions
from tfbench_core.planning.plan import make_plan
from tfbench_core.results import extras, identity
from tfbench_core.running import runner
from tfbench_core.running.budget import Budget
from tfbench_core.running.job import Job

BUDGET = 600.0


def ab(
    setup: Setup,
    sides: Sequence[RunOptions],
    *,
    base: str | None,
    allow_new: bool,
    budget: float | None,
    pairs: int | None,
    metric: str,
    threshold: float,
    method: Method | None,
    explain: bool,
) -> list[Compared]:
    """`sides` are the options of A and B. With `base`, A runs the code of that git revision."""
    catalog, selector, observer = setup.catalog, setup.selector, setup.observer
    if allow_new and base is None:
        raise UsageError("--allow-new is about code that --base lacks. Give --base too.")
    if budget is None and pairs is None:
        budget = BUDGET
    whole, judged = Budget(budget), {"metric": metric, "threshold": threshold, "method": method}
    sides = fairness.options(sides, fairness.THOROUGH, metric)
    # More than one trial, so that settings which several trials cannot share are refused.
    a_options, b_options = (
        replace(
            side,
            trials=max(pairs or 0, 2),
            names_files=base is not None,
            profile=explain,
            seeds=True,
            resumable=False,
        )
        for side in sides
    )
    old = new = select(catalog, [selector], b_options.invocation())
    b_options.require_one_series(new)
    rows: list[Compared] = []
    found = None
    with ExitStack() as stack:
        if base is not None:
            code = OldCode(catalog, selector, new, a_options)
            found = old_side.enter(code, base, catalog, stack, allow_new=allow_new)
            old, a_options = (found.entries, found.options) if found else ([], a_options)
            if found and found.tree.is_unchanged():
                observer.warning(f"Your tracked files are the same as at {base}.")
        elif a_options.invocation() != b_options.invocation():
            old = select(catalog, [selector], a_options.invocation())
        each_sides = _sides(setup, old, new, a_options, b_options, judged)
        if budget and any(job.plan.place for each in each_sides for job in (each.a, each.b)):
            raise UsageError(
                "Hosts of a cluster must stop together. Give --trials and no --budget."
            )
        checks: dict[str, Any] = {}
        if found:
            checks["objection"] = partial(old_side.objection, found)
            checks["remark"] = partial(old_side.explain, found)
        for done, both in enumerate(each_sides):
            observer.planned(both.b.plan)
            if base is None and not identity.against_resuming(both.a.identity, both.b.identity):
                observer.warning(
                    "The sides are the same, so this measures only the machine's noise."
                )
            share = budget and max(0.0, whole.left) / (len(each_sides) - done)
            comparison = Interleaving(
                both,
                Budget(share),
                observer,
                length=fairness.TrialLength(share or BUDGET),
                pairs=pairs,
                scenarios=len(each_sides),
                **checks,
            )
            try:
                comparison.run()
            except KeyboardInterrupt:
                observer.interrupted([*rows, _named(comparison.row, both, found)])
                raise
            rows.append(_named(comparison.row, both, found))
    a_ids, b_ids = {entry.id for entry in old}, {entry.id for entry in new}
    added = [make_plan(catalog, e, replace(b_options, trials=1)) for e in new if e.id not in a_ids]
    unpaired = [
        Comparison(id, metric, verdict="missing", message="Side B has no such scenario.")
        for id in sorted(a_ids - b_ids)
    ]
    unpaired += [_alone(job, metric) for job in setup.jobs(*added)]
    names = ("side A", "side B") if base is None else (base, WORKING_TREE)
    return rows + [Compared(row, *names) for row in unpaired]


def _named(row: Comparison, sides: Sides, found: Revision | None) -> Compared:
    compared = named(row, sides.a.result, sides.b.result)
    return old_side.rename(compared, found) if found else compared


def _sides(
    setup: Setup,
    old: Sequence[Entry],
    new: Sequence[Entry],
    a_options: RunOptions,
    b_options: RunOptions,
    judged: Mapping[str, Any],
) -> list[Sides]:
    """For each scenario that both sides have. All is checked before any trial runs."""
    earlier = {entry.id: entry for entry in old}
    found = []
    for entry in (entry for entry in new if entry.id in earlier):
        plans = [
            make_plan(setup.catalog, earlier[entry.id], a_options),
            make_plan(setup.catalog, entry, b_options),
        ]
        found.append(sides := Sides(setup, plans, **judged))
        if not sides.failed and (cause := refusal(sides.a, sides.b)):
            raise UsageError(f"{entry.id}: {cause}")
    return found


def _alone(job: Job, metric: str) -> Comparison:
    """A new scenario has nothing to be compared with, but must run and meet its gate."""
    job.label(extras.SIDE, "b")
    with runner.finishing(job):
        job.run_trial()
        result = job.so_far()
        row = Comparison(result.id, metric, verdict="not_compared", method="trials")
        if result.status != "ok":
            row = replace(row, verdict="gate_failed" if result.measured else "failed")
            row = row.noting(failure(result, "Side B"))
        row = replace(row, scaled=result.scaled).noting("Side A has no such scenario.")
        job.label(extras.VERDICT, asdict(row))
    return row
