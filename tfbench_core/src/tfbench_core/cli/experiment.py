"""What the commands that run an experiment share: its set-up, its progress and its answer."""

from __future__ import annotations

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tfbench_core.analysis.answers import Answer
from tfbench_core.analysis.verdicts import Comparison
from tfbench_core.cli import output
from tfbench_core.cli.options import json_option, open_catalog, run_options
from tfbench_core.cli.progress import Display
from tfbench_core.contract.events import Event, Warning
from tfbench_core.contract.result import Result
from tfbench_core.experiments.setup import opened
from tfbench_core.planning.options import RunOptions
from tfbench_core.reports.answers import describe
from tfbench_core.results.text import change

_PAIRS_FOR_AN_INTERVAL = 4


def sets_up(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add `run`'s flags and --json, and pass the selector and those flags on as a Setup."""

    @run_options
    @json_option
    @functools.wraps(command)
    def wrapper(selector: str, options: RunOptions, **flags: Any) -> Any:
        with opened(open_catalog(), selector, options, _QuietDisplay()) as setup:
            return command(setup, **flags)

    return wrapper


def print_answer(answer: Answer, as_json: bool) -> None:
    if as_json:
        output.print_json(answer)
    else:
        output.draw(describe(answer))


class _QuietDisplay(Display):
    """For many short runs: it prints no line per phase, and gives each warning only once."""

    def event(self, event: Event) -> None:
        if output.err.is_interactive or isinstance(event, Warning):
            super().event(event)

    def compared(self, row: Comparison) -> None:
        if row.ratio is not None:
            so_far = row.change if row.new_trials >= _PAIRS_FOR_AN_INTERVAL else change(row.ratio)
            self.note(f"After pair {row.new_trials}: {so_far}")

    def finished(self, result: Result, folder: Path | None) -> None:
        for warning in result.warnings:
            self.warning(warning)
        if result.message and not result.measured and result.status != "interrupted":
            self.note(f"A trial ended as {result.status}: {result.message}")
