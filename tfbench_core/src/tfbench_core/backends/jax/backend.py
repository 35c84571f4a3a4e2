"""JAX, whose calls return before their work is done, on a CPU too."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import chain, islice
from typing import Any

import jax
import keras
import numpy as np

from tfbench_core.backends.keras import private
from tfbench_core.backends.portable.backend import Portable, See
from tfbench_core.contract import limits
from tfbench_core.contract.protocol import Request
from tfbench_core.worker.backend import Supplier
from tfbench_core.worker.recorder import Recorder

_COMPILED = "/jax/core/compile/backend_compile_duration"


class Jax(Portable):
    calls_block = False

    def __init__(self, request: Request, recorder: Recorder, hooks: Supplier) -> None:
        super().__init__(request, recorder, hooks)
        self._last: Any = None
        self._sign: Any = None
        self._ahead: dict[Any, tuple[Any, list[Any]]] = {}
        jax.monitoring.register_event_duration_secs_listener(self._hear)

    @classmethod
    def configure(cls, request: Request) -> None:
        super().configure(request)
        if (tf32 := request.scenario.tf32) is not None and has_gpu():
            jax.config.update("jax_default_matmul_precision", "high" if tf32 else "highest")

    def _hear(self, event: str, *_: Any, **__: Any) -> None:
        self.compiles += event == _COMPILED

    def device(self) -> str:
        return "cpu" if jax.default_backend() == "cpu" else "gpu"

    def facts(self) -> dict[str, Any]:
        name = "CPU:0" if self.device() == "cpu" else jax.devices()[0].device_kind
        threads = len(limits.allowed_cpus())
        return {"jax": jax.__version__, "devices": [name], "intra_op_threads": threads}

    @property
    def stacks(self) -> bool:
        return private.STACKS and self.recorder.settings.get("steps_per_call", 1) > 1

    def call(self, function: Any, arguments: Sequence[Any], see: See) -> tuple[Any, Any]:
        state, batches = arguments
        stacks = self.stacks

        def shown(batch: Any) -> Any:
            if stacks and isinstance(batch, private.UNSTACKED):
                for each in batch:
                    see(each, False)
            else:
                see(batch, stacks)
            return batch

        source, ready = self._ahead.pop(function, (None, []))
        answer = function(state, map(shown, chain(ready if source is batches else (), batches)))
        # Keras fetches the next batch while this one is worked on, so a window must end after that.
        self._ahead[function] = batches, list(islice(batches, 1))
        self.keep_pace(answer, answer[0])
        return answer, answer[0]

    def keep_pace(self, answer: Any, outputs: Any) -> None:
        """Wait for the call before, as a long loop does once JAX's queue is full.

        A window that began with an empty queue would else be some percent too quick on a CPU.
        """
        _wait(self._sign)
        self._last, self._sign = answer, next(iter(jax.tree.leaves(outputs)), None)

    def sync(self) -> None:
        """Wait for the last call, or in a plugin's own loop, for every live array."""
        for array in jax.live_arrays() if self._last is None else jax.tree.leaves(self._last):
            _wait(array)

    def again(
        self, arguments: Sequence[Any], answer: Any, more: Callable[[], Any]
    ) -> Sequence[Any]:
        return answer[1], arguments[1]

    def inference(self, model: Any, function: Callable[..., Any], xla: bool) -> Callable[..., Any]:
        variables = model.variables
        values = [variable.value for variable in variables]

        def pure(state: list[Any], *inputs: Any) -> Any:  # else the weights would be constants
            with keras.StatelessScope(state_mapping=list(zip(variables, state, strict=True))):
                return function(*inputs)

        run = jax.jit(pure) if xla else pure
        return lambda *inputs: run(values, *inputs)

    def shapes(self, batch: Any) -> tuple[Any, ...]:
        return tuple([each.shape for each in jax.tree.leaves(batch)])

    def to_host(self, tensor: Any) -> Any:
        return np.asarray(tensor)

    def settle(self, model: Any) -> None:
        model.jax_state_sync()

    def peak_device_memory(self) -> int | None:
        """It cannot be reset after the warm-up, so it is not given beside another back end's."""
        if self.request.flags.keras_loops:
            return None
        peak: int | None = (jax.devices()[0].memory_stats() or {}).get("peak_bytes_in_use")
        return peak


def _wait(array: Any) -> None:
    """An array that a later call has consumed is gone, and that call's answer stands for it."""
    if isinstance(array, jax.Array) and not array.is_deleted():
        array.block_until_ready()


def has_gpu() -> bool:
    return bool(jax.default_backend() != "cpu")


KIND = Jax
start = Jax.start
