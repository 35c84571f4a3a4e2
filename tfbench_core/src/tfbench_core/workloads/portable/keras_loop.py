"""Prepare a model for Keras's loops on JAX or PyTorch, where its steps are counted on the host."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import keras

from tfbench_core.backends.keras.private import Endless
from tfbench_core.backends.portable import tensorflow_code
from tfbench_core.backends.portable.backend import Portable, PortableRun
from tfbench_core.contract.errors import BenchmarkError
from tfbench_core.worker.timing.input_probe import Pull
from tfbench_core.workloads import keras_loop
from tfbench_core.workloads.portable.step_counter import HostCounter


def run(context: PortableRun) -> None:
    keras_loop.run(context, PortableLoop)


class PortableLoop(keras_loop.KerasLoop[Portable]):
    counter: HostCounter

    def _install(self) -> None:
        model, recorder = self.model, self.context.recorder
        self._require_step_for_this_backend(f"{self.kind}_step")
        model.steps_per_execution = self.per_call = recorder.setting("steps_per_call")
        model.run_eagerly = False
        self._set_jit_compile(recorder.setting("xla"))
        recorder.in_effect("eager", not recorder.setting("xla"))
        getattr(model, f"make_{self.function_name}")(force=True)
        has_loss = self.kind != "predict"
        self.counter = HostCounter(self.context, training=self.trains, has_loss=has_loss)
        setattr(model, self.function_name, self.counter.counted(getattr(model, self.function_name)))

    def pull(self, data: Endless, arguments: Sequence[Any]) -> Pull | None:
        return None if self.context.backend.stacks else lambda: next(data.live)

    def replay(
        self, function: Callable[..., Any], data: Endless, arguments: Sequence[Any], answer: Any
    ) -> Callable[[], Any]:
        def call_again() -> None:
            nonlocal arguments, answer
            arguments = self.context.backend.again(arguments, answer, lambda: next(data.live))
            answer = function(*arguments)
            self.counter.forget()

        return call_again

    def _require_step_for_this_backend(self, name: str) -> None:
        """A custom step has another signature on JAX, where it takes the state too."""
        expected = inspect.signature(getattr(keras.Model, name)).parameters
        step, title = getattr(self.model, name), self.context.backend.title
        try:
            inspect.signature(step).bind(*list(expected)[1:])
        except TypeError:
            raise BenchmarkError(
                tensorflow_code.uses_tensorflow(title)
                if "GradientTape" in step.__code__.co_names
                else f"The model's {name} is written for another back end. On {title} it takes "
                f"({', '.join(expected)})."
            ) from None
