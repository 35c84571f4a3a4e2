"""Read and change the arguments of a script's call to `fit`, `evaluate` or `predict`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import keras

from tfbench_core.backends.keras.fit_arguments import DEFAULT_BATCH_SIZE, FitArguments
from tfbench_core.workloads.keras_loop import ENDLESS


def epochs(given: Mapping[str, Any]) -> range:
    """Return the epochs that the call asks for. `evaluate` and `predict` have one."""
    return range(given.get("initial_epoch", 0), given.get("epochs", 1))


def steps(given: Mapping[str, Any]) -> int | None:
    """Return the steps of an epoch, if the call states them."""
    count: int | None = given[_steps_name(given)]
    return count


def validates(given: Mapping[str, Any]) -> bool:
    return given.get("validation_data") is not None or bool(given.get("validation_split"))


def shapes(given: Mapping[str, Any]) -> str:
    """Describe a call's batches, as far as that is possible without reading any."""
    x = given["x"]
    of_arrays = [getattr(each, "shape", ())[1:] for each in keras.tree.flatten(x)]
    return repr((getattr(x, "element_spec", of_arrays), given["batch_size"]))


def input_of(given: Mapping[str, Any]) -> FitArguments:
    """Return the call's input. Arrays get the batch size that Keras will use."""
    found = {each.name: given[each.name] for each in fields(FitArguments) if each.name in given}
    if not (FitArguments(x=given["x"]).is_batched or found["batch_size"]):
        if count := steps(given):
            found["batch_size"] = -(-len(keras.tree.flatten(given["x"])[0]) // count)
        else:
            found["batch_size"] = DEFAULT_BATCH_SIZE
    return FitArguments(**found)


def set_batch_size(given: dict[str, Any], size: int) -> None:
    """Change the batch size, and the steps with it, so that an epoch has the same examples."""
    if (count := steps(given)) and given["batch_size"]:
        given[_steps_name(given)] = max(1, count * given["batch_size"] // size)
    given["batch_size"] = size


def set_endless_input(given: dict[str, Any], batches: Any) -> None:
    """Replace the input with batches that never end, and turn validation off."""
    given |= {"x": batches, _steps_name(given): ENDLESS}
    unused = ("y", "sample_weight", "class_weight", "batch_size", "validation_data")
    given |= dict.fromkeys(given.keys() & unused)
    given |= dict.fromkeys(given.keys() & {"validation_split", "shuffle"}, False)


def validate_each_epoch(given: dict[str, Any]) -> float:
    """Make every epoch validate, and return the share of the epochs that really would."""
    planned = epochs(given)
    every, given["validation_freq"] = given["validation_freq"], 1
    if isinstance(every, int):
        times = planned.stop // every - planned.start // every
    else:
        times = sum(epoch - 1 in planned for epoch in set(every))
    return times / max(1, len(planned))


def _steps_name(given: Mapping[str, Any]) -> str:
    return "steps_per_epoch" if "steps_per_epoch" in given else "steps"
