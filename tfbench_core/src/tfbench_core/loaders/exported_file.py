"""The requests for an exported model: those of `--inputs`, or random ones that fit it."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfbench_core.contract.errors import BenchmarkError
from tfbench_core.contract.events import Used
from tfbench_core.contract.result import HEADLINE
from tfbench_core.contract.runtime import LoadedModel
from tfbench_core.worker import dynamic_shapes
from tfbench_core.worker.backend import Backend
from tfbench_core.worker.example_counts import GIVE_IT
from tfbench_core.worker.run import Run
from tfbench_core.workloads.latency import given_inputs
from tfbench_core.workloads.latency.outputs import Sample

_REQUESTS = 8
_UNEVEN = (
    "The requests differ in the size of their first axis, so each counts as one example. The "
    "latencies hold, but the examples per second may not."
)


class ExportedFile:
    def __init__(self, path: str) -> None:
        self.path, self._name = path, Path(path).name

    def describe(self, context: Run[Backend]) -> None:
        context.in_effect("data", "synthetic")
        context.in_effect("precision", None)  # the file decides
        context.inputs.known = {}
        if context.request.flags.names_files and context.request.code.path:
            context.recorder.emit(Used({os.path.realpath(context.request.code.path): ""}))

    def samples(self, context: Run[Backend], loaded: LoadedModel) -> Iterator[Sample]:
        s, recorder = context.scenario, context.recorder
        if loaded.inputs is None:
            raise BenchmarkError(
                f"The runtime {s.runtime} does not say what inputs {self._name} takes. Name the "
                "Keras model that it came from."
            )
        if paths := context.request.plan.inputs:
            given = given_inputs.read(paths, loaded.inputs)
            sizes = {given_inputs.examples(each.inputs, loaded.inputs) for each in given}
            context.in_effect("batch_size", max(sizes) if len(sizes) == 1 else 1)
            if len(sizes) > 1 and not s.examples_per_batch:
                recorder.doubt([HEADLINE, f"{HEADLINE}_per_replica"], _UNEVEN)
            yield from given
            return
        leading = [shape[0] for shape, _ in loaded.inputs.values() if shape]
        fixed = leading[0] if len(set(leading)) == 1 else None
        was_set = "batch_size" in context.request.overridden
        if was_set and None not in leading and s.batch_size != (fixed or 1):
            raise BenchmarkError(
                f"{self._name} was exported for batches of {fixed or 1}, so it cannot take "
                f"batch_size={s.batch_size}. Drop it, or export it with a dynamic batch size."
            )
        context.in_effect("batch_size", batch := fixed or s.batch_size)
        if batch > 1 and not was_set and not s.examples_per_batch:
            context.recorder.assume_count(
                f"The count of examples is assumed: the length of the input's first axis, {batch}. "
                f"If that is not the batch's, give it with {GIVE_IT}.",
                is_observed=True,
            )
        shapes = {
            name: (self._shape(context, name, shape, batch), dtype)
            for name, (shape, dtype) in loaded.inputs.items()
        }
        if s.image_size and "image_size" not in recorder.settings:
            raise BenchmarkError(f"image_size would do nothing: {self._name} fixes it. Drop it.")
        random = np.random.default_rng(s.seed)
        for _ in range(_REQUESTS):
            inputs = {name: self._random(*each, random) for name, each in shapes.items()}
            yield Sample(inputs, None)

    def _shape(
        self, context: Run[Backend], name: str, shape: Sequence[int | None], batch: int
    ) -> list[int]:
        sides = dynamic_shapes.filled(
            shape[1:], context.scenario, context.recorder, f"{self._name}: {name}", takes_data=False
        )
        return [shape[0] or batch, *sides] if shape else []

    def _random(self, shape: Sequence[int], dtype: Any, random: np.random.Generator) -> Any:
        if (kind := given_inputs.dtype_of(dtype)).kind not in "fiub":
            raise BenchmarkError(
                f"{self._name} takes text or other non-numeric input, which tfbench cannot "
                "generate. Give real requests with --inputs FILE.npz."
            )
        if kind.kind == "f":
            return np.asarray(random.random(shape), kind)
        # Bytes are pixels or quantised values. Wider integers may index a table of unknown size.
        return np.asarray(random.integers(0, 128 if kind.char in "bB" else 2, shape), kind)
