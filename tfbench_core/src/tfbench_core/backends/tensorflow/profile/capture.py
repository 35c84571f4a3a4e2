"""Run a step under the profiler, after the timed part, and record what the trace says."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfbench_core.backends.tensorflow import runtime
from tfbench_core.backends.tensorflow.model_and_data import ModelAndData
from tfbench_core.backends.tensorflow.profile import layer_annotations, layers, stages
from tfbench_core.backends.tensorflow.profile.trace import CALL, SECOND, Calls, Trace
from tfbench_core.contract.profile import Profile
from tfbench_core.results import extras
from tfbench_core.worker.timing.timeline import Replay

_LEAST_CALLS, _MOST_CALLS = 3, 100
_SECONDS = 0.6
_EVERY_OP = 3  # below this tracer level, quick ops leave no event
_TOP_OPS = 10
_NO_KERNELS = (
    "The profile has none of the GPU's kernels, so there are no times by layer. TensorFlow needs "
    "the library CUPTI for them, and the permission to read the GPU's counters."
)


class CapturedProfile:
    """Profiles `replay`. `pause` gets the progress before each call, and may wait for a turn."""

    def __init__(
        self, backend: ModelAndData, replay: Replay, pause: Callable[[float], None]
    ) -> None:
        self._backend, self._replay = backend, replay
        self._folder = Path(backend.request.folder, "profile")
        self._call_seconds: list[float] = []
        options = tf.profiler.experimental.ProfilerOptions(host_tracer_level=_EVERY_OP)
        with (
            tf.profiler.experimental.Profile(str(self._folder), options),
            layer_annotations.eager_spans(),
        ):
            while self._progress < 1:
                pause(self._progress)
                try:
                    self._call()
                except Exception:  # a loop of the user's own may have no more data
                    if not self._call_seconds:
                        raise
                    break
            pause(1.0)

    @property
    def _progress(self) -> float:
        calls = len(self._call_seconds)
        if self._backend.workers > 1:  # all workers must make the same number of calls
            return calls / _LEAST_CALLS
        return min(
            calls / _LEAST_CALLS, max(calls / _MOST_CALLS, sum(self._call_seconds) / _SECONDS)
        )

    def _call(self) -> None:
        began = time.perf_counter()
        with tf.profiler.experimental.Trace(CALL, step_num=len(self._call_seconds), _r=1):
            self._replay.run()
            runtime.sync(self._backend.scenario, self._backend.strategy)
        self._call_seconds.append(time.perf_counter() - began)

    def read(self, flops: Mapping[str, float]) -> Profile:
        trace, source = Trace(self._folder), self._backend.feeds.given
        has_only_launches = self._backend.scenario.device == "gpu" and not trace.devices
        if has_only_launches:
            self._backend.recorder.warn(_NO_KERNELS)
        elif found := _top_ops(trace):
            self._backend.recorder.attach(extras.TOP_OPS, found)
        # Skip the first calls, which used batches that were prefetched while the profiler started.
        early = sum(
            sum(self._call_seconds[: n + 1]) < sum(self._call_seconds) / 4
            for n in range(len(self._call_seconds))
        )
        calls = Calls(trace, min(early, len(self._call_seconds) // 2), len(self._call_seconds))
        steps = calls.count * self._replay.steps
        rows, fused = ([], 0.0) if has_only_launches else layers.read(trace, calls, steps, flops)
        return Profile(
            step=calls.total / SECOND / steps,
            layers=rows,
            stages=[] if source is None else stages.read(trace, calls, steps, source),
            fused_share=fused,
        )


def _top_ops(trace: Trace) -> list[dict[str, Any]]:
    """Return `{op, share, calls}` for the op types that took most time, summed over threads."""
    times, calls = Counter[str](), Counter[str]()
    for event in trace.ops():
        times[str(event.type)] += event.end - event.start
        calls[str(event.type)] += 1
    return [
        {"op": name, "share": spent / times.total(), "calls": calls[name]}
        for name, spent in times.most_common(_TOP_OPS)
        if spent
    ]
