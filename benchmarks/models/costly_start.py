"""A real network on small pictures, which takes about half a minute to build and trace.

LOSS is the share of its rate that a callback takes away, such as 0.15.
"""

import os
import time

import keras
import numpy as np

LOSS = float(os.environ.get("LOSS", 0))


class Slowdown(keras.callbacks.Callback):
    def on_train_batch_begin(self, batch, logs=None):
        self.began = time.perf_counter()

    def on_train_batch_end(self, batch, logs=None):
        step = time.perf_counter() - self.began
        until = self.began + step / (1 - LOSS)
        while batch > 1 and time.perf_counter() < until:
            pass


random = np.random.default_rng(0)
x, y = random.random((4000, 32, 32, 3), dtype="float32"), random.integers(10, size=4000)
model = keras.applications.EfficientNetB0(weights=None, input_shape=(32, 32, 3), classes=10)
model.compile("adam", "sparse_categorical_crossentropy")
model.fit(x, y, batch_size=4, epochs=20, callbacks=[Slowdown()], verbose=0)
