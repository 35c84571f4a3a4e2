"""One plan's trials, gathered into one result that is saved after each of them."""

from __future__ import annotations

import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from itertools import pairwise, product
from pathlib import Path
from typing import Any

from tfbench_core.catalog.plugins import Plugins
from tfbench_core.contract.errors import UsageError
from tfbench_core.contract.events import Cause, Event
from tfbench_core.contract.result import Result, Status
from tfbench_core.isolation.scratch import Scratch
from tfbench_core.planning.plan import Plan
from tfbench_core.results import store, summary
from tfbench_core.results.atomic import write_atomically
from tfbench_core.results.extras import ANSWER, doubts
from tfbench_core.results.identity import Identity, planned
from tfbench_core.results.metrics import MACHINE_SPEED
from tfbench_core.results.names import PEER_FILE
from tfbench_core.results.quoting import for_sharing, in_full
from tfbench_core.running import executor, folders, path_locks, result_assembly, resume
from tfbench_core.running.launch import Launch, Outcome, request_for
from tfbench_core.running.machine_load import LoadMonitor
from tfbench_core.running.observer import Observer
from tfbench_core.settings.spelling import describe_changes


class Job:
    """One plan's trials and their result. Call `run_trial` as often as needed, and always `finish`.

    Trials of several jobs may be interleaved. `saved` says whether the result is on disk.
    """

    def __init__(self, plan: Plan, plugins: Plugins, observer: Observer) -> None:
        self.plan = plan
        self.folder: Path | None = None
        self.saved = False
        self.cause: Cause | None = None
        self.explanation: str | None = None
        """A failed trial's message in full, for the terminal. See `results.quoting`."""
        self._plugins = plugins
        self._observer = observer
        self._claim: folders.Claim | None = None
        self._redact = plan.redactor
        self._units: dict[str, list[str | None]] = {}
        self._failure: tuple[Status, str] | None = None
        self._resumed = False
        """Whether all of the trials so far come from an earlier run."""
        self._first_digest = self._code_digest()
        self.result = self._blank = result_assembly.blank(plan, plugins)
        self._record = resume.record(plan, self.result.environment)
        self._earlier: list[Path] = []
        self._resources = ExitStack()
        self._handover: Path | None = None
        self.used_files: Mapping[str, str] = {}
        """The files that the last trial used, if the options ask for them. See `events.Used`."""
        if plan.refusal:
            self._failure = ("skipped", self._redact(plan.refusal))
            return
        if plan.options.resume:
            self._earlier = resume.candidates(plan, self._record)
        self._resources = path_locks.take(plan)

    @property
    def failed(self) -> bool:
        return self._failure is not None

    @property
    def identity(self) -> Identity:
        """The run's identity, as far as it is known before the first trial."""
        return planned(self.plan.id, self._record["settings"], self._record["conditions"])

    @property
    def is_chief(self) -> bool:
        """On a cluster, only the first host keeps the result."""
        return self.plan.place is None or self.plan.place.index == 0

    @property
    def trace(self) -> Path | None:
        """The folder of the newest profile, if there is one."""
        found = self.folder and self.folder / f"trial-{len(self.result.trials)}" / "profile"
        return found if found and found.exists() else None

    def open(self) -> None:
        """Create the run's folder, or with `--resume` reopen an earlier one and load its trials."""
        if self.folder:
            return
        try:
            if not self._resume_earlier():
                self.folder = folders.create(self.plan.options.output, self._record)
                self._claim = folders.Claim(self.folder)
                self._begin_in(self.folder)
        except OSError as error:
            message = f"Cannot write to {self.plan.options.output}: {error.strerror}."
            self._failure = self._failure or ("error", f"{message} Free some space there.")
        if self.folder and self.is_chief and not self.result.trials:
            # Save a placeholder, so that after a crash no older result is taken for this run's.
            with suppress(OSError):  # a folder with no result also counts as a failed run
                store.save(self._unfinished(), self.folder)

    def _begin_in(self, folder: Path) -> None:
        self.result = replace(self.result, run_id=folder.name, started=result_assembly.now())

    def _resume_earlier(self) -> bool:
        for folder in self._earlier:
            try:
                self._claim = folders.Claim(folder)
            except BlockingIOError:
                continue
            self.folder = folder
            folders.label(folder, self._record)
            earlier = resume.stored(folder)
            if earlier and earlier.trials:
                self.result, self._resumed, self.saved = earlier, True, True
                self._units = {name: [m.unit, m.better] for name, m in earlier.metrics.items()}
            else:
                self._begin_in(folder)
            return True
        return False

    def label(self, key: str, value: Any) -> None:
        """Set one of tfbench's own `extras`."""
        self.result = replace(self.result, extras={**self.result.extras, key: self._redact(value)})

    def amend(self, key: str, value: Any) -> None:
        """Set an extra on a job that has finished, and save its result again."""
        self.label(key, value)
        self._save(self.result)

    def missing(self, wanted: int) -> int:
        """Return how many more trials must run to reach `wanted`."""
        self.open()
        # An unfinished result has no metrics, hence no units: one more trial brings them back.
        least = 1 if self._resumed and not self.result.measured else 0
        return 0 if self.failed else max(wanted - len(self.result.trials), least)

    def run_trial(self) -> None:
        """Run one fresh process. Ctrl-C passes through."""
        with self.trial() as launch:
            if launch:
                executor.current.run(launch)

    @contextmanager
    def trial(self, later: int = 0) -> Iterator[Launch | None]:
        """Yield the next trial for the caller to run, or None if the job has failed.

        A trial that is so many `later` than the next must also be left later.
        """
        self.open()
        if not self.failed and self._code_digest() != self._first_digest:
            self._failure = ("error", "The model's code was edited during the run. Run it again.")
        if self.failed or self.folder is None or self._claim is None:
            yield None
            return
        number, load = len(self.result.trials) + 1 + later, LoadMonitor(self._claim)
        folder = self.folder / f"trial-{number}"
        request = request_for(
            self.plan,
            folder,
            first=number == 1,
            code=self._first_digest,
            exported=bool(self.result.trials) and not self._resumed,
        )
        if self.plan.runtime_owner:  # private, since it will hold batches of the user's data
            self._handover = self._handover or self._resources.enter_context(Scratch())
            request = replace(request, handover=str(self._handover))

        def on_event(event: Event) -> None:
            load.event(event)
            self._observer.event(event)

        launch = Launch(self.plan, request, on_event, load.poll)
        self._observer.trial_started(self.plan, number)
        try:
            yield launch
        finally:
            paused = None if self.plan.scenario.intra_op_threads else load.throttling()
            launch.outcome.warnings += filter(None, [load.warning(), paused])
            if (measured := launch.outcome.measurement) and (speed := load.speed()):
                measured.trial.metrics[MACHINE_SPEED] = speed
                measured.units[MACHINE_SPEED] = [None, None]
            self.used_files = launch.outcome.used_files
            self._add_outcome(launch.outcome, folder)
            self._observer.trial_ended()
        if self.result.trials and not self.failed:
            done = len(self.result.trials) == self.plan.options.trials
            self._save(self.so_far() if done else self._unfinished())

    def finish(self, *, interrupted: bool = False) -> Result:
        """Save the final result, pass it to the plugins' `report` hooks, and release the folder."""
        self.open()
        if interrupted or not (self._resumed and self.result.measured):
            self.result = self._unfinished() if interrupted and not self.failed else self.so_far()
            self._save(self.result)
            for warning in self._plugins.report(self.result) if self.is_chief else ():
                self._observer.warning(self._redact.text(warning))
        self.release()
        shown = replace(self.result, message=self.explanation or self.result.message)
        self._observer.finished(shown, self.folder if self.saved else None)
        return self.result

    def release(self) -> None:
        """Release the job's locks. Call it instead of `finish` if the result is not to be shown."""
        if self._claim:
            self._claim.release()
        self._resources.close()

    def discard(self) -> None:
        """Remove the run's folder. Call it instead of `finish` if its trials were only a probe."""
        self.release()
        if self.folder:
            shutil.rmtree(self.folder, ignore_errors=True)

    def forget(self, index: int) -> None:
        """Remove one trial, with its log and its folder. Later trials move up."""
        assert self.folder
        trials = list(self.result.trials)
        places = [self.folder / f"trial-{number + 1}" for number in range(index, len(trials))]
        _remove_trial(places[0])
        for (earlier, later), suffix in product(pairwise(places), ("", ".log")):
            with suppress(FileNotFoundError):
                later.with_suffix(suffix).rename(earlier.with_suffix(suffix))
        del trials[index]
        self.result = replace(self.result, trials=trials)

    def _code_digest(self) -> str | None:
        """Return the code's current digest. Each trial rereads the code, so an edit is an error."""
        code = self.plan.entry.code
        with suppress(UsageError):  # a deleted or damaged file counts as an edit
            return code.digest() if code else None
        return ""

    def _add_outcome(self, outcome: Outcome, folder: Path) -> None:
        resumed, self._resumed = self._resumed, False
        changes = result_assembly.differences_from_earlier(
            self.result, self._blank, outcome, self._redact, resumed=resumed
        )
        if changes and resumed:
            self._discard_resumed(folder, describe_changes(changes))
            return
        if changes:
            self._failure = (
                "error",
                f"This trial differs from the earlier ones ({describe_changes(changes)}), so they "
                "cannot be averaged. Run it again without changing the model or its files.",
            )
            return
        if resumed and outcome.measurement:
            self.result = replace(
                self.result,
                # The stored result may lack newer keys, and its answer is now out of date.
                environment=self.result.environment | self._blank.environment,
                extras={key: value for key, value in self.result.extras.items() if key != ANSWER},
            )
        self.result = result_assembly.add(self.result, outcome, self._redact)
        if outcome.scaled and self.plan.options.exact:
            reason = self._redact(result_assembly.reasons(outcome)[0])
            self._failure = ("skipped", f"{reason} Drop --exact to run it anyway.")
        elif outcome.measurement:
            self._units |= outcome.measurement.units
        elif outcome.message is not None:
            prefix = f"Trial {len(self.result.trials) + 1}: " if self.result.trials else ""
            message = prefix + self._redact.text(outcome.message)
            self._failure = (outcome.status, for_sharing(message, f"[see {folder.name}.log]"))
            self.explanation = in_full(message)
            self.cause = outcome.cause

    def _discard_resumed(self, trial: Path, changes: str) -> None:
        """Stop resuming: remove the new trial from the earlier run's folder, and start over."""
        self._observer.warning(f"{self.plan.id} is not resumed, since it has changed: {changes}.")
        _remove_trial(trial)
        if self._claim:
            self._claim.release()
        self.folder, self._claim, self._earlier, self._units = None, None, [], {}
        self.result, self.saved = self._blank, False

    def _unfinished(self) -> Result:
        done = len(self.result.trials)
        message = f"Stopped after {done} finished trial(s)."
        if self.plan.options.resumable:
            message += " Add --resume to run what is missing."
        return replace(self.result, status="interrupted", message=message, metrics={})

    def so_far(self) -> Result:
        """The result as it would be if no more trials ran."""
        result = self.result
        if self._failure:
            return replace(result, status=self._failure[0], message=self._failure[1], metrics={})
        if not result.trials:
            return self._unfinished()
        missed = summary.missed_gates(result.trials, result.bounds, doubts(result))
        return replace(
            result,
            status="gate_failed" if missed else "ok",
            message=" ".join(missed) or None,
            metrics=summary.summarise(result.trials, self._units),
        )

    def _save(self, result: Result) -> None:
        self.saved = False
        if self.folder is None:
            return
        try:
            if self.is_chief:
                store.save(result, self.folder)
                self.saved = True
            else:
                write_atomically(self.folder / PEER_FILE, store.to_json(result))
        except OSError as error:
            self._observer.warning(f"Could not save the result in {self.folder}: {error.strerror}.")


def _remove_trial(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.with_suffix(".log").unlink(missing_ok=True)
