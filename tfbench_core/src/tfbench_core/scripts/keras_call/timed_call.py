"""A timed call to `fit`, `evaluate` or `predict`. Keras runs it as it was made, but shorter."""

from __future__ import annotations

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import fields
from inspect import BoundArguments
from typing import Any, Generic, TypeVar

import keras

from tfbench_core.backends.keras import fit_arguments, loss_scale, models
from tfbench_core.backends.keras.fit_arguments import DEFAULT_BATCH_SIZE, NO_BATCHES, FitArguments
from tfbench_core.backends.keras.protocols import KerasBackend
from tfbench_core.contract.errors import BenchmarkError
from tfbench_core.scripts import script_run
from tfbench_core.scripts.job import loops
from tfbench_core.scripts.job.loops import Loop, Site
from tfbench_core.scripts.job.sampler import Sampler
from tfbench_core.scripts.job.timer import StepTimer
from tfbench_core.scripts.job.validation import Evaluations
from tfbench_core.scripts.keras_call import callback_timing
from tfbench_core.settings.workloads import traits
from tfbench_core.worker import first_losses, patching
from tfbench_core.worker.run import Run
from tfbench_core.worker.timing.timeline import Replay
from tfbench_core.workloads.keras_loop import ENDLESS, KerasLoop

_QUEUED_BATCHES = 16  # Keras may hold these ready, beyond a PyDataset's own queue.
_DRAIN_SECONDS = 3.0

K = TypeVar("K", bound=KerasBackend, covariant=True)


def pad_history(history: Any, epochs: range) -> Any:
    """Make the history of a `fit` that was cut short as long as the script expects."""
    history.epoch = list(epochs)
    for values in history.history.values():
        values += values[-1:] * (len(epochs) - len(values))
    return history


