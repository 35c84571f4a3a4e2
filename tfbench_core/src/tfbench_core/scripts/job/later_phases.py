"""Notice a phase of the job that begins after the sampled part, as under `if epoch >= 50:`."""

from __future__ import annotations

import operator
from dataclasses import dataclass, field
from typing import Any

from tfbench_core.scripts.job.ledger import Count, Ledger
from tfbench_core.scripts.job.loops import Site

_NEGLIGIBLE = 0.02  # of the loop's iterations


@dataclass
class _Threshold:
    """The values that one test has seen, and the first at which its outcome changes."""

    changes_at: int
    first: int
    latest: int
    rises: Count
    restarts: Count
    """How often the counter has gone back, as a batch's index does in each epoch."""
    stride: int = 0
    has_changed: bool = False

    def see(self, value: int) -> None:
        self.has_changed |= value >= self.changes_at
        self.rises.value += value > self.latest
        self.restarts.value += value < self.latest
        self.stride, self.latest = self.stride or max(0, value - self.latest), value

    @property
    def is_unseen(self) -> bool:
        span = self.rises.value / (1 + self.restarts.value) * (self.stride or 1)
        return not self.has_changed and self.changes_at < self.first + (1 - _NEGLIGIBLE) * span


@dataclass
class LaterPhases:
    ledger: Ledger
    _thresholds: dict[Site, _Threshold] = field(default_factory=dict)

    def see(self, site: Site, counter: Any, limit: Any, more: int) -> None:
        """Note a test whose outcome changes when `counter` reaches `limit + more`."""
        try:
            value, changes_at = operator.index(counter), operator.index(limit) + more
        except Exception:  # Text, floats and symbolic tensors refuse in many ways.
            return
        if site not in self._thresholds:
            counts = self.ledger.count(1), self.ledger.count()
            self._thresholds[site] = _Threshold(changes_at, value, value, *counts)
        if not self.ledger.is_aside:
            self._thresholds[site].see(value)

    def unseen(self) -> tuple[Site, int] | None:
        """Return a test that the whole job would pass and the sample did not, with its limit."""
        found = self._thresholds.items()
        return next(((site, each.changes_at) for site, each in found if each.is_unseen), None)
