"""The callbacks through which the terminal and the Python API follow a run."""

from __future__ import annotations

from pathlib import Path

from tfbench_core.analysis.answers import Answer
from tfbench_core.analysis.sides import Compared
from tfbench_core.analysis.verdicts import Comparison
from tfbench_core.contract.events import Event
from tfbench_core.contract.result import Result
from tfbench_core.planning.plan import Plan


class Observer:
    """The base class, which ignores every call."""

    def planned(self, plan: Plan) -> None:
        """A plan is about to run."""

    def trial_started(self, plan: Plan, number: int) -> None:
        """A trial has started. Trials are numbered from 1."""

    def event(self, event: Event) -> None:
        """The worker sent an event."""

    def trial_ended(self) -> None:
        """A trial has ended, even if it failed or was interrupted."""

    def finished(self, result: Result, folder: Path | None) -> None:
        """A result is final, and has its full message. `folder` is None if it was not saved."""

    def compared(self, row: Comparison) -> None:
        """A comparison has one more pair."""

    def expects(self, seconds: float, budget: float) -> None:
        """The answer should take these `seconds` more, and the `budget` has so many left."""

    def interrupted(self, found: Answer | list[Compared]) -> None:
        """An experiment has been interrupted, and this is what it has found so far."""

    def note(self, text: str) -> None:
        """Show a line about progress."""

    def warning(self, text: str) -> None:
        """Show a warning that belongs to no result."""
