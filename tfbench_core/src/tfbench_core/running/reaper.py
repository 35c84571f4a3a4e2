"""A small process that ends a trial's processes as soon as its standard input closes.

The parent holds the other end of that pipe, so this works however the parent ends, kill -9
included, and however stuck a worker is. Workers lead process groups, whose ids arrive on the
pipe. A descendant that left its group is known by the mark that it inherits in its environment.
"""

from __future__ import annotations

import os
import signal
import sys
from contextlib import suppress

import psutil


def _marked(variable: str, mark: str) -> list[psutil.Process]:
    found = []
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if mark in process.environ().get(variable, "").split():
                found.append(process)
    return found


def reap(variable: str, mark: str, groups: list[int]) -> None:
    for _ in range(20):  # repeat, in case a process forked while it was being killed
        victims = _marked(variable, mark)
        for process in list(victims):
            with suppress(psutil.Error):
                victims += process.children(recursive=True)
        for process in victims:
            with suppress(psutil.Error):
                process.kill()
        while groups:
            with suppress(OSError):
                os.killpg(groups.pop(), signal.SIGKILL)
        if not victims:
            return


if __name__ == "__main__":
    reap(sys.argv[1], sys.argv[2], [int(line) for line in sys.stdin])
