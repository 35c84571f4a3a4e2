"""The workloads `forward`, `input` and `latency` on JAX and PyTorch, which are plain calls."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

import keras

from tfbench_core.backends.keras import models
from tfbench_core.backends.portable.backend import PortableRun
from tfbench_core.contract.runtime import LoadedModel
from tfbench_core.worker.timing.timeline import Replay
from tfbench_core.workloads.latency import lookup, requests
from tfbench_core.workloads.latency.outputs import Arrays
from tfbench_core.workloads.latency.sampling import Sampling
from tfbench_core.workloads.portable.step_counter import HostCounter, finite_checks


def forward(context: PortableRun) -> None:
    model, recorder = context.spec().model, context.recorder
    recorder.read_back("steps_per_call", 1)
    flag = models.training_flag(model, False)

    def checked(x: Any) -> tuple[Any, list[Any]]:
        outputs = model(x, **flag)
        return outputs, finite_checks(outputs)

    infer = context.backend.inference(model, checked, recorder.setting("xla"))
    _time_calls(context, lambda batch: infer(keras.utils.unpack_x_y_sample_weight(batch)[0]))


def input_only(context: PortableRun) -> None:
    """Draw batches as training would, and do nothing with them."""
    context.spec()
    for key, off in (("xla", False), ("steps_per_call", 1)):  # a compiled model's own choices
        context.in_effect(key, off)
    _time_calls(context, lambda batch: ((), []))


def _time_calls(context: PortableRun, step: Callable[[Any], tuple[Any, list[Any]]]) -> None:
    """Time `step(batch)`, which returns its outputs and their `finite_checks`."""
    backend = context.backend
    batches = backend.feeds.endless(for_our_loop=True).batches()
    counter = HostCounter(context, training=False, has_loss=False)
    context.offer_input(backend.feeds.source(lambda: next(batches)))
    meter, batch = counter.meter(), next(batches)
    while not meter.finished:
        meter.begin()
        counter.see(batch)
        compiles, began = backend.compiles, time.perf_counter()
        outputs, passed = step(batch)
        counter.note(passed)
        if backend.compiles != compiles:
            counter.compiled_since(began)
        batch = next(batches)  # while the device works
        backend.keep_pace(outputs, outputs)
        meter.end()
    counter.finish()
    context.recorder.timeline.replay = Replay(lambda: step(next(batches)))


def latency(context: PortableRun) -> None:
    backend, sampling = context.backend, Sampling(context)
    xla = context.recorder.setting("xla")
    samples, names = sampling.samples(), [str(each.name) for each in sampling.signature]
    backend.refuse_tensorflow_ops(sampling.model, sampling.packed(samples[0].inputs.values()))
    context.inputs.stop()

    def load() -> LoadedModel:
        serve, facts = backend.inference(sampling.model, sampling.serve, xla), backend.facts()
        to_device, to_host = backend.to_device, backend.to_host

        def answer(request: Arrays) -> dict[str, Any]:
            outputs = serve(*[to_device(request[name]) for name in names])
            return {name: to_host(tensor) for name, tensor in outputs.items()}

        backend.keep_pace((), ())  # nothing is left running once the outputs are on the host
        return LoadedModel(
            run=answer,
            threads=facts["intra_op_threads"],
            provider=f"{backend.title} {context.device.upper()}{' compiled' if xla else ''}",
            device=context.device,
            version=facts[context.scenario.backend],
        )

    requests.run(context, lookup.runtime(context.request), load, lambda _: samples)
