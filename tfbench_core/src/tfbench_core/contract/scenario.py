"""One benchmark as plain data. Its fields are the one table of settings."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any

from tfbench_core.contract.setting import (
    ACCURACY,
    COUNT,
    FLAG,
    OPTIONAL_COUNT,
    OPTIONAL_TEXT,
    SPARSITY,
    Kind,
    Setting,
    Trait,
    setting,
)

DEFAULT_STEPS = 200
DEFAULT_RUNTIME = "keras"

_STRATEGY = Kind(
    choices=("off", "one_device", "mirrored", "multi_worker_mirrored", "tpu"),
    synonyms={"none": "off", "false": "off"},
)
_PRECISION = Kind(
    choices=("fp32", "fp16", "bf16", "amp"),
    synonyms={
        "float32": "fp32",
        "float16": "fp16",
        "mixed_float16": "fp16",
        "bfloat16": "bf16",
        "mixed_bfloat16": "bf16",
    },
)
_SCORED = (Trait.ACCURACY, Trait.WATCHING)


@dataclass(frozen=True, kw_only=True)
class Pruning:
    """Magnitude pruning on a cubic schedule, counted in optimizer steps."""

    begin_step: int = setting(0, Kind(int, least=0), "Where the schedule begins")
    end_step: int = setting(100_000, COUNT, "Where the schedule ends, with a last refresh")
    initial_sparsity: float = setting(0.0, SPARSITY, "The share of zeros at the beginning")
    final_sparsity: float = setting(0.5, SPARSITY, "The share of zeros at the end")
    frequency: int = setting(100, COUNT, "Steps between refreshes of the masks")


@dataclass(frozen=True, kw_only=True)
class Scenario:
    """One benchmark, as plain data. docs/reference.md describes every setting.

    `batch_size` is per replica, `devices` is per worker, and `steps` includes `warmup_steps`.
    `options` holds the family's own settings, which are listed and overridden like the rest.
    """

    name: str
    description: str = ""
    aliases: Sequence[str] = ()
    family: str = ""  # filled in by the catalogue

    # What runs
    workload: str = setting(
        "auto",
        Kind(str),
        "One of the [workloads](#workloads), or a plugin's own",
        Trait.SHOWN,
        Trait.WORK,
    )
    backend: str = setting(
        "tensorflow",
        Kind(str),
        "The [back end](tuning.md#back-ends) beneath Keras",
        Trait.SHOWN_IF_SET,
    )
    plugins: Sequence[str] = setting(
        (), Kind(list), "Further plugins that take part in the worker, ahead of the family's own"
    )
    seed: int = setting(
        0,
        Kind(int, least=0, most=999_999),
        "Seeds Python, NumPy, TensorFlow and Keras",
        Trait.PROCESS,
    )

    # Data
    data: str = setting(
        "auto",
        Kind(str),
        "`synthetic` (one random batch, made once), a dataset such as `imagenet`, or `auto`: "
        "the plugin's own if it has one",
        Trait.SHOWN,
        Trait.WORK,
        Trait.UNSEEN,
    )
    feed: str = setting(
        "dataset",
        Kind(choices=("dataset", "cached")),
        "`dataset` draws each batch through tf.data; `cached` reuses the first one",
        Trait.LOOP,
        Trait.WORK,
    )
    cache: bool = setting(
        False,
        FLAG,
        "Keeps the data in memory after the first pass: for ImageNet, the raw records",
        Trait.UNSEEN,
    )
    data_threads: int | None = setting(
        None, OPTIONAL_COUNT, "The size of a private tf.data thread pool", Trait.UNSEEN
    )
    batch_size: int = setting(
        32, COUNT, "Examples per replica", Trait.SHOWN, Trait.WORK, Trait.UNSEEN
    )
    examples_per_batch: int | None = setting(
        None,
        OPTIONAL_COUNT,
        "What one replica's batch counts as, where [its shapes do not "
        "tell](method.md#counting-examples)",
        Trait.SHOWN_IF_SET,
        Trait.WORK,
    )
    image_size: int | None = setting(
        None,
        OPTIONAL_COUNT,
        "The side of an input image, for models that let it vary",
        Trait.WORK,
        Trait.UNSEEN,
    )
    sequence_length: int | None = setting(
        None,
        OPTIONAL_COUNT,
        "The length of an input axis that the model leaves open, for synthetic data",
        Trait.SHOWN_IF_SET,
        Trait.WORK,
    )

    # Devices
    device: str = setting(
        "auto",
        Kind(choices=("auto", "cpu", "gpu", "tpu")),
        "`auto` is a GPU if there is one",
        Trait.PROCESS,
        Trait.SHOWN,
    )
    devices: int = setting(1, COUNT, "Replicas per worker", Trait.SHOWN)
    workers: int = setting(1, COUNT, "[Worker processes](hardware.md#several-workers)", Trait.SHOWN)
    strategy: str = setting("off", _STRATEGY, "The `tf.distribute` strategy", Trait.SHOWN)
    all_reduce: str | None = setting(
        None,
        Kind(choices=("nccl", "hierarchical_copy", "ring"), optional=True),
        "`nccl` or `hierarchical_copy` when mirrored; `nccl` or `ring` on several workers",
        Trait.TRAINING,
        Trait.LOOP,
    )

    # Execution
    precision: str = setting(
        "fp32",
        _PRECISION,
        "`fp16` and `bf16` are Keras's mixed policies; `amp` is Grappler's graph rewrite",
        Trait.SHOWN,
        Trait.UNSEEN,
    )
    tf32: bool | None = setting(
        None,
        Kind(bool, optional=True),
        "Lets fp32 products round to TF32's 10 bits. TensorFlow and JAX do so on NVIDIA's Ampere "
        "and later, unless this is `false`",
        Trait.PROCESS,
        Trait.SHOWN_IF_SET,
    )
    data_format: str | None = setting(
        None,
        Kind(choices=("channels_first", "channels_last"), optional=True),
        "The layout inside ResNet50, RevNet and models that read `context.data_format`. If not "
        "set, channels come first only on a GPU whose tensor cores do not serve the precision",
    )
    loss_scale: int | str | None = setting(
        None,
        Kind(int, choices=("dynamic",), least=1, optional=True, synonyms={"off": None}),
        "A dynamic scale skips a step on all replicas when any of them overflows. A custom "
        "`train_step` must call `optimizer.scale_loss`, or it runs unscaled",
        Trait.TRAINING,
        Trait.LOOP,
        Trait.SHOWN_IF_SET,
    )
    xla: bool = setting(
        False,
        FLAG,
        "Compiles the step. On several replicas, where Keras would drop XLA, it compiles the "
        "forward and backward pass. With `amp` it is auto-clustering",
        Trait.LOOP,
        Trait.SHOWN_IF_SET,
    )
    eager: bool = setting(
        False, FLAG, "Runs op by op, with no graph", Trait.LOOP, Trait.SHOWN_IF_SET
    )
    execution: str = setting(
        "sync",
        Kind(choices=("sync", "async")),
        "`async` lets eager calls return before their work is done",
    )
    steps_per_call: int = setting(
        1,
        COUNT,
        "Steps per call into the back end; Keras calls it `steps_per_execution`",
        Trait.LOOP,
    )
    explicit_placement: bool = setting(
        False, FLAG, "Runs under `tf.device('/GPU:0')`, with no strategy", Trait.GPU
    )
    gpu_private_threads: bool = setting(
        False,
        FLAG,
        "2 private threads per GPU. `data_threads` then defaults to min(CPUs - 3 x GPUs, 8 x GPUs)",
        Trait.GPU,
        Trait.PROCESS,
    )
    persistent_batch_norm: bool = setting(
        False,
        FLAG,
        "Runs batch norm through the fused kernel, which Keras 3 does not, in cuDNN's spatial"
        " persistent mode. Not with XLA",
        Trait.GPU,
        Trait.PROCESS,
    )
    onednn: bool | None = setting(
        None,
        Kind(bool, optional=True),
        "oneDNN's CPU kernels. TensorFlow's default depends on the CPU",
        Trait.PROCESS,
    )
    intra_op_threads: int | None = setting(
        None, OPTIONAL_COUNT, "Threads that share the work of one op", Trait.PROCESS
    )
    inter_op_threads: int | None = setting(
        None, OPTIONAL_COUNT, "Threads that run ops side by side", Trait.PROCESS
    )
    allocator: str = setting(
        "system",
        Kind(choices=("system", "pool")),
        "With `pool`, freed memory stays in the process. Some experiments "
        "[switch to it](comparing.md#the-allocator)",
        Trait.PROCESS,
        Trait.SHOWN_IF_SET,
    )

    # Length
    steps: int | None = setting(
        None,
        OPTIONAL_COUNT,
        "The length of the run, warm-up included; 200 if nothing else gives it",
        Trait.LENGTH,
    )
    epochs: int | None = setting(
        None, OPTIONAL_COUNT, "The length of the run, in passes over the data", Trait.LENGTH
    )
    seconds: float | None = setting(
        None,
        Kind(float, least=0.001, optional=True),
        "The length of the run, as the time to measure for after the warm-up",
        Trait.LENGTH,
    )
    warmup_steps: int | None = setting(
        None,
        Kind(int, least=0, optional=True, synonyms={"auto": None}),
        "Steps left out of the rate. With `none` they are [found from the step "
        "times](method.md#warm-up)",
        Trait.LENGTH,
        Trait.WATCHING,
    )
    log_steps: int = setting(10, COUNT, "Steps per timed window", Trait.LENGTH, Trait.WATCHING)

    # Weights
    init_from: str | None = setting(
        None, OPTIONAL_TEXT, "[Pretrained weights](scenarios.md#pretrained-weights)", Trait.UNSEEN
    )
    pruning: Pruning | None = setting(
        None,
        Kind(bool, optional=True),
        "[Magnitude pruning](running.md#pruning), on the schedule of the `pruning.` keys",
        Trait.TRAINING,
        Trait.UNSEEN,
    )

    # Accuracy
    mode: str | None = setting(
        None,
        Kind(choices=("train", "train_and_eval", "eval"), optional=True),
        "What an [accuracy run](scenarios.md#train-to-accuracy) does",
        *_SCORED,
    )
    eval_every: int | None = setting(
        None,
        OPTIONAL_COUNT,
        "Epochs between evaluations, or steps if the run's length is in steps. There is "
        "always one at the end",
        *_SCORED,
        Trait.SCORING,
    )
    eval_examples: int | None = setting(
        None, OPTIONAL_COUNT, "Evaluates only this many examples", *_SCORED, Trait.SCORING
    )
    eval_timeout: int | None = setting(
        None,
        OPTIONAL_COUNT,
        "Seconds that `mode=eval` waits for a new checkpoint; 3600 if not set",
        *_SCORED,
    )
    top_1_min: float | None = setting(
        None,
        ACCURACY,
        "An inclusive gate on the last evaluation. A miss is `gate_failed` and exit 1, with "
        "the result saved",
        *_SCORED,
        Trait.SCORING,
    )
    top_1_max: float | None = setting(
        None, ACCURACY, "The same gate, from above", *_SCORED, Trait.SCORING
    )
    checkpoint_dir: str | None = setting(
        None,
        OPTIONAL_TEXT,
        "A local folder; if not set, `checkpoints` in the trial's folder",
        *_SCORED,
        Trait.PLACE,
    )
    checkpoint_every: int | None = setting(
        None,
        OPTIONAL_COUNT,
        "Steps between checkpoints; if not set, an epoch, and at most 1000",
        *_SCORED,
    )
    keep_checkpoints: int | None = setting(
        None, OPTIONAL_COUNT, "How many checkpoints are kept; 3 if not set", *_SCORED
    )
    export: str | None = setting(
        None, OPTIONAL_TEXT, "A folder for a SavedModel of the final weights", *_SCORED, Trait.PLACE
    )
    tensorboard: bool = setting(
        False,
        FLAG,
        "Writes accuracy and throughput scalars to `tensorboard` in the trial's folder",
        *_SCORED,
    )

    # Latency
    runtime: str | None = setting(
        None,
        OPTIONAL_TEXT,
        "What [answers the requests](latency.md): `keras`, `saved_model`, `litert`, `onnx` or a "
        "plugin's own",
        Trait.LATENCY,
        Trait.SHOWN_IF_SET,
    )
    quantize: str | None = setting(
        None,
        Kind(choices=("int8",), optional=True),
        "Quantises the export, calibrated on the dataset",
        Trait.LATENCY,
        Trait.SHOWN_IF_SET,
    )
    signature: str | None = setting(
        None,
        OPTIONAL_TEXT,
        "Which signature of an exported file is timed",
        Trait.LATENCY,
        Trait.SHOWN_IF_SET,
    )
    request_rate: float | None = setting(
        None,
        Kind(float, least=0.05, most=100_000, optional=True),
        "Requests per second, on a Poisson schedule. If not set, each follows the last",
        Trait.LATENCY,
        Trait.SHOWN_IF_SET,
        Trait.WORK,
    )
    max_error: float | None = setting(
        None,
        Kind(float, least=0, optional=True),
        "The most by which an output may differ from Keras's, in place of [the "
        "tolerance](latency.md#the-outputs)",
        Trait.LATENCY,
        Trait.WATCHING,
    )
    min_agreement: float | None = setting(
        None,
        ACCURACY,
        "A gate on the share of examples whose top class is Keras's",
        Trait.LATENCY,
        Trait.WATCHING,
    )

    options: Mapping[str, Any] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "aliases", _names(self.aliases))
        object.__setattr__(self, "plugins", _names(self.plugins))
        if isinstance(self.pruning, Mapping):
            object.__setattr__(self, "pruning", Pruning(**self.pruning))
        if self.steps is None and self.epochs is None and self.seconds is None:
            object.__setattr__(self, "steps", DEFAULT_STEPS)
        if self.workload == "accuracy" and self.mode is None:
            object.__setattr__(self, "mode", "train_and_eval")
        if self.workload == "latency" and self.runtime is None:
            object.__setattr__(self, "runtime", DEFAULT_RUNTIME)

    @property
    def id(self) -> str:
        return f"{self.family}:{self.name}"

    @property
    def settings(self) -> dict[str, Any]:
        """Every setting and option, flat and ready for JSON. `option_key` names the options."""
        flat = {key: getattr(self, key) for key in SETTINGS}
        flat["plugins"] = list(self.plugins)
        flat["pruning"] = self.pruning and asdict(self.pruning)
        return flat | {option_key(name): value for name, value in self.options.items()}

    def replace(self, **changes: Any) -> Scenario:
        """Return a copy with these changes. A key that is not a field changes an option."""
        own = {key: changes.pop(key) for key in list(changes) if key in _FIELDS}
        if own.get("seconds"):  # `seconds` replaces a length in steps or epochs
            own = {"steps": None, "epochs": None, **own}
        own["options"] = {**own.get("options", self.options), **changes}
        return replace(self, **own)


def option_key(name: str) -> str:
    """Return an option's key: its bare name, or `options.NAME` if a setting has that name too."""
    return f"options.{name}" if name in SETTINGS else name


def _names(value: Sequence[str]) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else tuple(value)


def settings_of(kind: type[Scenario | Pruning]) -> dict[str, Setting]:
    return {each.name: each.metadata["setting"] for each in fields(kind) if each.metadata}


SETTINGS = settings_of(Scenario)
_FIELDS = {each.name for each in fields(Scenario)}
