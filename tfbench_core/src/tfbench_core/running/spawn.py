"""Start a trial's worker processes, and make sure that none outlives the trial."""

from __future__ import annotations

import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import IO

from tfbench_core.catalog.sources import importable
from tfbench_core.contract.events import Event, EventReader, EventWriter, Failed, Warning
from tfbench_core.contract.protocol import Request
from tfbench_core.isolation import trackers
from tfbench_core.isolation.processes import Process, start_fresh
from tfbench_core.isolation.scratch import Scratch
from tfbench_core.isolation.views import View
from tfbench_core.planning import cluster, machine
from tfbench_core.planning.plan import Plan
from tfbench_core.results import store
from tfbench_core.results.logs import Log
from tfbench_core.results.names import REQUEST_FILE
from tfbench_core.results.quoting import for_sharing
from tfbench_core.running import forks, trial_view, worker_environment
from tfbench_core.running.launch import Launch


@dataclass
class Worker:
    index: int
    process: Process
    events: EventReader
    record: EventWriter
    log: Log
    view: View
    is_a_fork: bool
    # The monitor keeps the rest up to date.
    phase: str = "start"
    last_event: float = field(default_factory=time.monotonic)
    ending: Event | None = None
    exit_code: int | None = None


@contextmanager
def workers(launch: Launch, request: Request) -> Iterator[list[Worker]]:
    """Start the trial's workers on this machine, and kill them all when the block ends."""
    plan, folder = launch.plan, Path(request.folder)
    folder.mkdir(exist_ok=True)
    record = plan.redactor(asdict(replace(request, started=time.time())))
    (folder / REQUEST_FILE).write_text(store.to_json(record), encoding="utf-8")
    started: list[Worker] = []
    # The views and the logs are closed last, when no process can write to them any more.
    with ExitStack() as files, ExitStack() as processes:
        processes.callback(_wait_for, started)
        env = files.enter_context(worker_environment.variables(plan))
        env.pop("TF_CONFIG", None)
        also_kill = processes.enter_context(worker_environment.reaping(env))
        for index, own_env in _local_workers(plan):
            started.append(_start(launch, request, index, {**env, **own_env}, files))
            also_kill(started[-1].process.pid)
        yield started


def _start(
    launch: Launch, request: Request, index: int, env: dict[str, str], files: ExitStack
) -> Worker:
    plan, folder = launch.plan, Path(request.folder)
    suffix = f".worker-{index}" if index else ""
    # The worker's events may quote an exception, so only a redacted copy of them is kept.
    events = files.enter_context(Scratch()) / "events.jsonl"
    (kept := folder / f"events{suffix}.jsonl").unlink(missing_ok=True)
    record = files.enter_context(closing(EventWriter(kept, _for_sharing)))
    path = folder.with_name(f"{folder.name}{suffix}.log")
    if path.exists():  # from an attempt that is now being resumed
        path.replace(path.with_suffix(".earlier.log"))
    view = files.enter_context(trial_view.opened(launch, env, events.parent))
    log = files.enter_context(closing(Log(path, plan.redactor, view.real)))
    env = importable.with_folders(env, map(view.path, plan.entry.python_path))
    if plan.runs_users_code:
        env = trackers.switched_off(env, plan.options.env, view.own_path(str(events.parent)))
    view.starter = forks.starter(launch, view.layout.project)
    request = replace(trial_view.as_seen_in(view, request, launch), started=time.time())
    with request.to_file(str(folder)) as asked, _stdin(plan.entry.stdin) as given:
        process = view.start(
            worker_environment.command(plan, asked.fileno(), view.own_path(str(events))),
            env,
            [asked.fileno(), *filter(None, [request.turns])],
            stdin=given,
            stdout=log.descriptor,
            stderr=log.descriptor,
        )
    return Worker(
        index, process, EventReader(events), record, log, view, view.starter is not start_fresh
    )


def _for_sharing(event: Event) -> Event:
    if isinstance(event, Failed):
        return replace(event, message=for_sharing(event.message))
    return replace(event, text=for_sharing(event.text)) if isinstance(event, Warning) else event


@contextmanager
def _stdin(content: bytes) -> Iterator[IO[bytes]]:
    with tempfile.TemporaryFile() if content else open(os.devnull, "r+b") as file:
        file.write(content)
        file.seek(0)
        yield file


def _wait_for(started: list[Worker]) -> None:
    for worker in started:
        worker.process.kill()
        with suppress(subprocess.TimeoutExpired):
            worker.process.wait(worker_environment.END_SECONDS)


def _local_workers(plan: Plan) -> list[tuple[int, dict[str, str]]]:
    """Return each local worker's index, and the variables that are set for it alone."""
    s = plan.scenario
    if s.workers == 1 and not plan.place:
        return [(0, {})]
    places = []
    for place in [plan.place] if plan.place else cluster.on_loopback(s.workers):
        env = {"TF_CONFIG": place.tf_config()}
        if not plan.place:
            env["no_grpc_proxy"] = "127.0.0.1"
        if s.device == "gpu":  # on a cluster, the plan lists only this worker's GPUs
            first = 0 if plan.place else place.index * s.devices
            env[machine.VISIBLE] = ",".join(plan.gpus[first : first + s.devices])
        places.append((place.index, env))
    return places
