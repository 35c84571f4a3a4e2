"""The runs behind `tfbench diagnose`: one as given, then the step and its parts in turns."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from tfbench_core.analysis import (
    advice,
    bottleneck,
    job_bottleneck,
    profiles,
    step_parts,
    step_rate,
)
from tfbench_core.analysis.answers import RUNS, UNKNOWN, Diagnosis
from tfbench_core.analysis.verdicts import Method
from tfbench_core.contract.errors import BenchmarkError, OutOfTime
from tfbench_core.contract.profile import Profile
from tfbench_core.contract.result import Result
from tfbench_core.contract.turns import Pace
from tfbench_core.experiments import advice_trials, fairness
from tfbench_core.experiments.setup import Setup, save_answer
from tfbench_core.experiments.tune import loop_changes
from tfbench_core.experiments.tune.versions import CheckFailed, Versions, can_be_edited
from tfbench_core.experiments.variants import Variants, require_steps
from tfbench_core.results.extras import FLOPS, LEAK, LEAKING_PART, RANDOM_INPUT, TOP_OPS
from tfbench_core.running import runner
from tfbench_core.running.budget import Budget
from tfbench_core.running.job import Job
from tfbench_core.running.rounds import Rounds
from tfbench_core.settings.backends import BACKENDS
from tfbench_core.settings.workloads import traits

BUDGET = 600.0
_MOST_ROUNDS = 6
_PACE = replace(fairness.BRIEF, most=6.0)
_FUSED = step_parts.MANY_STEPS
_TITLES = {
    "real": "The real run",
    "cached": "The run on a cached batch",
    "input": "The run of the input alone",
}
_NOT_FUSED = "This model does not run with many steps per call, so dispatch counts as compute."
# No call from Python takes a noticeable share of a traced step that is this long.
_LONG_STEP = 0.1
_CACHED = {"feed": "cached", "cache": False, "data_threads": None}
_NO_MODEL = {"workload": "input", "xla": False, "steps_per_call": 1}
_NO_TRAINING = {"loss_scale": None, "pruning": False, "all_reduce": None}

Changes = dict[str, Any]


@dataclass
class _Timed:
    """The parts, as far as whole rounds have timed them."""

    runs: dict[str, Result] = field(default_factory=dict)
    method: Method = "turns"


def diagnose(setup: Setup, *, budget: float = BUDGET) -> Diagnosis:
    variants, timed = Variants(setup, "diagnose", Budget(budget)), _Timed()
    try:
        job = _run_as_given(variants)
    except OutOfTime:
        raise BenchmarkError(
            f"One trial of {variants.start.id} outlasted the budget. Raise --budget."
        ) from None
    first = job.result
    fusing = _fusing(first, require_steps(first, _TITLES["real"]))
    is_portable = BACKENDS[variants.start.scenario.backend].keras_only
    if variants.start.entry.is_script or is_portable:  # These keep their own loops.
        del fusing["workload"]
    if is_portable:  # There, eager=false would compile the step, and so change its kernels.
        del fusing["eager"]
    if (whole := first.trials[0].job) and whole.main_call > 1:  # All variants time the same call.
        variants.given["call"] = whole.main_call
    pace = _PACE if variants.options.pace else None
    try:
        with _traced_step(variants, first) as traced:
            parts = _parts(variants, first, fusing, can_be_traced=bool(traced))
            _time_the_parts(variants, parts, traced, profiles.of(first), pace, timed)
        found = _answer(variants, job, timed, fusing)
        found = replace(found, advice=advice_trials.tried(found.advice, variants, pace))
    except OutOfTime:
        variants.notes.append("The budget ended before the answer was settled. Raise --budget.")
        found = _answer(variants, job, timed, fusing)
    except KeyboardInterrupt:
        variants.notes.append("It was interrupted before the answer was settled.")
        save_answer(found := _answer(variants, job, timed, fusing), variants.jobs)
        setup.observer.interrupted(found)
        raise
    save_answer(found, variants.jobs)
    return found


def _answer(variants: Variants, job: Job, timed: _Timed, fusing: Changes) -> Diagnosis:
    first, profile = job.result, profiles.of(job.result)
    found = Diagnosis(
        id=first.id,
        bottleneck=UNKNOWN,
        summary="Only the run as it is was timed, and not its parts.",
        available=0.0,
        ceiling={},
        shares={},
        share_intervals={},
        job_shares=job_bottleneck.shares(first),
        method=timed.method,
        evidence=dict.fromkeys(RUNS) | {"real": _evidence(first)},
        advice=[],
        layers=profiles.largest_first(profile.layers),
        stages=profiles.largest_first(profile.stages) if profile.step else [],
        retracing=profiles.retracing(first),
        memory_growth_per_step=first.value("memory_growth_per_step")
        if LEAK in first.extras
        else None,
        flops=first.extras.get(FLOPS),
        top_ops=first.extras.get(TOP_OPS, []),
        profile=str(job.trace) if job.trace else None,
        scaled=first.scaled,
        notes=variants.notes,
    )
    return _with_parts(found, variants, first, timed.runs, fusing) if timed.runs else found


def _with_parts(
    found: Diagnosis, variants: Variants, first: Result, runs: dict[str, Result], fusing: Changes
) -> Diagnosis:
    profile = profiles.of(first)
    real, step = runs["real"], require_steps(runs["real"], _TITLES["real"])
    times, rounds = step_parts.times_of(runs, profile), step_parts.each_round(runs, profile)
    of_steps, flops = bottleneck.find(times), first.extras.get(FLOPS)
    finding = job_bottleneck.find(of_steps, found.job_shares)
    known = advice.Evidence(
        times=times,
        settings=real.settings,
        fusing=fusing,
        has_eager_loop=_has_eager_loop(variants, real),
        leaking_part=first.extras.get(LEAKING_PART),
        profile=profile,
        retracing=profiles.retracing(real),
        utilisation=flops and flops["utilisation"],
        random_input=bool(first.extras.get(RANDOM_INPUT)),
        pool_gain=step_parts.pool_gain(first, real),
        page_faults=first.value("page_faults_per_step") or 0,
        leak=found.memory_growth_per_step,
        may_be_a_cache=first.extras.get(LEAK) != "leak",
        callbacks=step_parts.callbacks(real, "step"),
        job_shares=found.job_shares,
        callbacks_of_epochs=step_parts.callbacks(first, "epoch"),
    )
    variants.note(fairness.short_trials(runs.values()))
    variants.note(step_parts.doubts(real, times, rounds))
    variants.note(step_parts.on_fusion(profile))
    evidence = {name: runs.get(name) for name in RUNS} | {"cached": runs.get("cached", real)}
    return replace(
        found,
        bottleneck=finding.bottleneck,
        summary=finding.summary,
        available=finding.available,
        ceiling={
            "batches_per_second": finding.ceiling,
            "exp_per_second": finding.ceiling * step * _evidence(real)["exp_per_second"],
        },
        shares=finding.shares,
        share_intervals=bottleneck.intervals(rounds, times),
        evidence={name: _evidence(result) if result else None for name, result in evidence.items()},
        advice=[
            {"text": tip.text, "set": tip.set, "flags": variants.as_flags(tip.set), "ratio": None}
            for tip in advice.suggest(of_steps, known)
            if variants.allows(tip.set)
        ],
        retracing=known.retracing,
        scaled=real.scaled,
    )


def _run_as_given(variants: Variants) -> Job:
    """The run as the user has it, for its settings in effect, its profile and its FLOPs."""
    workload = variants.start.scenario.workload
    replaced = variants.own_workload or traits(workload).scores
    if replaced:
        variants.use_engine_loop()
    for changes in (_CACHED, _NO_MODEL | _NO_TRAINING | {"feed": "dataset"}):
        variants.plan(changes)  # so that a family's refusal comes before any work
    variants.setup.observer.note("Running it once as it is")
    job = variants.run({}, count_flops="all")
    if replaced and job.cause == "cannot_train":
        variants.use_engine_loop("forward")
        job = variants.run({}, count_flops="all")
    if replaced:
        used = variants.start.scenario.workload
        variants.notes.insert(
            0,
            f"workload={workload} cannot be taken apart, so this diagnoses the same model and data "
            f"for some steps under workload={used}. Add --set workload={used} to the flags, or "
            "diagnose with --set workload=fit or forward if that is nearer to it.",
        )
    return job


def _has_eager_loop(variants: Variants, result: Result) -> bool:
    """Whether a script's own loop has no tf.function."""
    return bool(result.settings["eager"]) and variants.is_fixed({"eager": False})


