"""One trial of a script: which calls are timed, how it is ended, and what is said then."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import NoReturn

from tfbench_core.contract.errors import BenchmarkError
from tfbench_core.contract.events import EventWriter
from tfbench_core.contract.protocol import Request
from tfbench_core.settings.backends import BACKENDS
from tfbench_core.settings.workloads import traits
from tfbench_core.worker import failures
from tfbench_core.worker.input_files import InputFiles
from tfbench_core.worker.recorder import Recorder


class Session:
    """The state of one run of a script. `skipped` gives a notebook's lines that were not run.

    It ends the process at once, so that no `finally` or `except` of the script runs.
    """

    def __init__(
        self, request: Request, events: EventWriter, skipped: Callable[[], Iterable[str]]
    ) -> None:
        self.request, self.recorder = request, Recorder(request, events)
        self.inputs = InputFiles(request, events.emit)
        workload = request.scenario.workload
        self.method = workload if traits(workload).keras_step else "fit"
        """The Keras method to time. A custom loop that trains counts as `fit`."""
        self.is_tracing_paused = False
        """Whether Keras's own loop or the timer is running, whose work is not the script's."""
        self.finish: Callable[[], NoReturn] | None = None
        """Ends the trial with the steps so far, and is None until there are some."""
        self.projects_the_job = self.method == "fit" and not (
            workload == "input" or request.scenario.feed == "cached"
        )
        """Whether whole epochs are timed. Otherwise, the steps of one call are."""
        self._chosen_call = request.scenario.options["call"]
        self.times_every_call = self.projects_the_job and not self._chosen_call
        self.calls, self.was_cut_short = 0, False
        self._events, self._skipped, self._name = events, skipped, request.code.owner.name
        self.recorder.phases.enter("build")

    def begins_timed_call(self) -> bool:
        """Count one more call or loop, and return whether to time it. It gets its own recorder."""
        if self.finish and not self.times_every_call:
            self.finish()
        self.calls += 1
        if self.finish:
            self.recorder = Recorder(self.request, self._events, self.recorder.phases)
        return self.times_every_call or self.calls == (self._chosen_call or 1)

    @staticmethod
    def stack() -> list[traceback.FrameSummary]:
        return [frame for frame in traceback.extract_stack() if failures.is_users(frame.filename)]

    def script_ended(self, stop: SystemExit | None) -> NoReturn:
        if self.finish and not (stop and stop.code):
            self.finish()
        what = "trained" if self.method == "fit" else f"called {self.method}"
        if stop and (stop.code or not self.calls):
            if not isinstance(stop.code, int | None):
                print(stop.code, file=sys.stderr)  # as Python does
            when = "in the middle of the timing" if self.finish else f"before it {what}"
            text = f"{self._name} called {failures.exit_call(stop)} {when}.{failures.frames(stop)}"
            self.fail(failures.SeeLog(text))
        if self.calls:
            times = "once" if self.calls == 1 else f"{self.calls} times"
            call = self._chosen_call
            self.fail(BenchmarkError(f"{self._name} {what} only {times}. Lower call={call}."))
        text = f"{self._name} ran to its end, and never {what}."
        if self.method == "fit":
            support = BACKENDS[self.request.scenario.backend]
            sees = (
                "a loop with a GradientTape and a Keras optimizer"
                if not support.keras_only
                else f"on {support.title} no other loop"
            )
            text += (
                f" tfbench sees Keras's fit, and {sees}. Time any other with "
                "run_workload(context). If the script needs arguments, give them after `--`. For "
                "inference, add --set workload=predict or evaluate. For a file that only defines "
                "a model, write build_model(), or name its function as FILE:NAME."
            )
        self.fail(failures.SeeLog(text))

    @contextmanager
    def ending_on_error(self) -> Iterator[None]:
        """An error in the block ends the trial, and the script cannot catch it."""
        try:
            yield
        except SystemExit as stop:
            self.script_ended(stop)
        except Exception as error:
            if not isinstance(error, BenchmarkError):
                error.add_note(f"Called from:{failures.users_frames(self.stack())}")
            self.fail(error)

    @contextmanager
    def tracing_paused(self) -> Iterator[None]:
        """Keep tfbench's own work inside a script's loop from being taken for the script's."""
        was, self.is_tracing_paused = self.is_tracing_paused, True
        with self.ending_on_error():
            yield
        self.is_tracing_paused = was

    def fail(self, error: BaseException) -> NoReturn:
        self.warn_of_skipped_lines()
        if self.was_cut_short and not isinstance(error, BenchmarkError):
            self.recorder.warn(
                "tfbench had cut a loop or a call short before this error. If the script needs all "
                "of its epochs or batches there, time one call at a time with --set call=N."
            )
        failures.report(error, self._events)
        failures.exit_now(1)

    def warn_of_skipped_lines(self) -> None:
        for text in self._skipped():
            self.recorder.warn(text)
