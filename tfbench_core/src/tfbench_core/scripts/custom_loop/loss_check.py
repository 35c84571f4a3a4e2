"""Check the losses that a script's own loop trains on, which only its tapes get to see."""

from __future__ import annotations

import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import tensorflow as tf

from tfbench_core.backends.keras import loss_scale
from tfbench_core.worker import finite


def counter_variable(zeros: Any) -> Any:
    """Create a variable in another thread, where no graph and no strategy is open."""
    with ThreadPoolExecutor() as other:
        return other.submit(tf.Variable, zeros, trainable=False).result()


def _passes(loss: Any, is_scaled: bool) -> Any:
    """Each element is a loss. A scaled one may overflow by design, but must not be NaN."""
    if is_scaled:
        return tf.logical_not(tf.reduce_any(tf.math.is_nan(loss)))
    return tf.reduce_all(finite.passes(loss, is_scalar=True))


def _size(loss: Any) -> Any:
    size = tf.abs(tf.cast(loss, tf.float32))
    return tf.reduce_sum(size) if loss.shape.rank else size


class LossCheck:
    """A loss counts once an update follows it, so a loop may skip its own bad batches."""

    def __init__(self) -> None:
        self._pending = threading.local()
        self._eager: list[tuple[Any, bool]] = []
        self._traced: Any = None
        """A variable with the number of bad losses in traced steps, and the sum of all of them."""
        self._eager_sum = 0.0

    def differentiated(self, target: Any, sources: Any) -> None:
        """Keep the latest loss of each model, since a GAN takes two gradients before an update."""
        weight = sources[0] if isinstance(sources, list | tuple) and sources else sources
        is_loss = isinstance(target, tf.Tensor) and target.shape.rank in (0, 1)
        if is_loss and not tf.executing_eagerly():  # A vectorised body never runs as it is traced.
            is_loss = not any("parallel_for" in each.filename for each in traceback.extract_stack())
        if is_loss:
            vars(self._pending)[str(id(weight)) if hasattr(weight, "assign") else ""] = target

    def applied(self, optimizer: Any) -> None:
        pending, is_scaled = vars(self._pending), bool(loss_scale.of(optimizer))
        while pending:
            loss = pending.popitem()[1]
            if not tf.is_symbolic_tensor(loss):
                self._eager.append((loss, is_scaled))
            elif not tf.executing_eagerly() and loss.graph is tf.compat.v1.get_default_graph():
                if self._traced is None:
                    self._traced = counter_variable([0.0, 0.0])
                is_bad = tf.where(_passes(loss, is_scaled), 0.0, 1.0)
                self._traced.assign_add(tf.stack([is_bad, _size(loss)]))

    def total(self) -> float:
        """Return the sum of the sizes of all losses so far. It waits for the devices."""
        traced = 0.0 if self._traced is None else self._traced.numpy()[1]
        return float(traced) + self._eager_sum + self._unchecked_sum()

    def _unchecked_sum(self) -> float:
        return sum(float(_size(loss)) for loss, _ in self._eager)

    def all_finite(self, *, keeps_total: bool) -> bool:
        """Check the losses since the last call. It waits for the devices."""
        self._eager_sum += self._unchecked_sum() if keeps_total else 0.0
        losses, self._eager = self._eager, []
        failures = 0 if self._traced is None else self._traced.numpy()[0]
        return not failures and all(_passes(*each) for each in losses)

    def reset(self) -> None:
        self._eager, self._eager_sum = [], 0.0
        if self._traced is not None:
            self._traced.assign([0.0, 0.0])
