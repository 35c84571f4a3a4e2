"""`tfbench tune`"""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from tfbench_core.cli import output
from tfbench_core.cli.experiment import print_answer, sets_up
from tfbench_core.cli.options import budget_option, selector_argument
from tfbench_core.experiments.setup import Setup
from tfbench_core.experiments.tune.run import BUDGET, tune


@click.command("tune")
@selector_argument
@budget_option(BUDGET, "Time for the search and the confirmation together.")
@click.option(
    "--patch",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Write the changes to a script into this file, for `git apply`.",
)
@click.option(
    "--search-batch-size",
    is_flag=True,
    help="Also grow the batch, up to the largest that fits. It changes the maths.",
)
@click.option("--search-precision", is_flag=True, help="Also try precisions. It changes the maths.")
@click.option("--search-backend", is_flag=True, help="Also try the other installed back ends.")
@click.option(
    "--search-workload",
    is_flag=True,
    help="Also try tfbench's step against Keras fit. It has no metrics and no callbacks.",
)
@sets_up
def command(setup: Setup, as_json: bool, **search: Any) -> None:
    """Make a job faster, and leave the maths alone.

    For a script, it tries changes to the input, the loop and the process, checks that each computes
    the same, and gives a patch. For a model, it tries settings. What you give with --set stays
    fixed. The winner counts only if new trials confirm it.
    """
    found = tune(setup, **search)
    is_in_a_file = bool(found.patch and search["patch"])
    print_answer(replace(found, patch=None) if is_in_a_file and not as_json else found, as_json)
    for note in found.notes if as_json else ():
        output.note(note)
