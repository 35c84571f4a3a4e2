"""Time a script's own loop, once it has been found. docs/scripts.md states the rules."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import tensorflow as tf

from tfbench_core.backends.keras import loss_scale, models
from tfbench_core.scripts import script_run
from tfbench_core.scripts.custom_loop.step_counter import LoopCounter
from tfbench_core.scripts.custom_loop.training_tracer import Draw, TracedCall, TrainingTracer, Work
from tfbench_core.scripts.job import loops
from tfbench_core.scripts.job.sampler import Sampler
from tfbench_core.scripts.job.timer import StepTimer
from tfbench_core.scripts.keras_call import tensorflow_call
from tfbench_core.worker import finite
from tfbench_core.worker.timing.timeline import Replay

_MOST_CALLS = 16
_LONG_WAIT = 1.0


class TimedLoop:
    """A step is one batch from tf.data, or with other input, one update by the `lead` optimizer."""

    def __init__(
        self,
        sampler: Sampler,
        tracer: TrainingTracer,
        counter: LoopCounter,
        lead: Any,
        is_traced: bool,
    ) -> None:
        self._sampler, self._session, self._tracer = sampler, sampler.session, tracer
        self.counter, self.lead, self._is_traced = counter, lead, is_traced
        self._layers, self._variables = tracer.layers, tracer.variables
        self._substitute: tuple[Any, Callable[[Draw], Any]] | None = None
        self._traced: list[Work] = []
        self._calls: list[TracedCall] = []
        """The traced calls of the step in progress."""
        self._dataset: Any = None
        self._batches: Any = None
        self._excluded_part: str | None = None
        """`input` or `model`: what is kept off the clock to diagnose a loop with Python input."""
        self._since, self._in_model = 0.0, False

    def start(self, work: Work, updates: list[Any], seconds: float, feeding: Any) -> None:
        """The first step has run, in `seconds`. `feeding` is its iterator and its batch."""
        session, clock = self._session, self._sampler.clock
        scenario = session.request.scenario
        dataset = feeding and self.counter.datasets.get(feeding[0])
        with clock.aside():
            script_run.refuse_overrides(session, self._fixed(work))
            self._context = context = tensorflow_call.begin_run(
                session, self._tracer.strategy, model=None, data=dataset, batch_size=None
            )
            if loops.running:
                site = loops.running[-1].site
                script_run.record_location(context, "the loop", site.file, site.line)
            else:
                frame = session.stack()[-1]
                script_run.record_location(context, "the loop", frame.filename, frame.lineno)
            context.in_effect("workload", "input" if scenario.workload == "input" else "custom")
            context.in_effect("steps_per_call", None if work.nested_updates else 1)
            tf.config.run_functions_eagerly(scenario.eager or tf.config.functions_run_eagerly())
            self.counter.context = context
            self.timer = StepTimer(context, clock.periodic, self._window_ends, self._conclude)
            self.timer.size = sum(map(models.size, self._variables.values()))
        self.resume(updates, seconds)
        context.recorder.metrics["startup_time"] -= seconds
        if dataset is not None:
            self._dataset = dataset
            with clock.aside():
                self._control_input(dataset, *feeding)
            self._time_input_if_asked(dataset, feeding[0])
        elif scenario.feed == "cached" or scenario.workload == "input":
            self._excluded_part = "input" if scenario.feed == "cached" else "model"
        for loop in loops.running[-1:]:
            if dataset is None and loop.length is None and loop.first_wait > _LONG_WAIT:
                self.timer.unexplained_wait = loop.first_wait
        self._since = time.perf_counter()

    def resume(self, updates: list[Any], seconds: float) -> None:
        """An epoch's first step has run, in `seconds`."""
        self._tracer.layers, self._tracer.variables = self._layers, self._variables
        self._sampler.watch(*loops.running)
        self._sampler.begin_epoch(self.timer, seconds)
        self._step(self.counter.steps(updates.count(self.lead)) or 1)

    def _step(self, steps: int) -> None:
        if (losses := self._context.recorder.first_losses).is_open:
            done = self.timer.done + steps
            losses.add(done, self._tracer.losses.total() / done or None)
        self._sampler.step(steps)

    def _window_ends(self, steps: int) -> int:
        self._require_finite_losses()
        return self.counter.count(steps)

    def _require_finite_losses(self) -> None:
        keeps_total = self._context.recorder.first_losses.is_open
        if not self._tracer.losses.all_finite(keeps_total=keeps_total):
            step = self.timer.done
            raise self._context.recorder.diverged(f"The loss is not finite by step {step}.")

    def _fixed(self, work: Work) -> dict[str, tuple[Any, str]]:
        """Return the settings that this loop decides, each with its value and the reason."""
        own = "the script's own loop decides it"
        fixed: dict[str, tuple[Any, str]] = {"batch_size": (None, own), "steps_per_call": (1, own)}
        if not self._is_traced:
            why = "the loop is eager. Put its step into a tf.function"
            fixed |= {"xla": (False, why), "eager": (True, why)}
        elif self._tracer.strategy.num_replicas_in_sync > 1:
            fixed["xla"] = False, "XLA cannot compile an update on several replicas"
        if work.reads or (work.nested_updates and not self.counter.by_draws):
            fixed["feed"] = "dataset", "the loop reads its batches inside a tf.function"
        return fixed

    def _control_input(self, dataset: Any, iterator: Any, batch: Any) -> None:
        """Feed the loop one batch, or a cache that has been filled."""
        context, has_epochs = self._context, len(loops.running) > 1
        if context.scenario.feed == "cached":
            self._substitute = iterator, lambda _: batch
            return
        if has_epochs and script_run.fill_caches(
            context, dataset, self._sampler.clock.ledger.add_set_up
        ):
            again = iter(dataset)  # The script's own pass began on an empty cache.
            next(again, None)
            self._substitute = iterator, lambda draw: draw(again)
        script_run.offer_input(context)
        context.input_check.times_epoch_starts = has_epochs and self._session.projects_the_job

    def _time_input_if_asked(self, dataset: Any, iterator: Any) -> None:
        while self._context.scenario.workload == "input":
            done = self.timer.done
            for each in dataset:
                self.counter.drawn = iterator, each
                self.counter.trains()
                self._sampler.step(self.counter.steps(1))
            if self.timer.done == done:  # The dataset can be read only once.
                self._sampler.finish()

    def draw(self, iterator: Any, draw: Draw) -> Any:
        if self._substitute and iterator is self._substitute[0]:
            return self._substitute[1](draw)
        return draw(iterator)

    def pause(self) -> None:
        """Let go of the epoch's iterators, so that they close when the script's own would."""
        self.counter.let_go()
        self._substitute = None

    def traces(self) -> None:
        timeline = self._context.recorder.timeline
        timeline.traced_until = len(timeline.spans) + 1

    def before(self) -> None:
        if self._excluded_part and not self._in_model:
            self._switch("input")

    def _switch(self, ending: str) -> None:
        """Note that the loop goes from its input to its model, or back."""
        now, self._in_model = time.perf_counter(), ending == "input"
        if self._excluded_part == ending:
            seconds = now - max(self._since, self.timer.meter.opened)
            self.timer.meter.leave_out(seconds)
        self._since = now

    def after(self, work: Work, updates: list[Any], replay: TracedCall | None) -> None:
        if replay and work.trains:
            self._traced = [*self._traced[-3:], work]
            self._calls = [*self._calls[-_MOST_CALLS:], replay]
        if not updates:
            return
        if self._excluded_part:
            self._switch("model")
        if steps := self.counter.steps(updates.count(self.lead)):
            if calls := self._calls:
                self._context.recorder.timeline.replay = Replay(partial(self._replay, calls), steps)
                self._calls = []
            self._step(steps)

    def _replay(self, calls: list[TracedCall]) -> None:
        """A batch is drawn too, so that a profile shows the input."""
        if self._context.backend.feeds.given is not None:
            self._batches = self._batches or iter(self._dataset.repeat())
            next(self._batches, None)
        for call in calls:
            call()

    def _conclude(self) -> list[Any]:
        recorder, timer = self._context.recorder, self.timer
        if not finite.all_finite(self._variables.values()):
            raise recorder.diverged(f"The weights are not finite after step {timer.done}.")
        self._require_finite_losses()
        traced = self._traced and not tf.config.functions_run_eagerly()
        recorder.read_back("eager", not traced and self._context.scenario.workload != "input")
        recorder.read_back("xla", bool(traced) and all(work.xla for work in self._traced))
        recorder.in_effect("loss_scale", loss_scale.of(self.lead))
        recorder.model["parameters"] = sum(map(models.size, self._variables.values()))
        self.counter.finish()
        self._record_pauses()
        return list(self._layers.values())

    def _record_pauses(self) -> None:
        costs = [each for each in self._sampler.clock.ledger.costs.values() if each.samples]
        validations = [each.mean.seconds for each in costs if each.part == "validation"]
        validations += self._sampler.clock.periodic.mean_seconds("validation")
        if validations:
            self._context.recorder.standard("validation_time", max(validations))
        if self.timer.planned_epochs.value > 1:
            between = sum(each.mean.seconds for each in costs if each.part == "other")
            self._context.recorder.standard("between_epochs_time", between)
