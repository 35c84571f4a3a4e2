"""How often `ab` tells whether a change alters the first losses: `same_results.py [--each N]`.

The script sets no seed. A variable selects the change, the model's width, and its loop.
"""

from __future__ import annotations

import argparse
import os
import tempfile
from itertools import starmap
from pathlib import Path

from side_by_side import tfbench

SCRIPT = """\
import os
import keras, numpy as np, tensorflow as tf

change, size, loop, width = os.environ["CHANGE"].split()
size = float(size)
x = np.random.rand(4096, 32).astype("float32")
y = x[:, :1] * 3 + 2
y *= np.sqrt(size) if change == "labels" else 1
rows = tf.data.Dataset.from_tensor_slices((x, y)).shuffle(4096)
rows = rows.map(lambda a, b: (a * 2, b), tf.data.AUTOTUNE if change == "parallel" else None)
rows = rows.batch(32).prefetch(2) if change == "prefetch" else rows.batch(32)
model = keras.Sequential([keras.layers.Dense(int(width), "relu"), keras.layers.Dense(1)])
mse = keras.losses.MeanSquaredError()
loss = lambda a, b: mse(a, b) * (size if change == "loss" else 1)
optimizer = keras.optimizers.SGD(0.001)
if loop == "fit":
    model.compile(optimizer, loss, jit_compile=change == "xla")
    model.fit(rows, epochs=50, verbose=0)
else:
    @tf.function(jit_compile=change == "xla")
    def step(a, b):
        with tf.GradientTape() as tape:
            value = loss(b, model(a))
        optimizer.apply(tape.gradient(value, model.trainable_weights), model.trainable_weights)
    for epoch in range(50):
        for a, b in rows:
            step(a, b)
"""
MOVING = [("loss", 1.01), ("loss", 0.99), ("labels", 1.01), ("labels", 0.99), ("loss", 1.011)]
HARMLESS = [(name, 1) for name in ("none", "xla", "parallel", "prefetch", "loss")]


def says_same(change: str, size: float, loop: str, width: int) -> bool | None:
    sides = [
        f"--a-env=CHANGE=none 1 {loop} {width}",
        f"--b-env=CHANGE={change} {size} {loop} {width}",
    ]
    (row,) = tfbench("ab", "train.py", *sides, "--trials=2", "--set=seconds=0.2")
    print(f"{change} {size} under {loop}: {row['same_results']}", flush=True)
    return row["same_results"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--each", type=int, default=20, help="changes of each kind")
    each = parser.parse_args().each
    with tempfile.TemporaryDirectory() as project:
        os.chdir(project)
        Path("train.py").write_text(SCRIPT)
        for changes, right, target in ((MOVING, False, 19), (HARMLESS, True, 20)):
            work = ((*changes[n // 2 % 5], ("fit", "own")[n % 2], 32 + n) for n in range(each))
            said = list(starmap(says_same, work))
            print(f"{said.count(right)} of {each} are {right} (target {target} of 20)")
