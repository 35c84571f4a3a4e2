"""Run a script with changes, which only the trial's private view of the files ever holds."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from tfbench_core.contract.check import Check
from tfbench_core.contract.errors import BenchmarkError
from tfbench_core.experiments.tune.edits import Edit
from tfbench_core.experiments.tune.sources import Sources
from tfbench_core.experiments.variants import Variants
from tfbench_core.isolation.scratch import Scratch
from tfbench_core.results import extras
from tfbench_core.results.quoting import for_sharing
from tfbench_core.results.text import one_line
from tfbench_core.running import executor, forks
from tfbench_core.running.launch import Launch, request_for
from tfbench_core.settings.backends import DEFAULT

_MESSAGE_LENGTH = 120


class CheckFailed(BenchmarkError):
    """Its text is one line, which quotes nothing of the user's."""


def can_be_edited(variants: Variants) -> bool:
    """Whether it is a script that trains on TensorFlow, in a Python file."""
    entry, s = variants.start.entry, variants.start.scenario
    is_a_script = entry.is_script and entry.code is not None and entry.code.path.suffix == ".py"
    return is_a_script and s.backend == DEFAULT and s.workload in ("auto", "fit")


class Versions:
    def __init__(self, variants: Variants) -> None:
        assert variants.start.entry.code
        self._variants, self.sources = variants, Sources(variants.start.entry.code.path)
        self._scratch = Scratch()

    def close(self) -> None:
        self._scratch.close()

    def files(self, edits: Sequence[Edit]) -> dict[str, str]:
        """Return the value for `RunOptions.edited`."""
        found = {}
        for file, text in self.sources.edited(edits).items():
            copy = self._scratch.path / hashlib.sha256(text).hexdigest()
            copy.write_bytes(text)
            found[file] = str(copy)
        return found

    def check(self, edits: Sequence[Edit], settings: Mapping[str, Any], timeout: float) -> Check:
        """Run a few seeded steps, and record their batches and losses. Raises CheckFailed."""
        plan = self._variants.plan(settings, edited=self.files(edits), seeds=True, timeout=timeout)
        with Scratch() as folder:
            request = request_for(plan, Path(folder, "trial-1"), first=False)
            flags = replace(request.flags, checks=True, profile=False)
            launch = Launch(
                plan,
                replace(request, flags=flags),
                lambda event: None,
                self._variants.budget.enforce,
            )
            launch.may_fork = forks.suit([plan])
            executor.current.run(launch, repeatable=True)
        outcome = launch.outcome
        if outcome.status == "timeout":
            raise CheckFailed(f"a few steps of it took over {timeout:.0f} s")
        if not (outcome.measurement and extras.CHECK in outcome.extras):
            cause = for_sharing(plan.redactor.text(outcome.message or outcome.status), "")
            raise CheckFailed(f"it fails ({one_line(cause, _MESSAGE_LENGTH).rstrip('.: ')})")
        check = msgspec.convert(outcome.extras[extras.CHECK], Check)
        if not check.losses:
            raise CheckFailed("it reports no loss or metric")
        return check
