"""Detect a leak in a script's validation or callbacks, which its steps' memory may not show."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from statistics import median

from tfbench_core.contract.job import PARTS
from tfbench_core.results.display import quantity
from tfbench_core.scripts.job.ledger import Cost
from tfbench_core.worker import host

_LEAST_GROWTH = 4 * 2**20
_LEAST_TIMES = 4


class EpochLeaks:
    """A leak keeps memory every time. The first time does not count, since it traces and caches."""

    def __init__(self, *, is_on: bool = True) -> None:
        self._parts = ("validation", "callbacks") if is_on else ()
        self._seen: dict[Cost, list[tuple[int, int]]] = defaultdict(list)

    @contextmanager
    def watching(self, cost: Cost) -> Iterator[None]:
        before = cost.part in self._parts and host.resident_memory()
        yield
        if before:
            self._seen[cost].append((before, host.resident_memory()))

    def _suspects(self) -> dict[Cost, list[int]]:
        growth = {
            cost: [
                min(after - before, after - last) for (_, last), (before, after) in pairwise(seen)
            ]
            for cost, seen in self._seen.items()
        }
        return {cost: each for cost, each in growth.items() if min(each, default=0) > _LEAST_GROWTH}

    @property
    def needs_more_epochs(self) -> bool:
        return any(len(each) < _LEAST_TIMES for each in self._suspects().values())

    def warning(self) -> str | None:
        for cost, growth in self._suspects().items():
            if len(growth) >= _LEAST_TIMES:
                size = quantity(2**20 * round(median(growth) / 2**20), "bytes")
                return (
                    f"Memory leaks in {PARTS[cost.part]}, by about {size} each time. Look there "
                    "for a list that keeps outputs, or a function that is traced anew."
                )
        return None
