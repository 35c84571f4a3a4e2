"""Cut each of a script's training loops short once it has been sampled, and count in the rest."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import fmean
from typing import NoReturn

from tfbench_core.contract.turns import Pace
from tfbench_core.scripts import script_run
from tfbench_core.scripts.job import loops, projection, report
from tfbench_core.scripts.job.instrumentation import probes
from tfbench_core.scripts.job.job_clock import JobClock
from tfbench_core.scripts.job.later_work import LaterWork
from tfbench_core.scripts.job.loops import Loop, Site
from tfbench_core.scripts.job.timer import StepTimer
from tfbench_core.scripts.session import Session
from tfbench_core.worker import forked

_LEAST_EPOCH_STEPS = 8  # A shorter inner loop may be part of a step, such as a GAN critic's turns.
_SHORTEST_CUT_SECONDS, _SHORTEST_CUT_STEPS = 0.1, 3
_LONG_EPOCH_END = 20.0  # So long a first sample is not mostly tracing, and one will do.
_LEAST_PATIENT_EPOCHS = 20  # A stall in one epoch of five still adds a tenth to the job.
_WANTED_ERROR = 0.015
_MOST_MODELS = loops.MOST_SETTINGS
_CHANGING = 1.3
_USUAL_WAIT, _MOST_WAIT = 10.0, 30.0
_ENDLESS = 10**9
_FIXED_LENGTH = Pace(seconds=0.0, most=10.0)


@dataclass
class _Progress:
    """What is known of a loop that trains. The first four fields are from when it was found."""

    timers: int
    cuts: int
    steps: int
    began: float
    marks: list[tuple[int, list[float]]]
    """The index and the ledger's counts then, and after its first iteration, which is untypical."""
    iteration_began: float
    steps_before_iteration: int
    planned_steps: list[float]
    """Of the job so far, at the start and after each iteration that ended between epochs."""
    steps_in_last_iteration: int = 0
    was_counted: bool = False
    runs_to_its_end: bool = False
    growth: list[float] = field(default_factory=list)
    left: float | None = None
    """Once it is cut: how much each count grows in an iteration, and how many are left."""


