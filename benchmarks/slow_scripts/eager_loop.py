"""A loop whose step is written out inside it."""

import keras
import numpy as np
import tensorflow as tf

x, y = np.random.rand(6400, 100).astype("float32"), np.random.randint(5, size=6400)
batches = tf.data.Dataset.from_tensor_slices((x, y)).shuffle(1024).batch(64)
model = keras.Sequential(
    [keras.layers.Dense(64, activation="relu"), keras.layers.Dropout(0.1), keras.layers.Dense(5)]
)
optimizer = keras.optimizers.Adam()
loss_function = keras.losses.SparseCategoricalCrossentropy(from_logits=True)

history = []
for epoch in range(20):
    for step, (inputs, labels) in enumerate(batches):
        # The forward pass is recorded.
        with tf.GradientTape() as tape:
            loss = loss_function(labels, model(inputs, training=True))
        gradients = tape.gradient(loss, model.trainable_weights)
        optimizer.apply(gradients, model.trainable_weights)

        if step % 50 == 0:
            history.append((epoch, float(loss)))
