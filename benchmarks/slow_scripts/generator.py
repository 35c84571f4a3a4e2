"""Features that a Python generator computes, one example at a time."""

import keras
import numpy as np
import tensorflow as tf

signals = np.random.default_rng(0).normal(size=(5000, 512)).astype("float32")


def examples():
    for signal in signals:
        yield np.log1p(np.abs(np.fft.rfft(signal)))[:64], signal.std()


signature = tf.TensorSpec((64,)), tf.TensorSpec(())
train = tf.data.Dataset.from_generator(examples, output_signature=signature).shuffle(500).batch(32)
model = keras.Sequential([keras.Input((64,)), keras.layers.Dense(32), keras.layers.Dense(1)])
model.compile("adam", "mse")
model.fit(train, epochs=30, verbose=0)
