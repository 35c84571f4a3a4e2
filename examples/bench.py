"""A small MLP. Try `tfbench run bench.py`, then `tfbench run bench.py:wide --set xla=true`."""

import keras


def build_model(width=128):
    model = keras.Sequential(
        [keras.Input((784,)), keras.layers.Dense(width, activation="relu"), keras.layers.Dense(10)]
    )
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    return model


def wide():
    return build_model(width=1024)
