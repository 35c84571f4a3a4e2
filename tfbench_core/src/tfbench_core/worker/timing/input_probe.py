"""Read a loop's input without the model, to measure the rate that the input can sustain.

A buffer holds only as much work as the input had time for before the timed steps. So reading for a
few times that long empties any kind of buffer, and shows what it costs to refill it.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate
from statistics import fmean, median

from tfbench_core.worker import host
from tfbench_core.worker.timing.length import CYCLE

Pull = Callable[[], object]
"""Takes one batch and drops it."""

MOST_SECONDS = 30.0
MINOR = 0.07
"""A cost below this share of the step time is too small to look for."""

# Read for this many times the longest wait. A stall that comes later costs under 1/8 of the time.
_READ_FOR_WAITS = 8
_DRAIN_SECONDS = 0.1
_CYCLE_SECONDS = 3.0
_BUSY = 0.85  # of one core: a process that uses less was asleep for part of the time
_SLEEP_SECONDS = 0.02  # longer than a busy scheduler keeps a thread waiting
_STALL_SECONDS, _SURE_STALL_SECONDS = 0.05, 1.0
READY = 8  # batches: more than a parallel stage delivers in one burst


def no_input() -> None:
    """The `pull` of a loop that reuses one batch."""


@dataclass(frozen=True, kw_only=True)
class InputSource:
    """A loop's input pipeline. `epoch` is its length and `ahead` its prefetch depth, in batches."""

    pull: Pull
    buffers: Sequence[str] = ()
    epoch: int | None = None
    ahead: int = 0
    caches: bool = False
    shared: bool = True
    """Whether `pull` reads from the loop's own iterator, and not from a second one."""


class IdleCheck:
    """Tells whether the process has been partly idle since this object was created."""

    def __init__(self) -> None:
        self._busy, self._began = host.busy_seconds(), time.perf_counter()

    def slept(self) -> bool:
        return self.idle_seconds() > (1 - _BUSY) * self.seconds()

    def seconds(self) -> float:
        return time.perf_counter() - self._began

    def idle_seconds(self) -> float:
        return self.seconds() - (host.busy_seconds() - self._busy)


@dataclass(frozen=True)
class Refill:
    """The input stalls for `seconds` once in every `period` batches."""

    period: int
    seconds: float


@dataclass(frozen=True, kw_only=True)
class InputRate:
    """`seconds` is the mean time per batch with empty buffers, and `stall` the longest sleep."""

    seconds: float
    sleeps: bool
    stall: float
    refill: Refill | None = None
    was_ahead: bool = False
    """Whether the first batches had been prefetched already."""
    cache_fills: bool = False
    """Whether the probe ended during the first epoch, while a cache was still filling."""

    def may_hold_up(self, step: float) -> bool:
        """Whether waiting for I/O could slow down a model whose step takes `step` seconds."""
        return (self.sleeps and self.seconds > step / 2) or self.stall > max(step, _SLEEP_SECONDS)


def drain(pull: Pull) -> None:
    began = time.perf_counter()
    while time.perf_counter() - began < _DRAIN_SECONDS:
        pull()


@dataclass(frozen=True, kw_only=True)
class InputProbe:
    """One measurement of an input, with what the loop has seen of it so far.

    The loop has read `done` batches, at `step` seconds each, and its windows took `stalls` seconds
    longer than that. The first batch took at most `first_wait` seconds, and background threads had
    `head_start` seconds to prefetch. With `whole_cycle`, the probe reads at least CYCLE batches if
    time allows, since a reader may stall only when it opens its next file.
    """

    source: InputSource
    step: float
    first_wait: float = 0.0
    head_start: float = 0.0
    done: int = 0
    stalls: Sequence[float] = ()
    whole_cycle: bool = False
    fills_cache: bool = False
    alive: Callable[[], None] = lambda: None

    def run(self) -> InputRate:
        reading = _ProbeRun(self)
        # An end of the data or a bad record beyond the loop's own steps must not fail the run.
        with suppress(Exception):
            reading.read()
        return reading.conclusion()


