"""Time the flags that `diagnose` is about to advise, and keep those that gain."""

from __future__ import annotations

from typing import Any

from tfbench_core.analysis.verdicts import THRESHOLD
from tfbench_core.contract.errors import OutOfTime
from tfbench_core.contract.result import HEADLINE
from tfbench_core.contract.turns import Pace
from tfbench_core.experiments.variants import Variants
from tfbench_core.results import extras
from tfbench_core.results.text import faster
from tfbench_core.running import runner
from tfbench_core.running.job import Job
from tfbench_core.running.rounds import Rounds
from tfbench_core.settings.spelling import spell

Tip = dict[str, Any]

_MOST_TRIED = 3
# The diagnosis has timed the first two. A cache gains only once an epoch has filled it.
_NEED_NO_TRIAL = {"feed", "allocator", "cache"}


def tried(tips: list[Tip], variants: Variants, pace: Pace | None) -> list[Tip]:
    """Return the tips without those whose flags gave no gain in a round against the real run."""
    doubtful = [tip for tip in tips if tip["set"].keys() - _NEED_NO_TRIAL]
    ratios = _ratios([tip["set"] for tip in doubtful[:_MOST_TRIED]], variants, pace)
    kept, useless = [], []
    for tip in tips:
        if tip not in doubtful:
            kept.append(tip)
        elif (index := doubtful.index(tip)) >= len(ratios):
            kept.append(tip | {"text": f"{tip['text']} It was not tried."})
        elif (ratio := ratios[index]) > 1 + THRESHOLD:
            text = f"{tip['text']} In one trial, it was {faster(ratio)}."
            kept.append(tip | {"text": text, "ratio": ratio})
        else:
            useless.append(spell(tip["set"]))
    if useless:
        variants.notes.append(f"Tried, with no gain: {'; '.join(useless)}.")
    return kept


def _ratios(changes: list[dict[str, Any]], variants: Variants, pace: Pace | None) -> list[float]:
    """Return each change's rate over the real run's, or nothing if they could not be timed."""
    if not changes:
        return []
    jobs = [
        variants.job(each, pace=pace, profile=False, pool=variants.pools) for each in ({}, *changes)
    ]
    variants.setup.observer.note("Trying the advice")
    try:
        with runner.finishing(*jobs):
            Rounds([job.plan for job in jobs], budget=variants.budget).run(jobs)
    except OutOfTime:
        return []
    real, *others = map(_rate, jobs)
    return [each / real for each in others] if real else []


def _rate(job: Job) -> float:
    return 0.0 if HEADLINE in extras.doubts(job.result) else job.result.value() or 0.0
