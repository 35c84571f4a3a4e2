"""Time a validation by `evaluate` or by a loop of the script's, and cut a long one short."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any

from tfbench_core.backends.keras import fit_arguments, models
from tfbench_core.scripts import script_run
from tfbench_core.scripts.job import loops
from tfbench_core.scripts.job.job_clock import JobClock
from tfbench_core.scripts.job.ledger import Cost
from tfbench_core.scripts.job.loops import Loop
from tfbench_core.scripts.job.sampler import Sampler
from tfbench_core.worker import patching

_MOST_SECONDS, _LONG_SECONDS = 3.0, 10.0
_MOST_SECONDS_OF_UNKNOWN_LENGTH = 30.0
_LEAST_BATCHES = 4


class _Batches:
    """The batches of one validation. The first may trace, so the rest give their pace."""

    def __init__(self, clock: JobClock) -> None:
        self._clock, self.count, self._first_ended = clock, 0, 0.0

    @property
    def seconds(self) -> float:
        return self._clock.ledger.now() - self._first_ended

    @property
    def each(self) -> float:
        return self.seconds / max(1, self.count - 1)

    def add(self) -> bool:
        """Count a batch, and return whether enough have been timed."""
        self.count += 1
        if self.count == 1:
            self._first_ended = self._clock.ledger.now()
        self._clock.take_turns()
        if self._clock.latest:
            self._clock.latest.context.recorder.heartbeat()
        return self.seconds > (_MOST_SECONDS if self.count >= _LEAST_BATCHES else _LONG_SECONDS)

    def skip_to(self, length: float) -> None:
        if 1 < self.count < length:
            self._clock.ledger.skip((length - self.count) * self.each)


class Evaluations:
    """Calls of `evaluate`, by the script or by `fit`."""

    def __init__(self, sampler: Sampler) -> None:
        self._sampler, self._clock = sampler, sampler.clock
        self._lengths: dict[Cost, int | None] = {}
        self._seconds_when_cut: dict[Cost, float] = {}

    def run(self, cost: Cost, given: Mapping[str, Any], evaluate: Callable[[], Any]) -> Any:
        """`given` are the call's arguments."""
        model, batches, ledger = given["self"], _Batches(self._clock), self._clock.ledger

        def batch_ends(original: Any, callbacks: Any, *args: Any, **kwargs: Any) -> None:
            original(callbacks, *args, **kwargs)
            if callbacks.model is not model or not batches.add():
                return
            if self._length(cost, given) is None:
                if batches.seconds < _MOST_SECONDS_OF_UNKNOWN_LENGTH:
                    return
                self._sampler.outline.cannot_weigh("its validation is long, and of no known length")
            self._seconds_when_cut[cost], model.stop_evaluating = 0.0, True
            if models.is_legacy(model):  # Keras 2 has no other way to stop.
                raise StopIteration

        callback_list = models.package(model).callbacks.CallbackList
        with (
            self._clock.charge(cost),
            patching.wrapped(callback_list, "on_test_batch_end", batch_ends),
        ):
            began = ledger.now()
            logs = evaluate()
            if cost in self._seconds_when_cut:
                calls = math.ceil((self._length(cost, given) or 0) / models.steps_per_call(model))
                batches.skip_to(calls)
                if not batches.count:  # Keras 2 runs no more validations after one was stopped.
                    ledger.skip(self._seconds_when_cut[cost])
                self._seconds_when_cut[cost] = ledger.now() - began
                _fill_caches(self._clock, cost, given["x"])
        return logs

    def _length(self, cost: Cost, given: Mapping[str, Any]) -> int | None:
        if cost not in self._lengths:
            data = fit_arguments.FitArguments(x=given["x"], batch_size=given.get("batch_size"))
            length = given.get("steps") or data.batches
            if not length and data.is_tf_data and self._clock.latest:
                with self._clock.aside():
                    length = script_run.count_batches(self._clock.latest.context, data.x)
            self._lengths[cost] = length
        return self._lengths[cost]


def _fill_caches(clock: JobClock, cost: Cost, data: Any) -> None:
    """A first validation that was cut short has not filled the cache that later ones read."""
    if clock.latest and not cost.samples and fit_arguments.FitArguments(x=data).is_tf_data:
        with clock.aside():
            from tfbench_core.backends.tensorflow import pipelines

            pipelines.fill_caches(data, clock.latest.context.recorder.heartbeat)


def note_inference(sampler: Sampler) -> None:
    """A model has run without training. The loop that it ran in may be a validation."""
    if not sampler.clock.latest:
        return
    sampler.clock.ran_model()
    is_charged = False
    for loop in loops.running:
        if not (loop.watcher or loop.site.trains):
            loop.watcher = _ValidationLoop(sampler, loop, is_nested=is_charged)
        is_charged |= isinstance(loop.watcher, _ValidationLoop) and loop.watcher.is_validation


class _ValidationLoop:
    """Within a step, only a loop over a dataset is a validation. Any other is part of the step."""

    def __init__(self, sampler: Sampler, loop: Loop, *, is_nested: bool) -> None:
        self._session, self._clock = sampler.session, sampler.clock
        self._batches, self._charge, self._is_counted = _Batches(self._clock), ExitStack(), False
        self.is_validation = is_nested or not self._clock.running or loop.dataset is not None
        self._cost = self._clock.ledger.cost((loop.site, self._clock.latest), "validation")
        if self.is_validation and not is_nested:
            self._charge.enter_context(self._clock.charge(self._cost))
        loop.find_length()

    def goes_on(self, loop: Loop) -> bool:
        if not (self._batches.add() and self.is_validation):
            return True
        if not (loop.length or self._is_counted or loop.dataset is None) and self._clock.latest:
            with self._clock.aside():
                loop.length = script_run.count_batches(self._clock.latest.context, loop.dataset)
        self._is_counted, left = True, (loop.length or 0) - loop.index
        # Later lines may need all that a loop collects, so that is worth waiting for a while.
        loop.was_cut = left * self._batches.each > (_LONG_SECONDS if loop.site.collects else 0)
        self._session.was_cut_short |= loop.was_cut
        return not loop.was_cut

    def ends(self, loop: Loop, *, failed: bool) -> None:
        if loop.was_cut and loop.length:
            self._batches.skip_to(self._batches.count + loop.length - loop.index)
            _fill_caches(self._clock, self._cost, loop.dataset)
        self._charge.close()
