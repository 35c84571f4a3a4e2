"""The MobileNetV1 families."""

from __future__ import annotations

from typing import Any

from tfbench_core import Family, Pruning, Scenario, UsageError, imagenet_grid, imagenet_stand_in

MIN_IMAGE_SIZE = 32
_RATE = 7e-5


def families() -> list[Family]:
    pruned = imagenet_grid(data="imagenet", lr_per_sample=_RATE, pruning=Pruning(end_step=50_000))
    tuned = _to_accuracy(
        batch_size=32,
        top_1_min=0.67,
        lr_per_sample=_RATE,
        init_from="mobilenet_v1",
        pruning=Pruning(),
    )
    table = {
        "mobilenet": (
            "MobileNetV1 training on synthetic data",
            imagenet_grid(lr_per_sample=_RATE),
            None,
        ),
        "mobilenet_accuracy": (
            "MobileNetV1 trained to 65% top-1",
            _to_accuracy(top_1_min=0.65, lr_per_sample=3.9e-4),
            "MobilenetV1KerasAccuracy",
        ),
        "mobilenet_pruning": (
            "MobileNetV1 training with magnitude pruning",
            [row for row in pruned if row.strategy != "multi_worker_mirrored"],
            "MobilenetV1KerasPruningBenchmarkReal",
        ),
        "mobilenet_pruning_accuracy": (
            "Trained MobileNetV1 pruned to 50%",
            tuned,
            "MobilenetV1KerasPruningAccuracy",
        ),
    }
    return [
        Family(
            name=name,
            description=description,
            scenarios=[
                r.replace(aliases=[f"{old}.benchmark_{r.name}"] if old else []) for r in rows
            ],
            stand_in=imagenet_stand_in,
            check=_check,
        )
        for name, (description, rows, old) in table.items()
    ]


def _to_accuracy(**settings: Any) -> list[Scenario]:
    length = {"steps": None, "warmup_steps": None, "epochs": 90, "eval_every": 10, "log_steps": 100}
    grid = imagenet_grid(workload="accuracy", data="imagenet", top_1_max=0.68, **length, **settings)
    return [row for row in grid if row.name == "8_gpu"]


def _check(scenario: Scenario) -> None:
    if (scenario.image_size or 0) < MIN_IMAGE_SIZE:
        raise UsageError(f"MobileNet needs an image_size of {MIN_IMAGE_SIZE} or more.")
    if scenario.options["lr_per_sample"] <= 0:
        raise UsageError(f"lr_per_sample must be above 0, such as {_RATE}.")
