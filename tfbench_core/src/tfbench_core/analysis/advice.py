"""What to try against each bottleneck, likeliest gain first."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from tfbench_core.analysis import profiles
from tfbench_core.analysis.bottleneck import MINOR, Finding, StepTimes
from tfbench_core.contract.job import PARTS
from tfbench_core.contract.profile import FUSED, OTHER, Profile, Retracing, StageTime
from tfbench_core.results.display import number, quantity
from tfbench_core.results.text import faster

_LOW_UTILISATION = 0.3
_STANDS_OUT = 0.25
_WORKERS = {"PyDataset": "workers", "DataLoader": "num_workers"}
_FED_BY_KERAS = ("arrays", "generator", *_WORKERS)
_READERS = ("TFRecord", "text_line", "fixed_length_record", "csv")
_AUTOTUNE = "num_parallel_calls=tf.data.AUTOTUNE"

Settings = Mapping[str, Any]


@dataclass(frozen=True)
class Advice:
    """`set` is empty where only a change to the code can do it."""

    text: str
    set: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """`settings` were in effect. `fusing` are the changes that ran many steps per call."""

    times: StepTimes
    settings: Settings
    fusing: Settings
    has_eager_loop: bool
    """Whether a script's own loop has no tf.function."""
    leaking_part: str | None
    """A sentence on a leak outside the steps."""
    profile: Profile
    retracing: Retracing | None
    utilisation: float | None
    random_input: bool
    pool_gain: float | None
    page_faults: float
    leak: float | None
    """Bytes per step."""
    may_be_a_cache: bool
    callbacks: Mapping[str, float]
    """Seconds per step, by name."""
    job_shares: Mapping[str, float]
    callbacks_of_epochs: Mapping[str, float]
    """Seconds per epoch, by name."""


def suggest(finding: Finding, facts: Evidence) -> list[Advice]:
    parts = {
        "compile": _for_compile(facts),
        "input": _for_input(facts),
        "overhead": _for_overhead(facts),
        "compute": _for_compute(facts),
    }
    found = list(parts.pop(finding.bottleneck))
    parts.pop("compute", None)
    for name, tips in parts.items():  # worth a line even when they are not the bottleneck
        if finding.shares.get(name, 0) > (MINOR if name == "compile" else 2 * MINOR):
            found += islice(tips, 1)
    in_steps = [*_for_callbacks(facts), *_for_memory(facts), *found]
    most_of_a_step = facts.job_shares.get("steps", 1) * max(finding.shares.values())
    outside = sorted(_outside_the_steps(facts), key=lambda each: -each[0])
    first = [tip for share, tip in outside if share > most_of_a_step]
    return [*first, *in_steps, *(tip for _, tip in outside[len(first) :])]


def _outside_the_steps(facts: Evidence) -> Iterator[tuple[float, Advice]]:
    """Yield advice on the job's other large parts, each with its share."""
    fixes = {
        "validation": "Give it larger batches, validate less often, or use fewer examples.",
        "other": "That is the loop's own code beside its steps, such as saving or logging.",
    }
    ends = facts.callbacks_of_epochs
    if ends and not any(_for_callbacks(facts)):
        name = max(ends, key=ends.__getitem__)
        fixes["callbacks"] = (
            f"{name} takes {quantity(ends[name], 's')} of each epoch. Make it cheaper, or let it "
            "act less often."
        )
    for part, fix in fixes.items():
        if (share := facts.job_shares.get(part, 0)) > 2 * MINOR:
            yield share, Advice(f"The job spends {share:.0%} of its time on {PARTS[part]}. {fix}")


def _for_callbacks(facts: Evidence) -> Iterator[Advice]:
    for name, seconds in sorted(facts.callbacks.items(), key=lambda each: -each[1]):
        if seconds > MINOR * facts.times.real:
            yield Advice(
                f"The callback {name} takes {quantity(seconds, 's')} of each step. Make it "
                "cheaper, or let it act once an epoch."
            )


