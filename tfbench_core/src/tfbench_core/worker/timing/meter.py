"""Split a loop's steps into timed windows. All timing goes through a Meter."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from tfbench_core.contract.errors import BenchmarkError
from tfbench_core.contract.result import Window
from tfbench_core.worker import host
from tfbench_core.worker.timing.length import Steps
from tfbench_core.worker.timing.timeline import Replay, Span, Timeline

HEARTBEAT_SECONDS = 1.0


def _no_op(*_: Any) -> None:
    pass


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """How a loop is split. `before_window` may wait for a turn, and returns the seconds allowed."""

    length: Steps
    window: int
    window_seconds: float = 0.0
    first_alone: bool = True
    prepare: Callable[[], None] = _no_op
    """Runs before each window, and may change the length."""
    before_window: Callable[[], float] = lambda: math.inf


@dataclass(frozen=True, kw_only=True)
class Instruments:
    """What a Meter calls. `sync` waits for the devices; with `calls_block`, every step does too."""

    timeline: Timeline
    sync: Callable[[], None]
    calls_block: bool
    clock: Callable[[], float] = time.perf_counter
    enter: Callable[[str], None] = _no_op
    """Called with the name of the phase before each window."""
    progress: Callable[[int, int | None], None] = _no_op
    check: Callable[[Any, int], None] = _no_op
    """Called with a window's last value and its step number. It raises if the run has diverged."""
    before_first_step: Callable[[], None] = _no_op
    after_first_step: Callable[[], None] = _no_op
    after_warmup: Callable[[], None] = _no_op


class Meter:
    """Implements `tfbench_core.Meter`. `examples(steps)` is called between windows, untimed."""

    def __init__(
        self, schedule: Schedule, instruments: Instruments, examples: Callable[[int], int]
    ) -> None:
        self._length = schedule.length
        self.done = self._length.done
        self._schedule = schedule
        self._instruments = instruments
        self._examples = examples
        self._clock = instruments.clock
        self._spans = instruments.timeline.spans
        self._first_span = len(self._spans)
        # The steps done and the time, without `left_out`, after each call in the open window.
        self._call_ends: list[tuple[int, float]] = []
        self._end_step = 0
        self._deadline = self._last_heartbeat = 0.0
        self.opened = 0.0
        """The time at which the last window began."""
        self.left_out = 0.0
        self._usage = host.Usage()

    @property
    def finished(self) -> bool:
        return self._length.finished

    @property
    def warming(self) -> bool:
        return self._length.warming

    @property
    def steps(self) -> int | None:
        """The loop's length, once that is known."""
        return self._length.end

    @property
    def windows(self) -> list[Window]:
        return self._windows_of_this_loop(self._instruments.timeline.split()[1])

    @property
    def warmup_windows(self) -> list[Window]:
        return self._windows_of_this_loop(self._instruments.timeline.split()[0])

    def _windows_of_this_loop(self, spans: list[Span]) -> list[Window]:
        own = set(map(id, self._spans[self._first_span :]))
        return [span.window for span in spans if id(span) in own]

    def run(self, work: Callable[[int], Any]) -> None:
        while not self.finished:
            self._open(1, None)
            steps = self._end_step - self.done
            self.end(steps, work(steps))
        self._instruments.timeline.replay = Replay(lambda: work(steps), steps)

    def begin(self, most: int = 1, stop_at: int | None = None) -> int:
        """Return how many steps the next call should run. A window also ends at step `stop_at`."""
        if not self._call_ends:
            self._open(most, stop_at)
        return min(most, self._end_step - self.done)

    def end(self, steps: int = 1, value: Any = None) -> None:
        if not self._call_ends or steps < 1:
            raise BenchmarkError("meter.end must follow meter.begin, and takes 1 step or more.")
        self.done += steps
        now = self._clock()
        if self.done >= self._end_step or now >= self._deadline:
            self._close(value)
            return
        self._call_ends.append((self.done, now - self.left_out))
        if now - self._last_heartbeat > HEARTBEAT_SECONDS:
            self._progress(now)

    def cut(self) -> None:
        """Close the window, and stop timing until `begin`. The last step gets any extra time."""
        if len(self._call_ends) > 1:
            self._call_ends.pop()
            self._close(None)
        self._call_ends = []

    def leave_out(self, seconds: float) -> None:
        """Subtract seconds that have already passed from the open window."""
        self.left_out += seconds

    def _open(self, per_call: int, stop_at: int | None) -> None:
        length = self._length
        self._schedule.prepare()
        if not self._spans:
            self._instruments.enter("trace")
            self._instruments.before_first_step()
        else:
            self._instruments.enter("warm-up" if length.warming else "measure")
            if self._spans[-1].warmup and not length.warming:
                self._instruments.after_warmup()
        turn = self._schedule.before_window()
        end = length.warmup_end if length.warming else None if length.finished else length.end
        self._end_step = min(filter(None, (self.done + self._window_size(per_call), stop_at, end)))
        self._instruments.sync()
        self._usage = host.usage()
        self.opened = self._last_heartbeat = self._clock()
        self._deadline = self._last_heartbeat + min(turn, length.seconds_left)
        self._call_ends = [(self.done, self._last_heartbeat - self.left_out)]

    def _window_size(self, per_call: int) -> int:
        own = len(self._spans) - self._first_span
        if not own and self._schedule.first_alone:
            return 1  # the first step traces and compiles, so it gets a window of its own
        length = self._schedule.window
        if own > 1 and (wanted := self._schedule.window_seconds):
            length = max(length, math.ceil(wanted / self._spans[-1].step_time))
        return -(-length // per_call) * per_call

    def _close(self, value: Any) -> None:
        self._instruments.sync()
        call_ends, self._call_ends = (
            [*self._call_ends, (self.done, self._clock() - self.left_out)],
            [],
        )
        (first_step, started), (_, ended) = call_ends[0], call_ends[-1]
        steps, now = self.done - first_step, time.time()
        used, timeline = host.usage().since(self._usage), self._instruments.timeline
        self._instruments.check(value, self.done)
        window = Window(steps, ended - started, self._examples(steps))
        calls = pairwise(call_ends) if self._instruments.calls_block else ()
        step_times = [(t1 - t0) / (n1 - n0) for (n0, t0), (n1, t1) in calls]
        traced = timeline.traced_until > len(self._spans)
        warmup = self._length.add(window, traced=traced)
        resident, elapsed = host.resident_memory(), ended + self.left_out - self.opened
        timeline.add(Span(window, warmup, step_times, used, traced, resident, now, elapsed))
        if self._length.void:
            timeline.discard()
        self._progress(ended + self.left_out)
        if len(self._spans) == 1:
            self._instruments.after_first_step()

    def _progress(self, now: float) -> None:
        self._last_heartbeat = now
        end = self._length.end
        self._instruments.progress(self.done, end and max(end, self.done))
