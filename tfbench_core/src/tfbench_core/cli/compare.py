"""`tfbench compare`"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import NoReturn

import click

from tfbench_core.analysis import sides
from tfbench_core.analysis.compare import compare, warnings
from tfbench_core.analysis.verdicts import exit_code
from tfbench_core.cli import output
from tfbench_core.cli.options import json_option, metric_option, threshold_option
from tfbench_core.reports.comparisons import describe
from tfbench_core.results import store


@click.command("compare")
@click.argument("base", type=click.Path(readable=False))
@click.argument("new", type=click.Path(readable=False))
@threshold_option
@metric_option
@json_option
def command(base: str, new: str, threshold: float, metric: str, as_json: bool) -> None:
    """Judge stored results against a baseline.

    BASE and NEW are each a result.json, a folder of results, or saved `run --json` output. Each
    side needs several trials (run --trials 5).

    Exits with 0 if nothing is slower, 1 on a regression, 3 if a scenario is missing or failed, and
    4 if the noise allows no verdict.
    """
    old, now = store.load([base]), store.load([new])
    output.warn(*warnings(old, now))
    rows = compare(old, now, metric=metric, threshold=threshold)
    conclude(sides.in_results(rows, old, now), threshold, as_json)


def print_comparisons(compared: Sequence[sides.Compared], threshold: float, as_json: bool) -> None:
    if as_json:
        output.print_json([each.row for each in compared])
    else:
        output.draw(describe(compared, threshold))


def conclude(compared: Sequence[sides.Compared], threshold: float, as_json: bool) -> NoReturn:
    """Print the comparisons and exit with their code."""
    rows = [each.row for each in compared]
    print_comparisons(compared, threshold, as_json)
    for row in rows:
        if row.verdict == "refused":
            output.note(f"Error: {row.id}: {row.message}")
    sys.exit(exit_code(rows))
