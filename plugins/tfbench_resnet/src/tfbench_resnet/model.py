"""ResNet50 v1.5, and the trivial model."""

from __future__ import annotations

from typing import Any

import keras
from keras import layers

CLASSES = 1000
TRIVIAL_CLASSES = 1001
_STAGES = ((64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2))  # width, units, stride
_WEIGHT_DECAY = 1e-4


def resnet50(image_size: int, data_format: str = "channels_last") -> Any:
    """Takes NHWC images, whatever layout it computes in."""
    images = keras.Input((image_size, image_size, 3), dtype=_input_dtype(), name="images")
    x = layers.Permute((3, 1, 2))(images) if data_format == "channels_first" else images
    x = layers.ZeroPadding2D(3, data_format=data_format)(x)
    x = layers.ReLU()(_conv_norm(x, 64, 7, 2, data_format, padding="valid"))
    x = layers.MaxPooling2D(3, 2, "same", data_format)(x)
    for width, units, stride in _STAGES:
        x = _unit(x, width, stride, data_format, project=True)
        for _ in range(units - 1):
            x = _unit(x, width, 1, data_format, project=False)
    x = layers.GlobalAveragePooling2D(data_format)(x)
    logits = layers.Dense(
        CLASSES,
        kernel_initializer=keras.initializers.RandomNormal(stddev=0.01),
        kernel_regularizer=keras.regularizers.L2(_WEIGHT_DECAY),
        bias_regularizer=keras.regularizers.L2(_WEIGHT_DECAY),
    )(x)
    return keras.Model(images, _softmax(logits), name="resnet50")


def trivial(image_size: int) -> Any:
    images = keras.Input((image_size, image_size, 3), dtype=_input_dtype(), name="images")
    logits = layers.Dense(TRIVIAL_CLASSES)(layers.Dense(1)(layers.Flatten()(images)))
    return keras.Model(images, _softmax(logits), name="trivial")


def _unit(x: Any, width: int, stride: int, data_format: str, *, project: bool) -> Any:
    shortcut = _conv_norm(x, 4 * width, 1, stride, data_format) if project else x
    x = layers.ReLU()(_conv_norm(x, width, 1, 1, data_format))
    x = layers.ReLU()(_conv_norm(x, width, 3, stride, data_format))  # v1.5 strides here
    x = _conv_norm(x, 4 * width, 1, 1, data_format)
    return layers.ReLU()(layers.Add()([x, shortcut]))


def _conv_norm(
    x: Any, filters: int, size: int, stride: int, data_format: str, padding: str = "same"
) -> Any:
    x = layers.Conv2D(
        filters,
        size,
        stride,
        padding,
        data_format,
        use_bias=False,
        kernel_initializer="he_normal",
        kernel_regularizer=keras.regularizers.L2(_WEIGHT_DECAY),
    )(x)
    axis = 1 if data_format == "channels_first" else -1
    return layers.BatchNormalization(axis, momentum=0.9, epsilon=1e-5)(x)


def _softmax(logits: Any) -> Any:
    return layers.Activation("softmax", dtype="float32")(logits)


def _input_dtype() -> str:
    """Images arrive in the compute dtype; a float32 input would cast them up and down again."""
    return str(keras.mixed_precision.global_policy().compute_dtype)
