"""A little training data, and a large validation set."""

import keras
import numpy as np

x, y = np.random.rand(42_000, 50).astype("float32"), np.random.randint(3, size=42_000)
model = keras.Sequential(
    [keras.Input((50,)), keras.layers.Dense(64, "relu"), keras.layers.Dense(3, "softmax")]
)
model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
model.fit(
    x[:2000],
    y[:2000],
    batch_size=16,
    epochs=15,
    validation_data=(x[2000:], y[2000:]),
    verbose=0,
)
