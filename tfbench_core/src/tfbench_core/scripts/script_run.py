"""Set up and finish the run around a script's timed part, be that a Keras call or its own loop."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NoReturn, TypeVar

from tfbench_core.backends.keras.protocols import KerasBackend, KerasRun
from tfbench_core.contract.errors import BenchmarkError
from tfbench_core.contract.model import ModelSpec
from tfbench_core.contract.protocol import Request
from tfbench_core.results import extras
from tfbench_core.scripts.session import Session
from tfbench_core.settings.spelling import spell
from tfbench_core.worker import failures, trial
from tfbench_core.worker.backend import Supplier
from tfbench_core.worker.recorder import Recorder
from tfbench_core.worker.run import Run

B = TypeVar("B", bound=KerasBackend)


class _ScriptsData:
    """Takes the place of the plugins' hooks, for a back end that runs on a script's own data."""

    def __init__(self, data: Any) -> None:
        self._data = data

    def build_model(self, to_spec: Callable[[Any], ModelSpec]) -> NoReturn:
        raise BenchmarkError("A script's own loop has no one model.")

    def make_dataset(self, split: str) -> Any:
        return self._data


def begin(
    session: Session,
    make_backend: Callable[[Request, Recorder, Supplier], B],
    *,
    model: Any,
    data: Any,
    batch_size: int | None,
    device: str,
    devices: int = 1,
) -> Run[B]:
    """Start a run on the script's own devices and data. A custom loop has no `model`."""
    request, recorder = session.request, session.recorder
    # No batch has the size 0, so with an unknown size no axis is taken for the batch's by chance.
    found = request.scenario.replace(device=device, devices=devices, batch_size=batch_size or 0)
    # Each call's run closes its socket, so each needs a descriptor of its own.
    request = replace(request, scenario=found, turns=request.turns and os.dup(request.turns))
    backend = make_backend(request, recorder, _ScriptsData(data))
    backend.prepared = None if model is None else ModelSpec(model=model)
    recorder.read_back("device", device)
    recorder.read_back("devices", backend.replicas)
    recorder.in_effect("data", "custom")
    recorder.in_effect("seed", None)
    session.warn_of_skipped_lines()
    return trial.begin(request, recorder, backend, session.inputs)


def refuse_overrides(session: Session, fixed: Mapping[str, tuple[Any, str]]) -> None:
    """Refuse to change what the script decides. `fixed` gives each value, and the reason."""
    request = session.request
    session.recorder.attach(extras.FIXED, list(fixed))
    asked = {key: getattr(request.scenario, key) for key in request.overridden if key in fixed}
    if request.scenario.workload == "input" and "feed" in fixed:
        raise BenchmarkError(f"workload=input cannot be set here: {fixed['feed'][1]}.")
    for key, value in asked.items():
        if value != fixed[key][0]:
            raise BenchmarkError(f"{key}={spell(value)} cannot be set here: {fixed[key][1]}.")


def record_location(context: KerasRun, what: str, file: str, line: int | None) -> None:
    context.recorder.attach(extras.TIMED, f"{what} at {os.path.basename(file)}, line {line}")


def fill_caches(context: KerasRun, dataset: Any, charge: Callable[[float], None]) -> bool:
    """Fill any `cache()`, from which all epochs but the first run. Return whether one was.

    The job pays for that once, so `charge` gets its seconds.
    """
    from tfbench_core.backends.tensorflow import pipelines

    phases = context.recorder.phases
    began = phases.clock()
    full = pipelines.fill_caches(dataset, context.recorder.heartbeat)
    seconds = phases.clock() - began
    phases.wait(seconds)
    if full:
        charge(seconds)
    context.input_check.cache_is_filling = full is False
    return bool(full)


def count_batches(context: KerasRun, dataset: Any) -> int | None:
    from tfbench_core.backends.tensorflow import pipelines

    return pipelines.count(dataset, context.recorder.heartbeat)


def offer_input(context: KerasRun) -> None:
    """Let the timer read the script's dataset in a second pass."""
    context.backend.feeds.dataset("train")
    if source := context.backend.feeds.source():
        context.offer_input(replace(source, caches=False))


def finish(context: KerasRun, layers: list[Any]) -> NoReturn:
    """Report the trial and end the process, so that the rest of the script never runs."""
    context.backend.read_back(layers)
    if layers:
        from tfbench_core.backends.keras import switches  # It imports Keras.

        switches.read_keras(context.scenario, context.recorder, layers[0])
    trial.finish(context)
    failures.exit_now(0)
