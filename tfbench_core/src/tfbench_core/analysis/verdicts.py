"""What a comparison can say, the exit code of each verdict, and the default threshold."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from tfbench_core.contract.job import JOB_TIME
from tfbench_core.contract.result import HEADLINE
from tfbench_core.contract.setting import Trait
from tfbench_core.results import exits, text
from tfbench_core.results.display import quantity
from tfbench_core.settings.table import having

THRESHOLD = 0.05
"""The default for the least loss or gain that counts, in every command but `track`."""
POOL_CAVEAT = (
    "Every side ran with allocator=pool, which hides a difference in page faults alone. "
    "`tfbench ab` looks for that too."
)
"""A caveat of the experiments that rank. It calls for no action, so only the JSON has it."""
_WORK = (*having(Trait.WORK), "data_digest")

Verdict = Literal[
    "faster",
    "no_slower",
    "slower",
    "inconclusive",
    "gate_failed",
    "missing",
    "failed",
    "refused",
    "not_compared",
]
Method = Literal["turns", "trials"]
EXITS: dict[Verdict, int] = {
    "refused": exits.USAGE,
    "failed": exits.FAILED,
    "missing": exits.FAILED,
    "slower": exits.REGRESSION,
    "gate_failed": exits.REGRESSION,
    "inconclusive": exits.INCONCLUSIVE,
    "not_compared": exits.FINE,
    "no_slower": exits.FINE,
    "faster": exits.FINE,
}
"""Worst first."""


@dataclass(frozen=True)
class Cause:
    """A layer or an input stage whose seconds per step changed. They are 0 where it is absent."""

    kind: Literal["layer", "stage"]
    name: str
    base: float
    new: float
    change: Literal["slower", "faster", "added", "removed"]
    location: str | None = None

    def __str__(self) -> str:
        old, new = quantity(self.base, "s"), quantity(self.new, "s")
        times = {"added": f"added, {new}", "removed": f"removed, {old}"}
        place = f" at {self.location}" if self.location else ""
        return f"{self.kind} {self.name}{place}: {times.get(self.change, f'{old} -> {new}')}"


@dataclass(frozen=True)
class Part:
    """The seconds that a part of a script's job takes on each side."""

    name: str
    base: float
    new: float


@dataclass(frozen=True)
class Comparison:
    """One scenario's verdict, a key of EXITS. A ratio above 1 is better, whatever the metric.

    Numbers are None where there was nothing to judge, and `message` says why. `differences` is
    `{key: [base, new]}`, and `scaled` is the new side's. `base` and `new` are geometric means.
    """

    id: str
    metric: str
    ratio: float | None = None
    low: float | None = None
    high: float | None = None
    verdict: Verdict = "inconclusive"
    differences: dict[str, list[Any]] = field(default_factory=dict)
    message: str | None = None
    base: float | None = None
    new: float | None = None
    unit: str | None = None
    base_trials: int = 0
    new_trials: int = 0
    trials_needed: int | None = None
    scaled: dict[str, list[Any]] = field(default_factory=dict)
    method: Method | None = None
    """How the sides shared the machine. None for stored runs, which did not."""
    caveat: str | None = None
    """What the verdict cannot rule out."""
    causes: list[Cause] | None = None
    """With `ab --explain`, largest change first."""
    parts: list[Part] | None = None
    """For a script."""
    same_results: bool | None = None
    """Whether the sides of `ab` computed the same first losses. None if that cannot be told."""

    @property
    def other_work(self) -> dict[str, list[Any]]:
        """The differences that make an example, or a step, another thing on each side."""
        return {key: pair for key, pair in self.differences.items() if key in _WORK}

    @property
    def verdict_text(self) -> str:
        """The verdict as people write it."""
        return self.verdict.replace("_", " ")

    @property
    def change(self) -> str:
        """Such as "-7.3% (-11.9% to -2.4%)". It is empty where there is no ratio."""
        interval = text.change_range(self.low, self.high)
        return text.change(self.ratio) + (f" ({interval})" if interval else "")

    def sentence(self, new: str, base: str) -> str:
        """The verdict in one sentence, given what the two sides are called."""
        new, base = (f"the run with {name}" if "=" in name else name for name in (new, base))
        worse, better, metric = "slower", "faster", ""
        if self.metric not in (HEADLINE, JOB_TIME):
            worse, better, metric = "worse", "better", f" in {self.metric}"
        than, figures = f"than {base}{metric}", f": {self.change}" if self.change else ""
        if self.verdict in ("slower", "faster") and self.ratio and self.low and self.high:
            least, most = sorted(abs(end - 1) for end in (self.low, self.high))
            size = f"{abs(self.ratio - 1):,.1%} {better if self.ratio > 1 else worse}"
            said = f"{new} is {size} {than} ({least:,.1%} to {most:,.1%})."
            if self.other_work:
                said += " The two do different work."
        else:
            said = {
                "no_slower": f"{new} is no {worse} {than}{figures}.",
                "inconclusive": f"it is not clear whether {new} is {worse} {than}{figures}.",
                "gate_failed": f"{new} missed its gate.",
                "failed": f"a run failed, so {new} was not compared with {base}.",
                "missing": f"a result is missing, so {new} was not compared with {base}.",
            }.get(self.verdict, f"{new} cannot be compared with {base}.")
        return said[0].upper() + said[1:]

    def noting(self, *sentences: str | None) -> Comparison:
        """A copy with these sentences added to the message."""
        return replace(self, message=" ".join(filter(None, [self.message, *sentences])) or None)


def exit_code(comparisons: Iterable[Comparison]) -> int:
    return exits.worst(EXITS[each.verdict] for each in comparisons)