def _for_memory(facts: Evidence) -> Iterator[Advice]:
    if facts.leaking_part:
        yield Advice(facts.leaking_part)
    if facts.leak and not facts.retracing:  # Retracing keeps graphs, which looks like a leak.
        doubt = "Unless a cache is filling, memory" if facts.may_be_a_cache else "Memory"
        yield Advice(
            f"{doubt} leaks: each step keeps {quantity(facts.leak, 'bytes')}. Look for a list or a "
            "callback that keeps batches or outputs."
        )
    if facts.pool_gain:
        yield Advice(
            f"Each step has {number(round(facts.page_faults))} page faults. Keep freed memory, to "
            f"save them: about {faster(facts.pool_gain)}.",
            {"allocator": "pool"},
        )


def _for_compile(facts: Evidence) -> Iterator[Advice]:
    if not (found := facts.retracing):
        return
    built = "XLA compiled the step" if found.by_xla else "The step was traced"
    cause = f"What varies is {'; and '.join(found.varies)}. " if found.varies else ""
    fix = "Pad the batches to one shape, or to a few."
    if found.tracing:
        fix = (
            "Make the tf.function once, pass it tensors in place of Python values, and give it an "
            "input_signature with None for each size that varies."
        )
    yield Advice(f"{built} {found.times:,} times in {found.steps:,} steps. {cause}{fix}")
    if found.by_xla and _has_graphs_without_xla(facts.settings):
        yield Advice("Without XLA, one graph serves every shape.", {"xla": False})


def _has_graphs_without_xla(s: Settings) -> bool:
    """On the other back ends, a step without XLA runs op by op, which is slower still."""
    return bool(s["backend"] == "tensorflow")


def _for_overhead(facts: Evidence) -> Iterator[Advice]:
    times, s = facts.times, facts.settings
    changes = {key: value for key, value in facts.fusing.items() if s[key] != value}
    gain = times.model / (times.model - times.dispatch)
    if facts.has_eager_loop:
        yield Advice(
            f"Put the step into a tf.function: {faster(gain)} on a cached batch. `tfbench tune` "
            "checks whether it then computes the same, and writes the change."
        )
    yield Advice(f"Run many steps per call: {faster(gain)} on a cached batch.", changes)
    if not s["xla"]:
        yield Advice("Let XLA fuse the small ops as well.", {**changes, "xla": True})
    yield _larger_batch(s, "Do more work in each step.")


def _for_compute(facts: Evidence) -> Iterator[Advice]:
    s, utilisation = facts.settings, facts.utilisation
    top = next(iter(profiles.largest_first(facts.profile.layers)), None)
    if top and top.share > _STANDS_OUT and top.name not in (FUSED, OTHER):
        name = f"{top.name} ({top.type})" if top.type else f"The {top.name}"
        yield Advice(f"{name} takes {top.share:.0%} of the model's time, so look there first.")
    on_cpu = s["device"] == "cpu"
    if on_cpu and s["onednn"] is False:
        yield Advice("Use the oneDNN kernels, which are off.", {"onednn": True})
    if not on_cpu and s["precision"] == "fp32":
        half = "fp16" if s["device"] == "gpu" else "bf16"
        yield Advice("Use mixed precision. It changes the maths.", {"precision": half})
    if on_cpu and s["precision"] == "fp16":
        yield Advice(
            "Few CPUs have quick fp16 kernels. It changes the maths.", {"precision": "fp32"}
        )
    if not s["xla"]:
        traced = {"eager": False} if s["eager"] else {}
        yield Advice("Use XLA, which fuses ops.", {**traced, "xla": True})
    elif on_cpu and _has_graphs_without_xla(s):
        yield Advice("Use the usual kernels in place of XLA's.", {"xla": False})
    if utilisation is not None and utilisation < _LOW_UTILISATION:
        yield _larger_batch(s, "The device is far below its peak, and larger ops may fill it.")
    yield Advice("Run `tfbench tune`, which tries the switches and the thread counts for you.")


def _larger_batch(s: Settings, why: str) -> Advice:
    return Advice(f"{why} It changes the maths.", {"batch_size": 4 * s["batch_size"]})


