"""Verdicts on two sets of results. docs/comparing.md explains the rules."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter

from tfbench_core.analysis import (
    differences,
    evidence,
    job_parts,
    pooling,
    same_results,
    scatter,
    sequential,
    side_effects,
    statistics,
)
from tfbench_core.analysis.verdicts import EXITS, THRESHOLD, Comparison, Verdict
from tfbench_core.contract.errors import did_you_mean
from tfbench_core.contract.result import HEADLINE, Result
from tfbench_core.results import exits, extras, latencies, store
from tfbench_core.results.metrics import definition
from tfbench_core.settings.spelling import describe_changes, spell

FIRST_TRY = 5
"""The trials to suggest while nothing is known of the noise."""


def compare(
    base: Sequence[Result],
    new: Sequence[Result],
    *,
    metric: str = HEADLINE,
    threshold: float = THRESHOLD,
) -> list[Comparison]:
    """A row for every scenario on either side, from independent trials.

    Sides from `store.load` also list their damaged files, and a damaged file never gives a pass.
    """
    old, now = pooling.by_id(base), pooling.by_id(store.with_damaged(new))
    found = [_match(id, old.get(id, []), now.get(id, []), metric) for id in {**old, **now}]
    estimates = {
        each.row.id: statistics.welch(*each.oriented)
        for each in found
        if isinstance(each, _Samples) and each.has_interval
    }
    stands = statistics.holm([estimate.p_value for estimate in estimates.values()])
    for id, certain in zip(estimates, stands, strict=True):
        if not certain:
            # Among so many scenarios this may be chance, so the interval must reach 1. It need not
            # grow otherwise: a suite passes only if each row does, which many rows make no easier.
            estimate = estimates[id]
            estimates[id] = replace(
                estimate, low=min(estimate.low, 1.0), high=max(estimate.high, 1.0)
            )
    rows = [
        _judge(each, estimates.get(each.row.id), threshold, statistics.ALPHA, len(estimates))
        if isinstance(each, _Samples)
        else each
        for each in found
    ]
    if isinstance(base, store.Loaded) and base.problems:
        rows = [
            replace(row, verdict="inconclusive").noting("It may be in a file that was not read.")
            if row.verdict == "not_compared" and row.id not in old
            else row
            for row in rows
        ]
    stale = _stale(now, new.lost if isinstance(new, store.Loaded) else [])
    rows = [
        replace(row, verdict="inconclusive").noting(stale[row.id])
        if row.id in stale and row.verdict in ("no_slower", "faster")
        else row
        for row in rows
    ]
    if all(row.verdict == "not_compared" for row in rows):  # a gate that judged nothing
        return [replace(row, verdict="refused") for row in rows]
    return rows


def warnings(base: store.Loaded, new: store.Loaded) -> Iterator[str]:
    """The files that could not be read, and what each side's runs warned of."""
    yield from (*base.problems, *new.problems)
    for side, results in (("base", base), ("new", new)):
        for text in dict.fromkeys(text for result in results for text in result.warnings):
            yield f"On the {side} side: {text}"


def _stale(new: Mapping[str, Sequence[Result]], lost: Sequence[str]) -> dict[str, str]:
    """The scenarios whose newest result may not be about the code in question, and why."""
    if lost:
        return dict.fromkeys(new, f"{lost[0]} may hold a newer run. Restore it, or remove it.")
    started = attrgetter("started")
    newest = sorted((max(runs, key=started) for runs in new.values()), key=started)
    codes = [(r.id, r.id.partition(":")[0], r.environment.get("code_digest")) for r in newest]
    latest = {family: (id, code) for id, family, code in codes}
    return {
        id: f"Its code was edited before {latest[family][0]} ran. Run this scenario again."
        for id, family, code in codes
        if code and latest[family][1] not in (None, code)
    }


def compare_pairs(
    base: Result,
    new: Result,
    *,
    metric: str,
    threshold: float,
    alpha: float,
    excused: Collection[str] = (),
    expected: float | None = None,
) -> Comparison:
    """The row for two measured results whose trials ran in pairs, at confidence 1 - `alpha`.

    The scale-downs may differ in the `excused` settings. `expected` is as for `statistics.paired`.
    """
    found = _sample(base, new, metric, excused, in_pairs=True)
    if isinstance(found, Comparison):
        return found
    if (found.row.base_trials, found.row.new_trials) != (len(base.trials), len(new.trials)):
        return replace(found.row, verdict="missing").noting(f"Not every trial measured {metric}.")
    row = replace(found.row, same_results=same_results.of_sides(base, new))
    found = replace(found, row=row, in_pairs=True, expected=expected)
    estimate = (
        statistics.paired(*found.oriented, 1 - alpha, expected) if found.has_interval else None
    )
    return _judge(found, estimate, threshold, alpha, 1)


