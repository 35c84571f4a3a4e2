"""One trial, from the import of the framework to the `Done` event."""

from __future__ import annotations

import gc
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, replace
from typing import TypeVar

from tfbench_core.contract.errors import BenchmarkError
from tfbench_core.contract.events import Done, Environment, EventWriter, Gpus
from tfbench_core.contract.protocol import Request
from tfbench_core.results import extras
from tfbench_core.settings import backends, variables
from tfbench_core.settings.allocator import TENSORFLOW_POOL
from tfbench_core.worker import forked, host, lazy_imports, memory_growth
from tfbench_core.worker.backend import Backend, framework
from tfbench_core.worker.hooks import Hooks
from tfbench_core.worker.input_files import InputFiles
from tfbench_core.worker.recorder import Recorder
from tfbench_core.worker.run import Run

_COSTLY_FAULTS = 0.15

B = TypeVar("B", bound=Backend)


def run(request: Request, events: EventWriter) -> Run[Backend]:
    recorder = Recorder(request, events)
    recorder.phases.enter("import")
    with importing(request):
        chosen = framework()
        if request.plan.takes_any_gpu and chosen.has_gpu():
            request = replace(request, scenario=request.scenario.replace(device="gpu"))
            recorder.in_effect("device", "gpu")
        hooks = Hooks(request, recorder)
    inputs = InputFiles(request, recorder.emit)
    try:
        backend: Backend = chosen.start(request, recorder, hooks)
        hooks.context = context = begin(request, recorder, backend, inputs)
        with backend.scope():
            if not hooks.run_workload():
                raise BenchmarkError(
                    f"No plugin runs workload={request.scenario.workload}. Return True from "
                    "run_workload, or name the plugin that has it with --set plugins=NAME."
                )
            finish(context)
    finally:
        inputs.stop()
    return context


@contextmanager
def importing(request: Request) -> Iterator[None]:
    gc.disable()  # collecting among a framework's millions of new objects is a fifth of its import
    # Sides that take turns are not judged on their start, and it costs more than their timing.
    with nullcontext() if request.turns is None else lazy_imports.slow_imports():
        yield
    gc.freeze()
    gc.enable()


def begin(request: Request, recorder: Recorder, backend: B, inputs: InputFiles) -> Run[B]:
    context = Run(request, recorder, backend, inputs)
    forked.require_same_modules(recorder.emit)  # A script may have changed sys.path.
    _require_same_trial(context)
    recorder.emit(Environment(backend.environment()))
    if request.scenario.device == "gpu":
        recorder.emit(Gpus(backend.pci_buses()))
    return context


def finish(context: Run[Backend]) -> None:
    """Check and report what the workload measured, up to the `Done` event."""
    recorder, backend, inputs = context.recorder, context.backend, context.inputs
    _conclude(context)
    phases = recorder.phases.seconds()
    inputs.stop()
    _look_for_a_leak(context)
    recorder.emit(Environment({"inputs": inputs.digests()}))
    inputs.report()
    backend.inspect(recorder.timeline.replay, context.turns.while_profiling)
    backend.sum_over_workers(0)
    recorder.emit(Done(asdict(recorder.measurement(phases))))
    if context.scenario.workers > 1:
        time.sleep(1)  # TensorFlow aborts a worker whose peer has left; let all report first


def _look_for_a_leak(context: Run[Backend]) -> None:
    """Extra steps are run only in our own loops, and only if no other process waits for us.

    Trials in turns are too short to judge one by one, so a comparison judges them together.
    """
    recorder, request, workload = context.recorder, context.request, context.recorder.workload
    ours = workload.built_in and not (workload.scores or request.code.is_script)
    alone = context.scenario.workers == 1
    if recorder.timeline.split()[1] and request.turns is None:
        source = context.input_check.source or context.backend.feeds.source()
        memory_growth.judge(recorder, source, recorder.timeline.replay if ours and alone else None)


