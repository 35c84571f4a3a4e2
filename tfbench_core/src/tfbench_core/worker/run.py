"""The run in progress: the `Context` that every hook gets, ours and a third party's alike."""

from __future__ import annotations

import gc
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Generic, TypeVar

from tfbench_core.contract.errors import BenchmarkError
from tfbench_core.contract.events import Progress
from tfbench_core.contract.model import ImagePreprocessing
from tfbench_core.contract.protocol import Request
from tfbench_core.contract.scenario import DEFAULT_STEPS
from tfbench_core.contract.turns import Pace
from tfbench_core.settings.table import ENDS
from tfbench_core.worker import finite, pretrained
from tfbench_core.worker.backend import Backend
from tfbench_core.worker.example_counts import ExampleCounts
from tfbench_core.worker.input_files import InputFiles
from tfbench_core.worker.input_rate_check import InputRateCheck
from tfbench_core.worker.recorder import Recorder
from tfbench_core.worker.timing.input_probe import InputSource, Pull, no_input
from tfbench_core.worker.timing.length import Paced, Seconds, Steps
from tfbench_core.worker.timing.meter import Instruments, Meter, Schedule
from tfbench_core.worker.timing.timeline import Replay
from tfbench_core.worker.timing.turns import Turns

_MOST_WINDOWS = 2000
_LEAST_WINDOW_SECONDS = 0.04  # threads fall asleep between windows, which a short step would feel

B = TypeVar("B", bound=Backend, covariant=True)


