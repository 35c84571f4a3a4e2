"""Have the kernel refuse this process, and its descendants, every write outside some folders."""

from __future__ import annotations

import os
import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from tfbench_core.isolation import libc
from tfbench_core.isolation.layout import SHARED_MEMORY, ancestors

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_WRITE_FILE, _READ_FILE, _REFER, _TRUNCATE = 1 << 1, 1 << 2, 1 << 13, 1 << 14
_REMOVE_AND_MAKE = sum(1 << bit for bit in range(4, 13))
_FOR_FILES = _WRITE_FILE | _READ_FILE | _TRUNCATE
_PATH_BENEATH = 1


def version() -> int:
    """Raises OSError where the kernel has no Landlock."""
    return libc.call("syscall", _CREATE_RULESET, None, 0, 1)


def confine(writable: Iterable[str], unreadable: Sequence[str]) -> None:
    abi = version()
    handled = _WRITE_FILE | _REMOVE_AND_MAKE
    handled |= (_REFER if abi >= 2 else 0) | (_TRUNCATE if abi >= 3 else 0)
    handled |= _READ_FILE if unreadable else 0
    ruleset = libc.call("syscall", _CREATE_RULESET, struct.pack("Q", handled), 8, 0)

    def allow(path: str, rights: int) -> None:
        descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        try:
            rights &= handled if os.path.isdir(path) else handled & _FOR_FILES
            rule = struct.pack("=Qi", rights, descriptor)
            libc.call("syscall", _ADD_RULE, ruleset, _PATH_BENEATH, rule, 0)
        finally:
            os.close(descriptor)

    for path in writable:
        allow(path, handled)
    # A GPU's driver writes to device files and to /proc, and semaphores are files in /dev/shm.
    for path, rights in (("/dev", _FOR_FILES), ("/proc", _FOR_FILES), (SHARED_MEMORY, handled)):
        with suppress(FileNotFoundError):
            allow(os.path.realpath(path), rights)
    for path in _all_but(unreadable):
        with suppress(OSError):  # It has just been deleted.
            allow(path, _READ_FILE)
    libc.forbid_new_privileges()
    libc.call("syscall", _RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def _all_but(paths: Sequence[str]) -> Iterator[str]:
    """Yield the siblings of these paths and of their ancestors, since Landlock can only allow."""
    folders = {folder for path in paths for folder in ("/", *ancestors(path))}
    excluded = {*folders, *paths}
    for folder in folders:
        with suppress(OSError), os.scandir(folder) as entries:
            yield from (e.path for e in entries if not (e.path in excluded or e.is_symlink()))
