"""A small model on arrays, in small batches."""

import keras
import numpy as np

x, y = np.random.rand(20_000, 30).astype("float32"), np.random.rand(20_000).astype("float32")
model = keras.Sequential(
    [keras.Input((30,)), keras.layers.Dense(32, "relu"), keras.layers.Dense(1)]
)
model.compile(optimizer="adam", loss="mse")
model.fit(x, y, batch_size=16, epochs=30, verbose=0, callbacks=[keras.callbacks.History()])