class _ProbeRun:
    def __init__(self, probe: InputProbe) -> None:
        self._probe, self._source = probe, probe.source
        self._first_wait, self._first_index = probe.first_wait, probe.done
        self._times: list[float] = []
        self._spent = self._longest_sleep = self._last_heartbeat = 0.0
        self._stalls: list[tuple[int, float]] = []
        self._refill: Refill | None = None
        self._long_stall: tuple[int, float] | None = None
        self._cache_fills = False
        self._idle = self._lately = IdleCheck()
        self._deadline = time.perf_counter() + MOST_SECONDS

    def read(self) -> None:
        if not self._source.shared:
            self._first_index = 0
            self._time_one_batch()
            self._first_wait = self._spent
            self._restart()
        if self._source.caches and self._probe.fills_cache:
            self._fill_cache()
        while time.perf_counter() < self._deadline and not self._has_read_enough():
            self._time_one_batch()

    @property
    def _next_index(self) -> int:
        """The index of the next batch."""
        return self._first_index + len(self._times)

    def _restart(self) -> None:
        self._first_index, self._times, self._stalls, self._refill = self._next_index, [], [], None
        self._spent, self._longest_sleep, self._idle, self._long_stall = 0.0, 0.0, IdleCheck(), None

    def _time_one_batch(self) -> None:
        if self._lately.seconds() > _SLEEP_SECONDS:  # A check is too slow to make for each batch.
            self._lately = IdleCheck()
        began = time.perf_counter()
        self._source.pull()
        seconds = time.perf_counter() - began
        if seconds > max(self._longest_sleep, _SLEEP_SECONDS):
            self._longest_sleep = max(
                self._longest_sleep, min(seconds, self._lately.idle_seconds())
            )
        before = self._times[-CYCLE:] or [self._probe.step]
        if seconds > _STALL_SECONDS and seconds > 5 * median(before):
            self._note_stall(seconds)
        self._times.append(seconds)
        self._spent += seconds
        if began - self._last_heartbeat > 1:
            self._last_heartbeat = began
            self._probe.alive()

    def _note_stall(self, seconds: float) -> None:
        """Record a stall. It counts as a refill if it is periodic or long, unlike machine noise."""
        index = self._next_index
        if not index or (self._stalls and index - self._stalls[-1][0] == 1):
            return  # a buffer is empty, and this is the input's real speed
        period, paid = self._period(index, seconds), seconds
        if not period and seconds >= _SURE_STALL_SECONDS and seconds > 5 * self._probe.step:
            if self._long_stall:  # chunks may differ in size, and each is loaded before it is used
                period, paid = index - self._long_stall[0], self._long_stall[1]
            elif self._first_wait / 3 <= seconds <= 1.5 * self._first_wait:  # like the first batch
                met = sum(took > seconds / 2 for took in self._probe.stalls if self._source.shared)
                period = round(index / (1 + met))
            self._long_stall = index, seconds
        self._stalls.append((index, seconds))
        if period and period > 1 and paid / period > MINOR * self._probe.step:
            self._refill = Refill(period, paid)

    def _period(self, index: int, seconds: float) -> int | None:
        if (epoch := self._source.epoch) and index % epoch == 0:
            return epoch
        alike = [at for at, took in self._stalls if seconds / 2 < took < 2 * seconds]
        gap = index - alike[-1] if alike else 0
        return gap if gap and abs(math.remainder(index, gap)) <= 0.05 * gap + 1 else None

    def _has_read_enough(self) -> bool:
        count, spent, probe = len(self._times), self._spent, self._probe
        if self._refill:
            return True
        short = spent < _DRAIN_SECONDS or (count < CYCLE and spent < _CYCLE_SECONDS)
        if not count or (probe.whole_cycle and short):
            return False
        if self._long_stall:  # read until the next stall, or until this one is negligible
            index, seconds = self._long_stall
            return self._next_index - index >= seconds / (MINOR * probe.step)
        for index, seconds in self._stalls[-1:]:  # read far enough to see whether it recurs
            if seconds / index > MINOR * probe.step and self._next_index <= 2.1 * index + 1:
                return len(self._stalls) > 3
        # An input that is slower than the step cannot have prefetched more than this.
        if spent < probe.head_start and count < probe.head_start / probe.step + READY:
            return False
        wait = max(self._first_wait, *probe.stalls, 0.0)
        minor = wait / (MINOR * probe.step)  # over so many batches, any stall is negligible
        epoch, reach = self._source.epoch, _READ_FOR_WAITS * wait
        if epoch and epoch > minor:
            reach = min(wait, _CYCLE_SECONDS)
        new_epoch = epoch and (self._next_index - 1) // epoch > (self._first_index - 1) // epoch
        return count >= minor or spent >= reach or bool(new_epoch)

    def _fill_cache(self) -> None:
        """Read until the cache is full, since a job runs every epoch but the first from it."""
        epoch, self._cache_fills = self._source.epoch, True
        while self._cache_fills and time.perf_counter() < self._deadline:
            self._time_one_batch()
            recent, mean = fmean(self._times[-20:]), self._spent / len(self._times)
            judged = len(self._times) >= 20
            if epoch:
                self._cache_fills = self._next_index <= epoch
                if judged and (epoch - self._next_index) * mean > MOST_SECONDS:
                    return
            elif judged:
                self._cache_fills = recent > max(mean / 5, MINOR * self._probe.step)
        if not self._cache_fills:
            self._restart()

    def conclusion(self) -> InputRate:
        times, refill = self._times or [0.0], self._refill
        if refill:
            seconds = (refill.seconds + (refill.period - 1) * median(times)) / refill.period
        else:  # use the second half of the time, when the buffers were empty
            ends = accumulate(times)
            seconds = fmean(t for t, end in zip(times, ends, strict=True) if end >= self._spent / 2)
        return InputRate(
            seconds=seconds,
            sleeps=self._idle.slept(),
            stall=self._longest_sleep,
            refill=refill,
            was_ahead=len(times) > READY and max(times[1:READY]) < seconds / 4,
            cache_fills=self._cache_fills,
        )
