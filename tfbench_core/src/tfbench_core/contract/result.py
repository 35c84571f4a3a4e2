"""The stored result, format 1. docs/results.md describes every field.

A field may be added only with a default. Any other change needs a new format number, a migration
and a fixture.
"""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from tfbench_core.contract.job import Projection

SCHEMA = 1
HEADLINE = "exp_per_second"
FIRST_STEPS, LEAST_LOSSES = 8, 3
"""The losses of so many steps are compared, and it takes the latter number to call them equal."""

Status = Literal[
    "ok", "gate_failed", "diverged", "skipped", "oom", "crashed", "timeout", "error", "interrupted"
]


@dataclass(frozen=True)
class Metric:
    """A value over all trials, with its 95% interval when there are several."""

    value: float | None
    low: float | None = None
    high: float | None = None
    unit: str | None = None
    better: str | None = None


@dataclass(frozen=True)
class Window:
    """Consecutive steps between two device syncs."""

    steps: int
    seconds: float
    examples: int | None = None


@dataclass(frozen=True, kw_only=True)
class Trial:
    """What one fresh process measured.

    `phases` gives seconds by phase, in order. Each of `evaluations` has `step`, `epoch`,
    `seconds`, `examples`, `accuracy_top_1` and `accuracy_top_5`.
    """

    metrics: dict[str, float | None]
    windows: list[Window] = field(default_factory=list)
    warmup_windows: list[Window] = field(default_factory=list)
    phases: dict[str, float] = field(default_factory=dict)
    evaluations: list[dict[str, float | None]] = field(default_factory=list)
    job: Projection | None = None
    first_losses: list[tuple[int, float]] = field(default_factory=list)
    """In `ab`: the number of a batch, and the mean loss up to it."""


@dataclass(frozen=True, kw_only=True)
class Result:
    """The outcome of one scenario. A failure is a result too, with no metrics."""

    schema: int = SCHEMA
    id: str
    status: Status
    message: str | None = None
    run_id: str = ""
    started: str = ""
    requested: dict[str, Any] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    scaled: dict[str, list[Any]] = field(default_factory=dict)
    model: dict[str, int | float | None] = field(default_factory=dict)
    metrics: dict[str, Metric] = field(default_factory=dict)
    bounds: dict[str, list[float | None]] = field(default_factory=dict)
    extras: dict[str, Any] = field(default_factory=dict)
    trials: list[Trial] = field(default_factory=list)
    environment: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    @property
    def measured(self) -> bool:
        """Whether every trial finished, so that the numbers count."""
        return self.status in ("ok", "gate_failed")

    def value(self, metric: str = HEADLINE) -> float | None:
        """A metric's value, or None when this result has none."""
        found = self.metrics.get(metric)
        return found.value if found else None

    def to_dict(self) -> dict[str, Any]:
        """The result as it is stored, without the fields that only some trials have."""
        stored = asdict(self)
        for trial in stored["trials"]:
            for key in (key for key in ("job", "first_losses") if not trial[key]):
                del trial[key]
        return stored
