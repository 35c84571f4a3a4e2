"""Nothing is left to gain here: the job is in its matrix products."""

import keras
import numpy as np

x, y = np.random.rand(8192, 1024).astype("float32"), np.random.rand(8192, 1).astype("float32")
hidden = [keras.layers.Dense(1024, activation="relu") for _ in range(3)]
model = keras.Sequential([keras.Input((1024,)), *hidden, keras.layers.Dense(1)])
model.compile("sgd", "mse")
model.fit(x, y, batch_size=1024, epochs=10, verbose=0)
