"""All that a trial finds out: its timeline, its metrics and its settings in effect."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from tfbench_core.contract import events
from tfbench_core.contract.errors import BenchmarkError, Diverged
from tfbench_core.contract.job import Projection
from tfbench_core.contract.protocol import Measurement, Request
from tfbench_core.contract.result import Trial
from tfbench_core.contract.setting import Trait
from tfbench_core.results import extras
from tfbench_core.results.metrics import METRICS
from tfbench_core.results.quoting import in_full, quote
from tfbench_core.settings.spelling import spell
from tfbench_core.settings.table import DEFAULTS, having
from tfbench_core.settings.workloads import OF_A_SCRIPT, Workload, traits
from tfbench_core.worker.first_losses import FirstLosses
from tfbench_core.worker.timing.meter import HEARTBEAT_SECONDS
from tfbench_core.worker.timing.phases import Phases
from tfbench_core.worker.timing.timeline import Timeline

T = TypeVar("T")


class Recorder:
    """Settings and warnings reach the parent at once, so that a failed trial has them too."""

    def __init__(
        self, request: Request, writer: events.EventWriter, phases: Phases | None = None
    ) -> None:
        self.emit = writer.emit
        self.phases = phases or Phases(writer)
        self.timeline = Timeline()
        self.settings: dict[str, Any] = {}
        self.scaled = False
        self.metrics: dict[str, float] = {}
        self.extras: dict[str, Any] = {}
        self.evaluations: list[dict[str, float | None]] = []
        self.model: dict[str, int | float | None] = {}
        self.job: Projection | None = None
        self.first_losses = FirstLosses(is_wanted=request.flags.seeds)
        self._request, self._last_heartbeat = request, 0.0
        self._declared: set[str] = set()
        self._units: dict[str, list[str | None]] = {}
        self._bounds: dict[str, list[float | None]] = {}

    def record(
        self,
        name: str,
        value: float,
        *,
        unit: str | None = None,
        better: str | None = None,
        minimum: float | None = None,
        maximum: float | None = None,
    ) -> None:
        if better not in (None, "higher", "lower"):
            raise BenchmarkError(f"Metric {name!r}: better is 'higher' or 'lower', not {better!r}.")
        if not math.isfinite(value):
            raise Diverged(f"The metric {name} is {value}, so the run's numbers cannot be trusted.")
        self.metrics[name] = value if type(value) is int else float(value)
        self._units[name] = [unit, better]
        bounds = [
            float(b) if b is not None and math.isfinite(b) else None for b in (minimum, maximum)
        ]
        if bounds != [None, None]:
            self._bounds[name] = bounds

    def standard(self, name: str, value: float, **bounds: float | None) -> None:
        """Record one of the metrics of the table."""
        self.record(name, value, unit=METRICS[name].unit, better=METRICS[name].better, **bounds)

    def fill_in(self, values: Mapping[str, float | None]) -> None:
        """Add standard metrics, at the front. A workload's own value of such a name wins."""
        units = {name: [METRICS[name].unit, METRICS[name].better] for name in values}
        self._units = units | self._units
        self.metrics = {k: v for k, v in values.items() if v is not None} | self.metrics

    def extra(self, name: str, value: str | float) -> None:
        """Record a label that a workload gives, under another key if ours has that name."""
        is_number = isinstance(value, int | float) and math.isfinite(value)
        key = extras.displaced(name) if name in extras.RESERVED else name
        self.extras[key] = value if is_number else str(value)

    def attach(self, key: str, value: Any) -> None:
        """Record one of tfbench's own extras, and move a workload's of that name aside."""
        if key in self.extras:
            self.extras[extras.displaced(key)] = self.extras[key]
        self.extras[key] = value

    def setting(self, key: str) -> Any:
        """Return a setting's value in effect, as far as that is known yet."""
        return self.settings[key] if key in self.settings else getattr(self._request.scenario, key)

    @property
    def workload(self) -> Workload:
        found = traits(self.setting("workload"))
        return OF_A_SCRIPT if self._request.code.is_script and not found.built_in else found

    def chose(self, key: str) -> bool:
        """Whether the user or the scenario asked for a value, and did not leave it open."""
        asked = getattr(self._request.scenario, key)
        return key in self._request.overridden or asked != DEFAULTS[key]

    @property
    def has_given_inputs(self) -> bool:
        return bool(self._request.plan.inputs)

    def in_effect(self, key: str, value: Any, reason: str | None = None) -> None:
        if key == "data" and self.has_given_inputs:  # whatever batch a count of FLOPs makes
            value = "custom"
        self.settings[key] = value
        self.scaled = self.scaled or reason is not None
        self.emit(events.Setting(key, value, reason))

    def read_back(self, key: str, value: Any) -> None:
        """Record a value in effect, with a warning if it goes against what was asked for."""
        asked = getattr(self._request.scenario, key)
        self.in_effect(key, value)
        if value != asked and self.chose(key):
            self.warn(
                f"{key} is {spell(value)}, not {spell(asked)} as asked: the model's code or the "
                "environment decides it. The result shows the value in effect."
            )

    def declare(self, key: str, value: Any, reason: str | None = None) -> None:
        """Record a value in effect that a hook vouches for, even in a loop of its own."""
        self._declared.add(key)
        self.in_effect(key, value, reason)

    def forget_unconfirmed(self) -> None:
        """In a loop that is not ours, a setting is in effect only if something confirmed it.

        A family's `check` does, since it refuses what its loops cannot honour. A model's own
        switches do not, since the loop may pass them by.
        """
        if self.workload.built_in or self._request.code.checks_switches:
            return
        unknown = [key for key in having(Trait.LOOP) if key not in self._declared]
        unknown += [key for key in having(Trait.UNSEEN) if key not in self.settings]
        for key in unknown:
            self.unconfirmed(key)

    def unconfirmed(self, key: str) -> None:
        self.in_effect(key, None)
        if any(given.partition(".")[0] == key for given in self._request.overridden):
            self.warn(
                f"{key} acts only if the workload's own loop applies it; tfbench cannot tell, so "
                "the result has null for it."
            )

    def doubt(self, metrics: Iterable[str], why: str) -> None:
        """Mark metrics as unreliable, so that no gate and no comparison passes on them."""
        self.extras[extras.DOUBTS] = dict.fromkeys(metrics, why) | self.extras.get(
            extras.DOUBTS, {}
        )
        self.warn(why)

    def take_over_doubts(self, other: Recorder) -> None:
        for key in (extras.DOUBTS, extras.ASSUMED_COUNT):
            if key in other.extras and key not in self.extras:
                self.extras[key] = other.extras[key]

    def assume_count(self, why: str, *, is_observed: bool) -> None:
        """Note that the count of examples is a guess, be it from the batches' shapes or not."""
        self.extras[extras.ASSUMED_COUNT] = "from shapes" if is_observed else "unobserved"
        self.warn(why)

    def heartbeat(self) -> None:
        """Show the parent that long work outside the steps has not stalled."""
        if time.perf_counter() - self._last_heartbeat > HEARTBEAT_SECONDS:
            self._last_heartbeat = time.perf_counter()
            self.emit(events.Alive())

    def diverged(self, what: str) -> Diverged:
        """Return the error for numbers that are not finite, with the fixes that could apply."""
        cures = ["a lower learning rate"] if self.workload.may_train else []
        precision = self.setting("precision")
        if precision in ("fp16", "amp") and cures and self.setting("loss_scale") != "dynamic":
            cures.append("loss_scale=dynamic")
        if precision != "fp32":
            cures.append("precision=fp32")
        advice = f", or try {' or '.join(cures)}" if cures else ""
        return Diverged(f"{what} There is no score. Check the data and the model{advice}.")

    def attempt(self, what: str, analyse: Callable[[], T], *, quiet: bool = False) -> T | None:
        """Run an optional analysis after the timed part, without losing the trial if it fails."""
        try:
            return analyse()
        except Exception as error:  # Tracing runs the user's code, which may raise anything.
            cause = next((line.strip() for line in str(error).splitlines() if line.strip()), "")
            text = f"Could not {what}: {type(error).__name__}{quote(f': {cause[:200]}')}"
            print(in_full(text), flush=True)
            if not quiet:
                self.warn(text)
            return None

    def warn(self, text: str) -> None:
        self.emit(events.Warning(text))

    def measurement(self, phases: dict[str, float]) -> Measurement:
        early, timed = self.timeline.split()
        trial = Trial(
            metrics={**self.metrics},
            windows=[span.window for span in timed],
            warmup_windows=[span.window for span in early],
            phases=phases,
            evaluations=self.evaluations,
            job=self.job,
            first_losses=self.first_losses.values(),
        )
        return Measurement(
            trial=trial,
            units=self._units,
            bounds=self._bounds,
            model=self.model,
            extras=self.extras,
            timed=self.timeline.stretches(),
        )
