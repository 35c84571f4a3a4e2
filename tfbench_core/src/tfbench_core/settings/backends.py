"""The one table of back ends, which the parent reads without importing any of them."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from tfbench_core.contract.errors import how_to_add
from tfbench_core.contract.scenario import SETTINGS


@dataclass(frozen=True)
class BackendSupport:
    """What a back end supports. `worker.backend` says what `package` must offer."""

    package: str
    settings: Collection[str]
    """The settings that it supports. Any other must keep its default."""
    title: str = "TensorFlow"
    keras_only: bool = False
    """Whether tfbench drives it through Keras alone, with no training step of its own."""
    runners: Mapping[str, str] = field(default_factory=dict)
    """For a `keras_only` back end, its workloads, each with a replacement for `Workload.runner`."""
    hooks: Sequence[str] = ()
    """Modules of further default hooks."""
    scripts: str = "patch_tensorflow"
    """The module in `scripts` that patches the framework while a script runs."""
    profiles: bool = False
    compiles_by_default: bool = False
    """Whether Keras compiles its steps by default, even on a CPU."""
    gpus: str = "0"
    """A Python expression that counts its GPUs, once the back end's module is imported."""
    install: str = ""
    """How to install it. `{command}` stands for the command that adds its extra."""

    def has(self, workload: str) -> bool:
        return not self.keras_only or workload in self.runners


_PORTABLE = BackendSupport(
    "",
    (
        *("backend", "workload", "plugins", "seed", "device", "allocator"),
        *("data", "feed", "batch_size", "examples_per_batch", "image_size", "sequence_length"),
        *("precision", "tf32", "loss_scale", "data_format", "xla", "eager", "steps_per_call"),
        *("steps", "epochs", "seconds", "warmup_steps", "log_steps"),
        *("runtime", "request_rate", "max_error", "min_agreement"),
    ),
    keras_only=True,
    runners={
        "auto": "hooks:choose",
        **dict.fromkeys(("fit", "evaluate", "predict"), "portable.keras_loop:run"),
        "forward": "portable.loops:forward",
        "input": "portable.loops:input_only",
        "latency": "portable.loops:latency",
    },
    scripts="patch_portable",
)
DEFAULT = "tensorflow"
BACKENDS = {
    DEFAULT: BackendSupport(
        "tfbench_core.backends.tensorflow",
        tuple(SETTINGS),
        hooks=("workloads.pruning", "imagenet.pipeline.bad_records"),
        profiles=True,
        gpus="len(tensorflow.config.list_physical_devices('GPU'))",
        install="Install the build of TensorFlow that you use, or the usual one with {command}. If "
        "you train in another environment, give that with --python. For JAX or PyTorch, add --set "
        "backend=jax or torch.",
    ),
    "jax": replace(
        _PORTABLE,
        package="tfbench_core.backends.jax",
        title="JAX",
        compiles_by_default=True,
        gpus="len(jax.devices()) * (jax.default_backend() != 'cpu')",
        install="Run {command}. For a GPU, install jax[cuda12] too.",
    ),
    "torch": replace(
        _PORTABLE,
        package="tfbench_core.backends.torch",
        settings=(*_PORTABLE.settings, "intra_op_threads"),
        title="PyTorch",
        gpus="torch.cuda.device_count() or int(torch.backends.mps.is_available())",
        install="Install the build of torch that you use, and keras.",
    ),
}
OLDEST_PORTABLE_KERAS = (3, 8)
TF32_ERROR = 1e-5
"""A product of float32 matrices is further off than this only if it is rounded to TF32."""

VARIABLE = "KERAS_BACKEND"

LEGACY = "TF_USE_LEGACY_KERAS"


def uses_legacy(env: Mapping[str, str]) -> bool:
    """Whether `tf.keras` is Keras 2, from the package tf_keras."""
    return env.get(LEGACY) in ("true", "True", "1")


def how_to_install(name: str, python: str | None = None) -> str:
    return BACKENDS[name].install.format(command=how_to_add(name, python))


OLDEST, NEWEST = (2, 18), (2, 22)


def untested(tensorflow: object) -> str | None:
    """Return a warning if this version of TensorFlow is outside the supported range."""
    found = re.match(r"(\d+)\.(\d+)", str(tensorflow))
    if not found or OLDEST <= (int(found[1]), int(found[2])) <= NEWEST:
        return None
    return (
        f"TensorFlow {tensorflow} is outside the versions that tfbench supports, "
        f"{OLDEST[0]}.{OLDEST[1]} to {NEWEST[0]}.{NEWEST[1]}. `tfbench doctor --verify` shows "
        "whether the settings still take effect."
    )
