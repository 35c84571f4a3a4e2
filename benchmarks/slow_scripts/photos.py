"""Classify photos from files, with a random flip."""

import glob

import keras
import tensorflow as tf

paths = sorted(glob.glob("photos/*/*.jpg"))
labels = [int(path.split("/")[1]) for path in paths]


def load(path, label):
    image = tf.io.decode_jpeg(tf.io.read_file(path), channels=3)
    return tf.image.resize(image, (32, 32), antialias=True) / 255, label


def augment(image, label):
    return tf.image.random_flip_left_right(image), label


train = tf.data.Dataset.from_tensor_slices((paths, labels))
train = train.shuffle(len(paths))  # anew in each epoch
train = train.map(load)
train = train.map(augment).batch(32)

model = keras.Sequential(
    [
        keras.Input((32, 32, 3)),
        keras.layers.Conv2D(8, 3, strides=2, activation="relu"),
        keras.layers.Flatten(),
        keras.layers.Dropout(0.2),
        keras.layers.Dense(4),
    ]
)
model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
model.fit(train, epochs=40, verbose=0)
