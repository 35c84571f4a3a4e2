"""Regression on a CSV file that is parsed line by line."""

import keras
import tensorflow as tf


def parse(line):
    *features, target = tf.io.decode_csv(line, [0.0] * 21)
    return tf.stack(features), target


rows = tf.data.TextLineDataset("table.csv").skip(1)
rows = rows.map(parse)
rows = rows.shuffle(5000).batch(128)

model = keras.Sequential(
    [keras.Input((20,)), keras.layers.Dense(64, activation="relu"), keras.layers.Dense(1)]
)
model.compile(optimizer="adam", loss="mse")
model.fit(rows, epochs=30, verbose=0)