@contextmanager
def _traced_step(variants: Variants, first: Result) -> Iterator[dict[str, str]]:
    """Yield the files in which a script's eager step is a tf.function. No setting can do that."""
    if not (_has_eager_loop(variants, first) and can_be_edited(variants)):
        yield {}
        return
    with closing(Versions(variants)) as versions:
        try:
            check = versions.check([], {}, max(1.0, variants.budget.left / 3))
            changes = loop_changes.tracing(check, versions.sources, first.settings)
            edits = [edit for change in changes if change.part == "eager" for edit in change.edits]
        except CheckFailed:
            edits = []
        yield versions.files(edits)


def _parts(
    variants: Variants, first: Result, fusing: Changes, *, can_be_traced: bool
) -> dict[str, Changes]:
    """The changes that make each run."""
    parts: dict[str, Changes] = {"real": {}}
    if first.settings["feed"] == "cached":
        variants.notes.append("With feed=cached the run reads no input, so none was timed.")
    elif variants.is_fixed({"feed": "cached"}):
        raise BenchmarkError(
            f"The input of {first.id} cannot be separated from its step, so there is no diagnosis. "
            "`tfbench run --profile` shows its ops."
        )
    else:
        no_rewrite = {"precision": "fp32"} if first.settings["precision"] == "amp" else {}
        parts |= {"cached": _CACHED, "input": _NO_MODEL | _NO_TRAINING | no_rewrite}
    fused = _CACHED | fusing
    if not variants.start.pace and not variants.start.scenario.seconds:
        fused |= step_rate.length(step_rate.timed_steps(first.trials[0]), fusing["steps_per_call"])
    if (step_rate.step_time(first) or 0) >= _LONG_STEP and not first.settings["eager"]:
        variants.notes.append("The step is too long for dispatch to matter, so that was not timed.")
    elif can_be_traced:
        parts[_FUSED] = _CACHED
    elif first.settings["eager"] and "eager" not in fusing:
        variants.notes.append(f"{_NOT_FUSED} It runs op by op: try --set xla=true.")
    elif variants.allows(fused):
        parts[_FUSED] = fused
    else:
        variants.notes.append(_NOT_FUSED)
        if _has_eager_loop(variants, first):
            variants.notes.append("The loop is eager. @tf.function on its step is often faster.")
    return parts


