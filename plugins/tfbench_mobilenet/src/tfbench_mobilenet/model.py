"""Keras's MobileNetV1, with its training recipe."""

from __future__ import annotations

from typing import Any

import keras

from tfbench_core import Context, ImagePreprocessing, ModelSpec, Scenario

CLASSES = 1000
TRAIN_IMAGES = 1_281_167


def build(scenario: Scenario, context: Context) -> ModelSpec:
    if scenario.data == "synthetic":
        context.epoch_size(TRAIN_IMAGES)
    shape = (scenario.image_size, scenario.image_size, 3)
    images = keras.Input(shape, dtype=keras.mixed_precision.global_policy().compute_dtype)
    base = keras.applications.MobileNet(
        shape, weights=None, input_tensor=images, classes=CLASSES, classifier_activation=None
    )
    probabilities = keras.layers.Activation("softmax", dtype="float32")(base.output)
    rate = learning_rate(context.global_batch_size, scenario.options["lr_per_sample"])
    return ModelSpec(
        model=keras.Model(images, probabilities, name="mobilenet_v1"),
        loss="sparse_categorical_crossentropy",
        optimizer=keras.optimizers.SGD(rate, momentum=0.9),
        classes=CLASSES,
        preprocessing=ImagePreprocessing(),
    )


def learning_rate(global_batch: int, per_sample: float) -> Any:
    """Falls by 6% every 2.5 ImageNet epochs."""
    period = 2.5 * max(1, TRAIN_IMAGES // global_batch)
    decay = keras.optimizers.schedules.ExponentialDecay
    return decay(per_sample * global_batch, period, 0.94, staircase=True)
