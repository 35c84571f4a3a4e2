"""tfbench's public API. docs/plugins.md and docs/python.md describe every name."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tfbench_core.contract.context import Context, Meter
from tfbench_core.contract.errors import BenchmarkError, UsageError
from tfbench_core.contract.family import DataSource, Family
from tfbench_core.contract.hooks import ReportFormat, hookimpl
from tfbench_core.contract.model import ImagePreprocessing, ModelSpec
from tfbench_core.contract.result import Result
from tfbench_core.contract.runtime import LoadedModel, Runtime
from tfbench_core.contract.scenario import Pruning, Scenario
from tfbench_core.imagenet.grid import imagenet_grid, imagenet_stand_in

if TYPE_CHECKING:
    from tfbench_core.api import (
        Comparison,
        ab,
        bisect,
        compare,
        diagnose,
        latency,
        list_scenarios,
        load,
        measure_performance,
        run,
        sweep,
        track,
        tune,
    )

__all__ = [
    "BenchmarkError",
    "Comparison",
    "Context",
    "DataSource",
    "Family",
    "ImagePreprocessing",
    "LoadedModel",
    "Meter",
    "ModelSpec",
    "Pruning",
    "ReportFormat",
    "Result",
    "Runtime",
    "Scenario",
    "UsageError",
    "ab",
    "bisect",
    "compare",
    "diagnose",
    "hookimpl",
    "imagenet_grid",
    "imagenet_stand_in",
    "latency",
    "list_scenarios",
    "load",
    "measure_performance",
    "run",
    "sweep",
    "track",
    "tune",
]


def __getattr__(name: str) -> Any:
    # Every worker and every command imports this module, and none of them needs `api`.
    if name in __all__:
        return getattr(import_module("tfbench_core.api"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
