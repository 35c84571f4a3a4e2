"""`tfbench track`"""

from __future__ import annotations

import sys
from typing import Any

import click

from tfbench_core.analysis.losses import THRESHOLD
from tfbench_core.cli.experiment import print_answer, sets_up
from tfbench_core.cli.options import (
    budget_option,
    fraction,
    method_option,
    metric_option,
    selector_argument,
)
from tfbench_core.experiments.setup import Setup
from tfbench_core.experiments.track.night import PAIRS
from tfbench_core.experiments.track.run import BUDGET, track
from tfbench_core.planning.options import interpreter


@click.command("track")
@selector_argument
@click.option("--history", required=True, metavar="WHERE", help="A folder, or git:BRANCH.")
@click.option("--at", metavar="REV", help="Measure this revision in place of HEAD.")
@click.option("--accept", is_flag=True, help="Take the losses up to this commit as intended.")
@click.option(
    "--old-python", metavar="PATH", help="An environment that still has the last call's packages."
)
@budget_option(BUDGET)
@click.option(
    "--trials",
    "pairs",
    type=click.IntRange(2),
    default=PAIRS,
    help=f"Pairs against the anchor.  [default: {PAIRS}]",
)
@method_option
@click.option(
    "--threshold",
    type=fraction,
    default=THRESHOLD,
    help=f"The smallest loss that is reported.  [default: {THRESHOLD:.0%}]",
)
@metric_option
@sets_up
def command(setup: Setup, as_json: bool, old_python: str | None, **flags: Any) -> None:
    """Measure this commit against an anchor commit, and report a step or a creep.

    \b
    tfbench track train.py --history git:speed

    Exits with 1 once for each confirmed loss, 3 if the commit does not run, and 4 if a suspicion
    could not be settled. `tfbench report WHERE` draws the history.
    """
    found = track(setup, old_python=old_python and interpreter(old_python), **flags)
    print_answer(found, as_json)
    sys.exit(found.exit_code)
