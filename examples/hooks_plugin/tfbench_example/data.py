"""A dataset for any model that fits it: `--set data=points --data-dir DIR`."""

from pathlib import Path

from tfbench_core import DataSource, hookimpl


def find(data_dir):
    path = Path(data_dir or ".", "points.npz")
    return str(path.absolute()) if path.is_file() else None


@hookimpl
def register_datasets():
    how = "Save the arrays x_train, y_train, x_eval and y_eval as points.npz under --data-dir."
    return [DataSource(name="points", find=find, how_to_get=how)]


@hookimpl
def make_dataset(context, split):
    import numpy as np
    import tensorflow as tf

    with np.load(context.data_path) as arrays:
        examples = tf.data.Dataset.from_tensor_slices((arrays[f"x_{split}"], arrays[f"y_{split}"]))
    return context.shard(examples).batch(context.batch_size)
