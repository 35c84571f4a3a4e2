"""What a view needs of the process in it, and the usual way to start one."""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

from tfbench_core.isolation import launcher


class Process(Protocol):
    """The part of `subprocess.Popen` that a forked worker has too."""

    @property
    def pid(self) -> int: ...

    def poll(self) -> int | None: ...

    def wait(self, timeout: float | None = None) -> int: ...

    def kill(self) -> None: ...


Starter = Callable[..., Process]
"""It takes the arguments of `start_fresh`."""


def start_fresh(
    command: Sequence[str],
    env: Mapping[str, str],
    fds: Sequence[int],
    gate: int | None = None,
    **options: Any,
) -> Process:
    """Start a process in a new session. It first enters the view described on the socket `gate`."""
    if gate is not None:
        command = [sys.executable, "-I", "-S", launcher.__file__, str(gate), *command]
        fds = [*fds, gate]
    return subprocess.Popen(command, env=env, pass_fds=fds, start_new_session=True, **options)
