"""Find a model's inputs, and create its variables before the first step."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import keras

from tfbench_core.backends.keras import models
from tfbench_core.contract.model import ModelSpec


@dataclass(frozen=True)
class InputSpec:
    """The first size is the batch's, and None is a size that is left open."""

    shape: tuple[int | None, ...]
    dtype: str
    name: str | None = None


def build(spec: ModelSpec, first_batch: Callable[[], Any], batch_size: int) -> None:
    """Create the variables that Keras would otherwise create inside the first step."""
    model = spec.model
    built = model.built and all(layer.built for layer in model.layers)
    if not built and models.overrides(model, "call"):
        if spec.input_shape is not None:
            x = keras.ops.zeros((batch_size, *spec.input_shape))
        else:
            x = keras.utils.unpack_x_y_sample_weight(first_batch())[0]
        call_on_one(model, x)


def call_on_one(model: Any, x: Any, *, whole: bool = False) -> Any:
    """The outputs for a batch's first example, which give shapes without a whole batch's memory.

    A model that cannot take a single example gets the whole batch.
    """
    flag = models.training_flag(model, False)
    if not whole and _can_be_cut(model, x):
        with suppress(Exception):  # as from a fixed reshape, in each framework's own type
            return model(keras.tree.map_structure(lambda tensor: tensor[:1], x), **flag)
    return model(x, **flag)


def _can_be_cut(model: Any, x: Any) -> bool:
    leading = {t.shape[0] if len(t.shape) else None for t in keras.tree.flatten(x)}
    stateful = any(getattr(layer, "stateful", False) for layer in models.layers(model))
    return len(leading) == 1 and None not in leading and not (stateful or fixed_batch(model))


def fixed_batch(model: Any) -> int | None:
    """The batch size that the model's inputs insist on."""
    sizes = {each.shape[0] for each in getattr(model, "inputs", None) or () if each.shape}
    return sizes.pop() if len(sizes) == 1 else None


def build_loss(model: Any, batch: Any) -> None:
    """A loss over several outputs keeps a variable for each, which it creates on first use."""
    x, y, _ = keras.utils.unpack_x_y_sample_weight(batch)
    outputs = call_on_one(model, x)
    if all(each.shape[:1] == [1] for each in keras.tree.flatten(outputs)):
        x, y = keras.tree.map_structure(lambda t: t[:1] if len(t.shape) else t, (x, y))
    with keras.StatelessScope():
        model.compute_loss(x, y, outputs)


def inputs(spec: ModelSpec) -> Any:
    """An `Input` for each of the model's, or None where it does not know them."""
    model = spec.model
    if spec.input_shape is not None:
        return InputSpec((None, *spec.input_shape), model.compute_dtype)
    try:
        found = model.inputs[0] if models.is_sequential(model) else model.input
    except (AttributeError, ValueError, TypeError):
        shape = (model.get_build_config() or {}).get("input_shape")
        if isinstance(shape, list | tuple) and isinstance(shape[-1], int):  # one input's shape
            return InputSpec((None, *shape[1:]), model.compute_dtype)
        return None
    return keras.tree.map_structure(lambda t: InputSpec((None, *t.shape[1:]), dtype(t)), found)


def dtype(tensor: Any) -> str:
    return str(keras.backend.standardize_dtype(tensor.dtype))
