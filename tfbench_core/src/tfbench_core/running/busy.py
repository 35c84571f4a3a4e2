"""Notice when something else used the machine during a trial."""

from __future__ import annotations

import os
import time

import psutil

from tfbench_core.running.folders import Claim

SHARE = 0.25
_MIN_SECONDS = 3.0


class BusyWatch:
    """Call `look` during the trial, and `warning` once its workers have been waited for."""

    def __init__(self, claim: Claim) -> None:
        self._claim = claim
        self._shared = claim.others_running()
        self._began = time.monotonic()
        self._others_before = _others_cpu_seconds()

    def look(self) -> None:
        self._shared = self._shared or self._claim.others_running()

    def warning(self) -> str | None:
        self.look()
        advice = "The numbers may be too low; repeat the run when it is quiet."
        if self._shared:
            return f"The machine was busy: another tfbench run used this output folder. {advice}"
        seconds = time.monotonic() - self._began
        share = (_others_cpu_seconds() - self._others_before) / seconds / (os.cpu_count() or 1)
        if seconds > _MIN_SECONDS and share > SHARE:
            return (
                f"The machine was busy: other processes took over {SHARE:.0%} of the CPU. {advice}"
            )
        return None


def _others_cpu_seconds() -> float:
    machine, ours = psutil.cpu_times(), os.times()
    used = machine.user + machine.nice + machine.system + getattr(machine, "steal", 0.0)
    return float(used - (ours.user + ours.system + ours.children_user + ours.children_system))
