"""Which settings apply to the latency workload, and what happens to the others."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tfbench_core.contract.errors import UsageError
from tfbench_core.contract.runtime import Runtime
from tfbench_core.contract.scenario import DEFAULT_RUNTIME, SETTINGS, Scenario
from tfbench_core.contract.setting import Trait
from tfbench_core.contract.turns import Pace
from tfbench_core.settings.spelling import spell
from tfbench_core.settings.table import DEFAULTS, having
from tfbench_core.settings.workloads import LATENCY

PACE = Pace(seconds=1.0, most=60.0)
"""The default length: a second, or up to a minute where that gives a higher percentile."""
_MODEL_SETTINGS = ("plugins", "data", "precision", "init_from")
_GENERAL_SETTINGS = ("workload", "seed", "device", "image_size", "sequence_length")
_REQUEST_SETTINGS = (
    *("batch_size", "examples_per_batch", "intra_op_threads", "allocator"),
    *("steps", "seconds", "warmup_steps", "log_steps"),
)
FOR_A_FILE = (*_GENERAL_SETTINGS, *_REQUEST_SETTINGS, "request_rate", "onednn", "signature")
FOR_ALL = (*_MODEL_SETTINGS, *_GENERAL_SETTINGS, *_REQUEST_SETTINGS, *having(Trait.LATENCY))


def acts(key: str, runtime: Runtime) -> bool:
    return key in FOR_ALL or key in runtime.settings


def with_runtime(scenario: Scenario, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the overrides, with the default runtime if they imply latency but name no runtime."""
    wanted = given.get("workload") == LATENCY or any(
        given.get(key) is not None for key in having(Trait.LATENCY)
    )
    return {"runtime": DEFAULT_RUNTIME, **given} if wanted and not scenario.runtime else dict(given)


def without_training_settings(scenario: Scenario) -> dict[str, Any]:
    """Return changes that keep a scenario's model and data, and reset its training settings."""
    kept = (*_MODEL_SETTINGS, *_GENERAL_SETTINGS, *having(Trait.LATENCY))
    changes = {key: row.default for key, row in SETTINGS.items() if key not in kept}
    changes |= {"workload": LATENCY, "batch_size": 1}
    if scenario.device == "tpu":
        changes["device"] = "auto"
    if scenario.precision == "amp":
        changes["precision"] = "fp32"
    return changes


def refuse_unsupported(s: Scenario, runtime: Runtime) -> None:
    """Refuse what a runtime cannot do, before any work."""
    ignored = {
        key: getattr(s, key)
        for key, default in DEFAULTS.items()
        if not acts(key, runtime) and getattr(s, key) != default
    }
    if ignored:
        raise UsageError(
            f"{s.id}: {spell(ignored)} would do nothing with runtime={runtime.name}. Drop it."
        )
    if s.quantize and s.quantize not in runtime.quantize:
        raise UsageError(
            f"{s.id}: runtime={runtime.name} has no quantize={s.quantize}. Use litert or onnx."
        )