class Run(Generic[B]):
    """Ties a trial's request, recorder and back end together. `Context` is its public part."""

    def __init__(
        self, request: Request, recorder: Recorder, backend: B, inputs: InputFiles
    ) -> None:
        self.request, self.recorder, self.backend = request, recorder, backend
        self.scenario = scenario = request.scenario
        self.inputs = inputs
        self.asked_for: set[str] = set()
        """Which of the batch size, the strategy and the data's path any hook has read."""
        self.counting = ExampleCounts(scenario, recorder, backend)
        self.input_check = InputRateCheck(recorder, backend.replicas)
        self._exporting = False
        self.output_dir = Path(request.folder)
        self.spec, self.dataset, self.shard = backend.spec, backend.dataset, backend.feeds.shard
        self.record, self.extra = recorder.record, recorder.extra
        self.in_effect, self.warn = recorder.declare, recorder.warn
        self.turns = Turns(request.turns, recorder.timeline, recorder.phases.wait)
        # On a GPU, the first step times several kernels, and keeps the fastest.
        self.turns.traces_beside_others = scenario.device == "cpu"
        self.by_the_clock = bool(scenario.seconds or request.pace)
        """Whether a loop's length is found as it runs."""
        self._timed_by_the_clock = False
        self._pull: Pull | None = None
        self._compared = request.turns is not None or request.pace is not None
        self._loops = 0
        self._own_seconds = 0.0
        self._instruments = Instruments(
            timeline=recorder.timeline,
            sync=backend.sync,
            calls_block=backend.calls_block,
            enter=recorder.phases.enter,
            progress=lambda step, steps: recorder.emit(Progress(step, steps)),
            check=self._require_finite,
            before_first_step=self._before_first_step,
            after_first_step=self._after_first_step,
            after_warmup=self._after_warmup,
        )

    @property
    def batch_size(self) -> int:
        self.asked_for.add("batch_size")
        return self.scenario.batch_size

    @property
    def global_batch_size(self) -> int:
        return self.batch_size * self.backend.replicas

    @property
    def device(self) -> str:
        return "cpu" if self._exporting else self.scenario.device

    @property
    def data_format(self) -> str:
        if self._exporting:
            return "channels_last"
        best = self.backend.best_layout() if self.device == "gpu" else "channels_last"
        chosen = self.scenario.data_format or best
        self.recorder.in_effect("data_format", chosen)
        return chosen

    @property
    def strategy(self) -> Any:
        self.asked_for.add("strategy")
        return self.backend.strategy

    @property
    def data_path(self) -> str | None:
        self.asked_for.add("data_path")
        return self.request.plan.data_path

    @property
    def pretrained(self) -> ImagePreprocessing | None:
        name = self.scenario.init_from
        return pretrained.preprocessing(name, self.request.plan.data_dir) if name else None

    def epoch_size(self, examples: int) -> None:
        self.backend.feeds.epoch_examples = examples

    @contextmanager
    def building_for_export(self) -> Iterator[None]:
        """Within the block, hooks see the CPU and channels_last, so that a model runs anywhere."""
        self._exporting = True
        try:
            yield
        finally:
            self._exporting = False

    @property
    def pace(self) -> Pace | None:
        """The request's, made longer if the sides were costly to start."""
        if pace := self.request.pace:
            seconds = max(pace.seconds, pace.after(self.turns.start_seconds))
            return replace(pace, seconds=seconds, most=max(pace.most, seconds))
        return None

    @property
    def ignored_seconds(self) -> bool:
        """Whether `seconds` is set, but the loop chose its length in another way."""
        honoured = self._timed_by_the_clock or self.recorder.workload.serves
        return bool(self.scenario.seconds) and not honoured

    def offer_input(self, source: InputSource | None) -> None:
        """Let the timer read the loop's input. None is for one batch that is reused."""
        self.input_check.source = source
        if source is None:
            self._pull = no_input
        elif source.shared and not self.recorder.workload.scores:  # which trains on every batch
            self._pull = source.pull

    @property
    def timed_in_a_loop(self) -> bool:
        """False if there were only calls to `time`, whose warm-up is the plugin's own affair."""
        return self._loops > 0

    def total_steps(self) -> int:
        s = self.scenario
        if s.steps:
            return s.steps
        per_epoch = self.backend.feeds.steps_per_epoch()
        if per_epoch is None:
            raise BenchmarkError("This dataset has no end, so epochs has no meaning. Set steps.")
        steps = per_epoch * (s.epochs or 1)
        if s.warmup_steps is not None and s.warmup_steps >= steps:
            problem = f"epochs={s.epochs} of this data make only {steps} steps."
            if "warmup_steps" in self.request.overridden:
                raise BenchmarkError(f"{problem} Set warmup_steps below that, or use more data.")
            self.in_effect("warmup_steps", steps // 2, problem)
        return steps

    def meter(
        self,
        *,
        steps: int | None = None,
        warmup_steps: int | None = None,
        window: int | None = None,
        window_seconds: float = 0.0,
        examples: Callable[[int], int] | None = None,
        done: int = 0,
        may_run_on: bool = False,
    ) -> Meter:
        """Start timing a loop. Of its steps, `done` have run in an earlier process."""
        _require_whole("meter", 1, steps=steps, window=window)
        _require_whole("meter", 0, warmup_steps=warmup_steps)
        warmup = self.recorder.setting("warmup_steps") if warmup_steps is None else warmup_steps
        if not self.recorder.workload.built_in:
            self._read_back(steps=steps, warmup_steps=warmup_steps)
        self.recorder.timeline.automatic = False
        is_open = self.request.plan.open_ended and self.recorder.workload.built_in
        if steps is None and self.by_the_clock:
            length: Steps = self._length_by_clock(warmup)
            # However long it runs, the result stays small.
            window_seconds = max(window_seconds, (self.scenario.seconds or 0) / _MOST_WINDOWS)
            if not (window or self.recorder.chose("log_steps")):
                window_seconds = max(window_seconds, _LEAST_WINDOW_SECONDS)
        else:
            length = self._length_in_steps(steps or self.total_steps(), warmup, done, is_open)
        may_go_on = self.recorder.workload.built_in and (is_open or isinstance(length, Paced))
        length.may_run_on = may_run_on and isinstance(length, Paced)
        self._loops = loop = self._loops + 1
        schedule = Schedule(
            length=length,
            window=window or self.scenario.log_steps,
            window_seconds=window_seconds if self.scenario.workers == 1 else 0.0,  # Clocks differ.
            first_alone=warmup != 0 or not window,
            prepare=lambda: self.input_check.before_window(
                length, may_go_on=may_go_on, compared=self._compared
            ),
            before_window=lambda: self.turns.before_window(
                loop, length, length.progress, self._pull, self.input_check.input
            ),
        )
        count = self.counting.given(examples) if examples else self.counting.assumed
        return Meter(schedule, self._instruments, count)

    def _read_back(self, **own: int | None) -> None:
        """Record the lengths that a plugin's loop chose in place of the scenario's."""
        for key, value in own.items():
            if value is not None and getattr(self.scenario, key) not in (None, value):
                given = key in self.request.overridden
                (self.recorder.read_back if given else self.in_effect)(key, value)

    def _length_in_steps(self, steps: int, warmup: int | None, done: int, is_open: bool) -> Steps:
        if warmup is None and self.request.turns is None:
            self.recorder.timeline.automatic = True
            return Steps(steps, 0, done, forgives=is_open)
        # In turns, a warm-up that is found afterwards would cut each side at another moment.
        early = max(2, (steps - done) // 10) if warmup is None else warmup
        return Steps(steps, min(early, steps - done - 1), done, forgives=warmup is None)

    def _length_by_clock(self, warmup: int | None) -> Steps:
        s, pace = self.scenario, self.request.pace
        self._timed_by_the_clock = True
        if s.seconds or pace is None:
            return Seconds(s.seconds or 0, warmup, self._on_any_worker if s.workers > 1 else None)
        for key, value in (dict.fromkeys(ENDS) | {"seconds": pace.seconds}).items():
            self.in_effect(key, value)
        chosen = s.steps not in (None, DEFAULT_STEPS)
        return Paced(
            lambda: self.pace or pace, warmup, (s.steps or 0) - (warmup or 0) if chosen else 0
        )

    def _on_any_worker(self, flag: bool) -> bool:
        return self.backend.sum_over_workers(int(flag)) > 0

    def measure(self, step: Callable[[], Any], *, examples: int | None = None) -> None:
        _require_whole("measure", 1, examples=examples)
        meter = self.meter(examples=None if examples is None else lambda n: n * int(examples))
        while not meter.finished:
            meter.begin()
            meter.end(1, step())
        self.recorder.timeline.replay = Replay(step)

    def time(
        self,
        work: Callable[[], Any],
        *,
        steps: int,
        examples: int | None = None,
        warmup: bool = False,
    ) -> float:
        _require_whole("time", 1, steps=steps)
        _require_whole("time", 0, examples=examples)
        timeline, steps, expected = self.recorder.timeline, int(steps), self.scenario.steps or 0
        count: Callable[[int], int] = self.counting.assumed
        if examples is not None:
            count = self.counting.given(lambda _: int(examples))
        done = timeline.steps
        progress = Progress(done + steps, expected if expected >= done + steps else None)
        length, timeline.automatic = Steps(done + steps, steps * warmup, done), False
        share = done / expected if expected else self._own_seconds
        meter = Meter(
            Schedule(
                length=length,
                window=steps,
                before_window=lambda: self.turns.before_window(0, length, share, None, None),
            ),
            replace(self._instruments, progress=lambda *_: self.recorder.emit(progress)),
            count,
        )
        meter.begin(steps)
        meter.end(steps, work())
        timeline.replay = Replay(work, steps)
        self._own_seconds += 0 if warmup else timeline.spans[-1].window.seconds
        return timeline.spans[-1].window.seconds

    def _before_first_step(self) -> None:
        since = self.request.started + self.recorder.phases.waited
        self.recorder.standard("startup_time", time.time() - since)
        self.inputs.training_begins()
        self.inputs.stop()
        self.backend.before_first_step()
        self.input_check.first_step_begins()

    def _after_first_step(self) -> None:
        self.input_check.first_step_ended()
        self.backend.after_first_step()
        # Tracing leaves millions of objects. Set aside, they cost no later collection time, and
        # the input pipeline gets no long pause in which to run ahead.
        gc.freeze()
        self.backend.after_warmup()  # With an automatic warm-up, this is the only call.
        self.turns.wait_for_the_machine()

    def _after_warmup(self) -> None:
        gc.collect()
        self.backend.after_warmup()

    def _require_finite(self, value: Any, step: int) -> None:
        if value is not None and not finite.all_finite(self.backend.leaves(value)):
            raise self.recorder.diverged(f"The workload's value was not finite by step {step}.")


def _require_whole(method: str, least: int, **counts: float | None) -> None:
    for name, count in counts.items():
        if count is not None and (count < least or count % 1):
            raise BenchmarkError(
                f"context.{method} takes whole numbers, from {least} up, not {name}={count}."
            )
