"""Time a loop of many small calls to Keras as that loop: a step lasts from one call to the next."""

from __future__ import annotations

from inspect import BoundArguments
from typing import Any

from tfbench_core.backends.keras import models
from tfbench_core.backends.keras.fit_arguments import FitArguments
from tfbench_core.backends.keras.protocols import KerasRun
from tfbench_core.scripts import script_run
from tfbench_core.scripts.job import loops
from tfbench_core.scripts.job.sampler import Sampler
from tfbench_core.scripts.job.timer import StepTimer
from tfbench_core.scripts.keras_call import call_arguments
from tfbench_core.worker import finite

_MOST_STEPS = 8


def is_small(call: BoundArguments) -> bool:
    """Whether the call is on arrays, and so short that setting it up may be most of its time."""
    given = call.arguments
    data = FitArguments(x=given["x"], batch_size=given["batch_size"])
    if data.is_batched or given["x"] is None:
        return False
    return (data.batches or 0) * len(call_arguments.epochs(given)) <= _MOST_STEPS


class SmallCalls:
    def __init__(
        self, sampler: Sampler, context: KerasRun, name: str, call: BoundArguments
    ) -> None:
        self._sampler, self._context, self._model = sampler, context, call.arguments["self"]
        self._examples = self._largest = 0
        why = "the script calls Keras anew for each step"
        switches = {"xla": bool(self._model.jit_compile), "eager": bool(self._model.run_eagerly)}
        fixed = switches | {"steps_per_call": 1, "batch_size": None, "feed": "dataset"}
        script_run.refuse_overrides(sampler.session, {k: (v, why) for k, v in fixed.items()})
        for key, value in {"workload": name, "steps_per_call": 1, **switches}.items():
            context.in_effect(key, value)
        loop = loops.running[-1].site
        script_run.record_location(context, f"the loop around {name}", loop.file, loop.line)
        self.timer = StepTimer(context, sampler.clock.periodic, self._count, self._conclude)

    def run(self, original: Any, call: BoundArguments) -> Any:
        self._sampler.watch(*loops.running)
        if not self._sampler.clock.running:
            self._sampler.begin_epoch(self.timer)
        answer, given = original(*call.args, **call.kwargs), call.arguments
        losses = getattr(answer, "history", {}).get("loss", ())
        if not finite.all_finite(losses):
            step = self.timer.done + 1
            raise self._context.recorder.diverged(f"The loss is not finite at step {step}.")
        data = FitArguments(x=given["x"])
        rows = 0 if data.is_batched else int(data.rows * (1 - given.get("validation_split", 0)))
        epochs = len(call_arguments.epochs(given))
        examples = self._context.scenario.examples_per_batch or rows * epochs
        self._examples, self._largest = self._examples + examples, max(self._largest, examples)
        self._sampler.step(1)
        return answer

    def _count(self, steps: int) -> int:
        examples, self._examples = self._examples, 0
        return examples

    def _conclude(self) -> list[Any]:
        recorder = self._context.recorder
        recorder.in_effect("batch_size", self._largest)
        recorder.model["parameters"] = sum(map(models.size, self._model.weights))
        return [self._model]
