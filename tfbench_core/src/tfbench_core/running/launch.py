"""The input and the outcome of one trial, as they pass between a job and the executor."""

from __future__ import annotations

import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tfbench_core.contract.events import Cause, Event, SetUp
from tfbench_core.contract.protocol import CodeRefs, Decisions, Flags, Measurement, Request
from tfbench_core.contract.result import Status
from tfbench_core.planning.plan import Plan


@dataclass
class Outcome:
    """What is known of a trial. It has a measurement exactly when its status is `ok`."""

    status: Status = "interrupted"
    message: str | None = None
    cause: Cause | None = None
    phase: str | None = None
    """The phase in which it failed."""
    measurement: Measurement | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    scaled: dict[str, str] = field(default_factory=dict)
    environment: dict[str, Any] = field(default_factory=dict)
    extras: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    used_files: dict[str, str] = field(default_factory=dict)
    input_waits: bool = False
    """Whether the input is I/O-bound, so that the trial was timed in one long turn."""
    set_up: SetUp | None = None
    guarded: list[str] = field(default_factory=list)
    cached_datasets: list[str] = field(default_factory=list)
    """See `events.Guarded` for these two. They, and the next three, hold paths outside the view."""
    outside: set[str] = field(default_factory=set)
    """Those of the paths above that the code opened directly, and not through its private view."""
    built: list[str] = field(default_factory=list)
    """The files that the code had written and closed when training began."""
    refused: list[str] = field(default_factory=list)
    """The paths that the code tried to change, but was not allowed to."""
    must_repeat: bool = False
    """Whether to run it again, since being a fork, or an earlier trial's cache, may matter."""


@dataclass(eq=False)
class Launch:
    """A trial to run. `on_event` gets the first worker's events, and `tick` is called periodically.

    If `without` lists files, the trial is a probe: it runs with those files hidden and with no
    network, and it ends when training begins.
    """

    plan: Plan
    request: Request
    on_event: Callable[[Event], None]
    tick: Callable[[], None]
    outcome: Outcome = field(default_factory=Outcome)
    without: list[str] | None = None
    may_fork: bool = False

    def reset(self) -> None:
        """Discard the outcome and the files of an attempt, so that it can run again."""
        self.outcome = Outcome()
        if not self.request.flags.resume:
            shutil.rmtree(self.request.folder, ignore_errors=True)
            Path(f"{self.request.folder}.log").unlink(missing_ok=True)


def request_for(
    plan: Plan, folder: Path, *, first: bool, code: str | None = None, exported: bool = False
) -> Request:
    """Return the worker's request for one trial. Only the `first` trial counts FLOPs."""
    options = plan.options
    return Request(
        scenario=plan.scenario,
        overridden=list(plan.overridden),
        code=CodeRefs(
            owner=plan.entry.owner,
            is_script=plan.entry.is_script,
            path=str(plan.entry.code.path) if plan.entry.code else None,
            named=list(plan.named),
            data_owner=plan.data_owner,
            runtime_owner=plan.runtime_owner,
            model_file=plan.entry.model_file,
            checks_switches=plan.entry.family.check is not None,
        ),
        plan=Decisions(
            data_path=plan.data_path,
            data_dir=plan.data_dir,
            inputs=plan.inputs,
            replaced_data=plan.scenario.data not in ("auto", plan.entry.scenario.data),
            takes_any_gpu=plan.takes_any_gpu,
            stands_in="device" in plan.scaled,
            open_ended=plan.open_ended,
            any_image_size="image_size" in plan.overridden and not plan.entry.scenario.image_size,
            fixes_backend=plan.fixes_backend,
        ),
        flags=Flags(
            tpu=options.tpu,
            profile=options.profile,
            count_flops=options.count_flops if first else None,
            resume=options.resume,
            keras_loops=options.keras_loops,
            host_batches=options.host_batches,
            names_files=options.names_files,
            seeds=options.seeds,
            given_variables=list(options.env),
        ),
        folder=str(folder),
        pace=plan.pace,
        code_digest=code,
        exported=exported,
    )
