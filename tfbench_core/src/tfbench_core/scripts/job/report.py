"""Record a script's projected job as the trial's metrics, and end the trial."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from tfbench_core.contract.errors import BenchmarkError
from tfbench_core.contract.job import JOB_TIME, NOMINAL_STEPS, RATE_IN_STEPS, Projection
from tfbench_core.contract.result import HEADLINE
from tfbench_core.results import extras
from tfbench_core.results.metrics import RATES
from tfbench_core.scripts import script_run
from tfbench_core.scripts.job import projection
from tfbench_core.scripts.job.job_clock import JobClock
from tfbench_core.scripts.job.later_work import LaterWork
from tfbench_core.scripts.job.projection import STALLS, Totals
from tfbench_core.scripts.job.timer import StepTimer
from tfbench_core.scripts.session import Session
from tfbench_core.worker.timing.input_probe import MINOR

_OF_THE_JOB = HEADLINE, "exp_per_second_per_replica", JOB_TIME
_NEGLIGIBLE = 0.01


@dataclass
class Outline:
    """What has been learnt about the length of the job."""

    has_an_end: bool
    may_stop_early: bool = False
    lacks_epoch_length: bool = False
    why_not_weighed: str | None = None

    def cannot_weigh(self, why: str) -> None:
        self.has_an_end, self.why_not_weighed = False, why


def finish(session: Session, clock: JobClock, later: LaterWork, outline: Outline) -> NoReturn:
    """The step times, the settings and any profile are those of the call that takes longest."""
    for timer in clock.timers:
        timer.stop()
    later.add_costs(projection.add_up(clock.periodic, clock.timers).training)
    totals = projection.add_up(clock.periodic, clock.timers)
    if not totals.by_timer:
        raise BenchmarkError(
            f"It ended after {clock.steps_run} step(s), which were all tracing or warm-up, so "
            "there is no rate. Give it more data or epochs."
        )
    main = max(totals.by_timer, key=totals.by_timer.__getitem__)
    recorder = main.context.recorder
    main.context.turns.finish()
    for timer in (each for each in totals.by_timer if each is not main):
        timer.conclude()
        if totals.by_timer[timer] > _NEGLIGIBLE * totals.training:
            timer.context.input_check.conclude()
            recorder.take_over_doubts(timer.context.recorder)
    if len(clock.timers) > 1:
        recorder.first_losses = clock.timers[0].context.recorder.first_losses
        recorder.metrics["startup_time"] = clock.timers[0].context.recorder.metrics["startup_time"]
        for key, value in list(recorder.settings.items()):  # The parent keeps the last that it got.
            recorder.in_effect(key, value)
    layers = main.conclude()
    if session.projects_the_job:
        _record_job(main, clock, totals, outline)
        _doubt_what_was_not_seen(main, totals, outline)
        _doubt_before_a_later_phase(main, later)
        if leak := clock.leaks.warning():
            recorder.attach(extras.LEAKING_PART, leak)
            recorder.warn(leak)
    elif (step := main.estimate()) and step.examples:
        recorder.standard(RATE_IN_STEPS, step.examples / step.seconds)
    script_run.finish(main.context, layers)


def _record_job(main: StepTimer, clock: JobClock, totals: Totals, outline: Outline) -> None:
    recorder, parts = main.context.recorder, dict(totals.parts)
    scale = 1.0 if outline.has_an_end else NOMINAL_STEPS / totals.steps
    stalls = parts.pop(STALLS)
    parts["other"] += stalls
    sampled = [
        timer.timed_steps
        for timer, seconds in totals.by_timer.items()
        if seconds > _NEGLIGIBLE * totals.training and (timer.was_cut or not timer.ended_an_epoch)
    ]
    closes_iterators = any(timer.closings for timer in clock.timers)
    recorder.job = job = Projection(
        parts={name: each * (1 if name == "setup" else scale) for name, each in parts.items()},
        steps=totals.steps * scale,
        examples=totals.examples * scale,
        has_an_end=outline.has_an_end,
        may_stop_early=outline.may_stop_early,
        error=totals.error * scale,
        error_beside_windows=totals.error_beside(main) * scale,
        iterator_stalls=stalls * scale if closes_iterators or stalls else None,
        page_faults=totals.page_faults * scale,
        steps_run=clock.steps_run,
        fewest_steps=min(sampled, default=None),
        main_call=main.call,
    )
    if totals.examples:
        rate = totals.examples / totals.training
        recorder.standard(HEADLINE, rate)
        recorder.standard("exp_per_second_per_replica", rate / main.context.backend.replicas)
        recorder.standard(RATE_IN_STEPS, totals.examples / totals.in_steps)
    recorder.fill_in({JOB_TIME: job.seconds if job.has_an_end else None})
    if closes_iterators:
        recorder.standard("iterator_stall_time", stalls / max(1.0, main.planned_epochs.value))
    places = (timer.context.recorder.extras[extras.TIMED] for timer in clock.timers)
    recorder.extras[extras.TIMED] = "; ".join(dict.fromkeys(places))


def _doubt_what_was_not_seen(main: StepTimer, totals: Totals, outline: Outline) -> None:
    recorder = main.context.recorder
    if outline.why_not_weighed:
        recorder.doubt(
            _OF_THE_JOB,
            f"The rate may not be that of the whole job, because {outline.why_not_weighed}. Time "
            "one call or loop with --set call=N.",
        )
    has_other_work = totals.in_steps < (1 - MINOR / 2) * (totals.training - totals.parts[STALLS])
    if outline.lacks_epoch_length and (has_other_work or len(totals.by_timer) > 1):
        recorder.doubt(
            _OF_THE_JOB,
            "The length of an epoch could not be found, so its steps cannot be weighed against "
            "the rest of the job, and the rate may be too low. Give steps_per_epoch, or apply "
            f"tf.data.experimental.assert_cardinality. {RATE_IN_STEPS} holds as it is.",
        )
    if not outline.has_an_end and main.unexplained_wait > 2 * MINOR * main.metered_seconds:
        recorder.doubt(
            RATES,
            "The rate may be too high: the loop waited long for its first batch, as for a buffer "
            "that fills, and it was not seen to fill again. Time more steps with --set seconds=N.",
        )


def _doubt_before_a_later_phase(main: StepTimer, later: LaterWork) -> None:
    if unseen := later.untimed():
        site, limit = unseen
        main.context.recorder.doubt(
            _OF_THE_JOB,
            f"The job's work changes when the test at {Path(site.file).name}, line {site.line}, "
            f"reaches {limit:,}, and only the part before that was timed. Time the later part by "
            f"making it begin at once. {RATE_IN_STEPS} holds for the earlier part.",
        )
