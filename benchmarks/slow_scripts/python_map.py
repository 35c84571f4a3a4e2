"""Photos that Pillow loads inside a map, in one function for training and validation."""

import glob

import keras
import numpy as np
import tensorflow as tf
from PIL import Image

paths = sorted(glob.glob("photos/*/*.jpg"))


def open_photo(path):
    photo = Image.open(path.decode()).resize((32, 32))
    return np.asarray(photo, "float32") / 255, np.float32(path.split(b"/")[1])


def load(path):
    image, label = tf.numpy_function(open_photo, [path], ["float32", "float32"])
    return tf.ensure_shape(image, (32, 32, 3)), tf.ensure_shape(label, ())


def make_dataset(files, training):
    dataset = tf.data.Dataset.from_tensor_slices(files)
    if training:
        dataset = dataset.shuffle(len(files))
    dataset = dataset.map(load)
    return dataset.batch(32)


model = keras.Sequential([keras.Input((32, 32, 3)), keras.layers.Flatten(), keras.layers.Dense(1)])
model.compile("adam", "mse")
train, held_out = make_dataset(paths[::2], True), make_dataset(paths[1::2], False)
model.fit(train, validation_data=held_out, epochs=25, verbose=0)
