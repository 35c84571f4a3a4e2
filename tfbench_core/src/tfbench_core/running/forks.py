"""Spare an experiment's workers the import of the framework, by forking them from one that has.

`worker.fork_server` is the other end. Wherever a fork would differ, the workers start fresh.
"""

from __future__ import annotations

import json
import os
import select
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import asdict, replace
from typing import IO

import psutil

from tfbench_core.contract.events import Phase
from tfbench_core.contract.forking import SERVE, Fork
from tfbench_core.isolation.layout import is_within_any
from tfbench_core.isolation.processes import Process, Starter, start_fresh
from tfbench_core.isolation.scratch import Scratch
from tfbench_core.planning.plan import Plan
from tfbench_core.running import worker_environment
from tfbench_core.running.launch import Launch
from tfbench_core.settings.start_variables import acts_at_import, acts_at_start

_POLL_SECONDS = 0.25


class _Lines:
    """A socket from which whole lines are read. At its end comes None."""

    def __init__(self, connection: socket.socket) -> None:
        self.socket, self._unread = connection, b""

    def read(self, timeout: float | None) -> bytes | None:
        """Raises TimeoutError."""
        while b"\n" not in self._unread:
            if not select.select([self.socket], [], [], timeout)[0]:
                raise TimeoutError
            try:
                more = self.socket.recv(4096)
            except ConnectionError:
                more = b""
            if not more:
                return None
            self._unread += more
        line, _, self._unread = self._unread.partition(b"\n")
        return line


class _ForkedWorker:
    def __init__(self, lines: _Lines, pid: int) -> None:
        self.pid, self._lines = pid, lines
        self._code: int | None = None

    def poll(self) -> int | None:
        with suppress(subprocess.TimeoutExpired):
            self.wait(0)
        return self._code

    def wait(self, timeout: float | None = None) -> int:
        if self._code is None:
            try:
                self._code = int(self._lines.read(timeout) or -signal.SIGKILL)
            except TimeoutError:
                raise subprocess.TimeoutExpired("worker", timeout or 0) from None
            self._lines.socket.close()
        return self._code

    def kill(self) -> None:
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)


class _Server:
    def __init__(self, launch: Launch, project: Sequence[str], stack: ExitStack) -> None:
        plan, folder = launch.plan, str(stack.enter_context(Scratch()))
        self._env = env = stack.enter_context(worker_environment.variables(plan))
        inherited = os.environ.get("PYTHONPATH", "").split(os.pathsep)
        users = set(plan.options.env.get("PYTHONPATH", "").split(os.pathsep)) - set(inherited)
        env["PYTHONPATH"] = os.pathsep.join(
            each
            for each in env.get("PYTHONPATH", "").split(os.pathsep)
            if os.path.isabs(each) and each not in users
            if not is_within_any(os.path.realpath(each), project)
        )
        env["TMPDIR"] = folder
        ours, theirs = socket.socketpair()
        self._lines = _Lines(stack.enter_context(ours))
        with theirs, replace(launch.request, project=list(project)).to_file(folder) as asked:
            reaping = stack.enter_context(ExitStack())
            also_kill = reaping.enter_context(worker_environment.reaping(env))
            self.process = start_fresh(
                worker_environment.command(plan, asked.fileno(), f"{SERVE}{theirs.fileno()}"),
                env,
                [asked.fileno(), theirs.fileno()],
                cwd=folder,
                **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL),
            )
            also_kill(self.process.pid)
        stack.callback(self.process.wait, worker_environment.END_SECONDS)
        stack.callback(self.process.kill)

    def problem(self, launch: Launch) -> str | None:
        """Wait for the import, and return why there will be no forks, if so."""
        options = launch.plan.options
        deadline = time.monotonic() + min(filter(None, (options.timeout, options.stall_timeout)))
        launch.on_event(Phase("import"))
        while time.monotonic() < deadline:
            with suppress(TimeoutError):
                said = self._lines.read(_POLL_SECONDS)
                return "importing it in advance failed" if said is None else said.decode() or None
            launch.tick()
        return "importing it in advance took too long"

    def fork(
        self,
        command: Sequence[str],
        env: Mapping[str, str],
        fds: Sequence[int],
        gate: int | None = None,
        *,
        cwd: str,
        stdin: IO[bytes],
        stdout: int,
        stderr: int,
    ) -> Process:
        kept = [*fds, *([] if gate is None else [gate])]
        names = [name for name in {*env, *self._env} if env.get(name) != self._env.get(name)]
        asked = Fork(
            command=list(command),
            variables={name: env.get(name) for name in names},
            cwd=cwd,
            descriptors=[0, 1, 2, *kept],
            gate=gate,
        )
        ours, theirs = socket.socketpair()
        with ExitStack() as unless_started:
            lines = _Lines(unless_started.enter_context(ours))
            with theirs:
                sent = [theirs.fileno(), stdin.fileno(), stdout, stderr, *kept]
                socket.send_fds(self._lines.socket, [b"."], sent)
            ours.sendall(json.dumps(asdict(asked)).encode() + b"\n")
            if (pid := int(lines.read(worker_environment.END_SECONDS) or 0)) <= 0:
                raise OSError("the fork server could not start a process")
            unless_started.pop_all()
        return _ForkedWorker(lines, pid)


