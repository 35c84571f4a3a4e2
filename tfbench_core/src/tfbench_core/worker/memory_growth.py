"""Detect a leak: memory that grows with every step, unlike a buffer that fills once."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate, combinations
from statistics import median

from tfbench_core.results import extras
from tfbench_core.worker import host
from tfbench_core.worker.recorder import Recorder
from tfbench_core.worker.timing.input_probe import InputSource
from tfbench_core.worker.timing.timeline import Replay, Timeline

METRIC = "memory_growth_per_step"
_MIB = 2**20
_LEAST_GROWTH = 16 * _MIB  # an allocator's own restlessness comes to less
_LEAST_PER_STEP = 4096
_LEAST_STEPS = 20  # until then, a large model's heap may still be finding its size
_MOST_POINTS = 40
_WATCH_SECONDS, _WATCH_BYTES = 3.0, 512 * _MIB

Points = Sequence[tuple[int, int]]
"""Steps done, and resident bytes."""


def points(timeline: Timeline) -> Points:
    """Return the step and the memory of each window, from the end of the warm-up on."""
    done = accumulate(span.window.steps for span in timeline.spans)
    found = [(steps, span.resident) for steps, span in zip(done, timeline.spans, strict=True)]
    return found[-len(timeline.split()[1]) - 1 :]


def per_step(seen: Points) -> float | None:
    """Return the later half's median slope, since the allocator's swings dwarf a step's gain."""
    return _slope(_later(seen))


def _later(seen: Points) -> Points:
    return seen[(len(seen) - 1) // 2 :]


def _slope(seen: Points) -> float | None:
    pairs = combinations(seen[:: -(-len(seen) // _MOST_POINTS) or 1], 2)
    slopes = [(after - before) / (last - first) for (first, before), (last, after) in pairs]
    return max(0.0, median(slopes)) if slopes else None


def goes_on(seen: Points) -> bool:
    """Whether even the lowest level rose in each third, by enough to matter."""
    if len(seen) < 4 or (rate := per_step(seen) or 0) < _LEAST_PER_STEP:
        return False
    later = _later(seen)
    swings = [size - rate * step for step, size in later]
    if rate * (later[-1][0] - later[0][0]) < 1.5 * (max(swings) - min(swings)):
        return False
    edges = [(len(seen) - 1) * part // 3 for part in range(4)]
    floors = [min(size for _, size in seen[edge:]) for edge in edges]
    rises = [
        (floors[i + 1] - floors[i]) / (seen[edges[i + 1]][0] - seen[edges[i]][0]) for i in range(3)
    ]
    return min(rises) > rate / 3 and rate * (seen[-1][0] - seen[0][0]) > _LEAST_GROWTH


def judge(recorder: Recorder, source: InputSource | None, replay: Replay | None) -> None:
    """Warn of a leak. With a `replay`, first run more steps to see whether the growth stops."""
    seen = points(recorder.timeline)
    # A pool touches new pages of its own for a long time, with no tensor more in use.
    if recorder.settings.get("allocator") == "pool" or not goes_on(seen):
        return
    rate = per_step(seen) or 0
    if replay and len(later := _watch(replay, seen[-1][0])) > 3:
        if (per_step(later) or 0) < rate / 3:
            return
        seen = later
    if seen[-1][0] < _LEAST_STEPS:
        return
    epoch = source.epoch if source else None
    had_an_epoch = epoch is not None and seen[len(seen) // 2][0] > epoch
    may_be_a_cache = not had_an_epoch and source is not None and bool(epoch or source.caches)
    if may_be_a_cache and epoch and source and source.caches:
        return
    if may_be_a_cache:
        steps = f"--set steps={3 * epoch}" if epoch else "A run of three epochs"
        recorder.attach(extras.LEAK, "unsure")
        recorder.warn(
            f"Memory grew with every step ({METRIC}). That is a leak, unless a cache was filling "
            f"in its first epoch. {steps} shows whether it stops."
        )
    else:
        recorder.attach(extras.LEAK, "leak")
        recorder.warn(
            f"Memory leaks: it grew with every step, and did not level off ({METRIC}). Look for "
            "a list or a callback that keeps batches or outputs, or a function traced anew."
        )


def _watch(replay: Replay, done: int) -> Points:
    seen, began = [(done, host.resident_memory())], time.perf_counter()
    with suppress(Exception):  # the data may have run out
        while time.perf_counter() - began < _WATCH_SECONDS:
            replay.run()
            seen.append((seen[-1][0] + replay.steps, host.resident_memory()))
            if seen[-1][1] - seen[0][1] > _WATCH_BYTES:
                break
    return seen
