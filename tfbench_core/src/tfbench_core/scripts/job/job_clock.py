"""Attribute each moment of a script's run to a step or to a cost.

At any moment either a timer is counting steps, or the time goes to a gap: the set-up, the end of an
epoch, or the lines between two calls. Validation and callbacks are costs nested in those.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from tfbench_core.scripts.job.epoch_leaks import EpochLeaks
from tfbench_core.scripts.job.ledger import Cost, Interval, Ledger
from tfbench_core.scripts.job.periodic import Periodic
from tfbench_core.scripts.job.timer import StepTimer
from tfbench_core.worker.timing.phases import Phases


class JobClock:
    def __init__(self, phases: Phases, *, looks_for_leaks: bool = False) -> None:
        self.ledger = Ledger(phases.clock)
        self.leaks = EpochLeaks(is_on=looks_for_leaks)
        self.periodic = Periodic(self.ledger)
        self.timers: list[StepTimer] = []
        self.running: StepTimer | None = None
        self.latest: StepTimer | None = None
        """The timer that is running, or ran last."""
        self.steps_run = 0
        self.stalled = 0.0
        """The seconds spent so far waiting for iterators to close."""
        self.on_pause: Callable[[], None] = lambda: None
        self.unpaused = phases.clock
        """A time that stands still during the turns of other sides."""
        self._gap: Interval | None = self.ledger.begin(self.ledger.cost("start", "setup"))

    def awake(self) -> float:
        """Return a time that also stands still during a stall."""
        return self.unpaused() - self.stalled

    def begin_epoch(self, timer: StepTimer, ago: float = 0.0) -> None:
        """Start counting steps. A loop that is found by its first step began `ago` seconds ago."""
        is_new = timer not in self.timers
        self._pause_timer()
        if self._gap:
            self._gap.began += ago
            if is_new and self._gap.cost:
                self._gap.cost.part = "setup"
        self._end_gap()
        if is_new:
            self.timers.append(timer)
            timer.began = self.awake() - ago
            timer.context.turns.position = self._position
        self.running = self.latest = timer
        timer.begin_epoch(ago)

    def step(self, steps: int) -> None:
        timer = self.running
        assert timer
        timer.step(steps)
        self.steps_run += steps
        self.periodic.may_force_steps = not timer.meter.warming
        if not (timer.timed_since or timer.meter.warming):
            timer.timed_since = self.awake()

    def begin_gap(self, key: Hashable, part: str = "other") -> None:
        self._pause_timer()
        self._end_gap()
        self._gap = self.ledger.begin(self.ledger.cost(key, part))

    def stop(self) -> None:
        self._pause_timer(is_an_end=False)
        self._end_gap()

    def drop_gap(self) -> None:
        """Forget the gap in progress, since the job has ended before it."""
        if self._gap and self._gap.cost:
            self._gap.cost.count.value -= 1
            self.ledger.end(self._gap)
        self._gap = None

    def ran_model(self) -> None:
        """A model has run without being trained."""
        for interval in self.ledger.open[-1:]:
            interval.ran_model = True

    def trained_in_gap(self) -> None:
        if self._gap and self._gap.cost and self._gap.cost.part != "setup":
            self._gap.cost.part = "steps"

    @contextmanager
    def charge(self, cost: Cost) -> Iterator[None]:
        """Give the block's time to a cost, unless it is a part of some periodic work."""
        if self.ledger.open and self.ledger.open[-1].fired:
            self.ledger.open[-1].ran_model |= cost.part == "validation"
            yield
            return
        with self._off_the_meter(), self.leaks.watching(cost):
            interval = self.ledger.begin(cost)
            try:
                yield
            finally:
                self._record(interval)

    @contextmanager
    def aside(self) -> Iterator[None]:
        """Keep tfbench's own work out of the job."""
        with self._off_the_meter(), self.ledger.aside():
            yield

    def take_turns(self) -> None:
        """Let the other sides of a comparison run, if their turn has come during a validation."""
        if (timer := self.latest) and timer.context.turns.is_over:
            timer.context.backend.sync()
            with self._off_the_meter():
                timer.context.turns.pass_on()

    def _off_the_meter(self) -> AbstractContextManager[None]:
        return self.running.off_the_meter() if self.running else nullcontext()

    def _position(self) -> tuple[int, float]:
        return len(self.timers), self.awake() - (self.timers[-1].timed_since or self.awake())

    def _pause_timer(self, *, is_an_end: bool = True) -> None:
        if timer := self.running:
            self.running = None
            timer.pause(is_an_end=is_an_end)
            self.on_pause()

    def _end_gap(self) -> None:
        gap, self._gap = self._gap, None
        if gap and gap.cost:
            if gap.ran_model and gap.cost.part == "other" and not gap.fired:
                gap.cost.part = "validation"
            self._record(gap)

    def _record(self, interval: Interval) -> None:
        assert interval.cost
        sample, part = self.ledger.end(interval), interval.cost.part
        if interval.fired:
            is_validation = interval.ran_model and part == "other"
            self.periodic.record(interval, sample, "validation" if is_validation else part)
        else:
            interval.cost.samples.append(sample)