def _require_same_trial(context: Run[Backend]) -> None:
    s = context.scenario
    length = s.steps, s.epochs, s.seconds
    about = (s.id, context.output_dir.name, s.batch_size, length, s.precision, s.xla)
    mark = zlib.crc32(repr(about).encode())
    if context.backend.sum_over_workers(mark) != mark * s.workers:
        raise BenchmarkError(
            "The hosts are running different scenarios, settings or trials. Start the same "
            "command on all of them, without --resume if their output folders differ."
        )


def _read_back(context: Run[Backend]) -> None:
    """Record or refuse the settings whose effect depends on what the hooks asked for."""
    request, recorder, asked_for = context.request, context.recorder, context.asked_for
    context.counting.conclude(trusted=request.code.checks_switches or "batch_size" in asked_for)
    data = recorder.setting("data")
    unread = data in ("synthetic", "custom") and "data_path" not in asked_for
    ours = recorder.workload.built_in or request.code.checks_switches
    if not ours and recorder.chose("devices") and "strategy" not in asked_for:
        recorder.unconfirmed("strategy")
    if not ours and request.code.data_owner and "data_path" in asked_for:
        recorder.in_effect("data", data)
    if context.scenario.sequence_length and "sequence_length" not in recorder.settings:
        raise BenchmarkError(
            "sequence_length did nothing: it sizes synthetic data for a model that leaves the "
            "length of its input open. Drop it."
        )
    if context.scenario.data_format and "data_format" not in recorder.settings:
        raise BenchmarkError(
            "data_format did nothing: the model's code did not read context.data_format. Drop it."
        )
    recorder.forget_unconfirmed()
    # The variable is a default for all runs, and most of them have no use for it.
    named = request.plan.data_dir and not (
        variables.read("TFBENCH_DATA_DIR") or context.scenario.init_from
    )
    if named and unread and context.scenario.data == "auto":
        why = "there is no make_dataset, so the data was synthetic"
        why = why if data == "synthetic" else "make_dataset did not read context.data_path"
        recorder.warn(f"--data-dir was not used: {why}.")


def _conclude(context: Run[Backend]) -> None:
    recorder, backend, timeline = context.recorder, context.backend, context.recorder.timeline
    recorder.phases.enter("finish")
    context.turns.finish()
    if context.ignored_seconds:
        raise BenchmarkError(
            "This workload's own loop chooses its length, so seconds did nothing. Set steps, or "
            "time the loop with context.measure or context.meter()."
        )
    for callback in backend.prepared.after_run if backend.prepared else ():
        callback()
    early, timed = timeline.split()
    if not timed and not set(recorder.metrics) - {"startup_time"}:
        raise BenchmarkError("The workload measured nothing. Call context.measure or context.time.")
    _read_back(context)
    for warning in timeline.warnings():
        recorder.warn(warning)
    growth = {}
    if timed:
        growth[memory_growth.METRIC] = memory_growth.per_step(memory_growth.points(timeline))
        recorder.attach(extras.STEP_TIMES, timeline.step_times_over())
        if context.timed_in_a_loop and recorder.setting("warmup_steps") is None:
            recorder.in_effect("warmup_steps", sum(span.window.steps for span in early))
        ran_longer = context.request.plan.open_ended and context.input_check.went_on
        if ran_longer and recorder.setting("steps"):
            recorder.in_effect("steps", max(timeline.steps, recorder.setting("steps")))
    recorder.fill_in(
        {
            **timeline.metrics(backend.replicas),
            "wall_time": time.time() - context.request.started - recorder.phases.waited,
            "peak_host_memory": host.peak_memory(),
            **growth,
            **backend.memory(),
        }
    )
    share = timeline.page_fault_share(host.peak_memory())
    if not recorder.workload.built_in:
        context.offer_input(backend.feeds.source())
    context.input_check.conclude()
    if share >= _COSTLY_FAULTS and recorder.settings.get("allocator") == "system":
        own = context.scenario.backend == backends.DEFAULT
        for_the_job = f", or {TENSORFLOW_POOL}=true for your own job" if own else ""
        # No figure, so that the trials of a result say it once.
        recorder.warn(
            f"Page faults take over {_COSTLY_FAULTS:.0%} of a step's CPU time: the system's "
            "allocator returns memory after each step, and maps it again. Try --set "
            f"allocator=pool{for_the_job}."
        )
