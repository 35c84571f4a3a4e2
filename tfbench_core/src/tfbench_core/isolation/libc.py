"""Linux's system calls that Python's `os` lacks."""

from __future__ import annotations

import ctypes
import os
import struct
from typing import Any

_libc = ctypes.CDLL(None, use_errno=True)
AT_FDCWD = -100


def call(function: str, *arguments: Any) -> int:
    """Text is passed as a C string, and a number as a long. Raises OSError."""
    answer: int = getattr(_libc, function)(*map(_for_c, arguments))
    if answer < 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))
    return answer


def _for_c(argument: Any) -> Any:
    if isinstance(argument, int):
        return ctypes.c_long(argument)
    return os.fsencode(argument) if isinstance(argument, str) else argument


def forbid_new_privileges() -> None:
    """An ordinary user's process must promise this before it may confine itself."""
    pr_set_no_new_privs = 38
    call("prctl", pr_set_no_new_privs, 1, 0, 0, 0)


def drop_capabilities() -> None:
    version_3, this_process = 0x20080522, 0
    call("capset", struct.pack("Ii", version_3, this_process), bytes(24))
