"""Where a worker that times requests begins.

The first trial of a run builds and exports the model, and then becomes a fresh process. So the
process that is timed, in that trial and in later ones, holds the runtime alone.
"""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

from tfbench_core.contract import runtime as runtimes
from tfbench_core.contract.events import Environment, EventWriter
from tfbench_core.contract.protocol import Request
from tfbench_core.contract.runtime import LoadedModel, Runtime
from tfbench_core.worker import trial
from tfbench_core.worker.backend import Backend, Bare
from tfbench_core.worker.input_files import InputFiles
from tfbench_core.worker.recorder import Recorder
from tfbench_core.worker.run import Run
from tfbench_core.workloads.latency import lookup, requests
from tfbench_core.workloads.latency.handover import Handover
from tfbench_core.workloads.latency.outputs import Sample

_DAMAGED = "If the file is cut short or of another format, export or copy it again."


class Origin(Protocol):
    """Where the model is from: this run's export, or the user's file."""

    @property
    def path(self) -> str: ...

    def describe(self, context: Run[Backend]) -> None:
        """Report what is known of the model."""

    def samples(self, context: Run[Backend], loaded: LoadedModel) -> Iterable[Sample]: ...


def run(request: Request, events: EventWriter) -> None:
    runtime = lookup.runtime(request)
    for name, value in runtime.variables.items():
        os.environ.setdefault(name, value)
    if request.code.model_file:
        _time_export(request, events, runtime, request.code.owner.load())
    elif runtime.export is None:
        lookup.require(runtime, runtime.needs)
        trial.run(request, events)
    elif request.exported:
        _time_export(request, events, runtime, Handover.read(request))
    else:
        lookup.require(runtime, [*runtime.needs, *runtime.export_needs], load=False)
        # An export needs no accelerator, and Keras's outputs are most exact without one.
        on_cpu = request.scenario.replace(device="cpu")
        plan = replace(request.plan, takes_any_gpu=False)
        trial.run(replace(request, scenario=on_cpu, plan=plan), events)


def _time_export(request: Request, events: EventWriter, runtime: Runtime, origin: Origin) -> None:
    recorder, s, path = Recorder(request, events), request.scenario, Path(origin.path)
    recorder.phases.enter("import")
    with trial.importing(request):
        lookup.require(runtime, runtime.needs)
    inputs = InputFiles(replace(request, project=[]), recorder.emit)
    inputs.stop()
    context = Run(request, recorder, Bare(), inputs)
    recorder.emit(Environment(context.backend.environment()))
    origin.describe(context)
    offers = {
        "path": lambda: path,
        "threads": lambda: s.intra_op_threads,
        "signature_name": lambda: s.signature,
        "device": lambda: "gpu" if request.plan.takes_any_gpu else s.device,
    }

    def load() -> Any:
        fix = _DAMAGED if request.code.model_file else ""
        with lookup.failing_as(f"{runtime.name} cannot load {path.name}", fix):
            return runtimes.call(runtime.load, offers)

    requests.run(context, runtime, load, lambda loaded: origin.samples(context, loaded))
    trial.finish(context)
