"""The hooks that tfbench loads. Modules that need TensorFlow are imported inside them."""

from __future__ import annotations

from typing import Any

from tfbench_core import Context, DataSource, Family, ModelSpec, Scenario, hookimpl
from tfbench_micro.mnist import files
from tfbench_micro.mnist import scenarios as mnist


@hookimpl
def register_families() -> list[Family]:
    return [mnist.FAMILY]


@hookimpl
def register_datasets() -> list[DataSource]:
    return [files.SOURCE]


@hookimpl
def build_model(scenario: Scenario, context: Context) -> ModelSpec | None:
    if scenario.family == mnist.FAMILY.name:
        from tfbench_micro.mnist import model

        return model.build(scenario, context)
    return None


@hookimpl
def make_dataset(scenario: Scenario, context: Context, split: str) -> Any:
    if scenario.data == files.SOURCE.name:
        from tfbench_micro.mnist import data

        own = scenario.family == mnist.FAMILY.name
        limit = scenario.options["train_examples"] if own else None
        return data.dataset(scenario, context, split, limit)
    return None
