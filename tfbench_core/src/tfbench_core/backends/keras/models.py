"""Turn what `build_model` returned into a compiled model, and read its settings back."""

from __future__ import annotations

import inspect
import math
import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import keras
import numpy as np

from tfbench_core.contract.errors import BenchmarkError
from tfbench_core.contract.model import ModelSpec

_PRECISIONS = {"float16": "fp16", "bfloat16": "bf16", "float32": "fp32", "float64": "fp64"}


def package(layer: Any) -> Any:
    """The Keras that a layer or a model comes from: `keras`, or `tf_keras` for Keras 2."""
    old = sys.modules.get("tf_keras")
    return old if old and isinstance(layer, old.layers.Layer) else keras


def is_legacy(model: Any) -> bool:
    return package(model) is not keras


def require_keras_3(model: Any, what: str) -> None:
    if is_legacy(model):
        raise BenchmarkError(
            f"{what} needs a Keras 3 model, and this one is from tf_keras. Return it compiled, and "
            "use workload=fit, evaluate, predict or forward."
        )


def is_sequential(model: Any) -> bool:
    return isinstance(model, package(model).Sequential)


def is_embedding(layer: Any) -> bool:
    return isinstance(layer, package(layer).layers.Embedding)


def is_compiled(model: Any) -> bool:
    return model.compiled_loss is not None if is_legacy(model) else bool(model.compiled)


def steps_per_call(model: Any) -> int:
    """Keras 2 keeps it in a variable."""
    count = model.steps_per_execution if is_compiled(model) else None
    return 1 if count is None else int(count)


def as_spec(answer: Any) -> ModelSpec:
    spec = answer if isinstance(answer, ModelSpec) else ModelSpec(model=answer)
    if not isinstance(spec.model, package(spec.model).Model):
        kind = type(spec.model)
        raise BenchmarkError(
            "build_model must return a Keras model or a ModelSpec, "
            f"not {kind.__module__}.{kind.__name__}."
        )
    return spec


def compile_spec(spec: ModelSpec) -> ModelSpec:
    """Compile a model that came with its recipe, leaving every switch to the scenario."""
    model = spec.model
    if spec.loss is None and spec.optimizer is None:
        return spec
    require_keras_3(model, "A ModelSpec with a loss or an optimizer")
    model.compile(
        spec.optimizer or getattr(model, "optimizer", None),
        spec.loss or getattr(model, "loss", None),
        jit_compile=False if keras.config.backend() == "tensorflow" else "auto",
        auto_scale_loss=False,
    )
    return replace(spec, loss=None, optimizer=None)


def overrides(model: Any, method: str) -> bool:
    """Whether the model brings its own version of a method such as `train_step`."""
    own = getattr(model, method)
    return getattr(own, "__func__", own) is not getattr(package(model).Model, method)


def forward(model: Any, x: Any, *, training: bool) -> Any:
    return model(x, **training_flag(model, training))


def training_flag(model: Any, training: bool) -> dict[str, bool]:
    takes_it = "training" in inspect.signature(type(model).call).parameters
    return {"training": training} if takes_it else {}


def layers(model: Any) -> Iterator[Any]:
    """Every layer, at any depth, each once."""
    seen: set[int] = set()
    pending = [model]
    while pending:
        item = pending.pop()
        if isinstance(item, package(item).layers.Layer) and id(item) not in seen:
            seen.add(id(item))
            yield item
            pending += reversed(list(vars(item).values()))
        elif isinstance(item, list | tuple):
            pending += reversed(item)
        elif isinstance(item, dict):
            pending += reversed(list(item.values()))


def precision(model: Any) -> str:
    """The precision in which the layers with weights compute."""
    sizes: dict[str, int] = {}
    for layer in layers(model):
        inner = {id(w) for child in layers(layer) if child is not layer for w in child.weights}
        own = sum(size(weight) for weight in layer.weights if id(weight) not in inner)
        sizes[layer.compute_dtype] = sizes.get(layer.compute_dtype, 0) + own
    # A float32 head is common under mixed precision, and may well hold most of the weights.
    halves = [dtype for dtype in ("float16", "bfloat16") if sizes.get(dtype)]
    dtype = halves[0] if halves else max(sizes, key=lambda name: sizes[name])
    return _PRECISIONS.get(dtype, dtype)


def size(weight: Any) -> int:
    return int(math.prod(weight.shape))


def to_numpy(weight: Any) -> Any:
    """Beside NumPy 1, Keras 3.16's own `weight.numpy()` works only on TensorFlow."""
    if keras.config.backend() == "tensorflow":
        return np.asarray(weight.numpy())
    return keras.ops.convert_to_numpy(weight.value)


def updates(optimizer: Any) -> Any:
    """Return the optimizer's step counter. In early Keras 3, a LossScaleOptimizer's stays at 0."""
    return getattr(optimizer, "inner_optimizer", optimizer).iterations


def is_before(major: int, minor: int) -> bool:
    return tuple(map(int, keras.__version__.split(".")[:2])) < (major, minor)


def own_losses(logs: Any) -> Any:
    """The losses among what a `train_step` or `test_step` returned."""
    return [v for k, v in logs.items() if "loss" in k] if isinstance(logs, dict) else logs
