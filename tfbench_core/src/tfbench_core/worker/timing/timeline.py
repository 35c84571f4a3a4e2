"""The windows that a trial has timed, and the metrics that follow from them."""

from __future__ import annotations

import mmap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from tfbench_core.contract.result import HEADLINE, Window
from tfbench_core.settings.allocator import SECONDS_PER_FAULT
from tfbench_core.worker.host import Usage
from tfbench_core.worker.timing import warmup

_LEAST_VALUES = {50: 1, 90: 10, 99: 100}  # so that at least one value is above the percentile
_LARGEST_GAP = 0.25  # the longest gap between windows that still joins them, as a share of one
_MOST_PER_FAULT = 2.5 * SECONDS_PER_FAULT  # so that other time in the kernel does not count


@dataclass(frozen=True)
class Span:
    """A timed window and what was seen during it. `step_times` is empty unless each call blocks."""

    window: Window
    warmup: bool
    step_times: Sequence[float] = ()
    used: Usage = field(default_factory=Usage)
    traced: bool = False
    resident: int = 0
    """The process's resident memory at the end of the window, in bytes."""
    ended: float = 0.0
    """When the window ended, in Unix time."""
    elapsed: float = 0.0
    """The seconds from its start to its end, with those that were left out of the window."""

    @property
    def step_time(self) -> float:
        return self.window.seconds / self.window.steps


class Replay(NamedTuple):
    """A function that runs `steps` more steps, for profiling after the timed part."""

    run: Callable[[], Any]
    steps: int = 1


@dataclass
class Timeline:
    """A trial's windows. With `automatic`, the warm-up is found afterwards from their times."""

    spans: list[Span] = field(default_factory=list)
    automatic: bool = False
    traced_until: int = 0
    """The number of spans up to and including the last one that traced the step."""
    first_trace_began: float = 0.0
    """When tracing began, for a loop that fetches its first batch before it traces."""
    first_traced_at: float = 0.0
    """When tracing of the first step ended, if the workload can tell."""
    replay: Replay | None = None
    pauses_are_idle: bool = False
    """Whether the time left out of windows holds no other work, so that GPU readings cover it."""

    retrace_warning: str = (
        "The step was traced again for a new input shape, and the rate includes that. "
        "Raise warmup_steps and steps, or batch with drop_remainder=True."
    )
    steps: int = 0

    def add(self, span: Span) -> None:
        self.spans.append(span)
        self.steps += span.window.steps

    def discard(self) -> None:
        """Count all spans so far as warm-up."""
        self.spans[:] = [replace(span, warmup=True) for span in self.spans]

    def shorten_warmup(self) -> None:
        """If a job ended mostly in warm-up, count only tracing and its first tenth as warm-up."""
        early, timed = self.split()
        if _seconds(timed) > _seconds([span for span in early[1:] if not span.traced]):
            return
        self.automatic, done = False, 0
        for index, span in enumerate(self.spans):
            done += span.window.steps
            is_early = not index or span.traced or done <= self.steps / 10
            self.spans[index] = replace(span, warmup=is_early)

    def split(self) -> tuple[list[Span], list[Span]]:
        """Return the warm-up spans and the timed spans."""
        count = 0
        if self.automatic:
            count = warmup.count_unsettled([span.step_time for span in self.spans])
            # An early retrace, as for the short last batch of an epoch, is warm-up too.
            if self.traced_until <= len(self.spans) // 2:
                count = max(count, self.traced_until)
        early = [index < count or span.warmup for index, span in enumerate(self.spans)]
        pairs = list(zip(self.spans, early, strict=True))
        return [span for span, warm in pairs if warm], [span for span, warm in pairs if not warm]

    def retraces_while_timed(self) -> bool:
        # This is empty if that window was dropped.
        traced = self.spans[self.traced_until - 1 : self.traced_until]
        return any(span is each for span in self.split()[1] for each in traced)

    def warnings(self) -> Iterator[str]:
        early, timed = self.split()
        if timed and not early:
            yield "No step was left out as warm-up, so the rate includes tracing. Set warmup_steps."
        elif self.retraces_while_timed():
            yield self.retrace_warning
        times = [span.step_time for span in (*early, *timed)]
        if self.automatic and warmup.never_settles(times, len(early)):
            yield "The step time never settled, so the rate is not stable. Use more steps."
        elif warmup.drifts(times[len(early) :]):
            yield "The step time never settled after the warm-up. Raise warmup_steps and steps."

    def metrics(self, replicas: int) -> dict[str, float | None]:
        early, timed = self.split()
        if not timed:
            return {}
        times = [time for span in timed for time in span.step_times or [span.step_time]]
        steps = sum(span.window.steps for span in timed)
        return {
            HEADLINE: rate(timed) or None,
            "exp_per_second_per_replica": rate(timed) / replicas or None,
            "avg_exp_per_second": rate(self.spans) or None,
            "steps_per_second": steps / _seconds(timed),
            **{f"step_time_p{n}": _percentile(times, n) for n in _LEAST_VALUES},
            "first_step_time": self.spans[0].window.seconds,
            "page_faults_per_step": sum(span.used.page_faults for span in timed) / steps,
            "examples": sum(span.window.examples or 0 for span in timed),
            "warmup_steps": sum(span.window.steps for span in early),
        }

    def page_fault_share(self, resident_bytes: int) -> float:
        """Return the share of the timed CPU time that went into repeated page faults."""
        timed = self.split()[1]
        faults, cpu, kernel = (sum(span.used[i] for span in timed) for i in range(3))
        if not cpu or faults * mmap.PAGESIZE < resident_bytes:  # so few may just be memory growth
            return 0.0
        return min(kernel, faults * _MOST_PER_FAULT) / cpu

    def stretches(self) -> list[tuple[float, float]]:
        """Return the start and end, in Unix time, of each run of back-to-back timed windows."""
        found: list[tuple[float, float]] = []
        for span in self.split()[1]:
            seconds = span.elapsed if self.pauses_are_idle else span.window.seconds
            began = span.ended - seconds
            if found and began - found[-1][1] < _LARGEST_GAP * seconds:
                began = found.pop()[0]
            found.append((began, span.ended))
        return found

    def step_times_over(self) -> str:
        """Return what each value behind the step-time percentiles is: a step, call or window."""
        timed = self.split()[1]
        values = sum(len(span.step_times) or 1 for span in timed)
        if values == sum(span.window.steps for span in timed):
            return "steps"
        return "windows" if values == len(timed) else "calls"


def _seconds(spans: Sequence[Span]) -> float:
    return sum(span.window.seconds for span in spans)


def _percentile(times: Sequence[float], percent: int) -> float | None:
    import numpy as np  # imported late, so that a script can set its variables first

    return float(np.percentile(times, percent)) if len(times) >= _LEAST_VALUES[percent] else None


def rate(spans: Sequence[Span]) -> float:
    # Total over total. A mean of per-window rates would overweight the fast windows.
    examples = sum(span.window.examples or 0 for span in spans)
    return examples / _seconds(spans)