class TimedCall(ABC, Generic[K]):
    """A loop may make the same call again. There is a subclass for each kind of back end."""

    def __init__(self, sampler: Sampler, name: str, call: BoundArguments) -> None:
        self._sampler, self._session, self._clock = sampler, sampler.session, sampler.clock
        self._name, self._model = name, call.arguments["self"]
        self._kind = traits(name).keras_step or ""
        self._steps_argument = "steps_per_epoch" if name == "fit" else "steps"
        self._callback_list: Any = None
        self._live_iterator: Any = None
        self._function: Any = None
        self._steps: Loop | None = None
        self._sites = Site(), Site()
        """Of Keras's loops over the epochs and over the steps."""
        self._call_began_at = self._settled = 0
        self._checked = -1
        self._was_stopped_by_us = False
        self._shapes = _shapes(call)
        self.take(call)
        data = self._input
        size = script_run.tf_data().batch_size(data.x) if data.is_tf_data else data.batch_size
        self.context = context = self._begin_run(size and size // self._replicas())
        place = self._session.stack()[-1]
        script_run.record_location(context, name, place.filename, place.lineno)

    def take(self, call: BoundArguments) -> None:
        self._call, self._arguments = call, call.arguments
        self._input = self._take_input(self._replicas())

    def is_continued_by(self, call: BoundArguments) -> bool:
        """Whether a call from the same line trains the same step further."""
        is_compiled_anew = getattr(self._model, self._loop.function_name) is not self._function
        return not is_compiled_anew and _shapes(call) == self._shapes

    def _replicas(self) -> int:
        return 1

    def _only_keras_reads(self) -> bool:
        return bool(self._arguments.get("workers", 1) > 1)

    def _steps_in_last_call(self) -> int:
        return self._loop.steps_in_last_call(self._timer.done)

    def _replay(self) -> Replay | None:
        """Return a way to make one more call, on a back end that can profile it."""
        return None

    def _prepare_validation(self) -> None:
        return

    @abstractmethod
    def _begin_run(self, batch_size: int | None) -> Run[K]: ...

    @abstractmethod
    def _prepare_model(self) -> KerasLoop[K]: ...

    @abstractmethod
    def _time_input_alone(self) -> None: ...

    @abstractmethod
    def _one_batch(self) -> Any:
        """Return an input that repeats the first batch for ever."""

    def prepare(self, original: Any) -> None:
        context, model, scenario = self.context, self._model, self.context.scenario
        if scenario.workload == "input":
            self._fill_caches()
            self._time_input_alone()
            script_run.finish(context, [model] if model.built else [])
        if not models.is_compiled(model) and self._name != "predict":
            original(*self._call.args, **self._call.kwargs)  # It raises Keras's own error.
        context.in_effect("workload", self._name)
        for key, value in context.backend.loop_switches(model).items():
            context.recorder.read_back(key, value)
        self._read_loss_scale()
        if scenario.feed == "cached":
            self._reuse_one_batch()
        elif self._input.is_tf_data:
            self._fill_caches()
            script_run.offer_input(context)
            context.input_check.times_epoch_starts = (
                self._session.projects_the_job and not self._arguments[self._steps_argument]
            )
        elif not self._input.is_batched:
            context.offer_input(None)  # Arrays have no buffer, and wait for nothing.
        was_traced = getattr(model, f"{self._kind}_function", None) is not None
        step = f"{self._kind}_step"
        self._stock_step = getattr(getattr(model, step), "stock", None) or getattr(model, step)
        setattr(model, step, self._stock_step)
        self._loop = loop = self._prepare_model()
        if getattr(model, step) is not self._stock_step:
            getattr(model, step).stock = self._stock_step
        self._timer = timer = StepTimer(
            context,
            self._clock.periodic,
            self._settle,
            self._conclude,
            loop.per_call,
            loop.whole_calls(),
        )
        timer.was_warm = loop.counter.may_be_compiled = was_traced
        timer.periodic_part = "callbacks"
        base = models.package(model).callbacks.Callback
        self._callbacks = callback_timing.CallbackTimer(base, self._kind, self._callback_took)
        patching.wrap(model, loop.function_name, self._call_function)
        self._function = getattr(model, loop.function_name)
        context.recorder.timeline.replay = self._replay()
        if self._validates:
            self._prepare_validation()

    def run(self, original: Any, evaluations: Evaluations) -> Any:
        """It returns only if the script goes on to train more."""
        arguments, package, self._evaluations = (
            self._arguments,
            models.package(self._model),
            evaluations,
        )
        planned = range(arguments.get("initial_epoch", 0), arguments.get("epochs", 1))
        self._epochs, self._callback_list = Loop(self._sites[0], len(planned)), None
        with ExitStack() as self._patches:
            begin = f"on_{self._kind}_begin"
            self._patch(package.callbacks.CallbackList, begin, self._begins)
            if self._validates:
                self._validate_each_epoch(planned)
                self._patch(package.Model, "evaluate", self._validate)
            answer = original(*self._call.args, **self._call.kwargs)
        return pad_history(answer, planned) if self._epochs.was_cut else answer

    def _patch(self, owner: Any, name: str, wrapper: patching.Wrapper) -> None:
        self._patches.enter_context(patching.wrapped(owner, name, wrapper))

    def _take_input(self, replicas: int) -> FitArguments:
        arguments, scenario, model = self._arguments, self._session.request.scenario, self._model
        names = [each.name for each in fields(FitArguments) if each.name in arguments]
        is_batched = FitArguments(x=arguments["x"]).is_batched
        fixed: dict[str, tuple[Any, str]] = {}
        if is_batched:
            why = "the script makes its own batches. Change that in it, or through its arguments"
            fixed["batch_size"] = None, why
        if self._only_keras_reads():
            fixed["feed"] = "dataset", "this kind of input can be read only by Keras's own loop"
        if replicas > 1 and not models.is_legacy(model) and scenario.device != "tpu":
            fixed["xla"] = False, "Keras does not have it on several replicas"
        script_run.refuse_overrides(self._session, fixed)
        if "batch_size" in self._session.request.overridden:
            # The same examples make an epoch as before.
            if (steps := arguments[self._steps_argument]) and arguments["batch_size"]:
                size = scenario.batch_size * replicas
                arguments[self._steps_argument] = max(1, steps * arguments["batch_size"] // size)
            arguments["batch_size"] = scenario.batch_size * replicas
        found = {name: arguments[name] for name in names}
        if not (is_batched or found["batch_size"] or arguments[self._steps_argument]):
            found["batch_size"] = DEFAULT_BATCH_SIZE
        elif not (is_batched or found["batch_size"]):
            found["batch_size"] = -(
                -len(keras.tree.flatten(arguments["x"])[0]) // arguments[self._steps_argument]
            )
        return FitArguments(**found)

    def _read_loss_scale(self) -> None:
        """Record the loss scale without changing the script's optimizer."""
        recorder = self.context.recorder
        scale = loss_scale.of(self._model.optimizer) if self._name == "fit" else None
        was_asked = "loss_scale" in self.context.request.overridden
        (recorder.read_back if was_asked else recorder.in_effect)("loss_scale", scale)

    def _fill_caches(self) -> None:
        epochs = self._arguments.get("epochs", 1) - self._arguments.get("initial_epoch", 0)
        if self._input.is_tf_data and (epochs > 1 or loops.running):
            script_run.fill_caches(self.context, self._input.x, self._clock.ledger.add_set_up)

    def _reuse_one_batch(self) -> None:
        arguments = self._arguments
        arguments |= {"x": self._one_batch(), self._steps_argument: ENDLESS}
        idle = ("y", "sample_weight", "class_weight", "batch_size", "validation_data")
        arguments |= dict.fromkeys(arguments.keys() & idle)
        arguments |= dict.fromkeys(arguments.keys() & {"validation_split", "shuffle"}, False)

    @property
    def _validates(self) -> bool:
        arguments = self._arguments
        return arguments.get("validation_data") is not None or bool(
            arguments.get("validation_split")
        )

    def _validate_each_epoch(self, planned: range) -> None:
        """Validate in every epoch that is sampled, and count only the share that really would."""
        every, self._arguments["validation_freq"] = self._arguments["validation_freq"], 1
        if isinstance(every, int):
            times = planned.stop // every - planned.start // every
        else:
            times = sum(epoch - 1 in planned for epoch in set(every))
        self._validation = self._clock.ledger.cost(
            (self, "validation"), "validation", self._timer.repeats
        )
        self._validation.share = times / max(1, len(planned))

    def _begins(self, original: Any, callbacks: Any, *args: Any, **kwargs: Any) -> None:
        """Patch CallbackList. Adding a callback would make Keras sync the device at each step."""
        if self._callback_list is not None or callbacks.model is not self._model:
            original(callbacks, *args, **kwargs)
            return
        self._callback_list = callbacks
        own = self._arguments["callbacks"] or []
        own = keras.tree.flatten(getattr(own, "callbacks", own))
        self._sampler.outline.may_stop_early |= any(map(callback_timing.may_stop_training, own))
        self._callbacks.watch(own, self._patches)
        for each in own if self._session.projects_the_job else ():
            callback_timing.report_saves(
                each, self._clock.periodic, self._loop.per_call, self._patches
            )
        original(callbacks, *args, **kwargs)
        self._patch(callbacks, f"on_{self._kind}_batch_begin", self._batch_begins)
        self._patch(callbacks, f"on_{self._kind}_batch_end", self._batch_ends)
        self._patch(callbacks, f"on_{self._kind}_end", self._ends)
        self._sampler.watch(self._epochs)
        if self._name == "fit":
            self._patch(callbacks, "on_epoch_begin", self._epoch_begins)
            self._patch(callbacks, "on_epoch_end", self._epoch_ends)
        else:
            self._begin_steps()

    def _call_function(self, original: Any, *arguments: Any) -> Any:
        self._live_iterator = arguments[-1]
        try:
            return original(*arguments)
        except self._loop.RAN_OUT:  # This is how Keras before 3.7 ends a short last call.
            if self._steps:
                self._count(self._loop.counter.steps_run() - self._timer.done)
            raise

    def _callback_took(self, seconds: float) -> None:
        self._timer.callback_seconds += seconds

    def _run_callbacks(self, edge: str, original: Any, *args: Any, **kwargs: Any) -> None:
        with self._clock.charge(
            self._clock.ledger.cost((self, edge), "callbacks", self._timer.repeats)
        ):
            original(*args, **kwargs)

    def _epoch_begins(self, original: Any, *args: Any, **kwargs: Any) -> None:
        self._epochs.index += 1
        self._run_callbacks("begin", original, *args, **kwargs)
        self._begin_steps()

    def _begin_steps(self) -> None:
        steps, per_call = self._callback_list.params.get("steps"), self._loop.per_call
        self._steps = loop = Loop(self._sites[1], steps and math.ceil(steps / per_call))
        loop.items_per_iteration = per_call
        loop.sources = [self._input.x] if self._input.is_tf_data and not steps else []
        self._sampler.watch(loop)
        self._sampler.begin_epoch(self._timer)

    def _batch_begins(self, original: Any, step: int, *args: Any, **kwargs: Any) -> None:
        self._call_began_at = step
        original(step, *args, **kwargs)

    def _batch_ends(self, original: Any, batch: int, logs: Any = None) -> None:
        original(batch, logs)
        steps, losses = self._steps_in_last_call(), self.context.recorder.first_losses
        if losses.is_open and self._name == "fit":
            losses.add(self._timer.done + steps, first_losses.of_logs(logs))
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
        is_first = not self._timer.done
        self._sampler.step(steps)
        if is_first:
            self._timer.size = sum(map(models.size, self._model.weights)), self._shapes
            with self._clock.aside():
                self._drain()

    def _end_steps(self) -> None:
        steps, self._steps = self._steps, None
        if steps:
            self._sampler.ends(steps, failed=False)
        elif self._was_stopped_by_us:
            self._model.stop_training = self._was_stopped_by_us = False

    def _validate(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("callbacks") is not self._callback_list:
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
        if not self._timer.done:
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
        x, params = self._input.x, self._callback_list.params
        is_python = self._input.is_batched and not self._input.is_tf_data
        queue = getattr(x, "max_queue_size", self._arguments.get("max_queue_size", 0))
        ahead = _QUEUED_BATCHES + max(queue, fit_arguments.read_ahead(x)[0])
        steps = params.get("steps")
        if (
            not (is_python and isinstance(self._live_iterator, Iterator))
            or not steps
            or steps < 2 * ahead
        ):
            return
        if self.context.scenario.feed == "cached":
            return
        began = time.perf_counter()
        with suppress(*self._loop.RAN_OUT):
            for _ in range(ahead):
                if time.perf_counter() - began < _DRAIN_SECONDS:
                    next(self._live_iterator)
                    self.context.recorder.first_losses.skip(1)
        self.context.recorder.phases.wait(time.perf_counter() - began)

    def _settle(self, steps: int) -> int:
        self._settled += steps
        return self._loop.counter.settle(steps)

    def _check(self) -> None:
        """Check the steps so far, including those that ran after the meter had stopped."""
        if self._checked == self._timer.done:
            return
        if (unchecked := self._timer.done - self._settled) > 0:
            self._settle(unchecked)
        self._checked = self._timer.done
        if self._timer.timed_steps:
            self._loop.finish()

    def _conclude(self) -> list[Any]:
        recorder, timer = self.context.recorder, self._timer
        if "retraces" not in recorder.metrics:
            self._checked = -1
        self._check()
        if self._session.projects_the_job and (step := timer.estimate()):
            if self._sampler.outline.has_an_end or self._callback_list.params.get("steps"):
                per_epoch = timer.planned_steps.value / timer.planned_epochs.value
                recorder.standard("epoch_time", per_epoch * step.seconds + step.epoch_start)
            if self._validates and self._validation.samples:
                recorder.standard("validation_time", self._validation.mean.seconds)
        self._callbacks.record(recorder, self._loop.per_call)
        return [self._model]


def _shapes(call: BoundArguments) -> str:
    """Describe a call's batches, as far as that is possible without reading any."""
    x = call.arguments["x"]
    shapes = [getattr(each, "shape", ())[1:] for each in keras.tree.flatten(x)]
    return repr((getattr(x, "element_spec", shapes), call.arguments["batch_size"]))
