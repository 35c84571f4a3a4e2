"""A change that `tune` may try on a script, and the gain that it expects from each kind."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from tfbench_core.contract.check import Site
from tfbench_core.experiments.tune.edits import Append, Edit, Move

Part = Literal[
    "input", "validation_input", "validation", "eager", "dispatch", "model", "faults", "stalls"
]


@dataclass(frozen=True, kw_only=True)
class Change:
    """It is expected to save the share `saves` of one `part` of the job.

    `settings` do the same as a flag. With an `obstacle`, it is only advice.
    """

    title: str
    where: str = ""
    part: Part
    saves: float
    edits: tuple[Edit, ...] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)
    obstacle: str | None = None
    excludes: tuple[str, ...] = ()
    """The settings that it does not go with."""
    needs: Change | None = None
    """Another change, without which this one makes no sense."""

    @property
    def name(self) -> str:
        return f"{self.title} at {self.where}" if self.where else self.title

    def conflicts_with(self, other: Change) -> bool:
        """Whether one excludes the other's setting, or moves a call that the other depends on."""
        return any(
            one.settings.keys() & two.excludes or one._moved & (two._moved | two._anchors)
            for one, two in ((self, other), (other, self))
        )

    @property
    def _moved(self) -> set[Site]:
        return {edit.site for edit in self.edits if isinstance(edit, Move)}

    @property
    def _anchors(self) -> set[Site]:
        after = {edit.after for edit in self.edits if isinstance(edit, Move)}
        return after | {
            edit.site for edit in self.edits if isinstance(edit, Append) and not edit.rank
        }
