"""A small GAN whose step is a plain function."""

import keras
import numpy as np
import tensorflow as tf

points = np.random.randn(3200, 16).astype("float32")
generator, critic = (
    keras.Sequential([keras.Input((16,)), keras.layers.Dense(64, "relu"), keras.layers.Dense(size)])
    for size in (16, 1)
)
optimizers = keras.optimizers.Adam(1e-4), keras.optimizers.Adam(1e-4)


def train_step(real):
    noise = tf.random.normal(tf.shape(real))
    with tf.GradientTape() as first, tf.GradientTape() as second:
        fake = critic(generator(noise))
        generator_loss = tf.reduce_mean(tf.nn.softplus(-fake))
        critic_loss = tf.reduce_mean(tf.nn.softplus(fake) + tf.nn.softplus(-critic(real)))
    weights = generator.trainable_weights, critic.trainable_weights
    gradients = first.gradient(generator_loss, weights[0]), second.gradient(critic_loss, weights[1])
    optimizers[0].apply_gradients(zip(gradients[0], weights[0], strict=True))
    optimizers[1].apply_gradients(zip(gradients[1], weights[1], strict=True))


dataset = tf.data.Dataset.from_tensor_slices(points).shuffle(3200).batch(64)
for _ in range(20):
    for batch in dataset:
        train_step(batch)
