"""What hooks in the worker may ask of the run that they are part of."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

from tfbench_core.contract.model import ImagePreprocessing, ModelSpec
from tfbench_core.contract.result import Window


class Meter(Protocol):
    """Times a loop. Around each call: `count = meter.begin(most)`, then `meter.end(count)`."""

    @property
    def finished(self) -> bool:
        """Whether the loop has run long enough."""

    @property
    def windows(self) -> list[Window]:
        """The timed windows so far, each with `steps`, `seconds` and `examples`."""

    @property
    def warmup_windows(self) -> list[Window]:
        """The windows that are left out of the rate."""

    def begin(self, most: int = 1) -> int:
        """Return how many steps, from 1 to `most`, the next call should run."""

    def end(self, steps: int = 1, value: Any = None) -> None:
        """Say how many it ran. `value`, such as the loss, must be finite."""

    def run(self, work: Callable[[int], Any]) -> None:
        """Run the whole loop, with one call of `work(steps)` for each window."""


class Context(Protocol):
    """The run in progress, passed to `build_model`, `make_dataset` and `run_workload`."""

    @property
    def batch_size(self) -> int:
        """Examples per step on one replica."""

    @property
    def global_batch_size(self) -> int:
        """Examples per step over all replicas and workers."""

    @property
    def device(self) -> str:
        """`cpu`, `gpu` or `tpu`."""

    @property
    def data_format(self) -> str:
        """`channels_first` or `channels_last`: the setting, or else what suits the device."""

    @property
    def strategy(self) -> Any:
        """The `tf.distribute.Strategy` in use."""

    @property
    def data_path(self) -> str | None:
        """Where the scenario's `DataSource` was found, else the value of `--data-dir`."""

    @property
    def pretrained(self) -> ImagePreprocessing | None:
        """If `init_from` leads back to a `.safetensors` file, how its weights expect images.

        The model should then be built as PyTorch builds it, and give `ModelSpec.pytorch_names`.
        """

    @property
    def output_dir(self) -> Path:
        """This trial's folder, for any files that the hook wants to leave."""

    def spec(self, *, fresh: bool = False) -> ModelSpec:
        """The model from `build_model`, compiled, with the switches applied.

        It is built once. With `fresh`, a new one takes the place of the last.
        """

    def dataset(self, split: str = "train") -> Any:
        """The dataset from `make_dataset` for `train` or `eval`: this worker's share of it."""

    def shard(self, dataset: Any) -> Any:
        """Keep this worker's share of `dataset`, early in a pipeline, where that is cheap.

        If `make_dataset` does not call this, tfbench shards the finished batches.
        """

    def epoch_size(self, examples: int) -> None:
        """Say how many examples make an epoch, when the training dataset repeats for ever."""

    def measure(self, step: Callable[[], Any], *, examples: int | None = None) -> None:
        """Time one call of `step` per step of the scenario, each on `examples`: a global batch.

        Warm-up, device syncs, progress and the standard metrics are taken care of. What `step`
        returns must be finite, or the run has diverged.
        """

    def meter(
        self,
        *,
        steps: int | None = None,
        warmup_steps: int | None = None,
        window: int | None = None,
        window_seconds: float = 0.0,
        examples: Callable[[int], int] | None = None,
    ) -> Meter:
        """The timer behind `measure`, for a loop that runs several steps per call or is not yours.

        The length, the warm-up and the steps per `window` default to the scenario's. Windows grow
        until they take `window_seconds`. `examples(steps)` is called after each window, off the
        clock, and gives the examples in it: by default a global batch per step.
        """

    def time(
        self,
        work: Callable[[], Any],
        *,
        steps: int,
        examples: int | None = None,
        warmup: bool = False,
    ) -> float:
        """Time one call of `work` as a window of `steps` steps, and return its seconds.

        For work that has no regular loop. The standard metrics come from all such windows.
        `examples` defaults to a global batch per step. What `work` returns must be finite.
        """

    def record(
        self,
        name: str,
        value: float,
        *,
        unit: str | None = None,
        better: str | None = None,
        minimum: float | None = None,
        maximum: float | None = None,
    ) -> None:
        """Add a metric. `better` is `higher` or `lower`. Outside its bounds, the gate fails."""

    def extra(self, name: str, value: str | float) -> None:
        """Attach a label to the result."""

    def in_effect(self, key: str, value: Any, reason: str | None = None) -> None:
        """Report a setting's real value. With a `reason`, it is also listed in `scaled`."""

    def warn(self, text: str) -> None:
        """Add a warning to the result."""
