"""Our own loop and the bare one in one process, a few dozen steps each in random order.

Neither then has luck of its own, so a difference of half a percent shows within a minute.
"""

from __future__ import annotations

import json
import random
import time
from typing import Any

from peers import bare, mlp

from tfbench_core.workloads.tensorflow.loops import Training

STEPS, ROUNDS, PARTS = 40, 60, 8
build_model = mlp


def run_workload(context: Any) -> bool:
    peer, training = bare(context.spec().model, context.dataset()), Training(context)
    meter = context.meter(
        steps=10**9, warmup_steps=1, window=STEPS, examples=training.counter.settle
    )

    def theirs() -> float:
        began = time.perf_counter()
        peer(STEPS)
        return time.perf_counter() - began

    def ours() -> float:
        training.loop.run(meter, meter.done + STEPS)
        return float(context.recorder.timeline.spans[-1].window.seconds)

    seconds: dict[Any, list[float]] = {theirs: [], ours: []}
    for _ in range(1 + ROUNDS * PARTS):
        for side in random.sample(list(seconds), 2):
            seconds[side].append(side())
    parts = [slice(1 + part * ROUNDS, 1 + (part + 1) * ROUNDS) for part in range(PARTS)]
    sums = [[sum(each[part]) for part in parts] for each in seconds.values()]
    context.extra("seconds", json.dumps(sums))
    return True
