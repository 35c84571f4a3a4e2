"""What is measured: the model and its data, on their replicas."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from tfbench_core.backends.keras import building, models
from tfbench_core.backends.keras import switches as keras_switches
from tfbench_core.backends.tensorflow import errors, switches, weights
from tfbench_core.backends.tensorflow.feeds import TensorFlowFeeds
from tfbench_core.backends.tensorflow.strategies import Replicas
from tfbench_core.contract.errors import BenchmarkError
from tfbench_core.contract.model import ModelSpec
from tfbench_core.contract.protocol import Request
from tfbench_core.worker.backend import Supplier
from tfbench_core.worker.recorder import Recorder


class ModelAndData(Replicas):
    def __init__(
        self, request: Request, recorder: Recorder, hooks: Supplier, strategy: Any
    ) -> None:
        super().__init__(request.scenario, strategy)
        self.request, self.recorder = request, recorder
        self.feeds = TensorFlowFeeds(
            self, recorder, hooks.make_dataset, self.unprepared_spec, request
        )
        self.prepared: ModelSpec | None = None
        self.came_compiled = False
        self.uneven_batches = False
        """Whether a batch's tensors lead with different sizes."""
        self._hooks = hooks
        self._unprepared: ModelSpec | None = None

    def spec(self, *, fresh: bool = False) -> ModelSpec:
        if fresh:
            self.prepared = None
        if self.prepared is None:
            with self.strategy.scope():
                spec = self.build_model()
                if self.scenario.init_from:
                    weights.load(spec, self.scenario.init_from, self.request.plan.data_dir)
                    self.recorder.in_effect("init_from", self.scenario.init_from)
                quiet = self.request.plan.stands_in and "precision" not in self.request.overridden
                switches.apply(self.scenario, self.recorder, spec.model, quiet=quiet)
            keras_switches.read_keras(self.scenario, self.recorder, spec.model)
            self.prepared = spec
        return self.prepared

    def build_model(self) -> ModelSpec:
        """A new model from the hooks, in the current scope, with no switches applied."""
        return models.compile_spec(models.as_spec(self._hooks.build_model(self._to_spec)))

    def _to_spec(self, answer: Any) -> ModelSpec:
        self.came_compiled = not isinstance(answer, ModelSpec)
        self._unprepared = spec = models.compile_spec(models.as_spec(answer))
        building.build(spec, self.feeds.first_batch, self.scenario.batch_size)
        _require_our_scope(spec.model)
        return spec

    def unprepared_spec(self) -> ModelSpec:
        """Return the model even while it is being built, for a dataset that depends on it."""
        return self.prepared or self._unprepared or self.spec()

    def dataset(self, split: str = "train") -> Any:
        return self.feeds.dataset(split)


def _require_our_scope(model: Any) -> None:
    """Under another strategy, the result would name devices that the model does not use."""
    extended = tf.distribute.get_strategy().extended
    variables = (w if isinstance(w, tf.Variable) else w.value for w in model.trainable_weights)
    if not all(map(extended.variable_created_in_scope, variables)):
        raise BenchmarkError(errors.OTHER_STRATEGY)
