"""One random batch that fits a model, made once."""

from __future__ import annotations

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfbench_core.errors import BenchmarkError
from tfbench_core.model import ModelSpec
from tfbench_core.worker import models

_FIX = "Define make_dataset(context) beside build_model, or give the model a keras.Input."


def batch(spec: ModelSpec, batch_size: int, dtype: str, seed: int) -> Any:
    """`(x, y)`, or `(x,)` for a model with no loss. Float inputs come in `dtype`."""
    random = np.random.default_rng(seed)
    model, inputs = spec.model, models.inputs(spec)
    if inputs is None or not all(s.shape[1:].is_fully_defined() for s in tf.nest.flatten(inputs)):
        raise BenchmarkError(f"Cannot infer the input shapes of {model.name!r}. {_FIX}")
    tables = [e.input_dim for e in models.layers(model) if isinstance(e, keras.layers.Embedding)]

    def make(wanted: Any) -> Any:
        shape = (batch_size, *wanted.shape[1:])
        if wanted.dtype.is_integer or wanted.dtype.is_bool:
            return tf.cast(random.integers(0, min(tables, default=2), shape), wanted.dtype)
        if not wanted.dtype.is_floating:
            raise BenchmarkError(f"Cannot make up {wanted.dtype.name} inputs. {_FIX}")
        if tables and isinstance(model, keras.Sequential):  # token ids in Keras's default dtype
            return tf.cast(random.integers(0, min(tables), shape), wanted.dtype)
        narrow = dtype if dtype in ("float16", "bfloat16") and not tables else wanted.dtype
        return tf.cast(random.random(shape, dtype=np.float32), narrow)

    x = keras.tree.map_structure(make, inputs)
    if spec.classes:
        return x, tf.constant(random.integers(0, spec.classes, batch_size), tf.int32)
    if getattr(model, "loss", None) is None:
        return (x,)
    return x, _labels(model, x, batch_size, random)


def _labels(model: Any, x: Any, batch_size: int, random: np.random.Generator) -> Any:
    # One example gives the shapes, without the memory of a whole batch.
    outputs = model(keras.tree.map_structure(lambda tensor: tensor[:1], x))
    flat = keras.tree.flatten(outputs)
    names = sorted(outputs) if isinstance(outputs, dict) else getattr(model, "output_names", [])
    if isinstance(model.loss, dict):
        losses = [model.loss.get(name) for name in names or sorted(model.loss)]
    else:
        losses = keras.tree.flatten(model.loss)
    labels = [
        tf.constant(_label(losses[i % len(losses)], (batch_size, *output.shape[1:]), random))
        for i, output in enumerate(flat)
    ]
    if isinstance(model.loss, dict) and not isinstance(outputs, dict) and len(names) > 1:
        return dict(zip(names, labels, strict=True))
    return keras.tree.lists_to_tuples(keras.tree.pack_sequence_as(outputs, labels))


def _label(loss: Any, shape: tuple[int, ...], random: np.random.Generator) -> Any:
    name = loss if isinstance(loss, str) else getattr(loss, "__name__", type(loss).__name__)
    name = name.lower()
    if "sparse" in name:
        return random.integers(0, shape[-1], shape[:-1]).astype(np.int32)
    if "categorical" in name or name in ("cce", "kld", "kl_divergence", "kldivergence"):
        ids = random.integers(0, shape[-1], (*shape[:-1], 1))
        return (ids == np.arange(shape[-1])).astype(np.float32)
    if "binary" in name or "hinge" in name or name == "bce":
        return random.integers(0, 2, shape).astype(np.float32)
    return random.random(shape, dtype=np.float32)
