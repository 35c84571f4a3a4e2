"""A PyDataset that fetches each batch from slow storage, for which a sleep stands in."""

import time

import keras
import numpy as np


class Recordings(keras.utils.PyDataset):
    def __init__(self, count, batch_size):
        super().__init__()
        self.signals = np.random.rand(count, 256).astype("float32")
        self.batch_size = batch_size

    def __len__(self):
        return len(self.signals) // self.batch_size

    def __getitem__(self, index):
        time.sleep(0.02)
        signals = self.signals[index * self.batch_size : (index + 1) * self.batch_size]
        return np.abs(np.fft.rfft(signals)).astype("float32"), signals.mean(1)


recordings = Recordings(6400, 32)
model = keras.Sequential([keras.Input((129,)), keras.layers.Dense(64), keras.layers.Dense(1)])
model.compile("adam", "mse")
model.fit(recordings, epochs=10, verbose=0)
