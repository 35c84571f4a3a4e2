"""Give a model the same random numbers whether it runs eagerly, in a graph, or under XLA.

TensorFlow's generators differ between those, even from one seed. So a check run replaces the usual
ones with a hash in plain integer ops, which is random enough for a few steps.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import tensorflow as tf

from tfbench_core.scripts.custom_loop.loss_check import counter_variable
from tfbench_core.worker import patching

_PRIME = 2**31 - 1  # The square of a smaller number fits into an int64.
_TAIL = 0.02275  # the chance of a normal value below two standard deviations


def install(is_in_the_input: Callable[[], bool]) -> None:
    counters: list[Any] = []

    def replacing(draw: Any, has_a_seed: bool, original: Any, *args: Any, **kwargs: Any) -> Any:
        given = patching.arguments(original, *args, **kwargs).arguments
        is_of_all_bits = given.get("minval", 0) is None
        if is_in_the_input() or is_of_all_bits or (tf.distribute.has_strategy() and not has_a_seed):
            return original(*args, **kwargs)
        if not has_a_seed:
            counters[:] = counters or [counter_variable(0)]
            given["seed"] = tf.stack([1, counters[0].assign_add(1)])
        return draw(**given)

    for owner, stateless_owner, name, draw in (
        (tf.random, tf.random, "uniform", _uniform),
        (tf.random, tf.random, "normal", _normal),
        (tf.random, tf.random, "truncated_normal", partial(_normal, tail=_TAIL)),
        (tf.nn, tf.nn.experimental, "dropout", _dropout),
    ):
        patching.wrap(owner, name, partial(replacing, draw, False))
        patching.wrap(stateless_owner, f"stateless_{name}", partial(replacing, draw, True))


def _between_0_and_1(shape: Any, seed: Any) -> Any:
    sizes = tf.cast(shape, tf.int64) if tf.is_tensor(shape) else _as_tensor(shape)
    key = tf.cast(seed, tf.int64) % _PRIME
    value = tf.range(tf.reduce_prod(sizes), dtype=tf.int64)
    for added in (key[0], key[1], 12345):
        value = (value * 48271 + added) % _PRIME
        value = (value * value + value) % _PRIME
    return tf.reshape((tf.cast(value, tf.float64) + 0.5) / _PRIME, sizes)


def _as_tensor(shape: Any) -> Any:
    sizes = [tf.cast(size, tf.int64) for size in shape]
    return tf.stack(sizes) if sizes else tf.zeros([0], tf.int64)


def _scaled(values: Any, offset: Any, factor: Any) -> Any:
    return tf.cast(offset, tf.float64) + values * tf.cast(factor, tf.float64)


def _uniform(shape: Any, seed: Any, minval: Any, maxval: Any, dtype: Any, **_: Any) -> Any:
    low, high = (tf.cast(each, tf.float64) for each in (minval, 1 if maxval is None else maxval))
    values = _scaled(_between_0_and_1(shape, seed), low, high - low)
    return tf.cast(tf.floor(values) if tf.as_dtype(dtype).is_integer else values, dtype)


def _normal(
    shape: Any, seed: Any, mean: Any, stddev: Any, dtype: Any, tail: float = 0.0, **_: Any
) -> Any:
    standard = tf.math.ndtri(tail + _between_0_and_1(shape, seed) * (1 - 2 * tail))
    return tf.cast(_scaled(standard, mean, stddev), dtype)


def _dropout(x: Any, rate: Any, seed: Any, noise_shape: Any, **_: Any) -> Any:
    shape, rate = tf.shape(x) if noise_shape is None else noise_shape, tf.cast(rate, tf.float64)
    is_kept = tf.cast(_between_0_and_1(shape, seed) >= rate, tf.float64)
    return x * tf.cast(is_kept / (1 - rate), x.dtype)