@dataclass(frozen=True)
class _Samples:
    """A row that can be judged.

    `oriented` has both sides' values, in the order that makes a ratio above 1 an improvement.
    """

    row: Comparison
    oriented: tuple[list[float], list[float]]
    missed_gate: str | None
    results: tuple[Result, Result]
    in_pairs: bool = False
    expected: float | None = None

    @property
    def has_interval(self) -> bool:
        return min(map(len, self.oriented)) > 1


def _match(
    id: str, base: Sequence[Result], new: Sequence[Result], metric: str
) -> _Samples | Comparison:
    row = Comparison(id, metric)
    if not new:
        return replace(row, verdict="missing", message="The new side has no result for it.")
    everything = new
    base, new = pooling.without_shared_runs(base, new)
    if not new:
        if conflict := pooling.pool(everything, "new").conflict:
            return replace(row, verdict="refused", message=conflict)
        cause = "The new side's newest run is a copy of the baseline. Run the scenario again."
        return replace(row, verdict="missing", message=cause)
    now = pooling.pool(new, "new")
    row = replace(row, scaled=now.result.scaled)
    if not now.result.measured:
        return replace(row, verdict="failed", message=failure(now.result, "The new side"))
    if not base:
        missed = next(filter(None, map(_missed_gate, new)), None)
        row = replace(row, verdict="gate_failed" if missed else "not_compared")
        return row.noting(missed, "The base side has no result for it.")
    old = pooling.pool(base, "base")
    if conflict := old.conflict or now.conflict:
        return replace(row, verdict="refused", message=conflict)
    if not old.result.measured:
        missed = _missed_gate(now.result)
        row = replace(row, verdict="gate_failed" if missed else "inconclusive")
        return row.noting(missed, "Record a new baseline.", failure(old.result, "The base side"))
    found = _sample(old.result, now.result, metric)
    if isinstance(found, Comparison):
        return found.noting(*old.notes, *now.notes)
    return replace(found, row=found.row.noting(*old.notes, *now.notes))


def failure(result: Result, side: str) -> str:
    """One line on why a side has no numbers."""
    cause = (result.message or "").partition("\n")[0]
    return f"{side} ended as {result.status}{f': {cause}' if cause else '.'}"


def _missed_gate(new: Result) -> str | None:
    if new.status != "gate_failed":
        return None
    return f"The new side missed its gate{f': {new.message}' if new.message else '.'}"


def _sample(
    base: Result, new: Result, metric: str, excused: Collection[str] = (), *, in_pairs: bool = False
) -> _Samples | Comparison:
    base, new = job_parts.without_shared_stalls(base, new)
    old, now = (
        [value for trial in side.trials if (value := trial.metrics.get(metric)) is not None]
        for side in (base, new)
    )
    summaries = [side.metrics[metric] for side in (new, base) if metric in side.metrics]
    row = Comparison(
        new.id,
        metric,
        differences=differences.between(base, new),
        unit=summaries[0].unit if summaries else None,
        base_trials=len(old),
        new_trials=len(now),
        scaled=new.scaled,
    )
    if work := row.other_work:
        row = row.noting(f"The sides did different work: {describe_changes(work)}.")
    if same := differences.without_effect(base, new):
        row = row.noting(
            f"Both sides ran with {spell(same)}, although they asked for other values."
        )
    missed = _missed_gate(new)

    def unjudged(verdict: Verdict, why: str) -> Comparison:
        overruled = missed and EXITS[verdict] in (exits.FINE, exits.INCONCLUSIVE)
        return replace(row, verdict="gate_failed" if overruled else verdict).noting(why, missed)

    other_rate = job_parts.rate_conflict(base, new, metric)
    conditions = differences.condition_conflict(base, new, side_by_side=in_pairs)
    if conflict := differences.scale_conflict(base, new, excused) or other_rate or conditions:
        return unjudged("refused", conflict)
    backends = {str(side.settings.get("backend")) for side in (base, new)}
    if metric == "peak_device_memory" and len(backends) > 1 and "jax" in backends:
        return unjudged(
            "refused", "JAX's peak includes its warm-up, and the other side's does not."
        )
    if not new.trials or (old and not now):
        return unjudged("missing", f"The new side did not measure {metric}.")
    if not now:
        names = list(new.trials[0].metrics)
        hint = did_you_mean(metric, names) or f" --metric takes {', '.join(names)}."
        needs = {latencies.metric(n): count for n, count in latencies.LEAST_REQUESTS.items()}
        if metric in needs and latencies.of(new):
            hint = f" It needs {needs[metric]} timed requests in a trial. Raise steps."
        return unjudged("not_compared", f"Neither side measured {metric}.{hint}")
    if not old:
        return unjudged("inconclusive", f"The base side has no {metric}. Record a new baseline.")
    for name, side in (("new", new), ("base", base)):
        if doubt := extras.doubts(side).get(metric):
            return unjudged("inconclusive", f"The {name} side's {metric} proves nothing. {doubt}")
    if why := evidence.count_conflict(row, base, new):
        return unjudged("inconclusive", why)
    better = summaries[0].better if summaries else definition(metric).better
    if better not in ("higher", "lower"):
        return unjudged("refused", f"{metric} has no better direction. Choose another --metric.")
    if better == "lower" and set(old) == set(now) == {0}:  # no retraces before, and none now
        row, old, now = replace(row, base=0.0, new=0.0), [1.0] * len(old), [1.0] * len(now)
    elif (least := min(*old, *now)) <= 0:
        return unjudged("refused", f"A trial has {metric}={least:g}; a ratio needs values above 0.")
    else:
        row = replace(row, base=statistics.geometric_mean(old), new=statistics.geometric_mean(now))
    return _Samples(row, (old, now) if better == "higher" else (now, old), missed, (base, new))


