"""The switches that are Keras's own, on any back end."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from tfbench_core.backends.keras import loss_scale, models
from tfbench_core.contract.errors import BenchmarkError
from tfbench_core.contract.events import Environment
from tfbench_core.contract.protocol import Request
from tfbench_core.contract.scenario import Scenario
from tfbench_core.settings import backends
from tfbench_core.settings.workloads import workload_of
from tfbench_core.worker import backend, host, patching
from tfbench_core.worker.recorder import Recorder

POLICIES = {"fp16": "mixed_float16", "bf16": "mixed_bfloat16"}
# The CPU's instructions for half precision, on x86 and on Arm.
_NATIVE = {
    "fp16": {"avx512_fp16", "amx_fp16", "asimdhp"},
    "bf16": {"avx512_bf16", "amx_bf16", "bf16"},
}


_held: list[Request] = []


def pin_backend(request: Request) -> None:
    """Disable `set_backend`, which would load Keras anew without our patches."""

    def set_backend(original: Any, name: str) -> None:
        backend.require_chosen(_held[-1], name)

    if not _held:
        patching.wrap_everywhere(keras.config.set_backend, set_backend)
    _held[:] = [request]


def set_precision(package: Any, scenario: Scenario) -> None:
    package.mixed_precision.set_global_policy(POLICIES.get(scenario.precision, "float32"))


def scale_loss(s: Scenario, recorder: Recorder, model: Any, dynamic: type) -> dict[str, Any]:
    """Apply `loss_scale` to a model that trains, and return its value in effect."""
    if getattr(model, "optimizer", None) is None or not workload_of(s).may_train:
        return {}
    if not models.is_legacy(model):
        scale = s.loss_scale if recorder.chose("loss_scale") else loss_scale.of(model.optimizer)
        model.optimizer = loss_scale.applied(model.optimizer, scale, dynamic)
        if model.trainable_weights and not model.optimizer.built:
            model.optimizer.build(model.trainable_weights)
    return {"loss_scale": loss_scale.of(model.optimizer)}


def has_native_half(s: Scenario, recorder: Recorder, precision: str | None) -> bool:
    """Whether a CPU computes in half precision. It warns if that is emulated."""
    if precision not in _NATIVE or s.device != "cpu":
        return False
    if (flags := host.cpu_flags()) and not flags & _NATIVE[precision]:
        recorder.warn(f"This CPU emulates {precision}, so it is likely slower here than fp32.")
        return False
    return True


def require_backend(s: Scenario, layer: Any) -> str:
    found = backends.DEFAULT if models.is_legacy(layer) else keras.config.backend()
    if found != s.backend:
        why = "is from tf_keras, which has only" if models.is_legacy(layer) else "runs on"
        raise BenchmarkError(f"The model {why} the back end {found}, not {s.backend}.")
    return str(found)


def read_keras(s: Scenario, recorder: Recorder, layer: Any) -> None:
    """Record the back end, and the version of the Keras that the model comes from."""
    recorder.in_effect("backend", require_backend(s, layer))
    recorder.emit(Environment({"keras": models.package(layer).__version__}))
    if backends.uses_legacy(os.environ) and not models.is_legacy(layer):
        recorder.warn(
            f"{backends.LEGACY} is set, but the model is from Keras 3. It acts only on code that "
            "says `from tensorflow import keras`."
        )


def product_error(square: Callable[[Any], Any]) -> float:
    """Return how far off `square` is on a float32 matrix, as a share of the largest value."""
    matrix = np.random.default_rng(2).normal(size=(256, 256)).astype("float32")
    exact = matrix.astype("float64") @ matrix
    return float(np.abs(square(matrix) - exact).max() / np.abs(exact).max())
