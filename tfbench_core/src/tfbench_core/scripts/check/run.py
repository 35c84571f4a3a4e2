"""Run a few steps of each of a script's training calls and loops, and send a `Check` of them."""

from __future__ import annotations

import sys
from dataclasses import asdict
from functools import cache
from typing import Any, NoReturn
from weakref import WeakKeyDictionary

import keras

from tfbench_core.contract.check import Check
from tfbench_core.contract.events import Done, Extra
from tfbench_core.contract.protocol import Measurement
from tfbench_core.contract.result import FIRST_STEPS, Trial
from tfbench_core.results import extras
from tfbench_core.scripts.check import same_random_numbers, source
from tfbench_core.scripts.check.datasets import Datasets
from tfbench_core.scripts.check.keras_calls import KerasCalls
from tfbench_core.scripts.check.steps import Steps
from tfbench_core.scripts.custom_loop.training_tracer import Draw, TracedCall, TrainingTracer, Work
from tfbench_core.scripts.job import loops
from tfbench_core.scripts.job.instrumentation import probes
from tfbench_core.scripts.job.loops import Loop
from tfbench_core.scripts.session import Session
from tfbench_core.worker import failures, forked, patching

_OUTER_ITERATIONS = 2
_MOST_DATASETS = 6  # A loop may make a new one for every step.


def install(session: Session) -> None:
    run = _check_run(session)
    for package in filter(None, [keras, sys.modules.get("tf_keras")]):
        run.watch_keras(package)


@cache
def _check_run(session: Session) -> _CheckRun:
    return _CheckRun(session)


class _CheckRun:
    """The TrainingTracer's `Listener`, and the `Watcher` of the loops that it cuts short."""

    def __init__(self, session: Session) -> None:
        self._session, self._check = session, Check()
        self._datasets, self._steps = Datasets(), Steps()
        self._calls = KerasCalls(self._check, self._datasets)
        self._tracer = TrainingTracer(session)
        self._packages: set[Any] = set()
        self._iterated: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()
        self._drawn_from: Any = None
        self._limits: dict[Loop, int] = {}
        self._own_losses: list[tuple[int, float]] = []
        self._datasets.watch()
        self._steps.watch()
        self._tracer.watch_tensorflow(self)
        same_random_numbers.install(lambda: self._datasets.is_tracing_a_stage)
        probes.training_is_over = self._finish_unless_more_follows

    def watch_keras(self, package: Any) -> None:
        if package not in self._packages:
            self._packages.add(package)
            self._tracer.watch_keras(package)
            patching.wrap(package.Model, "compile", self._calls.compile)
            patching.wrap(package.Model, "fit", self._fit)

    def _fit(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        if self._session.is_tracing_paused:
            return original(*args, **kwargs)
        with self._session.tracing_paused():
            self._trains(_OUTER_ITERATIONS)
            history = self._calls.fit(original, patching.arguments(original, *args, **kwargs))
        self._finish_unless_more_follows()
        return history

    def _trains(self, iterations: int) -> None:
        self._session.inputs.training_begins()
        self._session.finish = self._finish
        for loop in loops.running:
            self._cut(loop, iterations if loop is loops.running[-1] else _OUTER_ITERATIONS)

    def _cut(self, loop: Loop, iterations: int) -> None:
        loop.watcher = self
        self._limits.setdefault(loop, iterations)

    def goes_on(self, loop: Loop) -> bool:
        return loop.index < self._limits[loop]

    def ends(self, loop: Loop, *, failed: bool) -> None:
        del self._limits[loop]
        if not failed:
            self._finish_unless_more_follows()

    def iterates(self, iterator: Any, dataset: Any) -> None:
        self._iterated[iterator] = dataset

    def draw(self, iterator: Any, draw: Draw) -> Any:
        self._drawn_from = self._iterated.get(iterator)
        return draw(iterator)

    def traces(self) -> None:
        """The step is found when its graph has run."""

    def before(self, work: Work) -> None:
        self._steps.tape_opens()

    def after(self, work: Work, replay: TracedCall | None) -> None:
        with self._session.tracing_paused():
            if work.updates or work.nested_updates:
                self._updated(is_traced=replay is not None)
            elif work.runs_model and self._session.finish:  # This may be a long validation.
                for loop in loops.running[-1:]:
                    if not (loop.watcher or loop.site.trains):
                        self._cut(loop, FIRST_STEPS)
                        self._record_dataset(loop.dataset, "validation")

    def _record_dataset(self, dataset: Any, role: str) -> None:
        if dataset is not None and len(self._datasets.read) < _MOST_DATASETS:
            self._datasets.record(dataset, role)

    def _updated(self, *, is_traced: bool) -> None:
        self._trains(FIRST_STEPS)
        if is_traced:
            self._steps.traced_step_ran()
        else:
            self._steps.updated(self._tracer.layers.values())
        self._record_dataset(self._drawn_from, "train")
        # An eager GAN reports each of its updates, and a traced one all of them at once.
        step = sum(
            loop.index * FIRST_STEPS**depth for depth, loop in enumerate(loops.running[::-1])
        )
        if len(self._own_losses) < 4 * FIRST_STEPS:
            if self._own_losses and self._own_losses[-1][0] == step:
                self._own_losses.pop()
            self._own_losses.append((step, self._tracer.losses.total()))
        elif not loops.running:
            self._finish()

    def _finish_unless_more_follows(self) -> None:
        is_in_a_loop = any(loop.watcher or loop.site.trains for loop in loops.running)
        is_in_fit = self._session.is_tracing_paused  # as in a model's own train_step
        if self._session.finish and not (is_in_a_loop or is_in_fit or probes.training_follows()):
            self._finish()

    def _finish(self) -> NoReturn:
        emit = self._session.recorder.emit
        with self._session.tracing_paused():
            forked.require_same_modules(emit)
            if any(total for _, total in self._own_losses):
                self._check.losses.append(self._own_losses)
            self._check.has_debugging_ops = source.has_debugging_ops()
            self._check.counts_other_steps = source.counts_other_steps()
            self._check.steps = self._steps.describe()
            self._check.pipelines, self._check.uses = self._datasets.describe(), self._datasets.uses
            emit(Extra(extras.CHECK, asdict(self._check)))
            emit(Done(asdict(Measurement(trial=Trial(metrics={})))))
        failures.exit_now(0)
