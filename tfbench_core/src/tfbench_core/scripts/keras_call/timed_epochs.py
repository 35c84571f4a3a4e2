"""Follow Keras's own loop through a script's call: time its steps, and cut its epochs short."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from inspect import BoundArguments
from typing import Any

import keras

from tfbench_core.backends.keras import fit_arguments, models
from tfbench_core.backends.keras.fit_arguments import NO_BATCHES, FitArguments
from tfbench_core.backends.keras.protocols import KerasBackend
from tfbench_core.contract.errors import BenchmarkError
from tfbench_core.scripts.job import loops
from tfbench_core.scripts.job.ledger import Cost
from tfbench_core.scripts.job.loops import Loop, Site
from tfbench_core.scripts.job.sampler import Sampler
from tfbench_core.scripts.job.timer import StepTimer
from tfbench_core.scripts.job.validation import Evaluations
from tfbench_core.scripts.keras_call import call_arguments, callback_timing
from tfbench_core.worker import first_losses, patching
from tfbench_core.workloads.keras_loop import KerasLoop

_QUEUED_BATCHES = 16  # Keras may hold these ready, beyond a PyDataset's own queue.
_DRAIN_SECONDS = 3.0


def pad_history(history: Any, epochs: range) -> Any:
    """Make the history of a `fit` that was cut short as long as the script expects."""
    history.epoch = list(epochs)
    for values in history.history.values():
        values += values[-1:] * (len(epochs) - len(values))
    return history


class TimedEpochs:
    """Reports Keras's epochs and steps to the sampler, as a script's instrumented loops do."""

    def __init__(
        self,
        sampler: Sampler,
        loop: KerasLoop[KerasBackend],
        shapes: str,
        steps_in_last_call: Callable[[], int],
    ) -> None:
        self._sampler, self._session, self._clock = sampler, sampler.session, sampler.clock
        self._loop, self._context, self._model = loop, loop.context, loop.model
        self._shapes, self._steps_in_last_call = shapes, steps_in_last_call
        self.callback_list: Any = None
        self.live_iterator: Any = None
        """The input of the latest call of `model.train_function` or its like."""
        self.call_began_at = 0
        """The step within its epoch at which that call began."""
        self._steps: Loop | None = None
        self._epochs_site, self._steps_site = Site(), Site()
        self._settled, self._checked = 0, -1
        self._was_stopped_by_us = False
        self.timer = StepTimer(
            loop.context,
            self._clock.periodic,
            self._settle,
            self._conclude,
            loop.per_call,
            loop.whole_calls(),
        )
        self.timer.periodic_part = "callbacks"
        base = models.package(self._model).callbacks.Callback
        self._callbacks = callback_timing.CallbackTimer(base, str(loop.kind), self._callback_took)
        patching.wrap(self._model, loop.function_name, self._call_function)

    def run(
        self, original: Any, call: BoundArguments, data: FitArguments, evaluations: Evaluations
    ) -> Any:
        """Make the call. It returns only if the script goes on to train more."""
        self._arguments, self._input, self._evaluations = call.arguments, data, evaluations
        package, planned = models.package(self._model), call_arguments.epochs(call.arguments)
        self._epochs, self.callback_list = Loop(self._epochs_site, len(planned)), None
        with ExitStack() as self._patches:
            self._patch(package.callbacks.CallbackList, f"on_{self._loop.kind}_begin", self._begins)
            if call_arguments.validates(call.arguments):
                self._validation = self._cost("validation", "validation")
                self._validation.share = call_arguments.validate_each_epoch(call.arguments)
                self._patch(package.Model, "evaluate", self._validate)
            answer = original(*call.args, **call.kwargs)
        return pad_history(answer, planned) if self._epochs.was_cut else answer

    def _patch(self, owner: Any, name: str, wrapper: patching.Wrapper) -> None:
        self._patches.enter_context(patching.wrapped(owner, name, wrapper))

    def _cost(self, name: str, part: str) -> Cost:
        return self._clock.ledger.cost((self, name), part, self.timer.repeats)

    def _begins(self, original: Any, callbacks: Any, *args: Any, **kwargs: Any) -> None:
        """Patch CallbackList. Adding a callback would make Keras sync the device at each step."""
        if self.callback_list is not None or callbacks.model is not self._model:
            original(callbacks, *args, **kwargs)
            return
        self.callback_list = callbacks
        own = self._arguments["callbacks"] or []
        own = keras.tree.flatten(getattr(own, "callbacks", own))
        self._sampler.outline.may_stop_early |= any(map(callback_timing.may_stop_training, own))
        self._callbacks.watch(own, self._patches)
        if self._session.projects_the_job:
            for each in own:
                callback_timing.report_saves(
                    each, self._clock.periodic, self._loop.per_call, self._patches
                )
        original(callbacks, *args, **kwargs)
        self._patch(callbacks, f"on_{self._loop.kind}_batch_begin", self._batch_begins)
        self._patch(callbacks, f"on_{self._loop.kind}_batch_end", self._batch_ends)
        self._patch(callbacks, f"on_{self._loop.kind}_end", self._ends)
        self._sampler.watch(self._epochs)
        if self._loop.trains:
            self._patch(callbacks, "on_epoch_begin", self._epoch_begins)
            self._patch(callbacks, "on_epoch_end", self._epoch_ends)
        else:
            self._begin_steps()

    def _call_function(self, original: Any, *arguments: Any) -> Any:
        self.live_iterator = arguments[-1]
        try:
            return original(*arguments)
        except self._loop.RAN_OUT:  # This is how Keras before 3.7 ends a short last call.
            if self._steps:
                self._count(self._loop.counter.steps_run() - self.timer.done)
            raise

    def _callback_took(self, seconds: float) -> None:
        self.timer.callback_seconds += seconds

    def _run_callbacks(self, edge: str, original: Any, *args: Any, **kwargs: Any) -> None:
        with self._clock.charge(self._cost(edge, "callbacks")):
            original(*args, **kwargs)

    def _epoch_begins(self, original: Any, *args: Any, **kwargs: Any) -> None:
        self._epochs.index += 1
        self._run_callbacks("begin", original, *args, **kwargs)
        self._begin_steps()

    def _begin_steps(self) -> None:
        steps, per_call = self.callback_list.params.get("steps"), self._loop.per_call
        self._steps = loop = Loop(self._steps_site, steps and math.ceil(steps / per_call))
        loop.items_per_iteration = per_call
        loop.sources = [self._input.x] if self._input.is_tf_data and not steps else []
        self._sampler.watch(loop)
        self._sampler.begin_epoch(self.timer)

    def _batch_begins(self, original: Any, step: int, *args: Any, **kwargs: Any) -> None:
        self.call_began_at = step
        original(step, *args, **kwargs)

    def _batch_ends(self, original: Any, batch: int, logs: Any = None) -> None:
        original(batch, logs)
        steps, losses = self._steps_in_last_call(), self._context.recorder.first_losses
        if losses.is_open and self._loop.trains:
            losses.add(self.timer.done + steps, first_losses.of_logs(logs))
        self._count(steps)
        if self._steps and not self._sampler.goes_on(self._steps):
            self._end_steps()
            if hasattr(self._input.x, "on_epoch_end") and not models.is_legacy(self._model):
                raise StopIteration  # Only then does Keras end a PyDataset's epoch properly.
            self._model.stop_training = self._was_stopped_by_us = True

    def _count(self, steps: int) -> None:
        if steps < 1 or not self._steps:
            return
        self._steps.index += 1
        is_first = not self.timer.done
        self._sampler.step(steps)
        if is_first:
            self.timer.size = sum(map(models.size, self._model.weights)), self._shapes
            with self._clock.aside():
                self._drain()

    def _end_steps(self) -> None:
        steps, self._steps = self._steps, None
        if steps:
            self._sampler.ends(steps, failed=False)
        elif self._was_stopped_by_us:
            self._model.stop_training = self._was_stopped_by_us = False

    def _validate(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("callbacks") is not self.callback_list:
            return original(*args, **kwargs)  # A callback made this call.
        self._end_steps()
        given = {"self": self._model, **kwargs}
        return self._evaluations.run(self._validation, given, lambda: original(*args, **kwargs))

    def _epoch_ends(self, original: Any, *args: Any, **kwargs: Any) -> None:
        self._end_steps()
        self._last_epoch_end = original, (*args[1:], kwargs.get("logs"))[0]
        self._run_callbacks("end", original, *args, **kwargs)
        if not (self._model.stop_training or self._sampler.goes_on(self._epochs)):
            self._model.stop_training = True

    def _ends(self, original: Any, *args: Any, **kwargs: Any) -> None:
        self._end_steps()
        if not self.timer.done:
            raise BenchmarkError(NO_BATCHES)
        with self._clock.aside():
            self._check()  # The script may compile the model anew before the trial ends.
        self._sampler.ends(self._epochs, failed=False)
        self._sampler.finish_unless_more_follows()
        if self._epochs.was_cut and not loops.running:  # Later lines may load its last checkpoint.
            with self._clock.aside():
                epoch_ends, logs = self._last_epoch_end
                epoch_ends(self._arguments["epochs"] - 1, logs)
        original(*args, **kwargs)

    def _drain(self) -> None:
        """Discard the batches that Python input queued up while the first step was traced."""
        x, params = self._input.x, self.callback_list.params
        is_python = self._input.is_batched and not self._input.is_tf_data
        queue = getattr(x, "max_queue_size", self._arguments.get("max_queue_size", 0))
        ahead = _QUEUED_BATCHES + max(queue, fit_arguments.read_ahead(x)[0])
        if not (is_python and isinstance(self.live_iterator, Iterator)):
            return
        if (params.get("steps") or 0) < 2 * ahead or self._context.scenario.feed == "cached":
            return
        began = time.perf_counter()
        with suppress(*self._loop.RAN_OUT):
            for _ in range(ahead):
                if time.perf_counter() - began < _DRAIN_SECONDS:
                    next(self.live_iterator)
                    self._context.recorder.first_losses.skip(1)
        self._context.recorder.phases.wait(time.perf_counter() - began)

    def _settle(self, steps: int) -> int:
        self._settled += steps
        return self._loop.counter.settle(steps)

    def _check(self) -> None:
        """Check the steps so far, including those that ran after the meter had stopped."""
        if self._checked == self.timer.done:
            return
        if (unchecked := self.timer.done - self._settled) > 0:
            self._settle(unchecked)
        self._checked = self.timer.done
        if self.timer.timed_steps:
            self._loop.finish()

    def _conclude(self) -> list[Any]:
        recorder, timer = self._context.recorder, self.timer
        if "retraces" not in recorder.metrics:
            self._checked = -1
        self._check()
        if self._session.projects_the_job and (step := timer.estimate()):
            if self._sampler.outline.has_an_end or self.callback_list.params.get("steps"):
                per_epoch = timer.planned_steps.value / timer.planned_epochs.value
                recorder.standard("epoch_time", per_epoch * step.seconds + step.epoch_start)
            if call_arguments.validates(self._arguments) and self._validation.samples:
                recorder.standard("validation_time", self._validation.mean.seconds)
        self._callbacks.record(recorder, self._loop.per_call)
        return [self._model]
