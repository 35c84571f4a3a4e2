"""`tfbench bisect`"""

from __future__ import annotations

import sys
from typing import Any

import click

from tfbench_core.cli.experiment import print_answer, sets_up
from tfbench_core.cli.options import (
    budget_option,
    method_option,
    metric_option,
    selector_argument,
    threshold_option,
)
from tfbench_core.experiments.bisect.search import BUDGET, bisect
from tfbench_core.experiments.setup import Setup


@click.command("bisect")
@selector_argument
@click.option("--good", required=True, metavar="REV", help="A git revision that is fast.")
@click.option("--bad", default="HEAD", show_default=True, metavar="REV", help="One that is slow.")
@budget_option(BUDGET)
@click.option("--resume", is_flag=True, help="Go on with the same search from where it stopped.")
@method_option
@threshold_option
@metric_option
@sets_up
def command(setup: Setup, as_json: bool, **search: Any) -> None:
    """Find the first slower commit, and confirm it against its parent.

    \b
    tfbench bisect bench.py --good v1.4

    Exits with 1 if it names a commit, 0 if the bad end is no slower, and 4 if it has only
    candidates. Your repository is not touched.
    """
    found = bisect(setup, **search)
    print_answer(found, as_json)
    sys.exit(found.exit_code)