def _for_input(facts: Evidence) -> Iterator[Advice]:
    stages = facts.profile.stages
    timed = [each for each in profiles.largest_first(stages) if each.share and each.kind != "other"]
    slow = timed[:1] + [each for each in timed[1:] if each.share >= _STANDS_OUT]
    for stage in slow:
        fixes = " ".join(_fixes(stage, stages)) or "Make it cheaper, or do it before the training."
        yield Advice(f"{stage.title} takes {stage.share:.0%} of the input's time. {fixes}")
    if not slow:
        yield from _without_times(stages)
    if not any(stage.kind in _FED_BY_KERAS for stage in stages):
        # Only what follows the slow stages can hide them.
        behind = stages[max(stage.position for stage in slow) :] if slow else stages
        if not (facts.times.overlapped or _has(behind, "prefetch")):
            yield _prefetch(stages)
        if not (facts.settings["cache"] or _has(behind, "cache")):
            yield from _cache(facts, slow)
    yield Advice("See the rate that perfect input would give.", {"feed": "cached"})


def _has(stages: Sequence[StageTime], kind: str) -> bool:
    """`batch` finds `padded_batch` too."""
    return any(stage.kind.rpartition("_")[2] == kind for stage in stages)


def _fixes(stage: StageTime, stages: Sequence[StageTime]) -> Iterator[str]:
    kind, later = stage.kind, stages[stage.position :]
    if kind in ("map", "interleave") and not stage.parallel:
        yield f"Give it {_AUTOTUNE}."
    if kind == "flat_map" and not stage.parallel:
        yield f"Use interleave with {_AUTOTUNE} in its place."
    if kind in _READERS and not stage.parallel:
        yield f"Read several files at once, through interleave with {_AUTOTUNE}."
    if kind.endswith("generator"):
        yield "A generator runs in one thread: let it yield names, and load them in a parallel map."
    elif word := _WORKERS.get(kind):
        more = f"Give it workers, such as {word}=4."
        yield "Make each batch cheaper." if stage.parallel else more
    elif stage.python:
        yield "It runs Python code, which holds the interpreter's lock: use TensorFlow ops."
    if kind == "map" and _has(later, "batch") and not _has(stages[: stage.position], "batch"):
        yield "If its function can take a whole batch, put it after the batching."
    if kind in ("arrays", "from_tensor_slices", "batch"):
        yield "Its cost is in copying the examples, so only smaller ones would help."
    if _has(later, "cache"):
        yield "The cache that follows it saves this from the second epoch on."


def _without_times(stages: Sequence[StageTime]) -> Iterator[Advice]:
    for stage in stages:
        suspect = stage.function and (stage.python or not stage.parallel)
        if suspect and (fixes := " ".join(_fixes(stage, stages))):
            yield Advice(f"{stage.title} may be slow. {fixes}")


def _prefetch(stages: Sequence[StageTime]) -> Advice:
    if _has(stages, "prefetch"):
        return Advice("Move the prefetch to the end, so that the slow stage overlaps the step.")
    return Advice("End the dataset with .prefetch(tf.data.AUTOTUNE), to overlap it with the step.")


def _cache(facts: Evidence, slow: Sequence[StageTime]) -> Iterator[Advice]:
    text = "If the data fits in memory, cache it. That helps from the second epoch on."
    if _has(facts.profile.stages, "cache"):
        if slow and not facts.random_input:
            yield Advice(f"If the data still fits, move the cache behind {slow[0].name}.")
    elif facts.random_input and facts.settings["data"] != "imagenet":  # It caches raw records.
        yield Advice(
            f"{text} Put .cache() ahead of the shuffling and the random augmentation: the "
            "setting would freeze them, which changes what the model learns."
        )
    elif _has(facts.profile.stages, "repeat"):  # The setting would cache after the repeat.
        yield Advice(f"{text} Put .cache() after the slow stages, and .repeat() after that.")
    else:
        yield Advice(text, {"cache": True})
