"""`init_from`: load pretrained weights, and prove that every one of them was loaded."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfbench_core.contract.errors import BenchmarkError
from tfbench_core.contract.model import ModelSpec
from tfbench_core.results import checkpoints
from tfbench_core.results.quoting import quote
from tfbench_core.worker import pretrained


def load(spec: ModelSpec, name: str, data_dir: str | None) -> None:
    model = spec.model
    if file := pretrained.find(name, data_dir):
        _assign_by_name(spec, pretrained.tensors(file), name)
        return
    path = name if "://" in name else str(checkpoints.find_weights(name, data_dir) or name)
    floats = [weight for weight in model.weights if "float" in weight.dtype]
    # Keras and TensorFlow both pass over some weights in silence. Those stay NaN.
    for weight in floats:
        weight.assign(np.full(weight.shape, np.nan, weight.dtype))
    advice = "Give weights that were saved from this model, or use init_from=none."
    try:
        _read(model, path)
    except (ValueError, KeyError, OSError, AssertionError, tf.errors.OpError) as error:
        cause = quote(" ".join(str(error).split())[:400])
        raise BenchmarkError(f"The weights in {path} do not fit: {cause} {advice}") from error
    if missing := [w.path for w in floats if np.isnan(w.numpy().astype("float32")).any()]:
        raise BenchmarkError(
            f"{path} has no values for {len(missing)} of {len(floats)} weights, "
            f"such as {missing[0]}. {advice}"
        )


def _assign_by_name(spec: ModelSpec, tensors: dict[str, Any], source: str) -> None:
    """Without `pytorch_names`, the file must have Keras's own paths and layouts."""
    model = spec.model
    named = spec.pytorch_names or {weight.path: weight for weight in model.weights}
    names = {id(weight): name for name, weight in named.items()}

    def misfit(problem: str) -> BenchmarkError:
        return BenchmarkError(
            f"The weights in {source} do not fit: {problem}. Give weights of this architecture, or "
            "use init_from=none."
        )

    for weight in model.weights:
        if (name := names.get(id(weight))) not in tensors:
            raise misfit(f"they have no {name or 'value'} for the layer {weight.path}")
        value = tensors.pop(name)
        if spec.pytorch_names and weight.name == "kernel":  # PyTorch has (out, in, height, width).
            value = value.transpose(*range(2, value.ndim), *(1, 0)[-value.ndim :])
        if value.shape != tuple(weight.shape):
            shapes = f"{value.shape}, and the layer {weight.path} takes {tuple(weight.shape)}"
            raise misfit(f"{name} has the shape {shapes}")
        if "float" in weight.dtype and value.dtype.kind in "iub":
            raise misfit(f"{name} is {value.dtype}, and the layer {weight.path} takes floats")
        weight.assign(value.astype(weight.dtype))
    if unused := [name for name in sorted(tensors) if not name.endswith("num_batches_tracked")]:
        raise misfit(f"the model has no layer for {unused[0]}")


def _read(model: Any, path: str) -> None:
    if path.endswith((".h5", ".keras")):
        model.load_weights(path)
    elif (Path(path) / checkpoints.STATE_FILE).is_file():
        checkpoints.read_state(Path(path))
        restore(Path(path), {"model": model.variables})
    else:
        prefix = tf.train.latest_checkpoint(path) or path
        under_model = any(key.startswith("model/") for key, _ in tf.train.list_variables(prefix))
        root = tf.train.Checkpoint(model=model) if under_model else tf.train.Checkpoint(model)
        root.read(prefix).expect_partial()


def restore(checkpoint: Path, groups: dict[str, Any]) -> None:
    """Assign groups of variables from one of tfbench's own checkpoints."""
    with np.load(checkpoint / checkpoints.VARIABLES_FILE) as stored:
        for group, variables in groups.items():
            count = sum(key.startswith(f"{group}_") for key in stored)
            if count != len(variables):
                raise ValueError(f"it has {count} {group} variables, not {len(variables)}")
            for index, variable in enumerate(variables):
                value = stored[f"{group}_{index}"]
                if value.shape != tuple(variable.shape):
                    raise ValueError(f"{variable.name} is {value.shape}, not {variable.shape}")
                variable.assign(value)
