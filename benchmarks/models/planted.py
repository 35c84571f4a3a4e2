"""A job of two calls with validation and a callback. LOSS names a part that gets slower.

Each loss adds about 15% to the job. Its size is set in passes of the model or of a fixed piece of
arithmetic, or for set-up in seconds.
"""

import ctypes
import os
import time

import keras
import numpy as np
import tensorflow as tf

LOSS = os.environ.get("LOSS")
BATCH, STEPS, EPOCHS = 64, 50, 30
CALLBACK, FAULTS, INPUT, SETUP, VALIDATION = 215, 5, 250_000, 11, 54
BUFFER = 33 << 20  # The system's allocator maps a block of this size anew each time.

random = np.random.default_rng(0)
x = random.random((BATCH * STEPS, 512), dtype="float32")
y = random.random((BATCH * STEPS, 1), dtype="float32")
libc = ctypes.CDLL(None)
libc.malloc.restype = ctypes.c_void_p
kept = libc.malloc(BUFFER)


def work(units):
    return sum(number * number for number in range(units * 10_000))


def at_epoch_end(epoch, logs):
    work(CALLBACK if LOSS == "callback" else 30)
    for _ in range(FAULTS):
        block = libc.malloc(BUFFER) if LOSS == "faults" else kept
        ctypes.memset(block, 1, BUFFER)
        if block != kept:
            libc.free(ctypes.c_void_p(block))


def build(depth):
    hidden = [keras.layers.Dense(512, activation="relu") for _ in range(depth)]
    model = keras.Sequential([keras.Input((512,)), *hidden, keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    return model


def fit(model, validation):
    data = tf.data.Dataset.from_tensor_slices((x, y)).batch(BATCH)
    if LOSS == "input":
        data = data.map(lambda a, b: (a + 1e-9 * tf.reduce_sum(tf.random.normal([INPUT])), b))
    held_out = tf.data.Dataset.from_tensor_slices((x, y)).batch(BATCH).repeat().take(validation)
    callbacks = [keras.callbacks.LambdaCallback(on_epoch_end=at_epoch_end)]
    model.fit(data, epochs=EPOCHS, validation_data=held_out, callbacks=callbacks, verbose=0)


time.sleep(SETUP if LOSS == "setup" else 0)
batches = VALIDATION if LOSS == "validation" else 30
fit(build(5 + (LOSS == "steps")), batches)
fit(build(5 + (LOSS == "steps") + 2 * (LOSS == "second")), batches)
