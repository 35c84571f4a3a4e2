"""What the commands that run an experiment share: its set-up, its progress and its answer."""

from __future__ import annotations

import functools
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tfbench_core.analysis.answers import Answer
from tfbench_core.analysis.sides import Compared
from tfbench_core.analysis.verdicts import THRESHOLD, Comparison
from tfbench_core.cli import output
from tfbench_core.cli.compare import print_comparisons
from tfbench_core.cli.options import json_option, open_catalog, run_options
from tfbench_core.cli.progress import Display
from tfbench_core.contract.events import Event, Warning
from tfbench_core.contract.result import Result
from tfbench_core.experiments.setup import opened
from tfbench_core.planning.options import RunOptions
from tfbench_core.planning.plan import Plan
from tfbench_core.reports.answers import describe
from tfbench_core.results.display import as_budget, duration
from tfbench_core.results.text import change

_PAIRS_FOR_AN_INTERVAL = 4
_MUCH_LATER = 2.0


def sets_up(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add `run`'s flags and --json, and pass the selector and those flags on as a Setup."""

    @run_options
    @json_option
    @functools.wraps(command)
    def wrapper(selector: str, options: RunOptions, **flags: Any) -> Any:
        display = _QuietDisplay(flags["as_json"], flags.get("threshold", THRESHOLD))
        with opened(open_catalog(), selector, options, display) as setup:
            return command(setup, **flags)

    return wrapper


def print_answer(answer: Answer, as_json: bool) -> None:
    if as_json:
        output.print_json(answer)
    else:
        output.draw(describe(answer))


class _QuietDisplay(Display):
    """For many short runs: it prints no line per phase, and gives each warning only once."""

    def __init__(self, as_json: bool, threshold: float) -> None:
        super().__init__()
        self._as_json, self._threshold = as_json, threshold
        self._began, self._announced = time.monotonic(), 0.0
        self._was_out_of_reach = False

    def planned(self, plan: Plan) -> None:
        super().planned(plan)
        self._began, self._announced, self.countdown = time.monotonic(), 0.0, None
        self._was_out_of_reach = False

    def expects(self, seconds: float, budget: float) -> None:
        """The bar follows every estimate. A line gives the first, and any that changes much."""
        now, left = time.monotonic(), min(seconds, budget)
        self.countdown = (self._began, now + left) if left < math.inf else None
        whole = now - self._began + seconds
        is_newly_out_of_reach = seconds > budget and not self._was_out_of_reach
        is_much_later = seconds <= budget and whole > _MUCH_LATER * self._announced
        if not (is_newly_out_of_reach or is_much_later):
            return
        self._announced = max(self._announced, now - self._began + left)
        self._was_out_of_reach |= is_newly_out_of_reach
        if seconds == math.inf:
            self.note("At this noise, no budget is likely to tell the change from --threshold.")
        elif is_newly_out_of_reach:
            self.note(
                f"An answer needs about {duration(seconds)} more, and the budget has only "
                f"{duration(max(0.0, budget))} left. --budget {as_budget(whole)} should reach it."
            )
        else:
            self.note(f"The answer should take about {duration(seconds)} more.")

    def interrupted(self, found: Answer | list[Compared]) -> None:
        if isinstance(found, list):
            print_comparisons(found, self._threshold, self._as_json)
        else:
            print_answer(found, self._as_json)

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
