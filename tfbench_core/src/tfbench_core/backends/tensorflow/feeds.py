"""A trial's input: whose dataset it is, this worker's share, and its way to the devices."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import keras
import tensorflow as tf

from tfbench_core.backends.keras import synthetic
from tfbench_core.backends.keras.fit_arguments import NO_BATCHES, NOT_BATCHED, FitArguments, of_hook
from tfbench_core.backends.tensorflow import fit_input, pipelines, variables
from tfbench_core.backends.tensorflow.strategies import Replicas
from tfbench_core.contract import limits
from tfbench_core.contract.errors import BenchmarkError
from tfbench_core.contract.model import ModelSpec
from tfbench_core.contract.protocol import Request
from tfbench_core.worker import dynamic_shapes
from tfbench_core.worker.recorder import Recorder
from tfbench_core.worker.timing.input_probe import InputSource, Pull

_SYNTHETIC_EVAL_BATCHES = 4
_FROZEN = (
    "cache=true keeps the first pass, so the pipeline's shuffling or random augmentation runs only "
    "once, unlike in your job. Put .cache() into make_dataset, ahead of the random stages."
)


def _inputs(batch: Any) -> list[Any]:
    x = batch[0] if isinstance(batch, tuple | list) else batch
    return [leaf for leaf in tf.nest.flatten(x) if hasattr(leaf, "shape")]


@dataclass(frozen=True)
class _Source:
    whole: Any
    """As the hook made it."""
    share: Any
    sharded_by_hook: bool


class TensorFlowFeeds:
    def __init__(
        self,
        on: Replicas,
        recorder: Recorder,
        from_hooks: Callable[[str], Any],
        spec: Callable[[], ModelSpec],
        request: Request,
    ) -> None:
        self._checks_image_size = request.plan.any_image_size
        self._host_batches = request.flags.host_batches
        self.epoch_examples: int | None = None
        self._on, self._recorder, self._spec = on, recorder, spec
        self._scenario = on.scenario
        self._from_hooks = from_hooks
        self._sources: dict[tuple[str, int, int], _Source] = {}
        self.pipeline = (on.workers, on.worker_index)
        """How many processes or hosts read input, and which of them this is."""
        self._cached: tuple[Any, Any] | None = None
        self.made_up = self.is_ours = False
        self._sharded = False
        self._batch_size: int | None = None
        self.fed_to_keras: Any = None
        """Arrays, a PyDataset or a generator, of which Keras makes the training data."""

    @property
    def given(self) -> Any:
        """The input as the user wrote it, or None if the loop reuses one batch."""
        if not self.is_real:
            return None
        return self.made() if self.fed_to_keras is None else self.fed_to_keras

    @property
    def _late(self) -> bool:
        """Whether the steps have run on another copy, as a script's do."""
        return bool(self._recorder.timeline.spans) and self._recorder.workload.built_in

    def shard(self, dataset: Any) -> Any:
        self._sharded = True
        return dataset.shard(*self.pipeline) if self.pipeline[0] > 1 else dataset

    @property
    def pipelines(self) -> int:
        return self.pipeline[0]

    def dataset(self, split: str) -> Any:
        return self._source(split).share

    def first_batch(self, split: str = "train") -> Any:
        for batch in self._source(split).whole.take(1):
            return batch
        raise BenchmarkError(NO_BATCHES)

    def endless(self, skip: int = 0) -> Any:
        """The training data for all local replicas, for ever, from step `skip` on."""

        def prepare(dataset: Any) -> Any:
            if self._scenario.feed == "cached":
                return tf.data.Dataset.from_tensors(self.first_batch()).repeat()
            if dataset.cardinality() != tf.data.INFINITE_CARDINALITY:
                dataset = dataset.repeat()
            local = self._on.replicas // self.pipelines
            return dataset.skip(skip * local) if skip else dataset

        return self.distributed("train", prepare)

    @property
    def is_real(self) -> bool:
        """Whether a loop draws on a pipeline, and not on one batch."""
        return self._scenario.feed != "cached" and self._recorder.setting("data") != "synthetic"

    def made(self, split: str = "train") -> Any:
        """Return the dataset as the hook made it, or None if nothing has asked for it."""
        source = self._sources.get((split, *self.pipeline))
        return None if source is None else source.whole

    def batch_size(self) -> int | None:
        if self._batch_size is None and (made := self.made()) is not None:
            self._batch_size = pipelines.batch_size(made) or 0
        return self._batch_size or None

    def source(self, pull: Pull | None = None) -> InputSource | None:
        if self.made() is None or not self.is_real:
            return None
        if pull:
            return pipelines.source(
                self.dataset("train"), pull, self._on.replicas // self.pipelines
            )
        again = cache(lambda: iter(self.dataset("train").repeat()))
        found = pipelines.source(self.dataset("train"), lambda: next(again()), 1)
        return replace(found, shared=False)

    def warn_if_frozen(self) -> None:
        """Warn if `cache` froze random stages. It reads the input, so call it after the timing."""
        with suppress(tf.errors.OpError):  # it cannot be read twice
            if self._cached and pipelines.is_random(*self._cached):
                self._recorder.warn(_FROZEN)

    def distributed(self, split: str, prepare: Callable[[Any], Any]) -> Any:
        """A dataset from which each replica takes one batch per step."""

        def for_pipeline(context: Any) -> Any:  # a TPU pod reads on each of its hosts
            self.pipeline = (context.num_input_pipelines, context.input_pipeline_id)
            return prepare(self.dataset(split))

        if not self._on.has_strategy:
            return prepare(self.dataset(split))
        return self._on.strategy.distribute_datasets_from_function(for_pipeline)

    def reuses_one_batch(self) -> bool:
        """Whether tfbench's loop keeps one batch on the device, as it does a synthetic one."""
        if self._scenario.feed == "cached":
            return True
        if not self._on.accelerator or self._recorder.chose("feed") or self._host_batches:
            return False
        self.dataset("train")
        if reuses := self.is_ours and self._recorder.workload.runs_model:
            self._recorder.in_effect("feed", "cached")
        return reuses

    def steps_per_epoch(self, *, count: bool = True) -> int | None:
        """With `count`, a dataset that does not know its length is read once to find it."""
        source = self._source("train")
        if self.epoch_examples:
            return max(1, self.epoch_examples // (self._scenario.batch_size * self._on.replicas))
        batches = int(source.whole.cardinality())
        if batches == tf.data.UNKNOWN_CARDINALITY and count:
            batches = int(source.whole.reduce(0, lambda seen, _: seen + 1))
        if batches < 0:
            return None
        if source.sharded_by_hook:
            hosts = self.pipelines // self._on.workers  # above 1 on a TPU pod
            batches = self._on.sum_over_workers(batches) * hosts
        return max(1, batches // self._on.replicas)

    def _source(self, split: str) -> _Source:
        key = (split, *self.pipeline)
        if key not in self._sources:
            self._sources[key] = self._make(split)
        return self._sources[key]

    def _make(self, split: str) -> _Source:
        scenario = self._scenario
        self._sharded = False
        dataset = self._from_hooks(split)
        label = "custom"
        if dataset is None:
            dataset, label = self._synthetic(split), "synthetic"
        elif not isinstance(dataset, tf.data.Dataset):
            dataset = self._as_fit_reads(dataset, split)
        self.is_ours |= split == "train" and label == "synthetic"
        self.made_up = label == "synthetic" or scenario.data == "synthetic"
        if split == "train" or scenario.mode == "eval":
            self._recorder.in_effect("data", label if scenario.data == "auto" else scenario.data)
            self._require_batches(dataset)
            self._confirm_image_size(dataset)
        sharded = self._sharded
        share = dataset if sharded else self.shard(dataset)
        return _Source(dataset, self._with_switches(share, split), sharded)

    def _as_fit_reads(self, answer: Any, split: str) -> Any:
        def given(answer: Any) -> FitArguments:
            # Each worker takes its share of the batches, so all must see one order.
            shuffle = split == "train" and self._recorder.workload.trains and self.pipelines == 1
            return of_hook(answer, self._scenario.batch_size, shuffle=shuffle)

        answer = given(answer)
        if split == "train" and not isinstance(answer.x, tf.data.Dataset):
            self.fed_to_keras = answer.x
        return fit_input.dataset(answer, lambda: given(self._from_hooks(split)).x)

    def _synthetic(self, split: str) -> Any:
        scenario, recorder = self._scenario, self._recorder
        synthetic.require_allowed(scenario, split)
        if split == "eval" and recorder.settings.get("data") == "custom":
            raise BenchmarkError("make_dataset gave no eval split. Return one for split == 'eval'.")
        dtype = keras.mixed_precision.global_policy().compute_dtype
        seed = scenario.seed + self.pipeline[1]
        batch = synthetic.batch(self._spec(), scenario, recorder, dtype, seed)
        self._sharded = True  # each worker has a batch of its own
        one = tf.data.Dataset.from_tensors(keras.tree.lists_to_tuples(batch))
        return one.repeat(_SYNTHETIC_EVAL_BATCHES if split == "eval" else None)

    def _require_batches(self, dataset: Any) -> None:
        if all(spec.shape.rank == 0 for spec in _inputs(dataset.element_spec)):
            raise BenchmarkError(NOT_BATCHED)

    def _confirm_image_size(self, dataset: Any) -> None:
        size = self._scenario.image_size
        if not size:
            return
        shapes = [spec.shape for spec in _inputs(dataset.element_spec)]
        if self._checks_image_size and not all(shape[1:].is_fully_defined() for shape in shapes):
            shapes = [tensor.shape for batch in dataset.take(1) for tensor in _inputs(batch)]
        sides = [tuple(shape[1:]) for shape in shapes if shape.rank]
        dynamic_shapes.confirm_image(size, sides, self._recorder, must=self._checks_image_size)

    def _with_switches(self, dataset: Any, split: str) -> Any:
        scenario, recorder = self._scenario, self._recorder
        if scenario.cache and "cache" not in recorder.settings and split == "train":
            if dataset.cardinality() == tf.data.INFINITE_CARDINALITY:
                recorder.in_effect("cache", False, "a dataset with no end cannot be cached.")
            else:
                self._cached = dataset, dataset.cache()
                dataset = self._cached[1]
                recorder.in_effect("cache", True)
        threads = scenario.data_threads
        if threads is None and scenario.gpu_private_threads:
            spare = limits.cpus() - (variables.PRIVATE_THREADS_PER_GPU + 1) * scenario.devices
            threads = max(1, min(spare, 8 * scenario.devices))
        if threads:
            options = tf.data.Options()
            options.threading.private_threadpool_size = threads
            dataset = dataset.with_options(options)
        if split == "train" and not self._late:
            threads = dataset.options().threading.private_threadpool_size
            recorder.in_effect("data_threads", threads or None)
        return dataset


def placed_once(on: Replicas, batch: Any) -> Any:
    """Copy to the device a batch that every step reuses."""

    def copy(tensors: Any) -> Any:
        return tf.nest.map_structure(tf.identity, tensors, expand_composites=True)

    if on.has_strategy:
        return on.strategy.run(tf.function(copy), args=(batch,))
    with tf.device(on.accelerator):  # eagerly: a traced copy would stay on the host
        return copy(batch)


def prefetched_to_device(on: Replicas, dataset: Any) -> Any:
    """Copy the next batch while a step runs, as every strategy does by itself."""
    if on.has_strategy or not on.accelerator:
        return dataset
    specs = tf.nest.flatten(dataset.element_spec)
    if not all(isinstance(spec, tf.TensorSpec) and spec.dtype != tf.string for spec in specs):
        return dataset
    return dataset.apply(tf.data.experimental.prefetch_to_device(on.accelerator, 1))
