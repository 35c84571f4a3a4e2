"""Count what a loop's steps did, and check that they really trained, on any back end."""

from __future__ import annotations

import zlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from tfbench_core.backends.keras import batches, loss_scale, models
from tfbench_core.backends.keras.protocols import KerasRun
from tfbench_core.contract.errors import BenchmarkError
from tfbench_core.worker import example_counts, finite
from tfbench_core.worker.timing.meter import Meter

FEW_SHAPES = 3
UNEVEN = "A batch's tensors lead with different sizes"
EMPTY = "The batches hold no examples, so there is no rate. Check how make_dataset slices them."


class StepCounter(ABC):
    """Counts steps, examples, compilations and skipped updates.

    For speed there are two kinds: one counts inside TensorFlow's graph, and one on the host.
    """

    def __init__(self, context: KerasRun, *, training: bool, done: int = 0) -> None:
        self._context = context
        self._model = context.spec().model
        self._training = training
        self._timeline = context.recorder.timeline
        self._examples = Examples(context)
        self._weights_before = self._weight_checksums() if training else None
        self._first_step = self._steps = done
        self.may_be_compiled = False
        """Whether an earlier call may have left the compiled step in the framework's cache."""
        self._built = 0
        self._first_built: int | None = None
        self._updates_before = self._updates()
        self._own_step = None
        if (
            training
            and context.recorder.setting("loss_scale")
            and models.overrides(self._model, "train_step")
            and not models.is_legacy(self._model)
        ):
            self._own_step = loss_scale.OwnStepWatch(
                self._model.optimizer, corrects=not context.request.code.is_script
            )

    @abstractmethod
    def steps_run(self) -> int:
        """Return the steps so far. It may wait for the devices."""

    @abstractmethod
    def settle(self, steps: int) -> int:
        """Return the examples of the window that has just ended. Raise Diverged at a bad step."""

    def meter(self, steps: int | None = None) -> Meter:
        return self._context.meter(steps=steps, examples=self.settle)

    def _not_finite(self, step: int) -> Exception:
        what = "loss" if self._training else "loss or output"
        return self._context.recorder.diverged(f"The {what} is not finite at step {step}.")

    def _note_compilations(self, built: int) -> None:
        """At the end of a window, note how often the step has been traced or compiled so far."""
        if self._first_built is None:
            self._first_built = built
        if built > self._built:
            self._timeline.traced_until = len(self._timeline.spans) + 1
        self._built = built

    def finish(self) -> None:
        """Record the metrics, and refuse a run whose training did not happen."""
        context = self._context
        self._examples.finish()
        context.recorder.standard("retraces", retraces := self._built - (self._first_built or 0))
        if context.recorder.setting("xla") and retraces > FEW_SHAPES:
            often = "at every step" if retraces > (self._steps - self._first_step) / 2 else "often"
            self._timeline.retrace_warning = (
                f"XLA compiles again {often}, for each new shape of the input, and the rate "
                "includes that. Use padding to one shape, bucketing into a few, or xla=false."
            )
        if not self._training:
            return
        # A ReLU can hide NaN from the loss, and the last update is not seen by any loss.
        if not finite.all_finite(map(models.to_numpy, self._model.trainable_weights)):
            raise context.recorder.diverged(f"The weights are not finite after step {self._steps}.")
        self._warn_if_unchanged()
        if self._own_step and not self._own_step.scaled:
            context.recorder.read_back("loss_scale", None)
        elif not models.is_legacy(self._model):  # which counts skipped updates too
            self._record_skipped()

    def _weight_checksums(self) -> list[int]:
        """Return checksums of the weights, since a copy would add to the peak of memory."""
        weights = self._model.trainable_weights if self._model.built else ()
        return [zlib.crc32(models.to_numpy(weight).tobytes()) for weight in weights]

    def _warn_if_unchanged(self) -> None:
        optimizer = getattr(self._model, "optimizer", None)
        every = getattr(
            getattr(optimizer, "inner_optimizer", optimizer), "gradient_accumulation_steps", None
        )
        skipped_all = self._updates() is not None and self._updates() == self._updates_before
        if self._steps - self._first_step < (every or 1) or skipped_all:
            return
        if self._weight_checksums() == self._weights_before and self._model.built:
            self._context.warn(
                "No weight changed, so this may not be the time of a real training step. Look for "
                "frozen layers, a stopped gradient, a learning rate of 0, or a train_step that "
                "applies nothing."
            )

    def _updates(self) -> int | None:
        """Return the optimizer's count of updates, where loss scaling can make it fall behind."""
        optimizer = getattr(self._model, "optimizer", None)
        if not self._training or optimizer is None or loss_scale.of(optimizer) != "dynamic":
            return None
        every = getattr(optimizer.inner_optimizer, "gradient_accumulation_steps", None) or 1
        return int(models.to_numpy(models.updates(optimizer))) * every

    def _record_skipped(self) -> None:
        steps, after = self._steps - self._first_step, self._updates()
        skipped = 0 if after is None else max(0, steps - after + (self._updates_before or 0))
        self._context.recorder.standard("skipped_steps", skipped)
        # Below 1, an overflow is not the scale's doing.
        if skipped and float(models.to_numpy(self._model.optimizer.dynamic_scale)) < 1:
            raise self._context.recorder.diverged(
                f"Gradients are not finite at any loss scale, by step {self._steps}."
            )
        early = sum(span.window.steps for span in self._context.recorder.timeline.split()[0])
        if skipped > early + 0.01 * steps:
            self._context.warn(
                f"Loss scaling skipped {skipped} of {steps} updates, some of them timed. A skipped "
                "update is cheaper than a real one: raise warmup_steps and steps."
            )


