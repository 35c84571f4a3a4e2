"""Say why a worker ended without reporting anything."""

from __future__ import annotations

import re
import signal
from contextlib import suppress
from pathlib import Path

from tfbench_core.results.schema import Status

OOM_FIX = "Lower batch_size, or free some memory."
_OUT_OF_MEMORY = re.compile(r"std::bad_alloc|MemoryError|Cannot allocate memory|OUT_OF_MEMORY")
_TAIL_BYTES = 8192
_TAIL_LINES = 12


def oom_kills() -> int:
    """How many processes the kernel has killed for memory, in our container where it says so."""
    for counters in ("/sys/fs/cgroup/memory.events", "/proc/vmstat"):
        with suppress(OSError):
            if found := re.search(r"^oom_kill (\d+)", Path(counters).read_text(), re.MULTILINE):
                return int(found[1])
    return 0


def explain_exit(code: int, tail: str, kernel_killed: bool) -> tuple[Status, str]:
    """The status, and the cause as a phrase that follows "The worker"."""
    if code == -signal.SIGKILL and kernel_killed:
        return "oom", f"was killed by the kernel for want of memory. {OOM_FIX}"
    if code and _OUT_OF_MEMORY.search(tail):
        return "oom", f"ran out of memory. {OOM_FIX}"
    if code >= 0:
        return "crashed", f"exited with code {code} before it finished."
    with suppress(ValueError):
        name = signal.Signals(-code).name
        return "crashed", f"was killed by {name} ({signal.strsignal(-code)})."
    return "crashed", f"was killed by signal {-code}."


def log_tail(log: Path) -> str:
    """The last lines of a log of any size and any encoding."""
    try:
        with log.open("rb") as file:
            file.seek(max(0, log.stat().st_size - _TAIL_BYTES))
            text = file.read(_TAIL_BYTES).decode(errors="replace")
    except OSError:
        return ""
    text = re.sub(r"\x1b\[[0-9;]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f]", "", text)
    # Python's fault handler ends with a list of extension modules, which says nothing.
    lines = [s for s in text.splitlines() if s.strip() and not s.startswith("Extension modules")]
    return "\n".join(lines[-_TAIL_LINES:])


def shorten(tail: str) -> str:
    return "\n".join(line if len(line) <= 300 else f"{line[:300]}..." for line in tail.splitlines())
