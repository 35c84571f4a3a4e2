"""The keys of a result's `extras` that tfbench writes and reads back."""

from typing import Any

from tfbench_core.contract.result import Result

SIDE = "ab_side"
"""`a` or `b`: the side of a comparison that the result belongs to."""
VERDICT = "ab_verdict"
"""The verdict of `ab`, stored on side B."""
FLOPS = "flops"
TOP_OPS = "top_ops"
PROFILE = "time_by_part"
RETRACING = "step_built_again"
"""These two hold a `Profile` and a `Retracing` from `contract.profile`."""
LEAK = "memory_keeps_growing"
"""`leak`, or `unsure` while a cache may still be filling."""
LEAKING_PART = "memory_leaks_outside_the_steps"
"""A sentence on a script's validation or callbacks, if they keep more memory in each epoch."""
ANSWER = "answer_of_experiment"
"""The answer of `diagnose`, `sweep`, `tune` or `bisect`, stored on one of its runs."""
STEP_TIMES = "step_times_over"
"""What the percentiles of the step time are over: `steps`, `calls` or `windows`."""
TIMED = "timed_in_the_script"
"""Which calls and loops of a script were timed, and where they are in the file."""
FIXED = "fixed_by_the_script"
"""The settings that this script's code fixes, in addition to those that every script fixes."""

CHECK = "check_run"
"""A `Check` from `contract.check`, as a check run sends it. No result stores one."""

DOUBTS = "doubted_metrics"
"""`{metric: reason}` for metrics that were measured but are unreliable. They pass no gate."""
ASSUMED_COUNT = "count_of_examples_assumed"
"""`from shapes` where the batches left a choice, and `unobserved` where none was seen."""
RANDOM_INPUT = "input_is_random"
"""Whether the input differs from one epoch to the next, if `diagnose` checked."""

LATENCIES = "latency_histogram"
"""The histogram of the request times of all trials. See `results.latencies`."""
EXPORT = "exported_model"
"""`{file, bytes}`, with the file's path from the result's folder."""
REQUEST = "request_shapes"
"""The shapes of the first timed request's arrays."""
FAR_OFF = "answers_are_far_off"
"""A sentence on a quantised model whose answers are too unlike the original's for a rank."""
MISMATCH = "refused_output_error"
"""The largest difference from Keras's outputs, if it was so large that the run failed."""

RESERVED = (SIDE, VERDICT, DOUBTS, PROFILE, RETRACING, LEAK, ANSWER, LATENCIES, EXPORT, MISMATCH)
BUSY = "The machine was busy"
"""How the warning about other work on the machine begins."""


def was_busy(result: Result) -> bool:
    return any(warning.startswith(BUSY) for warning in result.warnings)


def labels(result: Result) -> dict[str, Any]:
    """Return the extras without the large records, which are shown as tables or charts."""
    return {
        k: v
        for k, v in result.extras.items()
        if k not in (VERDICT, PROFILE, ANSWER, LATENCIES, LEAKING_PART)
    }


def displaced(key: str) -> str:
    """Return the key for a workload's own label whose name is reserved."""
    return f"own_{key}"


def doubts(result: Result) -> dict[str, str]:
    found = result.extras.get(DOUBTS)
    return {name: str(why) for name, why in found.items()} if isinstance(found, dict) else {}
