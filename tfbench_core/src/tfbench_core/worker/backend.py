"""What the worker needs of a framework. `settings.backends` names the packages that offer it."""

from __future__ import annotations

import os
import platform
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from typing import Any, Protocol

from tfbench_core.contract.errors import BenchmarkError
from tfbench_core.contract.events import Failed
from tfbench_core.contract.model import ModelSpec
from tfbench_core.contract.protocol import Request
from tfbench_core.settings.backends import BACKENDS, DEFAULT, VARIABLE
from tfbench_core.worker.timing.input_probe import InputSource, Pull
from tfbench_core.worker.timing.timeline import Replay

_NO_MODEL = "This process has no Keras model and no dataset."
_chosen = [DEFAULT]


def choose(request: Request) -> None:
    """Set the variables that must precede the import of Keras."""
    _chosen[0] = os.environ[VARIABLE] = request.scenario.backend
    _package().export_variables(request)


def require_chosen(request: Request, named: str | None = None) -> None:
    """Refuse code that has chosen another back end than the trial's, unless `--set` did."""
    ours, named = request.scenario.backend, named or os.environ.get(VARIABLE)
    if named and named != ours and not request.plan.fixes_backend:
        raise BenchmarkError(
            f"The code sets {VARIABLE}={named}, but not in a plain line at the top of the file, "
            f"so the trial began on {ours}. Say which to use, as with --set backend={named}."
        )


def explain(error: BaseException) -> Failed:
    """Word an exception as the chosen back end does."""
    return _package().explain(error)


class _Package(Protocol):
    """What a back end's package offers without importing its framework."""

    def export_variables(self, request: Request) -> None: ...

    def explain(self, error: BaseException) -> Failed: ...


def _package() -> _Package:
    return import_module(BACKENDS[_chosen[0]].package)


def framework() -> Any:
    """Import the package's module `backend`, and so the framework. It has `has_gpu` and `start`."""
    return import_module(f"{BACKENDS[_chosen[0]].package}.backend")


class Supplier(Protocol):
    """Where a back end gets its model and data: from the plugins' hooks, or from a script."""

    def build_model(self, to_spec: Callable[[Any], ModelSpec]) -> Any: ...

    def make_dataset(self, split: str) -> Any: ...


class Feeds(Protocol):
    """A trial's input: the plugin's or the script's, or else a synthetic batch."""

    epoch_examples: int | None = None
    """The size of an epoch, where a hook has given it."""

    def shard(self, dataset: Any) -> Any:
        """Return this worker's share of a dataset."""
        return dataset

    def steps_per_epoch(self) -> int | None:
        """Return the steps of one pass over the data, or None if it has no end."""
        return None

    def batch_size(self) -> int | None:
        """Return the training data's batch size, if the data has been made and shows it."""
        return None

    def source(self, pull: Pull | None = None) -> InputSource | None:
        """Describe real input for the timer, which reads it through `pull` or in a second pass."""
        return None


class Backend(Protocol):
    """A framework that is set up for one trial. It reports settings in effect to the Recorder.

    The defaults suit one process on a CPU, whose calls return when their work is done.
    """

    strategy: Any = None
    replicas: int = 1
    """Over all workers."""
    calls_block: bool = True
    """Whether a step's call returns only when its work is done."""
    prepared: ModelSpec | None = None
    """The model, once something has asked for it."""

    @property
    def feeds(self) -> Feeds: ...

    def spec(self, *, fresh: bool = False) -> ModelSpec:
        raise BenchmarkError(_NO_MODEL)

    def dataset(self, split: str = "train") -> Any:
        raise BenchmarkError(_NO_MODEL)

    def environment(self) -> dict[str, Any]:
        """Return the versions and devices, for the result."""
        return {"python": platform.python_version(), "numpy": import_module("numpy").__version__}

    def pci_buses(self) -> list[str]:
        """Return the PCI addresses of the GPUs in use, by which the parent reads their power."""
        return []

    def best_layout(self) -> str:
        """Return the faster of `channels_first` and `channels_last` for this GPU and precision."""
        return "channels_last"

    def scope(self) -> AbstractContextManager[Any]:
        """Return the context that the workload runs in, such as a device scope."""
        return nullcontext()

    def sync(self) -> None:
        """Return when this worker's devices have done all the work that they were given."""
        return

    def sum_over_workers(self, number: int) -> int:
        """Every worker must call this at the same point, so it is also a barrier."""
        return number

    def leaves(self, value: Any) -> Iterable[Any]:
        """Return the tensors and numbers in a nested value."""
        return value.values() if isinstance(value, Mapping) else [value]

    def before_first_step(self) -> None:
        return

    def after_first_step(self) -> None:
        """Read back what only a step can show."""
        return

    def after_warmup(self) -> None:
        """Reset the peak of tensor memory."""
        return

    def memory(self) -> dict[str, int | None]:
        """Return the allocators' metrics, and record which allocator is in effect."""
        return {}

    def inspect(self, replay: Replay | None, pause: Callable[[float], None]) -> None:
        """After the timed part: record the model's size, and any FLOPs and profile asked for.

        A profile tells `pause` how far it is before each call, so that sides take turns in it.
        """
        return


class _NoFeeds(Feeds):
    pass


class Bare(Backend):
    """The back end of a process with no framework, such as one that times an exported model."""

    feeds: Feeds = _NoFeeds()