def _judge(
    samples: _Samples,
    estimate: statistics.Estimate | None,
    threshold: float,
    alpha: float,
    scenarios: int,
) -> Comparison:
    if estimate is None:
        ratio = statistics.ratio_of(*samples.oriented)
        needed = _pairs_needed(samples, ratio, threshold) or FIRST_TRY
        row = replace(samples.row, ratio=ratio, trials_needed=needed).noting(
            f"One trial cannot measure the noise. Start with about {needed} trials a side."
        )
    else:
        ratio, low, high = estimate.ratio, estimate.low, estimate.high
        verdict = estimate.verdict(threshold)
        row = replace(samples.row, ratio=ratio, low=low, high=high, verdict=verdict)
        if estimate.p_value < alpha and low <= 1 <= high:
            row = row.noting(f"Among {scenarios} scenarios, this difference may be chance.")
        test = statistics.paired if samples.in_pairs else statistics.welch
        estimator = partial(test, confidence=1 - alpha / scenarios)
        row = side_effects.with_side_effects(row, *samples.results, estimator, threshold)
        if row.verdict == "inconclusive":
            level = alpha / scenarios if ratio < 1 - threshold else alpha
            row = _with_advice(row, samples, ratio, threshold, level)
        if not samples.in_pairs:
            row = evidence.with_enough_steps(row, samples.results[1])
            row = evidence.allowing_for_the_machine(row, *samples.results, threshold)
    row = job_parts.with_parts(row, *samples.results)
    if samples.missed_gate and row.verdict != "slower":
        row = replace(row, verdict="gate_failed")
    return row.noting(samples.missed_gate)


def _pairs_needed(samples: _Samples, ratio: float, threshold: float) -> int | None:
    if not samples.in_pairs:
        return None
    noise, done = scatter.noise(*samples.results, samples.row.metric), samples.row.new_trials
    if done == 1:
        if noise is None:
            return None
        return sequential.pairs_needed(1, ratio, noise, threshold, samples.expected)
    seen = statistics.spread(*samples.oriented, in_pairs=True) ** 2
    variance = seen if noise is None else (seen * (done - 1) + noise) / done
    return sequential.pairs_needed(done, ratio, variance, threshold, samples.expected)


def _with_advice(
    row: Comparison, samples: _Samples, ratio: float, threshold: float, alpha: float
) -> Comparison:
    if samples.in_pairs:
        needed = _pairs_needed(samples, ratio, threshold)
    else:
        deviation = statistics.spread(*samples.oriented, in_pairs=False)
        needed = statistics.trials_to_settle(ratio, deviation, threshold, alpha)
    if needed is None:
        return row.noting(
            f"Settling it could take over {statistics.MOST_TRIALS} trials a side, as the change is "
            "too near the threshold for this noise. Try a quieter machine or another --threshold."
        )
    needed = max(needed, min(row.base_trials, row.new_trials) + 1)
    return replace(row, trials_needed=needed).noting(
        f"About {needed} trials a side would settle it."
    )
