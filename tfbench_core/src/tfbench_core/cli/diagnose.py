"""`tfbench diagnose`"""

from __future__ import annotations

import os
import sys

import click

from tfbench_core.analysis.answers import UNKNOWN
from tfbench_core.cli import output
from tfbench_core.cli.experiment import print_answer, sets_up
from tfbench_core.cli.options import budget_option, selector_argument
from tfbench_core.experiments.diagnose import BUDGET, diagnose
from tfbench_core.experiments.setup import Setup
from tfbench_core.results import exits


@click.command("diagnose")
@selector_argument
@click.option(
    "--profile/--no-profile",
    default=True,
    help="Time each layer and input stage, and save the trace.  [default: on]",
)
@budget_option(BUDGET, "Give what it has found by this time.")
@sets_up
def command(setup: Setup, as_json: bool, budget: float) -> None:
    """Say where the time goes, and what to try.

    Times the real run, the model on one cached batch, the input alone, and many steps per call,
    in turns. The answer is input, compute, overhead or compile, with the layer or the stage.
    """
    found = diagnose(setup, budget=budget)
    print_answer(found, as_json)
    if found.profile and not as_json:
        output.say(f"The trace is in {os.path.relpath(found.profile)}")
    if found.bottleneck == UNKNOWN:
        sys.exit(exits.INCONCLUSIVE)
