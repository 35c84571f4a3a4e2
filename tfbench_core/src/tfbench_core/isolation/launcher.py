"""`python -I -S launcher.py SOCKET COMMAND...`: enter a private view, and become the command.

The parent sends the view's description over the socket. The answer is why it could not be entered,
or else nothing but the supervisor's descriptor. No code of the user's has run by then, not even a
sitecustomize.
"""

from __future__ import annotations

import json
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType


def _enter(parent: socket.socket) -> None:
    from tfbench_core.isolation import landlock, overlay, seccomp
    from tfbench_core.isolation.layout import Layout

    with parent.makefile("rb") as lines:
        asked = json.loads(lines.readline())
    layout = Layout(**asked["layout"])
    if asked["way"] == "overlay":
        overlay.enter(layout, asked["scratch"])
        return
    landlock.confine(asked["writable"], asked["unreadable"])
    listener = seccomp.install(seccomp.KINDS, offline=layout.offline)
    socket.send_fds(parent, [b"\n"], [listener])
    os.close(listener)


@contextmanager
def _entered(descriptor: int) -> Iterator[None]:
    with socket.socket(fileno=descriptor) as parent:
        parent.set_inheritable(False)
        try:
            _enter(parent)
            yield
        except OSError as error:
            parent.sendall(os.fsencode(str(error)))
            os._exit(1)


def enter_without_exec(descriptor: int) -> None:
    """For a forked worker. It gives up the rights in a user namespace, as an exec would."""
    from tfbench_core.isolation import libc

    with _entered(descriptor):
        if os.geteuid():
            libc.drop_capabilities()


def main() -> None:
    # The package's own __init__ would take a tenth of a second to import, and is not needed.
    package = sys.modules["tfbench_core"] = ModuleType("tfbench_core")
    package.__path__ = [os.path.dirname(os.path.dirname(os.path.abspath(__file__)))]
    with _entered(int(sys.argv[1])):
        os.execv(sys.argv[2], sys.argv[2:])


if __name__ == "__main__":
    main()
