"""CIFAR batches in [0, 1]. Training pads, crops and flips them."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import tensorflow as tf

from tfbench_core import Context, Scenario
from tfbench_revnet.cifar_files import FORMATS, SIDE

_PADDING = 4


def dataset(scenario: Scenario, context: Context, split: str) -> Any:
    path = Path(context.data_path or "")
    images, labels = FORMATS[scenario.data].read(path, split, context.warn)
    with tf.device("/CPU:0"):
        examples = context.shard(tf.data.Dataset.from_tensor_slices((images, labels)))
    if split == "train":
        context.epoch_size(len(labels))
        shuffled = examples.shuffle(len(labels), seed=scenario.seed).repeat()
        # The step is the seed, so a resumed run draws the crops that an unbroken one would.
        batches = (
            shuffled.batch(context.batch_size, drop_remainder=True)
            .enumerate()
            .map(
                lambda step, batch: (augment(batch[0], [scenario.seed, step]), batch[1]),
                num_parallel_calls=tf.data.AUTOTUNE,
            )
        )
    else:
        batches = examples.batch(context.batch_size)
    return batches.map(lambda x, y: (tf.cast(x, tf.float32) / 255, y)).prefetch(tf.data.AUTOTUNE)


def augment(images: Any, seed: Any) -> Any:
    """Give each image of a batch its own shift of up to 4 px, and mirror half of them."""
    shifts = 2 * _PADDING + 1
    # One draw holds all three choices.
    draw = tf.random.stateless_uniform((len(images), 1), seed, 0, 2 * shifts**2, tf.int32)
    top, left, mirrored = draw % shifts, draw // shifts % shifts, draw >= shifts**2
    along = tf.range(SIDE)
    padded = tf.pad(images, [(0, 0), (_PADDING, _PADDING), (_PADDING, _PADDING), (0, 0)])
    rows = tf.gather(padded, top + along, axis=1, batch_dims=1)
    return tf.gather(rows, left + tf.where(mirrored, along[::-1], along), axis=2, batch_dims=1)
