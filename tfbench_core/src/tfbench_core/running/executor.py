"""The interface through which jobs run their processes. Tests replace it with a simulation."""

from __future__ import annotations

import os
import signal
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Protocol

from tfbench_core.contract import limits
from tfbench_core.running import turns
from tfbench_core.running.launch import Launch
from tfbench_core.running.monitor import TrialMonitor


class Executor(Protocol):
    def clock(self) -> float:
        """Return a time in seconds, for budgets. It leaves out time spent suspended by Ctrl-Z."""

    def free_memory(self) -> int:
        """Return the host's free memory in bytes."""

    def cores(self) -> int:
        """Return how many processes can be set up at once, at full speed."""

    def run(self, launch: Launch, *, repeatable: bool = False) -> None:
        """Run one trial, and fill in its outcome. Ctrl-C passes through.

        On Ctrl-Z, a `repeatable` trial is killed, and it starts again when tfbench continues.
        """

    def run_in_turns(self, launches: Sequence[Launch], *, all_or_none: bool) -> None:
        """Run several repeatable trials at once, in turns. See `turns.run`."""


class _Suspended(Exception):
    pass


class Processes:
    def __init__(self) -> None:
        self._suspended = 0.0
        self._suspending = False

    def clock(self) -> float:
        return time.monotonic() - self._suspended

    def free_memory(self) -> int:
        return turns.free_memory()

    def cores(self) -> int:
        return limits.cores()

    def run(self, launch: Launch, *, repeatable: bool = False) -> None:
        def attempt() -> None:
            with ExitStack() as stack:
                monitor = TrialMonitor(launch, stack)
                while not monitor.ended():
                    self._raise_if_suspending()
                    monitor.idle()

        restartable = partial(self._restart_after_suspension, [launch], attempt)
        _repeat_while_needed([launch], restartable if repeatable else attempt)

    def run_in_turns(self, launches: Sequence[Launch], *, all_or_none: bool) -> None:
        attempt = partial(turns.run, launches, self._raise_if_suspending, all_or_none=all_or_none)
        _repeat_while_needed(launches, partial(self._restart_after_suspension, launches, attempt))

    def _raise_if_suspending(self) -> None:
        if self._suspending:
            raise _Suspended

    def _restart_after_suspension(
        self, launches: Sequence[Launch], attempt: Callable[[], None]
    ) -> None:
        """Run `attempt`, and restart it after Ctrl-Z, which the workers do not receive."""
        in_main_thread = threading.current_thread() is threading.main_thread()
        if not in_main_thread or signal.getsignal(signal.SIGTSTP) != signal.SIG_DFL:
            attempt()
            return
        signal.signal(signal.SIGTSTP, lambda *_: setattr(self, "_suspending", True))
        try:
            done = False
            while not done:
                with suppress(_Suspended):
                    attempt()
                    done = True
                for launch in () if done else launches:
                    launch.reset()
                if self._suspending:
                    self._suspending, began = False, time.monotonic()
                    os.kill(os.getpid(), signal.SIGSTOP)
                    self._suspended += time.monotonic() - began
        finally:
            signal.signal(signal.SIGTSTP, signal.SIG_DFL)


def _repeat_while_needed(launches: Sequence[Launch], attempt: Callable[[], None]) -> None:
    attempt()
    while any(launch.outcome.must_repeat for launch in launches):
        for launch in launches:
            launch.reset()
        attempt()


current: Executor = Processes()
