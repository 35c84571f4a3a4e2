"""The conv net and its recipe."""

from __future__ import annotations

import keras
from keras import layers

from tfbench_core import Context, ImagePreprocessing, ModelSpec, Scenario
from tfbench_micro.mnist.arrays import CLASSES, SIDE
from tfbench_micro.switches import with_default_loss_scale

TRAIN_EXAMPLES = 60_000


def epoch_examples(scenario: Scenario) -> int:
    """The size of an epoch of synthetic data, which has no end of its own."""
    return int(scenario.options["train_examples"] or TRAIN_EXAMPLES)


def build(scenario: Scenario, context: Context) -> ModelSpec:
    if scenario.data != "mnist":
        context.epoch_size(epoch_examples(scenario))
    model = keras.Sequential(
        [
            keras.Input((SIDE, SIDE, 1)),
            layers.Conv2D(32, 3, activation="relu"),
            layers.MaxPooling2D(2),
            layers.Conv2D(64, 3, activation="relu"),
            layers.MaxPooling2D(2),
            layers.Flatten(),
            layers.Dropout(0.5),
            layers.Dense(CLASSES),
            layers.Activation("softmax", dtype="float32"),
        ],
        name="mnist_conv",
    )
    return ModelSpec(
        model=model,
        loss=keras.losses.SparseCategoricalCrossentropy(),
        optimizer=with_default_loss_scale(keras.optimizers.Adam(), scenario),
        classes=CLASSES,
        preprocessing=ImagePreprocessing(eval_crop=1.0, mean=(0.0,), std=(255.0,)),
    )
