"""The plugin behind `doctor --verify`: a tiny model that notes what it sees of each switch."""

from __future__ import annotations

import json
import time
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfbench_core.backends.keras import switches
from tfbench_core.backends.tensorflow import private
from tfbench_core.backends.tensorflow.backend import TfRun
from tfbench_core.contract.hooks import hookimpl
from tfbench_core.contract.model import ModelSpec
from tfbench_core.contract.scenario import Scenario

_EXAMPLES = 336  # which 1 to 4, 6 to 8 and 16 replicas share evenly
_SHAPE = (6, 6, 8)
_CLOCK_SECONDS, _CLOCK_ATTEMPTS = 0.1, 8


class _Witness(keras.layers.Layer):
    def __init__(self) -> None:
        super().__init__()
        self.seen: dict[str, Any] = {}

    def call(self, x: Any) -> Any:
        self.seen = {"dtype": x.dtype.name, "eager": tf.executing_eagerly()}
        self.seen["device"] = x.device if self.seen["eager"] else None
        return x


@hookimpl
def build_model(scenario: Scenario, context: TfRun) -> ModelSpec:
    layers, witness = keras.layers, _Witness()
    norm = [layers.BatchNormalization()] * scenario.persistent_batch_norm
    stack = [witness, layers.Conv2D(8, 3, activation="tanh"), *norm, layers.Flatten()]
    model = keras.Sequential([keras.Input(_SHAPE), *stack, layers.Dense(8)])
    random = np.random.default_rng(0)
    for weight in model.trainable_weights:
        weight.assign(random.normal(0, 0.1, weight.shape))
    return ModelSpec(
        model=model,
        loss="mse",
        optimizer=keras.optimizers.SGD(0.05 / scenario.options["targets"], momentum=0.9),
        after_run=[partial(_testify, context, model, witness, _flat(model))],
    )


@hookimpl
def make_dataset(scenario: Scenario, context: TfRun) -> Any:
    """Every step has the same examples, however many replicas share them."""
    random, replicas = np.random.default_rng(1), context.strategy.num_replicas_in_sync
    x = random.normal(size=(_EXAMPLES, *_SHAPE)).astype("float32")
    y = scenario.options["targets"] * (1 + x[:, 2, 2])
    return tf.data.Dataset.from_tensor_slices((x, y)).batch(-(-_EXAMPLES // replicas)).repeat()


def _flat(model: Any) -> Any:
    return np.concatenate([weight.numpy().ravel() for weight in model.trainable_weights])


def _testify(context: TfRun, model: Any, witness: _Witness, began_with: Any) -> None:
    kernel = model.trainable_weights[0].value
    seen = {
        **witness.seen,
        "weights_on": [each.device for each in context.strategy.experimental_local_results(kernel)],
        "pinned": "GPU" in private.eager_device(),
        "replicas": context.strategy.num_replicas_in_sync,
        "moved": (_flat(model) - began_with).tolist(),
        "zeros": float(np.mean(kernel.numpy() == 0)),
        "threads": len(list(Path("/proc/self/task").glob("*"))),
        "product_error": switches.product_error(lambda x: tf.matmul(x, x).numpy()),
    }
    if replay := context.recorder.timeline.replay:
        before = int(model.optimizer.iterations.numpy())
        replay.run()
        seen["updates_per_call"] = int(model.optimizer.iterations.numpy()) - before
    context.extra("seen", json.dumps(seen))


@hookimpl
def run_workload(scenario: Scenario, context: TfRun) -> bool | None:
    """Time the same work through our clock, and by waiting for its result."""
    if scenario.workload != "clock":
        return None
    matrix = tf.eye(256)

    @tf.function
    def products(x: Any) -> Any:
        for _ in range(8):
            x = tf.matmul(x, x)
        return tf.reduce_sum(x)

    def launch() -> Any:
        return context.strategy.experimental_local_results(
            context.strategy.run(products, (matrix,))
        )

    def fetched() -> float:
        began = time.perf_counter()
        launch()[-1].numpy()
        return time.perf_counter() - began

    pending: list[Any] = []

    def unfetched() -> None:
        began = time.perf_counter()
        pending[:] = launch()
        returned.append(time.perf_counter() - began)

    while min(fetched(), fetched()) < _CLOCK_SECONDS and matrix.shape[0] < 8192:
        matrix = tf.eye(2 * matrix.shape[0])
    returned, shares = list[float](), list[tuple[float, float]]()
    for attempt in range(_CLOCK_ATTEMPTS):
        clocked = context.time(unfetched, steps=1, warmup=not attempt)
        began = time.perf_counter()
        pending[-1].numpy()
        whole = clocked + time.perf_counter() - began
        shares.append((clocked / whole, returned[-1] / whole))
    # Both shares are of one and the same piece of work, so a change in the machine's speed cancels.
    waited, early = zip(*shares[1:], strict=True)
    context.extra("seen", json.dumps({"clocked": median(waited), "returned": min(early)}))
    return True
