"""`tfbench sweep`"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import click

from tfbench_core.cli import output
from tfbench_core.cli.experiment import print_answer, sets_up
from tfbench_core.cli.options import selector_argument
from tfbench_core.experiments.setup import Setup
from tfbench_core.experiments.sweep import TRIALS, Grid, sweep
from tfbench_core.results import exits
from tfbench_core.settings.overrides import split_pairs
from tfbench_core.settings.spelling import spell


@click.command("sweep")
@selector_argument
@click.option(
    "--vary",
    multiple=True,
    required=True,
    metavar="KEY=A,B",
    help="A setting and its values. Repeat it for a grid.",
)
@click.option(
    "--trials",
    type=click.IntRange(1),
    default=TRIALS,
    show_default=True,
    help="Fresh processes per cell.",
)
@click.option("--resume", is_flag=True, help="Run only what an earlier sweep left undone.")
@click.option("--dry-run", is_flag=True, help="Show the cells, and stop.")
@sets_up
def command(setup: Setup, vary: Sequence[str], dry_run: bool, as_json: bool) -> None:
    """Run one scenario over a grid of settings, and rank the cells.

    \b
    tfbench sweep bench.py --vary xla=false,true --vary batch_size=32,128
    """
    pairs = [split_pairs([pair], "--vary").popitem() for pair in vary]
    axes = [(key, values.split(",")) for key, values in pairs]
    if dry_run:
        setup = replace(setup, options=replace(setup.options, plans_only=True))
        sys.exit(_dry_run(Grid(setup, axes), as_json))
    found, code = sweep(setup, axes)
    print_answer(found, as_json)
    sys.exit(code)


def _dry_run(grid: Grid, as_json: bool) -> int:
    cells: list[dict[str, Any]] = [
        {"set": values, "runs": plan.availability, "message": plan.refusal, "scaled": plan.scaled}
        for values, plan in grid.planned
    ]
    cells += [
        {"set": row.set, "runs": row.status, "message": row.message, "scaled": row.scaled}
        for row in grid.not_run
    ]
    if as_json:
        output.print_json({"id": grid.id, "cells": cells})
    else:
        rows = [(*map(spell, c["set"].values()), c["runs"], c["message"] or "") for c in cells]
        output.print_table((*cells[0]["set"], "here", ""), rows)
    return exits.FAILED if any(plan.refusal for _, plan in grid.planned) else exits.FINE
