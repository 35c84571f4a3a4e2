"""Check that the input can sustain a loop's rate, and that no prefilled buffer inflated it."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Sequence
from dataclasses import replace
from statistics import median

from tfbench_core.contract.events import Alive
from tfbench_core.results.metrics import RATES
from tfbench_core.worker import host
from tfbench_core.worker.recorder import Recorder
from tfbench_core.worker.timing import input_probe
from tfbench_core.worker.timing.input_probe import InputProbe, InputRate, InputSource
from tfbench_core.worker.timing.length import Steps
from tfbench_core.worker.timing.timeline import Span

MOST_TIMED_SECONDS = 60.0
TOLERANCE = 1.15
FIRST_EPOCH = (
    f"The input's cache was not seen to fill within {input_probe.MOST_SECONDS:g} s, so this may be "
    "the first epoch's rate. Later epochs may be faster. --set feed=cached times the model alone."
)

_SECONDS_PER_PULL = 0.001  # A draw from Python may cost this much more than one in a step.
_LONG_SLEEP = 2.0
_OVERSTATED_SHARE = 0.25
_UNSEEN_BUFFER = "what the input reads in bulk, or ahead"


class InputRateCheck:
    """Probes the input before the timed part if the length is open, and otherwise after it."""

    def __init__(self, recorder: Recorder, replicas: int) -> None:
        self.source: InputSource | None = None
        self.input: InputRate | None = None
        self.went_on = False
        self.times_epoch_starts = False
        """Whether the loop accounts for a refill at the start of each epoch by itself."""
        self.cache_is_filling = False
        self._cpu_seconds = self._first_sleep = 0.0
        self._recorder, self._spans = recorder, recorder.timeline.spans
        self._slack = replicas * _SECONDS_PER_PULL
        self._began = self._made = time.perf_counter()
        self._head_start = self._first_wait = 0.0
        self._probed_early = self._whole_periods = self._reached_limit = False

    def first_step_begins(self) -> None:
        self._began, self._cpu_seconds = time.perf_counter(), host.busy_seconds()

    def first_step_ended(self) -> None:
        """Work out for how long the input could run ahead while the first step was traced."""
        first, timeline = self._spans[0].window.seconds, self._recorder.timeline
        tracing = timeline.first_traced_at - max(self._began, timeline.first_trace_began)
        self._first_sleep = first - (host.busy_seconds() - self._cpu_seconds)
        self._first_wait = first - max(0.0, tracing)
        self._head_start = first if timeline.first_trace_began else self._first_wait
        if threading.active_count() > 1:
            self._head_start = time.perf_counter() - self._made

    def before_window(self, length: Steps, *, may_go_on: bool, compared: bool) -> None:
        """Probe the input once, if that is due. In a comparison, always empty its buffers."""
        source = self.source
        wanted = source and (may_go_on or (compared and source.shared))
        if not wanted or self.input or self._recorder.workload.scores:
            return
        if len(self._spans) < (2 if length.warming or may_go_on else 1):
            return
        if length.warming and self._recorder.first_losses.is_open:
            return
        self._recorder.first_losses.close()  # The probe takes batches and random numbers.
        self.input = found = self._probe(whole_cycle=compared, fills_cache=may_go_on)
        self._probed_early = bool(source and source.shared)
        if not may_go_on:
            return
        step, refill = self._step(), found.refill
        if refill and refill.period * step + refill.seconds > MOST_TIMED_SECONDS:
            self._reached_limit = True
        elif refill:
            self._whole_periods = True
            self._start_over(length, refill.period, step + refill.seconds / refill.period)
        elif found.seconds > TOLERANCE * step + self._slack:
            self._start_over(length, 1, found.seconds)

    def conclude(self) -> None:
        """Doubt a rate that is too high. It may fill a cache, so take the metrics first."""
        timed = self._recorder.timeline.split()[1]
        if timed and not self.source:
            self._judge_first_wait(timed)
        if not (self.source and timed):
            return
        found = self.input = self.input or self._probe()
        steps, seconds = (
            sum(getattr(s.window, key) for s in timed) for key in ("steps", "seconds")
        )
        if (found.cache_fills or self.cache_is_filling) and found.seconds > 0.5 * seconds / steps:
            self._recorder.doubt(RATES, FIRST_EPOCH)
        met_a_refill = found.refill and max(self._stalls(timed)) > found.refill.seconds / 3
        if self._whole_periods and met_a_refill:
            return
        # A refill that falls into a few steps counts for far more than its share.
        share = min(1.0, steps / found.refill.period) if found.refill and met_a_refill else 1.0
        is_too_low = (1 - share) * max(self._stalls(timed)) > _OVERSTATED_SHARE * seconds
        if self._sustained(found, timed) <= TOLERANCE * seconds and not is_too_low:
            return
        fix = "Time more steps."
        # Parallel workers hand their batches over in bursts, which are no refills of the buffer.
        if found.refill and 2 * found.refill.period > max(steps, input_probe.READY):
            fix = f"--set steps={2 * found.refill.period + 1} times two whole refills."
        if self._reached_limit:
            fix = f"A refill takes over the limit of {MOST_TIMED_SECONDS:g} s. {fix}"
        buffers = " or ".join(self.source.buffers) or _UNSEEN_BUFFER
        way, cause = "high", f"drew on a buffer ({buffers}) that filled before the timed steps"
        if is_too_low:
            way, cause = "low", f"its few steps had to wait while a buffer ({buffers}) refilled"
        self._recorder.doubt(
            RATES, f"The rate is too {way}: the run was too short, and {cause}. {fix}"
        )

    def _judge_first_wait(self, timed: Sequence[Span]) -> None:
        """In a hook's own loop the input cannot be read, but a buffer shows in the first step."""
        recorder, sleep = self._recorder, self._first_sleep
        if recorder.workload.built_in or recorder.setting("device") != "cpu" or sleep < _LONG_SLEEP:
            return
        seconds = sum(span.window.seconds for span in timed)
        if sleep > (TOLERANCE - 1) * seconds and max(self._stalls(timed)) < sleep / 3:
            recorder.doubt(
                RATES,
                "The rate may be too high: the first step slept for long, as it does while a "
                "buffer of input fills, and no timed step did. Time more steps with --set "
                "seconds=N, or do that waiting before the loop.",
            )

    def _sustained(self, found: InputRate, timed: Sequence[Span]) -> float:
        """Return the seconds that these steps would take in the long run."""
        steps = sum(span.window.steps for span in timed)
        by_the_input = steps * (found.seconds - self._slack)
        if not (refill := found.refill):
            began_quicker = timed[0].step_time < 0.6 * found.seconds
            drew = not self._probed_early and (found.was_ahead or began_quicker)
            return by_the_input if drew and self.source and self.source.shared else 0.0
        long_windows = min(span.window.steps for span in timed) >= refill.period
        if long_windows or not (self.source and self._recorder.workload.built_in):
            # It may stall in every window.
            return by_the_input
        step = self._step()
        stalls = [took for took in self._stalls(timed) if took > refill.seconds / 2]
        calm = sum(span.window.seconds for span in timed) - sum(stalls)
        unhidden = max(0.0, refill.seconds - self.source.ahead * step)
        return max(by_the_input, calm + steps / refill.period * unhidden)

    def _probe(self, **purpose: bool) -> InputRate:
        assert self.source
        began, recorder = time.perf_counter(), self._recorder
        found = InputProbe(
            source=self.source,
            step=self._step(),
            first_wait=self._first_wait,
            head_start=self._head_start,
            done=recorder.timeline.steps,
            stalls=self._stalls(self._spans[1:]),
            alive=lambda: recorder.emit(Alive()),
            whole_cycle=purpose.get("whole_cycle", False),
            fills_cache=purpose.get("fills_cache", False),
        ).run()
        recorder.phases.wait(time.perf_counter() - began)
        if found.refill and found.refill.period == self.source.epoch and self.times_epoch_starts:
            seconds = found.seconds - found.refill.seconds / found.refill.period
            return replace(found, seconds=seconds, refill=None)
        return found

    def _start_over(self, length: Steps, period: int, step: float) -> None:
        """Discard the steps so far, which drew on full buffers, and time new ones."""
        self.went_on, self._recorder.timeline.automatic = True, False
        # Away from a refill, it does no harm if the period is a little off.
        warmup = max(2, min(period // 10, 20))
        if self.source and not self.source.shared:  # then only steps empty the loop's buffers
            warmup += 2 * min(self.source.ahead, math.ceil(self._head_start / step))
        length.start_over(warmup, period, step, math.floor(MOST_TIMED_SECONDS / (period * step)))
        self._recorder.timeline.discard()

    def _step(self) -> float:
        spans = self._spans[1:] or self._spans
        return median(time for span in spans for time in span.step_times or [span.step_time])

    def _stalls(self, spans: Sequence[Span]) -> list[float]:
        """Return the seconds that each window took beyond its usual steps."""
        step = self._step()
        return [span.window.seconds - step * span.window.steps for span in spans]
