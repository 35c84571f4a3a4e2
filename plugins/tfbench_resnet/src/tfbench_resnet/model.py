"""ResNet50 v1.5, and the trivial model."""

from __future__ import annotations

from typing import Any, NamedTuple

import keras
from keras import layers

CLASSES = 1000
TRIVIAL_CLASSES = 1001
_STAGES = ((64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2))  # width, units, stride
_WEIGHT_DECAY = 1e-4
_IN_PYTORCH = {
    **dict.fromkeys(("kernel", "gamma"), "weight"),
    **dict.fromkeys(("bias", "beta"), "bias"),
    "moving_mean": "running_mean",
    "moving_variance": "running_var",
}


class _Style(NamedTuple):
    data_format: str
    as_pytorch: bool

    def name(self, in_pytorch: str) -> str | None:
        return in_pytorch if self.as_pytorch else None


def resnet50(
    image_size: int, data_format: str = "channels_last", *, as_pytorch: bool = False
) -> Any:
    """Takes NHWC images, whatever layout it computes in.

    With a stride, Keras pads only after an even side. `as_pytorch` pads both ends, as weights from
    PyTorch expect, and names the layers as timm and torchvision do.
    """
    style = _Style(data_format, as_pytorch)
    images = keras.Input((image_size, image_size, 3), dtype=_input_dtype(), name="images")
    x = layers.Permute((3, 1, 2))(images) if data_format == "channels_first" else images
    x = layers.ReLU()(_conv_norm(x, 64, 7, 2, style, "conv1", "bn1"))
    if as_pytorch:  # After a ReLU, zeros never win the maximum.
        x = layers.ZeroPadding2D(1, data_format=data_format)(x)
    x = layers.MaxPooling2D(3, 2, "valid" if as_pytorch else "same", data_format)(x)
    for stage, (width, units, stride) in enumerate(_STAGES, 1):
        for unit in range(units):
            x = _unit(
                x, width, 1 if unit else stride, style, f"layer{stage}.{unit}", project=not unit
            )
    x = layers.GlobalAveragePooling2D(data_format)(x)
    logits = layers.Dense(
        CLASSES,
        kernel_initializer=keras.initializers.RandomNormal(stddev=0.01),
        kernel_regularizer=keras.regularizers.L2(_WEIGHT_DECAY),
        bias_regularizer=keras.regularizers.L2(_WEIGHT_DECAY),
        name=style.name("fc"),
    )(x)
    return keras.Model(images, _softmax(logits), name="resnet50")


def trivial(image_size: int) -> Any:
    images = keras.Input((image_size, image_size, 3), dtype=_input_dtype(), name="images")
    logits = layers.Dense(TRIVIAL_CLASSES)(layers.Dense(1)(layers.Flatten()(images)))
    return keras.Model(images, _softmax(logits), name="trivial")


def pytorch_names(network: Any) -> dict[str, Any]:
    """Return each weight of a model that was built `as_pytorch`, by its name there."""
    return {
        f"{layer.name}.{_IN_PYTORCH[weight.name]}": weight
        for layer in network.layers
        for weight in layer.weights
    }


def _unit(x: Any, width: int, stride: int, style: _Style, name: str, *, project: bool) -> Any:
    def names(number: int) -> tuple[str, str]:
        return f"{name}.conv{number}", f"{name}.bn{number}"

    shortcut = x
    if project:
        shortcut = _conv_norm(
            x, 4 * width, 1, stride, style, f"{name}.downsample.0", f"{name}.downsample.1"
        )
    x = layers.ReLU()(_conv_norm(x, width, 1, 1, style, *names(1)))
    x = layers.ReLU()(_conv_norm(x, width, 3, stride, style, *names(2)))  # v1.5 strides here
    x = _conv_norm(x, 4 * width, 1, 1, style, *names(3))
    return layers.ReLU()(layers.Add()([x, shortcut]))


def _conv_norm(
    x: Any, filters: int, size: int, stride: int, style: _Style, conv: str, norm: str
) -> Any:
    pads_both_ends = size == 7 or (style.as_pytorch and size > 1 and stride > 1)
    if pads_both_ends:
        x = layers.ZeroPadding2D(size // 2, data_format=style.data_format)(x)
    x = layers.Conv2D(
        filters,
        size,
        stride,
        "valid" if pads_both_ends else "same",
        style.data_format,
        use_bias=False,
        kernel_initializer="he_normal",
        kernel_regularizer=keras.regularizers.L2(_WEIGHT_DECAY),
        name=style.name(conv),
    )(x)
    axis = 1 if style.data_format == "channels_first" else -1
    return layers.BatchNormalization(axis, momentum=0.9, epsilon=1e-5, name=style.name(norm))(x)


def _softmax(logits: Any) -> Any:
    return layers.Activation("softmax", dtype="float32")(logits)


def _input_dtype() -> str:
    """Images arrive in the compute dtype; a float32 input would cast them up and down again."""
    return str(keras.mixed_precision.global_policy().compute_dtype)
