"""Follow the tf.data pipelines that a script makes, and describe them for a check run."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from itertools import islice
from operator import or_
from typing import Any

import tensorflow as tf

from tfbench_core.backends.tensorflow import pipelines, private
from tfbench_core.contract.check import Behaviour, LaterUse, Pipeline, Site, Sketch, Stage
from tfbench_core.scripts.check import (
    later_changes,
    sketches,
    source,
    stage_behaviour,
    unseen_calls,
)
from tfbench_core.scripts.check.python_code import PythonCode
from tfbench_core.worker import patching

_BATCHES, _SAMPLED_ELEMENTS = 4, 32
_BYTES_BESIDE_A_TENSOR = 256
_MOST_CACHE_PLACES = 2
_ONE_TO_ONE = "Map", "ParallelMap", "Prefetch", "Options"


class Datasets:
    """Random stages are kept from running ahead or in parallel, so that a run can be repeated."""

    def __init__(self) -> None:
        self._sites: dict[Any, Site | None] = {}
        self._makers: dict[Any, frozenset[str]] = {}
        """The names of the user's functions that were running when each dataset was made."""
        self._reached: set[Site | None] = set()
        self._python: dict[Any, PythonCode] = {}
        """By TensorFlow's wrapper of a stage's function."""
        self._tracing: list[PythonCode] = []
        self._generator: Any = None
        self._made_parallel: set[Any] = set()
        self._made_prefetching: set[Any] = set()
        self.uses: list[int] = []
        self.read: dict[Any, Pipeline] = {}

    @property
    def is_tracing_a_stage(self) -> bool:
        return bool(self._tracing)

    def watch(self) -> None:
        dataset = tf.data.Dataset
        patching.wrap(dataset, "__init__", self._made)
        patching.wrap(private.STAGE_FUNCTION, "__init__", self._traced)
        patching.wrap(dataset, "from_generator", self._from_generator)
        dataset.from_generator = staticmethod(dataset.from_generator)
        for function in (tf.py_function, tf.numpy_function):
            patching.wrap_everywhere(function, self._calls_python)
        for name in ("map", "interleave"):
            patching.wrap(dataset, name, self._in_parallel)
        patching.wrap(dataset, "prefetch", self._prefetch)
        patching.wrap(private.ITERATOR, "__init__", self._iterate)

    def _made(self, original: Any, dataset: Any, *args: Any, **kwargs: Any) -> None:
        original(dataset, *args, **kwargs)
        if tf.executing_eagerly():
            self._sites[dataset], frames = source.current_site(), source.users_frames()
            self._reached.update(map(source.site_of, frames))
            names = (frame.f_code.co_qualname.removesuffix(".__init__") for frame in frames)
            self._makers[dataset] = frozenset(name.rpartition(".")[2] for name in names)

    def _traced(self, original: Any, wrapper: Any, *args: Any, **kwargs: Any) -> None:
        self._python[wrapper] = code = self._tracing[0] if self._tracing else PythonCode()
        if self._generator:
            code.add_callable(self._generator)
        self._tracing.append(code)
        try:
            original(wrapper, *args, **kwargs)
        finally:
            self._tracing.pop()

    def _from_generator(self, original: Any, generator: Any, *args: Any, **kwargs: Any) -> Any:
        self._generator = generator
        try:
            return original(generator, *args, **kwargs)
        finally:
            self._generator = None

    def _calls_python(self, original: Any, func: Any = None, *args: Any, **kwargs: Any) -> Any:
        if func is None or not (args or "inp" in kwargs):  # It is used as a decorator.
            decorate = original(func, *args, **kwargs)
            return decorate if func else lambda given: self._decorated(decorate, given)
        if self._tracing and not self._generator:
            self._tracing[0].add_callable(func)
        return original(func, *args, **kwargs)

    def _decorated(self, decorate: Any, function: Any) -> Any:
        @tf.autograph.experimental.do_not_convert
        def call(*args: Any, **kwargs: Any) -> Any:
            if self._tracing:
                self._tracing[0].add_callable(function)
            return decorate(function)(*args, **kwargs)

        return call

    def _in_parallel(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        call = patching.arguments(original, *args, **kwargs)
        made = original(*args, **kwargs)
        if call.arguments["num_parallel_calls"] is None or not self._is_random(made):
            return made
        call.arguments |= {"num_parallel_calls": None, "deterministic": None}
        self._sites.pop(made, None)
        self._made_parallel.add(made := original(*call.args, **call.kwargs))
        return made

    def _prefetch(self, original: Any, dataset: Any, *args: Any, **kwargs: Any) -> Any:
        if not self._is_random(dataset):
            return original(dataset, *args, **kwargs)
        self._made_prefetching.add(made := dataset.with_options(tf.data.Options()))
        return made

    def _iterate(self, original: Any, iterator: Any, dataset: Any = None, **kwargs: Any) -> None:
        """TensorFlow's optimisations read ahead, and its autotuning may stall an iterator's end."""
        if dataset is not None:
            options = tf.data.Options()
            options.autotune.enabled = False
            options.experimental_optimization.apply_default_optimizations = False
            self._sites.pop(dataset := dataset.with_options(options), None)
        original(iterator, dataset, **kwargs)

    def _is_random(self, dataset: Any) -> bool:
        stages = private.stages(dataset) if tf.executing_eagerly() else ()
        return any(self._behaviour(s).why_not_repeatable for s in stages if s.kind != "Shuffle")

    def _code(self, stages: list[private.Stage]) -> list[PythonCode]:
        return [self._python[f] for stage in stages for f in stage.functions if f in self._python]

    def _behaviour(self, stage: private.Stage) -> Behaviour:
        of_ops = stage_behaviour.of_ops(stage)
        if stage_behaviour.may_read_files(stage) and later_changes.of_the_project().writes_files:
            of_ops |= Behaviour(changing="may read files, and the job writes some as it trains")
        if not any("PyFunc" in op for op in stage.ops):
            return of_ops
        code = self._code([stage])
        unseen = None if any(each.is_known for each in code) else "runs Python code that is hidden"
        found = (each.behaviour for each in code)
        return reduce(or_, found, of_ops | Behaviour(state=unseen))

    def record(self, dataset: Any, role: str) -> int:
        """Read the first batches of two epochs, and return the pipeline's index."""
        if dataset not in self.read:
            self.read[dataset] = found = Pipeline(role=role)
            stages = private.stages(dataset)
            epoch = stages[1].dataset if stages[0].kind == "Repeat" else dataset
            found.length = max(0, int(epoch.cardinality())) or None
            for code in self._code(stages):
                code.remember()
            found.epochs = [_first_batches(epoch, found) for _ in range(2)]
            for code in self._code(stages):
                code.compare(has_run_alone=True)
        self.uses.append(list(self.read).index(dataset))
        return self.uses[-1]

    def describe(self) -> list[Pipeline]:
        """Call it last, since it reads more, and so changes the order of later epochs."""
        inner = {each for dataset in self._sites for each in private.stages(dataset)[0].inputs}
        unread = [each for each in self._sites if each not in inner and each not in self.read]
        found = self.read | {each: Pipeline(role="other") for each in unread}
        for dataset, pipeline in found.items():
            stages = private.stages(dataset)[::-1]
            for code in self._code(stages):
                code.compare(has_run_alone=False)
            chain = max((i for i, each in enumerate(stages) if len(each.inputs) > 1), default=0)
            pipeline.stages = [self._stage(each, i >= chain) for i, each in enumerate(stages)]
        for dataset, pipeline in self.read.items():
            stages = private.stages(dataset)[::-1]
            for index, count in list(_cache_places(stages, pipeline.stages))[-_MOST_CACHE_PLACES:]:
                size = _cache_bytes(stages[index].dataset, count)
                pipeline.stages[index] = replace(pipeline.stages[index], cache_bytes=size)
            pipeline.frozen_caches = sum(
                _varies(each.inputs[0]) for each in stages if each.kind == "Cache"
            )
        return list(found.values())

    def _stage(self, stage: private.Stage, is_in_chain: bool) -> Stage:
        kind = "Prefetch" if stage.dataset in self._made_prefetching else stage.kind
        return Stage(
            kind=kind.removeprefix("Parallel"),
            site=self._sites.get(stage.dataset),
            behaviour=self._behaviour(stage),
            is_in_chain=is_in_chain,
            later_use=self._later_use(stage),
            is_parallel=stage.calls not in (None, 1) or stage.dataset in self._made_parallel,
            is_elementwise=kind.endswith("Map") and stage_behaviour.is_elementwise(stage),
        )

    def _later_use(self, stage: private.Stage) -> LaterUse | None:
        makers = self._makers.get(stage.dataset, frozenset())
        found = unseen_calls.of(makers, self._reached)
        # The data that such a function is given may be another pipeline, and a random one.
        upstream = (
            self._makers.get(each.dataset, makers) for each in private.stages(stage.dataset)
        )
        return "unknown" if found and not all(makers <= each for each in upstream) else found


def _first_batches(dataset: Any, pipeline: Pipeline) -> list[Sketch]:
    batches, times = [], []
    for batch in islice(dataset, _BATCHES):
        batches.append(batch)
        times.append(time.perf_counter())
    if len(times) > 1:
        pipeline.seconds_per_batch = (times[-1] - times[0]) / (len(times) - 1)
    return sketches.of_batches(batches)


def _cache_places(raw: list[private.Stage], stages: list[Stage]) -> Iterator[tuple[int, Any]]:
    """Yield each stage after which a cache could go, with a dataset that is as long as it would be.

    A shuffle or a repeat that only maps follow is no obstacle, since it can go after the cache.
    """
    before_reordering, has_work = None, False
    for index, (stage, facts) in enumerate(zip(raw, stages, strict=True)):
        if stage.kind == "Repeat" or private.reshuffles(stage):
            if not facts.is_in_chain:
                return
            before_reordering = stage.inputs[0] if before_reordering is None else before_reordering
        elif facts.behaviour.why_not_repeatable or (
            before_reordering is not None and stage.kind not in _ONE_TO_ONE
        ):
            return
        elif stage.kind == "Cache":
            has_work = False
        elif stage.kind != "Prefetch":
            has_work |= bool(stage.functions) or (not stage.inputs and stage.kind != "TensorSlice")
            ends_a_call = index + 1 == len(stages) or stages[index + 1].site != facts.site
            if has_work and ends_a_call and facts.is_in_chain:
                yield index, stage.dataset if before_reordering is None else before_reordering


def _cache_bytes(dataset: Any, as_long: Any) -> int | None:
    with suppress(TypeError, ValueError, tf.errors.OpError):  # Its elements may be datasets.
        sizes = map(sketches.size_in_bytes, islice(dataset, _SAMPLED_ELEMENTS))
        tensors = len(tf.nest.flatten(dataset.element_spec))
        each = max(sizes, default=0) + tensors * _BYTES_BESIDE_A_TENSOR
        count = pipelines.count(as_long, patching.nothing)
        return count and count * each
    return None


def _varies(dataset: Any) -> bool:
    one, other = (sketches.of_batches(list(islice(dataset, _SAMPLED_ELEMENTS))) for _ in range(2))
    return one != other
