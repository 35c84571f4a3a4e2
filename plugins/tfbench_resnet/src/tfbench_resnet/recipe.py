"""How the models train: loss, optimizer and learning-rate schedule."""

from __future__ import annotations

from typing import Any

import keras
from keras import ops

from tfbench_core import Context, ImagePreprocessing, ModelSpec, Scenario
from tfbench_resnet import model

TRAIN_IMAGES = 1_281_167
_SMOOTHING = 0.1


def build(scenario: Scenario, context: Context) -> ModelSpec:
    if scenario.data == "synthetic":
        context.epoch_size(TRAIN_IMAGES)
    size = scenario.image_size or 224
    pretrained = None if scenario.family == "trivial" else context.pretrained
    if scenario.family == "trivial":
        network = model.trivial(size)
    else:
        network = model.resnet50(size, context.data_format, as_pytorch=bool(pretrained))
    per_sample = scenario.options.get("lr_per_sample")
    rate = learning_rate(context.global_batch_size, per_sample)
    return ModelSpec(
        model=network,
        loss="sparse_categorical_crossentropy" if per_sample else smoothed_cross_entropy,
        optimizer=keras.optimizers.SGD(rate, momentum=0.9),
        classes=model.CLASSES,
        preprocessing=pretrained or ImagePreprocessing(),
        pytorch_names=model.pytorch_names(network) if pretrained else None,
    )


def smoothed_cross_entropy(labels: Any, probabilities: Any) -> Any:
    targets = ops.one_hot(ops.cast(ops.reshape(labels, (-1,)), "int32"), probabilities.shape[-1])
    return keras.losses.categorical_crossentropy(targets, probabilities, label_smoothing=_SMOOTHING)


def learning_rate(global_batch: int, per_sample: float | None) -> Any:
    """Return the schedule. It counts ImageNet's epochs, even in a short run or on other data."""
    epoch = max(1, TRAIN_IMAGES // global_batch)
    if per_sample:
        decay = keras.optimizers.schedules.ExponentialDecay
        return decay(per_sample * global_batch, 2.5 * epoch, 0.94, staircase=True)
    return WarmUpThenSteps(0.1 * global_batch / 256, epoch)


class WarmUpThenSteps(keras.optimizers.schedules.LearningRateSchedule):
    """Rises for 5 epochs, then drops tenfold after epochs 30, 60 and 80."""

    def __init__(self, peak: float, steps_per_epoch: int) -> None:
        self.peak = peak
        self.steps_per_epoch = steps_per_epoch

    def __call__(self, step: Any) -> Any:
        step = ops.cast(step, "float32")
        drops = sum(ops.cast(step > n * self.steps_per_epoch, "float32") for n in (30, 60, 80))
        rise = ops.minimum(step / (5 * self.steps_per_epoch), 1.0)
        return self.peak * rise * ops.power(0.1, drops)

    def get_config(self) -> dict[str, float]:
        return {"peak": self.peak, "steps_per_epoch": self.steps_per_epoch}
