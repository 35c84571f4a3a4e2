"""Check on one back end what every comparison rests on: isolation, turns and forks."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path

from tfbench_core.analysis import statistics
from tfbench_core.analysis.compare import failure
from tfbench_core.analysis.verdicts import Method
from tfbench_core.catalog.installed import Catalog
from tfbench_core.catalog.selectors import select_one
from tfbench_core.contract.errors import BenchmarkError
from tfbench_core.contract.result import HEADLINE, Result
from tfbench_core.experiments import fairness
from tfbench_core.experiments.verify.checks import Unverifiable
from tfbench_core.planning.options import RunOptions
from tfbench_core.planning.plan import make_plan
from tfbench_core.running import forks, runner
from tfbench_core.running.observer import Observer
from tfbench_core.running.rounds import Rounds

_PAIRS, _TOLERANCE, _SURE = 3, 0.15, 0.999
_CLEARLY_SLOWER = 0.85
_KEPT = "This file must outlive the trials."
_BENCHMARK = """\
import os
from pathlib import Path

import keras

Path(__file__).with_name("kept.txt").write_text("changed")


def build_model():
    width, depth = int(os.environ["WIDTH"]), int(os.environ["DEPTH"])
    layers = [keras.layers.Dense(width, activation="tanh") for _ in range(depth)]
    model = keras.Sequential([keras.Input((width,)), *layers])
    model.compile("sgd", "mse")
    return model
"""

Outcome = tuple[bool, str]


class Comparisons:
    """Each check compares a model with one of twice its layers. They share their trials."""

    def __init__(
        self, catalog: Catalog, options: RunOptions, folder: Path, backend: str, device: str
    ) -> None:
        self._catalog, self._device, self._kept = catalog, device, folder / "kept.txt"
        self._file = folder / "verify.py"
        self._file.write_text(_BENCHMARK, encoding="utf-8")
        self._kept.write_text(_KEPT, encoding="utf-8")
        # The work must be the device's, and not that of starting it.
        self._width, batch = (256, 64) if device == "cpu" else (2048, 2048)
        settings = {"backend": backend, "device": device, "batch_size": batch, "feed": "cached"}
        options = replace(options, set=settings, output=folder / "results", profile=False)
        (self._options,) = fairness.options([options], fairness.BRIEF)
        self._sides, self._why_no_turns = cache(self._run), list[str]()

    def checks(self) -> dict[str, Callable[[], Outcome]]:
        return {"isolation": self._isolation, "turns": self._turns, "forks": self._forks}

    def _run(self, method: Method, fork: bool) -> list[Result]:
        options = replace(self._options, trials=_PAIRS, fork=fork)
        sides = [options.varied({}, {"WIDTH": str(self._width), "DEPTH": n}, None) for n in "48"]
        entry = select_one(self._catalog, str(self._file), sides[0].invocation())
        plans = [make_plan(self._catalog, entry, side) for side in sides]
        jobs = runner.make_jobs(plans, self._catalog.plugins, Observer())
        rounds = Rounds(plans, asked="trials" if method == "trials" else None)
        try:
            while rounds.done < _PAIRS and not any(job.failed for job in jobs):
                rounds.run(jobs, all_or_none=True)
        finally:
            for job in jobs:
                job.release()
        for job in (job for job in jobs if job.failed):
            raise BenchmarkError(failure(replace(job.so_far(), message=job.explanation), "A trial"))
        self._why_no_turns += rounds.notes if rounds.method != method else []
        return [job.so_far() for job in jobs]

    def _ratios(self, method: Method, *, fork: bool = True) -> list[float]:
        small, large = (each.trials for each in self._sides(method, fork))
        rates = [[trial.metrics[HEADLINE] or 0 for trial in side] for side in (small, large)]
        return [new / old for old, new in zip(*rates, strict=True)]

    def _isolation(self) -> Outcome:
        result = self._sides("turns", True)[0]
        way, device = result.environment["isolation"], result.settings["device"]
        if way == "none":
            raise Unverifiable("isolation is switched off")
        is_intact = self._kept.read_text(encoding="utf-8") == _KEPT
        state = "intact" if is_intact else "changed"
        seen = f"under {way}, a file is {state}, and it ran on the {device.upper()}"
        return is_intact and device == self._device, seen

    def _turns(self) -> Outcome:
        in_turns = self._ratios("turns")
        if self._why_no_turns:
            raise Unverifiable(self._why_no_turns[0])
        shown = statistics.paired([1.0] * _PAIRS, in_turns, _SURE)
        if shown.low > _CLEARLY_SLOWER:
            return False, f"twice the work ran at {shown.ratio:.2f} of the speed"
        return _agree(self._ratios("trials"), in_turns, "whole trials", "turns")

    def _forks(self) -> Outcome:
        forked = self._ratios("turns")
        if not (self._options.fork and forks.are_in_use()):
            raise Unverifiable("workers start fresh here")
        return _agree(self._ratios("turns", fork=False), forked, "fresh workers", "forks")


def _agree(reference: list[float], ours: list[float], theirs: str, name: str) -> Outcome:
    """A difference fails only if noise cannot explain it, so that a busy machine fails nothing."""
    found = statistics.welch(reference, ours, _SURE)
    old, new = map(statistics.geometric_mean, (reference, ours))
    seen = f"twice the work gives {new:.2f} with {name}, and {old:.2f} with {theirs}"
    if abs(found.ratio - 1) < _TOLERANCE:
        return True, seen
    if found.low > 1 + _TOLERANCE / 2 or found.high < 1 - _TOLERANCE / 2:
        return False, seen
    raise Unverifiable(f"the machine is too noisy to tell: {seen}")
