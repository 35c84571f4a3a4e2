"""A script's whole job, as one trial projects it from what it saw."""

from __future__ import annotations

from dataclasses import dataclass

JOB_TIME = "job_time"
RATE_IN_STEPS = "exp_per_second_in_steps"
PARTS = {
    "setup": "set-up",
    "steps": "steps",
    "validation": "validation",
    "callbacks": "callbacks",
    "other": "other work",
}
"""The parts of a job, each with its name in a sentence."""
NOMINAL_STEPS = 1000
"""The length that stands in for that of a job with no known end."""


@dataclass(frozen=True, kw_only=True)
class Projection:
    """`parts` has the job's seconds by part. Without a known end, the job is NOMINAL_STEPS long."""

    parts: dict[str, float]
    steps: float
    examples: float
    has_an_end: bool
    may_stop_early: bool = False
    error: float = 0.0
    """The standard error of the job's seconds, from the scatter of the trial's samples."""
    error_beside_windows: float | None = None
    """The same without the stalls, and without the steps that the trial's windows hold."""
    iterator_stalls: float | None = None
    """The seconds of `other` spent waiting for iterators to close. None if the job closes none."""
    page_faults: float = 0.0
    steps_run: int = 0
    fewest_steps: int | None = None
    """The fewest steps that were timed of any call. None if each was timed in whole epochs."""
    main_call: int = 1
    """The call that takes longest, to which the step times and the settings belong."""

    @property
    def seconds(self) -> float:
        return sum(self.parts.values())

    @property
    def training_seconds(self) -> float:
        return self.seconds - self.parts["setup"]
