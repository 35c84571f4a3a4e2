"""Time the steps of one of a script's training calls or loops, over as many epochs as are run."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from statistics import fmean, median, stdev
from typing import Any

from tfbench_core.backends.keras.protocols import KerasRun
from tfbench_core.contract.turns import ENOUGH_STEPS
from tfbench_core.scripts.job.ledger import Interval, Sample
from tfbench_core.scripts.job.periodic import Periodic
from tfbench_core.worker.timing.timeline import Span

_FIRST_STEPS = 8  # These get small windows, so that a short job loses little to one that traces.
_BLOCKS = 6


@dataclass(frozen=True, kw_only=True)
class StepEstimate:
    """The means of a step. `callbacks` is a part of `seconds`, and `error` its standard error."""

    seconds: float
    error: float
    callbacks: float
    examples: float
    page_faults: float
    epoch_start: float
    """The seconds that an epoch's first step takes beyond that, if `seconds` leaves them out."""
    warm_up: float
    """The seconds that tracing and warming up cost, once."""


class StepTimer:
    """Times the steps of one call or loop.

    `conclude` records what only this kind of loop knows, and returns its models or layers.
    """

    def __init__(
        self,
        context: KerasRun,
        periodic: Periodic,
        examples: Callable[[int], int],
        conclude: Callable[[], list[Any]],
        per_call: int = 1,
        steps: int | None = None,
    ) -> None:
        self.context, self.conclude = context, conclude
        self.meter = context.meter(steps=steps, examples=examples, may_run_on=True)
        self._periodic, self._ledger = periodic, periodic.ledger
        self.planned_steps, self.planned_epochs = self._ledger.count(), self._ledger.count()
        self.repeats = self._ledger.count(1)
        self.done = 0
        """The steps that have run, on the meter or after it has stopped."""
        self.was_cut = self.was_warm = False
        self.periodic_part = "other"
        self.callback_seconds = 0.0
        """A running total that the script's callbacks add to in each step."""
        self.unexplained_wait = 0.0
        """A long wait for the first batch, as for a buffer, until a step has waited as long."""
        self.closings: list[bool] = []
        """For each epoch's iterator, whether closing it stalled."""
        self.began = self.timed_since = self.metered_seconds = 0.0
        self.call = 1
        self.size: Any = None
        """The model's parameters and the batch size."""
        self._per_call, self._timeline = per_call, context.recorder.timeline
        self._step: Interval | None = None
        self._is_metering, self._step_began = True, 0.0
        self._epoch_span = self._natural_ends = 0
        self._whole_epochs: list[range] = []
        self._first_steps: list[tuple[int | None, int, float]] = []
        """The span, the steps and the seconds of each later epoch's first call."""
        self._callback_seconds, self._callback_steps = 0.0, 0

    @property
    def timed_steps(self) -> int:
        return _steps(self._timeline.split()[1])

    @property
    def ended_an_epoch(self) -> bool:
        return self._natural_ends > 0

    @property
    def has_enough_steps(self) -> bool:
        return self.timed_steps >= ENOUGH_STEPS

    @property
    def kind_of_work(self) -> tuple[Any, ...]:
        """Two timers that agree in this are taken to time the same work, as folds do."""
        return self.size, round(math.log(self.planned_steps.value or 1, 1.2))

    @property
    def usual_step(self) -> float:
        recent = [span for span in self._timeline.spans[1:][-20:] if not span.traced]
        return median(span.step_time for span in recent) if recent else 0.0

    def begin_epoch(self, ago: float = 0.0) -> None:
        """Start the clock. A loop that is found by its first step began `ago` seconds earlier."""
        self.planned_epochs.value += 1
        self._epoch_span = len(self._timeline.spans)
        with self._ledger.aside():
            self._resume()
        self.meter.leave_out(-ago)
        first = self._begin_step()
        first.began -= ago
        first.is_first_step = True

    def step(self, steps: int) -> None:
        interval = self._step
        assert interval
        if interval.fired or (interval.is_first_step and self.done):
            self.context.backend.sync()
        seconds = self._end_step(steps)
        if interval.is_first_step and self.done:
            span = len(self._timeline.spans) if self._is_metering else None
            self._first_steps.append((span, steps, seconds))
        elif self.done and seconds > self.unexplained_wait / 3:
            self.unexplained_wait = 0.0
        self.done += steps
        self.planned_steps.value += steps
        if self._is_metering:
            spans = self._timeline.spans
            before = len(spans)
            self.meter.end(steps)
            self.metered_seconds += _seconds(spans[before:])
        self._resume()
        self._begin_step()

    def pause(self, *, is_an_end: bool) -> None:
        """Stop the clock, at an epoch's end or because the trial ends in the middle of one."""
        self._natural_ends += is_an_end
        self.context.recorder.first_losses.close()
        if self._step:
            self._end_step(0)
        before = len(self._timeline.spans)
        self.meter.cut()
        self.metered_seconds += _seconds(self._timeline.spans[before:])
        if self._is_metering and is_an_end:
            self._whole_epochs.append(range(self._epoch_span, len(self._timeline.spans)))

    def cut(self) -> None:
        """Stop metering when an epoch is cut short: later epochs have too few steps to count."""
        self.was_cut, self._is_metering = True, False

    @contextmanager
    def off_the_meter(self) -> Iterator[None]:
        """Keep the block out of the steps. What it leaves out itself is not subtracted twice."""
        began, before = time.perf_counter(), self.meter.left_out
        try:
            yield
        finally:
            self.meter.leave_out(time.perf_counter() - began - (self.meter.left_out - before))

    def _resume(self) -> None:
        done = self.meter.done
        if self._is_metering and self.meter.finished and not self.context.request.pace:
            self._is_metering = False
        if self._is_metering:
            self.meter.begin(self._per_call, 2 * done if done < _FIRST_STEPS else None)

    def _begin_step(self) -> Interval:
        self._step, self.callback_seconds = self._ledger.begin(None), 0.0
        self._step_began = time.perf_counter() - self.meter.left_out
        return self._step

    def _end_step(self, steps: int) -> float:
        interval, self._step = self._step, None
        assert interval
        seconds = self._ledger.end(interval).seconds
        if interval.is_untypical and self.meter.warming:  # It counts as set-up, as tracing does.
            self._timeline.traced_until = len(self._timeline.spans) + 1
        if interval.fired:
            usual = steps * self.usual_step
            on_the_meter = time.perf_counter() - self.meter.left_out - self._step_began
            self.meter.leave_out(on_the_meter - usual)
            part = "validation" if interval.ran_model else self.periodic_part
            self._periodic.record(interval, Sample(seconds - usual), part)
            return usual
        if self._is_metering and self.done:
            self._callback_seconds += self.callback_seconds
            self._callback_steps += steps
        return seconds

    def stop(self) -> None:
        """End the timed part, whether or not the meter has had enough."""
        self.meter.cut()
        self._is_metering = False
        if not self.meter.finished:
            self.context.offer_input(None)  # Whole epochs were timed, so no buffer flattered them.
            if self.context.scenario.warmup_steps is None:
                self._timeline.shorten_warmup()
            if not self.context.by_the_clock:
                self.context.recorder.read_back("steps", self._timeline.steps)

    def estimate(self) -> StepEstimate | None:
        """Return None if all of its steps were tracing or warm-up."""
        spans, (early, timed) = self._timeline.spans, self._timeline.split()
        if not timed or (len(spans) == 1 and not self.meter.finished):
            return None
        is_timed = set(map(id, timed))
        epochs = [[spans[index] for index in each] for each in self._whole_epochs if each]
        epochs = [each for each in epochs if is_timed.issuperset(map(id, each))]
        sample = [span for each in epochs for span in each] or timed
        seconds, steps = _seconds(sample), _steps(sample)
        starts = [] if epochs else self._first_steps
        for index, first_steps, first_seconds in starts:
            was_timed = index is not None and index < len(spans) and id(spans[index]) in is_timed
            if was_timed and steps > first_steps and seconds > first_seconds:
                seconds, steps = seconds - first_seconds, steps - first_steps
        step = seconds / steps
        warm_up = _seconds(early) - step * _steps(early)
        return StepEstimate(
            seconds=step,
            error=_error(sample),
            callbacks=min(step, self._callback_seconds / (self._callback_steps or 1)),
            examples=sum(span.window.examples or 0 for span in sample) / _steps(sample),
            page_faults=sum(span.used.page_faults for span in sample) / _steps(sample),
            epoch_start=max(0.0, fmean([took - count * step for _, count, took in starts] or [0])),
            warm_up=0.0 if self.was_warm else max(0.0, warm_up),
        )


def _seconds(spans: list[Span]) -> float:
    return sum(span.window.seconds for span in spans)


def _steps(spans: list[Span]) -> int:
    return sum(span.window.steps for span in spans)


def _error(spans: list[Span]) -> float:
    """Neighbouring windows are alike, so the error comes from a few long blocks of them."""
    count = min(_BLOCKS, len(spans))
    blocks = [spans[len(spans) * i // count : len(spans) * (i + 1) // count] for i in range(count)]
    means = [_seconds(block) / _steps(block) for block in blocks]
    return stdev(means) / math.sqrt(count) if count > 1 else 0.1 * means[0]
