"""Find the script's own training loops, and the start of each of their epochs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from typing import Any

from tfbench_core.backends.keras import models
from tfbench_core.contract.errors import BenchmarkError
from tfbench_core.scripts.custom_loop.step_counter import LoopCounter
from tfbench_core.scripts.custom_loop.timed_loop import TimedLoop
from tfbench_core.scripts.custom_loop.training_tracer import Draw, TracedCall, TrainingTracer, Work
from tfbench_core.scripts.custom_loop.xla_override import XlaOverride
from tfbench_core.scripts.job import loops, validation
from tfbench_core.scripts.job.loops import Loop
from tfbench_core.scripts.job.sampler import Sampler

_DEMO_STEPS = 2  # A tutorial may run these to show its step, before it writes the loop.


class LoopFinder:
    """Waits for the first step of an epoch, then forwards the tracer's events to a TimedLoop."""

    def __init__(self, sampler: Sampler, tracer: TrainingTracer) -> None:
        self._sampler, self._session, self._tracer = sampler, sampler.session, tracer
        self._counter = LoopCounter(tracer)
        self._xla_override = XlaOverride(sampler.session.request)
        self._timed: TimedLoop | None = None
        self._known: dict[Hashable, TimedLoop] = {}
        """By the loop around the step, its first optimizer, and the settings of a search."""
        self._updates_outside_loops = Counter[int]()
        self._skipped: Loop | None = None
        self._was_traced = False
        self._began: tuple[list[Loop], float] | None = None
        self._drawn_in: list[Loop] = []
        self._iterations: dict[int, int] = {}
        sampler.clock.on_pause = self._forget

    def iterates(self, iterator: Any, dataset: Any) -> None:
        self._counter.datasets[iterator] = dataset

    def draw(self, iterator: Any, draw: Draw) -> Any:
        self._counter.drawn = None
        if self._timed:
            batch = self._timed.draw(iterator, draw)
        else:
            batch, self._drawn_in = draw(iterator), loops.running[:1]
        self._counter.drawn = iterator, batch
        return batch

    def traces(self) -> None:
        if self._timed:
            self._timed.traces()
        elif not (self._began and loops.running and loops.running[:1] == self._began[0]):
            self._began = loops.running[:1], Loop.clock()

    @property
    def _is_not_ours(self) -> bool:
        """Whether this work is in a loop that is not timed, or in one of small calls to Keras."""
        is_skipped = self._skipped is not None and self._skipped in loops.running
        if self._skipped and not is_skipped:
            self._forget()
        return is_skipped or bool(self._sampler.clock.running and not self._timed)

    def before(self, work: Work) -> None:
        for optimizer in work.nested_updates:
            if id(optimizer) not in self._iterations:
                self._iterations[id(optimizer)] = int(models.updates(optimizer).numpy())
        if self._timed:
            self._timed.before()
        elif not self._is_not_ours:
            self.traces()
            if work.nested_updates and not loops.running:
                self._session.fail(
                    BenchmarkError(
                        "The whole training loop is inside one call to a tf.function, where no "
                        "clock can see a step. Keep the loop over the epochs in Python."
                    )
                )

    def after(self, work: Work, replay: TracedCall | None) -> None:
        if self._is_not_ours:
            return
        if work.runs_model and not work.trains:
            with self._session.tracing_paused():
                validation.note_inference(self._sampler)
        if work.trains:
            if not self._timed and self._drawn_in != loops.running[:1]:
                self._counter.drawn = None  # It was drawn for a look at the data.
            self._counter.trains()
            self._was_traced |= replay is not None
            self._xla_override.ran(work)
        updates = [*work.updates, *self._uncounted_updates(work)]
        with self._session.tracing_paused():
            if self._timed:
                self._timed.after(work, updates, replay)
            elif updates:
                self._first_step(work, updates)

    def _uncounted_updates(self, work: Work) -> list[Any]:
        """Return the updates inside tf.cond or a traced loop, from the optimizers' own counts."""
        found = []
        for key, optimizer in {id(each): each for each in work.nested_updates}.items():
            count = int(models.updates(optimizer).numpy())
            found += [optimizer] * (count - self._iterations[key] - work.updates.count(optimizer))
            self._iterations[key] = count
        return found

    def _first_step(self, work: Work, updates: list[Any]) -> None:
        loop = loops.running[-1] if loops.running else None
        # The first iteration has also made its iterator, and waited for a batch.
        began = loop.entered if loop and loop.index == 1 else (self._began or ([], Loop.clock()))[1]
        seconds = max(0.0, Loop.clock() - began)
        key = loop and loop.site, id(updates[0]), loops.settings_in(loops.running[:-1])
        self._updates_outside_loops[id(updates[0])] += not loop
        if not loop and self._updates_outside_loops[id(updates[0])] <= _DEMO_STEPS:
            self._forget()
        elif known := self._known.get(key):
            self._timed, self._counter = known, known.counter.taking_over(self._counter)
            known.resume(updates, seconds)
        elif loop and self._sampler.is_watching(loop):  # as a generator's step after a critic's
            self._sampler.clock.trained_in_gap()
            self._forget()
        elif self._session.begins_timed_call():
            self._counter = LoopCounter(self._tracer).taking_over(self._counter)
            feeding = self._counter.choose_method()
            self._timed = self._known[key] = TimedLoop(
                self._sampler, self._tracer, self._counter, updates[0], self._was_traced
            )
            self._timed.start(work, updates, seconds, feeding)
        else:
            self._skipped = loops.running[0] if loop else None

    def _forget(self) -> None:
        """Start looking for a first step again."""
        if self._timed:
            self._timed.pause()
        else:
            self._tracer.losses.reset()
        self._timed = self._skipped = self._began = None
        self._was_traced = False
        self._iterations.clear()
        self._counter = LoopCounter(self._tracer, self._counter.datasets)
        self._tracer.layers, self._tracer.variables = {}, {}
