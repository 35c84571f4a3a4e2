"""Patch TensorFlow and Keras to see a script draw batches, open tapes and apply updates.

What happens inside a tf.function is noted while it is traced, and reported whenever it is called.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import tensorflow as tf

from tfbench_core.backends.keras import batches
from tfbench_core.backends.tensorflow import private
from tfbench_core.scripts.custom_loop.loss_check import LossCheck, counter_variable
from tfbench_core.scripts.session import Session
from tfbench_core.worker import patching
from tfbench_core.workloads.tensorflow import step_counter

_SITES = 16

Draw = Callable[[Any], Any]
"""Takes the next batch from an iterator."""
TracedCall = Callable[[], Any]
"""Calls a traced function again, with the same arguments."""


@dataclass(eq=False)
class Work:
    """What one eager operation or one graph does. `updates` has the optimizer of each update."""

    updates: list[Any] = field(default_factory=list)
    taped: bool = False
    runs_model: bool = False
    reads: bool = False
    """It draws its own batches, inside a graph."""
    xla: bool = False
    nested: list[Work] = field(default_factory=list)
    """Graphs within it that run an unknown number of times, as in tf.cond or a loop."""
    within: Work | None = None

    @property
    def trains(self) -> bool:
        return self.taped or bool(self.updates) or any(each.trains for each in self.nested)

    @property
    def nested_updates(self) -> list[Any]:
        return [found for each in self.nested for found in (*each.updates, *each.nested_updates)]

    def add(self, inner: Work) -> None:
        self.updates += inner.updates
        self.nested += inner.nested
        self.taped |= inner.taped
        self.runs_model |= inner.runs_model
        self.reads |= inner.reads
        self.xla |= inner.xla and inner.trains


class Listener(Protocol):
    def iterates(self, iterator: Any, dataset: Any) -> None:
        """An iterator has been made."""

    def draw(self, iterator: Any, draw: Draw) -> Any:
        """The script wants a batch. Return `draw(iterator)`, or a batch in its place."""

    def traces(self) -> None:
        """A tape or an update is being traced."""

    def before(self, work: Work) -> None:
        """Training work is about to run."""

    def after(self, work: Work, replay: TracedCall | None) -> None:
        """Work has run. `replay` runs a traced call again, and is None for eager work."""


class _ThreadState(threading.local):
    tapes = 0
    """How many tapes are open."""
    site: tuple[str, int] | None = None
    """The line that opened the outermost tape, until the rows under it have been counted."""
    in_layer = in_update = False


class TrainingTracer:
    """Tells a Listener what the script does, and counts the rows that its models get under a tape.

    Rows are counted by site: a line that opens a tape, together with the first layer under it.
    """

    def __init__(self, session: Session) -> None:
        self.layers: dict[int, Any] = {}
        """The outermost layers and models that were called under a tape."""
        self.variables: dict[int, Any] = {}
        self.losses = LossCheck()
        self.saw_uneven_inputs = False
        """Whether a model's inputs led with different sizes, of which the first was counted."""
        self.strategy = tf.distribute.get_strategy()
        self._session = session
        self._listener: Listener | None = None
        self._graphs: dict[Any, Work] = {}
        self._sites: dict[Any, int] = {}
        # Lists are quicker to add to than an array.
        self._eager_rows = [[0, 0] for _ in range(_SITES)]
        self._traced_rows: Any = None
        self._thread = _ThreadState()
        self._queued: list[Work] = []
        self._inner_optimizers: list[Any] = []

    def watch_tensorflow(self, listener: Listener) -> None:
        self._listener = listener
        patching.wrap(tf.GradientTape, "__enter__", self._tape_opens)
        patching.wrap(tf.GradientTape, "__exit__", self._tape_closes)
        patching.wrap(tf.GradientTape, "gradient", self._gradient)
        patching.wrap(*private.GRAPH_CALL, self._graph_call)
        patching.wrap(private.ITERATOR, "__init__", self._iterate)
        for name in ("__next__", "get_next"):
            patching.wrap(private.ITERATOR, name, self._draw)
        patching.wrap(tf.distribute.Strategy, "run", self._run_replicas)

    def watch_keras(self, package: Any) -> None:
        """Optimizers are patched even with no listener, since an update ends the set-up."""
        is_3 = hasattr(package.optimizers.Optimizer, "apply")
        bases = [package.optimizers.Optimizer, package.mixed_precision.LossScaleOptimizer]
        bases += [] if is_3 else [package.optimizers.legacy.Optimizer]
        for base in bases:
            if hasattr(base, name := "apply" if is_3 else "apply_gradients"):
                patching.wrap(base, name, self._apply_keras_3 if is_3 else self._apply_keras_2)
        if self._listener:
            patching.wrap(package.layers.Layer, "__call__", self._layer_call)

    def rows(self) -> Any:
        """Return an array with the passes and the rows of each site so far."""
        return np.array(self._eager_rows, np.int64) + (
            0 if self._traced_rows is None else self._traced_rows.numpy()
        )

    def _is_on(self) -> bool:
        return self._listener is not None and not self._session.is_tracing_paused

    def _note(self, work: Work) -> None:
        """Report eager work at once. Keep traced work with its graph, for when that is called."""
        assert self._listener
        if tf.executing_eagerly():
            self._report(work, None)
            return
        self._of_graph(tf.compat.v1.get_default_graph()).add(work)
        if work.trains:
            self._listener.traces()

    def _of_graph(self, graph: Any) -> Work:
        if graph not in self._graphs:
            self._graphs[graph] = work = Work()
            if (outer := getattr(graph, "outer_graph", None)) and outer.building_function:
                work.within = self._of_graph(outer)
                work.within.nested.append(work)
        return self._graphs[graph]

    def _report(self, work: Work, replay: TracedCall | None) -> None:
        assert self._listener
        if threading.current_thread() is threading.main_thread():
            self._listener.after(work, replay)
        elif tf.distribute.has_strategy():
            self._queued.append(work)

    def _run_replicas(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        answer = original(*args, **kwargs)
        while self._queued:
            self._report(self._queued.pop(0), None)
        return answer

    def _tape_opens(self, original: Any, tape: Any) -> Any:
        if self._is_on():
            frame, work = sys._getframe(2), Work(taped=True)
            if not self._thread.tapes:
                self._thread.site = frame.f_code.co_filename, frame.f_lineno
            self._thread.tapes += 1
            if self._listener and tf.executing_eagerly():
                self._listener.before(work)
            self._note(work)
        return original(tape)

    def _tape_closes(self, original: Any, tape: Any, *details: Any) -> Any:
        self._thread.tapes = max(0, self._thread.tapes - 1)
        if not self._thread.tapes:
            self._thread.site = None
        return original(tape, *details)

    def _gradient(
        self, original: Any, tape: Any, target: Any, sources: Any, *args: Any, **kwargs: Any
    ) -> Any:
        if self._is_on():
            self.losses.differentiated(target, sources)
        return original(tape, target, sources, *args, **kwargs)

    def _layer_call(self, original: Any, layer: Any, /, *args: Any, **kwargs: Any) -> Any:
        if self._thread.in_layer or not self._is_on():
            return original(layer, *args, **kwargs)
        if self._thread.tapes:
            self.layers[id(layer)] = layer
            if self._thread.site is not None:
                self._count_rows([args, kwargs], id(layer))
        else:
            self._note(Work(runs_model=True))
        self._thread.in_layer = True
        try:
            return original(layer, *args, **kwargs)
        finally:
            self._thread.in_layer = False

    def _count_rows(self, inputs: Any, layer_id: int | None) -> None:
        """Count the rows of the first input under a tape, to a layer or to a traced function."""
        if not (tensors := batches.with_rows(inputs)):
            return
        first, key = tensors[0], (self._thread.site, layer_id)
        if layer_id and key not in self._sites:
            sizes = {each.shape[0] for each in batches.with_rows(inputs[0][:1]) if each.shape}
            self.saw_uneven_inputs |= len(sizes - {None}) > 1
        site = self._sites.setdefault(key, min(len(self._sites), _SITES - 1))
        self._thread.site = None
        if tf.executing_eagerly():
            self._eager_rows[site][0] += 1
            self._eager_rows[site][1] += first.shape[0]
            return
        first = first if tf.is_tensor(first) else tf.convert_to_tensor(first)
        if self._traced_rows is None:
            self._traced_rows = counter_variable(self.rows() * 0)
        where = tf.one_hot(site, _SITES, dtype=tf.int64)[:, None]
        self._traced_rows.assign_add(
            where * tf.stack([tf.constant(1, tf.int64), step_counter.rows(first)])
        )

    def _apply_keras_3(
        self, original: Any, optimizer: Any, grads: Any, *args: Any, **kw: Any
    ) -> Any:
        given = (*args, *kw.values(), None)[0]
        variables = None if given is None else list(given)
        return self._update(optimizer, variables, lambda: original(optimizer, grads, variables))

    def _apply_keras_2(
        self, original: Any, optimizer: Any, grads_and_vars: Any, *a: Any, **k: Any
    ) -> Any:
        pairs = list(grads_and_vars)
        variables = [variable for _, variable in pairs]
        return self._update(optimizer, variables, lambda: original(optimizer, pairs, *a, **k))

    def _update(self, optimizer: Any, variables: list[Any] | None, apply: Callable[[], Any]) -> Any:
        self._session.inputs.training_begins()
        wrapped = any(optimizer is each for each in self._inner_optimizers)
        if wrapped or self._thread.in_update or not self._is_on():
            return apply()
        self._inner_optimizers += filter(None, [getattr(optimizer, "inner_optimizer", None)])
        self._thread.in_update = True
        try:
            answer = apply()
        finally:
            self._thread.in_update = False
        self.losses.applied(optimizer)
        self.strategy = tf.distribute.get_strategy()
        self.variables.update(zip(map(id, variables or ()), variables or (), strict=True))
        replica = tf.distribute.has_strategy() and tf.distribute.get_replica_context()
        if not (replica and tf.get_static_value(replica.replica_id_in_sync_group)):
            self._note(Work(updates=[optimizer]))
        return answer

    def _graph_call(self, original: Any, concrete: Any, *args: Any, **kwargs: Any) -> Any:
        work = self._graphs.get(concrete.graph)
        if work is None or not self._is_on() or self._listener is None:
            return original(concrete, *args, **kwargs)
        work.xla |= private.is_compiled_by_xla(concrete)
        if self._thread.tapes and work.runs_model and self._thread.site is not None:
            self._count_rows([args, kwargs.get("tensor_inputs")], None)
        if not tf.executing_eagerly():
            if work.within and work in work.within.nested:  # A plain call runs exactly once.
                work.within.nested.remove(work)
            self._note(work)
            return original(concrete, *args, **kwargs)
        if work.trains:
            self._listener.before(work)
        answer = original(concrete, *args, **kwargs)
        self._report(work, lambda: original(concrete, *args, **kwargs))
        return answer

    def _iterate(self, original: Any, iterator: Any, *args: Any, **kwargs: Any) -> None:
        original(iterator, *args, **kwargs)
        dataset = (*args, kwargs.get("dataset"))[0]
        if self._listener and self._is_on() and dataset is not None and tf.executing_eagerly():
            self._listener.iterates(iterator, dataset)

    def _draw(self, original: Any, iterator: Any) -> Any:
        if not (self._listener and self._is_on()):
            return original(iterator)
        if not tf.executing_eagerly():
            self._note(Work(reads=True))
        elif threading.current_thread() is threading.main_thread():
            return self._listener.draw(iterator, original)
        return original(iterator)
