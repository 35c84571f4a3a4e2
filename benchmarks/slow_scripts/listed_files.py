"""An autoencoder on the files that a pattern matches."""

import tensorflow as tf
from tensorflow import keras


def read(path):
    image = tf.image.resize(tf.io.decode_jpeg(tf.io.read_file(path), channels=1), (24, 24), "area")
    pixels = tf.reshape(image, [-1]) / 255
    return pixels, pixels


def main():
    images = tf.data.Dataset.list_files("photos/*/*.jpg").map(read).batch(32)
    layers = [keras.layers.Dense(32, activation="relu"), keras.layers.Dense(576)]
    model = keras.Sequential([keras.Input((576,)), *layers])
    model.compile(optimizer="adam", loss="mse")
    model.fit(images, epochs=100, verbose=0)


if __name__ == "__main__":
    main()
