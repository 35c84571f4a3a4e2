"""What a careful user would write with no harness: `peers.py MODEL LOOP STEPS WARMUP`.

MODEL is mlp, mnist or resnet50, and LOOP is `bare` (a tf.function) or `fit` (stock Keras).
Prints examples per second. Data is one random batch, repeated, as in tfbench's synthetic runs.
"""

from __future__ import annotations

import sys
import time
from typing import Any

import keras
import tensorflow as tf
from keras import layers


def mlp() -> tuple[Any, Any, Any, Any]:
    model = keras.Sequential([keras.Input((10,)), *map(layers.Dense, (64, 128, 256, 256, 10))])
    batch = tf.random.uniform((10, 10), -1, 1), tf.random.uniform((10, 10), -1, 1)
    return model, keras.losses.MeanSquaredError(), keras.optimizers.SGD(0.001), batch


def mnist() -> tuple[Any, Any, Any, Any]:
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
    batch = tf.random.uniform((128, 28, 28, 1)), tf.random.uniform((128,), 0, 10, tf.int32)
    return model, keras.losses.SparseCategoricalCrossentropy(), keras.optimizers.Adam(), batch


def resnet50() -> tuple[Any, Any, Any, Any]:
    from tfbench_resnet import model, recipe

    optimizer = keras.optimizers.SGD(recipe.learning_rate(8, None), momentum=0.9)
    batch = tf.random.uniform((8, 64, 64, 3)), tf.random.uniform((8,), 0, 1000, tf.int32)
    return model.resnet50(64), recipe.smoothed_cross_entropy, optimizer, batch


def bare(model: Any, loss_of: Any, optimizer: Any, data: Any, steps: int, warmup: int) -> float:
    iterator = iter(data)

    @tf.function(autograph=False)
    def step() -> Any:
        x, y = next(iterator)
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(loss_of(y, model(x, training=True))) + sum(model.losses)
        optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)
        return loss

    optimizer.build(model.trainable_weights)
    for _ in range(warmup):
        step()
    tf.test.experimental.sync_devices()
    started = time.perf_counter()
    for _ in range(steps - warmup):
        step()
    tf.test.experimental.sync_devices()
    return time.perf_counter() - started


def fit(model: Any, loss_of: Any, optimizer: Any, data: Any, steps: int, warmup: int) -> float:
    model.compile(optimizer, loss_of)
    model.fit(data, steps_per_epoch=warmup, verbose=0, shuffle=False)
    started = time.perf_counter()
    model.fit(data, steps_per_epoch=steps - warmup, verbose=0, shuffle=False)
    return time.perf_counter() - started


def main(model: str, loop: str, steps: int, warmup: int) -> None:
    *recipe, batch = {"mlp": mlp, "mnist": mnist, "resnet50": resnet50}[model]()
    data = tf.data.Dataset.from_tensors(batch).repeat()
    seconds = {"bare": bare, "fit": fit}[loop](*recipe, data, steps, warmup)
    print((steps - warmup) * len(batch[0]) / seconds)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4]))
