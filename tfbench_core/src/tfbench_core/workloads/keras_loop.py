"""Time Keras's `fit`, `evaluate` or `predict` for a model from `build_model`, on any back end.

A script makes that call itself, with its own epochs: see `scripts.keras_call`. It shares the
`KerasLoop`, and so the switches, the counting and the checks.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any, ClassVar, Generic, TypeVar

from tfbench_core.backends.keras import models
from tfbench_core.backends.keras.fit_arguments import NO_BATCHES
from tfbench_core.backends.keras.protocols import KerasBackend, KerasRun
from tfbench_core.contract.errors import BenchmarkError
from tfbench_core.settings.workloads import traits
from tfbench_core.worker import first_losses
from tfbench_core.worker.run import Run
from tfbench_core.worker.timing.input_probe import Pull
from tfbench_core.worker.timing.timeline import Replay
from tfbench_core.workloads.step_counter import StepCounter

ENDLESS = 2**31 - 1
"""A count of steps that no run reaches."""

K = TypeVar("K", bound=KerasBackend, covariant=True)


class KerasLoop(ABC, Generic[K]):
    """A model that is ready for one of Keras's loops: its switches are set, and its steps count.

    A call is one of `model.train_function` or its like, and runs up to `per_call` steps.
    """

    RAN_OUT: ClassVar[tuple[type[Exception], ...]] = (StopIteration,)
    """How a call fails when its data has ended."""
    counter: StepCounter
    per_call: int

    def __init__(self, context: Run[K], workload: str) -> None:
        self.context, self.model = context, context.spec().model
        self.trains, self.kind = traits(workload).trains, traits(workload).keras_step
        self.function_name = f"{self.kind}_function"
        if not models.is_compiled(self.model):
            with context.backend.strategy.scope() if context.backend.strategy else nullcontext():
                self.model.compile(optimizer=None)
        self._install()

    @abstractmethod
    def _install(self) -> None:
        """Set the model's switches, `counter` and `per_call`."""

    @abstractmethod
    def pull(self, data: Any, arguments: Sequence[Any]) -> Pull | None:
        """Return a function that takes a batch from the iterator of a call with these arguments."""

    @abstractmethod
    def replay(
        self, function: Callable[..., Any], data: Any, arguments: Sequence[Any], answer: Any
    ) -> Callable[[], Any]:
        """Return a function that makes one more call after the one that gave `answer`."""

    def steps_in_last_call(self, done_before: int) -> int:
        return self.counter.steps_run() - done_before

    def before_first_call(self) -> None:
        """Do any tracing that belongs to the first step, but must happen outside it."""

    def finish(self) -> None:
        self.counter.finish()

    def whole_calls(self) -> int | None:
        """Return the steps to run, if known: whole calls, of which the first is always warm-up."""
        context, per_call = self.context, self.per_call
        warmup = context.scenario.warmup_steps
        warm_calls = 1 if warmup is None else -(-warmup // per_call)
        if warmup and warmup % per_call:
            context.in_effect("warmup_steps", warm_calls * per_call)
        if context.by_the_clock:
            return None
        asked = context.total_steps()
        steps = per_call * max(-(-asked // per_call), warm_calls + (per_call > 1))
        if steps != asked and context.scenario.steps:
            context.in_effect("steps", steps)
        return steps

    def _set_jit_compile(self, wanted: bool) -> None:
        self.model.jit_compile = wanted
        if wanted and not self.model.jit_compile:
            reason = "Keras says that a layer of this model does not support it."
            self.context.in_effect("xla", False, reason)


class _TimedEnough(Exception):
    """Ends Keras's loop, which was started with no end."""


def run(context: Run[K], make_loop: Callable[[Run[K], str], KerasLoop[K]]) -> None:
    workload, feeds = _checked_workload(context), context.backend.feeds
    data, loop = feeds.endless(), make_loop(context, workload)
    model, per_call, meter = loop.model, loop.per_call, loop.counter.meter(loop.whole_calls())
    function, losses = getattr(model, loop.function_name), context.recorder.first_losses

    # A callback could do this, but with one Keras waits for the device after every step.
    def timed(*arguments: Any) -> Any:
        if meter.finished:  # Only now has Keras taken in the state that the last call returned.
            raise _TimedEnough
        meter.begin(per_call)
        if meter.done == 0:
            context.offer_input(feeds.source(loop.pull(data, arguments)))
            loop.before_first_call()
        answer = function(*arguments)
        meter.end(loop.steps_in_last_call(meter.done))
        if loop.trains and losses.is_open:
            logs = answer[0] if isinstance(answer, tuple) else answer  # JAX adds its state.
            losses.add(meter.done, first_losses.of_logs(logs))
        if meter.finished:
            again = loop.replay(function, data, arguments, answer)
            context.recorder.timeline.replay = Replay(again, per_call)
        else:  # Keras may fetch the next batches before it calls again, and that is on the clock.
            meter.begin(per_call)
        return answer

    setattr(model, loop.function_name, timed)
    length = {"steps_per_epoch": ENDLESS, "shuffle": False} if loop.trains else {"steps": ENDLESS}
    no_data: tuple[type[Exception], ...] = (*loop.RAN_OUT, UnboundLocalError)
    try:
        getattr(model, workload)(data, verbose=0, **length)
    except _TimedEnough:
        pass
    except no_data:
        if meter.done:  # With no step done, this is how Keras trips over an empty dataset.
            raise
    if not meter.finished:
        ran_out = f"Keras stopped after {meter.done} steps: the dataset ran out."
        raise BenchmarkError(ran_out if meter.done else NO_BATCHES)
    setattr(model, loop.function_name, function)
    loop.finish()


def _checked_workload(context: KerasRun) -> str:
    spec, workload = context.spec(), str(context.recorder.setting("workload"))
    if traits(workload).trains and spec.gradients:
        raise BenchmarkError(
            "This model has a gradient function of its own, which Keras fit would ignore. "
            "Use workload=train."
        )
    if traits(workload).keras_step != "predict" and not models.is_compiled(spec.model):
        raise BenchmarkError(
            f"Keras cannot {workload} a model that is not compiled. Call model.compile(optimizer, "
            "loss) in build_model, or time inference with --set workload=forward."
        )
    return workload
