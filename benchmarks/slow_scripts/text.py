"""Classify lines of text, which are cleaned and looked up one by one."""

import keras
import tensorflow as tf

lines = tf.data.TextLineDataset("lines.txt")
vectorize = keras.layers.TextVectorization(max_tokens=2000, output_sequence_length=40)
vectorize.adapt(lines.batch(512))


def encode(line):
    label, words = tf.strings.substr(line, 0, 1), tf.strings.substr(line, 2, -1)
    return vectorize(tf.strings.regex_replace(words, "<br>", " ")), tf.strings.to_number(label)


train = lines.map(encode).shuffle(2000).batch(64)
model = keras.Sequential(
    [
        keras.layers.Embedding(2000, 16),
        keras.layers.GlobalAveragePooling1D(),
        keras.layers.Dense(1, activation="sigmoid"),
    ]
)
model.compile("adam", "binary_crossentropy", metrics=["accuracy"])
model.fit(train, epochs=30, verbose=0)
