"""Intercept `fit`, `evaluate` and `predict`, and decide how each call is timed."""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable
from functools import partial
from inspect import BoundArguments
from typing import Any

import keras

from tfbench_core.backends.keras import switches
from tfbench_core.backends.keras.protocols import KerasBackend
from tfbench_core.scripts.job import loops, validation
from tfbench_core.scripts.job.sampler import Sampler
from tfbench_core.scripts.keras_call import call_arguments, small_calls
from tfbench_core.scripts.keras_call.small_calls import SmallCalls
from tfbench_core.scripts.keras_call.timed_call import TimedCall
from tfbench_core.scripts.keras_call.timed_epochs import pad_history
from tfbench_core.settings.workloads import WORKLOADS
from tfbench_core.worker import failures, patching

MakeTimedCall = Callable[[Sampler, str, BoundArguments], TimedCall[KerasBackend]]
# These call `fit` in loops of their own, which the script's source does not show.
_SEARCH_LIBRARIES = {"keras_tuner", "autokeras", "optuna", "hyperopt", "ray", "sklearn", "skopt"}


def ignore_calls_to(setter: Any) -> None:
    """Keep the script from changing a setting that `--set` gave."""
    patching.wrap_everywhere(setter, patching.nothing)


class Interceptor:
    def __init__(self, package: Any, sampler: Sampler, timed: MakeTimedCall) -> None:
        self._package, self._sampler, self._make = package, sampler, timed
        self._session, self._clock = sampler.session, sampler.clock
        self._evaluations = validation.Evaluations(sampler)
        self._timed: dict[Hashable, TimedCall[KerasBackend]] = {}
        self._small: dict[Hashable, SmallCalls | None] = {}

    def install(self) -> None:
        request = self._session.request
        if self._package is keras:
            switches.pin_backend(request)
        if "precision" in request.overridden:
            switches.set_precision(self._package, request.scenario)
            ignore_calls_to(self._package.mixed_precision.set_global_policy)
        for name in (name for name, workload in WORKLOADS.items() if workload.keras_step):
            patching.wrap(self._package.Model, name, partial(self._call, name))

    def _call(self, name: str, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        session = self._session
        if session.is_tracing_paused:
            return original(*args, **kwargs)
        call = patching.arguments(original, *args, **kwargs)
        run = partial(original, *args, **kwargs)
        session.is_tracing_paused = True
        try:
            if name == session.method:
                return self._time(name, original, call)
            if name == "fit":
                return self._fit_one_step(original, call)
            if name == "evaluate" and self._clock.latest:
                cost = self._clock.ledger.cost((_place(), self._clock.latest), "validation")
                return self._evaluations.run(cost, call.arguments, run)
            if not self._clock.running:
                validation.note_inference(self._sampler)
            return run()
        finally:
            session.is_tracing_paused = False

    def _time(self, name: str, original: Any, call: BoundArguments) -> Any:
        session, place = self._session, _place()
        if loops.running and (place in self._small or small_calls.is_small(call)):
            return self._time_small_call(place, name, original, call)
        key = place, id(call.arguments["self"]), loops.settings_in(loops.running)
        timed = self._timed.get(key)
        if not (timed and session.times_every_call and timed.is_continued_by(call)):
            if not session.begins_timed_call():
                return self._untimed(name, original, call)
            timed = None
        with session.ending_on_error():
            if session.times_every_call:
                self._sampler.watch(*loops.running)
                if library := _search_library():
                    why = f"{library} calls fit as often as it chooses"
                    self._sampler.outline.cannot_weigh(why)
            if self._clock.running:
                self._clock.begin_gap((place, "before"))
            with self._clock.aside():
                if timed:
                    timed.take(call)
                else:
                    self._timed[key] = timed = self._make(self._sampler, name, call)
                    timed.prepare(original)
            return timed.run(original, self._evaluations)

    def _time_small_call(
        self, place: Hashable, name: str, original: Any, call: BoundArguments
    ) -> Any:
        if place not in self._small and not self._clock.running:
            self._small[place] = None
            if self._session.begins_timed_call():
                with self._session.ending_on_error(), self._clock.aside():
                    context = self._make(self._sampler, name, call).context
                    self._small[place] = SmallCalls(self._sampler, context, name, call)
        small = self._small.get(place)
        if small and self._clock.running in (None, small.timer):
            with self._session.ending_on_error():
                return small.run(original, call)
        return original(*call.args, **call.kwargs)  # It is a part of another loop's step.

    def _untimed(self, name: str, original: Any, call: BoundArguments) -> Any:
        if name == "fit":
            return self._fit_one_step(original, call)
        return original(*call.args, **call.kwargs)

    def _fit_one_step(self, fit: Any, call: BoundArguments) -> Any:
        self._session.inputs.training_begins()
        return fit_briefly(fit, call, _stopper(self._package))


def _place() -> tuple[str, int]:
    """Return the script's line that made the call."""
    frame = sys._getframe()
    while frame.f_back and not failures.is_users(frame.f_code.co_filename):
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


def _search_library() -> str | None:
    frame = sys._getframe()
    while frame.f_back:
        frame = frame.f_back
        if (name := str(frame.f_globals.get("__name__")).partition(".")[0]) in _SEARCH_LIBRARIES:
            return name
    return None


def _stopper(package: Any) -> Any:
    """Return a callback that ends training and validation after one step."""

    class Stop(package.callbacks.Callback):
        def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
            self.model.stop_training = True

        def on_test_batch_end(self, batch: int, logs: Any = None) -> None:
            self.model.stop_evaluating = True

    return Stop()


def fit_briefly(fit: Any, call: BoundArguments, stopper: Any) -> Any:
    """Train and validate for one epoch, which the callback `stopper` cuts short.

    The history is as long as the script expects.
    """
    given = call.arguments
    epochs = call_arguments.epochs(given)
    given["callbacks"] = [*keras.tree.flatten(given["callbacks"] or []), stopper]
    given |= {"epochs": min(given["epochs"], given["initial_epoch"] + 1), "validation_freq": 1}
    return pad_history(fit(*call.args, **call.kwargs), epochs)
