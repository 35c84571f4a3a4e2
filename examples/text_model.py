"""A subclassed model with dict inputs, token ids and sample weights, on a dataset of its own."""

import keras
import numpy as np
import tensorflow as tf

VOCABULARY = 5000


class Reviews(keras.Model):
    def __init__(self):
        super().__init__()
        self.embed = keras.layers.Embedding(VOCABULARY, 32)
        self.score = keras.layers.Dense(1)

    def call(self, inputs):
        words = keras.ops.mean(self.embed(inputs["tokens"]), axis=1)
        return self.score(keras.ops.concatenate([words, inputs["features"]], axis=1))


def build_model():
    model = Reviews()
    model.compile("adam", keras.losses.BinaryCrossentropy(from_logits=True))
    return model


def make_dataset(context):
    random, count = np.random.default_rng(0), 1000
    inputs = {
        "tokens": random.integers(0, VOCABULARY, (count, 64), dtype="int32"),
        "features": random.random((count, 4), dtype="float32"),
    }
    labels, weights = random.integers(0, 2, (count, 1)), random.random(count, dtype="float32")
    return tf.data.Dataset.from_tensor_slices((inputs, labels, weights)).batch(context.batch_size)
