"""Notice when something else used the machine during a trial, and how fast the machine was."""

from __future__ import annotations

import os
import time
from statistics import median

import psutil

from tfbench_core.contract import limits
from tfbench_core.contract.events import Event, Phase
from tfbench_core.results.extras import BUSY
from tfbench_core.running import forks
from tfbench_core.running.folders import Claim

SHARE = 0.25
_MIN_SECONDS = 3.0
_SECONDS_BETWEEN_WORK, _LEAST_SAMPLES = 0.2, 10
_WORK = list(range(10_000))


class LoadMonitor:
    """Call `poll` during the trial, and `warning` after its workers have exited."""

    def __init__(self, claim: Claim) -> None:
        self._claim = claim
        self._shared = claim.others_running()
        self._began = time.monotonic()
        self._others_before = _others_cpu_seconds()
        self._throttled_before = limits.throttled_periods()
        self._work_seconds: list[float] = []
        self._worked_at, self._is_measuring = 0.0, False

    def poll(self) -> None:
        self._shared = self._shared or self._claim.others_running()
        if time.monotonic() - self._worked_at > _SECONDS_BETWEEN_WORK:
            self._worked_at = time.monotonic()
            self._work_seconds.append(_time_fixed_work())

    def event(self, event: Event) -> None:
        """The machine's speed counts from when the timed steps begin."""
        if isinstance(event, Phase) and event.name == "measure" and not self._is_measuring:
            self._is_measuring, self._work_seconds = True, self._work_seconds[-_LEAST_SAMPLES:]

    def speed(self) -> float | None:
        """Return the fixed work's runs per second, on the share of the CPU that others left."""
        if len(self._work_seconds) < _LEAST_SAMPLES or not (seconds := median(self._work_seconds)):
            return None
        return (1 - min(0.9, max(0.0, self._others_share()))) / seconds

    def _others_share(self) -> float:
        """A trial that is too short to tell has none."""
        if (seconds := time.monotonic() - self._began) <= _MIN_SECONDS:
            return 0.0
        used = _others_cpu_seconds() - self._others_before
        return used / seconds / len(limits.allowed_cpus())

    def warning(self) -> str | None:
        self._shared = self._shared or self._claim.others_running()
        advice = "The numbers may be too low; repeat the run when it is quiet."
        if self._shared:
            return f"{BUSY}: another tfbench run used this output folder. {advice}"
        if self._others_share() > SHARE:
            return f"{BUSY}: other processes took over {SHARE:.0%} of the CPU. {advice}"
        return None

    def throttling(self) -> str | None:
        """Return a warning if a CPU quota, which TensorFlow's pools ignore, throttled the run."""
        now, before = limits.throttled_periods(), self._throttled_before
        has_spare_threads = limits.cpus() < len(limits.allowed_cpus())
        if not has_spare_threads or now[0] - before[0] <= SHARE * (now[1] - before[1]):
            return None
        return (
            f"The container's quota of {limits.cpu_quota():g} CPUs paused the run over {SHARE:.0%} "
            f"of the time. Fewer threads may be faster: try --set intra_op_threads={limits.cpus()}."
        )


def _time_fixed_work() -> float:
    """It takes under a millisecond. CPU time leaves out any wait for the trial's own threads."""
    sum(_WORK)  # The caches are cold after a sleep.
    began = time.thread_time()
    sum(number * number for number in _WORK)
    return time.thread_time() - began


def _others_cpu_seconds() -> float:
    """Return the CPU time that other processes have used so far on the CPUs that we may use."""
    each, ours = psutil.cpu_times(percpu=True), os.times()
    # A container that shows only its own CPUs has renumbered them.
    allowed = limits.allowed_cpus()
    own = [each[number] for number in allowed] if allowed[-1] < len(each) else each
    used = sum(cpu.user + cpu.nice + cpu.system + getattr(cpu, "steal", 0.0) for cpu in own)
    return float(used - sum(ours[:4]) - forks.cpu_seconds())
