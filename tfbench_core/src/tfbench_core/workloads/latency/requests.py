"""Load a model, check its answers, and time one request after another."""

from __future__ import annotations

import math
import random
import time
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, cycle
from typing import Any

from tfbench_core.contract.errors import BenchmarkError, Diverged
from tfbench_core.contract.events import Alive, Environment, Gpus
from tfbench_core.contract.runtime import LoadedModel, Runtime
from tfbench_core.contract.scenario import SETTINGS
from tfbench_core.contract.turns import Pace
from tfbench_core.results import extras, latencies
from tfbench_core.results.metrics import METRICS
from tfbench_core.settings import latency
from tfbench_core.settings.table import DEFAULTS
from tfbench_core.worker import finite, host
from tfbench_core.worker.backend import Backend
from tfbench_core.worker.run import Run
from tfbench_core.worker.timing.meter import Meter
from tfbench_core.worker.timing.timeline import Replay
from tfbench_core.workloads.latency import lookup, made_up
from tfbench_core.workloads.latency.outputs import Arrays, OutputCheck, Sample

_WARM_SECONDS = 0.25
_WARM_AGAIN_SECONDS = 0.002
_NEVER_COLD_SECONDS = 0.05  # beside so long a request, cold caches are nothing
_SPIN_SECONDS = 0.001  # a sleep may overshoot by about this
_FULL_LOAD = 0.95
_OF_A_REQUEST = (
    *map(latencies.metric, latencies.LEAST_REQUESTS),
    *(name for name in METRICS if name.startswith(("exp_per_second", "step", "peak_", "energy"))),
    *("load_time", "first_step_time"),
)
_clock = time.perf_counter


def run(
    context: Run[Backend],
    runtime: Runtime,
    load: Callable[[], LoadedModel],
    samples: Callable[[LoadedModel], Iterable[Sample]],
) -> None:
    recorder, check = context.recorder, OutputCheck(context.scenario, context.recorder)
    context.turns.wait_for_the_machine()
    recorder.phases.enter("load")
    began = _clock()
    loaded = load()
    loading = _clock() - began
    _read_back(context, runtime, loaded)
    recorder.phases.enter("check")
    kept: list[Arrays] = []
    took = []
    is_exported = bool(context.request.code.model_file)
    is_made_up = recorder.setting("data") == "synthetic"
    for inputs, expected, labels in samples(loaded):
        hint = made_up.on_failure(inputs, is_exported) if is_made_up and is_exported else ""
        with lookup.failing_as(f"The model does not run in {runtime.name}", hint):
            began = _clock()
            found = loaded.run(inputs)
            took.append(_clock() - began)
        check.add(expected, found, labels, hint)
        if expected is None:
            kept.append(inputs)
        recorder.emit(Alive())
    check.conclude(loaded.device)
    recorder.attach(extras.REQUEST, " ".join(sorted(str(list(a.shape)) for a in kept[0].values())))
    recorder.standard("load_time", loading + took[0])
    recorder.standard("first_step_time", took[0])
    mattering = (
        list(made_up.that_matter(loaded.run, kept[0], recorder.heartbeat)) if is_made_up else []
    )
    _time(context, loaded.run, kept)
    if mattering:
        recorder.doubt(
            _OF_A_REQUEST,
            f"The figures are in doubt: the model's work depends on the values of "
            f"{', '.join(mattering)}, which were made up. {made_up.what_to_give(is_exported)}",
        )


def _read_back(context: Run[Backend], runtime: Runtime, loaded: LoadedModel) -> None:
    if not isinstance(loaded, LoadedModel):
        raise BenchmarkError(f"A runtime's load must return a LoadedModel, not {loaded!r}.")
    recorder, s = context.recorder, context.scenario
    for key in [*recorder.settings]:  # the switches of the model that was exported
        if key in SETTINGS and not latency.acts(key, runtime):
            recorder.in_effect(key, DEFAULTS[key])
    recorder.read_back("intra_op_threads", loaded.threads)
    lost = s.device != loaded.device and "device" in context.request.overridden
    recorder.in_effect("device", loaded.device, f"{runtime.name} runs there." if lost else None)
    if loaded.device == "gpu" and runtime.export:
        recorder.emit(Gpus(host.pci_buses([0])))
    facts = {"runtime_version": loaded.version, "provider": loaded.provider}
    recorder.emit(Environment({**facts, "intra_op_threads": loaded.threads}))


