"""What the operating system knows of this process, and how its C library allocates."""

from __future__ import annotations

import ctypes
import os
import platform
import re
import resource
import sys
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tfbench_core.settings.allocator import GLIBC_POOL

# Where the kernel holds such a thread. One that waits for another thread is in a futex.
_OUTSIDE = re.compile(rb"nanosleep|poll|select|sk_wait|wait_woken|pipe_read|folio_wait|unix_stream")

_LEAST_LOOKS = 3

mapped_before_fork = 0
"""The bytes of libraries that the fork server had touched, and that a fork does not start with."""


class Usage(NamedTuple):
    page_faults: int = 0
    cpu_seconds: float = 0.0
    kernel_seconds: float = 0.0

    def since(self, before: Usage) -> Usage:
        return Usage._make(now - then for now, then in zip(self, before, strict=True))


def usage() -> Usage:
    used = resource.getrusage(resource.RUSAGE_SELF)
    return Usage(used.ru_minflt + used.ru_majflt, used.ru_utime + used.ru_stime, used.ru_stime)


def busy_seconds() -> float:
    """How long threads have run, or on Linux also waited for a core: all but their sleep.

    A virtual machine's host may take a core away from a running thread, which is no sleep either.
    """
    queued = stolen = 0
    for file in Path("/proc/self/task").glob("*/schedstat"):
        with suppress(OSError):
            queued += int(file.read_bytes().split()[1])
    with suppress(OSError, IndexError), open("/proc/stat", "rb") as totals:
        stolen = int(totals.readline().split()[8])
    return (
        time.process_time()
        + queued / 1e9
        + stolen / os.sysconf("SC_CLK_TCK") / (os.cpu_count() or 1)
    )


class BackgroundWaits:
    """Finds a thread that works ahead for the loop, and now and then waits for the outside world.

    Such a thread mostly waits for the loop to take its work. One that only polls, as those of a
    GPU's driver and of a tracker do, is nearly always found outside. Only Linux says.
    """

    def __init__(self) -> None:
        self._inside_more_often = Counter[str]()

    def look(self) -> bool:
        """Return whether such a thread is asleep now, or waiting for a file or a socket."""
        found = False
        for file in Path("/proc/self/task").glob("*/wchan"):
            with suppress(OSError):
                place, thread = file.read_bytes(), file.parent.name
                if _OUTSIDE.search(place):
                    found |= self._inside_more_often[thread] >= _LEAST_LOOKS
                    self._inside_more_often[thread] -= _LEAST_LOOKS
                else:
                    self._inside_more_often[thread] += b"futex" in place
        return found


def keep_freed_memory() -> None:
    if platform.libc_ver()[0] == "glibc":
        for parameter, value in GLIBC_POOL.items():
            ctypes.CDLL(None).mallopt(parameter, value)


def peak_memory() -> int:
    # On Linux, ru_maxrss starts from the parent's size, which may be a large notebook's.
    with suppress(OSError, IndexError):
        peak = 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
        return peak + max(0, mapped_before_fork - mapped_memory())
    unit = 1 if sys.platform == "darwin" else 1024
    return unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def mapped_memory() -> int:
    """Return the resident bytes of mapped files. It needs Linux."""
    return int(Path("/proc/self/statm").read_bytes().split()[2]) * resource.getpagesize()


def resident_memory() -> int:
    """Return the bytes in use, without mapped files. Outside Linux, return the peak."""
    with suppress(OSError):
        _, resident, shared, *_ = Path("/proc/self/statm").read_bytes().split()
        return (int(resident) - int(shared)) * resource.getpagesize()
    return peak_memory()


def cpu_flags() -> set[str]:
    """Return the CPU's instruction set extensions, which only Linux reports."""
    with suppress(OSError):
        if found := re.search(
            r"^(?:flags|Features)\s*:(.*)", Path("/proc/cpuinfo").read_text(), re.M
        ):
            return set(found[1].split())
    return set()


def pci_buses(numbers: Iterable[int]) -> list[str]:
    """Ask NVIDIA's driver for the PCI addresses of these GPUs. Another vendor's give none."""
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return []
    found = []
    for number in numbers:
        device, bus = ctypes.c_int(), ctypes.create_string_buffer(32)
        failed = cuda.cuInit(0) or cuda.cuDeviceGet(ctypes.byref(device), number)
        if failed or cuda.cuDeviceGetPCIBusId(bus, len(bus), device):
            return []
        found.append(bus.value.decode())
    return found
