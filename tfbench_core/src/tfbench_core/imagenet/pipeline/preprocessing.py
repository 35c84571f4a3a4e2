"""One JPEG as one model input, for training and for evaluation."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

from tfbench_core.contract.errors import BenchmarkError
from tfbench_core.contract.model import ImagePreprocessing

# The recipes were tuned with TensorFlow 1's resize, which has no half-pixel centres.
_RESIZES = {
    "bilinear": tf.raw_ops.ResizeBilinear,
    "bicubic": tf.raw_ops.ResizeBicubic,
    "area": tf.raw_ops.ResizeArea,
    "nearest": tf.raw_ops.ResizeNearestNeighbor,
}
_LEAST_COVER = 0.1


def eval_image(jpeg_bytes: Any, size: int, recipe: ImagePreprocessing) -> Any:
    """The centre square, as float32 of shape [size, size, len(recipe.mean)]."""
    window = _centre(tf.image.extract_jpeg_shape(jpeg_bytes), recipe)
    return _finish(_decode(jpeg_bytes, window, recipe), size, recipe)


def train_image(jpeg_bytes: Any, size: int, recipe: ImagePreprocessing, seed: Any) -> Any:
    """A random crop, flipped half of the time. The int64 `seed` alone decides both."""
    shape = tf.image.extract_jpeg_shape(jpeg_bytes)
    corner, extent, _ = tf.image.stateless_sample_distorted_bounding_box(
        shape,
        bounding_boxes=[[[0.0, 0.0, 1.0, 1.0]]],
        seed=tf.stack([seed, 0]),
        min_object_covered=_LEAST_COVER,
        aspect_ratio_range=recipe.crop_aspect,
        area_range=recipe.crop_area,
        max_attempts=recipe.crop_attempts,
    )
    window = tf.concat([corner[:2], extent[:2]], 0)
    if recipe.centre_fallback:  # when every attempt fails, TensorFlow gives the whole image
        window = tf.where(tf.reduce_all(extent[:2] == shape[:2]), _centre(shape, recipe), window)
    image = _decode(jpeg_bytes, window, recipe)
    flipped = tf.cond(seed % 2 == 1, lambda: tf.reverse(image, [1]), lambda: image)
    return _finish(flipped, size, recipe)


def _centre(shape: Any, recipe: ImagePreprocessing) -> Any:
    short = tf.cast(tf.reduce_min(shape[:2]), tf.float32)
    side = tf.maximum(1, tf.cast(recipe.eval_crop * short, tf.int32))
    return tf.concat([(shape[:2] - side + 1) // 2, [side, side]], 0)


def _decode(jpeg_bytes: Any, window: Any, recipe: ImagePreprocessing) -> Any:
    return tf.io.decode_and_crop_jpeg(jpeg_bytes, window, channels=len(recipe.mean))


def _finish(image: Any, size: int, recipe: ImagePreprocessing) -> Any:
    if recipe.resize not in _RESIZES:
        raise BenchmarkError(
            f"ImagePreprocessing.resize must be one of {', '.join(_RESIZES)}, "
            f"not {recipe.resize!r}."
        )
    if recipe.antialias:
        resized = tf.image.resize(image, [size, size], recipe.resize, antialias=True)
        resized = tf.clip_by_value(tf.cast(resized, tf.float32), 0, 255)
    else:
        resized = _RESIZES[recipe.resize](images=tf.expand_dims(image, 0), size=[size, size])
    shape = (size, size, len(recipe.mean))
    # Full-size constants, because broadcasting over a last axis of 3 is not vectorised.
    mean = np.full(shape, recipe.mean, np.float32)
    scale = np.full(shape, np.reciprocal(recipe.std, dtype=np.float64), np.float32)
    return (tf.cast(tf.reshape(resized, shape), tf.float32) - mean) * scale
