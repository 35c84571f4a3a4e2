"""The only module that uses the private API of Keras. Each function has a test."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import repeat
from typing import Any

import keras
from keras.src.backend import config
from keras.src.trainers import data_adapters
from keras.src.trainers.data_adapters import data_adapter_utils, get_data_adapter
from keras.src.trainers.data_adapters.data_adapter import DataAdapter

from tfbench_core.backends.keras.fit_arguments import NO_BATCHES
from tfbench_core.contract.errors import BenchmarkError

STACKS = "super_batch" in inspect.signature(DataAdapter.get_jax_iterator).parameters
"""Whether the batches of one call of several steps reach JAX as one, stacked on a new axis."""
UNSTACKED = getattr(data_adapter_utils, "PartialBatchList", list)
"""What holds them instead, where they are too few or unlike each other."""


@cache
def let_keras_take_distributed_datasets() -> None:
    """Before 3.9, it knows only those that it has distributed itself."""
    import tensorflow as tf

    known = data_adapters.is_tf_dataset
    data_adapters.is_tf_dataset = lambda x: (
        isinstance(x, tf.distribute.DistributedDataset) or known(x)
    )


def keras_mask(outputs: Any) -> Any:
    """The mask that a layer such as `Embedding(mask_zero=True)` has passed on, or None."""
    return getattr(outputs, "_keras_mask", None)


@dataclass(frozen=True)
class _Restarting:
    """A generator's batches, and then those of each successor. It can be called or iterated."""

    unread: list[Any]
    again: Callable[[], Any]

    def __iter__(self) -> Iterator[Any]:
        yield from self.unread.pop() if self.unread else self.again()

    __call__ = __iter__


def as_tf_data(x: Any, again: Callable[[], Any], **arguments: Any) -> tuple[Any, int | None]:
    """The dataset that `fit` makes of `x`, and its length if known. It can be read many times.

    `again` gives a generator's successor.
    """
    adapter = get_data_adapter(x, **arguments)

    def one_epoch() -> Iterator[Any]:
        own = get_data_adapter(x, **arguments)  # with its own workers
        own.on_epoch_begin()
        try:
            yield from own._get_iterator()
        finally:
            own.on_epoch_end()

    if hasattr(adapter, "py_dataset"):
        adapter._get_iterator = one_epoch
    elif hasattr(adapter, "generator"):  # in early releases of Keras 3, the iterator itself
        own = adapter.generator
        adapter.generator = _Restarting([own() if callable(own) else own], again)
    return adapter.get_tf_dataset(), adapter.num_batches


class Endless(DataAdapter):
    """Input that Keras's loops read as they would read `open()`, but epoch after epoch.

    `open` gives `x`, and for a generator a fresh one. With `reuses`, the first batch is all.
    It stays on the device, unless `copies` is set.
    """

    num_batches = batch_size = has_partial_batch = partial_batch_size = None

    def __init__(
        self,
        open: Callable[[], Any],
        arguments: dict[str, Any],
        *,
        reuses: bool,
        copies: bool = False,
    ) -> None:
        self._copies = copies
        self._open, self._arguments, self._reuses = open, arguments, reuses
        self.live: Iterator[Any] = iter(())
        """The iterator that was handed out last."""

    def length(self) -> int | None:
        """Of an epoch, where that is known."""
        count: int | None = self._adapter().num_batches
        return count

    def one_epoch(self) -> Iterator[Any]:
        """As NumPy arrays."""
        return _epoch(self._adapter(), "get_numpy_iterator", {})

    def batches(self) -> Iterator[Any]:
        """One by one, as this back end's loops get them."""
        is_jax = keras.config.backend() == "jax"
        return self.get_jax_iterator() if is_jax else self.get_torch_dataloader()

    def get_jax_iterator(self, **options: Any) -> Iterator[Any]:
        return self._epochs("get_jax_iterator", options)

    def get_torch_dataloader(self) -> Iterator[Any]:
        return self._epochs("get_torch_dataloader", {})

    def _adapter(self) -> Any:
        return get_data_adapter(self._open(), **self._arguments)

    def _epochs(self, read: str, options: dict[str, Any]) -> Iterator[Any]:
        def batches() -> Iterator[Any]:
            adapter = self._adapter()
            while True:
                yield from _epoch(adapter, read, options)
                adapter = self._adapter() if hasattr(adapter, "generator") else adapter

        self.live = self._reused(options.get("super_batch")) if self._reuses else batches()
        return self.live

    def _reused(self, stacked: int | None) -> Iterator[Any]:
        def placed(array: Any) -> Any:
            tensor = keras.ops.convert_to_tensor(array)
            return keras.ops.stack([tensor] * stacked) if stacked else tensor

        first = next(self.one_epoch())

        def batch() -> Any:
            return keras.tree.map_structure(lambda a: a if a is None else placed(a), first)

        return (batch() for _ in repeat(None)) if self._copies else repeat(batch())


def _epoch(adapter: Any, read: str, options: dict[str, Any]) -> Iterator[Any]:
    adapter.on_epoch_begin()
    try:
        empty = True
        for batch in getattr(adapter, read)(**options):
            empty = False
            yield batch
    finally:
        adapter.on_epoch_end()
    if empty:
        raise BenchmarkError(NO_BATCHES)


def find_home_again() -> None:
    """Keras finds and creates its folder on import, and a forked worker has a view of its own."""
    home = os.path.expanduser("~")
    usual = os.path.join(home if os.access(home, os.W_OK) else "/tmp", ".keras")
    config._KERAS_DIR = os.environ.get("KERAS_HOME", usual)
    with suppress(OSError):
        os.makedirs(config._KERAS_DIR, exist_ok=True)