class Sampler:
    def __init__(self, session: Session) -> None:
        request, self.session = session.request, session
        # A comparison judges memory by itself, and a pool grows for long without a leak.
        looks_for_leaks = request.turns is None and request.scenario.allocator != "pool"
        self.clock = JobClock(session.recorder.phases, looks_for_leaks=looks_for_leaks)
        self.outline = report.Outline(has_an_end=session.times_every_call)
        self._ledger, self._periodic = self.clock.ledger, self.clock.periodic
        self._ledger.add_set_up(forked.import_seconds())
        self._wait = min(self._pace.most, _USUAL_WAIT)
        self._progress: dict[Loop, _Progress] = {}
        self._lengths: dict[Site, list[float]] = {}
        self._cuts = 0
        Loop.clock = staticmethod(self._ledger.now)
        probes.later_work = self._later_work = LaterWork(self.clock)
        probes.training_is_over = self._no_more_in_this_function

    @property
    def _pace(self) -> Pace:
        timer = self.clock.latest
        return (timer.context.pace if timer else self.session.request.pace) or _FIXED_LENGTH

    def begin_epoch(self, timer: StepTimer, ago: float = 0.0) -> None:
        if timer not in self.clock.timers:
            timer.call, self.session.finish = self.session.calls, self.finish
            if self.session.projects_the_job:
                probes.periodic = self._periodic
        self.clock.begin_epoch(timer, ago)

    def step(self, steps: int) -> None:
        timer = self.clock.running
        assert timer
        self.clock.step(steps)
        if not self._has_timed_enough(timer):
            return
        if not self.session.projects_the_job:
            self.finish()
        # A library's loop, or a recursion, cannot be cut short.
        if innermost := next(reversed(self._progress.values()), None):
            has_many_steps = self.clock.steps_run - innermost.steps_before_iteration > 2 * steps
            if not has_many_steps or time.perf_counter() - innermost.iteration_began < _MOST_WAIT:
                return
        elif self._needs_steps(timer, 0.0):
            return
        self.outline.has_an_end = False
        self.finish()

    def is_watching(self, loop: Loop) -> bool:
        return loop in self._progress

    def watch(self, *around: Loop) -> None:
        """Follow these loops, outermost first, which have turned out to train."""
        for loop in (each for each in around if each not in self._progress):
            if loop.watcher:
                loop.watcher.ends(loop, failed=False)
            loop.watcher = self
            with self.clock.aside():
                loop.find_length()
            self.outline.may_stop_early |= loop.site.may_break
            self._progress[loop] = _Progress(
                timers=len(self.clock.timers),
                cuts=self._cuts,
                steps=self.clock.steps_run,
                began=self.clock.awake(),
                marks=[(max(0, loop.index - 1), self._ledger.snapshot())],
                iteration_began=time.perf_counter(),
                steps_before_iteration=self.clock.steps_run,
                planned_steps=[self._planned_steps()],
            )

    def goes_on(self, loop: Loop) -> bool:
        progress, timer, steps = self._progress[loop], self.clock.running, self.clock.steps_run
        since, progress.iteration_began = progress.iteration_began, time.perf_counter()
        progress.steps_in_last_iteration = steps - progress.steps_before_iteration
        progress.steps_before_iteration = steps
        if not timer:
            progress.planned_steps.append(self._planned_steps())
        if loop.index == loop.length or progress.runs_to_its_end:
            return True
        if progress.steps_in_last_iteration and self.session.projects_the_job:
            if len(progress.marks) == 1 and not self._is_one_epoch_enough(loop):
                progress.marks.append((loop.index, self._ledger.snapshot()))
            elif not timer or self._has_timed_enough(timer):
                with self.session.tracing_paused():
                    if not (self._wants_steps if timer else self._wants_repeats)(loop, since):
                        self._cut(loop)
                        return False
        if not timer and loop.site.file:
            self.clock.begin_gap((loop.site, "next iteration"))
        return True

    def ends(self, loop: Loop, *, failed: bool) -> None:
        progress, is_inner = self._progress[loop], self._is_inner(loop)
        with self.session.tracing_paused():
            # What stops a loop after epochs that were cut short might not stop the real one.
            may_be_our_doing = self._cuts > progress.cuts and loop.index > 1 and not failed
            if may_be_our_doing and not loop.was_cut and self._left(loop):
                self._cut(loop)
            if loop.was_cut:
                self._project(loop)
            elif not failed:
                self._lengths.setdefault(loop.site, []).append(loop.index)
            del self._progress[loop]
            is_short = self.clock.steps_run - progress.steps < _LEAST_EPOCH_STEPS
            if not (is_short and is_inner and loop.site.file and self.clock.running):
                self.clock.begin_gap((loop.site, "end"), "other" if is_inner else "setup")
        if not (is_inner or failed):
            self.finish_unless_more_follows()

    def finish_unless_more_follows(self) -> None:
        """Call it when a training call or an outermost loop has ended."""
        if self.session.times_every_call:
            around = (loop for loop in loops.running if loop in self._progress or loop.site.trains)
            unfinished = [loop for loop in around if loop.index != loop.length]
            if any(loop.site.trains or not loop.lists_values for loop in unfinished):
                return
            # The source does not show what such a loop's other items do, as in a list of stages.
            self.outline.has_an_end &= not unfinished
            if probes.training_follows():
                if len(self.clock.timers) < 2 * _MOST_MODELS:
                    return
                self.outline.cannot_weigh(f"only its first {2 * _MOST_MODELS} calls were timed")
        self.clock.drop_gap()
        self.finish()

    def finish(self) -> NoReturn:
        """Report the trial and end the process, so that the rest of the script never runs."""
        probes.periodic, self.session.is_tracing_paused = None, True
        with self.session.ending_on_error():
            self.clock.stop()
            report.finish(self.session, self.clock, self._later_work, self.outline)

    def _no_more_in_this_function(self) -> None:
        is_in_a_loop = self._progress or any(loop.site.trains for loop in loops.running)
        if self.clock.timers and not (is_in_a_loop or self.clock.running):
            self.finish_unless_more_follows()

    def _is_inner(self, loop: Loop) -> bool:
        return loop is not next(iter(self._progress))

    def _has_timed_enough(self, timer: StepTimer) -> bool:
        """Whether enough steps are timed. A job that is mostly other work settles for fewer."""
        if timer.was_cut:
            return True
        if timer.meter.finished:  # A slow warm-up may have made the meter settle for a few steps.
            return self.clock.awake() - timer.timed_since >= self._pace.seconds / 2
        limit = (
            self._pace.most if self.clock.running and self.session.projects_the_job else self._wait
        )
        untimed = self.clock.awake() - timer.began - timer.metered_seconds
        return bool(self.session.request.pace and untimed > limit and timer.usual_step)

    def _needs_steps(self, timer: StepTimer, since: float) -> bool:
        if timer.unexplained_wait and self.clock.awake() - timer.began < _MOST_WAIT:
            return True
        return self._periodic.is_waiting(in_steps=True, since=since)

    def _wants_steps(self, loop: Loop, since: float) -> bool:
        """Whether a loop over batches should go on, though its steps have been timed enough."""
        progress, timer, is_inner = self._progress[loop], self.clock.running, self._is_inner(loop)
        assert timer
        steps, seconds = self.clock.steps_run - progress.steps, self.clock.awake() - progress.began
        may_be_a_step = is_inner and loop.site.file and (loop.length or steps) < _LEAST_EPOCH_STEPS
        if may_be_a_step and seconds < self._wait:
            return True
        if seconds < _SHORTEST_CUT_SECONDS or steps < _SHORTEST_CUT_STEPS:
            return True
        self._periodic.may_force_steps = True
        if self._needs_steps(timer, since):
            return True
        if loop.length is None and not (loop.is_endless or progress.was_counted):
            self._find_length(loop, timer)
        if (left := self._left(loop)) is None:
            # It is better to wait for an epoch to end than to be left without its length.
            return is_inner and not loop.is_endless and seconds < self._wait
        whole = (loop.index + left) * steps / loop.index * timer.usual_step
        progress.runs_to_its_end = not timer.was_cut and whole <= self._pace.seconds
        return progress.runs_to_its_end

    def _find_length(self, loop: Loop, timer: StepTimer) -> None:
        self._progress[loop].was_counted = True
        if loop.site not in self._lengths and (dataset := loop.dataset) is not None:
            with self.clock.aside():
                batches = script_run.count_batches(timer.context, dataset)
            self._lengths[loop.site] = [batches / loop.items_per_iteration] if batches else []
        if known := self._lengths.get(loop.site):
            loop.length = max(math.ceil(fmean(known)), loop.index + 1)

    def _is_one_epoch_enough(self, loop: Loop) -> bool:
        """Only in Keras's own loop is the first epoch like the others in what it counts."""
        timer = self.clock.latest
        if loop.site.file or self.clock.running or not timer:
            return False
        return self.clock.awake() - timer.began - timer.metered_seconds > _LONG_EPOCH_END

    def _wants_repeats(self, loop: Loop, since: float) -> bool:
        """Whether a loop over epochs, calls or models should run once more."""
        timers, timer = self.clock.timers, self.clock.latest
        assert timer
        own = timers[self._progress[loop].timers :]
        if len(own) >= loop.index > 1:  # Each iteration trains another model.
            return self._wants_models(loop, own)
        if self._is_changing(loop):
            if loop.index < _MOST_MODELS:
                return True
            self.outline.has_an_end = False
        seconds = self.clock.awake() - (timer.timed_since or timer.began)
        is_long_enough = seconds > self._pace.seconds and self.session.request.pace
        is_full = is_long_enough and timer.has_enough_steps
        if not (is_full or self._has_timed_enough(timer)):
            return True
        is_in_time = self.clock.awake() - timer.began < _MOST_WAIT
        self._periodic.may_force_steps = True
        if self._periodic.is_waiting(in_steps=False, since=since) or (
            is_in_time and self._needs_steps(timer, since)
        ):
            return True
        if is_in_time and self.clock.leaks.needs_more_epochs:
            return True
        if self.clock.awake() + self.clock.stalled - timers[0].began > self._pace.patience:
            return False
        return loop.index < _LEAST_PATIENT_EPOCHS or self._error_if_cut(loop) > _WANTED_ERROR

    def _is_changing(self, loop: Loop) -> bool:
        """Whether its iterations grow or shrink, as the cycles of a schedule may."""
        planned = self._progress[loop].planned_steps
        sizes = [after - before for before, after in pairwise(planned) if after > before]
        return bool(sizes) and max(sizes[0], sizes[-1]) > _CHANGING * min(sizes[0], sizes[-1])

    def _planned_steps(self) -> float:
        return sum(timer.planned_steps.value for timer in self.clock.timers)

    def _wants_models(self, loop: Loop, own: list[StepTimer]) -> bool:
        kinds = {each.kind_of_work for each in own}
        if not loop.lists_values and len(kinds) <= len(own) / loop.index:
            return False
        if loop.index >= _MOST_MODELS:
            self.outline.cannot_weigh(
                f"the loop at line {loop.site.line} trains different models, of which only the "
                f"first {_MOST_MODELS} were timed"
            )
        return loop.index < _MOST_MODELS

    def _error_if_cut(self, loop: Loop) -> float:
        with self.clock.aside():
            growth, left = self._growth(loop), self._left(loop)
            self._ledger.repeat(growth, times := 100 if left is None else left)
            totals = projection.add_up(self._periodic, self.clock.timers)
            self._ledger.repeat(growth, -times)
        return totals.error / (totals.training or 1)

    def _growth(self, loop: Loop) -> list[float]:
        marks = self._progress[loop].marks
        index, counts = marks[-1] if marks[-1][0] < loop.index else marks[0]
        return [each / max(1, loop.index - index) for each in self._ledger.growth_since(counts)]

    def _left(self, loop: Loop) -> float | None:
        """Return the iterations that the real job would still run, if that is known."""
        progress, timer = self._progress[loop], self.clock.latest
        found = [] if loop.length is None else [loop.length - loop.index]
        if (
            timer
            and len(loop.distances) == 2
            and (stride := loop.distances[0] - loop.distances[1]) > 0
        ):
            if self._cuts == progress.cuts or stride == 1:
                found.append(math.ceil(loop.distances[1] / stride) - loop.is_tested_first)
            elif each := self._growth(loop)[self._ledger.counts.index(timer.planned_steps)]:
                # The counter counts steps, and has missed those that were cut.
                missed = timer.planned_steps.value - timer.done
                since = loop.is_tested_first * progress.steps_in_last_iteration
                found.append(math.ceil((loop.distances[1] - since - missed) / each))
        return max(0, min(found)) if found else None

    def _cut(self, loop: Loop) -> None:
        progress, loop.was_cut = self._progress[loop], True
        progress.growth, progress.left = self._growth(loop), self._left(loop)
        self.session.was_cut_short = True
        loop.needs_counting = progress.left is None and not loop.is_endless
        if timer := self.clock.running:
            self._cuts += 1
            timer.cut()
        self.clock.stop()

    def _project(self, loop: Loop) -> None:
        progress = self._progress[loop]
        left = progress.left
        if left is None and loop.length is not None:
            left = loop.length - loop.index
            self._lengths[loop.site] = [loop.length]
        if left is not None:
            self._ledger.repeat(progress.growth, left)
            return
        self.outline.has_an_end = False
        if self._is_inner(loop) and not loop.is_endless:
            self.outline.lacks_epoch_length, self._lengths[loop.site] = True, []
            return
        self._ledger.repeat(progress.growth, _ENDLESS)
        if progress.timers or (not loop.is_endless and probes.training_follows()):
            self.outline.cannot_weigh("one of its training loops has no known length")
        self.finish()
