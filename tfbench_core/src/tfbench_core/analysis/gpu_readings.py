"""Metrics and warnings from what the GPUs showed while a trial was timed."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

# NVML's reasons for a lower clock.
_POWER_CAP = 0x4
_TROUBLE = {0x8: "a hardware slowdown", 0x20: "heat", 0x40: "heat", 0x80: "the power brake"}
_LEAST_SECONDS = 1.0  # a counter may be 0.1 s behind
_UTILISATION_SECONDS = 1.0  # a reading covers up to this much of the time before it
_LEAST_COVER = 0.5
_OFTEN = 0.1

Stretches = Sequence[tuple[float, float]]


@dataclass(frozen=True, kw_only=True)
class Reading:
    """None is what the GPU does not report. `joules` is its counter."""

    time: float
    joules: float | None = None
    utilisation: float | None = None
    clock: float | None = None
    held_by: int | None = None
    others: int | None = None
    free_share: float | None = None


def metrics(
    gpus: Sequence[Sequence[Reading]], timed: Stretches, examples: int, *, alone: bool
) -> dict[str, float]:
    """`examples` ran on these GPUs. Unless `alone`, sides that took turns did too."""
    others = _others(gpus)
    found = {"gpu_other_processes": others}
    if alone:
        during = [each for gpu in gpus for part in _within(gpu, timed) for each in part]
        later = [(began + _UTILISATION_SECONDS, ended) for began, ended in timed]
        settled = [each for gpu in gpus for part in _within(gpu, later) for each in part]
        reasons = _POWER_CAP | sum(_TROUBLE)
        series: dict[str, list[float | None]] = {
            "gpu_utilisation": [each.utilisation for each in settled],
            "gpu_clock": [each.clock for each in during],
            "gpu_throttled": [each.held_by and bool(each.held_by & reasons) for each in during],
        }
        for name, values in series.items():
            known = [value for value in values if value is not None]
            found[name] = fmean(known) if known else None
        watts = [_watts(gpu, timed) for gpu in gpus]
        if examples and watts and all(watts) and not others:
            found["energy_per_example"] = sum(filter(None, watts)) * _length(timed) / examples
    return {name: value for name, value in found.items() if value is not None}


def warnings(gpus: Sequence[Sequence[Reading]], timed: Stretches) -> Iterator[str]:
    if _others(gpus):
        yield (
            "Another process was on the GPU, such as a notebook. If it did any work, the numbers "
            "are too low, and no energy is reported. End it, or choose another GPU with "
            "CUDA_VISIBLE_DEVICES."
        )
    causes = set()
    for gpu in gpus:  # a power cap is how a busy GPU normally runs
        held = [each.held_by or 0 for part in _within(gpu, timed) for each in part]
        for bit, cause in _TROUBLE.items():
            if sum(bool(each & bit) for each in held) > _OFTEN * len(held):
                causes.add(cause)
    if causes:
        yield (
            f"The GPU was throttled by {' and '.join(sorted(causes))}, so the numbers may be too "
            "low. Check its cooling and its power supply."
        )


def _others(gpus: Sequence[Sequence[Reading]]) -> float | None:
    return max((r.others for gpu in gpus for r in gpu if r.others is not None), default=None)


def _within(gpu: Sequence[Reading], timed: Stretches) -> list[list[Reading]]:
    return [[each for each in gpu if began <= each.time <= ended] for began, ended in timed]


def _length(timed: Stretches) -> float:
    return sum(ended - began for began, ended in timed)


def _watts(gpu: Sequence[Reading], timed: Stretches) -> float | None:
    """The counter's rise between readings that have only timed steps between them."""
    joules = seconds = 0.0
    for part in _within(gpu, timed):
        if counted := [(each.time, each.joules) for each in part if each.joules is not None]:
            seconds += counted[-1][0] - counted[0][0]
            joules += counted[-1][1] - counted[0][1]
    enough = seconds >= max(_LEAST_SECONDS, _LEAST_COVER * _length(timed))
    return joules / seconds if enough and joules > 0 else None
