"""What a careful user would write with no harness: a bare tf.function loop, and stock Keras fit.

As a selector, such as `peers.py:mlp`, it runs the bare loop, or with PEER=fit stock `fit`. tfbench
then only reads the clock around whole runs of it, so that it can take turns with our own loops.
As a script it runs two steps of the MLP, with no tfbench at all.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf
from keras import layers


def _compiled(model: Any, loss: Any, optimizer: Any) -> Any:
    model.compile(optimizer, loss, jit_compile=False)
    return model


def mlp() -> Any:
    model = keras.Sequential([keras.Input((10,)), *map(layers.Dense, (64, 128, 256, 256, 10))])
    return _compiled(model, keras.losses.MeanSquaredError(), keras.optimizers.SGD(0.001))


def mnist() -> Any:
    model = keras.Sequential(
        [
            keras.Input((28, 28, 1)),
            layers.Conv2D(32, 3, activation="relu"),
            layers.MaxPooling2D(),
            layers.Conv2D(64, 3, activation="relu"),
            layers.MaxPooling2D(),
            layers.Flatten(),
            layers.Dropout(0.5),
            layers.Dense(10, activation="softmax"),
        ]
    )
    return _compiled(model, keras.losses.SparseCategoricalCrossentropy(), keras.optimizers.Adam())


def resnet50() -> Any:
    from tfbench_resnet import model, recipe

    optimizer = keras.optimizers.SGD(recipe.learning_rate(8, None), momentum=0.9)
    return _compiled(model.resnet50(64), keras.losses.SparseCategoricalCrossentropy(), optimizer)


def shallow() -> Any:
    """At batch 32, its first activation takes 50 MB."""
    model = keras.Sequential(
        [
            keras.Input((112, 112, 3)),
            layers.Conv2D(32, 3, padding="same", activation="relu"),
            layers.GlobalAveragePooling2D(),
            layers.Dense(10, activation="softmax"),
        ]
    )
    return _compiled(model, keras.losses.SparseCategoricalCrossentropy(), keras.optimizers.Adam())


def bare(model: Any, data: Any) -> Callable[[int], Any]:
    iterator, weights = iter(data), model.trainable_weights

    @tf.function(autograph=False)
    def step() -> Any:
        x, y = next(iterator)
        with tf.GradientTape() as tape:
            loss = model.loss(y, model(x, training=True)) + sum(model.losses)
        model.optimizer.apply(tape.gradient(loss, weights), weights)
        return loss

    def run(steps: int) -> Any:
        for _ in range(steps):
            loss = step()
        return loss

    model.optimizer.build(weights)
    return run


def run_workload(context: Any) -> bool:
    model, data = context.spec().model, context.dataset()
    if os.environ.get("PEER") == "fit":  # in long calls, since each has a cost of its own
        context.meter(window=1, window_seconds=3).run(
            lambda steps: model.fit(data, steps_per_epoch=steps, shuffle=False, verbose=0).history
        )
    else:
        context.meter(window=1, window_seconds=0.025).run(bare(model, data))  # a turn, as ours
    return True


if __name__ == "__main__":
    batch = tf.random.uniform((10, 10)), tf.random.uniform((10, 10))
    bare(mlp(), tf.data.Dataset.from_tensors(batch).repeat())(2)
