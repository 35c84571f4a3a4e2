"""Say why a worker ended without reporting anything."""

from __future__ import annotations

import re
import signal
from contextlib import suppress
from pathlib import Path

from tfbench_core.contract.errors import OOM_FIX
from tfbench_core.contract.result import Status

_OUT_OF_MEMORY = re.compile(r"std::bad_alloc|MemoryError|Cannot allocate memory|OUT_OF_MEMORY")


def oom_kills() -> int:
    """Return the kernel's count of OOM kills: for our container if known, else for the host."""
    for counters in ("/sys/fs/cgroup/memory.events", "/proc/vmstat"):
        with suppress(OSError):
            if found := re.search(r"^oom_kill (\d+)", Path(counters).read_text(), re.MULTILINE):
                return int(found[1])
    return 0


def explain_exit(code: int, tail: str, kernel_killed: bool) -> tuple[Status, str]:
    """Return the status, and the cause as a phrase that follows "The worker"."""
    if code == -signal.SIGKILL and kernel_killed:
        return "oom", f"ran out of memory and was killed by the kernel. {OOM_FIX}"
    if code and _OUT_OF_MEMORY.search(tail):
        return "oom", f"ran out of memory. {OOM_FIX}"
    if code >= 0:
        return "crashed", f"exited with code {code} before it finished."
    with suppress(ValueError):
        name = signal.Signals(-code).name
        return "crashed", f"was killed by {name} ({signal.strsignal(-code)})."
    return "crashed", f"was killed by signal {-code}."
