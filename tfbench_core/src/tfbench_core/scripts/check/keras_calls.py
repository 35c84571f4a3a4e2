"""Run a few steps of each `fit` for a check run, and note what `tune` must know of the call."""

from __future__ import annotations

from inspect import BoundArguments
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfbench_core.backends.keras import models
from tfbench_core.backends.keras.fit_arguments import DEFAULT_BATCH_SIZE, FitArguments
from tfbench_core.backends.tensorflow import pipelines
from tfbench_core.contract.check import VALIDATION_GROWTH, Behaviour, Check, Fit, Site
from tfbench_core.contract.result import FIRST_STEPS
from tfbench_core.scripts.check import source
from tfbench_core.scripts.check.datasets import Datasets
from tfbench_core.scripts.check.python_code import PythonCode
from tfbench_core.scripts.keras_call.interception import fit_briefly
from tfbench_core.worker import patching

_STEPS_PER_CALL = 2
_SAMPLED_BATCHES = 4
_WHOLE_VALIDATION = 0
_OF_A_BATCH = [
    f"on_{kind}batch_{edge}" for kind in ("", "train_", "test_") for edge in ("begin", "end")
]


class KerasCalls:
    def __init__(self, check: Check, datasets: Datasets) -> None:
        self._check, self._datasets = check, datasets
        self._compiled_at: dict[int, Site | None] = {}

    def compile(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        """Short calls show the losses of the first steps, and still run Keras's inner loop."""
        call = patching.arguments(original, *args, **kwargs)
        self._compiled_at[id(call.arguments["self"])] = source.current_site()
        if (call.arguments["steps_per_execution"] or 1) != 1:
            call.arguments["steps_per_execution"] = _STEPS_PER_CALL
        return original(*call.args, **call.kwargs)

    def fit(self, original: Any, call: BoundArguments) -> Any:
        given, model = call.arguments, call.arguments["self"]
        x, validation = given["x"], given["validation_data"]
        own = given["callbacks"] or []
        pipeline = self._datasets.record(x, "train") if isinstance(x, tf.data.Dataset) else None
        if isinstance(validation, tf.data.Dataset):
            self._datasets.record(validation, "validation")
        size, on_arrays = self._validation_batch(given)
        steps = given["steps_per_epoch"], given["validation_steps"]
        self._check.fits.append(
            Fit(
                site=source.current_site(),
                compile_site=self._compiled_at.get(id(model)),
                pipeline=pipeline,
                py_dataset=_py_dataset(x),
                has_batch_callbacks=any(map(_acts_on_batches, keras.tree.flatten(own))),
                given_steps=[int(each) for each in steps if each],
                validation_batch=None if given["validation_steps"] else size,
                validates_on_arrays=on_arrays,
            )
        )
        package = models.package(model)
        return fit_briefly(original, call, self._recorder(package, size or 1))

    def _validation_batch(self, given: dict[str, Any]) -> tuple[int | None, bool]:
        data = given["validation_data"]
        if isinstance(data, tf.data.Dataset):
            rows = [each.rows for each in self._datasets.read[data].epochs[0][:1]]
            return pipelines.batch_size(data) or (rows[0][0] if rows else None), False
        is_arrays = isinstance(data, tuple | list) and not FitArguments(x=data[0]).is_batched
        if is_arrays or (data is None and given["validation_split"]):
            return given["validation_batch_size"] or given["batch_size"] or DEFAULT_BATCH_SIZE, True
        return None, False

    def _recorder(self, package: Any, validation_batch: int) -> Any:
        check, series = self._check, dict[tuple[str, str], list[tuple[int, float]]]()

        def add(part: str, at: int, logs: Any) -> None:
            for name, value in sorted((logs or {}).items()):
                if np.ndim(value) == 0 and np.isfinite(value):
                    if (part, name) not in series:
                        check.losses.append(series.setdefault((part, name), []))
                    series[part, name].append((at, float(value)))

        class Recorder(package.callbacks.Callback):
            steps = batches = 0

            def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
                self.steps += models.steps_per_call(self.model)
                add("training", self.steps, logs)
                if self.steps >= FIRST_STEPS:
                    self.model.stop_training = True

            def on_test_batch_end(self, batch: int, logs: Any = None) -> None:
                self.batches += models.steps_per_call(self.model)
                add("validation", self.batches * validation_batch, logs)
                if self.batches >= _STEPS_PER_CALL * VALIDATION_GROWTH:
                    self.model.stop_evaluating = True

            def on_test_end(self, logs: Any = None) -> None:
                if not getattr(self.model, "stop_evaluating", False):
                    add("validation", _WHOLE_VALIDATION, logs)

        return Recorder()


def _acts_on_batches(callback: Any) -> bool:
    """Such a callback would be called less often if a call ran several steps."""
    if "epoch" in (getattr(callback, name, None) for name in ("save_freq", "update_freq")):
        return any(_is_users(getattr(callback, name)) for name in _OF_A_BATCH)
    methods = (getattr(callback, name, None) for name in _OF_A_BATCH)
    return any(not getattr(each, "__qualname__", "").startswith("Callback.") for each in methods)


def _is_users(method: Any) -> bool:
    return source.is_editable(getattr(getattr(method, "__code__", None), "co_filename", ""))


def _py_dataset(x: Any) -> Behaviour | None:
    """Examine a PyDataset. If it is random, its workers are stopped, so that the run repeats."""
    if not isinstance(x, keras.utils.PyDataset):
        return None
    code, had_workers = PythonCode(), x.workers > 1
    code.add_callable(x.__getitem__)
    code.remember()
    for index in range(min(_SAMPLED_BATCHES, FitArguments(x=x).batches or _SAMPLED_BATCHES)):
        x[index]
    code.compare(has_run_alone=True)
    if (behaviour := code.behaviour).is_random:
        x.workers = 1
    return None if had_workers else behaviour
