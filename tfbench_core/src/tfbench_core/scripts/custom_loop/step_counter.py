"""Count the steps and examples of a script's own loop."""

from __future__ import annotations

from typing import Any
from weakref import WeakKeyDictionary

import tensorflow as tf

from tfbench_core.backends.keras import batches
from tfbench_core.backends.tensorflow import pipelines
from tfbench_core.backends.tensorflow.backend import TfRun
from tfbench_core.scripts.custom_loop.training_tracer import TrainingTracer
from tfbench_core.worker import example_counts
from tfbench_core.workloads.step_counter import UNEVEN


class LoopCounter:
    """Counts the batches drawn from tf.data, or else the inputs that models get under a tape."""

    context: TfRun

    def __init__(
        self, tracer: TrainingTracer, datasets: WeakKeyDictionary[Any, Any] | None = None
    ) -> None:
        self.datasets = WeakKeyDictionary() if datasets is None else datasets
        """The dataset of each iterator."""
        self.drawn: tuple[Any, Any] | None = None
        """The last iterator and its batch, until training uses that."""
        self.by_draws = False
        self._tracer = tracer
        self._batch_sizes: WeakKeyDictionary[Any, int | None] = WeakKeyDictionary()
        self._feeding: tuple[Any, Any] | None = None
        self._pending = self._window = self._largest = 0
        self._rows: Any = tracer.rows()
        self._tapes_disagree = self._batches_are_unclear = False

    def trains(self) -> None:
        """Count the batch that was drawn last, now that training has followed it."""
        if self.drawn:
            self._feeding, self.drawn = self.drawn, None
            self._pending += self._examples_in(*self._feeding)

    def _examples_in(self, iterator: Any, batch: Any) -> int:
        # The usual batch takes a short cut, for speed.
        if type(batch) is tuple and len(batch) == 2:
            x, y = batch
            is_plain = isinstance(x, tf.Tensor) and isinstance(y, tf.Tensor) and x.ndim and y.ndim
            if is_plain and len(x) == len(y):
                return len(x)
        if type(batch) is tuple and len(batch) > 2:  # Unlike under fit, the labels come last.
            batch, self._batch_sizes[iterator] = (batch[:-1], batch[-1]), None
        if iterator not in self._batch_sizes:
            dataset = self.datasets.get(iterator)
            self._batch_sizes[iterator] = None if dataset is None else pipelines.batch_size(dataset)
        examples, is_sure = batches.examples_in(batch, self._batch_sizes[iterator])
        self._batches_are_unclear |= not is_sure
        return examples

    def taking_over(self, other: LoopCounter) -> LoopCounter:
        """Go on from a counter that has seen an epoch's first step."""
        self.datasets, self.drawn, self._feeding = other.datasets, other.drawn, other._feeding
        self._pending, self._rows, self._window = other._pending, other._rows, 0
        self._batches_are_unclear |= other._batches_are_unclear
        return self

    def let_go(self) -> None:
        """Hold no iterator, so that each closes when it would in the real job."""
        self.drawn = self._feeding = None

    def choose_method(self) -> tuple[Any, Any] | None:
        """Choose how to count, after the first step. Return its iterator and batch if draws count.

        They do not if they hold more rows than the models got, as chunks and single images do.
        """
        seen = max((self._tracer.rows() - self._rows)[:, 1])
        one_replica = self._tracer.strategy.num_replicas_in_sync == 1
        self.by_draws = one_replica and 0 < self._pending <= (seen or self._pending)
        return self._feeding if self.by_draws else None

    def steps(self, updates: int) -> int:
        """Return how many steps have just ended, given the first optimizer's updates."""
        drawn, self._pending = self._pending, 0
        self._window += drawn
        return int(drawn > 0) if self.by_draws else updates

    def count(self, steps: int) -> int:
        """Return the examples of the window that has just ended."""
        found, self._window = self._window, 0
        replicas = self.context.backend.replicas
        if not self.by_draws:
            before, self._rows = self._rows, self._tracer.rows()
            sites = (self._rows - before).tolist()
            # With several optimizers, a window may begin between a step's parts.
            regular = [
                rows * (round(passes / steps) or 1) * steps // passes
                for passes, rows in sites
                if passes and passes >= steps - 1
            ]
            found = min(regular, default=sum(rows for _, rows in sites))
            self._tapes_disagree |= max(regular, default=0) > 1.25 * found > 0
        if given := self.context.scenario.examples_per_batch:
            found = given * steps * replicas
        if self.context.recorder.timeline.spans:
            self._largest = max(self._largest, -(-found // (steps * replicas)))
        return int(found)

    def finish(self) -> None:
        recorder = self.context.recorder
        recorder.in_effect("batch_size", self._largest or None)
        if not self._largest:
            recorder.warn(
                "The loop has no tf.data batches and no Keras layer to count examples by, so there "
                f"is only steps_per_second. Give the count with {example_counts.GIVE_IT}."
            )
        elif self.context.scenario.examples_per_batch:
            return
        elif self._tapes_disagree:
            why = "The loop's tapes get batches of different sizes"
            text = example_counts.assumed_count(why, f"the smallest, {self._largest}")
            recorder.assume_count(text, is_observed=True)
        elif self._batches_are_unclear if self.by_draws else self._tracer.saw_uneven_inputs:
            text = example_counts.assumed_count(UNEVEN, f"{self._largest} a step")
            recorder.assume_count(text, is_observed=True)