def _time(context: Run[Backend], answer: Callable[[Arrays], Any], kept: Sequence[Arrays]) -> None:
    recorder, rate, requests = context.recorder, context.scenario.request_rate, cycle(kept)

    def one() -> Any:
        return answer(next(requests))

    recorder.phases.enter("warm-up")
    _repeat(one, 0 if rate else _WARM_SECONDS)
    step = _repeat(one, 0 if rate else _WARM_SECONDS / 2)
    context.offer_input(None)
    recorder.timeline.pauses_are_idle = True
    context.turns.least_seconds = min(10 * step, 0.5)
    meter = _meter(context, max(step, 1 / rate) if rate else step)
    if rate:
        took = _on_schedule(meter, answer, requests, rate, random.Random(context.scenario.seed))
    else:
        took = _back_to_back(meter, answer, requests, warms=step < _NEVER_COLD_SECONDS)
    if not finite.all_finite(one().values()):  # as a stateful model's may become
        raise Diverged("The outputs were no longer finite after the timing. There is no score.")
    recorder.timeline.replay = Replay(one)
    _record(context, took)


def _repeat(one: Callable[[], Any], seconds: float) -> float:
    """Make at least one untimed request, and return their mean time."""
    began, count = _clock(), 0
    while not count or _clock() - began < seconds:
        one()
        count += 1
    return (_clock() - began) / count


def requests_for(pace: Pace, step: float) -> int:
    """Return the requests that fill the time, or more if a higher percentile is in reach."""
    least = latencies.LEAST_REQUESTS.values()
    reached = max((n for n in least if n * step <= pace.most), default=min(least))
    return max(reached, math.ceil(pace.seconds / step))


def _meter(context: Run[Backend], step: float) -> Meter:
    s, request, rate = context.scenario, context.request, context.scenario.request_rate
    batch = context.recorder.setting("batch_size")
    warmup = max(2, round(_WARM_SECONDS / step) if rate else 0)
    warmup = warmup if s.warmup_steps is None else s.warmup_steps
    steps: int | None = None
    if s.seconds:
        steps = warmup + math.ceil(s.seconds * rate) if rate else None
    elif request.pace or request.plan.open_ended:
        pace = request.pace or latency.PACE
        steps = warmup + requests_for(pace, step)
        context.in_effect("steps", None)
        context.in_effect("seconds", pace.seconds)
    elif s.warmup_steps is None:
        warmup = min(warmup, math.ceil(((s.steps or 1) - 1) / 10))
    # Between windows the worker keeps its books, for which a request on a schedule must wait.
    window = max(s.log_steps, round(rate or 0))
    return context.meter(
        steps=steps,
        warmup_steps=warmup,
        window=window,
        window_seconds=0 if rate else 0.04,
        examples=lambda count: count * batch,
    )


def _back_to_back(
    meter: Meter, answer: Callable[[Arrays], Any], requests: Iterator[Arrays], *, warms: bool
) -> Sequence[float]:
    """Time requests in a row. With `warms`, an untimed one first undoes the pause before."""
    took, opened, ended = array("d"), 0.0, 0.0
    while not meter.finished:
        meter.begin()
        if meter.opened != opened:
            opened = ended = meter.opened
            if warms:
                _repeat(lambda: answer(next(requests)), _WARM_AGAIN_SECONDS)
        inputs, idle_since = next(requests), ended
        began = _clock()
        answer(inputs)
        ended = _clock()
        took.append(ended - began)
        meter.leave_out(began - idle_since)
        meter.end()
    return took


def _on_schedule(
    meter: Meter,
    answer: Callable[[Arrays], Any],
    requests: Iterator[Arrays],
    rate: float,
    chance: random.Random,
) -> Sequence[float]:
    """A request counts from when it was due, so a stall costs all that queue behind it."""
    took, due = array("d"), 0.0
    while not meter.finished:
        meter.begin()
        inputs, now = next(requests), _clock()
        due = (now if meter.warming else due or now) + chance.expovariate(rate)
        if due - now > _SPIN_SECONDS:
            time.sleep(due - now - _SPIN_SECONDS)
        while (began := _clock()) < due:
            pass
        answer(inputs)
        took.append(_clock() - due)
        meter.leave_out(began - now)
        meter.end()
    return took


def _record(context: Run[Backend], took: Sequence[float]) -> None:
    recorder, rate = context.recorder, context.scenario.request_rate
    spans, timed = recorder.timeline.spans, recorder.timeline.split()[1]
    counted = set(map(id, timed))
    seconds = array("d")
    for span, end in zip(spans, accumulate(span.window.steps for span in spans), strict=True):
        if id(span) in counted:
            seconds.extend(took[end - span.window.steps : end])
    recorder.fill_in(found := latencies.percentiles(seconds))
    recorder.attach(extras.LATENCIES, latencies.histogram(seconds))
    if rate and rate * sum(span.window.seconds for span in timed) >= _FULL_LOAD * len(seconds):
        recorder.doubt(
            found,
            f"The runtime cannot keep up with {rate:g} requests a second, so the queue and the "
            "latency grow with the length of the run. Lower the rate.",
        )
