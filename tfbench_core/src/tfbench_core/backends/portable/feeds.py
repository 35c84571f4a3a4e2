"""A trial's input, as Keras feeds it to a back end other than TensorFlow.

TensorFlow is imported only where the input is tf.data, whose use has loaded it already.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, cached_property
from types import GeneratorType
from typing import Any

import keras

from tfbench_core.backends.keras import fit_arguments, private, synthetic
from tfbench_core.backends.keras.fit_arguments import FitArguments, explained, of_hook
from tfbench_core.contract.model import ModelSpec
from tfbench_core.contract.profile import StageTime
from tfbench_core.contract.protocol import Request
from tfbench_core.worker import dynamic_shapes
from tfbench_core.worker.recorder import Recorder
from tfbench_core.worker.timing.input_probe import InputSource, Pull

_INFINITE = -1  # as tf.data counts


class PortableFeeds:
    pipelines = 1

    def __init__(
        self,
        request: Request,
        recorder: Recorder,
        from_hooks: Callable[[str], Any],
        spec: Callable[[], ModelSpec],
    ) -> None:
        self._request, self._scenario, self._recorder = request, request.scenario, recorder
        self._from_hooks, self._spec = from_hooks, spec
        self.epoch_examples: int | None = None
        self._made: FitArguments | None = None
        self._unread: list[Any] = []
        self._batch: Any = None
        self.is_ours = self.made_up = False

    def made(self) -> FitArguments | None:
        """Return the input, or None if nothing has asked for it."""
        return self._made

    @property
    def given(self) -> FitArguments:
        if self._made is None:
            self._made = self._make()
            self._unread = [self._made.x]
            self._confirm_image_size()
        return self._made

    @property
    def is_real(self) -> bool:
        return self._scenario.feed != "cached" and not self.made_up

    def dataset(self, split: str = "train") -> Iterator[Any]:
        """One epoch of the training data, as NumPy arrays."""
        return self._adapter(repeats=False).one_epoch()

    @cached_property
    def _first(self) -> Any:
        with explained(self.given.x):
            return next(self.dataset())

    def first_batch(self) -> Any:
        return self._first

    def endless(self, *, for_our_loop: bool = False) -> private.Endless:
        """As on TensorFlow, only tfbench's own loops keep a reused batch on a GPU."""
        self.first_batch()  # whose errors are easier to read than those from within a loop
        s, recorder = self._scenario, self._recorder
        from_host = recorder.chose("feed") or self._request.flags.host_batches
        stays = for_our_loop and (s.feed == "cached" or (self.is_ours and not from_host))
        if s.device == "gpu" and stays and recorder.workload.runs_model:
            recorder.in_effect("feed", "cached")
        return self._adapter(repeats=True, copies=s.device == "gpu" and not stays)

    def shard(self, dataset: Any) -> Any:
        return dataset

    def batch_size(self) -> int | None:
        if self._made and self._made.is_tf_data:
            from tfbench_core.backends.tensorflow import pipelines

            return pipelines.batch_size(self._made.x)
        return self._made.batch_size if self._made and not self._made.is_batched else None

    def steps_per_epoch(self) -> int | None:
        given = self.given
        if self.epoch_examples:
            return max(1, self.epoch_examples // self._scenario.batch_size)
        if (length := self._length()) or self.is_ours:
            return length
        is_finite = given.is_tf_data and int(given.x.cardinality()) != _INFINITE
        may_end = is_finite or isinstance(given.x, GeneratorType)
        return sum(1 for _ in self.dataset()) if may_end else None

    def source(self, pull: Pull | None = None) -> InputSource | None:
        if self._made is None or not self.is_real:
            return None
        x, again = self._made.x, cache(lambda: self.endless().batches())
        read = pull or (lambda: next(again()))
        if self._made.is_tf_data:
            from tfbench_core.backends.tensorflow import pipelines

            found = pipelines.source(x, read, 1)
        else:
            ahead, buffers = fit_arguments.read_ahead(x)
            found = InputSource(pull=read, buffers=buffers, epoch=self._length(), ahead=ahead)
        return replace(found, shared=pull is not None)

    def stages(self) -> list[StageTime]:
        """Return the input's stages for a diagnosis, with no times."""
        given = self.given if self._request.code.is_script else self._made  # a script feeds itself
        if given is None or not self.is_real:
            return []
        if not given.is_tf_data:
            return [fit_arguments.as_stage(given.x)]
        from tfbench_core.backends.tensorflow.profile import stages

        return stages.listed(given.x)

    def may_be_random(self) -> bool:
        """Whether caching would freeze random stages. Only tf.data gets advice to cache."""
        if not (self._made and self._made.is_tf_data):
            return False
        from tfbench_core.backends.tensorflow import pipelines

        return pipelines.is_random(self._made.x)

    def _length(self) -> int | None:
        is_generator = isinstance(self.given.x, GeneratorType)
        return None if is_generator else self._adapter(repeats=False).length()

    def _adapter(self, *, repeats: bool, copies: bool = False) -> private.Endless:
        given = self.given

        def opened() -> Any:
            if given.is_tf_data:  # closing an iterator at the end of each epoch may stall
                return given.x.repeat() if repeats else given.x
            if not isinstance(given.x, GeneratorType):
                return given.x
            return self._unread.pop() if self._unread else self._make().x

        return private.Endless(opened, given.arguments, reuses=not self.is_real, copies=copies)

    def _make(self) -> FitArguments:
        s, recorder = self._scenario, self._recorder
        answer = None if self.is_ours else self._from_hooks("train")
        self.is_ours = answer is None
        self.made_up = self.is_ours or s.data == "synthetic"
        label = "synthetic" if self.is_ours else "custom"
        recorder.in_effect("data", label if s.data == "auto" else s.data)
        if not self.is_ours:
            return of_hook(answer, s.batch_size, shuffle=recorder.workload.trains)
        if self._batch is None:
            synthetic.require_allowed(s, "train")
            dtype = keras.mixed_precision.global_policy().compute_dtype
            self._batch = synthetic.batch(self._spec(), s, recorder, dtype, s.seed)
        return FitArguments(x=(batch for batch in [keras.tree.lists_to_tuples(self._batch)]))

    def _confirm_image_size(self) -> None:
        if size := self._scenario.image_size:
            x = keras.utils.unpack_x_y_sample_weight(self.first_batch())[0]
            sides = [tuple(each.shape[1:]) for each in keras.tree.flatten(x) if each is not None]
            dynamic_shapes.confirm_image(
                size, sides, self._recorder, must=self._request.plan.any_image_size
            )


def mark_stages(_: Any) -> None:
    """Start recording where stages are made, so that `stages` can name their functions."""
    from tfbench_core.backends.tensorflow.profile import stage_annotations

    stage_annotations.watch(True)
