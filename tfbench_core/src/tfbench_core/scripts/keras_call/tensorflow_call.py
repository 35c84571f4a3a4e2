"""A script's timed call to Keras, on TensorFlow."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from typing import Any

import tensorflow as tf

from tfbench_core.backends.keras import models
from tfbench_core.backends.tensorflow.backend import TensorFlow, TfRun
from tfbench_core.scripts import script_run
from tfbench_core.scripts.keras_call.timed_call import TimedCall
from tfbench_core.scripts.session import Session
from tfbench_core.worker.timing.timeline import Replay
from tfbench_core.workloads.tensorflow import loops
from tfbench_core.workloads.tensorflow.keras_loop import TensorFlowLoop


def begin_run(
    session: Session, strategy: Any, *, model: Any, data: Any, batch_size: int | None
) -> TfRun:
    device = "gpu" if tf.config.list_logical_devices("GPU") else "cpu"
    return script_run.begin(
        session,
        partial(TensorFlow, strategy=strategy),
        model=model,
        data=data,
        batch_size=batch_size,
        device="tpu" if isinstance(strategy, tf.distribute.TPUStrategy) else device,
        devices=strategy.num_replicas_in_sync,
    )


class TensorFlowCall(TimedCall[TensorFlow]):
    def _replicas(self) -> int:
        return int(self._model.distribute_strategy.num_replicas_in_sync)

    def _only_keras_reads(self) -> bool:
        is_distributed = isinstance(self._arguments["x"], tf.distribute.DistributedDataset)
        return is_distributed or super()._only_keras_reads()

    def _begin_run(self, batch_size: int | None) -> TfRun:
        strategy, x = self._model.distribute_strategy, self._input.x
        if self._session.request.scenario.workload == "input":  # It reads whole batches.
            strategy = tf.distribute.get_strategy()
            batch_size = batch_size and batch_size * self._replicas()
        context = begin_run(
            self._session, strategy, model=self._model, data=self._input, batch_size=batch_size
        )
        if not isinstance(x, tf.data.Dataset | tf.distribute.DistributedDataset):
            context.backend.feeds.fed_to_keras = x
        return context

    def _prepare_model(self) -> TensorFlowLoop:
        return TensorFlowLoop(self.context, self._name)

    def _steps_in_last_call(self) -> int:
        steps, per_epoch = self._loop.per_call, self._epochs.callback_list.params.get("steps")
        if steps > 1 and not per_epoch:  # Any call may be the short last one of its epoch.
            return self._loop.counter.steps_run() - self._epochs.timer.done
        # Keras 3 runs a whole call even past steps_per_epoch, as long as there is data.
        if per_epoch and (models.is_legacy(self._model) or not self._stated_steps):
            steps = max(1, min(steps, per_epoch - self._epochs.call_began_at))
        return steps

    def _time_input_alone(self) -> None:
        loops.input_only(self.context)

    def _one_batch(self) -> Any:
        return tf.data.Dataset.from_tensors(self.context.backend.feeds.first_batch()).repeat()

    def _replay(self) -> Replay:
        def call_again() -> None:
            function = getattr(self._model, self._loop.function_name)
            try:
                function(self._epochs.live_iterator)
            except self._loop.RAN_OUT:
                with suppress(*self._loop.RAN_OUT):  # A generator can be read only once.
                    function(iter(self.context.backend.feeds.endless()))

        return Replay(call_again, self._loop.per_call)
