"""Split a step's time into its parts, from the runs of `diagnose` (keyed as `answers.RUNS`)."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from tfbench_core.analysis import bottleneck, profiles, step_rate
from tfbench_core.analysis.bottleneck import StepTimes
from tfbench_core.contract.profile import FUSED, Profile
from tfbench_core.contract.result import Result
from tfbench_core.results.extras import RETRACING

LEAST_ROUNDS = 2
MANY_STEPS = "many_steps_per_call"
_CLEAR_GAIN = 1.25  # The first run took no turns, so a smaller gain could be noise.
_LEAST_SHARE = 0.01


def times_of(runs: Mapping[str, Result], profile: Profile) -> StepTimes:
    steps = {name: step_rate.step_time(result) for name, result in runs.items()}
    real = steps["real"] or 0.0
    if runs["real"].settings["data"] == "synthetic":  # there is no input of the user's to blame
        steps["input"] = None
    times = StepTimes(real, steps.get("cached") or real, steps.get("input"), steps.get(MANY_STEPS))
    if RETRACING not in runs["real"].extras:
        return times
    # One batch has one shape. Where even that is traced again, the profile's calls were not.
    again = profiles.retracing(runs["cached"] if steps.get("cached") else runs["real"])
    rest = max(times.cached - again.tracing, _LEAST_SHARE * real) if again else times.cached
    return replace(times, clean=min(rest, profile.step or rest) if again else rest)


def each_round(runs: Mapping[str, Result], profile: Profile) -> list[StepTimes]:
    return [
        times_of(
            {name: replace(run, trials=[run.trials[n]]) for name, run in runs.items()}, profile
        )
        for n in range(len(runs["real"].trials))
    ]


def is_settled(runs: Mapping[str, Result], profile: Profile) -> bool:
    """Whether all rounds agree. After only two, the largest share must also stand clear."""
    rounds = each_round(runs, profile)
    *others, largest = sorted(bottleneck.intervals(rounds, times_of(runs, profile)).values())
    clear = all(high < largest[0] for _, high in others)
    return len(_answers(rounds)) == 1 and (clear or len(rounds) > LEAST_ROUNDS)


def _answers(rounds: Sequence[StepTimes]) -> Counter[str]:
    return Counter(bottleneck.find(each).bottleneck for each in rounds)


def doubts(real: Result, times: StepTimes, rounds: Sequence[StepTimes]) -> Iterator[str]:
    if len(answers := _answers(rounds)) > 1:
        counts = ", ".join(f"{name} in {count}" for name, count in answers.most_common())
        yield f"It is a close call: of {len(rounds)} rounds, the answer was {counts}."
    if times.input and all(each.unexplained > 2 * bottleneck.MINOR * each.real for each in rounds):
        yield (
            f"Real input adds {times.unexplained / times.real:.0%} of the step beyond the time "
            "that it takes alone, which counts as compute. The batches may differ in shape from "
            "the first, or be slow to copy to the device."
        )
    if real.settings["data"] == "synthetic":
        yield "The data is synthetic, so this says nothing of a real pipeline."


def on_fusion(profile: Profile) -> Iterator[str]:
    if profile.fused_share > _LEAST_SHARE:
        yield (
            f"XLA fused the work of several layers in {profile.fused_share:.0%} of the model's "
            "time. Such a kernel counts for the layer whose convolution or matmul it holds, or "
            f'else as "{FUSED}". --set xla=false shows each layer alone.'
        )


def pool_gain(first: Result, real: Result) -> float | None:
    """The speed-up from the pool allocator, if it is clear and fewer page faults explain it."""
    gain = (real.value() or 0) / (first.value() or math.inf)
    before, after = (each.value("page_faults_per_step") or 0 for each in (first, real))
    return gain if gain > _CLEAR_GAIN and before - after > step_rate.MANY_FAULTS else None


def callbacks(real: Result, per: str) -> dict[str, float]:
    """Seconds per "step" or "epoch", by name."""
    found = filter(None, (re.fullmatch(rf"callback\.(.+)\.{per}_time", m) for m in real.metrics))
    return {name[1]: real.value(name[0]) or 0 for name in found}
