"""Watch one trial's workers until they finish, fail or miss a deadline."""

from __future__ import annotations

import json
import os
import re
import shlex
import subprocess
import time
from contextlib import ExitStack, suppress
from dataclasses import replace

import msgspec
import psutil

from tfbench_core.analysis import gpu_readings
from tfbench_core.contract import events
from tfbench_core.contract.errors import BenchmarkError
from tfbench_core.contract.events import Event
from tfbench_core.contract.protocol import Measurement
from tfbench_core.contract.result import Status
from tfbench_core.isolation.views import View
from tfbench_core.results.metrics import METRICS
from tfbench_core.results.quoting import in_full, quote, shortened
from tfbench_core.running import forks, postmortem, spawn
from tfbench_core.running.gpu_sampler import Sampler
from tfbench_core.running.launch import Launch
from tfbench_core.running.spawn import Worker

POLL_SECONDS = 0.25
# In these phases workers wait for each other, so silence means that a peer was lost.
_SYNCHRONISED_PHASES = ("connect", "warm-up", "measure")
_REFUSAL = re.compile(r"permission|permitted|read-?only|too large for|unable to open|exit", re.I)


class TrialMonitor:
    """Follows one trial, whose workers are ended when `stack` closes."""

    def __init__(self, launch: Launch, stack: ExitStack, turns: int | None = None) -> None:
        self.outcome = launch.outcome
        self._launch = launch
        self._plan = launch.plan
        self._workers: list[Worker] = []
        self._began = time.monotonic()
        self._oom_kills = postmortem.oom_kills()
        self._alone, self._sampler = turns is None, Sampler()
        stack.callback(self._sampler.stop)
        try:
            request = replace(launch.request, turns=turns)
            self._workers = stack.enter_context(spawn.workers(launch, request))
        except BenchmarkError as error:
            self.outcome.status, self.outcome.message = "error", str(error)
        except OSError as error:
            self.outcome.status = "error"
            self.outcome.message = (
                f"Could not start the trial: {error}. Check that this path exists and that the "
                "disk has room."
            )

    def ended(self) -> bool:
        """Read new events, check the deadlines, and return whether the trial is over."""
        self._launch.tick()
        if not self._workers:
            return True
        if not self._poll():
            return False
        self._report_refused_writes()
        return True

    def idle(self) -> None:
        """Wait a moment, or until a worker exits."""
        waiting = next(each for each in self._workers if each.ending is None)
        with suppress(subprocess.TimeoutExpired):
            waiting.process.wait(POLL_SECONDS)

    def signal(self, number: int) -> None:
        """Send a signal to the workers and their children."""
        for each in self._workers:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(each.process.pid, number)

    @property
    def last_event(self) -> float:
        return max((each.last_event for each in self._workers), default=0.0)

    def cpu_seconds(self) -> float:
        with suppress(psutil.Error, IndexError):
            return float(sum(psutil.Process(self._workers[0].process.pid).cpu_times()[:2]))
        return 0.0

    def extend_deadlines(self, seconds: float) -> None:
        """Extend every deadline by `seconds`, for time during which the trial was paused."""
        self._began += seconds
        for each in self._workers:
            each.last_event += seconds

    def _poll(self) -> bool:
        for each in self._workers:
            each.exit_code = each.process.poll()  # first, so that no last event is missed
            for event in each.events.read():
                self._handle_event(each, event)
        if self._plan.options.exact and self.outcome.scaled:
            return True
        if self._launch.without is not None and self.outcome.set_up:
            return True
        return self._failed() or self._finished() or self._timed_out() or self._too_large()

    def _handle_event(self, worker: Worker, event: Event) -> None:
        worker.last_event = time.monotonic()
        outcome, is_first, view = self.outcome, worker is self._workers[0], worker.view
        event = _with_real_paths(event, view)
        with suppress(OSError, ValueError):  # The disk is full, or a number is not finite.
            worker.record.emit(event)
        match event:
            case events.Phase(name):
                worker.phase = name
            case events.Done() | events.Failed():
                worker.ending = event
            case events.Used(files):
                outcome.used_files |= {view.source(path): name for path, name in files.items()}
            case events.SetUp():
                outcome.set_up = event
            case events.Guarded(paths, datasets):
                real = {path: os.path.realpath(view.real(path)) for path in (*paths, *datasets)}
                outcome.guarded += map(real.__getitem__, paths)
                outcome.cached_datasets += map(real.__getitem__, datasets)
                outcome.outside |= {real[path] for path in real if not view.is_private(path)}
            case events.Extra(key, value):
                outcome.extras[key] = value
            case events.Gpus(buses):
                self._sampler.follow(buses)
            case events.Warning(text):
                outcome.warnings.append(text)
            case events.Environment(values) if is_first:
                outcome.environment |= values
            case events.Setting(key, value, reason) if is_first:
                outcome.settings[key] = value
                if reason:
                    outcome.scaled[key] = reason
        if isinstance(event, events.Warning):
            event = replace(event, text=in_full(self._plan.redactor.text(event.text)))
        if is_first:
            self._launch.on_event(event)

    def _failed(self) -> bool:
        # A worker that died is the cause, and its peers' errors are only consequences.
        for each in self._workers:
            if each.exit_code is not None and each.ending is None:
                killed = postmortem.oom_kills() > self._oom_kills
                tail = each.log.tail()
                status, cause = postmortem.explain_exit(each.exit_code, tail, killed)
                if each.is_a_fork and status == "crashed" and each.exit_code < 0:
                    return self._start_fresh("a forked worker crashed")
                return self._fail(status, each, cause)
        failed = [(e.ending, e) for e in self._workers if isinstance(e.ending, events.Failed)]
        if not failed:
            return False
        event, first = min(failed, key=lambda pair: pair[0].time)
        if event.cause == "cannot_fork":
            return self._start_fresh(event.message)
        prefix = f"{self._name(first)}: " if self._plan.scenario.workers > 1 else ""
        self.outcome.status, self.outcome.message = event.status, prefix + event.message
        self.outcome.cause, self.outcome.phase = event.cause, first.phase
        if event.status == "oom" or event.cause == "see_log":
            self.outcome.message += self._last_lines(first)
        return True

    def _start_fresh(self, why: str) -> bool:
        forks.give_up(why)
        self.outcome.must_repeat = True
        return True

    def _finished(self) -> bool:
        endings = [each.ending for each in self._workers if isinstance(each.ending, events.Done)]
        if len(endings) < len(self._workers):
            return False
        try:
            measured = msgspec.convert(endings[0].measurement, Measurement)
        except msgspec.ValidationError as error:
            return self._fail(
                "error", self._workers[0], f"recorded a value of a wrong type: {error}."
            )
        self.outcome.status, self.outcome.measurement = "ok", self._with_gpu_metrics(measured)
        return True

    def _with_gpu_metrics(self, measured: Measurement) -> Measurement:
        gpus, trial = [list(each) for each in self._sampler.readings.values()], measured.trial
        # On a cluster, these GPUs ran only this host's share of the examples.
        share = len(self._workers) / self._plan.scenario.workers
        examples = round(share * sum(window.examples or 0 for window in trial.windows))
        found = gpu_readings.metrics(gpus, measured.timed, examples, alone=self._alone)
        self.outcome.warnings += gpu_readings.warnings(gpus, measured.timed)
        units = {name: [METRICS[name].unit, METRICS[name].better] for name in found}
        # A metric of the same name that the workload recorded is kept.
        trial = replace(trial, metrics=trial.metrics | found | trial.metrics)
        return replace(measured, trial=trial, units=units | measured.units)

    def _timed_out(self) -> bool:
        options, now = self._plan.options, time.monotonic()
        running = [each for each in self._workers if each.ending is None]
        quiet = min(running, key=lambda each: each.last_event)
        if options.timeout and now - self._began > options.timeout:
            cause = f"was still in phase {quiet.phase} after --timeout {options.timeout:g} s."
            return self._fail("timeout", quiet, cause)
        if self._plan.scenario.workers > 1:
            waiting = [each for each in running if each.phase in _SYNCHRONISED_PHASES]
            if any(now - each.last_event > options.peer_timeout for each in waiting):
                return self._lost_peer(running, waiting)
        if now - quiet.last_event > options.stall_timeout:
            cause = (
                f"stalled: no progress in phase {quiet.phase} for {options.stall_timeout:g} s. "
                "If it is only slow, raise --stall-timeout."
            )
            return self._fail("timeout", quiet, cause)
        return False

    def _too_large(self) -> bool:
        full = next((each for each in self._workers if each.view.is_over_limit()), None)
        if full:
            self.outcome.status = "error"
            self.outcome.message = (
                f"The trial's private files passed the limit of {full.view.limit / 1e9:.3g} "
                "GB. If the code is building a cache, run it once by itself first. Otherwise raise "
                "TFBENCH_PRIVATE_GB, point TMPDIR at a larger disk, or name the folder that it "
                "fills with --allow-write."
            )
        return full is not None

    def _report_refused_writes(self) -> None:
        outcome = self.outcome
        if outcome.status == "error" and self._too_large():  # the size limit also refuses writes
            return
        message = in_full(outcome.message or "")
        outcome.refused = [path for each in self._workers for path in each.view.refused(message)]
        if not outcome.refused:
            return
        path, others = outcome.refused[0], len(outcome.refused) - 1
        more = f" and {others} more" if others else ""
        text = (
            f"The code tried to change {path}{more}, which tfbench protects and cannot give it a "
            "private copy of. Give the path as an argument or relative to the current folder, or "
            f"add --allow-write {shlex.quote(path)} to let it really change."
        )
        if outcome.message and _REFUSAL.search(message):
            outcome.message = f"{text} {outcome.message}"
        else:
            outcome.warnings.append(text)

    def _lost_peer(self, running: list[Worker], waiting: list[Worker]) -> bool:
        deadline = f"within {self._plan.options.peer_timeout:g} s (--peer-timeout)"
        joining = any(each.phase == "connect" for each in waiting)
        if place := self._plan.place:
            peers = [f"{i} ({a})" for i, a in enumerate(place.addresses) if i != place.index]
            what = "did not all join" if joining else "did not all finish a step"
            cause = (
                f"gave up: workers {', '.join(peers)} {what} {deadline}. Check that the same "
                "command runs on every host, and that the hosts reach each other."
            )
            return self._fail("timeout", waiting[0], cause)
        if joining:
            absent = next((each for each in running if each not in waiting), waiting[0])
            return self._fail("timeout", absent, f"did not join the others {deadline}.")
        cause = f"stalled: the workers did not finish a step {deadline}."
        return self._fail("timeout", min(running, key=lambda each: each.last_event), cause)

    def _fail(self, status: Status, worker: Worker, cause: str) -> bool:
        self.outcome.status = status
        self.outcome.message = f"{self._name(worker)} {cause}{self._last_lines(worker)}"
        return True

    def _last_lines(self, worker: Worker) -> str:
        lines = worker.log.tail().splitlines()
        tail = "\n".join(shortened(line, 300) for line in lines)
        return quote(f"\nLast lines of {worker.log.path}:\n{tail}") if tail else ""

    def _name(self, worker: Worker) -> str:
        several = self._plan.scenario.workers > 1
        return f"Worker {worker.index}" if several else "The worker"


def _with_real_paths(event: Event, view: View) -> Event:
    """Replace the paths of the trial's private view with the real ones, which the user knows."""
    if not isinstance(event, events.Warning | events.Failed | events.Extra | events.Done):
        return event
    return replace(event, **json.loads(view.real(json.dumps(vars(event), ensure_ascii=False))))