def _time_the_parts(
    variants: Variants,
    parts: dict[str, Changes],
    traced: dict[str, str],
    profile: Profile,
    pace: Pace | None,
    timed: _Timed,
) -> None:
    """Time each part in turns, with more rounds while they disagree on the bottleneck."""
    options = {"profile": False, "pool": variants.pools, "trials": step_parts.LEAST_ROUNDS}
    jobs = {
        name: variants.job(changes, pace=pace, edited=traced if name == _FUSED else {}, **options)
        for name, changes in parts.items()
    }
    rounds = Rounds([job.plan for job in jobs.values()], budget=variants.budget)
    is_out_of_time = False
    with runner.finishing(*jobs.values()):
        while rounds.done < _MOST_ROUNDS:
            running = {job: RUNS[name] for name, job in jobs.items() if not job.failed}
            variants.setup.run_round(rounds, running, step_parts.LEAST_ROUNDS)
            if any(job.failed for name, job in jobs.items() if name != _FUSED):
                break
            timed.runs = {name: job.so_far() for name, job in jobs.items() if not job.failed}
            timed.method = rounds.method
            if rounds.done >= step_parts.LEAST_ROUNDS and step_parts.is_settled(
                timed.runs, profile
            ):
                break
            if is_out_of_time := rounds.seconds > variants.budget.left:
                break
    for name in jobs.keys() & _TITLES.keys():
        require_steps(jobs[name].result, _TITLES[name])
    if _FUSED in jobs and jobs[_FUSED].failed:
        variants.notes.append(_NOT_FUSED)
    variants.note([*rounds.notes, *fairness.notes(job.plan for job in jobs.values())])
    if is_out_of_time:
        raise OutOfTime


def _fusing(real: Result, step: float) -> dict[str, Any]:
    """The changes that take Python out of the step, and leave its kernels as they are."""
    s = real.settings
    return {
        "workload": traits(s["workload"]).in_our_loop or s["workload"],
        "steps_per_call": max(s["steps_per_call"], step_rate.steps_per_call(step)),
        "eager": False,
    }


def _evidence(result: Result) -> dict[str, float]:
    """All three figures come from the same windows, so that they agree with each other."""
    step = require_steps(result, "A run")
    examples = sum(window.examples or 0 for trial in result.trials for window in trial.windows)
    return {
        "step_time": step,
        "batches_per_second": 1 / step,
        "exp_per_second": examples / step_rate.timed_seconds(result) or result.value() or 0,
    }
