"""Show a run as it goes, on stderr."""

from __future__ import annotations

import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from rich import progress
from rich.console import RenderableType
from rich.text import Text

from tfbench_core.cli import output
from tfbench_core.contract.events import Event, Phase, Progress, Warning
from tfbench_core.contract.result import Result
from tfbench_core.planning.plan import Plan
from tfbench_core.results.display import duration
from tfbench_core.running.observer import Observer
from tfbench_core.settings.spelling import describe_changes

# Redrawing takes CPU time from the worker that is being timed.
REDRAWS_PER_SECOND = 1
_BAR: dict[str, Any] = {
    "console": output.err,
    "transient": True,
    "refresh_per_second": REDRAWS_PER_SECOND,
    "redirect_stdout": False,
}


def announce(plan: Plan) -> None:
    """Say what will run, and every way in which it differs from what was asked."""
    output.note(plan.id, "bold")
    output.warn(*plan.warnings)
    if plan.scaled and not plan.refusal:
        why = "--quick" if plan.options.quick else next(iter(plan.needs), "no accelerator")
        output.note(f"  Scaled down ({why}): {describe_changes(plan.scaled)}", "yellow")


class _Countdown(progress.Progress):
    """A bar for the time until an answer, which moves by the clock."""

    def __init__(self, began: float, due: float) -> None:
        self._began, self._due = began, due
        super().__init__(
            progress.TextColumn("  {task.description}", markup=False),
            progress.BarColumn(),
            progress.TextColumn("{task.fields[left]}"),
            **_BAR,
        )

    def get_renderables(self) -> Iterable[RenderableType]:
        now = time.monotonic()
        left = (
            f"about {duration(round(self._due - now))} left"
            if self._due - now > 10
            else "nearly done"
        )
        for task in self.task_ids:
            self.update(
                task,
                completed=now - self._began,
                total=max(self._due, now + 1) - self._began,
                left=left,
            )
        return super().get_renderables()


class Display(Observer):
    """A bar on a terminal, and a line per phase elsewhere. `ended` counts the results."""

    def __init__(self) -> None:
        self.ended = 0
        self.countdown: tuple[float, float] | None = None
        """When the work began and when its answer is due, once that is known."""
        self._bar: progress.Progress | None = None
        self._label = ""
        self._phases_shown: set[str] = set()
        self._warned: set[str] = set()

    def planned(self, plan: Plan) -> None:
        announce(plan)
        self._warned.update(plan.warnings)

    def trial_started(self, plan: Plan, number: int) -> None:
        total = plan.options.trials
        self._label = f"Trial {number} of {max(number, total)}"
        self._phases_shown.clear()
        if output.err.is_interactive and not self._bar:  # sides that take turns share one
            self._bar = (
                _Countdown(*self.countdown)
                if self.countdown
                else progress.Progress(
                    progress.TextColumn("  {task.description}", markup=False),
                    progress.BarColumn(),
                    progress.TaskProgressColumn(),
                    progress.TimeElapsedColumn(),
                    progress.TextColumn("left"),
                    progress.TimeRemainingColumn(),
                    speed_estimate_period=600,
                    **_BAR,
                )
            )
            self._bar.add_task(f"{self._label} start", total=None)
            self._bar.start()

    def event(self, event: Event) -> None:
        if isinstance(event, Warning) and event.urgent:
            self.warning(event.text)
        elif isinstance(event, Phase):
            self._phase(event.name)
        elif isinstance(event, Progress) and self._bar:
            self._bar.update(self._bar.task_ids[0], completed=event.step, total=event.steps)

    def _phase(self, name: str) -> None:
        if self._bar:
            self._bar.update(self._bar.task_ids[0], description=f"{self._label} {name:<8}")
        elif name not in self._phases_shown:
            self._phases_shown.add(name)
            output.note(f"  {self._label}: {name}")

    def trial_ended(self) -> None:
        if self._bar:
            self._bar.stop()
            self._bar = None

    def finished(self, result: Result, folder: Path | None) -> None:
        self.ended += 1
        for warning in filter(self._is_new, result.warnings):
            output.warn(f"{result.id}: {warning}")
        if result.status != "ok":
            output.note(
                Text.assemble((f"{result.id}: {result.status}: ", "red"), result.message or "")
            )

    def note(self, text: str) -> None:
        output.note(f"  {text}")

    def warning(self, text: str) -> None:
        if self._is_new(text):
            self._warned.add(text)
            output.warn(text)

    def _is_new(self, warning: str) -> bool:
        """A result may repeat an earlier warning with a prefix, such as its worker's number."""
        return not any(map(warning.endswith, self._warned))
