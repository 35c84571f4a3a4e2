"""Nights of `track` on a simulated machine, with the real tracker and no process or repository."""

import math
import random
from dataclasses import replace
from datetime import date, timedelta

from tfbench_core.experiments.bisect.journal import Pair
from tfbench_core.experiments.track import tracker
from tfbench_core.experiments.track.lab import Blame, DoesNotRun
from tfbench_core.experiments.track.night import Night
from tfbench_core.results.history import Commit, Record
from tfbench_core.running.budget import Budget

NOISE = 0.032
"""The scatter of a pair's ratio, a process's luck included, as real comparisons show it."""


def commit(night):
    day = date(2026, 1, 1) + timedelta(days=night)
    return Commit(
        f"{night * 7919**9 % 16**32:032x}{night:08x}", night + 1, str(day), f"Change {night}"
    )


class Nights:
    """`speed(night)` is that of the night's commit. The machine drifts, and may be swapped."""

    def __init__(self, speed, seed=0):
        self.speed, self.random, self.budget = speed, random.Random(seed), Budget()
        self.machine, self.packages = "fast", {"keras": "3.0"}
        self.records, self.broken, self.pairs_run, self._drift = [], set(), 0, 0.0

    def run(self, night):
        if self.random.random() < 0.05:
            self.machine = "slow" if self.machine == "fast" else "fast"
        blank = Record(
            kind="failure",
            series="train.py",
            metric="exp_per_second",
            time="",
            commit=commit(night),
        )
        blank = replace(blank, scaled=[], is_past=True)
        return tracker.run(Night(self, blank, self.records, self.records.append))

    def pairs(self, base, new, on_packages=None):
        for each in {base.number - 1, new.number - 1} & self.broken:
            raise DoesNotRun(commit(each).hash, "It does not run.")
        # The slow machine fits half of the steps into a trial, so it is noisier too.
        factor, noise = (0.5, NOISE * 1.25) if self.machine == "slow" else (1.0, NOISE)
        while True:
            self.pairs_run += 1
            self._drift = 0.98 * self._drift + self.random.gauss(0, 0.03)
            machine = factor * math.exp(self._drift)
            old, now = (
                machine
                * self.speed(each.number - 1)
                * self.random.lognormvariate(0, noise / 2**0.5)
                for each in (base, new)
            )
            yield Pair(a=base.hash, b=new.hash, ratio=now / old, variance=noise**2)

    def blame(self, goods, bad, loss, metric):
        return Blame(goods[-1], bad)

    def line(self, _):
        return self

    def __contains__(self, _):
        return True

    def note(self, _):
        pass

    expects = note