class _Forks:
    """An experiment's fork server, which is replaced when a round needs another import."""

    def __init__(self, note: Callable[[str], None]) -> None:
        self.server: _Server | None = None
        self.has_given_up, self.waited = False, 0.0
        self.stack, self._note = ExitStack(), note
        self._key: Hashable = None

    def starter(self, launch: Launch, project: Sequence[str]) -> Starter:
        key = _import_key(launch.plan)
        if not (self.server and self._key == key and self.server.process.poll() is None):
            self.close()
            self.server, self._key = _Server(launch, project, self.stack), key
            began = time.monotonic()
            problem = self.server.problem(launch)
            self.waited += time.monotonic() - began
            if problem:
                self.give_up(problem)
                return start_fresh
        return self.server.fork

    def give_up(self, why: str) -> None:
        if not self.has_given_up:
            self._note(f"Each trial imports the framework anew, which is slower, because {why}.")
        self.has_given_up = True

    def close(self) -> None:
        self.server = None
        self.stack.close()


_current: ContextVar[_Forks | None] = ContextVar("forks", default=None)


@contextmanager
def available(note: Callable[[str], None]) -> Iterator[None]:
    """Let the block's rounds use a fork server. `note` is told if that does not work."""
    forks = _Forks(note)
    token = _current.set(forks if sys.platform == "linux" else None)
    try:
        yield
    finally:
        _current.reset(token)
        forks.close()


def suit(plans: Sequence[Plan]) -> bool:
    """Whether the sides of a round can all be forks of one process.

    A fork has its server's memory layout and hash seed. If each side had its own server, that luck
    would be the same in every pair, and no interval would allow for it.
    """
    return len(set(map(_import_key, plans))) == 1 and all(
        plan.options.fork
        and not plan.place
        and plan.scenario.workers == 1
        and plan.scenario.device != "tpu"
        for plan in plans
    )


def starter(launch: Launch, project: Sequence[str]) -> Starter:
    """Return the way to start this trial's worker. It may wait for the server's import."""
    forks = _current.get()
    if not (forks and launch.may_fork and _imports_the_framework(launch)) or forks.has_given_up:
        return start_fresh
    return forks.starter(launch, project)


def give_up(why: str) -> None:
    """Start every later worker of this experiment fresh. `why` can follow "because"."""
    if forks := _current.get():
        forks.give_up(why)


def are_in_use() -> bool:
    return bool((forks := _current.get()) and forks.server and not forks.has_given_up)


def waited_seconds() -> float:
    """Return the time spent so far on servers' imports, which later rounds do not pay again."""
    return forks.waited if (forks := _current.get()) else 0.0


def cpu_seconds() -> float:
    """Return the CPU time of the server and its forks, which this process does not wait for."""
    forks, total = _current.get(), 0.0
    with suppress(psutil.Error):
        server = forks and forks.server and psutil.Process(forks.server.process.pid)
        for each in [server, *server.children(recursive=True)] if server else ():
            with suppress(psutil.Error):
                total += sum(each.cpu_times()[:4])
    return total


def _imports_the_framework(launch: Launch) -> bool:
    """An exported model is timed in a process that holds its runtime alone."""
    request, runtime = launch.request, launch.plan.runtime
    if runtime is None or (runtime.export is None and not request.code.model_file):
        return True
    return "tensorflow" in runtime.needs or not (request.exported or request.code.model_file)


def _import_key(plan: Plan) -> Hashable:
    s, env = plan.scenario, {**os.environ, **plan.options.env}
    early = {(name, env[name]) for name in env if acts_at_start(name) or acts_at_import(name)}
    device = None if s.backend == "tensorflow" else (s.device, plan.takes_any_gpu)
    return plan.options.python, s.backend, s.onednn, device, frozenset(early)
