"""The hooks that tfbench loads."""

from __future__ import annotations

from tfbench_core import Context, Family, ModelSpec, Scenario, hookimpl
from tfbench_mobilenet import scenarios


@hookimpl
def register_families() -> list[Family]:
    return scenarios.families()


@hookimpl
def build_model(scenario: Scenario, context: Context) -> ModelSpec:
    from tfbench_mobilenet import model

    return model.build(scenario, context)
