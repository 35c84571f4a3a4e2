"""`tfbench run`"""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from dataclasses import replace

import click

from tfbench_core.catalog.selectors import select
from tfbench_core.catalog.sources.benchmark_class import is_class
from tfbench_core.catalog.sources.invocation import Invocation
from tfbench_core.cli import output, perfzero, tables
from tfbench_core.cli.options import complete_selector, json_option, open_catalog, run_options
from tfbench_core.cli.progress import Display, announce
from tfbench_core.planning.options import RunOptions
from tfbench_core.planning.plan import Plan, make_plan
from tfbench_core.reports.answers import op_table
from tfbench_core.results import exits, extras
from tfbench_core.results.names import RESULT_FILE
from tfbench_core.running import runner
from tfbench_core.running.job import Job


@click.command("run")
@click.argument("selectors", nargs=-1, metavar="SELECTOR...", shell_complete=complete_selector)
@run_options
@click.option(
    "--trials", type=click.IntRange(1), help="Fresh processes per scenario.  [default: 1]"
)
@click.option("--resume", is_flag=True, help="Run only what an earlier run left undone.")
@click.option("--profile", is_flag=True, help="Save a TensorFlow trace, outside the timed part.")
@click.option("--dry-run", is_flag=True, help="Show what would run, and stop.")
@json_option
@perfzero.flags
def command(
    selectors: Sequence[str],
    options: RunOptions,
    invocation: Invocation,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Run scenarios and save their results.

    A SELECTOR is an id (resnet50:1_gpu), a family, a glob ('resnet50:xla_*'), an old name, or
    your own code (train.py, train.ipynb, bench.py:name, -m pkg.train, model.keras,
    pkg.mod.Class.method).
    A script's own arguments follow `--`.
    """
    if not selectors:
        raise click.UsageError("Name what to run, such as resnet50:1_gpu. See `tfbench list`.")
    catalog = open_catalog()
    entries = select(catalog, selectors, options.invocation(invocation))
    options.require_one_series(entries)
    options = replace(options, plans_only=dry_run)
    plans = [make_plan(catalog, entry, options) for entry in entries]
    if options.quick and any(map(is_class, entries)):
        output.warn("--quick cannot shrink a benchmark class, which runs in full.")
    if dry_run:
        sys.exit(_dry_run(plans, as_json))
    display = Display()
    jobs = runner.make_jobs(plans, catalog.plugins, display)
    try:
        runner.run_jobs(jobs, display)
    finally:
        _print_results(jobs[: display.ended], as_json)
    unsaved = [exits.FAILED for job in jobs if job.is_chief and not job.saved]
    sys.exit(exits.worst([exits.for_results(job.result for job in jobs), *unsaved]))


def _dry_run(plans: Sequence[Plan], as_json: bool) -> int:
    for plan in plans:
        announce(plan)
        if plan.refusal:
            output.note(f"  Would be skipped: {plan.refusal}", "red")
    if as_json:
        output.print_json(
            [
                {
                    "id": plan.id,
                    "runs": plan.availability,
                    "message": plan.refusal,
                    "requested": plan.requested.settings,
                    "settings": plan.scenario.settings,
                    "scaled": plan.scaled,
                    "warnings": plan.warnings,
                }
                for plan in plans
            ]
        )
    else:
        output.print_table(("scenario", "here"), [(p.id, p.availability) for p in plans])
    return exits.FAILED if any(plan.refusal for plan in plans) else exits.FINE


def _print_results(ended: Sequence[Job], as_json: bool) -> None:
    jobs = [job for job in ended if job.is_chief]
    if len(jobs) < len(ended):
        output.note("The first host of the cluster reports the result.")
    if as_json:
        output.print_json([job.result for job in jobs])
        return
    for job in jobs:
        tables.print_result(job.result)
        if job.saved and job.folder:
            output.say(f"saved      {os.path.relpath(job.folder / RESULT_FILE)}")
        else:
            output.say("This result could not be saved, so here it is in full:")
            output.print_json(job.result)
        if job.folder and (export := job.result.extras.get(extras.EXPORT)):
            output.say(f"exported   {os.path.relpath(job.folder / export['file'])}")
        if job.trace:
            output.say(f"trace      {os.path.relpath(job.trace)}")
            output.draw([op_table(job.result.extras.get(extras.TOP_OPS, []))])
    if len(jobs) > 1:
        output.say()
        tables.print_overview([job.result for job in jobs])
