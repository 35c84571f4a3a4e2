"""tfbench's public API. Whatever is exported here keeps working in every later release."""

from tfbench_core.context import Context
from tfbench_core.errors import BenchmarkError, UsageError
from tfbench_core.grid import imagenet_grid, imagenet_stand_in
from tfbench_core.hookspecs import ReportFormat, hookimpl
from tfbench_core.model import ImagePreprocessing, ModelSpec
from tfbench_core.results.schema import Result
from tfbench_core.scenario import DataSource, Family, Pruning, Scenario

__all__ = [
    "BenchmarkError",
    "Context",
    "DataSource",
    "Family",
    "ImagePreprocessing",
    "ModelSpec",
    "Pruning",
    "ReportFormat",
    "Result",
    "Scenario",
    "UsageError",
    "hookimpl",
    "imagenet_grid",
    "imagenet_stand_in",
]
