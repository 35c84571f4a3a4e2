"""The messages between the parent and the fork server.

The server writes one line on its socket: nothing once it has imported the framework, or else why
it cannot serve. For each worker it then gets descriptors, of which the first is a socket for that
worker alone. There it reads a `Fork`, and writes the process id and later the exit code, in lines.
"""

from __future__ import annotations

from dataclasses import dataclass

SERVE = "--serve="
"""In place of a worker's file of events, this and a socket's descriptor make it a fork server."""
MOST_DESCRIPTORS = 16
MARK = "TFBENCH_TRIAL"
"""The variable by which a trial's processes are known. Its last word is the trial's own."""


@dataclass(frozen=True, kw_only=True)
class Fork:
    """How to become the process that `command` would start."""

    command: list[str]
    variables: dict[str, str | None]
    """Those that differ from what the server was given. None removes one."""
    cwd: str
    descriptors: list[int]
    """The number that each of the other descriptors is to have."""
    gate: int | None
    """The socket on which the parent describes the private view. See `isolation.launcher`."""
