"""Set up a script's call to `fit`, `evaluate` or `predict`. `timed_epochs` then times it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from inspect import BoundArguments
from typing import Any, Generic, TypeVar

from tfbench_core.backends.keras import loss_scale, models
from tfbench_core.backends.keras.fit_arguments import FitArguments
from tfbench_core.backends.keras.protocols import KerasBackend
from tfbench_core.scripts import script_run
from tfbench_core.scripts.job import loops
from tfbench_core.scripts.job.sampler import Sampler
from tfbench_core.scripts.job.validation import Evaluations
from tfbench_core.scripts.keras_call import call_arguments
from tfbench_core.scripts.keras_call.timed_epochs import TimedEpochs
from tfbench_core.settings.workloads import traits
from tfbench_core.worker.run import Run
from tfbench_core.worker.timing.timeline import Replay
from tfbench_core.workloads.keras_loop import KerasLoop

K = TypeVar("K", bound=KerasBackend, covariant=True)


class TimedCall(ABC, Generic[K]):
    """One call to Keras, which a loop may repeat. Each kind of back end has a subclass."""

    def __init__(self, sampler: Sampler, name: str, call: BoundArguments) -> None:
        self._sampler, self._session = sampler, sampler.session
        self._name, self._model = name, call.arguments["self"]
        self._shapes = call_arguments.shapes(call.arguments)
        self.take(call)
        size = self._input.batch_size
        if self._input.is_tf_data:
            from tfbench_core.backends.tensorflow import pipelines

            size = pipelines.batch_size(self._input.x)
        self.context = context = self._begin_run(size and size // self._replicas())
        place = self._session.stack()[-1]
        script_run.record_location(context, name, place.filename, place.lineno)

    def take(self, call: BoundArguments) -> None:
        """Adopt a call's arguments, with the changes that `--set` asks for."""
        self._call, self._arguments = call, call.arguments
        request = self._session.request
        script_run.refuse_overrides(self._session, self._fixed_settings())
        if "batch_size" in request.overridden:
            size = request.scenario.batch_size * self._replicas()
            call_arguments.set_batch_size(call.arguments, size)
        self._input = call_arguments.input_of(call.arguments)
        self._stated_steps = call_arguments.steps(call.arguments)  # Each step may read it.

    def is_continued_by(self, call: BoundArguments) -> bool:
        """Whether a call from the same line trains the same step further."""
        is_compiled_anew = getattr(self._model, self._loop.function_name) is not self._function
        return not is_compiled_anew and call_arguments.shapes(call.arguments) == self._shapes

    def _replicas(self) -> int:
        return 1

    def _only_keras_reads(self) -> bool:
        return bool(self._arguments.get("workers", 1) > 1)

    def _steps_in_last_call(self) -> int:
        return self._loop.steps_in_last_call(self._epochs.timer.done)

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
        self._prepare_input()
        self._prepare_timing()

    def run(self, original: Any, evaluations: Evaluations) -> Any:
        """Make the call. It returns only if the script goes on to train more."""
        return self._epochs.run(original, self._call, self._input, evaluations)

    def _fixed_settings(self) -> dict[str, tuple[Any, str]]:
        """Return the settings that this call decides, each with its value and the reason."""
        fixed: dict[str, tuple[Any, str]] = {}
        if FitArguments(x=self._arguments["x"]).is_batched:
            why = "the script makes its own batches. Change that in it, or through its arguments"
            fixed["batch_size"] = None, why
        if self._only_keras_reads():
            fixed["feed"] = "dataset", "this kind of input can be read only by Keras's own loop"
        device = self._session.request.scenario.device
        if self._replicas() > 1 and not models.is_legacy(self._model) and device != "tpu":
            fixed["xla"] = False, "Keras does not have it on several replicas"
        return fixed

    def _prepare_input(self) -> None:
        context = self.context
        if context.scenario.feed == "cached":
            call_arguments.set_endless_input(self._arguments, self._one_batch())
            self._stated_steps = call_arguments.steps(self._arguments)
        elif self._input.is_tf_data:
            self._fill_caches()
            script_run.offer_input(context)
            context.input_check.times_epoch_starts = (
                self._session.projects_the_job and not self._stated_steps
            )
        elif not self._input.is_batched:
            context.offer_input(None)  # Arrays have no buffer, and wait for nothing.

    def _prepare_timing(self) -> None:
        model, kind = self._model, traits(self._name).keras_step
        was_traced = getattr(model, f"{kind}_function", None) is not None
        # An earlier timed call may have wrapped the model's step, so start from the original.
        step = f"{kind}_step"
        stock_step = getattr(getattr(model, step), "stock", None) or getattr(model, step)
        setattr(model, step, stock_step)
        self._loop = loop = self._prepare_model()
        if getattr(model, step) is not stock_step:
            getattr(model, step).stock = stock_step
        self._epochs = TimedEpochs(self._sampler, loop, self._shapes, self._steps_in_last_call)
        self._epochs.timer.was_warm = loop.counter.may_be_compiled = was_traced
        self._function = getattr(model, loop.function_name)
        self.context.recorder.timeline.replay = self._replay()
        if call_arguments.validates(self._arguments):
            self._prepare_validation()

    def _read_loss_scale(self) -> None:
        """Record the loss scale without changing the script's optimizer."""
        recorder = self.context.recorder
        scale = loss_scale.of(self._model.optimizer) if self._name == "fit" else None
        was_asked = "loss_scale" in self.context.request.overridden
        (recorder.read_back if was_asked else recorder.in_effect)("loss_scale", scale)

    def _fill_caches(self) -> None:
        has_epochs = len(call_arguments.epochs(self._arguments)) > 1
        if self._input.is_tf_data and (has_epochs or loops.running):
            ledger = self._sampler.clock.ledger
            script_run.fill_caches(self.context, self._input.x, ledger.add_set_up)
