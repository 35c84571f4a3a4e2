"""Forecast a series from sliding windows."""

import keras
import numpy as np
import tensorflow as tf

series = np.sin(np.arange(10_000) / 20).astype("float32")


def windowed(values, size, batch_size):
    return (
        tf.data.Dataset.from_tensor_slices(values)
        .window(size + 1, shift=1, drop_remainder=True)
        .flat_map(lambda window: window.batch(size + 1))
        .shuffle(1000)
        .map(lambda window: (window[:-1], window[-1]))
        .batch(batch_size)
    )


model = keras.Sequential(
    [keras.Input((48,)), keras.layers.Dense(32, activation="relu"), keras.layers.Dense(1)]
)
model.compile(optimizer="adam", loss="mse")
model.fit(windowed(series, 48, 32), epochs=30, verbose=0)
