"""`tfbench latency`"""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from typing import Any

import click

from tfbench_core.cli import output
from tfbench_core.cli.experiment import print_answer, sets_up
from tfbench_core.cli.options import selector_argument
from tfbench_core.experiments.latency import TRIALS, latency
from tfbench_core.experiments.setup import Setup


@click.command("latency")
@selector_argument
@click.argument("other_files", nargs=-1, metavar="[FILE]...")
@click.option(
    "--runtime",
    "runtimes",
    multiple=True,
    metavar="A,B",
    help="keras, saved_model, litert, onnx or a plugin's own.  [default: all]",
)
@click.option("--quantize", metavar="int8", help="Add a quantised row where a runtime has one.")
@click.option(
    "--rate", "request_rate", metavar="N", help="Send N requests a second, on a Poisson schedule."
)
@click.option("--max-error", metavar="X", help="The most that an output may differ from Keras's.")
@click.option("--min-agreement", metavar="SHARE", help="The least top-1 agreement, such as 99%.")
@click.option(
    "--trials",
    "count",
    type=click.IntRange(1),
    help=f"Fresh processes per row.  [default: up to {TRIALS}, in about a minute]",
)
@sets_up
def command(
    setup: Setup, runtimes: Sequence[str], count: int | None, as_json: bool, **flags: Any
) -> None:
    """Export a model to each runtime, check its outputs, and rank the time of a request.

    \b
    tfbench latency bench.py
    tfbench latency model.keras --runtime litert,onnx --quantize int8
    tfbench latency model.onnx model.tflite --inputs request.npz
    """
    found, code = latency(
        setup,
        runtimes=[name for each in runtimes for name in each.split(",") if name.strip()],
        trials=count,
        **flags,
    )
    print_answer(found, as_json)
    for row in found.rows:
        if row.file and not (row.message or row.model or row.signature) and not as_json:
            output.say(f"The file for {row.label} is {os.path.relpath(row.file)}")
    sys.exit(code)