class Examples:
    def __init__(self, context: KerasRun) -> None:
        self._context = context
        self._given = context.scenario.examples_per_batch
        self._inputs = self._labels = 0
        self._picked: int | None = None
        self._may_be_time_major = False
        self.largest = 0
        """The most on one replica in one step, as far as windows show it."""

    def looked_at(self, batch: Any) -> list[Any]:
        """Return the tensors whose leading sizes the caller is to sum up."""
        inputs, labels = batches.inputs_and_labels(batch)
        self._inputs, self._labels = len(inputs), len(labels)
        both, asked = [*inputs, *labels], self._context.scenario.batch_size
        self._may_be_time_major = max(batches.rank(t) or 0 for t in both) == 3 and all(
            (batches.rank(t) or 0) > 1 and t.shape[1] == asked for t in both
        )
        return both

    def count(self, sums: Sequence[int], steps: int) -> int:
        """Return a window's examples, given those sizes summed over its steps and replicas."""
        context, drawn = self._context, steps * self._context.backend.replicas
        inputs, labels = sums[: self._inputs], sums[self._inputs :][: self._labels]
        uneven = len({*inputs, *labels}) > 1
        context.backend.uneven_batches |= uneven or bool(self._given)
        if self._picked is None and uneven:
            self._picked, sure = batches.pick(inputs, labels, drawn * context.scenario.batch_size)
            if not sure and not self._given:
                guess = f"the length of the {'labels' if self._picked else 'first input'}"
                why = example_counts.assumed_count(UNEVEN, guess)
                context.recorder.assume_count(why, is_observed=True)
        found = self._given * drawn if self._given and any(sums) else sums[self._picked or 0]
        self.largest = max(self.largest, -(-found // drawn))
        return found

    def saw(self, sizes: Sequence[int]) -> None:
        """Note one batch's own sizes, since a window's mean may be below the largest."""
        self.largest = max(self.largest, self._given or sizes[self._picked or 0])

    def finish(self) -> None:
        context, asked = self._context, self._context.scenario.batch_size
        if not any(span.window.examples for span in context.recorder.timeline.split()[1]):
            raise BenchmarkError(EMPTY)
        context.recorder.read_back("batch_size", self.largest)
        if self._may_be_time_major and self.largest != asked and not self._given:
            context.recorder.assume_count(
                f"The count of examples is assumed: the length of a batch's first axis. If the "
                f"second one, of {asked}, is the batch's, say so with {example_counts.GIVE_IT}.",
                is_observed=True,
            )
