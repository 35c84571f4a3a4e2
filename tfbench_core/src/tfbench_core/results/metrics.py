"""The one table of tfbench's own metrics: each one's unit, direction and meaning."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Literal

from tfbench_core.contract.job import JOB_TIME, RATE_IN_STEPS
from tfbench_core.contract.result import HEADLINE


@dataclass(frozen=True)
class Definition:
    unit: str | None
    better: Literal["higher", "lower"] | None
    meaning: str = ""
    shown: Literal["always", "unless zero", "in detail"] = "always"
    """When `run` prints it. `show` prints them all."""
    in_turns: bool = True
    """Whether it can be measured in turns. Starting beside other processes would distort some."""
    is_total: bool = False
    """Whether it is a total over the run, so that compared sides must run the same steps."""

    @property
    def in_a_fork(self) -> bool:
        """Whether a worker that was forked after the import measures it as a fresh one would."""
        return self.in_turns and self.unit != "bytes"

    @property
    def at_any_length(self) -> bool:
        return self.in_turns and not self.is_total


ACCURACY, ORIGINAL_ACCURACY = "request_accuracy", "original_accuracy"
MACHINE_SPEED = "machine_speed"
_RATE = "examples/s"
METRICS = {
    HEADLINE: Definition(
        _RATE,
        "higher",
        "The headline: examples per second over all replicas, without the warm-up. For a script, "
        "over [its whole job](scripts.md#what-is-timed)",
    ),
    RATE_IN_STEPS: Definition(
        _RATE, "higher", "A script's steps alone, with their input and the callbacks of each batch"
    ),
    JOB_TIME: Definition(
        "s",
        "lower",
        "A script's projected time, from its first line to the end of its last training call. "
        "Null for a job with no known end",
        "in detail",
    ),
    "exp_per_second_per_replica": Definition(_RATE, "higher", "The same, per replica", "in detail"),
    "avg_exp_per_second": Definition(
        _RATE, "higher", "Over all steps, tracing included", "in detail", in_turns=False
    ),
    "steps_per_second": Definition(
        "steps/s", "higher", "Timed steps over timed seconds", "in detail"
    ),
    "step_time_p50": Definition(
        "s", "lower", "The median time of a step, [over steps, calls or windows](method.md#windows)"
    ),
    "step_time_p90": Definition(
        "s", "lower", "Its 90th percentile; null with fewer than 10 values", "in detail"
    ),
    "step_time_p99": Definition("s", "lower", "Its 99th percentile; null with fewer than 100"),
    "latency_p50": Definition("s", "lower", "The median time of [a request](latency.md)"),
    "latency_p90": Definition("s", "lower", "Its 90th percentile; null below 64 requests a trial"),
    "latency_p99": Definition("s", "lower", "Its 99th percentile; null below 662"),
    "load_time": Definition("s", "lower", "Loading a model into its runtime, and a first request"),
    "output_error": Definition(None, "lower", "The largest difference from Keras's outputs"),
    "top_1_agreement": Definition(
        "fraction", "higher", "The share of examples whose top class is Keras's"
    ),
    ACCURACY: Definition(
        "fraction", "higher", "The share of labelled requests whose top class is right"
    ),
    ORIGINAL_ACCURACY: Definition(
        "fraction", None, "The same, of the Keras model before its export"
    ),
    "checked_examples": Definition(
        "count", None, "The examples behind the error and the agreement"
    ),
    "first_step_time": Definition(
        "s", "lower", "The first call: tracing, compiling and running", in_turns=False
    ),
    "compilation_time": Definition(
        "s", "lower", "On JAX and PyTorch, all the calls that compiled something", in_turns=False
    ),
    "startup_time": Definition(
        "s", "lower", "From the start of the process to the first step", in_turns=False
    ),
    "wall_time": Definition(
        "s", "lower", "From the start of the process to the workload's end", in_turns=False
    ),
    "examples": Definition("count", None, "Examples timed", "in detail"),
    "warmup_steps": Definition("count", None, "Steps left out"),
    "retraces": Definition(
        "count",
        "lower",
        "Times that the step was traced again, or that XLA compiled it for another shape",
        "unless zero",
        is_total=True,
    ),
    "skipped_steps": Definition(
        "count", "lower", "Updates that dynamic loss scaling skipped", "unless zero", is_total=True
    ),
    "peak_host_memory": Definition("bytes", "lower", "The worker's peak resident size"),
    "peak_device_memory": Definition(
        "bytes", "lower", "The largest peak on any accelerator after the warm-up; null on a CPU"
    ),
    "peak_tensor_memory": Definition(
        "bytes",
        "lower",
        "The most that tensors took after the warm-up. On a CPU it needs `allocator=pool`",
    ),
    "page_faults_per_step": Definition(
        "count", "lower", "Pages that the system had to map, per timed step", "in detail"
    ),
    "memory_growth_per_step": Definition(
        "bytes",
        "lower",
        "Resident memory gained per step, late in the timed steps. See [leaks](diagnose.md#leaks)",
        "in detail",
    ),
    MACHINE_SPEED: Definition(
        None,
        None,
        "How fast the machine did [a fixed piece of work](comparing.md#compare) during the trial",
        "in detail",
    ),
    "energy_per_example": Definition(
        "J", "lower", "From the GPUs' [energy counters](hardware.md#gpu-readings)", in_turns=False
    ),
    "gpu_utilisation": Definition(
        "fraction", "higher", "The share of the time in which a kernel ran", in_turns=False
    ),
    "gpu_clock": Definition("MHz", None, "The mean clock of the GPUs' cores", in_turns=False),
    "gpu_throttled": Definition(
        "fraction",
        "lower",
        "The share of the time in which power or heat held the clock down",
        "unless zero",
        in_turns=False,
    ),
    "gpu_other_processes": Definition(
        "count", "lower", "The most processes of others on one of the GPUs", "unless zero"
    ),
    "epoch_time": Definition(
        "s", "lower", "A script's epoch at the measured rate, without validation and its end"
    ),
    "validation_time": Definition(
        "s",
        "lower",
        "One validation of a script",
        in_turns=False,
    ),
    "between_epochs_time": Definition(
        "s",
        "lower",
        "What a script's own loop does between epochs, if it runs no model there",
        in_turns=False,
    ),
    "iterator_stall_time": Definition(
        "s",
        "lower",
        "What an epoch loses, on average, to [closing iterators](scripts.md#iterator-stalls)",
        "in detail",
        in_turns=False,
    ),
    "sparsity": Definition("fraction", None, "The share of zeros in the pruned kernels at the end"),
    "accuracy_top_1": Definition(
        "fraction", "higher", "From the last evaluation. A tie goes to the lowest class"
    ),
    "accuracy_top_5": Definition("fraction", "higher", "The same, for the best five classes"),
    "top_1_train_accuracy": Definition(
        "fraction", "higher", "Over the last epoch, or else the last stretch of training"
    ),
    "eval_examples": Definition("count", None, "Examples in the last evaluation"),
    "eval_exp_per_second": Definition(
        _RATE, "higher", "Evaluation's rate, without its first batch", in_turns=False
    ),
    "time_to_target": Definition(
        "s",
        "lower",
        "From the first step to the end of the first evaluation that met `top_1_min`",
        in_turns=False,
    ),
}
RATES = (HEADLINE, "exp_per_second_per_replica", "steps_per_second", RATE_IN_STEPS, JOB_TIME)
"""These are all wrong if the timed steps were not typical."""
ACCURACIES = ("accuracy_top_1", "accuracy_top_5", "time_to_target")
"""These are valid only on held-out data, and only for the code that trained the weights."""

# For a metric that was recorded without a direction, these names imply one.
_HIGHER = re.compile(r".*_per_sec(ond)?|(.*_)?accuracy(_top_\d+)?")
_LOWER = re.compile(r".*_(time|memory)")


def definition(name: str) -> Definition:
    """Return the metric's row in the table, or else one whose direction follows from its name."""
    if name in METRICS:
        return METRICS[name]
    if _HIGHER.fullmatch(name):
        return Definition(None, "higher", in_turns=False)
    return Definition(None, "lower" if _LOWER.fullmatch(name) else None, in_turns=False)


def is_a_speed(unit: str | None) -> bool:
    """Whether figures in this unit depend on how fast the machine is."""
    return unit is not None and (unit == "s" or unit.endswith("/s"))
