"""Sample a trial's GPUs through NVML, from the parent, so that the worker is not slowed down."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, ClassVar

import psutil

from tfbench_core.analysis.gpu_readings import Reading

_SECONDS = 0.1  # the driver updates its counters about this often
_PROCESSES_EVERY = 10


class Sampler:
    """Samples the GPUs of one trial in background threads. Always call `stop` afterwards."""

    _running: ClassVar[set[Sampler]] = set()

    def __init__(self) -> None:
        self.readings: dict[str, list[Reading]] = {}
        """The readings of each GPU, by its PCI address."""
        self._stopped = threading.Event()
        self._threads: list[threading.Thread] = []
        self._running.add(self)

    @classmethod
    def least_free_share(cls) -> float:
        """Return the share of memory that is free now on the fullest GPU of any running trial."""
        gpus = (each for sampler in list(cls._running) for each in list(sampler.readings.values()))
        shares = (readings[-1].free_share for readings in gpus if readings)
        return min((share for share in shares if share is not None), default=1.0)

    def follow(self, buses: Iterable[str]) -> None:
        for bus in set(buses) - self.readings.keys():
            self.readings[bus] = []
            self._threads.append(threading.Thread(target=self._sample, args=(bus,), daemon=True))
            self._threads[-1].start()

    def stop(self) -> None:
        self._stopped.set()
        self._running.discard(self)
        for thread in self._threads:
            thread.join(timeout=1)  # NVML may hang if the GPU does

    def _sample(self, bus: str) -> None:
        import pynvml

        def query(name: str, *arguments: Any) -> Any:
            with suppress(pynvml.NVMLError):  # this GPU or driver does not have it
                return getattr(pynvml, f"nvmlDeviceGet{name}")(handle, *arguments)
            return None

        try:
            pynvml.nvmlInit()
            handle = pynvml.nvmlDeviceGetHandleByPciBusId(bus)
        except pynvml.NVMLError:
            return
        if (query("MigMode") or [0])[0]:  # under MIG, the readings cover all instances
            return
        readings = self.readings[bus]
        while not self._stopped.wait(_SECONDS if readings else 0):
            now, millijoules = time.time(), query("TotalEnergyConsumption")
            rates, held_by = query("UtilizationRates"), query("CurrentClocksEventReasons")
            memory = query("MemoryInfo")
            readings.append(
                Reading(
                    time=now,
                    joules=None if millijoules is None else millijoules / 1000,
                    utilisation=None if rates is None else rates.gpu / 100,
                    clock=query("ClockInfo", pynvml.NVML_CLOCK_SM),
                    held_by=query("CurrentClocksThrottleReasons") if held_by is None else held_by,
                    free_share=None if memory is None else memory.free / memory.total,
                    others=None if len(readings) % _PROCESSES_EVERY else self._others(bus, query),
                )
            )

    def _others(self, bus: str, query: Callable[[str], Any]) -> int | None:
        """Return how many processes that are not ours are using the GPU."""
        if (listed := query("ComputeRunningProcesses")) is None:
            return None
        pids = {process.pid for process in listed}
        ours = {child.pid for child in psutil.Process(os.getpid()).children(recursive=True)}
        # In a container, NVML gives the host's process ids, so subtract the number of our trials.
        # A trial may be on the GPU before it has said which one it uses.
        trials = sum(bus in each.readings or not each.readings for each in list(self._running))
        return len(pids - ours) if pids & ours else max(0, len(pids) - trials)
